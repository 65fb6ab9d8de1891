"""Endpoints that report the server's health and the collection's status."""

from typing import Any, Literal, TypedDict

from aiohttp import web

from topclass.describe import supports_text
from topclass.learning import LEARNERS
from topclass_app.web.context import ApiContext
from topclass_app.web.image_service import can_describe_images
from topclass_app.web.routing import define_endpoint


class Health(TypedDict):
    """The response of a running server."""

    status: Literal["ok"]


class Status(TypedDict):
    """The collection's row count and settings."""

    name: str
    collection_id: str
    count: int
    width: int | None
    metric: str | dict[str, Any]
    describer: str | None
    vector_columns: list[str] | None
    learners: list[str]
    takes_images: bool
    takes_text: bool


@define_endpoint("GET", "/health", operation_id="health", response=Health)
async def check_health(context: ApiContext, request: web.Request) -> Health:
    """Report that the server is running."""
    return {"status": "ok"}


@define_endpoint("GET", "/api/status", operation_id="status", response=Status)
async def get_status(context: ApiContext, request: web.Request) -> dict[str, Any]:
    """Return the collection's row count and settings."""
    status = await context.collection.status()
    return status | {
        "name": context.collection_name,
        "learners": LEARNERS,
        "takes_images": can_describe_images(status),
        "takes_text": supports_text(status["describer"]),
    }
