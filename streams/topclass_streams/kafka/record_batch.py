"""Decode Kafka's record batches in bounded memory, whoever wrote them.

aiokafka's compiled parser reads the usual batch. But it decompresses without a limit, and fails on a whole
batch if one header name is not UTF-8, and brokers accept both. Such batches are parsed here as a stream, and
whatever still cannot be decoded is returned as an `UnreadableRecord` at its offset.
"""

import contextlib
import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any, NamedTuple

from aiokafka.codec import snappy_decode
from aiokafka.record.default_records import DefaultRecord, DefaultRecordBase, DefaultRecordBatch
from fastcrc.crc32 import iscsi as crc32c  # It is twenty times as fast as aiokafka's.
from xxhash import xxh3_64_intdigest

from topclass.errors import InputError, LimitError
from topclass_streams import limits
from topclass_streams.kafka.errors import CorruptRecordError

# aiokafka's DefaultRecord and UnreadableRecord both have offset, timestamp, key, value and headers.
Record = Any
_FORMAT = DefaultRecordBase
_HEADER = _FORMAT.HEADER_STRUCT
_LENGTH_PREFIX = struct.Struct(">qi")  # Every format version starts with the offset and the remaining length.
_STREAMING_CODECS = {_FORMAT.CODEC_GZIP: "gzip", _FORMAT.CODEC_LZ4: "lz4", _FORMAT.CODEC_ZSTD: "zstd"}
_MAX_BUFFER_BYTES = 2 * 2**20
_MAX_VARINT_BYTES = 10
_MAX_HEADER_COUNT = 1_000  # Per streamed record. Headers are needed only for a dead letter.
_corrupt_batch_hashes: set[int] = set()


@dataclass(frozen=True)
class UnreadableRecord:
    """An oversized record, with a prefix as `value`, or the rest of a batch, with that batch as `value`."""

    offset: int
    timestamp: int
    key: bytes | None
    value: bytes
    error: InputError
    headers: list[tuple[str, bytes | None]] = field(default_factory=list)


class RecordBatch(NamedTuple):
    """The fields of a batch header, in Kafka's order, followed by the bytes of the whole batch."""

    base_offset: int
    length: int
    leader_epoch: int
    version: int
    crc: int
    attributes: int
    last_offset_delta: int
    first_timestamp: int
    max_timestamp: int
    producer_id: int
    producer_epoch: int
    base_sequence: int
    record_count: int
    contents: memoryview

    @property
    def next_offset(self) -> int:
        return self.base_offset + (self.last_offset_delta if self.version == 2 else 0) + 1

    @property
    def codec(self) -> int:
        return self.attributes & _FORMAT.CODEC_MASK

    @property
    def is_control(self) -> bool:
        return self.version == 2 and bool(self.attributes & _FORMAT.CONTROL_MASK)

    @property
    def is_transactional(self) -> bool:
        return self.version == 2 and bool(self.attributes & _FORMAT.TRANSACTIONAL_MASK)


def split_batches(contents: bytes | memoryview) -> list[RecordBatch]:
    """Return the complete batches in a fetch, which may end with a partial one."""
    batches = []
    remainder = memoryview(contents)
    while len(remainder) >= _LENGTH_PREFIX.size:
        _, length = _LENGTH_PREFIX.unpack_from(remainder)
        size_bytes = _LENGTH_PREFIX.size + length
        if length <= 0 or size_bytes > len(remainder):
            break
        batch_bytes = remainder[:size_bytes]
        header_fields = _HEADER.unpack(bytes(batch_bytes[: _HEADER.size]).ljust(_HEADER.size))
        batches.append(RecordBatch._make((*header_fields, batch_bytes)))
        remainder = remainder[size_bytes:]
    return batches


def decompress_batch(batch: RecordBatch) -> Iterator[tuple[RecordBatch | Record, int]]:
    """Yield the uncompressed batch or, if that is large, its records, each with its size in bytes.

    Raises:
        CorruptRecordError: The checksum is wrong, which the next fetch may cure. If the same corrupt bytes
            arrive again, they are yielded as an `UnreadableRecord`.
    """
    if batch.version != 2:
        yield _mark_unreadable(
            batch, f"it has version {batch.version} of Kafka's format, from before Kafka 0.11"
        )
    elif crc32c(batch.contents[_FORMAT.ATTRIBUTES_OFFSET :]) != batch.crc:
        if (batch_hash := xxh3_64_intdigest(batch.contents)) not in _corrupt_batch_hashes:
            _corrupt_batch_hashes.add(batch_hash)
            raise CorruptRecordError(f"at offset {batch.base_offset}")
        yield _mark_unreadable(batch, "its checksum is wrong")
    elif uncompressed := _decompress_if_small(batch):
        yield uncompressed, len(uncompressed.contents)
    else:
        yield from _stream_records(batch)


def parse_batch(batch: RecordBatch) -> list[Record]:
    """Return the records of an uncompressed batch."""
    with contextlib.suppress(Exception):  # The streaming parser recovers what it can.
        return list(DefaultRecordBatch(batch.contents))
    return [record for record, _ in _stream_records(batch)]


