"""Tests `add`, `relocate`, `copy` and `backup` on photo libraries that change."""

import io
import json
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import topclass
from topclass.describe import Describer, encode_thumbnail, get_describer, get_file_signature, image_id

CREATE_ALBUM = "create album --describer colour-gabor"


@pytest.fixture
def described_images(monkeypatch):
    """Return a list that receives each image that is described from now on."""
    images = []
    describe_image = Describer.describe_image

    def record_image(self, image):
        images.append(image)
        return describe_image(self, image)

    monkeypatch.setattr(Describer, "describe_image", record_image)
    return images


def read_attributes(location="album"):
    with topclass.open(location, read_only=True) as index:
        rows = index.page()
    return dict(zip(rows.ids, rows.attributes, strict=True))


def annotate_row(id_):
    """Give the row the attribute `rating` and a positive label."""
    with topclass.open("album") as index:
        row = index.find(id_)
        index.add(row.ids, row.vectors, [row.attributes[0] | {"rating": 5}])
        index.open_concept("best").add_labels(positives=[id_])


def assert_annotated(path, location="album"):
    assert [id_ for id_, row in read_attributes(location).items() if "rating" in row] == [image_id(path)]
    with topclass.open(location, read_only=True) as index:
        assert index.open_concept("best", create=False).get_labels().positives == [image_id(path)]


def remove_content_attributes():
    """Leave each row only the attributes that store format 1 had."""
    with topclass.open("album") as index:
        rows = index.page()
        index.add(rows.ids, rows.vectors, list(map(get_file_signature, rows.ids)))


def export_images(cli, location="album"):
    """Return the contents of every row's image by name. The command fails if one is not found."""
    shutil.rmtree("copies", ignore_errors=True)
    with topclass.open(location, read_only=True) as index:
        topclass.Model(topclass.Kernel("linear"), np.zeros((1, index.width)), [1], 1).save("all.json")
    cli.run_command(f"export {location} all.json -o all.csv --copy-to copies")
    return {path.name: path.read_bytes() for path in Path("copies").iterdir()}


def encode_jpeg(colour):
    Image.new("RGB", (48, 32), colour).save(buffer := io.BytesIO(), "JPEG")
    return buffer.getvalue()


def write_shard(path, members):
    Path(path).parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, contents in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(contents)
            archive.addfile(header, io.BytesIO(contents))


@pytest.mark.parametrize("has_hashes", [True, False])
@pytest.mark.parametrize("command", ["add album renamed --sync", "relocate album pictures renamed"])
def test_renamed_directory_keeps_rows_attributes_and_labels(
    cli, album_ids, described_images, command, has_hashes
):
    if not has_hashes:
        remove_content_attributes()
    annotate_row(album_ids["red"][2])
    os.rename("pictures", "renamed")
    assert cli.run_json(command)["moved"] == 12
    assert_annotated("renamed/red/2.png")
    assert len(export_images(cli)) == len(read_attributes()) == 12
    assert cli.run_json("add album renamed")["unchanged"] == 12
    assert read_attributes()[image_id("renamed/red/2.png")]["directory"] == image_id("renamed/red")
    assert described_images == []


@pytest.mark.parametrize("has_hashes", [True, False])
def test_relocate_accepts_new_modification_times_and_reports_missing_files(
    cli, album_ids, described_images, has_hashes
):
    if not has_hashes:
        remove_content_attributes()
    shutil.copytree("pictures", "disk", copy_function=shutil.copyfile)
    os.remove("disk/red/0.png")
    outcome = cli.run_json("relocate album pictures disk", code=3)
    assert outcome == {"moved": 11, "missing": album_ids["red"][:1]}
    assert len(export_images(cli)) == 12
    assert cli.run_json("add album disk")["unchanged"] == 11
    assert described_images == []
    assert "no image" in cli.run_command("relocate album picture disk", code=1).stderr


def test_add_tells_touched_copied_and_edited_files_apart(cli, album_ids, write_images, described_images):
    annotate_row(album_ids["red"][0])
    os.utime("pictures/red/1.png", (1, 1))
    assert len(export_images(cli)) == 12
    shutil.copy("pictures/red/2.png", "pictures/copy.png")
    write_images("green", "pictures/red/0.png")
    outcome = cli.run_json("add album pictures")
    assert (outcome["added"], outcome["moved"], outcome["unchanged"], len(described_images)) == (2, 0, 11, 2)
    assert_annotated("pictures/red/0.png")
    assert read_attributes()[album_ids["red"][1]]["modified_us"] == 1_000_000


@pytest.mark.parametrize(
    ("renames", "expected_name"),
    [([(0, 9), (1, 0), (9, 1)], 1), ([(5, 6), (4, 5), (3, 4), (2, 3), (1, 2), (0, 1)], 1), ([(0, 1)], 1)],
    ids=["swapped", "renumbered", "overwritten"],
)
def test_labels_follow_contents_when_files_take_each_others_names(
    cli, album_ids, described_images, renames, expected_name
):
    annotate_row(album_ids["red"][0])
    for old_name, new_name in renames:
        os.rename(f"pictures/red/{old_name}.png", f"pictures/red/{new_name}.png")
    cli.run_command("add album pictures")
    assert_annotated(f"pictures/red/{expected_name}.png")
    assert described_images == []
    cli.run_command("add fresh pictures --describer colour-gabor")
    with topclass.open("album") as index, topclass.open("fresh") as expected:
        assert index.page().ids == expected.page().ids
        assert np.array_equal(index.page().vectors, expected.page().vectors)


