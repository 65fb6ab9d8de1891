"""Encode and decode the public descriptor message, and convert it to a changelog entry."""

import struct
from typing import Any, NamedTuple

import msgspec
import numpy as np

from topclass import limits as core_limits
from topclass.data.rows import Attributes, Rows
from topclass.data.validation import validate_attributes
from topclass.errors import InputError
from topclass_streams import limits
from topclass_streams.messages.serialization import (
    DECODE_ERRORS,
    encode_message,
    is_binary,
    make_decode_error,
)


class Descriptor(NamedTuple):
    """A little-endian float32 vector and its attributes, whose values are not validated yet."""

    vector: bytes
    attributes: Attributes | None
    describer: str | None = None


class _JsonDescriptor(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    vector: list[float]
    attributes: dict[str, Any] | None = None
    describer: str | None = None


class _MsgpackDescriptor(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    vector: bytes | list[float]
    attributes: dict[str, Any] | None = None
    describer: str | None = None


class _JsonSuffix(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    attributes: dict[str, Any] | None
    describer: str | None = None


_JSON_SUFFIX_DECODER = msgspec.json.Decoder(_JsonSuffix)
_JSON_DECODER = msgspec.json.Decoder(_JsonDescriptor)
_MSGPACK_DECODER = msgspec.msgpack.Decoder(_MsgpackDescriptor)


def make_msgpack_prefix(width: int) -> bytes:
    """Return the bytes that precede the vector in a MessagePack descriptor without attributes."""
    return encode_message({"vector": bytes(4 * width)})[: -4 * width]


def encode_descriptor(descriptor: Descriptor) -> bytes:
    """Return `descriptor` in MessagePack."""
    return encode_message(_MsgpackDescriptor(*descriptor))


def encode_descriptors(rows: Rows) -> list[bytes]:
    """Return one MessagePack descriptor per row."""
    vectors = rows.vectors.astype("<f4", copy=False).view(np.uint8)
    if any(rows.attributes):
        descriptors = map(_MsgpackDescriptor, convert_rows_to_bytes(vectors), rows.attributes, strict=True)
        return list(map(encode_message, descriptors))
    prefix = np.frombuffer(make_msgpack_prefix(rows.vectors.shape[1]), np.uint8)
    return convert_rows_to_bytes(np.hstack([np.broadcast_to(prefix, (len(rows), len(prefix))), vectors]))


def convert_rows_to_bytes(matrix: np.ndarray) -> list[bytes]:
    return matrix.view(f"V{matrix.shape[1] * matrix.itemsize}").ravel().tolist()


def decode_descriptor(value: bytes, width: int) -> Descriptor:
    """Decode JSON or MessagePack. A malformed value, or a vector of another width, raises InputError."""
    try:
        message = _decode_value(value)
        vector = message.vector
        if (actual_width := len(vector) if isinstance(vector, list) else len(vector) / 4) != width:
            raise InputError(
                f"the vector has {actual_width:g} values, but the width is {width}; "
                "use the same describer for all images"
            )
        packed_vector = struct.pack(f"<{width}f", *vector) if isinstance(vector, list) else vector
        return Descriptor(packed_vector, message.attributes, message.describer)
    except DECODE_ERRORS as error:
        raise make_decode_error("the descriptor", error) from None


def decode_json_suffix(vector: bytes, suffix: bytes) -> Descriptor | None:
    """Complete a JSON descriptor from the text after its parsed vector. Return None if that is invalid."""
    try:
        message = _JSON_SUFFIX_DECODER.decode(b'{"attributes":null' + suffix)
    except DECODE_ERRORS:
        return None
    return Descriptor(vector, message.attributes, message.describer)


def require_describer(descriptor: Descriptor, describer: str | None) -> None:
    """Raise InputError if `descriptor` names a describer other than the collection's `describer`."""
    if descriptor.describer and descriptor.describer != describer:
        raise InputError(
            f"the record's describer is {descriptor.describer!r:.80}, but the collection's is "
            f"{describer or None!r:.80}; send it to a collection that was created with that describer"
        )


def encode_entry(descriptor: Descriptor, *, is_validated: bool = False) -> bytes:
    """Return the changelog entry. Unless `is_validated`, invalid attributes raise InputError."""
    vector, attributes, _ = descriptor
    if not attributes:
        return vector
    return vector + encode_message(attributes if is_validated else validate_attributes(attributes))


def detect_width(value: bytes) -> int:
    """Return the width of the descriptor's vector, or 0 if it cannot be decoded."""
    try:
        vector = _decode_value(value).vector
    except (InputError, *DECODE_ERRORS):
        return 0
    return len(vector) if isinstance(vector, list) else len(vector) // 4


def _decode_value(value: bytes) -> _JsonDescriptor | _MsgpackDescriptor:
    core_limits.require_at_most("the size in bytes", len(value), limits.MAX_RECEIVED_BYTES, "send less")
    return _MSGPACK_DECODER.decode(value) if is_binary(value) else _JSON_DECODER.decode(value)
