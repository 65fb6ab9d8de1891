"""Adds uploaded images to a collection, skipping those that it already has.

No step requires a worker, so on Kafka an upload is stored even while the collection cannot be searched.
"""

import asyncio
import hashlib
from dataclasses import dataclass
from weakref import WeakValueDictionary

import numpy as np

from topclass.data.rows import Attributes
from topclass.describe import DEFAULT
from topclass.errors import InputError
from topclass_app.collection.protocol import Collection
from topclass_app.web.image_service import ImageService, can_describe_images
from topclass_app.web.worker_availability import await_if_available

# Identical files have identical vectors, so a duplicate is among the nearest rows.
_DUPLICATE_CANDIDATE_COUNT = 16


@dataclass(frozen=True, kw_only=True)
class UploadedRow:
    """The row of an uploaded image. `is_new` is False if the collection had that image before."""

    id: str
    attributes: Attributes
    is_new: bool


class UploadService:
    """Describes and adds the uploads of one collection."""

    def __init__(self, collection: Collection, images: ImageService) -> None:
        self._collection = collection
        self._images = images
        self._describer_name: str | None = None
        self._locks_by_digest: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def describe_image(self, contents: bytes) -> tuple[np.ndarray, bytes]:
        """Return the descriptor and a JPEG thumbnail of the image file `contents`.

        Raises:
            InputError: `contents` is not an image, or the collection has no describer that can be run.
        """
        return await self._images.describe_upload(contents, await self._get_describer_name())

    async def add_image(self, contents: bytes, file_name: str) -> UploadedRow:
        """Add the image file `contents`, unless a row's image has the same bytes, and return its row.

        The row is durable on return, but may not be searchable yet. The errors are those of `describe_image`.
        """
        vector, _ = await self.describe_image(contents)
        await self._collection.ensure_settings(self._describer_name or DEFAULT, len(vector))
        # Concurrent uploads of one file must not all find that it is absent.
        async with self._locks_by_digest.setdefault(hashlib.sha256(contents).digest(), asyncio.Lock()):
            if row := await await_if_available(self._collection, self._find_duplicate(contents, vector)):
                return row
            id_, attributes = await self._images.store_upload(contents, file_name)
            await self._collection.add([id_], vector, [attributes])
        return UploadedRow(id=id_, attributes=attributes, is_new=True)

    async def _find_duplicate(self, contents: bytes, vector: np.ndarray) -> UploadedRow | None:
        nearest = await self._collection.nearest(vector, _DUPLICATE_CANDIDATE_COUNT, include=True)
        for id_, attributes in zip(nearest.ids, nearest.attributes or [], strict=True):
            if await self._images.has_contents(id_, attributes, contents):
                return UploadedRow(id=id_, attributes=attributes, is_new=False)
        return None

    async def _get_describer_name(self) -> str:
        # A collection's describer never changes, and on Kafka the status waits for earlier writes.
        if self._describer_name is None:
            status = await self._collection.status()
            if not can_describe_images(status):
                raise InputError(
                    "this collection has no describer that topclass can run; send vectors, not images"
                )
            self._describer_name = status["describer"]
        return self._describer_name or DEFAULT
