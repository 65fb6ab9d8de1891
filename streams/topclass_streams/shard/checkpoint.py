"""Define a shard's position in the changelog, and verify a stored position against Kafka."""

import time
from typing import NamedTuple

import msgspec

from topclass_streams.kafka.errors import LogTruncatedError, OffsetOutOfRangeError
from topclass_streams.kafka.partition_reader import PartitionReader
from topclass_streams.kafka.protocol import NO_EPOCH


class RecordPosition(NamedTuple):
    offset: int
    timestamp_ms: int


class ShardCheckpoint(msgspec.Struct):
    """The position that is stored atomically with a shard's rows. The encoded names are a stored format."""

    epoch: str = ""
    partition_id: str = msgspec.field(default="", name="birth")
    offset: int = 0  # This is the next changelog offset to read.
    leader_epoch: int = NO_EPOCH  # This is that of the batch before `offset`.
    last_record: RecordPosition | None = msgspec.field(default=None, name="last")
    # The shard includes all descriptors before these offsets, by partition of the descriptors topic.
    source_offsets: dict[str, int] = msgspec.field(default_factory=dict, name="relayed")
    # Every unread tombstone was written after this Unix time, so its retention period starts later.
    caught_up_at: float = msgspec.field(default=0.0, name="safe_at")

    def may_have_missed_tombstones(self, retention_s: float, end_offset: int) -> bool:
        return end_offset > self.offset and time.time() - self.caught_up_at > retention_s


async def find_divergence(
    checkpoint: ShardCheckpoint, reader: PartitionReader, epoch: str, partition_id: str
) -> str | None:
    """Return the reason that `checkpoint` does not belong to this changelog partition, or None if it does."""
    if (checkpoint.epoch, checkpoint.partition_id) != (epoch, partition_id):
        return "the topic was recreated"
    try:
        await reader.fetch_at(checkpoint.offset, leader_epoch=checkpoint.leader_epoch)
        # Leader epochs can repeat on a broker that was restored from a backup, and old checkpoints have none.
        if expected := checkpoint.last_record:
            for batch in (await reader.fetch_at(expected.offset)).all_batches[:1]:
                is_rewritten = batch.is_control or batch.max_timestamp != expected.timestamp_ms
                if batch.base_offset <= expected.offset and batch.record_count and is_rewritten:
                    return f"the changelog was truncated and rewritten at offset {expected.offset}"
    except LogTruncatedError as error:
        return f"the changelog was truncated at offset {error.offset}"
    except OffsetOutOfRangeError:
        if checkpoint.offset > await reader.fetch_offset():
            return f"its offset {checkpoint.offset} is beyond the end of the changelog"
    return None
