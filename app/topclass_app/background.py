"""Consumes blocking iterators from async code without blocking the event loop."""

import asyncio
from collections.abc import AsyncGenerator, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor


async def prefetch_items[T](items: Iterator[T]) -> AsyncGenerator[T]:
    """Yield each item while a background thread produces the next one.

    Args:
        items: A blocking iterator that never yields None. A generator is closed when iteration ends.
    """
    with ThreadPoolExecutor(1) as executor:
        try:
            next_item = executor.submit(next, items, None)
            while (item := await asyncio.wrap_future(next_item)) is not None:
                next_item = executor.submit(next, items, None)
                yield item
        finally:
            if isinstance(items, Generator):
                executor.submit(items.close)
