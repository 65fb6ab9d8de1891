"""Encode and decode the records of the descriptors topic that change an existing row without its vector."""

from typing import Any

import msgspec
from xxhash import xxh3_128_hexdigest

from topclass.data.rows import Attributes
from topclass.errors import InputError
from topclass_streams import limits
from topclass_streams.messages.serialization import decode_message, encode_message


class RowUpdate(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """Exactly one field is set.

    Attributes:
        update_attributes: The attributes to set. A null value removes one.
        delete_if_version: The result of `compute_version` that the row must have to be deleted.
    """

    update_attributes: dict[str, Any] | None = None
    delete_if_version: str | None = None


def decode_row_update(value: bytes) -> RowUpdate | None:
    """Return the update that `value` encodes, or None if it is anything else."""
    if len(value) > limits.MAX_RECEIVED_BYTES:
        return None
    try:
        update = decode_message(value, RowUpdate, "the update")
    except InputError:
        return None
    return update if (update.update_attributes is None) != (update.delete_if_version is None) else None


def compute_version(attributes: Attributes) -> str:
    """Return a digest of a row's `attributes`. While it is unchanged, the row matches the same filters."""
    return xxh3_128_hexdigest(encode_message(attributes))
