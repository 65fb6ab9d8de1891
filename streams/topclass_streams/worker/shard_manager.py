"""Start and stop a worker's shard replicas and relays to match the group's assignment."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Callable

from topclass_streams.background import BackgroundTasks
from topclass_streams.messages.assignment import Assignment
from topclass_streams.shard.replica import ShardReplica
from topclass_streams.shard.state_directory import StateDirectory
from topclass_streams.worker.context import WorkerContext
from topclass_streams.worker.ingest.relay import Relay
from topclass_streams.worker.ingest.row_updates import ShardReader

logger = logging.getLogger(__name__)


class ShardManager:
    """Runs a replica for each owned or standby shard. Only an owner answers queries and runs relays."""

    shard_reader: ShardReader  # It depends on this manager, so the worker sets it before calling `run`.

    def __init__(self, context: WorkerContext, directory: StateDirectory) -> None:
        self.assignment = Assignment()
        self.owned_shards: set[int] = set()
        self.standby_shards: set[int] = set()
        self.assignment_listeners: list[Callable[[Assignment], None]] = []
        self.replicas: dict[int, ShardReplica] = {}
        self._context = context
        self._directory = directory
        self._shard_tasks: dict[int, BackgroundTasks] = {}
        self._relay_tasks: dict[int, BackgroundTasks] = {}
        self._changed = asyncio.Event()

    @property
    def owners(self) -> list[str]:
        """Each shard's worker name. It is empty until this worker has joined the group."""
        return self.assignment.owners

    @property
    def replicated_shards(self) -> set[int]:
        return self.owned_shards | self.standby_shards

    def set_assignment(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.owned_shards = assignment.get_owned_shards(self._context.worker_name)
        self.standby_shards = assignment.get_standby_shards(self._context.worker_name)
        self._notify_waiters()
        for listener in self.assignment_listeners:
            listener(assignment)

    def is_current(self) -> bool:
        current_shards = {shard_id for shard_id, replica in self.replicas.items() if replica.is_current}
        return bool(self.owners) and current_shards == self.replicated_shards

    def get_warm_shards(self) -> set[int]:
        """This is thread-safe."""
        return {shard_id for shard_id, replica in self.replicas.copy().items() if replica.is_warm}

    def read_stored_offsets(self) -> dict[int, int]:
        """Return the changelog offset of each shard on this worker's disk. This is thread-safe."""
        settings = self._context.settings_store.current
        offsets = self._directory.read_offset_hints(settings.epoch or "", settings.shard_count)
        for shard_id, replica in self.replicas.copy().items():
            offsets[shard_id] = max(replica.checkpoint.offset, offsets.get(shard_id, 0))
        return offsets

    async def wait_until(self, condition: Callable[[], object], deadline: float | None = None) -> None:
        """Wait for a condition on the owners or the replicas, or until the Unix time `deadline`."""
        if condition():  # This is the usual case for a request, and it needs no timer.
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if deadline is None else deadline - time.time()):
                while not condition():
                    await self._changed.wait()

    async def run(self) -> None:
        """Apply each new assignment. A shard that stays assigned keeps running."""
        while True:
            await self.wait_until(
                lambda: (
                    self.replicated_shards != self.replicas.keys()
                    or self.owned_shards != self._relay_tasks.keys()
                )
            )
            owned_shards = self.owned_shards
            replicated_shards = self.replicated_shards
            standbys = f", and standbys {sorted(self.standby_shards)}" if self.standby_shards else ""
            logger.info("assigned shards %s%s", sorted(owned_shards), standbys)
            for shard_id in replicated_shards - self.replicas.keys():
                self._start_shard(shard_id)
            for shard_id in owned_shards - self._relay_tasks.keys():
                self._relay_tasks[shard_id] = BackgroundTasks(self._context.background.failure)
                self._relay_tasks[shard_id].start_task(
                    self._start_relays(shard_id, self._relay_tasks[shard_id])
                )
            await self._stop_relays(self._relay_tasks.keys() - owned_shards)
            await asyncio.gather(*map(self._stop_shard, self.replicas.keys() - replicated_shards))
            self._notify_waiters()

    async def close(self) -> None:
        await self._stop_relays(set(self._relay_tasks))
        for outcome in await asyncio.gather(
            *map(self._stop_shard, list(self.replicas)), return_exceptions=True
        ):
            if isinstance(outcome, Exception):
                logger.error("%s", outcome)

    def _start_shard(self, shard_id: int) -> None:
        context = self._context
        replica = ShardReplica(
            shard_id,
            self._directory,
            context.settings_store,
            context.layout.tombstone_retention_s,
            self._on_change,
        )
        tasks = BackgroundTasks(context.background.failure)
        self.replicas[shard_id] = replica
        self._shard_tasks[shard_id] = tasks
        tasks.start_task(replica.consume_changelog())

    async def _start_relays(self, shard_id: int, tasks: BackgroundTasks) -> None:
        """Relay each descriptors partition, also a future one, that is `shard_id` modulo the shard count."""
        for partition in itertools.count(shard_id, self._context.settings_store.current.shard_count):
            while partition >= self._context.layout.partition_counts["descriptors"]:
                await asyncio.sleep(1)
            tasks.start_task(Relay(self._context, partition, self.shard_reader).run())

    async def _stop_relays(self, shard_ids: set[int]) -> None:
        await asyncio.gather(*(self._relay_tasks[shard_id].close() for shard_id in shard_ids))
        for shard_id in shard_ids:
            del self._relay_tasks[shard_id]

    async def _stop_shard(self, shard_id: int) -> None:
        """Close a replica but keep its directory, so that it catches up quickly if it is reassigned here."""
        await self._shard_tasks[shard_id].close()
        await self.replicas[shard_id].close()
        del self.replicas[shard_id], self._shard_tasks[shard_id]

    def _on_change(self, change_count: int) -> None:
        self._context.metrics.applied.inc(change_count)
        self._notify_waiters()

    def _notify_waiters(self) -> None:
        self._changed.set()
        self._changed.clear()
