"""Encode a reply as one message or, if the request allows it, as several, and reassemble them."""

import secrets

import msgspec

from topclass.errors import LimitError, TopclassError
from topclass_streams import limits
from topclass_streams.errors import serialize_error
from topclass_streams.messages.chunking import ChunkAssembler
from topclass_streams.messages.serialization import Payload, encode_message


def encode_reply(reply: Payload, *, binary: bool, allow_chunks: bool) -> list[bytes]:
    """Return the messages of `reply`. Each chunk is itself a valid reply with a share of the results.

    Raises:
        LimitError: The reply needs several messages, and `allow_chunks` is False.
    """
    message = encode_message(reply, binary)
    if len(message) <= limits.MAX_SENT_BYTES:
        return [message]
    if not allow_chunks:
        raise LimitError(
            f"the reply has {len(message):,} bytes, over the limit of {limits.MAX_SENT_BYTES:,} for a "
            'message; request fewer results, or add "parts": true to the request and join the chunks'
        )
    chunks: list[list[msgspec.Raw]] = [[]]
    size_bytes = 0
    for result in reply["results"]:
        encoded = encode_message(result, binary)
        if size_bytes + len(encoded) > limits.CHUNK_BYTES:
            chunks.append([])
            size_bytes = 0
        chunks[-1].append(msgspec.Raw(encoded))
        size_bytes += len(encoded) + 1
    # A redelivered request may get a different reply. The token keeps the two replies' chunks apart.
    common_fields = reply | {"reply": secrets.token_hex(6), "parts": len(chunks)}
    return [
        encode_message(common_fields | {"part": index, "results": chunk}, binary)
        for index, chunk in enumerate(chunks)
    ]


def encode_error_reply(request_id: str | int | None, error: TopclassError, *, binary: bool) -> bytes:
    return encode_message({"id": request_id, "error": serialize_error(error)}, binary)


class ReplyAssembler:
    """Reassembles the reply to one request."""

    def __init__(self) -> None:
        self._assembler = ChunkAssembler[Payload]()

    def add_message(self, message: Payload) -> Payload | None:
        """Return the whole reply if `message` completes it, and otherwise None."""
        if "parts" not in message:
            return message
        chunks = self._assembler.add_chunk(message["reply"], message["part"], message["parts"], message)
        if chunks is None:
            return None
        return message | {"results": [result for chunk in chunks for result in chunk["results"]]}
