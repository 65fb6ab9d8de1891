"""Endpoints that count and delete rows by filter, and update attributes."""

from typing import Annotated, Any, TypedDict

from aiohttp import web
from msgspec import Meta

from topclass.data.attribute_updates import validate_updates
from topclass_app.services.image_paths import FILE_SIGNATURE_ATTRIBUTES
from topclass_app.web.context import ApiContext
from topclass_app.web.image_service import reject_file_signatures
from topclass_app.web.routing import define_endpoint
from topclass_app.web.schemas import Count, Ids, RequestBody, describe_field, validate_request_ids

UnknownAttributes = Annotated[list[str], Meta(description="The attributes in the filter that no row has.")]


class FilterRequest(RequestBody):
    """A selection of rows by their attributes."""

    where: Annotated[Any, describe_field("A filter, as in a search.", type=["object", "null"])] = None


class UpdateRequest(RequestBody):
    """Changes to the attributes of rows."""

    ids: Ids
    attributes: Annotated[
        dict[str, Any] | list[dict[str, Any]],
        Meta(description="The attributes to set, for all ids or for each. null removes one."),
    ]


class FilterCount(TypedDict):
    """The number of rows that match a filter."""

    count: int
    unknown_attributes: UnknownAttributes


class Deletion(Count):
    """The outcome of deleting by filter."""

    deleted: int
    unknown_attributes: UnknownAttributes


@define_endpoint("POST", "/api/rows/count", operation_id="count", response=FilterCount, body=FilterRequest)
async def count_rows(context: ApiContext, request: web.Request, body: FilterRequest) -> FilterCount:
    """Count the rows that match a filter, or all rows."""
    row_count, unknown_attributes = await context.collection.summarize_filter(body.where)
    return {"count": row_count, "unknown_attributes": unknown_attributes}


@define_endpoint(
    "POST", "/api/rows/delete-where", operation_id="delete_where", response=Deletion, body=FilterRequest
)
async def delete_matching_rows(context: ApiContext, request: web.Request, body: FilterRequest) -> Deletion:
    """Delete the rows that match a filter, which must not be empty. Their image files are not deleted."""
    summary = await context.collection.summarize_filter(body.where)
    return {
        "deleted": await context.collection.delete_where(body.where),
        "count": await context.count_indexed_rows(),
        "unknown_attributes": summary.unknown_attributes,
    }


@define_endpoint(
    "POST", "/api/rows/update", operation_id="update_attributes", response=Count, body=UpdateRequest
)
async def update_attributes(context: ApiContext, request: web.Request, body: UpdateRequest) -> Count:
    """Set or remove attributes of rows, keeping their vectors. Unknown ids are ignored."""
    updates = validate_updates(validate_request_ids(body.ids), body.attributes)
    # One part of a file signature counts as the whole, because another request can set the rest.
    signatures = [
        dict.fromkeys(FILE_SIGNATURE_ATTRIBUTES if update.keys() & FILE_SIGNATURE_ATTRIBUTES else ())
        for update in updates.values()
    ]
    reject_file_signatures(list(updates), signatures)
    await context.collection.update_attributes(list(updates), list(updates.values()))
    return {"count": await context.count_indexed_rows()}