def test_rows_without_hashes_are_not_matched_by_an_ambiguous_signature(cli, write_images):
    for colour in ("red", "blue"):
        os.utime(write_images(colour, f"pictures/{colour}/0.bmp")[0], (1, 1))
    cli.run_command("add album pictures --describer colour-gabor")
    remove_content_attributes()
    os.rename("pictures/red", "pictures/a")
    os.rename("pictures/blue", "pictures/b")
    outcome = cli.run_json("add album pictures")
    assert (outcome["added"], outcome["moved"]) == (2, 0)


def test_file_name_that_is_not_utf8_is_indexed_shown_and_synchronized(cli, album_ids, write_images):
    name = os.fsdecode(b"Mu\xf1oz.png")
    (path,) = write_images("green", f"pictures/{name}")
    assert cli.run_json("add album pictures --sync")["added"] == 1
    assert cli.run_search(f"nearest album pictures/{name} -k 1") == [Path(path).as_uri()]
    assert export_images(cli)[name] == Path(path).read_bytes()
    assert cli.run_json("add album pictures --sync")["unchanged"] == 13
    os.remove(path)
    assert cli.run_json("add album pictures --sync")["deleted"] == 1


def test_add_counts_files_that_it_does_not_index_and_ignores_trash(cli, write_images):
    write_images("red", "nas/a.png", "nas/@eaDir/a.png", "nas/#recycle/b.png", "nas/$Recycle.Bin/c.png")
    for name in ("nas/a.CR2", "nas/b.cr2", "nas/c.nef", "nas/d.mov", "nas/README", "raw/a.dng"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    cli.run_command(CREATE_ALBUM)
    assert cli.run_command("add album nas").output.splitlines()[-2:] == [
        "Added 1 image to album.",
        "Not indexed: 3 camera RAW (.cr2, .nef), 1 other (no extension), 1 video (.mov).",
    ]
    assert cli.run_json("add album nas")["not_indexed"] == {"": 1, ".cr2": 2, ".nef": 1, ".mov": 1}
    assert "1 camera RAW (.dng)" in cli.run_command("add album raw", code=1).stderr


def test_webdataset_shards_are_indexed_with_metadata_shown_moved_and_synchronized(cli, described_images):
    red = encode_jpeg("red")
    blue = encode_jpeg("blue")
    metadata = {"url": "https://example.org/0.jpg", "width": 48, "size_bytes": 1, "exif": "x" * 100_000}
    members = {"000.jpg": red, "000.txt": b"a red card", "000.json": json.dumps(metadata).encode()}
    write_shard("crawl/00000.tar", members | {"./001.jpg": blue, "../outside.jpg": red})
    Path("crawl/00000.parquet").touch()
    Path("crawl/00000_stats.json").touch()
    cli.run_command(CREATE_ALBUM)
    outcome = cli.run_json("add album crawl")
    assert (outcome["added"], outcome["not_indexed"]) == (2, {})
    attributes = read_attributes()[image_id("crawl/00000.tar/000.jpg")]
    assert (attributes["caption"], attributes["url"]) == ("a red card", metadata["url"])
    assert cli.run_json("add album crawl/00000.tar")["unchanged"] == 2

    os.rename("crawl", "moved")
    assert cli.run_json("add album moved --sync")["moved"] == 2
    assert export_images(cli) == {"000.jpg": red, "001.jpg": blue}
    assert len(described_images) == 2

    os.truncate("moved/00000.tar", 5000)
    outcome = cli.run_json("add album moved --sync --force", code=1)
    assert outcome["deleted"] == 0
    assert "tar file" in outcome["problems"][0]["reason"]
    write_shard("moved/00000.tar", {"001.jpg": blue, "002.jpg": red, "002.json": b"[1]"})
    outcome = cli.run_json("add album moved --sync", code=3)
    assert "002.json" in outcome["problems"][0]["reason"]
    assert export_images(cli) == {"001.jpg": blue}


@pytest.mark.parametrize("method", ["rename", "backup", "backup beside writer", "copy"])
def test_uploads_survive_the_removal_of_the_original_index(cli, method):
    upload = Path("album/uploads/cat-0123456789abcdef.jpg")
    with topclass.open("album", describer="colour-gabor") as index:
        upload.parent.mkdir()
        upload.write_bytes(encode_jpeg("red"))
        index.add([image_id(upload)], np.ones((1, 286)), [get_file_signature(upload)])
        if method == "backup beside writer":
            cli.run_command("backup album other")
    if method == "rename":
        os.rename("album", "other")
    elif method in ("backup", "copy"):
        cli.run_command(f"{method} album other")
    shutil.rmtree("album", ignore_errors=True)
    assert export_images(cli, "other") == {upload.name: encode_jpeg("red")}


def test_copy_with_describer_describes_again_carries_concepts_and_resumes(cli, write_images):
    (path, missing_path) = write_images("red", "pictures/a.png", "pictures/b.png")
    thumbnail = encode_thumbnail(Image.new("RGB", (600, 400), "blue"))
    with topclass.open("album", describer="my-own") as index:
        attributes = [get_file_signature(path), get_file_signature(missing_path), {"thumbnail": thumbnail}]
        index.add([path, missing_path, "https://example.org/c.png"], np.eye(3), attributes)
    annotate_row(path)
    os.rename(missing_path, "hidden")
    outcome = cli.run_json("copy album other --describer colour-gabor", code=3)
    assert (outcome["copied"], [problem["path"] for problem in outcome["problems"]]) == (2, [missing_path])
    os.rename("hidden", missing_path)
    outcome = cli.run_json("copy album other --describer colour-gabor")
    assert (outcome["copied"], outcome["copied_earlier"]) == (1, 2)
    assert_annotated(path, "other")
    with topclass.open("other") as index, Image.open(path) as image:
        assert np.array_equal(index.get(path), get_describer("colour-gabor").describe([image]))
    assert set(export_images(cli, "other")) == {"a.png", "b.png", "c.jpg"}
