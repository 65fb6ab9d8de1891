"""Assemble and run a worker, which joins the group, replicates its shards and answers requests."""

import asyncio
import logging
import os
import resource
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import topclass.warmup
from topclass_streams.background import BackgroundTasks, cancel_tasks
from topclass_streams.errors import BrokerError
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.batch_producer import BatchProducer
from topclass_streams.kafka.connection import Connection
from topclass_streams.kafka.errors import suppress_aiokafka_leak_reports
from topclass_streams.kafka.retry import run_with_retries
from topclass_streams.kafka.security import Security
from topclass_streams.metadata.blob_store import BlobStore
from topclass_streams.metadata.model_registry import ModelRegistry
from topclass_streams.metadata.settings import Settings, SettingsStore
from topclass_streams.metadata.topics import TopicLayout, create_collection, inspect_topics
from topclass_streams.shard.state_directory import StateDirectory
from topclass_streams.worker.context import WorkerContext
from topclass_streams.worker.group.membership import GroupMembership
from topclass_streams.worker.health_server import run_health_server
from topclass_streams.worker.ingest.validation import warm_up_validation
from topclass_streams.worker.metrics import Metrics
from topclass_streams.worker.model_cache import ModelCache
from topclass_streams.worker.query.coordinator import QueryCoordinator
from topclass_streams.worker.query.scatter_gather import ScatterGather
from topclass_streams.worker.query.shard_executor import ShardExecutor
from topclass_streams.worker.shard_manager import ShardManager

logger = logging.getLogger(__name__)
_SETTINGS_POLL_INTERVAL_S = 1.0
_PARTITION_POLL_INTERVAL_S = 10.0
_MAX_OPEN_FILES = 2**17


