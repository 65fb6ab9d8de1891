"""Validate one partition of the descriptors topic, and distribute its records over the changelog.

A segment's entries, source offset markers, dead letters and matches are committed in one transaction with
the offset that follows it. The transactional id names the partition and not the worker, so a relay that
resumes after a stall is fenced, and cannot overwrite a newer value with an older one. A relay resumes from
the changelog's markers; the committed offset mainly serves to report its lag.
"""

import asyncio
import contextlib
import logging
import time
from bisect import bisect_left
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np

from topclass.errors import ModelError, TopclassError
from topclass_streams.background import cancel_tasks
from topclass_streams.kafka import admin
from topclass_streams.kafka.batch_builder import PartitionBatches, build_batches
from topclass_streams.kafka.batch_producer import BatchProducer
from topclass_streams.kafka.errors import KAFKA_ERRORS
from topclass_streams.kafka.partition_reader import (
    MAX_FETCH_BYTES,
    FetchResult,
    LogPosition,
    PartitionReader,
    Segment,
)
from topclass_streams.kafka.retry import run_with_retries
from topclass_streams.messages.changelog import compute_shard_ids, encode_source_position
from topclass_streams.messages.dead_letter import Rejection, build_dead_letters
from topclass_streams.messages.serialization import Payload
from topclass_streams.metadata.topics import DAY_MS
from topclass_streams.worker.context import WorkerContext
from topclass_streams.worker.ingest.resume_point import ResumePoint, find_resume_point, log_lost_offset
from topclass_streams.worker.ingest.row_updates import (
    ShardReader,
    fetch_current_rows,
    resolve_updates,
    split_at_updates,
)
from topclass_streams.worker.ingest.standing_queries import ActiveQuery, find_matches
from topclass_streams.worker.ingest.validation import (
    ValidatedDescriptors,
    complete_settings,
    validate_descriptors,
)

logger = logging.getLogger(__name__)
_TRANSACTION_TIMEOUT_S = 10  # A dead relay blocks the changelog's readers for at most this long.
_PRODUCER_TIMEOUT_S = 3 * _TRANSACTION_TIMEOUT_S
_FETCH_WAIT_S = 0.5
_LOOKUP_RETRY_DELAY_S = 1.0
_MIN_FETCH_BYTES = 2**16
_MAINTENANCE_INTERVAL_S = 3_600
_RELAYED_RETENTION_MS = 7 * DAY_MS
# A fetch of this many records indicates a stream, not one client that waits for its write. The relay then
# lingers, because a small transaction costs the broker and the shards as much as a large one.
_LINGER_MIN_RECORDS = 50
_LINGER_S = 0.1


@dataclass(frozen=True)
class _Transaction:
    writes: list[PartitionBatches]
    next_offset: int
    accepted_count: int
    rejections: list[Rejection]
    match_count: int


