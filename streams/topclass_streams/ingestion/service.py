"""Assemble and run one process that ingests a topic."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from aiohttp import web
from PIL import Image
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from topclass.describe import DEFAULT, DESCRIBERS, Describer, get_describer
from topclass.errors import InputError
from topclass_streams.background import BackgroundTasks
from topclass_streams.http_server import run_http_server
from topclass_streams.ingestion.agent import IngestionAgent
from topclass_streams.ingestion.context import IngestionContext, IngestionMetrics
from topclass_streams.ingestion.conversion import FieldMapping, RecordConverter
from topclass_streams.ingestion.schema_registry import SchemaRegistry
from topclass_streams.ingestion.source import IngestionAddress
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.errors import KAFKA_ERRORS, suppress_aiokafka_leak_reports
from topclass_streams.kafka.retry import run_with_retries
from topclass_streams.kafka.security import Security
from topclass_streams.metadata.settings import Settings, SettingsStore
from topclass_streams.metadata.topics import TopicLayout, create_collection, inspect_topics
from topclass_streams.worker.ingest.validation import warm_up_validation
from topclass_streams.worker.rejection_log import RejectionLog

logger = logging.getLogger(__name__)
_POLL_INTERVAL_S = 1.0
_MAX_SETTINGS_AGE_S = 30.0  # They are reread every second, so older ones mean that Kafka is unreachable.


class Ingester:
    """Reads a topic into a collection, which it creates if necessary, beside any others of its group.

    Args:
        url: `kafka://HOST:PORT/NAME`.
        source_topic: A topic of the same cluster.
        mapping: The fields that hold the id and the vector or image.
        schema_registry_url: The registry of framed keys and values.
        group: The suffix of the consumer group's id. The default is `source_topic`.
        security: SASL and TLS settings. The default comes from the environment.
        replication: The replication factor of new topics.
        session_timeout_s: How long the group keeps this process's partitions assigned if it dies.
        start_timeout_s: How long to wait for Kafka at startup.
        http: The host and port of the health and metrics server. None disables it.
        **settings: The collection's `width`, `metric`, `describer` and `shards`, as for `connect`.

    Raises:
        InputError: An argument is invalid.
    """

    def __init__(
        self,
        url: str,
        source_topic: str,
        mapping: FieldMapping,
        *,
        schema_registry_url: str | None = None,
        group: str | None = None,
        security: Security | None = None,
        replication: int | None = None,
        session_timeout_s: float = 15.0,
        start_timeout_s: float = 60.0,
        http: tuple[str, int] | None = None,
        **settings: Any,
    ) -> None:
        self._address = IngestionAddress.from_collection(CollectionAddress.parse(url, security), source_topic)
        self._mapping = mapping
        self._schema_registry = SchemaRegistry(schema_registry_url) if schema_registry_url else None
        self._group = group or source_topic
        self._requested = Settings.from_arguments(**settings)
        if mapping.vector_field is None and self._requested.describer is not None:
            get_describer(self._requested.describer)  # A misspelt name must not be stored.
        self._replication = replication
        self._session_timeout_s = session_timeout_s
        self._start_timeout_s = start_timeout_s
        self._http_endpoint = http
        self.metrics = IngestionMetrics()

    async def run(self) -> None:
        """Run until the collection is dropped, or until cancelled, which leaves the group.

        Raises:
            InputError: The settings contradict the collection's, or it cannot describe images.
            BrokerError: Kafka is unreachable at startup, or Kafka or the schema registry refuses this client.
        """
        async with AsyncExitStack() as stack:
            stack.enter_context(suppress_aiokafka_leak_reports())
            store = await stack.enter_async_context(SettingsStore(self._address))

            async def prepare_topics() -> TopicLayout:
                await create_collection(store, self._requested, self._replication)
                return await inspect_topics(store)

            layout = await run_with_retries(prepare_topics, f"reach {self._address}", self._start_timeout_s)
            if self._http_endpoint:
                await stack.enter_async_context(self._run_health_server(store, *self._http_endpoint))
            rejection_log = RejectionLog()
            stack.callback(rejection_log.close)
            background = BackgroundTasks()
            stack.push_async_callback(background.close)
            background.start_task(self._join_group(store, layout, rejection_log, background.failure))
            dropped = background.start_task(self._wait_until_dropped(store))
            await asyncio.wait([dropped, background.failure], return_when=asyncio.FIRST_COMPLETED)
            (background.failure if background.failure.done() else dropped).result()
            logger.info("%s was dropped", self._address)

    async def _join_group(
        self,
        store: SettingsStore,
        layout: TopicLayout,
        rejection_log: RejectionLog,
        failure: asyncio.Future[None],
    ) -> None:
        await self._wait_for_source_topic(store)
        # Load before joining, so that no partition moves here while this process cannot read it.
        describer = None
        if self._mapping.vector_field is None:
            describer = self._select_describer(store.current)
            logger.info("loading the describer %s", describer.name)
            await asyncio.to_thread(describer.describe, [Image.new("RGB", (1, 1))])
        await asyncio.to_thread(warm_up_validation)
        context = IngestionContext(
            address=self._address,
            group_id=f"{store.get_group_id('ingest')}.{self._group}",
            layout=layout,
            settings_store=store,
            converter=RecordConverter(self._mapping, describer),
            schema_registry=self._schema_registry,
            metrics=self.metrics,
            rejection_log=rejection_log,
        )
        logger.info("joining the consumer group %s", context.group_id)
        await IngestionAgent(context, self._session_timeout_s, failure).run()

    async def _wait_for_source_topic(self, store: SettingsStore) -> None:
        async def has_topic() -> bool:
            return topic in await run_with_retries(store.connection.fetch_partition_counts, "list the topics")

        topic = self._address.source_topic
        if not await has_topic():
            logger.warning(
                "the topic %s does not exist, or this client may not see it; waiting for it", topic
            )
            while not await has_topic():
                await asyncio.sleep(_POLL_INTERVAL_S)

    async def _wait_until_dropped(self, store: SettingsStore) -> None:
        """`drop` waits only for the workers, so the topics may be deleted or recreated between two polls."""
        epoch = store.current.epoch

        async def is_dropped() -> bool:
            try:
                settings = await store.refresh()
            except KAFKA_ERRORS:
                if self._address.get_topic("settings") in await store.connection.fetch_partition_counts():
                    raise
                return True
            return bool(settings.dropped) or settings.epoch != epoch

        while not await run_with_retries(is_dropped, "read the settings"):
            await asyncio.sleep(_POLL_INTERVAL_S)

    def _select_describer(self, settings: Settings) -> Describer:
        """Return the collection's describer. If it is undecided, the first image decides it."""
        name = DEFAULT if settings.describer is None else settings.describer
        if name not in DESCRIBERS or settings.width not in (None, get_describer(name).width):
            raise InputError(
                f"{self._address} has vectors that topclass cannot compute from images; pass "
                "--vector-field, or ingest into a new collection"
            )
        return get_describer(name)

    @asynccontextmanager
    async def _run_health_server(self, store: SettingsStore, host: str, port: int) -> AsyncIterator[None]:
        async def get_health(_: web.Request) -> web.Response:
            is_healthy = time.monotonic() - store.refreshed_at <= _MAX_SETTINGS_AGE_S
            return web.json_response({"healthy": is_healthy}, status=200 if is_healthy else 503)

        async def get_metrics(_: web.Request) -> web.Response:
            body = generate_latest(self.metrics.registry)
            return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

        app = web.Application()
        app.add_routes([web.get("/health", get_health), web.get("/metrics", get_metrics)])
        async with run_http_server(app, host, port, "--http-port", shutdown_timeout=1) as bound_port:
            logger.info("health and metrics are at http://%s:%d/health and /metrics", host, bound_port)
            yield
