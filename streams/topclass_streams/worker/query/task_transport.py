"""Carry messages between workers. A worker's inbox is the tasks partition of its lowest shard id.

Delivery is best effort, with no acknowledgements: a coordinator resends a task until it is answered.
"""

import contextlib
import logging
import secrets
from collections.abc import Callable

from topclass.errors import InputError
from topclass_streams.background import cancel_tasks
from topclass_streams.kafka.errors import KAFKA_ERRORS
from topclass_streams.kafka.partition_reader import PartitionReader
from topclass_streams.kafka.retry import run_with_retries
from topclass_streams.messages.task import PartialResult, Task, TaskMessageDecoder, encode_task_message
from topclass_streams.worker.context import WorkerContext
from topclass_streams.worker.shard_manager import ShardManager

logger = logging.getLogger(__name__)


class TaskTransport:
    def __init__(
        self,
        context: WorkerContext,
        shard_manager: ShardManager,
        on_message: Callable[[Task | PartialResult], None],
    ) -> None:
        self._context = context
        self._shard_manager = shard_manager
        self._on_message = on_message

    async def send_message(self, worker_name: str, message: Task | PartialResult) -> None:
        owners = self._shard_manager.owners
        if worker_name in owners:
            with contextlib.suppress(*KAFKA_ERRORS):
                await self._context.producer.send_messages(
                    "tasks", secrets.token_bytes(8), encode_task_message(message), owners.index(worker_name)
                )

    async def run(self) -> None:
        """Consume this worker's inbox, and switch partitions when the assignment changes."""
        while True:
            await self._shard_manager.wait_until(lambda: self._shard_manager.owned_shards)
            await self._consume_until_reassigned(min(self._shard_manager.owned_shards))

    async def _consume_until_reassigned(self, inbox_partition: int) -> None:
        manager = self._shard_manager
        consumer_task = self._context.background.start_task(self._consume_inbox(inbox_partition))
        await manager.wait_until(lambda: min(manager.owned_shards, default=None) != inbox_partition)
        await cancel_tasks(consumer_task)

    async def _consume_inbox(self, partition: int) -> None:
        decoder = TaskMessageDecoder()
        async with PartitionReader(self._context.address, "tasks", partition) as reader:
            await run_with_retries(reader.seek, f"read {reader.topic}")
            async for record in reader.consume_records():
                try:
                    if (message := decoder.decode_record(record.key, record.value)) is not None:
                        self._on_message(message)
                except InputError as error:
                    logger.warning("ignoring offset %d of %s: %s", record.offset, reader.topic, error)
