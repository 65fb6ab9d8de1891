"""Count and list the records of the rejected topic.

Transaction markers and aborted records take offsets too, so counting requires reading. The count up to an
offset is stored as a checkpoint, from which any later reader continues.
"""

import contextlib
import time
from collections import deque
from datetime import UTC, datetime

from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.checkpoint import Checkpoint, commit_checkpoint, fetch_checkpoint
from topclass_streams.kafka.connection import EARLIEST, Connection
from topclass_streams.kafka.errors import KAFKA_ERRORS, PERMANENT_ERRORS
from topclass_streams.kafka.partition_reader import PartitionReader
from topclass_streams.kafka.record_batch import Record
from topclass_streams.messages.serialization import Payload

_MAX_COUNT_DURATION_S = 2.0
_MAX_PREVIEW_BYTES = 200


async def count_rejections(connection: Connection, group_id: str) -> int | None:
    """Return the number of rejected records, or None if Kafka's ACLs deny reading them.

    After `_MAX_COUNT_DURATION_S`, each unread offset counts as a record, and the next call continues.
    """
    try:
        end_offset = await connection.fetch_offset("rejected", 0)
        if end_offset == 0:
            return 0
        checkpoint = await fetch_checkpoint(connection, group_id, "rejected") or Checkpoint(0, "0")
        count = int(checkpoint.metadata or 0)
        if checkpoint.offset == end_offset:
            return count
        deadline = time.monotonic() + _MAX_COUNT_DURATION_S
        async with PartitionReader(connection.address, "rejected") as reader:
            reader.position = checkpoint.offset
            while True:
                fetched = await reader.fetch_next_or_reset()
                count += sum(batch.record_count for batch in fetched.batches)
                if fetched.is_at_end or time.monotonic() > deadline:
                    break
    except PERMANENT_ERRORS:
        return None
    with contextlib.suppress(*KAFKA_ERRORS):  # A failure only makes the next call read the records again.
        await commit_checkpoint(connection, group_id, "rejected", Checkpoint(fetched.next_offset, str(count)))
    return count + max(0, fetched.end_offset - fetched.next_offset)


async def read_rejections(address: CollectionAddress, max_count: int) -> list[Payload]:
    """Return the last `max_count` rejections, oldest first, without reading the whole topic."""
    async with PartitionReader(address, "rejected") as reader:
        earliest_offset = await reader.fetch_offset(EARLIEST)
        end_offset = await reader.fetch_offset()
        window = 2 * max_count  # A transaction of one record takes two offsets.
        while True:
            start_offset = max(earliest_offset, end_offset - window)
            reader.position = start_offset
            rejections: deque[Payload] = deque(maxlen=max_count)
            async for record in reader.read_to_end():
                rejections.append(_summarize_dead_letter(record))
            if len(rejections) == max_count or start_offset == earliest_offset:
                return list(rejections)
            window *= 4


def _summarize_dead_letter(record: Record) -> Payload:
    # The added headers follow the original ones, so they win if the names are equal.
    headers = {name: _decode_text(value) for name, value in record.headers}
    partition, offset = (headers.get(name) or "" for name in ("partition", "offset"))
    return {
        "time": datetime.fromtimestamp(record.timestamp / 1000, UTC).isoformat(timespec="seconds"),
        "topic": headers.get("topic"),
        "partition": int(partition) if partition.isdecimal() else None,
        "offset": int(offset) if offset.isdecimal() else None,
        "key": _decode_text(record.key),
        "code": headers.get("code"),
        "reason": headers.get("reason"),
        "value": _decode_text(record.value and record.value[:_MAX_PREVIEW_BYTES]),
    }


def _decode_text(contents: bytes | None) -> str | None:
    return None if contents is None else contents.decode(errors="backslashreplace")