def _raise_open_file_limit() -> None:
    """Each shard keeps up to 256 files open, so four can exceed the usual soft limit of 1,024."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = _MAX_OPEN_FILES if hard_limit == resource.RLIM_INFINITY else hard_limit
    if 0 <= soft_limit < limit:
        with suppress(ValueError):  # macOS has a lower cap than its hard limit.
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard_limit))


class Worker:
    """A worker, which creates the collection if it does not exist.

    The event `ready` is set when its first shards are current.

    Args:
        url: `kafka://HOST:PORT/NAME`.
        data_dir: The state directory, which no other worker may use.
        shards: The shard count of a new collection.
        replication: The replication factor of new topics.
        standbys: The number of warm copies of each shard, to set for the whole collection.
        security: SASL and TLS settings. The default comes from the environment.
        session_timeout_s: How long the group keeps this worker's shards assigned while it is down,
            if the collection has no standbys.
        start_timeout_s: How long to wait for Kafka at startup.
        http: The host and port of the health and metrics server. None disables it.

    Raises:
        InputError: `url`, `shards` or `standbys` is invalid.
    """

    def __init__(
        self,
        url: str,
        data_dir: str | os.PathLike[str],
        *,
        shards: int | None = None,
        replication: int | None = None,
        standbys: int | None = None,
        security: Security | None = None,
        session_timeout_s: float = 15.0,
        start_timeout_s: float = 60.0,
        http: tuple[str, int] | None = None,
    ) -> None:
        self.ready = asyncio.Event()
        self._address = CollectionAddress.parse(url, security)
        self._requested = Settings.from_arguments(shards=shards, standbys=standbys)
        self._directory = StateDirectory(data_dir, self._address.name)
        self._replication = replication
        self._session_timeout_s = session_timeout_s
        self._start_timeout_s = start_timeout_s
        self._http_endpoint = http

    async def run(self) -> None:
        """Run until the collection is dropped, or until cancelled, which stops the worker cleanly.

        Raises:
            BrokerError: Kafka is unreachable at startup, refuses the worker, or could lose data.
            StoreError: The state directory is in use, damaged or full.
        """
        _raise_open_file_limit()
        with suppress_aiokafka_leak_reports(), self._directory:
            async with AsyncExitStack() as stack:
                context = await self._create_context(stack)
                await self._serve_until_dropped(context, stack)
            for shard_id in range(context.settings_store.current.shard_count):
                self._directory.remove_shard(shard_id)
            logger.info("%s was dropped, and its local shards are deleted", self._address)

    async def _create_context(self, stack: AsyncExitStack) -> WorkerContext:
        address = self._address
        settings_store = await stack.enter_async_context(SettingsStore(address))

        async def prepare_topics() -> TopicLayout:
            await create_collection(settings_store, self._requested, self._replication)
            return await inspect_topics(settings_store)

        return WorkerContext(
            worker_name=self._directory.load_worker_name(),
            address=address,
            layout=await run_with_retries(prepare_topics, f"reach {address}", self._start_timeout_s),
            settings_store=settings_store,
            connection=await stack.enter_async_context(Connection(address)),
            producer=await stack.enter_async_context(BatchProducer(address)),
            registry=ModelRegistry(address),
            blob_store=BlobStore(address, "models"),
            model_cache=ModelCache(settings_store),
            metrics=Metrics(),
            background=BackgroundTasks(),
        )

    async def _serve_until_dropped(self, context: WorkerContext, stack: AsyncExitStack) -> None:
        background = context.background
        shard_manager = ShardManager(context, self._directory)
        executor = ShardExecutor(context, shard_manager)
        scatter_gather = ScatterGather(context, shard_manager, executor)
        coordinator = QueryCoordinator(context, executor, scatter_gather)
        shard_manager.shard_reader = coordinator.read_shards
        membership = GroupMembership(
            context, shard_manager, coordinator.handle_request, self._session_timeout_s
        )
        stack.push_async_callback(context.registry.close)
        stack.push_async_callback(context.blob_store.close)
        stack.push_async_callback(shard_manager.close)
        stack.callback(executor.close)
        stack.push_async_callback(background.close)
        if self._http_endpoint:
            await stack.enter_async_context(run_health_server(context, shard_manager, *self._http_endpoint))
        # Warm up before joining, so that no shard moves here while this worker cannot serve it.
        logger.info("loading compiled code; a machine's first run compiles it, which takes about a minute")
        await asyncio.to_thread(topclass.warmup.warm_up)
        await asyncio.to_thread(warm_up_validation)
        logger.info("worker %s is joining %s", context.worker_name, self._address)
        background.start_task(shard_manager.run())
        background.start_task(scatter_gather.transport.run())
        background.start_task(run_with_retries(context.blob_store.refresh, "read the models"))
        background.start_task(self._signal_ready(shard_manager))
        background.start_task(self._poll_partition_counts(context))
        # The membership stops first, while the other components can still answer its open requests.
        stack.push_async_callback(cancel_tasks, background.start_task(membership.run()))
        dropped = background.start_task(self._wait_until_dropped(context.settings_store))
        await asyncio.wait([dropped, background.failure], return_when=asyncio.FIRST_COMPLETED)
        (background.failure if background.failure.done() else dropped).result()

    async def _signal_ready(self, shard_manager: ShardManager) -> None:
        await shard_manager.wait_until(shard_manager.is_current)
        logger.info("ready")
        self.ready.set()

    async def _poll_partition_counts(self, context: WorkerContext) -> None:
        while True:
            await asyncio.sleep(_PARTITION_POLL_INTERVAL_S)
            counts = await run_with_retries(context.connection.fetch_partition_counts, "list the topics")
            for role in ("descriptors", "replies"):
                context.layout.partition_counts[role] = counts.get(self._address.get_topic(role)) or 1

    async def _wait_until_dropped(self, settings_store: SettingsStore) -> None:
        epoch = settings_store.current.epoch
        while not (await run_with_retries(settings_store.refresh, "read the settings")).dropped:
            if settings_store.current.epoch != epoch:
                raise BrokerError(f"{self._address} was recreated while this worker ran; restart the worker")
            await asyncio.sleep(_SETTINGS_POLL_INTERVAL_S)


@asynccontextmanager
async def running_worker(url: str, data_dir: str | os.PathLike[str], **options: Any) -> AsyncIterator[Worker]:
    """Run a worker in this process for the duration of the block, which starts when the worker is ready.

    The arguments and errors are those of `Worker` and `Worker.run`.
    """
    worker = Worker(url, data_dir, **options)
    run_task = asyncio.create_task(worker.run())
    ready_task = asyncio.create_task(worker.ready.wait())
    try:
        await asyncio.wait([run_task, ready_task], return_when=asyncio.FIRST_COMPLETED)
        if run_task.done():
            run_task.result()
        yield worker
    finally:
        await cancel_tasks(run_task, ready_task)
        if not run_task.cancelled():
            run_task.result()