class Relay:
    def __init__(self, context: WorkerContext, partition: int, shard_reader: ShardReader) -> None:
        self._context = context
        self._shard_reader = shard_reader
        self._partition = partition
        self._topic = context.address.get_topic("descriptors")
        self._group_id = context.settings_store.get_group_id("relay")
        self._incompatible_digests: set[str] = set()
        self._shard_count = context.settings_store.current.shard_count
        self._resume_point = ResumePoint.at_offset(0, self._shard_count)
        self._max_fetch_bytes = MAX_FETCH_BYTES

    async def run(self) -> None:
        self._record_progress()
        try:
            await run_with_retries(self._resume_and_relay, f"relay {self._topic}")
        finally:
            self._context.metrics.relay_lag.labels(self._partition).set(0)
            del self._context.relay_progress_times[self._partition]

    def _record_progress(self) -> None:
        self._context.relay_progress_times[self._partition] = time.monotonic()

    async def _resume_and_relay(self) -> None:
        address = self._context.address
        producer = BatchProducer(
            address,
            transactional_id=f"{address.name}.relay.{self._partition}",
            transaction_timeout_ms=_TRANSACTION_TIMEOUT_S * 1000,
        )
        async with PartitionReader(address, "descriptors", self._partition) as reader, producer:
            # Starting resolves the previous relay's transaction, so it must precede reading the offset.
            async with asyncio.timeout(_PRODUCER_TIMEOUT_S):
                await producer.start()
            offset = await admin.fetch_resume_offset(
                reader.connection, self._group_id, "descriptors", self._partition
            )
            self._resume_point = await find_resume_point(reader, self._shard_count, offset)
            reader.log_position = min(self._resume_point.shard_positions)
            await self._relay_records(reader, producer)

    async def _relay_records(self, reader: PartitionReader, producer: BatchProducer) -> None:
        """Run a pipeline that fetches one segment while it validates a second and commits a third."""
        next_fetch = asyncio.create_task(self._fetch_descriptors(reader, 0.0, 0.0))
        commit_task: asyncio.Task[None] | None = None
        next_maintenance_at = 0.0
        expected_offset = reader.position
        try:
            while True:
                fetched = await next_fetch
                if fetched.start_offset != expected_offset:
                    log_lost_offset(reader.topic, expected_offset, fetched.start_offset)
                if fetched.start_offset < expected_offset:  # The markers must go back too.
                    self._resume_point = ResumePoint.at_offset(fetched.start_offset, self._shard_count)
                    next_maintenance_at = 0.0
                expected_offset = fetched.next_offset
                offset_count = fetched.next_offset - fetched.start_offset
                linger_s = _LINGER_S if offset_count >= _LINGER_MIN_RECORDS and fetched.is_at_end else 0.0
                next_fetch = asyncio.create_task(self._fetch_descriptors(reader, linger_s, _FETCH_WAIT_S))
                # Maintenance commits even without records, which keeps the group's offset from expiring.
                if is_maintenance_due := time.monotonic() >= next_maintenance_at:
                    next_maintenance_at = time.monotonic() + _MAINTENANCE_INTERVAL_S
                if offset_count > 0 or is_maintenance_due:
                    async for descriptors, next_offset in self._iterate_descriptors(fetched):
                        if descriptors.updates and commit_task is not None:
                            await commit_task  # The shards can apply the earlier records only after this.
                        transaction = await self._prepare_transaction(
                            descriptors, fetched.get_position(next_offset)
                        )
                        if commit_task is not None:
                            await commit_task
                        commit_task = asyncio.create_task(
                            self._commit_transaction(
                                producer, transaction, fetched.end_offset, is_maintenance_due
                            )
                        )
                elif commit_task is not None:
                    await commit_task
                    self._record_progress()
        finally:
            await cancel_tasks(next_fetch, commit_task)

    async def _fetch_descriptors(
        self, reader: PartitionReader, linger_s: float, max_wait_s: float
    ) -> FetchResult:
        await asyncio.sleep(linger_s)
        return await reader.fetch_next_or_reset(max_wait_s, self._max_fetch_bytes)

    async def _iterate_descriptors(
        self, fetched: FetchResult
    ) -> AsyncIterator[tuple[ValidatedDescriptors, int]]:
        """Yield the records of each transaction, and the offset that follows them."""
        async for segment in fetched.iterate_segments():
            for part in split_at_updates(await self._validate_segment(segment), segment.next_offset):
                yield part

    async def _validate_segment(self, segment: Segment) -> ValidatedDescriptors:
        store = self._context.settings_store
        if (rejections := await complete_settings(store, segment.parse_records)) is not None:
            return ValidatedDescriptors(rejections=rejections)
        settings = store.current
        return await asyncio.to_thread(
            lambda: validate_descriptors(
                segment.parse_records(), settings.width or 0, settings.distance, settings.describer
            )
        )

    async def _prepare_transaction(
        self, descriptors: ValidatedDescriptors, next_position: LogPosition
    ) -> _Transaction:
        if descriptors.updates:
            read_shards = partial(self._read_shards, descriptors.records[0].offset)
            entries, versions = await fetch_current_rows(descriptors, read_shards)
            width = self._context.settings_store.current.width or 0
            descriptors = await asyncio.to_thread(resolve_updates, descriptors, entries, versions, width)
        active_queries = await self._load_active_queries() if descriptors.ids else []
        return await asyncio.to_thread(self._build_transaction, descriptors, next_position, active_queries)

    async def _read_shards(self, offset: int, request: Payload) -> Payload:
        """Execute `request` on the rows as they are before the record at `offset`, however long it takes."""
        while True:
            try:
                return await self._shard_reader(request, {str(self._partition): offset})
            except TopclassError as error:
                logger.warning("the update at offset %d of %s is waiting: %s", offset, self._topic, error)
                self._record_progress()  # Restarting this worker would not help.
                await asyncio.sleep(_LOOKUP_RETRY_DELAY_S)

    async def _load_active_queries(self) -> list[ActiveQuery]:
        """This runs after the fetch, so a standing query sees every record that was written after it."""
        registry = self._context.registry
        settings = self._context.settings_store.current
        active_queries = []
        await registry.refresh()
        for name, query in list(registry.standing_queries.items()):
            digest = registry.digests[name]
            try:
                model = await self._context.model_cache.load_model(registry.blob_store, digest)
                model.validate_compatibility(settings.width, settings.describer)
                active_queries.append(ActiveQuery(name, query, model))
            except ModelError as error:
                if digest not in self._incompatible_digests:
                    self._incompatible_digests.add(digest)
                    logger.error("the standing query %r matches nothing: %s", name, error)
        return active_queries

    def _build_transaction(
        self,
        descriptors: ValidatedDescriptors,
        next_position: LogPosition,
        active_queries: Sequence[ActiveQuery],
    ) -> _Transaction:
        settings = self._context.settings_store.current
        resume_point = self._resume_point
        writes = build_changelog_writes(
            descriptors, resume_point.shard_positions, self._partition, next_position
        )
        descriptors = descriptors.select_range(resume_point.published_offset)
        if rejections := descriptors.rejections:
            max_bytes = self._context.layout.max_dead_letter_bytes
            writes.append(
                build_dead_letters(rejections, self._topic, self._partition, max_bytes, transactional=True)
            )
        match_count = 0
        if active_queries:
            keys, values = find_matches(descriptors, settings.width or 0, self._partition, active_queries)
            writes.append(PartitionBatches("matches", 0, build_batches(keys, values, transactional=True)))
            match_count = len(keys)
        next_offset = max(next_position.offset, resume_point.published_offset)
        return _Transaction(writes, next_offset, len(descriptors.ids), rejections, match_count)

    async def _commit_transaction(
        self, producer: BatchProducer, transaction: _Transaction, end_offset: int, is_maintenance_due: bool
    ) -> None:
        next_offset = transaction.next_offset
        started_at = time.monotonic()
        try:
            async with asyncio.timeout(_PRODUCER_TIMEOUT_S):
                await producer.commit_transaction(
                    transaction.writes, self._group_id, self._topic, self._partition, next_offset
                )
        finally:
            # Under a quota or on a slow network, a large transaction would time out on every attempt.
            if (elapsed_s := time.monotonic() - started_at) > _TRANSACTION_TIMEOUT_S / 2:
                self._max_fetch_bytes = max(_MIN_FETCH_BYTES, self._max_fetch_bytes // 4)
            elif elapsed_s < _TRANSACTION_TIMEOUT_S / 10:
                self._max_fetch_bytes = min(MAX_FETCH_BYTES, self._max_fetch_bytes * 2)
        self._record_progress()
        metrics = self._context.metrics
        metrics.descriptors.inc(transaction.accepted_count)
        metrics.rejections.labels("descriptors").inc(len(transaction.rejections))
        self._context.rejection_log.report_rejections(transaction.rejections, self._topic, self._partition)
        metrics.matches.inc(transaction.match_count)
        metrics.relay_lag.labels(self._partition).set(max(0, end_offset - next_offset))
        if is_maintenance_due and self._context.layout.should_trim_descriptors:
            with contextlib.suppress(
                *KAFKA_ERRORS
            ):  # A failure costs only disk space until the next attempt.
                await self._trim_descriptors(next_offset)

    async def _trim_descriptors(self, relayed_offset: int) -> None:
        """Delete the records that have been relayed and are older than the retention period."""
        connection = self._context.connection
        cutoff_ms = int(time.time() * 1000) - _RELAYED_RETENTION_MS
        first_recent_offset = await connection.fetch_offset("descriptors", self._partition, cutoff_ms)
        if (
            before_offset := relayed_offset
            if first_recent_offset < 0
            else min(first_recent_offset, relayed_offset)
        ):
            await admin.delete_records(connection, "descriptors", self._partition, before_offset)


def build_changelog_writes(
    descriptors: ValidatedDescriptors,
    shard_positions: Sequence[LogPosition],
    source_partition: int,
    next_position: LogPosition,
) -> list[PartitionBatches]:
    """Return each shard's entries from its position on, followed by the source offset marker."""
    shard_count = len(shard_positions)
    markers = encode_source_position(source_partition, next_position)
    shard_ids = (
        compute_shard_ids(descriptors.ids, shard_count) if shard_count > 1 else np.zeros(len(descriptors.ids))
    )
    writes = []
    for shard_id, position in enumerate(shard_positions):
        if position.offset > next_position.offset:
            continue
        start = bisect_left(descriptors.records, position.offset, key=attrgetter("offset"))
        indices = (start + np.flatnonzero(shard_ids[start:] == shard_id)).tolist()
        keys = [descriptors.records[index].key for index in indices] + list(markers)
        values = [descriptors.entries[index] for index in indices] + list(markers.values())
        writes.append(PartitionBatches("log", shard_id, build_batches(keys, values, transactional=True)))
    return writes
