"""Define the messages that workers exchange on the tasks topic.

Each record is `[chunk index, chunk count, bytes]` in MessagePack. The chunks of a message share a key.
"""

from typing import Any

import msgspec

from topclass_streams.messages.chunking import ChunkAssembler, split_into_chunks
from topclass_streams.messages.serialization import decode_message, encode_message


class Task(msgspec.Struct, tag="Task"):
    """Asks a worker to execute `request` on those of `shards` that it owns. Deadlines are Unix times."""

    id: str
    sender: str
    shards: list[int]
    request: bytes
    # The coordinator resolves a model's name once, so that all shards use the same model.
    registered_digest: str | None = msgspec.field(name="registered")
    min_source_offsets: dict[str, int] = msgspec.field(name="offsets")
    # After this time the worker answers without the shards that are not ready.
    soft_deadline: float = msgspec.field(name="hurry_at")
    deadline: float


class PartialResult(msgspec.Struct, tag="Part"):
    """The result of a task on `shards`, or the error that it raised."""

    task_id: str = msgspec.field(name="task")
    shards: list[int]
    payload: dict[str, Any] = msgspec.field(default_factory=dict, name="answer")
    error: dict[str, str] | None = None


class _Chunk(msgspec.Struct, array_like=True):
    index: int
    count: int
    contents: bytes


def encode_task_message(message: Task | PartialResult) -> list[bytes]:
    """Return the values of the records that carry `message`."""
    chunks = split_into_chunks(encode_message(message))
    return [encode_message(_Chunk(index, len(chunks), chunk)) for index, chunk in enumerate(chunks)]


class TaskMessageDecoder:
    """Decodes the records of one partition of the tasks topic."""

    def __init__(self) -> None:
        self._assembler = ChunkAssembler[bytes]()

    def decode_record(self, key: bytes | None, value: bytes | None) -> Task | PartialResult | None:
        """Return the message that this record completes, if any. A malformed one raises InputError."""
        chunk = decode_message(value or b"", _Chunk, "a task", binary=True)
        chunks = self._assembler.add_chunk(key, chunk.index, chunk.count, chunk.contents)
        if chunks is None:
            return None
        return decode_message(b"".join(chunks), Task | PartialResult, "a task", binary=True)
