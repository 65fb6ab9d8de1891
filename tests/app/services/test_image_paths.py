"""Tests which files an id may name."""

from topclass.describe import get_file_signature
from topclass_app.services.image_paths import find_image_file


def test_find_image_file_requires_signature_or_image_directory(tmp_path):
    private = tmp_path / "private.png"
    images = tmp_path / "images"
    private.touch()
    images.mkdir()
    (images / "link.png").symlink_to(private)
    for id_ in (str(private), "../private.png", "link.png"):
        assert find_image_file(id_, {}, None, images) is find_image_file(id_, {}, images, images) is None
    assert find_image_file(str(private), get_file_signature(private), None, images).path == private
    assert find_image_file("private.png", {}, tmp_path, images).path == private
