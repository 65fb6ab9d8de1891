"""Define the records of the changelog (`NAME.log`), in which each partition is a shard.

    key             value
    id              an entry: the float32 vector, then any attributes in MessagePack; a tombstone deletes
    FF "r" N        a source offset marker: all records of descriptors partition N before it precede it here
    FF "e" N        follows that marker: its offset, a space, and the leader epoch of the record before it
    FF "b" random   empty; the partition's first record, which distinguishes it from a recreated partition

No id starts with the byte FF, which UTF-8 never uses.
"""

import secrets
from collections.abc import Iterable, Mapping, Sequence

import msgspec
import numpy as np

from topclass.data.id_hash import hash_ids
from topclass.data.rows import Attributes
from topclass_streams.kafka.errors import CorruptRecordError
from topclass_streams.kafka.partition_reader import LogPosition
from topclass_streams.kafka.record_batch import Record

RESERVED_KEY_PREFIX = b"\xff"
_SOURCE_OFFSET_PREFIX = RESERVED_KEY_PREFIX + b"r"
_SOURCE_EPOCH_PREFIX = RESERVED_KEY_PREFIX + b"e"
_PARTITION_ID_PREFIX = RESERVED_KEY_PREFIX + b"b"
_EMPTY_MSGPACK_MAP = b"\x80"


def compute_shard_ids(ids: Iterable[str], shard_count: int) -> np.ndarray:
    """This is part of the stored format. The hash's highest and lowest bits stay uniform within a shard."""
    return ((hash_ids(ids) >> np.uint64(24)) % np.uint64(shard_count)).astype(np.int64)


def make_partition_id_key() -> bytes:
    return _PARTITION_ID_PREFIX + secrets.token_hex(8).encode()


def is_partition_id_record(record: Record) -> bool:
    return record.key.startswith(_PARTITION_ID_PREFIX)


def encode_source_position(partition: int, position: LogPosition) -> dict[bytes, bytes]:
    """Return the values of the source offset marker and of its leader epoch, by key."""
    return {
        _SOURCE_OFFSET_PREFIX + b"%d" % partition: b"%d" % position.offset,
        _SOURCE_EPOCH_PREFIX + b"%d" % partition: b"%d %d" % position,
    }


def decode_source_position(reserved_values: Mapping[bytes, bytes], partition: int) -> LogPosition | None:
    """Return None without a marker. A marker that version 0.1.0 wrote has no leader epoch."""
    if (offset := reserved_values.get(_SOURCE_OFFSET_PREFIX + b"%d" % partition)) is None:
        return None
    epoch_offset, _, epoch = reserved_values.get(_SOURCE_EPOCH_PREFIX + b"%d" % partition, b"").partition(
        b" "
    )
    return LogPosition(int(offset), int(epoch)) if epoch_offset == offset else LogPosition(int(offset))


def decode_source_offset_markers(reserved_records: Iterable[tuple[bytes, bytes]]) -> dict[str, int]:
    """Return the offset for each descriptors partition, from the keys and values of reserved records."""
    return {
        key.removeprefix(_SOURCE_OFFSET_PREFIX).decode(): int(value)
        for key, value in reserved_records
        if key.startswith(_SOURCE_OFFSET_PREFIX)
    }


def decode_entry_vectors(entries: Sequence[bytes], width: int) -> np.ndarray:
    """Return a float32 array of shape (len(entries), width)."""
    vector_bytes = 4 * width
    contents = bytearray().join([entry[:vector_bytes] for entry in entries])
    if len(contents) < vector_bytes * len(entries):
        raise CorruptRecordError(f"a changelog entry is too short for a vector of width {width}")
    return np.frombuffer(contents, "<f4").reshape(len(entries), width)


def decode_entry_attributes(entries: Sequence[bytes], width: int) -> list[Attributes]:
    vector_bytes = 4 * width
    if max(map(len, entries), default=0) <= vector_bytes:
        return [{}] * len(entries)
    return [msgspec.msgpack.decode(entry[vector_bytes:] or _EMPTY_MSGPACK_MAP) for entry in entries]
