"""Reads JSON Lines or a JSON array. A row is `{"id": ..., "vector": [...], "attributes": {...}}`, or flat."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from topclass.data.column_names import normalize_name
from topclass.errors import InputError
from topclass.files.blocks import Block, ReadOptions, RowErrors, stack_vectors
from topclass.files.column_roles import VECTOR_NAMES, ColumnKind, assign_roles, flatten_attributes
from topclass.files.json_array import is_json_array, read_items
from topclass.files.text import iter_line_blocks, read_lines

_FORMAT_HINT = 'write one {"id": ..., "vector": [...], "attributes": {...}} for each row'


class _Row(NamedTuple):
    id: Any
    vector: list[float]
    attributes: dict[str, Any]


class _RowSchema:
    """The keys of the id, the vector and the attributes, as inferred from the first row."""

    def __init__(self, location: str, rows: Sequence[dict[str, Any]], options: ReadOptions) -> None:
        samples = dict(rows[0])
        for row in rows[1:]:  # the first row's vector may be null or absent
            for name, value in row.items():
                is_vector_key = name == options.vector_columns or name in VECTOR_NAMES
                if samples.get(name) is None and (name in samples or is_vector_key):
                    samples[name] = value
        names = list(samples)
        try:
            roles = assign_roles(names, [_infer_kind(name, samples[name]) for name in names], options)
        except InputError as error:
            raise type(error)(f"in {location}, {error}") from None
        self.vector_names = roles.vector_names
        self.id = None if roles.id is None else names[roles.id]
        self.vector = [names[index] for index in roles.vector]
        self.has_list_column = roles.has_list_column
        self.required_keys = {name for name in (self.id, *self.vector) if name is not None}
        self.canonical_keys = {normalize_name(name): name for name in self.required_keys}
        is_restricted = options.vector_columns and options.attribute_columns
        self.attribute_keys = {names[index] for index in roles.attributes} if is_restricted else None

    def split_row(self, location: str, row: dict[str, Any]) -> _Row:
        if not row.keys() >= self.required_keys:
            row = {self.canonical_keys.get(normalize_name(name), name): value for name, value in row.items()}
            if missing := self.required_keys - row.keys():
                raise InputError(f"{location} has no {min(missing)!r:.40}; give it the keys of the first row")
        id_ = None if self.id is None else row.pop(self.id)
        if self.id is None and any(normalize_name(name) == "id" for name in row):
            raise InputError(f"{location} has an id, but the first row has none; give every row one")
        values = [row.pop(name) for name in self.vector]
        try:
            vector = msgspec.convert(values[0] if self.has_list_column else values, list[float])
        except msgspec.ValidationError as error:
            raise InputError(f"the vector in {location} is not a list of numbers ({error}); fix it") from None
        if self.attribute_keys is not None:
            row = {name: value for name, value in row.items() if name in self.attribute_keys}
        return _Row(id_, vector, flatten_attributes(row))


def read_blocks(path: Path, options: ReadOptions) -> Iterator[Block]:
    is_array = is_json_array(path, options.encoding)
    unit = "row" if is_array else "line"
    lines = (
        read_items(path, options.encoding)
        if is_array
        else (line for line in read_lines(path, options.encoding) if line.text.strip())
    )
    schema = None
    for block in iter_line_blocks(lines):
        numbers = [line.number for line in block]
        errors: RowErrors = {}
        records = {}
        for index, (number, text) in enumerate(block):
            try:
                records[index] = _parse_record(f"{unit} {number}", text, is_array)
            except InputError as error:
                errors[index] = error
        rows = [_Row(None, [], {})] * len(block)
        for index, record in records.items():
            location = f"{unit} {numbers[index]}"
            schema = schema or _RowSchema(location, list(records.values()), options)
            try:
                rows[index] = schema.split_row(location, record)
            except InputError as error:
                errors[index] = error
        values = np.fromiter(chain.from_iterable(row.vector for row in rows), float)
        lengths = np.array([len(row.vector) for row in rows])
        vectors, width_errors = stack_vectors(values, lengths, unit, numbers, options.width)
        attributes = [row.attributes for row in rows]
        yield Block(
            vectors,
            [row.id for row in rows] if schema and schema.id else None,
            attributes if any(attributes) else None,
            None if is_array else numbers,
            width_errors | errors,
            schema.vector_names if schema else None,
        )


def _parse_record(location: str, text: str, is_array_item: bool) -> dict[str, Any]:
    try:
        try:
            row = msgspec.json.decode(text)
        except msgspec.DecodeError:  # the json module writes NaN, which msgspec does not parse
            row = json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = (
            f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        )
        raise InputError(f"{location} is not valid JSON ({cause!s:.100}); {_FORMAT_HINT}") from None
    if is_array_item and isinstance(row, list):
        return {"vector": row}
    if not isinstance(row, dict):
        raise InputError(f"{location} is not a JSON object; {_FORMAT_HINT}")
    return row


def _infer_kind(name: str, value: Any) -> ColumnKind:
    if normalize_name(name) in VECTOR_NAMES and type(value) not in (int, float):
        return "list"  # even if malformed; otherwise other numeric keys would become the vector
    if isinstance(value, list) and value and all(type(item) in (int, float) for item in value):
        return "list"
    return "number" if type(value) in (int, float) else "other"
