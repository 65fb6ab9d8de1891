"""Encode and decode messages as JSON or MessagePack.

The first byte identifies the encoding: it is ASCII in JSON, and never ASCII in a MessagePack map.
"""

import struct
from typing import Any

import msgspec
import numpy as np

from topclass.errors import InputError

Payload = dict[str, Any]
DECODE_ERRORS = (msgspec.MsgspecError, RecursionError, UnicodeError, OverflowError, struct.error)
_MSGPACK_ENCODER = msgspec.msgpack.Encoder(enc_hook=lambda array: np.asarray(array, "<f4").tobytes())
_JSON_ENCODER = msgspec.json.Encoder(enc_hook=np.ndarray.tolist)


def is_binary(message: bytes | memoryview) -> bool:
    """Return whether `message` is MessagePack."""
    return bytes(message[:1]) >= b"\x80"


def decode_message(message: Any, schema: Any, description: str, binary: bool | None = None) -> Any:
    """Decode `message` as the type `schema`. If `binary` is None, the encoding is detected.

    Raises:
        InputError: The message is malformed. The error's text starts with `description`.
    """
    codec = msgspec.msgpack if (is_binary(message) if binary is None else binary) else msgspec.json
    try:
        return codec.decode(message, type=schema)
    except DECODE_ERRORS as error:
        raise make_decode_error(description, error) from None


def make_decode_error(description: str, cause: Exception) -> InputError:
    return InputError(
        f"{description} cannot be read ({cause!s:.200}); send it in the documented JSON or MessagePack"
    )


def encode_message(payload: object, binary: bool = True) -> bytes:
    """Encode `payload`. Arrays become little-endian float32 bytes in MessagePack, and lists in JSON."""
    return (_MSGPACK_ENCODER if binary else _JSON_ENCODER).encode(payload)


def decode_vector(vector: Any) -> Any:
    """Convert bytes to a float32 array, and return any other value unchanged."""
    if not isinstance(vector, bytes):
        return vector
    if len(vector) % 4:
        raise InputError(f"the vector has {len(vector)} bytes; send one little-endian float32 per value")
    return np.frombuffer(vector, "<f4")
