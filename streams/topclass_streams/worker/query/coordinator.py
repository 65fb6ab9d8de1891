"""Turn a record of the queries topic into exactly one reply, which is an error if anything fails."""

import asyncio
import secrets
import time

import msgspec

from topclass.errors import InputError, TopclassError
from topclass_streams.errors import UnavailableError
from topclass_streams.kafka.record_batch import Record, UnreadableRecord
from topclass_streams.kafka.retry import run_with_retries
from topclass_streams.messages.chunking import DIGEST_PATTERN
from topclass_streams.messages.dead_letter import Rejection, build_dead_letters
from topclass_streams.messages.reply import encode_error_reply, encode_reply
from topclass_streams.messages.request import (
    DEFAULT_TIMEOUT_S,
    Envelope,
    Operation,
    parse_envelope,
    parse_operation,
    recover_request_id,
)
from topclass_streams.messages.serialization import Payload, encode_message, is_binary
from topclass_streams.messages.task import Task
from topclass_streams.metadata.status import fetch_status
from topclass_streams.worker.context import WorkerContext
from topclass_streams.worker.query.operations import merge_partial_results, select_shards
from topclass_streams.worker.query.scatter_gather import ScatterGather
from topclass_streams.worker.query.shard_executor import ShardExecutor, convert_to_reply_error

_SHARD_REPORT_TIMEOUT_S = 2.0  # A live worker reports immediately.
_STATUS_TIMEOUT_S = 30.0
_MAX_INLINE_REPLY_COST = 500  # A reply with more results is merged and encoded in a thread.


