"""Serves the images of rows, and describes and stores uploads.

A file is served only for a row of the collection, and only if `find_image_file` accepts it. It is always
re-encoded, so neither a non-image file nor an image's metadata is disclosed. The server never fetches a
remote URL; only the browser does.
"""

import asyncio
import hashlib
import io
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import numpy as np

from topclass.atomic import write_atomically
from topclass.data.rows import Attributes, Rows
from topclass.describe import (
    DESCRIBERS,
    IMAGE_SUFFIXES,
    encode_jpeg,
    get_describer,
    get_file_signature,
    image_id,
    open_image,
)
from topclass.errors import InputError, NotFoundError, StoreError
from topclass_app.services.image_paths import (
    FILE_SIGNATURE_ATTRIBUTES,
    StoredImage,
    find_image_file,
    has_file_signature,
)

SIZES_PX = {"small": 320, "large": 1200}
_THUMBNAIL_PX = 96  # small, because the page keeps thumbnails in localStorage
_MAX_CONCURRENT_DECODES = 3  # one decoded image can take hundreds of megabytes


class ImageService:
    """Locates, renders and stores the images of one collection.

    Args:
        image_directory: The directory that ids are relative to, if any.
        url_attribute: The attribute that holds a row's remote image URL, if any.
        upload_directory: Where uploads are stored.

    Raises:
        InputError: `image_directory` is not a directory.
    """

    def __init__(
        self, image_directory: Path | None, url_attribute: str | None, upload_directory: Path
    ) -> None:
        if image_directory is not None and not os.path.isdir(image_directory):
            raise InputError(
                f"{image_directory} is not a directory; "
                "set --images to the directory that the ids are relative to"
            )
        self._image_directory = image_directory and Path(image_directory).resolve()
        self._url_attribute = url_attribute
        self._upload_directory = Path(upload_directory)
        self._decode_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_DECODES)

    async def attach_urls(self, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Set `picture` in each {id, attributes} dict to its image URL or None, and return `rows`."""
        urls = await asyncio.to_thread(lambda: [self._get_url(row["id"], row["attributes"]) for row in rows])
        for row, url in zip(rows, urls, strict=True):
            row["picture"] = url
        return rows

    async def render_jpeg(self, id_: str, rows: Rows, max_side_px: int) -> bytes:
        """Return a row's image as a JPEG.

        Args:
            id_: The row's id.
            rows: The result of looking up `id_` in the collection: one row, or none.
            max_side_px: The maximum width and height.

        Raises:
            NotFoundError: The row does not exist, or has no readable image that may be served.
        """

        def render_file() -> bytes:
            if rows and (image := self._find_image(id_, rows.attributes[0])):
                with suppress(InputError):
                    return encode_jpeg(image.decode(max_side_px), max_side_px)
            # All causes share one message, so that it discloses nothing about the file system.
            raise NotFoundError("there is no image for this id; add its file again, or serve with --images")

        async with self._decode_semaphore:
            return await asyncio.to_thread(render_file)

    async def has_contents(self, id_: str, attributes: Attributes, contents: bytes) -> bool:
        """Return whether the row's image has the bytes `contents`."""

        def compare_bytes() -> bool:
            image = self._find_image(id_, attributes)
            with suppress(InputError):
                return image is not None and image.read_bytes() == contents
            return False

        return await asyncio.to_thread(compare_bytes)

    async def describe_upload(self, contents: bytes, describer_name: str) -> tuple[np.ndarray, bytes]:
        """Return the descriptor and a JPEG thumbnail of the image file `contents`.

        Raises:
            InputError: `contents` is not a readable image.
            LimitError: The image has too many pixels.
        """
        describer = get_describer(describer_name)

        def describe_contents() -> tuple[np.ndarray, bytes]:
            image = open_image(io.BytesIO(contents), describer.min_side_px)
            return describer.describe_image(image), encode_jpeg(image, _THUMBNAIL_PX)

        async with self._decode_semaphore:
            return await asyncio.to_thread(describe_contents)

    async def store_upload(self, contents: bytes, file_name: str) -> tuple[str, Attributes]:
        """Write `contents` to the upload directory, and return its row id and file signature.

        The stored name is `file_name`, sanitised, with a hash of `contents`, so a repeated upload is
        stored once.

        Raises:
            StoreError: The upload directory is not writable.
        """
        return await asyncio.to_thread(self._write_upload, contents, file_name)

    def _write_upload(self, contents: bytes, file_name: str) -> tuple[str, Attributes]:
        stem, suffix = os.path.splitext(re.split(r"[/\\]", file_name)[-1])
        stem = re.sub(r"\W+", "-", stem).strip("-")[:40] or "image"
        suffix = suffix.lower() if suffix.lower() in IMAGE_SUFFIXES else ".jpg"
        path = self._upload_directory / f"{stem}-{hashlib.sha256(contents).hexdigest()[:16]}{suffix}"
        try:
            if not path.exists():
                self._upload_directory.mkdir(parents=True, exist_ok=True)
                write_atomically(path, contents)
        except OSError as error:
            raise StoreError(
                f"cannot write to {self._upload_directory}: {error.strerror}; "
                "free disk space, or change --uploads"
            ) from None
        return image_id(path), get_file_signature(path)

    def _find_image(self, id_: str, attributes: Attributes) -> StoredImage | None:
        return find_image_file(id_, attributes, self._image_directory, self._upload_directory)

    def _get_url(self, id_: str, attributes: Attributes) -> str | None:
        if image := self._find_image(id_, attributes):
            return f"api/picture?{urlencode({'id': id_, 'v': image.version})}"
        # A column that was loaded as the id is not among the attributes.
        url = attributes.get(self._url_attribute, id_) if self._url_attribute else None
        return url if isinstance(url, str) and re.match(r"https?://", url, re.IGNORECASE) else None


def can_describe_images(status: dict[str, Any]) -> bool:
    """Return whether a collection with `status` accepts images.

    A new collection does: its first image sets the default describer.
    """
    return status["describer"] in DESCRIBERS or (status["describer"] is None and status["width"] is None)


def reject_file_signatures(ids: list[str], attributes: list[Attributes]) -> None:
    """Reject client-supplied rows that claim to be indexed files, because their files would be served.

    Raises:
        InputError: A row has a path as its id and a file signature among its attributes.
    """
    for index, (id_, row_attributes) in enumerate(zip(ids, attributes, strict=True)):
        if has_file_signature(id_, row_attributes):
            raise InputError(
                f"row {index} has a path as its id and the attributes "
                f"{' and '.join(FILE_SIGNATURE_ATTRIBUTES)}, which "
                "mark a file as indexed; rename them, or index the file with topclass add"
            )
