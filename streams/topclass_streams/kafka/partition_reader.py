"""Read one partition from its leader. Every fetch in topclass goes through `PartitionReader.fetch_at`.

This uses aiokafka's protocol classes instead of its consumer, which decompresses without a limit and fails
on a header name that is not UTF-8. A fetch stays encoded until its records are needed, in any thread.

Leader epochs are used as in KIP-320: a fetch names the leader's epoch, so that a stale leader refuses it, and
after an election the reader checks that the records it last read are still in the log. That does
not help if the reader is as stale as the leader, so whatever needs the present end first confirms the leader.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from aiokafka import TopicPartition
from aiokafka.protocol.fetch import FetchRequest_v10

from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.cluster_view import PartitionState
from topclass_streams.kafka.connection import (
    EARLIEST,
    LATEST,
    Connection,
    IsolationLevel,
    get_isolation_level,
)
from topclass_streams.kafka.errors import CorruptRecordError, LogTruncatedError, OffsetOutOfRangeError
from topclass_streams.kafka.protocol import (
    CONSUMER_REPLICA_ID,
    NO_EPOCH,
    FixedVersionRequest,
    OffsetForLeaderEpochRequestV3,
)
from topclass_streams.kafka.record_batch import (
    Record,
    RecordBatch,
    UnreadableRecord,
    decompress_batch,
    parse_batch,
    split_batches,
)
from topclass_streams.kafka.retry import run_with_retries

MAX_FETCH_BYTES = 8 * 2**20
_MAX_SEGMENT_RECORDS = 50_000
_MAX_INLINE_RECORDS = 1_000  # Fewer uncompressed records than this are checked on the event loop.
_LONG_POLL_S = 5.0
_FETCH_PAUSE_S = 0.001


class LogPosition(NamedTuple):
    offset: int  # The next offset to read.
    leader_epoch: int = NO_EPOCH  # That of the batch before `offset`, if it is known.


class Segment(NamedTuple):
    """Consecutive records that fit in memory once decompressed. Reading continues at `next_offset`."""

    items: list[RecordBatch | Record]
    start_offset: int
    next_offset: int

    def parse_records(self) -> list[Record]:
        """Return the records, some of which may be an `UnreadableRecord`."""
        records: list[Record] = []
        for item in self.items:
            records += parse_batch(item) if type(item) is RecordBatch else [item]
        if records and records[0].offset < self.start_offset:
            return [record for record in records if record.offset >= self.start_offset]
        return records


def require_readable(records: Sequence[Record]) -> Sequence[Record]:
    """Return `records`, or raise CorruptRecordError. Use it for topics in which no record may be skipped."""
    if UnreadableRecord in map(type, records):
        raise CorruptRecordError(next(record.error for record in records if type(record) is UnreadableRecord))
    return records


@dataclass(frozen=True)
class FetchResult:
    """The batches from `start_offset` up to `next_offset`. Transactions and compaction leave offset gaps."""

    start_offset: int
    next_offset: int
    end_offset: int  # The end of the partition at the time of the fetch.
    batches: list[RecordBatch]  # Control batches and aborted transactions are excluded.
    start_epoch: int = NO_EPOCH  # The leader epoch before `start_offset`.
    all_batches: list[RecordBatch] = field(default_factory=list)

    def get_position(self, offset: int) -> LogPosition:
        """Return the position of an offset from `start_offset` to `next_offset`."""
        if offset > self.start_offset:
            for batch in reversed(self.all_batches):
                if batch.base_offset < offset:
                    return LogPosition(offset, batch.leader_epoch if batch.version == 2 else NO_EPOCH)
        return LogPosition(offset, self.start_epoch)

    @property
    def is_at_end(self) -> bool:
        return self.next_offset >= self.end_offset

    def to_segment(self) -> Segment:
        """Decompress everything at once, which is safe only for topics that topclass alone writes."""
        items = [item for batch in self.batches for item, _ in decompress_batch(batch)]
        return Segment(items, self.start_offset, self.next_offset)

    def parse_records(self) -> Sequence[Record]:
        return require_readable(self.to_segment().parse_records())

    async def iterate_segments(self) -> AsyncIterator[Segment]:
        """Yield at least one segment, in bounded memory whoever wrote the batches."""
        segments = self._split_into_segments()
        record_count = sum(batch.record_count for batch in self.batches)
        is_small = record_count < _MAX_INLINE_RECORDS and not any(batch.codec for batch in self.batches)
        next_offset = None
        while next_offset != self.next_offset:
            segment = next(segments) if is_small else await asyncio.to_thread(next, segments)
            next_offset = segment.next_offset
            yield segment

    def _split_into_segments(self) -> Iterator[Segment]:
        items: list[RecordBatch | Record] = []
        record_count = 0
        segment_bytes = 0
        for batch in self.batches:
            for item, size_bytes in decompress_batch(batch):
                if segment_bytes >= MAX_FETCH_BYTES or record_count >= _MAX_SEGMENT_RECORDS:
                    item_offset = item.base_offset if isinstance(item, RecordBatch) else item.offset
                    if item_offset > self.start_offset:
                        yield Segment(items, self.start_offset, item_offset)
                    items = []
                    record_count = 0
                    segment_bytes = 0
                items.append(item)
                record_count += item.record_count if isinstance(item, RecordBatch) else 1
                segment_bytes += size_bytes
        yield Segment(items, self.start_offset, self.next_offset)


class _AbortedTransaction(NamedTuple):
    first_offset: int
    producer_id: int


def _drop_aborted_batches(
    batches: list[RecordBatch], aborted: list[_AbortedTransaction]
) -> Iterator[RecordBatch]:
    upcoming = sorted(aborted, reverse=True)
    aborted_producer_ids = set()
    for batch in batches:
        while upcoming and upcoming[-1].first_offset < batch.next_offset:
            aborted_producer_ids.add(upcoming.pop().producer_id)
        if batch.is_control:
            aborted_producer_ids.discard(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborted_producer_ids):
            yield batch


class PartitionReader:
    """Reads one partition over its own connection. `position` is the next offset to read."""

    def __init__(self, address: CollectionAddress, role: str, partition: int = 0) -> None:
        self.connection = Connection(address)
        self.topic = address.get_topic(role)
        self.partition = partition
        self.log_position = LogPosition(0)
        self._role = role
        self._verified_fetch: tuple[int, int, LogPosition] | None = None  # Partition, leader epoch, position.

    @property
    def position(self) -> int:
        return self.log_position.offset

    @position.setter
    def position(self, offset: int) -> None:
        self.log_position = LogPosition(offset)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.connection.close()

    async def fetch_offset(self, timestamp_ms: int = LATEST) -> int:
        return await self.connection.fetch_offset(self._role, self.partition, timestamp_ms)

    async def seek(self, timestamp_ms: int = LATEST) -> None:
        self.position = await self.fetch_offset(timestamp_ms)

    async def fetch_high_watermark(self) -> int:
        return await self.connection.fetch_offset(
            self._role, self.partition, LATEST, IsolationLevel.READ_UNCOMMITTED
        )

    async def fetch_at(
        self, offset: int, max_bytes: int = 1, max_wait_s: float = 0.0, *, leader_epoch: int = NO_EPOCH
    ) -> FetchResult:
        """Fetch at least one batch, if there is one, without changing the position.

        Raises:
            OffsetOutOfRangeError: `offset` is outside the partition.
            LogTruncatedError: The partition no longer has a record of `leader_epoch` just before `offset`.
        """
        position = LogPosition(offset, leader_epoch)
        leader = await self.connection.find_leader(TopicPartition(self.topic, self.partition), leader_epoch)
        if self._verified_fetch != (self.partition, leader.leader_epoch, position):
            await self._verify_position(position, leader)
        isolation_level = get_isolation_level(self._role)
        # From version 11 a follower answers too, with a lagging high watermark.
        request = FixedVersionRequest(
            FetchRequest_v10(
                replica_id=CONSUMER_REPLICA_ID,
                max_wait_time=int(max_wait_s * 1000),
                min_bytes=1,
                max_bytes=max_bytes,
                isolation_level=isolation_level,
                session_id=0,
                session_epoch=-1,
                topics=[(self.topic, [(self.partition, leader.leader_epoch, offset, -1, max_bytes)])],
                forgotten_topics_data=[],
            )
        )
        response = None
        while (
            response is None or not response.topics
        ):  # A client that exceeds its quota gets an empty response.
            response = await self.connection.send_to_broker(leader.leader_id, self.topic, request)
        ((_, (partition_response,)),) = response.topics
        _, _, high_watermark, last_stable_offset, _, aborted_pairs, contents = partition_response
        aborted = [
            _AbortedTransaction(first_offset, producer_id)
            for producer_id, first_offset in aborted_pairs or ()
        ]
        batches = split_batches(contents or b"")
        fetched = FetchResult(
            start_offset=offset,
            next_offset=max((batch.next_offset for batch in batches), default=offset),
            end_offset=last_stable_offset
            if isolation_level is IsolationLevel.READ_COMMITTED
            else high_watermark,
            batches=list(_drop_aborted_batches(batches, aborted)),
            start_epoch=leader_epoch,
            all_batches=batches,
        )
        self._verified_fetch = (
            self.partition,
            leader.leader_epoch,
            fetched.get_position(fetched.next_offset),
        )
        return fetched

    async def _verify_position(self, position: LogPosition, leader: PartitionState) -> None:
        if NO_EPOCH < leader.leader_epoch < position.leader_epoch:  # The topic was recreated or restored.
            raise LogTruncatedError(0)
        if leader.leader_epoch <= max(position.leader_epoch, 0):
            return
        # A new leader's high watermark may be lower than its predecessor's. Until it is not, this fails.
        await self.fetch_offset()
        if position.leader_epoch == NO_EPOCH:
            return
        topics = [(self.topic, [(self.partition, leader.leader_epoch, position.leader_epoch)])]
        request = FixedVersionRequest(OffsetForLeaderEpochRequestV3(CONSUMER_REPLICA_ID, topics))
        response = await self.connection.send_to_broker(
            leader.leader_id, self.topic, request, error_code_index=0
        )
        ((_, ((_, _, found_epoch, end_offset),)),) = response.topics
        if end_offset >= 0 and (end_offset < position.offset or found_epoch < position.leader_epoch):
            raise LogTruncatedError(min(end_offset, position.offset))

    async def fetch_next(self, max_wait_s: float = 0.0, max_bytes: int = MAX_FETCH_BYTES) -> FetchResult:
        offset, leader_epoch = self.log_position
        fetched = await self.fetch_at(offset, max_bytes, max_wait_s, leader_epoch=leader_epoch)
        self.log_position = fetched.get_position(fetched.next_offset)
        return fetched

    async def fetch_next_or_reset(
        self, max_wait_s: float = 0.0, max_bytes: int = MAX_FETCH_BYTES
    ) -> FetchResult:
        """Like `fetch_next`, but go back to where the partition was truncated, or else to its start."""
        try:
            return await self.fetch_next(max_wait_s, max_bytes)
        except OffsetOutOfRangeError as error:
            truncation_offset = error.offset if isinstance(error, LogTruncatedError) else 0
            self.position = max(truncation_offset, await self.fetch_offset(EARLIEST))
            return await self.fetch_next(max_wait_s, max_bytes)

    async def read_to_end(self) -> AsyncIterator[Record]:
        """Yield the records from the position to the partition's present end, with every acknowledged one."""
        await self.connection.confirm_leader(TopicPartition(self.topic, self.partition))
        end_offset = None
        while end_offset is None or self.position < end_offset:
            fetched = await self.fetch_next_or_reset()
            end_offset = min(fetched.end_offset, end_offset or fetched.end_offset)
            async for record in self._iterate_records(fetched):
                yield record

    async def consume_records(self, max_bytes: int = MAX_FETCH_BYTES) -> AsyncIterator[Record]:
        """Yield every record from the position on, retrying through any outage."""
        while True:
            fetched = await run_with_retries(
                lambda: self.fetch_next_or_reset(_LONG_POLL_S, max_bytes), f"read {self.topic}"
            )
            with contextlib.suppress(CorruptRecordError):  # The batch is fetched again.
                async for record in self._iterate_records(fetched):
                    yield record
            if fetched.is_at_end:
                # Let the records' handlers run first, since a fetch takes the GIL and a core of the broker.
                await asyncio.sleep(_FETCH_PAUSE_S)

    async def _iterate_records(self, fetched: FetchResult) -> AsyncIterator[Record]:
        """The position passes a record only after it is yielded, so an error or cancellation loses none."""
        self.log_position = fetched.get_position(fetched.start_offset)
        async for segment in fetched.iterate_segments():
            for record in segment.parse_records():
                yield record
            self.log_position = fetched.get_position(segment.next_offset)
