"""Opens and drops collections by location: a directory path or kafka://HOST:PORT/NAME."""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import topclass
from topclass.errors import InputError
from topclass_app.collection.embedded import EmbeddedCollection
from topclass_app.collection.protocol import Collection

_KAFKA_ONLY_SETTINGS = ("shards", "replication", "standbys")
_URL_PREFIX = re.compile(r"kafka:|[a-z][a-z0-9+]+://|[\w.-]+:\d+/", re.IGNORECASE)


def is_kafka_url(location: str) -> bool:
    """Return True if `location` is a Kafka URL, and False if it is a directory path.

    Raises:
        InputError: `location` is empty or resembles another URL, which must not become a directory.
    """
    if location.startswith("kafka://"):
        return True
    if not location or _URL_PREFIX.match(location):
        raise InputError(f"{location!r} names no collection; give a directory or kafka://HOST:PORT/NAME")
    return False


def resolve_location(location: str) -> str:
    """Return the canonical form of `location`, which does not depend on the working directory."""
    return location if is_kafka_url(location) else os.path.realpath(location)


async def drop_collection(location: str, **connection_options: Any) -> None:
    """Delete the index files or topics at `location`. `connection_options` go to the Kafka client."""
    if is_kafka_url(location):
        import topclass_streams

        async with topclass_streams.connect(location, **connection_options) as client:
            await client.drop()
    else:
        from topclass.index import destroy_index

        destroy_index(location)


@asynccontextmanager
async def open_collection(
    location: str,
    *,
    write: bool = False,
    create: bool = False,
    security: Any = None,
    timeout_s: float = 30,
    **settings: Any,
) -> AsyncIterator[Collection]:
    """Open a collection for the duration of the context.

    Args:
        location: A directory path or a Kafka URL.
        write: Whether to lock a directory for writing. Read-only access works beside a writer.
        create: Whether to create a missing collection. This implies `write`.
        security: The Kafka credentials, or None to read them from the environment.
        timeout_s: The timeout of each Kafka request.
        **settings: The expected width, metric, describer, shards and replication. None accepts any value.

    Raises:
        InputError: `location` is malformed, or `settings` conflict with the collection.
        NotFoundError: The collection does not exist and `create` is False.
    """
    settings = {name: value for name, value in settings.items() if value is not None}
    if is_kafka_url(location):
        import topclass_streams

        async with topclass_streams.connect(
            location, create=create, security=security, timeout_s=timeout_s, **settings
        ) as client:
            yield client
        return
    for name in _KAFKA_ONLY_SETTINGS:
        if name in settings:
            raise InputError(f"a directory has no {name}; omit that setting, or use kafka://HOST:PORT/NAME")
    index = topclass.open(location, read_only=not (write or create), create=create, **settings)
    collection = EmbeddedCollection(index)
    try:
        yield collection
        await asyncio.sleep(0)  # Raises a cancellation that was requested during blocking work.
    except BaseException:
        collection.close(wait=False)
        raise
    collection.close()
