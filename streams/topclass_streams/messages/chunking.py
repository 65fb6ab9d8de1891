"""Split a message that exceeds Kafka's size limit into chunks, and reassemble them in any order."""

import re
from collections.abc import Hashable

from cachetools import FIFOCache

from topclass_streams import limits

DIGEST_PATTERN = re.compile(r"[0-9a-f]{64}")  # The SHA-256 digest that identifies a chunked blob.
_MAX_INCOMPLETE_MESSAGES = 64


def split_into_chunks(contents: bytes) -> list[bytes]:
    starts = range(0, len(contents), limits.CHUNK_BYTES)
    return [contents[start : start + limits.CHUNK_BYTES] for start in starts]


class ChunkAssembler[Chunk]:
    """Collects the chunks of interleaved messages, and evicts the oldest if too many are incomplete."""

    def __init__(self) -> None:
        self._incomplete: FIFOCache[Hashable, dict[int, Chunk]] = FIFOCache(_MAX_INCOMPLETE_MESSAGES)

    def add_chunk(
        self, message_id: Hashable, index: int, chunk_count: int, chunk: Chunk
    ) -> list[Chunk] | None:
        """Return the message's chunks in order if this one completes it, and otherwise None."""
        chunks = self._incomplete.pop(message_id, {})
        chunks[index] = chunk
        if len(chunks) < chunk_count:
            self._incomplete[message_id] = chunks
            return None
        return [chunks[key] for key in sorted(chunks)]
