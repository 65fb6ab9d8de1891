"""Store blobs that exceed one message as chunks in a topic, addressed by their SHA-256 digest.

A chunk's key is `DIGEST:INDEX`, from index 0. A blob is complete when its chunks hash to the digest.
"""

import asyncio
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from topclass import limits as core_limits
from topclass.errors import NotFoundError
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.batch_builder import PartitionBatches, build_batches
from topclass_streams.kafka.batch_producer import BatchProducer
from topclass_streams.kafka.connection import EARLIEST, Connection
from topclass_streams.kafka.partition_reader import PartitionReader
from topclass_streams.kafka.record_batch import Record
from topclass_streams.messages.chunking import DIGEST_PATTERN, split_into_chunks

_CHUNK_KEY_PATTERN = re.compile(rf"(?P<digest>{DIGEST_PATTERN.pattern}):(?P<index>\d{{1,6}})".encode())


class _ChunkLocation(NamedTuple):
    partition: int
    offset: int


async def write_blob(producer: BatchProducer, role: str, contents: bytes) -> str:
    """Write `contents` to the topic with this role, and return its digest."""
    digest = hashlib.sha256(contents).hexdigest()
    chunks = split_into_chunks(contents)
    keys = [f"{digest}:{index}".encode() for index in range(len(chunks))]
    await producer.write_batches([PartitionBatches(role, 0, build_batches(keys, chunks))])
    return digest


class BlobStore:
    """Reads the blobs in one topic. It keeps the chunks' offsets in memory, not their contents.

    `on_other_record` is called with each record that is not a chunk.
    """

    def __init__(
        self, address: CollectionAddress, role: str, on_other_record: Callable[[Record], None] | None = None
    ) -> None:
        self._address = address
        self._role = role
        self._on_other_record = on_other_record
        self._readers: list[PartitionReader] = []
        self._chunk_locations: dict[str, dict[int, _ChunkLocation]] = defaultdict(dict)
        self._refresh_lock = asyncio.Lock()

    async def close(self) -> None:
        for reader in self._readers:
            await reader.close()

    async def refresh(self) -> None:
        """Read the records that were appended since the last call."""
        async with self._refresh_lock:
            if not self._readers:
                async with Connection(self._address) as connection:
                    partitions = range(await connection.fetch_partition_count(self._role))
                self._readers = [PartitionReader(self._address, self._role, index) for index in partitions]
            for reader in self._readers:
                async for record in reader.read_to_end():
                    if (match := _CHUNK_KEY_PATTERN.fullmatch(record.key or b"")) and record.value:
                        locations = self._chunk_locations[match["digest"].decode()]
                        locations[int(match["index"])] = _ChunkLocation(reader.partition, record.offset)
                    elif self._on_other_record:
                        self._on_other_record(record)

    async def read_blob(self, digest: str) -> bytes:
        """Return the blob with this digest. A missing or expired chunk raises NotFoundError."""
        await self.refresh()
        locations = self._chunk_locations.get(digest, {})
        chunks: list[bytes] = []
        hasher = hashlib.sha256()
        size_bytes = 0
        while len(chunks) in locations:
            partition, offset = locations[len(chunks)]
            reader = self._readers[partition]
            if offset < await reader.fetch_offset(EARLIEST):
                break
            segment = await anext((await reader.fetch_at(offset)).iterate_segments())
            chunks.append(b"".join(record.value or b"" for record in segment.parse_records()[:1]))
            size_bytes += len(chunks[-1])
            core_limits.require_at_most(
                "the model's size in bytes", size_bytes, core_limits.MAX_MODEL_BYTES, "train a smaller one"
            )
            hasher.update(chunks[-1])
            if hasher.hexdigest() == digest:
                return b"".join(chunks)
        raise NotFoundError(
            f"{self._address.get_topic(self._role)} has no complete contents with the hash {digest}; "
            "send all their chunks, which expire after a day, or register the model"
        )
