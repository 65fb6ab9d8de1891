"""Endpoints that sample, look up, add and delete rows."""

from typing import Annotated, Any, TypedDict

from aiohttp import web
from msgspec import Meta, field

from topclass import limits
from topclass.concepts.suggestions import suggest_random_rows
from topclass.data.rows import Rows
from topclass.data.validation import validate_count
from topclass_app.web.context import ApiContext
from topclass_app.web.image_service import reject_file_signatures
from topclass_app.web.routing import define_endpoint
from topclass_app.web.schemas import (
    Count,
    Filter,
    Ids,
    RequestBody,
    Row,
    Vector,
    describe_field,
    validate_request_ids,
)


class SampleRequest(RequestBody):
    """A request for random rows."""

    n: Annotated[
        Any, describe_field("The number of rows.", type="integer", minimum=1, maximum=limits.MAX_K)
    ] = 100
    seed: Annotated[int, Meta(ge=0, lt=2**32)] | None = None
    exclude: Ids = field(default_factory=list)
    where: Filter = None


class IdsRequest(RequestBody):
    """A list of row ids."""

    ids: Ids


class FindRequest(IdsRequest):
    """A lookup of rows by id."""

    vectors: Annotated[bool, Meta(description="Also return the descriptors.")] = False


class NewRow(RequestBody):
    """A row to add or replace."""

    id: str | int
    vector: Vector
    attributes: dict[str, Any] | None = None


class AddRequest(RequestBody):
    """A batch of rows to add or replace."""

    rows: list[NewRow]


class RowList(TypedDict):
    """Rows of the collection."""

    rows: list[Row]


@define_endpoint("POST", "/api/sample", operation_id="sample", response=RowList, body=SampleRequest)
async def sample_rows(context: ApiContext, request: web.Request, body: SampleRequest) -> dict[str, Any]:
    """Return up to n random rows. With `where`, they are arbitrary, not a uniform sample."""
    row_count = validate_count("n", body.n, limits.MAX_K)
    excluded_ids = set(validate_request_ids(body.exclude))
    if body.where:
        options = {"where": body.where, "exclude": excluded_ids}
        result = await suggest_random_rows(context.collection.concepts.backend, row_count, options, body.seed)
        sample = await context.collection.find(result.ids)
    else:
        sample = await context.collection.sample(min(row_count + len(excluded_ids), limits.MAX_K), body.seed)
    rows = [row for row in _serialize_rows(sample) if row["id"] not in excluded_ids]
    return {"rows": await context.images.attach_urls(rows[:row_count])}


@define_endpoint("POST", "/api/rows/find", operation_id="find", response=RowList, body=FindRequest)
async def find_rows(context: ApiContext, request: web.Request, body: FindRequest) -> dict[str, Any]:
    """Return the rows with these ids. Ids that are not in the collection are skipped."""
    rows = await context.collection.find(validate_request_ids(body.ids))
    return {"rows": await context.images.attach_urls(_serialize_rows(rows, include_vectors=body.vectors))}


@define_endpoint("POST", "/api/rows", operation_id="add", response=Count, body=AddRequest)
async def add_rows(context: ApiContext, request: web.Request, body: AddRequest) -> Count:
    """Add or replace rows, all or none. They are durable and searchable when this returns."""
    ids = validate_request_ids([row.id for row in body.rows])
    attributes = [row.attributes or {} for row in body.rows]
    reject_file_signatures(ids, attributes)
    await context.collection.add(ids, [row.vector for row in body.rows], attributes)
    return {"count": await context.count_indexed_rows()}


@define_endpoint("POST", "/api/rows/delete", operation_id="delete", response=Count, body=IdsRequest)
async def delete_rows(context: ApiContext, request: web.Request, body: IdsRequest) -> Count:
    """Delete rows. Their image files are not deleted."""
    await context.collection.delete(validate_request_ids(body.ids))
    return {"count": await context.count_indexed_rows()}


def _serialize_rows(rows: Rows, *, include_vectors: bool = False) -> list[dict[str, Any]]:
    return [
        {"id": id_, "attributes": attributes, **({"vector": vector.tolist()} if include_vectors else {})}
        for id_, attributes, vector in zip(rows.ids, rows.attributes, rows.vectors, strict=True)
    ]
