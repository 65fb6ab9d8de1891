"""Execute a task on this worker's shards, in a thread, once they have reached the task's offsets."""

import asyncio
import logging
import os
import time
from concurrent.futures import ThreadPoolExecutor

from topclass.data.validation import validate_vectors
from topclass.errors import TopclassError
from topclass.models.model import Model
from topclass_streams.errors import BrokerError, serialize_error
from topclass_streams.kafka.retry import run_with_retries
from topclass_streams.messages.request import Envelope, Operation, parse_envelope, parse_operation
from topclass_streams.messages.serialization import Payload
from topclass_streams.messages.task import PartialResult, Task
from topclass_streams.shard.replica import ShardReplica
from topclass_streams.worker.context import WorkerContext
from topclass_streams.worker.query.operations import LocalShards, execute_operation
from topclass_streams.worker.shard_manager import ShardManager

logger = logging.getLogger(__name__)
_MAX_INLINE_PARSE_BYTES = 2**20  # Parsing a smaller request takes less time than waking a thread.


def convert_to_reply_error(error: Exception) -> TopclassError:
    """Return `error` if it is a TopclassError. Otherwise log it, and return one without its details."""
    if isinstance(error, TopclassError):
        return error
    logger.error("a request failed", exc_info=error)
    return TopclassError(
        f"the worker failed on this request ({type(error).__name__}); its log has the details"
    )


class ShardExecutor:
    def __init__(self, context: WorkerContext, shard_manager: ShardManager) -> None:
        self._context = context
        self._shard_manager = shard_manager
        # Searches have their own pool, so that ingestion and queries never queue behind each other.
        self._thread_pool = ThreadPoolExecutor(max(2, os.cpu_count() or 1), "search")

    def close(self) -> None:
        self._thread_pool.shutdown(wait=False, cancel_futures=True)

    async def load_operation(self, message: bytes, envelope: Envelope, deadline: float) -> Operation:
        """Parse the operation in `message`, or in the blob that the envelope refers to."""
        if digest := envelope.body_digest:
            message = await run_with_retries(
                lambda: self._context.blob_store.read_blob(digest), "read a request", deadline - time.time()
            )
        if len(message) <= _MAX_INLINE_PARSE_BYTES:
            return parse_operation(message)
        return await asyncio.to_thread(parse_operation, message)

    async def execute_task(self, task: Task, operation: Operation | None = None) -> PartialResult | None:
        """Return the result or the error, or None if no shard was ready before the deadline."""
        try:
            if operation is None:
                operation = await self.load_operation(
                    task.request, parse_envelope(task.request), task.deadline
                )
            if operation.spec.reports_status:
                return await self._report_status(task)
            return await self._read_shards(task, operation, await self._load_stored_model(task, operation))
        except BrokerError:
            return None
        except Exception as error:
            return PartialResult(task.id, task.shards, error=serialize_error(convert_to_reply_error(error)))

    async def _load_stored_model(self, task: Task, operation: Operation) -> Model | None:
        if not isinstance(operation.model, str):
            return None
        context = self._context
        blob_store = context.registry.blob_store if task.registered_digest else context.blob_store
        digest = task.registered_digest or operation.model
        return await run_with_retries(
            lambda: context.model_cache.load_model(blob_store, digest),
            "read a model",
            task.deadline - time.time(),
        )

    def _get_owned_shards(self, task: Task) -> set[int]:
        return self._shard_manager.owned_shards.intersection(task.shards)

    def _get_replicas(self, task: Task) -> list[ShardReplica]:
        owned_shards = self._get_owned_shards(task)
        return [
            replica for shard_id, replica in self._shard_manager.replicas.items() if shard_id in owned_shards
        ]

    def _get_ready_replicas(self, task: Task, operation: Operation) -> list[ShardReplica]:
        replicas = self._get_replicas(task)
        return [
            replica
            for replica in replicas
            if (replica.is_current or (operation.spec.serves_relay and replica.is_at_end))
            and replica.has_reached(task.min_source_offsets)
        ]

    async def _read_shards(
        self, task: Task, operation: Operation, model: Model | None
    ) -> PartialResult | None:
        """Wait for all owned shards until the soft deadline, and then for any of them until the deadline."""
        await self._shard_manager.wait_until(
            lambda: len(self._get_ready_replicas(task, operation)) == len(self._get_owned_shards(task)),
            task.soft_deadline,
        )
        await self._shard_manager.wait_until(
            lambda: self._get_ready_replicas(task, operation) or not self._get_owned_shards(task),
            task.deadline,
        )
        if not (replicas := self._get_ready_replicas(task, operation)):
            return None
        indexes = {replica.shard_id: replica.index for replica in replicas if replica.index is not None}
        shards = LocalShards(indexes, len(indexes) / self._context.settings_store.current.shard_count)
        search = self._thread_pool.submit(self._execute_in_thread, task, operation, model, shards)
        for replica in replicas:
            replica.track_search(search)
        if (payload := await asyncio.wrap_future(search)) is None:
            return None
        return PartialResult(task.id, [replica.shard_id for replica in replicas], payload)

    def _execute_in_thread(
        self, task: Task, operation: Operation, model: Model | None, shards: LocalShards
    ) -> Payload | None:
        if time.time() > task.deadline:
            return None
        settings = self._context.settings_store.current
        if isinstance(operation.model, memoryview):
            model = self._context.model_cache.decode_inline_model(operation.model)
        if model is not None:
            model.validate_compatibility(settings.width, settings.describer)
        if operation.vector is not None:
            validate_vectors(operation.vector, settings.width)
        return execute_operation(operation, model, shards)

    async def _report_status(self, task: Task) -> PartialResult | None:
        await self._shard_manager.wait_until(
            lambda: all(replica.has_reached(task.min_source_offsets) for replica in self._get_replicas(task)),
            task.soft_deadline,
        )
        if not (replicas := self._get_replicas(task)):
            return None
        reports = [
            {
                "shard": replica.shard_id,
                "owner": self._context.worker_name,
                "standbys": self._shard_manager.assignment.warm_standbys[replica.shard_id],
                **replica.get_replication_status(),
                **replica.get_storage_status(),
            }
            for replica in replicas
        ]
        return PartialResult(task.id, [replica.shard_id for replica in replicas], {"shards": reports})
