"""Computes descriptor vectors of images. Pillow, SciPy and ONNX Runtime are imported only on first use."""

from topclass.describe.batches import UnreadableImage, describe_files
from topclass.describe.describers import DEFAULT, DESCRIBERS, Describer, get_describer, supports_text
from topclass.describe.image_files import (
    IMAGE_SUFFIXES,
    find_images,
    get_file_signature,
    get_image_path,
    image_id,
    is_file_unchanged,
)
from topclass.describe.images import THUMBNAIL_ATTRIBUTE, encode_jpeg, encode_thumbnail, open_image

__all__ = [
    "DEFAULT",
    "DESCRIBERS",
    "IMAGE_SUFFIXES",
    "THUMBNAIL_ATTRIBUTE",
    "Describer",
    "UnreadableImage",
    "describe_files",
    "encode_jpeg",
    "encode_thumbnail",
    "find_images",
    "get_describer",
    "get_file_signature",
    "get_image_path",
    "image_id",
    "is_file_unchanged",
    "open_image",
    "supports_text",
]
