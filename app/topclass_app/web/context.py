"""The services that all endpoints of one server share."""

import asyncio
from dataclasses import dataclass, field

from aiohttp import web

from topclass.concepts.concept import AsyncConcept
from topclass_app.collection.protocol import Collection
from topclass_app.web.export_service import ExportService
from topclass_app.web.feedback import FeedbackService
from topclass_app.web.image_service import ImageService
from topclass_app.web.upload_service import UploadService
from topclass_app.web.worker_availability import await_if_available


@dataclass(frozen=True, kw_only=True)
class ApiContext:
    """The first argument of every endpoint function."""

    collection: Collection
    collection_name: str
    images: ImageService
    uploads: UploadService
    feedback: FeedbackService
    exports: ExportService
    model_name_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def open_concept(self, request: web.Request) -> AsyncConcept:
        """Return the concept that the path of `request` names, or raise `NotFoundError`."""
        return await self.collection.open_concept(request.match_info["name"], create=False)

    async def count_indexed_rows(self) -> int | None:
        """Return the row count once earlier writes are searchable, or None if they await a worker."""
        await await_if_available(self.collection, self.collection.settle())
        status = await self.collection.status()
        return None if status.get("missing_shards") else int(status["count"])
