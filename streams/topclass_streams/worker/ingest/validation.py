"""Validate descriptors for the relay, which is their only validation.

Each check runs on the whole segment first, and on single records only if that fails.
"""

import asyncio
import contextlib
import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from operator import attrgetter

import numpy as np

from topclass.data.validation import are_flat_attributes, validate_id, validate_ids, validate_vectors
from topclass.errors import InputError
from topclass.models.distances import L2, Distance
from topclass_streams.kafka.record_batch import Record, UnreadableRecord
from topclass_streams.messages.changelog import decode_entry_vectors
from topclass_streams.messages.dead_letter import Rejection
from topclass_streams.messages.descriptor import (
    Descriptor,
    convert_rows_to_bytes,
    decode_descriptor,
    decode_json_suffix,
    detect_width,
    encode_entry,
    make_msgpack_prefix,
    require_describer,
)
from topclass_streams.messages.json_vectors import parse_json_vectors
from topclass_streams.messages.row_update import RowUpdate, decode_row_update
from topclass_streams.metadata.settings import Settings, SettingsStore

_Errors = dict[int, InputError]  # It maps a record's index to its first error.


@dataclass(frozen=True)
class ValidatedDescriptors:
    """The valid records in order, with their ids and changelog entries, and the rejected ones."""

    records: Sequence[Record] = ()
    ids: list[str] = field(default_factory=list)
    entries: list[bytes | None] = field(default_factory=list)  # None is a tombstone.
    rejections: list[Rejection] = field(default_factory=list)
    # The updates among the records, by offset. Their entries are None until the relay resolves them.
    updates: dict[int, RowUpdate] = field(default_factory=dict)

    def select_range(self, start_offset: int, stop_offset: float = math.inf) -> ValidatedDescriptors:
        """Return the records and rejections from `start_offset` up to `stop_offset`."""
        start, stop = (
            bisect_left(self.records, offset, key=attrgetter("offset"))
            for offset in (start_offset, stop_offset)
        )
        records = self.records[start:stop]
        updated_records = records if self.updates else ()
        return ValidatedDescriptors(
            records,
            self.ids[start:stop],
            self.entries[start:stop],
            [
                rejection
                for rejection in self.rejections
                if start_offset <= rejection.record.offset < stop_offset
            ],
            {
                record.offset: update
                for record in updated_records
                if (update := self.updates.get(record.offset))
            },
        )


def warm_up_validation() -> None:
    """Load the compiled JSON parser."""
    parse_json_vectors([], 1)


def validate_descriptors(
    records: Sequence[Record], width: int, distance: Distance = L2, describer: str | None = None
) -> ValidatedDescriptors:
    errors = {index: record.error for index, record in enumerate(records) if type(record) is UnreadableRecord}
    ids = _decode_ids([record.key or b"" for record in records], errors)
    invalid_indices = set(errors)
    entries = _convert_to_entries([record.value for record in records], width, describer, errors)
    _validate_entry_vectors(entries, width, distance, errors)
    updates = {}
    for index in errors.keys() - invalid_indices:  # Only a value that is not a descriptor can be an update.
        if update := decode_row_update(records[index].value or b""):
            updates[records[index].offset] = update
            del errors[index]
    if not errors:
        return ValidatedDescriptors(records, ids, entries, updates=updates)
    is_valid = [index not in errors for index in range(len(records))]
    return ValidatedDescriptors(
        records=list(compress(records, is_valid)),
        ids=list(compress(ids, is_valid)),
        entries=list(compress(entries, is_valid)),
        rejections=[Rejection(records[index], error) for index, error in errors.items()],
        updates=updates,
    )


async def complete_settings(
    store: SettingsStore, get_records: Callable[[], Sequence[Record]]
) -> list[Rejection] | None:
    """Decide the undecided settings from the first valid row. If there is none, return the rejections."""
    if store.current.is_complete or (await store.refresh()).is_complete:
        return None
    proposal, rejections = await asyncio.to_thread(lambda: infer_settings(get_records(), store.current))
    if proposal is None:
        return rejections
    await store.complete_settings(proposal)
    return None


