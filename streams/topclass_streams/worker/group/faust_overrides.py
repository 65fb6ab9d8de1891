"""Override the parts of Faust that do not suit a worker. All uses of Faust's private names are here."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from typing import Any, cast

import faust
import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from faust.app.base import BootStrategy
from faust.assignor import PartitionAssignor
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage
from mode.threads import WorkerThread

from topclass_streams.background import cancel_tasks
from topclass_streams.kafka import aiokafka_internals
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.broker_pool import BrokerPool
from topclass_streams.kafka.errors import KAFKA_ERRORS
from topclass_streams.kafka.record_batch import Record
from topclass_streams.messages.assignment import Assignment, decode_assignment, encode_assignment
from topclass_streams.worker.group.shard_assignor import MemberMetadata, assign_shards

logger = logging.getLogger(__name__)
_STOP_TIMEOUT_S = 3.0
_GROUP_HEARTBEAT_INTERVAL_S = 0.2  # A member learns of a rebalance only from the response to a heartbeat.
# Without this, a subclass would log under this module's name, which the worker prints.
_FAUST_LOGGER = logging.getLogger("faust.consumer")
# Faust logs a traceback for every failure, whereas the worker reports only the outcome of its retries.
logging.getLogger("faust").addHandler(logging.NullHandler())
logging.getLogger("mode").addHandler(logging.NullHandler())


class ShardAssignor(PartitionAssignor):
    """Replaces Faust's assignor, which ignores what each worker has on disk and can leave a worker idle.

    It assigns the shards, sends every member the assignment, and gives partition p of the queries topic
    to the owner of shard p modulo the shard count. Every coordinator thus owns a shard, and so has an inbox.
    """

    def __init__(
        self, app: faust.App, topic: str, shard_count: int, get_metadata: Callable[[], MemberMetadata]
    ) -> None:
        super().__init__(app)
        self.assignment = Assignment()
        self._topic = topic
        self._shard_count = shard_count
        self._get_member_metadata = get_metadata

    @property
    def name(self) -> str:
        return "topclass"

    @property
    def version(self) -> int:
        return 0

    def metadata(self, topics: set[str]) -> Any:
        user_data = msgspec.json.encode(self._get_member_metadata())
        return ConsumerProtocolMemberMetadata(self.version, list(topics), user_data)

    def assign(self, cluster: Any, member_metadata: Mapping[str, Any]) -> dict[str, Any]:
        member_ids = sorted(member_metadata)
        members = [
            msgspec.json.decode(member_metadata[id_].user_data, type=MemberMetadata) for id_ in member_ids
        ]
        # The members differ only until all have read a change of the setting, upon which each rejoins.
        standby_count = max(member.standby_count for member in members)
        assignment = assign_shards(members, self._shard_count, standby_count)
        user_data = encode_assignment(assignment, standby_count > 0)
        member_ids_by_name = {member.name: id_ for member, id_ in zip(members, member_ids, strict=True)}
        partitions_by_member: dict[str, list[int]] = {member_id: [] for member_id in member_ids}
        for partition in sorted(cluster.partitions_for_topic(self._topic) or ()):
            owner = assignment.owners[partition % self._shard_count]
            partitions_by_member[member_ids_by_name[owner]].append(partition)
        return {
            member_id: ConsumerProtocolMemberAssignment(self.version, [(self._topic, partitions)], user_data)
            for member_id, partitions in partitions_by_member.items()
        }

    def on_assignment(self, assignment: Any) -> None:
        self.assignment = decode_assignment(assignment.user_data)


class _DaemonThread(WorkerThread):
    """Faust joins its thread on the event loop with no timeout, which an unreachable broker makes endless."""

    def __init__(self, service: Any, **options: Any) -> None:
        super().__init__(service, **options)
        self.daemon = True

    def run(self) -> None:
        with contextlib.suppress(Exception):  # The app has received it, and its crash is reported.
            super().run()

    def stop(self) -> None:
        self.join(1.0)


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    Worker = _DaemonThread
    logger = _FAUST_LOGGER

    def _create_consumer(self, loop: asyncio.AbstractEventLoop) -> AIOKafkaConsumer:
        consumer = super()._create_consumer(loop)
        BrokerPool(cast(WorkerApp, self.app).address, aiokafka_internals.get_network_client(consumer))
        return consumer

    async def on_start(self) -> None:
        await super().on_start()
        await aiokafka_internals.stop_fetcher(self._ensure_consumer())

    def on_crash(self, *_: Any, **__: Any) -> None:
        """Do nothing. Faust would print a traceback when a broker is only restarting."""


class RequestMessage(ConsumerMessage):
    """A Faust message that wraps a record of the queries topic."""

    def __init__(self, record: Record, partition: TP, generation_id: int) -> None:
        super().__init__(
            *partition, record.offset, 0.0, 0, None, None, None, None, generation_id=generation_id
        )
        self.record = record


class NonFetchingConsumer(driver.Consumer):
    """Keeps the group membership and commits offsets. The worker passes records to its `callback`.

    Faust fetches through aiokafka's decoder, which decompresses without a limit, and which a header name
    that is not UTF-8 blocks permanently.
    """

    logger = _FAUST_LOGGER

    def _new_consumer_thread(self) -> Any:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def _drain_messages(self, fetcher: Any) -> None:
        pass

    async def perform_seek(self) -> None:
        pass

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Do nothing. Faust's check for stalled commits does not apply to manual commits."""

    async def commit_offsets(self, topic: str, offsets: Mapping[int, int]) -> None:
        """Commit directly. Faust's commit crashes the app on an error, and queues behind its fetches."""
        by_partition = {TopicPartition(topic, partition): offset for partition, offset in offsets.items()}
        await self._run_in_thread(self._get_kafka_consumer().commit(by_partition))

    def has_started(self) -> bool:
        consumer = self._thread._consumer
        return consumer is not None and aiokafka_internals.has_coordinator(consumer)

    def raise_group_error(self) -> None:
        """Raise the error that removed this member from the group, which Faust itself never sees."""
        aiokafka_internals.raise_coordinator_error(self._get_kafka_consumer())

    def cancel_thread_tasks(self) -> None:
        """Prevent a consumer that did not stop in time from rejoining under this worker's name."""
        loop = self._thread.thread_loop
        with contextlib.suppress(RuntimeError):  # The loop is closed, so the consumer did stop.
            loop.call_soon_threadsafe(lambda: [task.cancel() for task in asyncio.all_tasks(loop)])

    def request_rejoin(self) -> None:
        self._thread.thread_loop.call_soon_threadsafe(
            aiokafka_internals.request_rejoin, self._get_kafka_consumer()
        )

    async def leave_group(self) -> None:
        await self._run_in_thread(aiokafka_internals.leave_group(self._get_kafka_consumer()))

    async def _run_in_thread(self, coroutine: Coroutine[Any, Any, None]) -> None:
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self._thread.thread_loop))

    def _get_kafka_consumer(self) -> AIOKafkaConsumer:
        return self._thread._ensure_consumer()


