"""Remove a silent worker from the consumer group, so that standbys take over before its session expires.

Kafka allows no session timeout under six seconds by default. So each worker of a collection with standbys
writes its name to the heartbeats topic, and reads everyone's. A worker that was removed by mistake rejoins.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable

from topclass_streams.kafka import admin
from topclass_streams.kafka.batch_producer import BatchProducer
from topclass_streams.kafka.errors import KAFKA_ERRORS
from topclass_streams.kafka.partition_reader import PartitionReader
from topclass_streams.kafka.retry import run_with_retries
from topclass_streams.worker.context import WorkerContext

logger = logging.getLogger(__name__)
_HEARTBEAT_INTERVAL_S = 0.25
MAX_MISSED_HEARTBEATS = 6
# After a delay in this worker's own heartbeats, the others get extra time to recover from the same cause.
_MAX_OWN_DELAY_S = 1.0
GRACE_HEARTBEATS = 6
_SETTINGS_POLL_INTERVAL_S = 0.5


class HeartbeatCounter:
    """Measures each peer's silence in this worker's own heartbeats, so a stalled broker implicates no one."""

    def __init__(self, worker_name: str) -> None:
        self._worker_name = worker_name
        self._missed_counts: dict[str, int] = {}
        self._own_heartbeat_at = -_MAX_OWN_DELAY_S

    def add_peers(self, names: Iterable[str]) -> None:
        """Expect heartbeats from these workers, even if none has arrived yet."""
        for name in set(names) - {self._worker_name}:
            self._missed_counts.setdefault(name, -GRACE_HEARTBEATS)

    def record_heartbeat(self, name: str, received_at: float) -> list[str]:
        """Return the peers that have now missed too many heartbeats, and stop expecting theirs."""
        if name != self._worker_name:
            self._missed_counts[name] = 0
            return []
        was_delayed = received_at - self._own_heartbeat_at > _MAX_OWN_DELAY_S
        self._own_heartbeat_at = received_at
        silent_peers = []
        for peer, missed_count in list(self._missed_counts.items()):
            self._missed_counts[peer] = -GRACE_HEARTBEATS if was_delayed else missed_count + 1
            if self._missed_counts[peer] > MAX_MISSED_HEARTBEATS:
                silent_peers.append(peer)
                del self._missed_counts[peer]
        return silent_peers


class FailureDetector:
    """Sends and checks heartbeats while the collection has standbys."""

    def __init__(self, context: WorkerContext) -> None:
        self.counter = HeartbeatCounter(context.worker_name)
        self._context = context

    async def send_heartbeats(self) -> None:
        context = self._context
        # With its own producer, a heartbeat never waits behind a large reply.
        async with BatchProducer(context.address) as producer:
            while True:
                await asyncio.sleep(_HEARTBEAT_INTERVAL_S)
                if context.settings_store.current.standby_count:
                    with contextlib.suppress(*KAFKA_ERRORS):
                        await producer.send_messages("heartbeats", None, [context.worker_name.encode()])

    async def check_heartbeats(self) -> None:
        context = self._context
        while not context.settings_store.current.standby_count:
            await asyncio.sleep(_SETTINGS_POLL_INTERVAL_S)
        # A dead member blocks this worker's first join, and so no assignment would name it.
        group_id = context.settings_store.get_group_id("workers")
        self.counter.add_peers(
            await run_with_retries(
                lambda: admin.fetch_group_members(context.connection, group_id), "list the workers"
            )
        )
        async with PartitionReader(context.address, "heartbeats") as reader:
            await run_with_retries(reader.seek, f"read {reader.topic}")
            async for record in reader.consume_records():
                name = (record.value or b"").decode(errors="replace")
                for peer in self.counter.record_heartbeat(name, time.monotonic()):
                    context.background.start_task(self._remove_peer(peer))

    async def _remove_peer(self, name: str) -> None:
        context = self._context
        group_id = context.settings_store.get_group_id("workers")
        try:
            if await admin.remove_static_member(context.connection, group_id, name):
                logger.warning("removed worker %s from the group, because its heartbeats stopped", name)
        except KAFKA_ERRORS:
            self.counter.add_peers([name])
