"""Endpoints that add, describe and serve images."""

import base64
from dataclasses import asdict
from typing import Annotated, Any, NotRequired, TypedDict

from aiohttp import web
from msgspec import Meta

from topclass.data.validation import validate_id
from topclass.errors import InputError
from topclass_app.web.context import ApiContext
from topclass_app.web.image_service import SIZES_PX
from topclass_app.web.routing import define_endpoint
from topclass_app.web.schemas import FILE_NAME_QUERY, Row, RowCount


class Added(Row):
    """The row of an uploaded image, and the size of the collection."""

    is_new: Annotated[bool, Meta(description="False if the collection already had this image.")]
    count: NotRequired[RowCount]


class Description(TypedDict):
    """An image's descriptor and thumbnail."""

    vector: list[float]
    picture: Annotated[str, Meta(description="A thumbnail, as a data URL.")]


@define_endpoint(
    "POST",
    "/api/images",
    operation_id="add_image",
    response=Added,
    body=bytes,
    query=FILE_NAME_QUERY | {"wait": "false: return once the row is durable, without `count`."},
)
async def add_image(context: ApiContext, request: web.Request, body: bytes) -> dict[str, Any]:
    """Add the image in the body, unless the collection has it.

    It is stored in the upload directory, and its path there is its id.
    """
    upload = await context.uploads.add_image(body, request.query.get("name", ""))
    (row,) = await context.images.attach_urls([asdict(upload)])
    if request.query.get("wait") != "false":
        row["count"] = await context.count_indexed_rows()
    return row


@define_endpoint("POST", "/api/describe", operation_id="describe", response=Description, body=bytes)
async def describe_image(context: ApiContext, request: web.Request, body: bytes) -> Description:
    """Return the descriptor of the image in the body, for use as an example. Nothing is stored."""
    vector, thumbnail = await context.uploads.describe_image(body)
    return {
        "vector": vector.tolist(),
        "picture": f"data:image/jpeg;base64,{base64.b64encode(thumbnail).decode()}",
    }


@define_endpoint(
    "GET",
    "/api/picture",
    operation_id="picture",
    response=("image/jpeg",),
    query={"id": "The row's id.", "size": "small or large."},
)
async def get_image(context: ApiContext, request: web.Request) -> web.Response:
    """Return a row's image, downscaled and re-encoded as JPEG."""
    id_ = validate_id(request.query.get("id", ""))
    size = request.query.get("size", "small")
    if size not in SIZES_PX:
        raise InputError(f"unknown size {size!r:.80}; choose from {', '.join(SIZES_PX)}")
    jpeg = await context.images.render_jpeg(id_, await context.collection.find([id_]), SIZES_PX[size])
    # The `v` parameter of the URLs that the API returns changes with the file, so they can be cached.
    headers = {"Cache-Control": "private, max-age=3600"} if "v" in request.query else {}
    return web.Response(body=jpeg, content_type="image/jpeg", headers=headers)
