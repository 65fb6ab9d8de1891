"""Encode records into batches that fit a broker's default size limit. Every function is thread-safe."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import repeat
from operator import length_hint
from typing import NamedTuple

import numpy as np
from aiokafka.partitioner import murmur2
from aiokafka.producer.message_accumulator import BatchBuilder

from topclass_streams import limits
from topclass_streams.kafka.aiokafka_internals import fill_batch

Headers = list[tuple[str, bytes]]
_BATCH_HEADER_BYTES = 61
_RECORD_OVERHEAD_BYTES = 32
_HEADER_OVERHEAD_BYTES = 10


class PartitionBatches(NamedTuple):
    role: str
    partition: int
    batches: list[BatchBuilder]


def estimate_headers_size(headers: Headers) -> int:
    """Return an upper bound, in bytes."""
    return sum(len(name.encode()) + len(value or b"") + _HEADER_OVERHEAD_BYTES for name, value in headers)


def build_batches(
    keys: Sequence[bytes | None],
    values: Sequence[bytes | None],
    headers: Sequence[Headers] | None = None,
    *,
    transactional: bool = False,
) -> list[BatchBuilder]:
    """Return closed batches of the records, in order. All records get the same timestamp."""
    record_sizes = np.full(len(keys), _RECORD_OVERHEAD_BYTES)
    for column in (keys, values):
        record_sizes += np.fromiter(map(length_hint, column), np.int64, len(keys))  # None counts as 0.
    if headers:
        record_sizes += list(map(estimate_headers_size, headers))
    timestamp_ms = int(time.time() * 1000)
    batches = []
    for span in _split_by_size(record_sizes):
        batch = BatchBuilder(batch_size=2**30, compression_type=0, is_transactional=transactional)
        fill_batch(batch, timestamp_ms, keys[span], values[span], headers[span] if headers else repeat([]))
        batch.close()
        batches.append(batch)
    return batches


def partition_by_key(
    role: str,
    keys: Sequence[bytes],
    values: Sequence[bytes | None],
    partition_count: int,
    *,
    transactional: bool = False,
) -> list[PartitionBatches]:
    """Batch the records for the partitions that Java's default partitioner would choose."""
    if partition_count == 1:
        return [PartitionBatches(role, 0, build_batches(keys, values, transactional=transactional))]
    indices_by_partition = defaultdict(list)
    for index, key in enumerate(keys):
        indices_by_partition[(murmur2(key) & 0x7FFFFFFF) % partition_count].append(index)
    return [
        PartitionBatches(
            role,
            partition,
            build_batches(
                [keys[i] for i in indices], [values[i] for i in indices], transactional=transactional
            ),
        )
        for partition, indices in indices_by_partition.items()
    ]


def _split_by_size(record_sizes: np.ndarray) -> Iterator[slice]:
    cumulative_sizes = np.append(0, record_sizes).cumsum()
    start = 0
    while start < len(record_sizes):
        size_limit = cumulative_sizes[start] + limits.MAX_SENT_BYTES - _BATCH_HEADER_BYTES
        stop = max(start + 1, int(np.searchsorted(cumulative_sizes, size_limit)) - 1)
        yield slice(start, stop)
        start = stop
