"""Endpoints that stream every row above a score, directly or through a download link."""

from typing import TypedDict

from aiohttp import web

from topclass_app.web.context import ApiContext
from topclass_app.web.export_service import MEDIA_TYPES
from topclass_app.web.routing import define_endpoint
from topclass_app.web.schemas import ExportRequest

_MEDIA_TYPES = tuple(MEDIA_TYPES.values())


class Link(TypedDict):
    """A download URL, relative to the page."""

    url: str


@define_endpoint("POST", "/api/export", operation_id="export", response=_MEDIA_TYPES, body=ExportRequest)
async def stream_export(context: ApiContext, request: web.Request, body: ExportRequest) -> web.StreamResponse:
    """Stream every row that scores at least `min_score`.

    Rows labelled negative are excluded. Rows labelled positive are included whatever their score, unless
    `where` or `after` is set. If the search fails midway, the connection is aborted.
    """
    return await context.exports.stream_job(request, await context.exports.prepare_job(body))


@define_endpoint("POST", "/api/export/links", operation_id="export_link", response=Link, body=ExportRequest)
async def create_export_link(context: ApiContext, request: web.Request, body: ExportRequest) -> Link:
    """Create a link from which a browser can download an export. The latest 16 links are valid."""
    token = context.exports.register_job(await context.exports.prepare_job(body))
    return {"url": f"api/export/links/{token}"}


@define_endpoint("GET", "/api/export/links/{ticket}", operation_id="linked_export", response=_MEDIA_TYPES)
async def stream_linked_export(context: ApiContext, request: web.Request) -> web.StreamResponse:
    """Stream the export that a link refers to."""
    return await context.exports.stream_job(request, context.exports.get_job(request.match_info["ticket"]))
