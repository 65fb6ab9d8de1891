"""Tests search by text, with the real weights."""

import io

from PIL import Image

import topclass


def test_text_query_finds_uploaded_image_with_its_picture(start_server, tmp_path):
    topclass.open(tmp_path / "new").close()
    server = start_server(tmp_path / "new")
    ids = {}
    for colour in ("red", "blue"):
        Image.new("RGB", (64, 64), colour).save(buffer := io.BytesIO(), "PNG")
        ids[colour] = server.post("api/images", buffer.getvalue()).json["id"]
    assert server.get("api/status").json["takes_text"]
    (result,) = server.post("api/text", {"text": "the colour blue", "k": 1, "include": True}).json["results"]
    assert result["id"] == ids["blue"]
    assert server.get(result["picture"]).status == 200
    assert server.post("api/text", {"text": "?"}).error == (400, "bad_input")


def test_text_query_without_text_encoder_names_the_remedy(start_server, disc_index):
    server = start_server(disc_index)
    assert not server.get("api/status").json["takes_text"]
    assert "--describer siglip-base" in server.post("api/text", {"text": "a disc"}).error_message