class _ConsumerOnlyBootStrategy(BootStrategy):
    enable_web = False
    enable_kafka_producer = False


class _EmptyTableManager(TableManager):
    """Faust's table manager waits a second at startup for tables, and the worker has none."""

    logger = _FAUST_LOGGER

    async def on_start(self) -> None:
        await self._update_channels()
        await self.recovery.start()


class WorkerApp(faust.App):
    """A Faust app with no tables, producer or web server. It calls `on_rebalanced` after each rebalance."""

    logger = _FAUST_LOGGER

    def __init__(
        self,
        group_id: str,
        address: CollectionAddress,
        session_timeout_s: float,
        *,
        on_rebalanced: Callable[[WorkerApp], None],
        **settings: Any,
    ) -> None:
        super().__init__(
            group_id,
            TableManager=_EmptyTableManager,
            env={},  # Otherwise variables meant for other programs, such as BROKER_URL, override these.
            broker=[f"kafka://{server}" for server in address.servers],
            broker_session_timeout=session_timeout_s,
            broker_heartbeat_interval=_GROUP_HEARTBEAT_INTERVAL_S,
            broker_rebalance_timeout=session_timeout_s + 10,
            broker_request_timeout=session_timeout_s + 15,
            broker_max_poll_interval=10**9,  # The consumer never polls.
            key_serializer="raw",
            value_serializer="raw",
            stream_recovery_delay=0,
            stream_wait_empty=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
            loop=asyncio.get_running_loop(),
            **settings,
        )
        self.address = address
        self._on_rebalanced = on_rebalanced
        self.boot_strategy = _ConsumerOnlyBootStrategy(self)
        self.transport.Consumer = NonFetchingConsumer  # type: ignore[misc]

    @contextlib.asynccontextmanager
    async def run_in_background(self) -> AsyncIterator[None]:
        """Run the app for the duration of the block, which must call `raise_failure` periodically."""
        self._start_task = asyncio.create_task(self.start())
        try:
            yield
        except KAFKA_ERRORS as error:
            logger.warning("rejoining the consumer group after %r", error)
            raise
        finally:
            await cancel_tasks(self._start_task)
            with contextlib.suppress(Exception):
                await asyncio.wait_for(self.stop(), _STOP_TIMEOUT_S)
            cast(NonFetchingConsumer, self.consumer).cancel_thread_tasks()

    def raise_failure(self) -> None:
        """Raise a Kafka error if the app has crashed, or has been removed from its group."""
        start_error = self._start_task.exception() if self._start_task.done() else None
        if self.crashed or start_error:
            cause = self.crash_reason or start_error
            raise cause if isinstance(cause, KAFKA_ERRORS) else ConnectionError(repr(cause))
        if (consumer := cast(NonFetchingConsumer, self.consumer)).has_started():
            consumer.raise_group_error()

    def on_rebalance_end(self) -> None:
        """This runs after Faust has cleared its queues for the last time, later than any of its signals."""
        super().on_rebalance_end()
        self._on_rebalanced(self)

    def _create_directories(self) -> None:
        """Do nothing. The directories are for tables."""
