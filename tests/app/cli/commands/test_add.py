"""Tests `topclass add`."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.index_contents import read_ids

import topclass


def test_add_descriptor_files_stores_ids_and_attributes(cli):
    Path("a.csv").write_text("id,x,y,site\n007,1,2,north\n")
    Path("b.jsonl").write_text('{"id": "b", "vector": [3, 4], "attributes": {"site": "south"}}\n')
    result = cli.run_command("add rows a.csv b.jsonl --metric l1")
    assert (result.stdout, result.stderr) == ("Added 2 rows to rows.\n", "")
    with topclass.open("rows", metric="l1") as index:
        rows = index.find(["007", "b"])
    assert rows.vectors.tolist() == [[1, 2], [3, 4]]
    assert rows.attributes == [{"site": "north"}, {"site": "south"}]


def test_add_file_without_ids_twice_creates_no_duplicates(cli):
    np.save("a.npy", np.eye(3))
    np.save("b.npy", np.eye(3) * 2)
    cli.run_command("add rows a.npy b.npy")
    cli.run_command("add rows a.npy")
    assert len(read_ids("rows")) == 6


def test_add_with_file_options_parses_accordingly(cli):
    Path("a.csv").write_bytes("name|x|y|year\nné|1,5|2|1999\n".encode("latin-1"))
    cli.run_command(
        "add rows a.csv --id-column name --vector-columns x,y --separator | --decimal , --encoding latin-1"
    )
    np.savez("b.npz", first=np.ones((1, 2)), other=np.zeros((1, 2)))
    Path("ids.txt").write_text("b\n")
    cli.run_command("add rows b.npz --array first --ids-file ids.txt")
    with topclass.open("rows") as index:
        assert index.get(["né", "b"]).tolist() == [[1.5, 2], [1, 1]]
    assert "exactly one" in cli.run_command("add rows a.csv b.npz --ids-file ids.txt", code=2).stderr


def test_add_with_invalid_file_reports_line_and_adds_other_files(cli):
    Path("bad.jsonl").write_text('{"id": "a", "vector": [1, 2]}\n{"id": "b", "vector": [1]}\n')
    Path("good.csv").write_text("id,x,y\nc,1,2\n")
    stderr = cli.run_command("add rows bad.jsonl good.csv", code=3).stderr
    assert "bad.jsonl" in stderr and "line 2" in stderr
    assert "c" in read_ids("rows")


def test_add_with_wrong_width_changes_nothing(cli, line_index):
    np.save("wide.npy", np.eye(3))
    assert "wide.npy" in cli.run_command("add line wide.npy", code=1).stderr
    assert len(read_ids("line")) == 100


def test_add_describes_only_new_or_modified_images(cli, album_ids, write_images):
    assert read_ids("album") == sorted(album_ids["red"] + album_ids["blue"])
    write_images("green", "pictures/red/0.png", "pictures/new.png")
    stats = cli.run_json("add album pictures pictures/red")
    assert stats == {"added": 2, "unchanged": 11, "moved": 0, "not_indexed": {}, "deleted": 0, "problems": []}


def test_add_with_corrupt_images_reports_them_and_adds_the_rest(cli, write_images):
    valid_ids = write_images("red", "pictures/good.png")
    Path("pictures/cut.jpg").write_bytes(b"\xff\xd8\xff")
    Path(os.fsdecode(b"pictures/not-unicode-\xff.png")).touch()
    result = cli.run_command("add album pictures --describer colour-gabor", code=3)
    assert "cut.jpg" in result.stderr and "not-unicode" in result.stderr
    assert read_ids("album") == valid_ids


def test_add_with_conflicting_describer_fails(cli, album_ids, line_index):
    assert "colour-gabor" in cli.run_command("add album pictures --describer dinov2-small", code=1).stderr
    assert "described elsewhere" in cli.run_command("add line pictures", code=1).stderr


def test_add_images_to_empty_collection_sets_describer(cli, write_images):
    write_images("red", "a.png")
    cli.run_command("create album --metric l1")
    cli.run_command("add album a.png")
    assert {"count": 1, "metric": "l1", "describer": "siglip-base"}.items() <= cli.run_json(
        "status album"
    ).items()


@pytest.mark.parametrize(
    ("arguments", "code"),
    [("absent.npy", 2), ("empty", 1), ("empty --sync", 1), ("a.png --describer sift", 1)],
)
def test_add_with_invalid_arguments_creates_no_collection(cli, write_images, arguments, code):
    write_images("red", "a.png")
    os.mkdir("empty")
    cli.run_command(f"add album {arguments}", code=code)
    assert not os.path.exists("album")


class TestSync:
    def test_sync_deletes_only_missing_files_under_given_directory(self, cli, album_ids, write_images):
        (sibling_path,) = write_images("red", "pictures/reddish/0.png")
        cli.run_command("add album pictures")
        for path in (album_ids["red"][0], album_ids["blue"][0], sibling_path):
            os.remove(path)
        assert cli.run_json("add album pictures/red")["deleted"] == 0
        assert cli.run_json("add album pictures/red --sync")["deleted"] == 1
        assert read_ids("album") == sorted([*album_ids["red"][1:], *album_ids["blue"], sibling_path])

    def test_sync_retains_existing_files_that_are_not_scanned(self, cli, album_ids, write_images):
        hidden = write_images("red", "pictures/.hidden/0.png")
        cli.run_command("add album pictures/.hidden")
        cli.run_command("add album pictures --sync")
        assert hidden[0] in read_ids("album")

    @pytest.mark.parametrize(
        ("mount", "code", "remaining_count"), [("pictures", 1, 0), ("pictures/red", 3, 6)]
    )
    def test_sync_retains_empty_mount_point_unless_forced(self, cli, album_ids, mount, code, remaining_count):
        shutil.rmtree(mount)
        os.mkdir(mount)
        assert "--force" in cli.run_command("add album pictures --sync", code=code).stderr
        assert len(read_ids("album")) == 12
        cli.run_command("add album pictures --sync --force")
        assert len(read_ids("album")) == remaining_count

    def test_sync_retains_ids_behind_dangling_symlink(self, cli, album_ids):
        shutil.rmtree("pictures/red")
        os.symlink("/drive/that/is/away", "pictures/red")
        cli.run_command("add album pictures --sync", code=3)
        assert len(read_ids("album")) == 12

    def test_sync_retains_ids_when_most_images_are_missing(self, cli, album_ids):
        with topclass.open("album") as index:
            index.add([os.path.abspath(f"pictures/drive/{n}.png") for n in range(150)], np.zeros((150, 286)))
        cli.run_command("add album pictures --sync", code=3)
        assert len(read_ids("album")) == 162

    def test_sync_retains_ids_under_unreadable_directory(self, cli, album_ids):
        # A symlink loop is unreadable even for root, which ignores permissions.
        shutil.rmtree("pictures/red")
        os.symlink("red", "pictures/red")
        assert cli.run_json("add album pictures --sync --force")["deleted"] == 0


def test_add_without_weights_names_remedy_and_creates_no_collection(cli, write_images, monkeypatch):
    write_images("red", "a.png")
    monkeypatch.setenv("TOPCLASS_WEIGHTS", "absent")
    process = cli.start_process("add album a.png")
    assert b"TOPCLASS_WEIGHTS" in process.communicate()[1]
    assert (process.returncode, os.path.exists("album")) == (1, False)