class QueryCoordinator:
    def __init__(
        self, context: WorkerContext, executor: ShardExecutor, scatter_gather: ScatterGather
    ) -> None:
        self._context = context
        self._executor = executor
        self._scatter_gather = scatter_gather
        self._open_request_ids: set[str | int] = set()

    async def handle_request(self, record: Record, partition: int) -> None:
        """Reply to `record`, unless it has expired or is a resent copy of an open request."""
        if type(record) is UnreadableRecord:
            return await self._reject_request(record, partition, record.error)
        message = record.value or b""
        try:
            envelope = parse_envelope(message)
        except InputError as error:
            return await self._reject_request(record, partition, error)
        metrics = self._context.metrics
        # A topic that topclass did not create keeps the producer's timestamp, which may be absent.
        arrived_at = min(record.timestamp / 1000, time.time()) if record.timestamp > 0 else time.time()
        deadline = arrived_at + (envelope.timeout_s or DEFAULT_TIMEOUT_S)
        if time.time() >= deadline:
            return metrics.requests.labels("expired").inc()
        if envelope.is_resent and envelope.id in self._open_request_ids:
            return None
        self._open_request_ids.add(envelope.id)
        operation_name = "unknown"
        outcome = "ok"
        try:
            try:
                operation = await self._executor.load_operation(message, envelope, deadline)
                operation_name = operation.name
                replies = await self._execute_request(message, envelope, operation, deadline)
            except Exception as cause:
                reply_error = convert_to_reply_error(cause)
                outcome = reply_error.code
                replies = [encode_error_reply(envelope.id, reply_error, binary=is_binary(message))]
            await self._send_reply(envelope.id, replies, envelope.reply_partition or 0)
        finally:
            self._open_request_ids.discard(envelope.id)
        metrics.requests.labels(outcome).inc()
        metrics.latency.labels(operation_name).observe(time.time() - arrived_at)

    async def read_shards(self, request: Payload, min_source_offsets: dict[str, int]) -> Payload:
        """Return the result of an operation for this worker's own use, or raise UnavailableError."""
        message = encode_message({"id": "internal"} | request)
        operation = parse_operation(message)
        deadline = time.time() + DEFAULT_TIMEOUT_S
        task = await self._create_task(message, Envelope("internal"), operation, deadline)
        task = msgspec.structs.replace(task, min_source_offsets=min_source_offsets)
        payloads, missing_shards = await self._scatter_gather.gather_results(task, operation)
        if missing_shards:
            raise UnavailableError(f"shards {missing_shards} did not answer in time")
        return merge_partial_results(operation, payloads)

    async def _execute_request(
        self, message: bytes, envelope: Envelope, operation: Operation, deadline: float
    ) -> list[bytes]:
        task = await self._create_task(message, envelope, operation, deadline)
        payloads, missing_shards = await self._scatter_gather.gather_results(task, operation)
        binary = is_binary(message)
        if operation.spec.reports_status:
            status = await run_with_retries(
                lambda: self._fetch_status(payloads), "read offsets", _STATUS_TIMEOUT_S
            )
            return [encode_message({"id": envelope.id} | status, binary)]
        if missing_shards and not (envelope.allow_partial and payloads and operation.spec.allows_partial):
            raise UnavailableError(
                f"shards {', '.join(map(str, missing_shards))} of {self._context.address} did not answer in "
                "time: their workers are down, catching up or busy; see `topclass status`, and retry"
            )

        def merge_and_encode() -> list[bytes]:
            reply = {"id": envelope.id} | merge_partial_results(operation, payloads)
            if missing_shards:
                reply |= {"partial": True, "missing_shards": missing_shards}
            return encode_reply(reply, binary=binary, allow_chunks=bool(envelope.allow_chunks))

        if operation.estimate_reply_cost() <= _MAX_INLINE_REPLY_COST:
            return merge_and_encode()
        return await asyncio.to_thread(merge_and_encode)

    async def _create_task(
        self, message: bytes, envelope: Envelope, operation: Operation, deadline: float
    ) -> Task:
        context = self._context
        now = time.time()
        if operation.spec.reports_status and envelope.offset is None:
            deadline = min(deadline, now + _SHARD_REPORT_TIMEOUT_S)
        registered_digest = None
        if isinstance(name := operation.model, str) and not DIGEST_PATTERN.fullmatch(name):
            registered_digest = await run_with_retries(
                lambda: context.registry.fetch_digest(name), "read the registry", deadline - now
            )
        return Task(
            id=secrets.token_hex(8),
            sender=context.worker_name,
            shards=select_shards(operation, context.settings_store.current.shard_count),
            request=message,
            registered_digest=registered_digest,
            min_source_offsets=await self._resolve_source_offsets(envelope, deadline - now),
            soft_deadline=(now + deadline) / 2,
            deadline=deadline,
        )

    async def _fetch_status(self, payloads: list[Payload]) -> Payload:
        context = self._context
        await context.settings_store.refresh()
        reports = [report for payload in payloads for report in payload["shards"]]
        return await fetch_status(context.connection, context.settings_store, reports)

    async def _resolve_source_offsets(self, envelope: Envelope, timeout_s: float) -> dict[str, int]:
        """Return the offset that the shards must have reached in each partition of the descriptors topic."""
        offset = envelope.offset
        if offset is None:
            return {}
        if offset == "latest":
            end_offsets = await run_with_retries(
                lambda: self._context.connection.fetch_end_offsets("descriptors"), "read offsets", timeout_s
            )
            return {str(partition): end for partition, end in enumerate(end_offsets)}
        last_offsets = offset if isinstance(offset, dict) else {"0": int(offset)}
        known_partitions = set(map(str, range(self._context.layout.partition_counts["descriptors"])))
        if unknown_partitions := last_offsets.keys() - known_partitions:
            raise InputError(
                f"the offset names partition {unknown_partitions.pop()!r:.80} of the descriptors, which this "
                "worker does not know; correct it, or retry if the partition is new"
            )
        return {partition: last_offset + 1 for partition, last_offset in last_offsets.items()}

    async def _reject_request(self, record: Record, partition: int, error: TopclassError) -> None:
        """Reply with `error`, and also write a dead letter, since the sender may never see that reply."""
        context = self._context
        message = record.value or b""
        request_id = recover_request_id(message, record.key)
        await self._send_reply(
            request_id, [encode_error_reply(request_id, error, binary=is_binary(message))], 0
        )
        topic = context.address.get_topic("queries")
        rejections = [Rejection(record, error)]

        async def write_dead_letter() -> None:
            max_bytes = context.layout.max_dead_letter_bytes
            await context.producer.write_batches(
                [build_dead_letters(rejections, topic, partition, max_bytes)]
            )

        await run_with_retries(write_dead_letter, "reject a request")
        context.rejection_log.report_rejections(rejections, topic, partition)
        context.metrics.rejections.labels("queries").inc()
        context.metrics.requests.labels(error.code).inc()

    async def _send_reply(self, request_id: str | int | None, messages: list[bytes], partition: int) -> None:
        context = self._context
        key = None if request_id is None else str(request_id).encode()
        partition %= context.layout.partition_counts["replies"]
        await run_with_retries(
            lambda: context.producer.send_messages("replies", key, messages, partition), "send a reply"
        )
