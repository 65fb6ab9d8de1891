"""Ends the wait for a Kafka collection early when it has no worker, and not only a slow one."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from topclass_app.collection.protocol import Collection
from topclass_streams import UnavailableError

_STATUS_CHECK_DELAY_S = 0.5


async def await_if_available[T](collection: Collection, operation: Awaitable[T]) -> T | None:
    """Return the result of `operation`, or None if some shard of `collection` has no worker to answer it."""
    task = asyncio.ensure_future(operation)
    try:
        await asyncio.wait([task], timeout=_STATUS_CHECK_DELAY_S)
        if not task.done() and (await collection.status()).get("missing_shards"):
            return None
        with suppress(UnavailableError):
            return await task
        return None
    finally:
        task.cancel()
