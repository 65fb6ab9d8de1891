"""Run the Faust app that keeps the worker in its consumer group and whose agent receives the requests.

One task per assigned partition reads the requests and passes them to Faust, on the worker's event loop.
"""

import asyncio
import contextlib
from collections import defaultdict
from typing import Any, cast

import faust
from faust.types import TP

from topclass_streams.background import BackgroundTasks
from topclass_streams.errors import BrokerError
from topclass_streams.kafka import admin
from topclass_streams.kafka.errors import KAFKA_ERRORS
from topclass_streams.kafka.partition_reader import PartitionReader
from topclass_streams.kafka.retry import run_with_retries
from topclass_streams.messages.assignment import Assignment
from topclass_streams.worker.context import WorkerContext
from topclass_streams.worker.group.failure_detector import FailureDetector
from topclass_streams.worker.group.faust_overrides import (
    RequestMessage,
    ShardAssignor,
    WorkerApp,
)
from topclass_streams.worker.group.request_tracker import RequestHandler, RequestTracker
from topclass_streams.worker.group.shard_assignor import MemberMetadata
from topclass_streams.worker.shard_manager import ShardManager

_COMMIT_INTERVAL_S = 0.5
_COMMIT_TIMEOUT_S = 1.0
_LEAVE_TIMEOUT_S = 1.0
_STOP_TIMEOUT_S = 3.0
_HANDOVER_DRAIN_TIMEOUT_S = 0.2  # With standbys, the next owner answers the requests that remain open.
_MAX_FETCH_BYTES = 2**20


