"""Build the records of the rejected topic: the original record, with the error and its origin in headers."""

from collections.abc import Sequence
from typing import NamedTuple

from topclass.errors import TopclassError
from topclass_streams.kafka.batch_builder import PartitionBatches, build_batches, estimate_headers_size
from topclass_streams.kafka.record_batch import Record, UnreadableRecord

_HEADROOM_BYTES = 4_096  # This is reserved for the added headers.
_MAX_TRUNCATED_KEY_BYTES = 4_096
_MAX_REASON_LENGTH = 600


class Rejection(NamedTuple):
    record: Record
    error: TopclassError


def build_dead_letters(
    rejections: Sequence[Rejection],
    source_topic: str,
    source_partition: int,
    max_message_bytes: int,
    *,
    transactional: bool = False,
) -> PartitionBatches:
    """Return one record per rejection, in offset order, truncated if it exceeds `max_message_bytes`."""
    keys = []
    values = []
    headers = []
    for record, error in sorted(rejections, key=lambda rejection: rejection.record.offset):
        key = record.key
        value = record.value
        original_headers = list(record.headers)
        added_headers = {
            "code": error.code,
            "reason": str(error)[:_MAX_REASON_LENGTH],
            "topic": source_topic,
            "partition": str(source_partition),
            "offset": str(record.offset),
        }
        size_bytes = len(key or b"") + len(value or b"") + estimate_headers_size(original_headers)
        is_oversized = size_bytes > max_message_bytes - _HEADROOM_BYTES
        if is_oversized:
            key = key and key[:_MAX_TRUNCATED_KEY_BYTES]
            value = value and value[: max_message_bytes // 2]
            original_headers = []
        if is_oversized or type(record) is UnreadableRecord:
            added_headers["truncated"] = "true"
        keys.append(key)
        values.append(value)
        headers.append(
            original_headers + [(name, text.encode(errors="replace")) for name, text in added_headers.items()]
        )
    return PartitionBatches("rejected", 0, build_batches(keys, values, headers, transactional=transactional))
