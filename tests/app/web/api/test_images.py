"""Tests the image endpoints, including which files may be served."""

import io
import socket
import struct
import zlib
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest
from PIL import Image

import topclass
from topclass.describe import DEFAULT, get_file_signature


def get_image(server, id_, **query):
    return server.get(f"api/picture?{urlencode({'id': str(id_), **query})}")


def add_row(server, id_, width=8, **attributes):
    return server.post(
        "api/rows", {"rows": [{"id": str(id_), "vector": [0] * width, "attributes": attributes}]}
    )


def test_indexed_file_is_served_as_jpeg_until_row_is_deleted(image_server, discs):
    red_id = next(id_ for id_ in discs.ids if Path(id_).parent.name == "red")
    response = image_server.get(image_server.call_api("api/rows/find", ids=[red_id])["rows"][0]["picture"])
    image = Image.open(io.BytesIO(response.body))
    assert (response.headers["Content-Type"], image.format) == ("image/jpeg", "JPEG")
    assert np.allclose(image.getpixel((32, 32)), Image.open(red_id).getpixel((32, 32)), atol=6)
    image_server.call_api("api/rows/delete", ids=[red_id])
    assert get_image(image_server, red_id).status == 404


def test_served_image_is_downscaled_and_has_no_metadata(start_server, point_index, tmp_path):
    directory = tmp_path / "images"
    directory.mkdir()
    Image.new("RGB", (2000, 1000)).save(directory / "photo.jpg", comment=b"private words")
    server = start_server(point_index, images=directory)
    add_row(server, "photo.jpg")
    for size, expected in (("small", (320, 160)), ("large", (1200, 600))):
        body = get_image(server, "photo.jpg", size=size).body
        assert Image.open(io.BytesIO(body)).size == expected and b"private words" not in body


def test_adding_path_as_id_does_not_expose_file(image_server, discs, draw_disc, tmp_path):
    private_path = draw_disc(tmp_path / "private.png", "red", 0)
    assert get_image(image_server, private_path).status == 404
    assert add_row(image_server, private_path, discs.vectors.shape[1]).status == 200
    assert get_image(image_server, private_path).body == get_image(image_server, tmp_path / "absent.png").body
    assert image_server.call_api("api/rows/find", ids=[str(private_path)])["rows"][0]["picture"] is None
    assert add_row(
        image_server, private_path, discs.vectors.shape[1], **get_file_signature(private_path)
    ).error == (
        400,
        "bad_input",
    )
    assert get_image(image_server, private_path).status == 404


def test_file_is_not_served_when_stored_signature_differs(start_server, point_index, draw_disc, tmp_path):
    private_path = draw_disc(tmp_path / "private.png", "red", 0)
    with topclass.open(point_index) as index:
        index.add(str(private_path), [0] * 8, dict.fromkeys(get_file_signature(private_path), 0))
    assert get_image(start_server(point_index), private_path).status == 404


def test_image_directory_serves_only_contained_images_of_existing_rows(
    start_server, point_index, draw_disc, tmp_path
):
    directory = tmp_path / "images"
    outside = draw_disc(tmp_path / "images-private" / "p.png", "red", 0)
    inside = draw_disc(directory / "sub" / "é #1.png", "blue", 0)
    draw_disc(directory / "unindexed.png", "blue", 0)
    (directory / "link.png").symlink_to(outside)
    (directory / "notes.png").write_text("not an image")
    server = start_server(point_index, images=directory)
    for id_, status in (
        ("sub/é #1.png", 200),
        (inside, 200),
        ("../images-private/p.png", 404),
        (outside, 404),
        ("link.png", 404),
        ("notes.png", 404),
        ("sub", 404),
        ("nul\0.png", 404),
        ("x" * 2000, 404),
    ):
        assert add_row(server, id_).status == 200
        assert get_image(server, id_).status == status, id_
    assert get_image(server, "unindexed.png").status == 404


def test_remote_url_is_returned_only_when_configured_and_never_fetched(run_server, point_index):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.jpg"
        for attribute, expected in ((None, [None, None]), ("url", [url, None])):
            with run_server(str(point_index), url_attribute=attribute) as server:
                add_row(server, url, url=url)
                add_row(server, "script", url="javascript:alert(1)")
                assert [
                    row["picture"] for row in server.call_api("api/rows/find", ids=[url, "script"])["rows"]
                ] == expected
                assert get_image(server, url).status == 404
                assert ("http:" in server.get("/").headers["Content-Security-Policy"]) == bool(attribute)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_describe_matches_indexed_vector_and_stores_nothing(image_server, discs, tmp_path):
    response = image_server.post("api/describe", Path(discs.ids[0]).read_bytes()).json
    np.testing.assert_allclose(response["vector"], discs.vectors[0], atol=1e-6)
    assert image_server.get("api/status").json["count"] == 120 and not (tmp_path / "uploads").exists()


def test_repeated_upload_is_stored_once_and_served_after_restart(run_server, disc_index, draw_disc, tmp_path):
    contents = draw_disc(tmp_path / "new.png", "green", 999).read_bytes()
    with run_server(str(disc_index), uploads=disc_index / "uploads") as server:
        first, second = (server.post("api/images?name=../../up%00.html", contents).json for _ in range(2))
    assert first == second | {"is_new": True} and not second["is_new"] and first["count"] == 121
    (file,) = (disc_index / "uploads").iterdir()
    assert (str(file), file.read_bytes(), file.suffix) == (first["id"], contents, ".jpg")
    with run_server(str(disc_index)) as server:
        assert server.get(first["picture"]).status == 200


def test_upload_is_rejected_when_not_an_image_or_over_pixel_limit(image_server, tmp_path):
    small_png = io.BytesIO()
    Image.new("L", (1, 1)).save(small_png, "PNG")
    header = b"IHDR" + struct.pack(">II", 50_000, 50_000) + small_png.getvalue()[24:29]
    oversized_png = (
        small_png.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + small_png.getvalue()[33:]
    )
    assert image_server.post("api/images", oversized_png).error == (413, "too_large")
    assert image_server.post("api/images", b"<svg/>").error == (400, "bad_input")
    assert image_server.get("api/status").json["count"] == 120 and not (tmp_path / "uploads").exists()


def test_first_upload_sets_default_describer_of_new_collection(start_server, discs, tmp_path):
    topclass.open(tmp_path / "new").close()
    server = start_server(tmp_path / "new")
    assert server.post("api/images", b"no image").status == 400
    assert server.get("api/status").json["describer"] is None
    added = server.post("api/images", Path(discs.ids[0]).read_bytes()).json
    assert added["count"] == 1
    assert "add more" in server.post("api/round", {"marks": {"positives": [added["id"]]}}).error_message
    assert server.get("api/status").json["describer"] == DEFAULT
