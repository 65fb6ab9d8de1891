"""Reduce consecutive changelog records to their net effect on a shard."""

from dataclasses import dataclass

from topclass.data.rows import Rows
from topclass_streams.kafka.partition_reader import Segment, require_readable
from topclass_streams.messages.changelog import (
    RESERVED_KEY_PREFIX,
    decode_entry_attributes,
    decode_entry_vectors,
    decode_source_offset_markers,
)


@dataclass(frozen=True)
class ChangeSet:
    """The last record of each id wins, so no id is in both `rows` and `deleted_ids`."""

    rows: Rows
    deleted_ids: list[str]
    source_offsets: dict[str, int]
    last_offset: int | None  # This is None if there was no record.


def read_change_set(segment: Segment, width: int) -> ChangeSet:
    records = require_readable(segment.parse_records())
    values_by_key = {record.key: record.value for record in records}
    reserved_keys = [key for key in values_by_key if key >= RESERVED_KEY_PREFIX]
    source_offsets = decode_source_offset_markers([(key, values_by_key.pop(key)) for key in reserved_keys])
    deleted_keys = [key for key, value in values_by_key.items() if value is None]
    for key in deleted_keys:
        del values_by_key[key]
    entries = list(values_by_key.values())
    ids = list(map(bytes.decode, values_by_key))
    return ChangeSet(
        rows=Rows(ids, decode_entry_vectors(entries, width), decode_entry_attributes(entries, width)),
        deleted_ids=list(map(bytes.decode, deleted_keys)),
        source_offsets=source_offsets,
        last_offset=records[-1].offset if records else None,
    )
