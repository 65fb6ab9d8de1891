"""Provide one real broker for the whole test run, and collections on it."""

import asyncio
import itertools
import threading
from contextlib import AsyncExitStack

import pytest

import topclass_streams

# Tests do not wait the usual times for a dead worker to be noticed, or for the log to be compacted.
SHORT_TIMEOUTS = {"group.min.session.timeout.ms": 500, "log.cleaner.backoff.ms": 200}


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with topclass_streams.LocalBroker(
        tmp_path_factory.mktemp("kafka"), properties=SHORT_TIMEOUTS
    ) as local_broker:
        yield local_broker


@pytest.fixture(scope="session")
def make_collection_url(broker):
    """Return a function that makes the URL of a collection that does not exist yet."""
    numbers = itertools.count()
    return lambda: f"kafka://{broker.address}/c{next(numbers)}"


@pytest.fixture(scope="session")
def start_collection(make_collection_url, tmp_path_factory):
    """Return a function that creates a collection with a worker and returns its URL."""
    loop = asyncio.new_event_loop()
    workers = AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    async def start_worker(url, directory, settings):
        async with topclass_streams.connect(url, create=True, **{"shards": 2, **settings}):
            await workers.enter_async_context(topclass_streams.running_worker(url, directory))
        return url

    def create_collection(**settings):
        starting = start_worker(make_collection_url(), tmp_path_factory.mktemp("worker"), settings)
        return asyncio.run_coroutine_threadsafe(starting, loop).result(300)

    yield create_collection
    asyncio.run_coroutine_threadsafe(workers.aclose(), loop).result(120)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
