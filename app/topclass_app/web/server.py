"""Assembles the page, the API and the middleware into an aiohttp application, and runs it."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from topclass_app.collection.protocol import Collection
from topclass_app.services.uploads import get_upload_directory
from topclass_app.web.api.registry import collect_endpoints
from topclass_app.web.context import ApiContext
from topclass_app.web.export_service import ExportService
from topclass_app.web.feedback import FeedbackService
from topclass_app.web.image_service import ImageService
from topclass_app.web.middleware import (
    convert_errors_to_json,
    create_identity_middleware,
    create_origin_middleware,
    create_security_header_hook,
)
from topclass_app.web.openapi import build_openapi_document
from topclass_app.web.request_body import BodyReader
from topclass_app.web.routing import create_handler
from topclass_app.web.upload_service import UploadService
from topclass_streams.http_server import run_http_server

_STATIC_DIRECTORY = Path(__file__).with_name("static")
# On some systems `mimetypes` maps .js to text/plain, which browsers reject for modules.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "": "localhost", "::": "::1"}


async def serve(
    collection: Collection,
    *,
    name: str,
    host: str = "127.0.0.1",
    port: int = 8000,
    images: Path | None = None,
    url_attribute: str | None = None,
    uploads: Path | None = None,
    allowed_hosts: Sequence[str] = (),
    on_ready: Callable[[str], None] | None = None,
) -> None:
    """Serve the page and the API until cancelled.

    Args:
        collection: The collection to serve, open for writing.
        name: The collection's name, as `/api/status` reports it.
        host: The address to listen on.
        port: The port to listen on; 0 selects a free port.
        images: The directory that ids are relative to.
        url_attribute: The attribute that holds each row's image URL.
        uploads: The directory for uploaded images. None selects the collection's default one.
        allowed_hosts: Additional names to accept in the Host header.
        on_ready: Called with the page's URL once the server is listening.

    Raises:
        InputError: `images` is not a directory, or the server cannot listen on `host` and `port`.
    """
    feedback = FeedbackService(collection)
    image_service = ImageService(images, url_attribute, uploads or get_upload_directory(collection))
    context = ApiContext(
        collection=collection,
        collection_name=name,
        images=image_service,
        uploads=UploadService(collection, image_service),
        feedback=feedback,
        exports=ExportService(collection, feedback),
    )
    app = web.Application(
        middlewares=[
            convert_errors_to_json,
            create_origin_middleware([host, *allowed_hosts]),
            create_identity_middleware((await collection.status())["collection_id"]),
        ]
    )
    app.on_response_prepare.append(create_security_header_hook(allow_remote_images=url_attribute is not None))
    _add_api_routes(app.router, context)
    _add_static_routes(app.router)

    async with run_http_server(
        app, host, port, "--port", auto_decompress=False, handler_cancellation=True, shutdown_timeout=2
    ) as bound_port:
        await feedback.warm_up_training()
        if on_ready:
            on_ready(_format_url(host, bound_port))
        await feedback.warm_up_search()
        await asyncio.Event().wait()


def _add_api_routes(router: web.UrlDispatcher, context: ApiContext) -> None:
    endpoints = collect_endpoints()
    body_reader = BodyReader()
    for endpoint in endpoints:
        router.add_route(endpoint.method, endpoint.path, create_handler(endpoint, context, body_reader))
    document = msgspec.json.encode(build_openapi_document(endpoints))
    router.add_get("/openapi.json", _create_static_handler(document, "application/json"))


def _add_static_routes(router: web.UrlDispatcher) -> None:
    for path in _STATIC_DIRECTORY.iterdir():
        if path.suffix in _MEDIA_TYPES:
            route = "/" if path.name == "index.html" else f"/static/{path.name}"
            router.add_get(route, _create_static_handler(path.read_bytes(), _MEDIA_TYPES[path.suffix]))


def _create_static_handler(contents: bytes, content_type: str) -> Handler:
    async def handle_request(request: web.Request) -> web.Response:
        return web.Response(body=contents, content_type=content_type, charset="utf-8")

    return handle_request


def _format_url(host: str, port: int) -> str:
    """Return a URL that a local browser can open, replacing a wildcard `host` with loopback."""
    host = _LOOPBACK_BY_WILDCARD.get(host, host)
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
