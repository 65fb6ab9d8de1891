"""Move one partition of the source topic to the descriptors topic, in order and exactly once.

A batch's descriptors and dead letters are committed in one transaction with the offset that follows it. The
transactional id names the partition and not the process, so a previous owner is fenced. A transaction begins
only when its batch is converted, because the relay cannot read past an open one.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from dataclasses import dataclass

from topclass_streams.background import cancel_tasks
from topclass_streams.ingestion.context import IngestionContext
from topclass_streams.ingestion.conversion import ConvertedRecord
from topclass_streams.ingestion.fields import is_image_file
from topclass_streams.ingestion.schema_registry import Schemas, get_schema_id, is_framed
from topclass_streams.ingestion.source import SOURCE_ROLE
from topclass_streams.kafka import admin
from topclass_streams.kafka.batch_builder import PartitionBatches, partition_by_key
from topclass_streams.kafka.batch_producer import BatchProducer
from topclass_streams.kafka.connection import EARLIEST
from topclass_streams.kafka.errors import KAFKA_ERRORS
from topclass_streams.kafka.partition_reader import MAX_FETCH_BYTES, PartitionReader, Segment
from topclass_streams.kafka.record_batch import Record
from topclass_streams.kafka.retry import run_with_retries
from topclass_streams.messages.dead_letter import Rejection, build_dead_letters
from topclass_streams.worker.ingest.validation import complete_settings, validate_descriptors

logger = logging.getLogger(__name__)
_TRANSACTION_TIMEOUT_S = 10  # A dead process blocks the relay for at most this long.
_PRODUCER_TIMEOUT_S = 3 * _TRANSACTION_TIMEOUT_S
_STOP_TIMEOUT_S = 3.0
_FETCH_WAIT_S = 0.5
_MIN_FETCH_BYTES = 2**16

type Outcome = ConvertedRecord | Rejection
type Converter = Callable[[Sequence[Record], Schemas], Coroutine[None, None, list[Outcome]]]


@dataclass(frozen=True)
class _Transaction:
    writes: list[PartitionBatches]
    accepted_count: int
    rejections: list[Rejection]


class PartitionPipeline:
    """Queues a batch for `convert` before the previous one is converted and committed, so no core idles."""

    def __init__(self, context: IngestionContext, partition: int, convert: Converter) -> None:
        self._context = context
        self._partition = partition
        self._convert = convert
        self._topic = context.address.source_topic
        self._commit_task: asyncio.Task[None] | None = None
        self._max_fetch_bytes = MAX_FETCH_BYTES

    async def run(self) -> None:
        try:
            await run_with_retries(self._resume_and_ingest, f"ingest {self._topic}")
        finally:
            self._context.metrics.lag.labels(self._partition).set(0)

    async def _resume_and_ingest(self) -> None:
        context = self._context
        producer = BatchProducer(
            context.address,
            transactional_id=f"{context.group_id}.{self._partition}",
            transaction_timeout_ms=_TRANSACTION_TIMEOUT_S * 1000,
        )
        async with PartitionReader(context.address, SOURCE_ROLE, self._partition) as reader, producer:
            # Starting resolves the previous owner's transaction, so it must precede reading the offset.
            await asyncio.wait_for(producer.start(), _PRODUCER_TIMEOUT_S)
            offset = await admin.fetch_resume_offset(
                reader.connection, context.group_id, SOURCE_ROLE, self._partition
            )
            reader.position = offset or await reader.fetch_offset(EARLIEST)
            logger.info(
                "reading partition %d of %s from offset %d", self._partition, self._topic, reader.position
            )
            try:
                await self._ingest_records(reader, producer)
            finally:
                commit_task = self._commit_task
                self._commit_task = None
                if (
                    commit_task is not None
                ):  # An abandoned transaction would block the relay until it expires.
                    try:
                        await asyncio.wait([commit_task], timeout=_STOP_TIMEOUT_S)
                    finally:
                        await cancel_tasks(commit_task)

    async def _ingest_records(self, reader: PartitionReader, producer: BatchProducer) -> None:
        expected_offset = reader.position
        next_fetch = asyncio.create_task(reader.fetch_next_or_reset(0.0, self._max_fetch_bytes))
        conversions: deque[asyncio.Task[list[Outcome]]] = deque(maxlen=2)
        try:
            while True:
                fetched = await next_fetch
                next_fetch = asyncio.create_task(
                    reader.fetch_next_or_reset(_FETCH_WAIT_S, self._max_fetch_bytes)
                )
                if fetched.start_offset != expected_offset:
                    logger.error(
                        "partition %d of %s no longer has offset %d; continuing from offset %d",
                        self._partition,
                        self._topic,
                        expected_offset,
                        fetched.start_offset,
                    )
                expected_offset = fetched.next_offset
                if fetched.next_offset == fetched.start_offset:
                    await self._wait_for_commit()
                    continue
                async for segment in fetched.iterate_segments():
                    for records, next_offset in self._split_segment(segment):
                        schemas = await self._fetch_schemas(records)
                        conversions.append(asyncio.create_task(self._convert(records, schemas)))
                        await self._wait_for_commit()
                        self._commit_task = asyncio.create_task(
                            self._commit_outcomes(producer, conversions[-1], next_offset, fetched.end_offset)
                        )
        finally:
            await cancel_tasks(next_fetch, *conversions)

    async def _wait_for_commit(self) -> None:
        if self._commit_task is not None:
            await asyncio.shield(self._commit_task)

    def _split_segment(self, segment: Segment) -> Iterator[tuple[list[Record], int]]:
        """Yield batches, each with the offset that follows it. Images take long, so they commit often."""
        records = segment.parse_records()
        converter = self._context.converter
        while converter.decodes_images and len(records) > converter.batch_size:
            yield records[: converter.batch_size], records[converter.batch_size].offset
            records = records[converter.batch_size :]
        yield records, segment.next_offset

    async def _fetch_schemas(self, records: Sequence[Record]) -> Schemas:
        if (registry := self._context.schema_registry) is None:
            return {}
        messages = (message for record in records for message in (record.key, record.value) if message)
        return await registry.fetch_schemas(
            {
                get_schema_id(message)
                for message in messages
                if is_framed(message) and not is_image_file(message)
            }
        )

    async def _commit_outcomes(
        self, producer: BatchProducer, conversion: Awaitable[list[Outcome]], next_offset: int, end_offset: int
    ) -> None:
        context = self._context
        outcomes = await conversion
        converted = [outcome for outcome in outcomes if isinstance(outcome, ConvertedRecord)]
        rejections = [outcome for outcome in outcomes if isinstance(outcome, Rejection)]
        early_rejections = await complete_settings(context.settings_store, lambda: converted)
        transaction = await asyncio.to_thread(
            self._build_transaction, converted, rejections, early_rejections
        )
        try:
            async with asyncio.timeout(_PRODUCER_TIMEOUT_S):
                await producer.commit_transaction(
                    transaction.writes, context.group_id, self._topic, self._partition, next_offset
                )
        except KAFKA_ERRORS:
            # Under a quota or on a slow network, a large transaction would time out on every attempt.
            self._max_fetch_bytes = max(_MIN_FETCH_BYTES, self._max_fetch_bytes // 4)
            raise
        self._max_fetch_bytes = min(MAX_FETCH_BYTES, self._max_fetch_bytes * 9 // 8)
        context.metrics.accepted.inc(transaction.accepted_count)
        context.metrics.rejected.inc(len(transaction.rejections))
        context.metrics.lag.labels(self._partition).set(max(0, end_offset - next_offset))
        context.rejection_log.report_rejections(transaction.rejections, self._topic, self._partition)

    def _build_transaction(
        self,
        converted: list[ConvertedRecord],
        rejections: list[Rejection],
        early_rejections: list[Rejection] | None,
    ) -> _Transaction:
        """Validate as the relay will, so that a dead letter has the source record and not its descriptor."""
        context = self._context
        settings = context.settings_store.current
        accepted: Sequence[ConvertedRecord] = []
        invalid = early_rejections
        if invalid is None:
            validated = validate_descriptors(
                converted, settings.width or 0, settings.distance, settings.describer
            )
            accepted = validated.records
            invalid = validated.rejections
        rejections = rejections + [Rejection(record.source, error) for record, error in invalid]
        writes = partition_by_key(
            "descriptors",
            [record.key for record in accepted],
            [record.value for record in accepted],
            context.layout.partition_counts["descriptors"],
            transactional=True,
        )
        max_bytes = context.layout.max_dead_letter_bytes
        writes.append(
            build_dead_letters(rejections, self._topic, self._partition, max_bytes, transactional=True)
        )
        return _Transaction(writes, len(accepted), rejections)