def _decompress_if_small(batch: RecordBatch) -> RecordBatch | None:
    if not batch.codec:
        return batch
    with contextlib.suppress(Exception), _open_body(batch) as stream:  # The streaming parser reports errors.
        if len(body := stream.read(_MAX_BUFFER_BYTES)) < _MAX_BUFFER_BYTES:
            length = _HEADER.size - _LENGTH_PREFIX.size + len(body)
            header = batch._replace(length=length, attributes=batch.attributes & ~_FORMAT.CODEC_MASK)
            return header._replace(contents=memoryview(_HEADER.pack(*header[:-1]) + body))
    return None


def _stream_records(batch: RecordBatch) -> Iterator[tuple[Record, int]]:
    next_offset = batch.base_offset
    try:
        with _open_body(batch) as stream:
            for _ in range(batch.record_count):
                record, size_bytes = _read_record(batch, stream)
                if not next_offset <= record.offset < batch.next_offset:
                    raise ValueError("its offsets are out of order")
                yield record, size_bytes
                next_offset = record.offset + 1
    except Exception as cause:  # Each codec raises its own exception class.
        yield _mark_unreadable(batch, cause, next_offset)


def _mark_unreadable(
    batch: RecordBatch, cause: object, first_offset: int | None = None
) -> tuple[UnreadableRecord, int]:
    last_offset = batch.next_offset - 1
    error = InputError(
        f"the batch of records from offset {first_offset or batch.base_offset} to {last_offset} "
        f"cannot be read ({cause!s:.200}); send them again"
    )
    return UnreadableRecord(
        last_offset, batch.max_timestamp, None, bytes(batch.contents), error
    ), batch.length


def _open_body(batch: RecordBatch) -> IO[bytes]:
    body = batch.contents[_HEADER.size :]
    if batch.codec == _FORMAT.CODEC_NONE:
        return io.BytesIO(body)
    if batch.codec == _FORMAT.CODEC_SNAPPY:  # Snappy's compression ratio is at most 22.
        return io.BytesIO(snappy_decode(body))
    import pyarrow  # Unlike aiokafka's codecs, its codecs decompress incrementally.

    codec = _STREAMING_CODECS[batch.codec]
    return io.BufferedReader(pyarrow.CompressedInputStream(pyarrow.BufferReader(body), codec))


def _read_record(batch: RecordBatch, stream: IO[bytes]) -> tuple[Record, int]:
    """Return the next record, and the number of its bytes that were kept."""
    size_bytes = _read_varint(stream)
    kept_bytes = size_bytes if size_bytes <= limits.MAX_DECOMPRESSED_BYTES else limits.MAX_SENT_BYTES
    fields = io.BytesIO(_read_exactly(stream, kept_bytes))
    for remaining_bytes in range(size_bytes - kept_bytes, 0, -_MAX_BUFFER_BYTES):
        _read_exactly(stream, min(remaining_bytes, _MAX_BUFFER_BYTES))
    fields.seek(1)  # Skip the record's attributes, which Kafka does not use.
    timestamp = batch.first_timestamp + _read_varint(fields)
    offset = batch.base_offset + _read_varint(fields)
    if uses_append_time := bool(batch.attributes & _FORMAT.TIMESTAMP_TYPE_MASK):
        timestamp = batch.max_timestamp
    key = _read_nullable_bytes(fields)
    if kept_bytes < size_bytes:
        error = LimitError(
            f"the record's size in bytes is {size_bytes:,}, over the limit of "
            f"{limits.MAX_RECEIVED_BYTES:,}; send less"
        )
        value = _read_nullable_bytes(fields) if fields.tell() < kept_bytes - _MAX_VARINT_BYTES else None
        return UnreadableRecord(offset, timestamp, key, value or b"", error), kept_bytes
    value = _read_nullable_bytes(fields)
    # Invalid UTF-8 in a header name is replaced, as in Java's client.
    headers = [
        ((_read_nullable_bytes(fields) or b"").decode(errors="replace"), _read_nullable_bytes(fields))
        for _ in range(min(_read_varint(fields), _MAX_HEADER_COUNT))
    ]
    return DefaultRecord(offset, timestamp, int(uses_append_time), key, value, headers), size_bytes


def _read_nullable_bytes(stream: IO[bytes]) -> bytes | None:
    return None if (size_bytes := _read_varint(stream)) < 0 else stream.read(size_bytes)


def _read_varint(stream: IO[bytes]) -> int:
    zigzag = 0
    for shift in range(0, 7 * _MAX_VARINT_BYTES, 7):
        (byte,) = _read_exactly(stream, 1)
        zigzag |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (zigzag >> 1) ^ -(zigzag & 1)
    raise ValueError(f"a varint is longer than {_MAX_VARINT_BYTES} bytes")


def _read_exactly(stream: IO[bytes], size_bytes: int) -> bytes:
    if size_bytes < 0 or len(contents := stream.read(size_bytes)) < size_bytes:
        raise EOFError("it ends inside a record")
    return contents
