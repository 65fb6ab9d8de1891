"""Maps rows to their images: files, members of shards, uploads and thumbnails.

Any writer of a collection can choose ids, so an id alone grants no access to a path. A file is returned only
if it is inside the image directory that the user specified, or if its row has the file's signature, which
`topclass add` writes and the HTTP API rejects.
"""

import asyncio
import base64
import io
import os
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from topclass.data.rows import Attributes
from topclass.describe import (
    THUMBNAIL_ATTRIBUTE,
    get_file_signature,
    get_image_path,
    is_file_unchanged,
    open_image,
    webdataset,
)
from topclass.describe.image_files import is_image_name, read_file_attributes
from topclass.errors import InputError
from topclass_app.collection.protocol import Collection
from topclass_app.services.uploads import find_upload, get_upload_directory

if TYPE_CHECKING:
    from PIL.Image import Image

FILE_SIGNATURE_ATTRIBUTES = get_file_signature(__file__).keys()
_BASE64_JPEG_PREFIX = "/9j/"


@dataclass(frozen=True)
class StoredImage:
    """The image of a row.

    Attributes:
        path: Its file, its path inside a shard or, for a thumbnail, only a file name.
        member: Its byte range, if it is in a shard.
        thumbnail: Its contents, if the row holds them.
    """

    path: Path
    member: webdataset.Member | None = None
    thumbnail: bytes | None = None

    @property
    def is_file(self) -> bool:
        return self.member is None and self.thumbnail is None

    @property
    def version(self) -> int:
        """A number that changes when the image does."""
        return zlib.crc32(self.thumbnail or repr(get_file_signature(self.path)).encode())

    def is_readable(self) -> bool:
        """Return whether this process has permission to read the image."""
        return self.thumbnail is not None or os.access(webdataset.find_shard(self.path) or self.path, os.R_OK)

    def read_bytes(self) -> bytes:
        """Return the encoded image. Raises InputError if it cannot be read."""
        try:
            if self.member and (shard := webdataset.find_shard(self.path)):
                return self.member.read_bytes(shard)
            return self.thumbnail or self.path.read_bytes()
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}; check its permissions") from None

    def decode(self, min_side_px: int) -> Image:
        """Return the result of `open_image` for this image."""
        return open_image(self.path if self.is_file else io.BytesIO(self.read_bytes()), min_side_px)


def has_file_signature(id_: str, attributes: Attributes) -> bool:
    """Return whether `id_` names a file and `attributes` contain a file signature."""
    return attributes.keys() >= FILE_SIGNATURE_ATTRIBUTES and get_image_path(id_) is not None


def find_image_file(
    id_: str, attributes: Attributes, image_directory: Path | None, upload_directory: Path
) -> StoredImage | None:
    """Return the image of a row, or None if it has none that may be read.

    Args:
        id_: The row's id.
        attributes: The row's attributes.
        image_directory: The directory against which ids are resolved, if any.
        upload_directory: The collection's upload directory.
    """
    if has_file_signature(id_, attributes):
        if image := _find_indexed_image(id_, attributes):
            return image
        if upload := find_upload(id_, upload_directory):
            return StoredImage(upload)
    if image_directory is not None and "\0" not in id_:
        path = image_directory / id_
        is_inside = Path(os.path.realpath(path)).is_relative_to(os.path.realpath(image_directory))
        if is_inside and is_image_name(path.name) and os.path.isfile(path):
            return StoredImage(path)
    return _find_thumbnail(id_, attributes)


async def find_image_files(
    collection: Collection, ids: list[str], image_directory: Path | None
) -> dict[str, StoredImage]:
    """Return the result of `find_image_file` by id, omitting the ids that have no image."""
    rows = await collection.find(ids)
    upload_directory = get_upload_directory(collection)

    def find_all_images() -> dict[str, StoredImage]:
        return {
            id_: image
            for id_, attributes in zip(rows.ids, rows.attributes, strict=True)
            if (image := find_image_file(id_, attributes, image_directory, upload_directory))
        }

    return await asyncio.to_thread(find_all_images)


def _find_indexed_image(id_: str, attributes: Attributes) -> StoredImage | None:
    """Return the image at the path `id_` if it has the contents that were indexed."""
    path = get_image_path(id_)
    if path is None:
        return None
    if is_file_unchanged(path, attributes):
        return StoredImage(
            path, webdataset.get_stored_member(attributes) if webdataset.find_shard(path) else None
        )
    if (
        "content_hash" in attributes
        and get_file_signature(path).get("size_bytes") == attributes["size_bytes"]
    ):
        with suppress(InputError):
            current = read_file_attributes(path)
            if current["content_hash"] == attributes["content_hash"]:
                return StoredImage(path, webdataset.get_stored_member(current))
    return None


def _find_thumbnail(id_: str, attributes: Attributes) -> StoredImage | None:
    text = attributes.get(THUMBNAIL_ATTRIBUTE)
    # Users' own rows may have an attribute of this name that holds a URL.
    if isinstance(text, str) and text.startswith(_BASE64_JPEG_PREFIX):
        stem = re.sub(r"\W+", "-", Path(id_).stem).strip("-")[-40:] or "image"
        with suppress(ValueError):
            return StoredImage(Path(f"{stem}.jpg"), thumbnail=base64.b64decode(text, validate=True))
    return None
