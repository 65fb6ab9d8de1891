"""An endpoint that reads a list of ids as the command line does."""

import asyncio
from typing import Annotated, TypedDict

from aiohttp import web
from msgspec import Meta

from topclass import limits
from topclass.files.id_lists import parse_id_list
from topclass_app.services.id_matching import match_ids
from topclass_app.web.context import ApiContext
from topclass_app.web.request_body import check_decoded_size
from topclass_app.web.routing import define_endpoint


class ParsedIds(TypedDict):
    """The ids in a list, in its order."""

    ids: Annotated[list[str], Meta(description="The ids that the collection has.")]
    unknown_ids: list[str]


@define_endpoint("POST", "/api/rows/parse-ids", operation_id="parse_ids", response=ParsedIds, body=bytes)
async def parse_ids(context: ApiContext, request: web.Request, body: bytes) -> ParsedIds:
    """Read the id list in the body: one id on each line, rows of a spreadsheet, or an export."""
    check_decoded_size(body)
    remedy = "send fewer, or use topclass label"
    limits.require_at_most("the count of lines", body.count(b"\n"), limits.MAX_REQUEST_ROWS, remedy)
    entries = await asyncio.to_thread(parse_id_list, body)
    limits.require_at_most("the count of ids", len(entries), limits.MAX_REQUEST_ROWS, remedy)
    matches = await match_ids(context.collection, entries, resolve_paths=False)
    return {"ids": matches.ids, "unknown_ids": matches.missing}
