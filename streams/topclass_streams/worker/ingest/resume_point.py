"""Find where a relay must resume, from the source offset markers near the end of each changelog partition.

The markers are committed with the entries, and never expire. The relay's group offset does expire, and it
would not go back if a changelog partition lost its last records.
"""

import asyncio
import logging
import math
from dataclasses import dataclass

from topclass_streams.kafka.connection import EARLIEST
from topclass_streams.kafka.partition_reader import MAX_FETCH_BYTES, FetchResult, LogPosition, PartitionReader
from topclass_streams.messages.changelog import RESERVED_KEY_PREFIX, decode_source_position

logger = logging.getLogger(__name__)
_FIRST_WINDOW_OFFSETS = 8
_WINDOW_GROWTH = 8
_MAX_WINDOW_OFFSETS = 50_000  # An older marker belongs to an idle relay, whose group offset is as good.
_FETCH_WAIT_S = 0.5


@dataclass(frozen=True)
class ResumePoint:
    """Offsets in one descriptors partition. They differ only if a changelog partition has lost records."""

    shard_positions: list[LogPosition]  # Each shard has the descriptors before its position.

    @property
    def published_offset(self) -> int:
        """The matches and dead letters of the descriptors before this have been written."""
        return max(self.shard_positions).offset

    @classmethod
    def at_offset(cls, offset: int, shard_count: int) -> ResumePoint:
        return cls([LogPosition(offset)] * shard_count)


async def find_resume_point(
    source: PartitionReader, shard_count: int, group_offset: int | None
) -> ResumePoint:
    """Read the markers of the descriptors partition of `source`, whose previous relay must be fenced."""
    source_partition = source.partition
    async with PartitionReader(source.connection.address, "log") as reader:
        if group_offset is None:
            default = await _find_last_marker(reader, source_partition, math.inf) or LogPosition(0)
        else:
            default = LogPosition(group_offset)
        positions = []
        for shard_id in range(shard_count):
            reader.partition = shard_id
            positions.append(
                await _find_last_marker(reader, source_partition, _MAX_WINDOW_OFFSETS) or default
            )
    valid_positions = {position: await _validate_position(source, position) for position in set(positions)}
    return ResumePoint([valid_positions[position] for position in positions])


async def _validate_position(source: PartitionReader, position: LogPosition) -> LogPosition:
    """Return `position` or, if the descriptors there were lost, the position at which new ones begin."""
    if position.offset == 0:
        return LogPosition(await source.fetch_offset(EARLIEST))
    source.log_position = position
    fetched = await source.fetch_next_or_reset(max_bytes=1)
    if fetched.start_offset != position.offset:
        log_lost_offset(source.topic, position.offset, fetched.start_offset)
    return fetched.get_position(fetched.start_offset)


def log_lost_offset(topic: str, lost_offset: int, next_offset: int) -> None:
    logger.error(
        "offset %d is no longer in %s, so records may be lost; continuing from offset %d",
        lost_offset,
        topic,
        next_offset,
    )


async def _find_last_marker(
    reader: PartitionReader, source_partition: int, max_window: float
) -> LogPosition | None:
    """Search ever larger windows that end at the high watermark, which other relays' commits soon reach."""
    start_offset = await reader.fetch_offset(EARLIEST)
    end_offset = await reader.fetch_high_watermark()
    window = _FIRST_WINDOW_OFFSETS
    while window <= max_window:
        reserved_values: dict[bytes, bytes] = {}
        reader.position = max(start_offset, end_offset - window)
        while reader.position < end_offset:
            fetched = await reader.fetch_next(_FETCH_WAIT_S, MAX_FETCH_BYTES)
            reserved_values |= await asyncio.to_thread(_read_reserved_values, fetched)
        position = decode_source_position(reserved_values, source_partition)
        if position is not None or end_offset - window <= start_offset:
            return position
        window *= _WINDOW_GROWTH
    return None


def _read_reserved_values(fetched: FetchResult) -> dict[bytes, bytes]:
    return {
        record.key: record.value for record in fetched.parse_records() if record.key >= RESERVED_KEY_PREFIX
    }