class GroupMembership:
    def __init__(
        self,
        context: WorkerContext,
        shard_manager: ShardManager,
        handler: RequestHandler,
        session_timeout_s: float,
    ) -> None:
        self._context = context
        self._shard_manager = shard_manager
        self._session_timeout_s = session_timeout_s
        self._topic = context.address.get_topic("queries")
        self._tracker = RequestTracker(handler, context.background.failure)
        self._reader_tasks = BackgroundTasks(context.background.failure)
        self._accepted_events: dict[int, asyncio.Event] = defaultdict(asyncio.Event)
        self._committed_offsets: dict[int, int] = {}
        self._joined_with = MemberMetadata(context.worker_name)
        self._failure_detector = FailureDetector(context)
        shard_manager.assignment_listeners.append(
            lambda assignment: self._failure_detector.counter.add_peers(assignment.members)
        )
        context.metrics.open_requests.set_function(self._tracker.count_open_requests)

    async def run(self) -> None:
        """Stay in the group. If a broker failure crashes Faust, a new app rejoins under the same name."""
        self._context.background.start_task(self._failure_detector.send_heartbeats())
        self._context.background.start_task(self._failure_detector.check_heartbeats())
        try:
            await run_with_retries(self._run_app, "stay in the consumer group")
        finally:
            await self._reader_tasks.close()

    async def _run_app(self) -> None:
        app = self._create_app()
        async with app.run_in_background():
            try:
                while True:
                    await asyncio.sleep(_COMMIT_INTERVAL_S)
                    app.raise_failure()
                    if app.consumer.has_started():
                        if not app.rebalancing and self._should_rejoin():
                            app.consumer.request_rejoin()
                        await self._commit_offsets(app)
            except asyncio.CancelledError:
                await self._prepare_shutdown(app)
                raise

    def _should_rejoin(self) -> bool:
        """Return whether the assignment may rest on metadata that no longer holds."""
        manager = self._shard_manager
        standby_count = self._context.settings_store.current.standby_count
        if not manager.owners:
            return False
        if standby_count != self._joined_with.standby_count:
            return True
        warm_shards = manager.get_warm_shards() & manager.replicated_shards
        reported_shards = set(self._joined_with.warm_shards) & manager.replicated_shards
        has_caught_up = warm_shards == manager.replicated_shards != reported_shards
        return standby_count > 0 and (has_caught_up or not warm_shards >= reported_shards)

    async def _prepare_shutdown(self, app: Any) -> None:
        settings = self._context.settings_store.current
        has_successor = any(self._shard_manager.assignment.standbys)
        await self._tracker.drain_requests(_HANDOVER_DRAIN_TIMEOUT_S if has_successor else _STOP_TIMEOUT_S)
        if self._shard_manager.owners:
            await self._commit_offsets(app)
            if (settings.standby_count or settings.dropped) and app.consumer.has_started():
                # A relay that kept running would fence its successor.
                self._shard_manager.set_assignment(Assignment())
                await self._leave_group(app)

    async def _leave_group(self, app: Any) -> None:
        """aiokafka asks once and ignores a refusal, as when the coordinator moves, so this asks again."""
        context = self._context
        with contextlib.suppress(*KAFKA_ERRORS):
            await asyncio.wait_for(app.consumer.leave_group(), _LEAVE_TIMEOUT_S)
        with contextlib.suppress(BrokerError):
            await run_with_retries(
                lambda: admin.remove_static_member(context.connection, app.conf.id, context.worker_name),
                "leave the consumer group",
                _STOP_TIMEOUT_S,
            )

    def _create_app(self) -> Any:
        context = self._context
        app: Any = WorkerApp(
            context.settings_store.get_group_id("workers"),
            context.address,
            self._session_timeout_s,
            on_rebalanced=self._restart_readers,
            broker_client_id=context.worker_name,
            consumer_group_instance_id=context.worker_name,
        )
        shard_count = context.settings_store.current.shard_count
        assignor = ShardAssignor(app, self._topic, shard_count, self._get_member_metadata)
        app.assignor = assignor

        async def on_assigned(*_: Any, **__: Any) -> None:
            self._shard_manager.set_assignment(assignor.assignment)

        async def on_revoked(*_: Any, **__: Any) -> None:
            await self._reader_tasks.close()
            await self._commit_offsets(app)

        async def receive_requests(stream: faust.StreamT) -> None:
            async for event in stream.events():
                message = cast(RequestMessage, event.message)
                await self._tracker.start_request(message.record, message.partition)
                self._accepted_events[message.partition].set()

        app.on_partitions_assigned.connect(on_assigned)
        app.on_partitions_revoked.connect(on_revoked)
        app.agent(app.topic(self._topic, acks=False, allow_empty=True))(receive_requests)
        return app

    def _get_member_metadata(self) -> MemberMetadata:
        manager = self._shard_manager
        self._joined_with = MemberMetadata(
            name=self._context.worker_name,
            stored_offsets=manager.read_stored_offsets(),
            owned_shards=sorted(manager.owned_shards),
            warm_shards=sorted(manager.get_warm_shards()),
            standby_count=self._context.settings_store.current.standby_count,
        )
        return self._joined_with

    def _restart_readers(self, app: Any) -> None:
        for task in self._reader_tasks.tasks:
            task.cancel()
        for topic_partition in app.consumer.assignment():
            self._reader_tasks.start_task(self._read_requests(app, topic_partition))

    async def _read_requests(self, app: Any, topic_partition: TP) -> None:
        """Pass requests to Faust one at a time, so that a busy worker leaves the rest in the topic.

        Faust drops a request only during a rebalance, and the next reader starts at the committed offset.
        """
        partition = topic_partition.partition
        generation_id = app.consumer_generation_id
        accepted = asyncio.Event()
        self._accepted_events[partition] = accepted
        async with PartitionReader(self._context.address, "queries", partition) as reader:
            committed_offsets = await run_with_retries(
                lambda: admin.fetch_committed_offsets(reader.connection, app.conf.id, "queries"),
                "read offsets",
            )
            reader.position = committed_offsets.get(partition, 0)
            async for record in reader.consume_records(_MAX_FETCH_BYTES):
                accepted.clear()
                try:
                    await app.consumer.callback(RequestMessage(record, topic_partition, generation_id))
                except KeyError:  # Faust has no route for the partition, since another rebalance has begun.
                    return
                await accepted.wait()

    async def _commit_offsets(self, app: Any) -> None:
        changed_offsets = dict(
            self._tracker.get_committable_offsets().items() - self._committed_offsets.items()
        )
        if not changed_offsets:
            return
        # A failed commit only causes some requests to be answered twice.
        with contextlib.suppress(*KAFKA_ERRORS, faust.exceptions.ConsumerNotStarted):
            assigned = {topic_partition.partition for topic_partition in app.consumer.assignment()}
            if offsets := {
                partition: changed_offsets[partition] for partition in assigned & changed_offsets.keys()
            }:
                async with asyncio.timeout(_COMMIT_TIMEOUT_S):
                    await app.consumer.commit_offsets(self._topic, offsets)
                self._committed_offsets |= offsets
