"""Decode a source record's key and value, and flatten its nested fields into dotted names."""

import base64
import contextlib
import datetime
import decimal
import struct
import uuid
from collections.abc import Iterable
from typing import Any

import msgspec

from topclass import limits as core_limits
from topclass.errors import InputError
from topclass_streams.ingestion.schema_registry import Schemas, decode_framed, is_framed
from topclass_streams.messages.serialization import DECODE_ERRORS, is_binary

type Fields = dict[str, Any]

_JSON_SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})
_URL_SAFE_ALPHABET = bytes.maketrans(b"-_", b"+/")
_UTF8_BOM = b"\xef\xbb\xbf"
_MSGPACK_MAP_MARKERS = bytes([*range(0x80, 0x90), 0xDE, 0xDF])
# PNG starts like a MessagePack map. AVIF, HEIF and JPEG 2000 start like the registry's wire format.
_PNG_SIGNATURE = b"\x89PNG"
_IMAGE_BOX_TYPES = (b"ftyp", b"jP  ")


def is_image_file(value: bytes) -> bool:
    """Return whether `value` can only be an image file, since no structured encoding starts like it."""
    first_byte = value[:1]
    if first_byte == b"{":
        return False
    if first_byte == b"\0":
        return value[4:8] in _IMAGE_BOX_TYPES
    if first_byte in _MSGPACK_MAP_MARKERS:
        return value.startswith(_PNG_SIGNATURE)
    return not value.removeprefix(_UTF8_BOM).lstrip().startswith((b"{", b"["))


def decode_value(value: bytes, schemas: Schemas) -> Fields:
    """Return the object in a JSON, MessagePack or framed value. Any other raises InputError."""
    if is_framed(value):
        payload = decode_framed(value, schemas)
    else:
        value = value.removeprefix(_UTF8_BOM)
        try:
            payload = (msgspec.msgpack if is_binary(value) else msgspec.json).decode(value)
        except DECODE_ERRORS as error:
            raise InputError(
                f"the value cannot be read ({error!s:.200}); send JSON, MessagePack or Avro"
            ) from None
    if type(payload) is not dict:
        raise InputError(f"the value is a {type(payload).__name__}; send an object with named fields")
    return payload


def decode_key(key: bytes | None, schemas: Schemas, id_field: str | None) -> Any:
    """Return the id in a key: UTF-8 text, a framed scalar, or a framed record's only field or `id_field`."""
    if not key:
        raise InputError("the record has no key; set the key to the id, or pass --id-field for additions")
    if not is_framed(key):
        return key.decode(errors="surrogateescape")
    payload = decode_framed(key, schemas)
    if type(payload) is not dict:
        return payload
    fields = flatten_fields(payload, frozenset())
    return next(iter(fields.values())) if len(fields) == 1 else fields.get(id_field or "", payload)


def list_parent_paths(paths: Iterable[str]) -> frozenset[str]:
    """Return the proper prefixes of dotted `paths`, such as "a" and "a.0" for "a.0.b"."""
    return frozenset(path[:index] for path in paths for index, char in enumerate(path) if char == ".")


def flatten_fields(payload: dict[Any, Any], parent_paths: frozenset[str], prefix: str = "") -> Fields:
    """Return the leaves of `payload` by dotted name. A list is a leaf, unless it is in `parent_paths`."""
    fields: Fields = {}
    for key, value in payload.items():
        name = f"{prefix}{key}"
        if type(value) is list and name in parent_paths:
            value = dict(enumerate(value))
        if type(value) is dict:
            fields |= flatten_fields(value, parent_paths, f"{name}.")
        else:
            fields[name] = value
    return fields


def convert_to_json(value: Any, depth: int = 0) -> Any:
    """Replace the types that only Avro and MessagePack have with text or numbers."""
    if type(value) in _JSON_SCALAR_TYPES:
        return value
    core_limits.require_at_most("the nesting of the fields", depth, core_limits.MAX_NESTING, "flatten them")
    match value:
        case dict():
            return {str(name): convert_to_json(item, depth + 1) for name, item in value.items()}
        case list():
            return [convert_to_json(item, depth + 1) for item in value]
        case datetime.date() | datetime.time():
            return value.isoformat()
        case decimal.Decimal():
            return float(value)
        case uuid.UUID():
            return str(value)
        case bytes():
            return base64.b64encode(value).decode()
    raise InputError(f"a field holds a {type(value).__name__}; omit it with --ignore-field")


def convert_to_bytes(value: Any) -> bytes | None:
    """Return bytes, or the contents of base64 text or of a base64 `data:` URI. Otherwise return None."""
    if type(value) is str:
        text = value.partition(";base64,")[2] if value.startswith("data:") else value
        with contextlib.suppress(ValueError):
            digits = text.encode("ascii").translate(_URL_SAFE_ALPHABET, b"= \r\n")
            return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    return value if type(value) is bytes else None


def convert_to_vector(value: Any, name: str) -> bytes:
    """Return little-endian float32 bytes for a list of numbers, its JSON text, or such bytes."""
    with contextlib.suppress(*DECODE_ERRORS):
        if type(value) is str and value.startswith("["):
            value = msgspec.json.decode(value)
        vector = struct.pack(f"<{len(value)}f", *value) if type(value) is list else convert_to_bytes(value)
        if vector and len(vector) % 4 == 0:
            return vector
    raise InputError(
        f"the field {name!r} holds {value!r:.60}, not a vector; send a list of float32 numbers, or "
        "little-endian float32 bytes"
    )