def infer_settings(records: Sequence[Record], known: Settings) -> tuple[Settings | None, list[Rejection]]:
    """Return the settings of the first row that an empty collection accepts, and the rejections before it."""
    distance = known.distance
    rejections: list[Rejection] = []
    for record in records:
        try:
            if type(record) is UnreadableRecord:
                raise record.error
            _decode_id(record.key or b"")
            if record.value is not None:  # A tombstone has no effect on an empty collection.
                width = known.width or detect_width(record.value) or 1
                descriptor = decode_descriptor(record.value, width)
                if known.describer is not None:
                    require_describer(descriptor, known.describer)
                vector = np.frombuffer(encode_entry(descriptor), "<f4", width)
                distance.validate_values(validate_vectors(vector))
                distance.validate_width(width)
                return Settings(width=width, describer=descriptor.describer or ""), rejections
        except InputError as error:
            rejections.append(Rejection(record, error.with_traceback(None)))
    return None, rejections


def _record_error(errors: _Errors, index: int, error: InputError) -> None:
    errors.setdefault(index, error.with_traceback(None))  # A traceback would keep its frames' data alive.


def _decode_id(key: bytes) -> str:
    return validate_id(key.decode(errors="surrogateescape"), "the key, which is the image's id,")


def _decode_ids(keys: list[bytes], errors: _Errors) -> list[str]:
    with contextlib.suppress(InputError, UnicodeDecodeError):
        return validate_ids(list(map(bytes.decode, keys)))
    ids = [""] * len(keys)
    for index, key in enumerate(keys):
        try:
            ids[index] = _decode_id(key)
        except InputError as error:
            _record_error(errors, index, error)
    return ids


def _convert_to_entries(
    values: list[bytes | None], width: int, describer: str | None, errors: _Errors
) -> list[bytes | None]:
    """Return each value's changelog entry, or None for a tombstone or an invalid value."""
    # A MessagePack descriptor without attributes is a fixed prefix followed by its entry.
    prefix = make_msgpack_prefix(width)
    prefix_bytes = len(prefix)
    value_bytes = prefix_bytes + 4 * width
    entries = [
        value[prefix_bytes:] if value and len(value) == value_bytes and value.startswith(prefix) else None
        for value in values
    ]
    pending = {
        index: value
        for index, value in enumerate(values)
        if entries[index] is None and value is not None and index not in errors
    }
    pending_indices = list(pending)
    descriptors: dict[int, Descriptor] = {}
    parsed = parse_json_vectors(list(pending.values()), width)
    vectors = convert_rows_to_bytes(parsed.vectors)
    for position, vector, suffix_start in zip(parsed.indices, vectors, parsed.suffix_starts, strict=True):
        index = pending_indices[position]
        if (suffix := pending[index][suffix_start:]) == b"}":
            entries[index] = vector
        elif descriptor := decode_json_suffix(vector, suffix):
            descriptors[index] = descriptor
        else:
            continue
        del pending[index]
    for index, value in pending.items():
        try:
            descriptors[index] = decode_descriptor(value, width)
        except InputError as error:
            _record_error(errors, index, error)
    are_attributes_valid = are_flat_attributes(
        [descriptor.attributes for descriptor in descriptors.values() if descriptor.attributes]
    )
    for index, descriptor in descriptors.items():
        try:
            require_describer(descriptor, describer)
            entries[index] = encode_entry(descriptor, is_validated=are_attributes_valid)
        except InputError as error:
            _record_error(errors, index, error)
    return entries


def _validate_entry_vectors(
    entries: list[bytes | None], width: int, distance: Distance, errors: _Errors
) -> None:
    vectors = decode_entry_vectors([entry for entry in entries if entry is not None], width)
    with contextlib.suppress(InputError):
        return distance.validate_values(validate_vectors(vectors))
    indices = [index for index, entry in enumerate(entries) if entry is not None]
    for index, vector in zip(indices, vectors, strict=True):
        try:
            distance.validate_values(validate_vectors(vector))
        except InputError as error:
            _record_error(errors, index, error)
