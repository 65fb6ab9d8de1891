"""Run requests concurrently, and track the offset up to which each partition may be committed.

Faust's own commits can pass an event that is still running. Here a partition is committed only up to its
oldest open request, so a crash loses none.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable

from topclass_streams import limits
from topclass_streams.background import BackgroundTasks
from topclass_streams.kafka.record_batch import Record
from topclass_streams.shard.checkpoint import RecordPosition

RequestHandler = Callable[[Record, int], Awaitable[None]]  # It takes a record and its partition.


class RequestTracker:
    def __init__(self, handler: RequestHandler, failure: asyncio.Future[None]) -> None:
        self._handler = handler
        self._requests = BackgroundTasks(failure)
        self._semaphore = asyncio.Semaphore(limits.MAX_OPEN_REQUESTS)
        self._open_offsets: dict[int, set[int]] = defaultdict(set)
        self._last_started: dict[int, RecordPosition] = {}
        self._is_stopping = False

    def count_open_requests(self) -> int:
        return len(self._requests.tasks)

    def get_committable_offsets(self) -> dict[int, int]:
        return {
            partition: min(self._open_offsets[partition], default=last.offset + 1)
            for partition, last in self._last_started.items()
        }

    async def start_request(self, record: Record, partition: int) -> None:
        """Wait for capacity, and start the handler in the background."""
        last = self._last_started.get(partition, RecordPosition(-1, 0))
        if record.offset <= last.offset and record.timestamp <= last.timestamp_ms:
            return  # It was redelivered after a rebalance that left the partition here.
        permit_count = 1 + min(len(record.value or b""), limits.MAX_RECEIVED_BYTES) // 2**20
        async with contextlib.AsyncExitStack() as permits:
            for _ in range(permit_count):
                await permits.enter_async_context(self._semaphore)
            if not self._is_stopping:
                self._last_started[partition] = RecordPosition(
                    record.offset, max(record.timestamp, last.timestamp_ms)
                )
                self._open_offsets[partition].add(record.offset)
                self._requests.start_task(self._run_request(record, partition, permits.pop_all()))

    async def drain_requests(self, timeout_s: float) -> None:
        """Accept no more requests, wait up to `timeout_s` for the open ones, and cancel the rest."""
        self._is_stopping = True
        if self._requests.tasks:
            await asyncio.wait(self._requests.tasks, timeout=timeout_s)
        await self._requests.close()

    async def _run_request(self, record: Record, partition: int, permits: contextlib.AsyncExitStack) -> None:
        async with permits:
            await self._handler(record, partition)
            # A cancelled request stays open, so it is not committed and will be redelivered.
            self._open_offsets[partition].discard(record.offset)
