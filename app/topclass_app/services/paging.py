"""Reads every row of a collection in pages of bounded size."""

import asyncio
from collections.abc import AsyncGenerator

from topclass import limits
from topclass.data.rows import Rows
from topclass_app.collection.protocol import Collection

_MAX_VALUES_PER_PAGE = 2**22


async def iter_row_pages(collection: Collection, after: str | None = None) -> AsyncGenerator[Rows]:
    """Yield the rows that follow the id `after` (all rows for None), prefetching one page."""
    width = (await collection.status())["width"] or 1
    page_size = min(limits.MAX_K, _MAX_VALUES_PER_PAGE // width)
    next_page = asyncio.ensure_future(collection.page(after, page_size))
    try:
        while rows := await next_page:
            next_page = asyncio.ensure_future(collection.page(rows.ids[-1], page_size))
            yield rows
    finally:
        next_page.cancel()
