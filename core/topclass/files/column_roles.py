"""Assigns named columns to the id, the vector and the attributes, by the same rules in every format."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Literal

from topclass import limits
from topclass.data.column_names import describe_mismatch, find_column_indices, format_names, normalize_name
from topclass.errors import InputError
from topclass.files.blocks import ReadOptions

VECTOR_NAMES = ("vector", "vectors", "embedding", "embeddings", "features", "descriptor", "descriptors")
_METADATA_NAME = re.compile(
    r"label|class|target|category|split|fold|year|month|day|date|timestamp|.+[_ ](id|label|date|at)"
)
_MIN_SERIES_LENGTH = 3  # of numbered columns such as f0, f1, f2; x1 and x2 are more likely a bounding box

ColumnKind = Literal["number", "list", "other"]  # "list" means that one cell holds an entire vector


@dataclass(frozen=True)
class ColumnRoles:
    """The column indices of the id, the vector and the attributes."""

    id: int | None
    vector: list[int]
    attributes: list[int]
    has_list_column: bool  # the vector is a single column of lists
    vector_names: tuple[str, ...] | None  # None for a column of lists


def validate_column_count(count: int, location: str = "the table") -> None:
    limits.require_at_most(
        f"the count of columns in {location}", count, limits.MAX_COLUMNS, "use narrower vectors"
    )


def select_columns(selectors: str | Sequence[str] | None, names: Sequence[str], flag: str) -> list[int]:
    """Return the indices of the columns that match names, patterns (f*) or ranges (f0..f95), in order."""
    if isinstance(selectors, str):
        selectors = (
            [selectors]
            if selectors in names
            else [selector for selector in selectors.split(",") if selector.strip()]
        )
    index_by_name = {name: index for index, name in enumerate(names)}
    index_by_normalized_name = {normalize_name(name): index for index, name in enumerate(names)}
    selected = []
    for selector in selectors or ():
        range_start, _, range_end = map(normalize_name, selector.partition(".."))
        if selector in index_by_name or normalize_name(selector) in index_by_normalized_name:
            matches = [index_by_name.get(selector, index_by_normalized_name[normalize_name(selector)])]
        elif range_end and range_start in index_by_normalized_name and range_end in index_by_normalized_name:
            matches = list(
                range(index_by_normalized_name[range_start], index_by_normalized_name[range_end] + 1)
            )
        else:
            matches = [
                index
                for index, name in enumerate(names)
                if fnmatchcase(normalize_name(name), normalize_name(selector))
            ]
        if not matches:
            raise InputError(f"no column matches {flag} {selector!r}; choose from {format_names(names)}")
        selected += matches
    return list(dict.fromkeys(selected))


def find_id_column(
    names: Sequence[str], options: ReadOptions, default_names: Sequence[str] = ("id",)
) -> int | None:
    matches = [index for index, name in enumerate(names) if normalize_name(name) in default_names]
    if options.id_column:
        matches = select_columns([options.id_column], names, "--id-column")
    if len(matches) > 1:
        raise InputError(
            f"the id could be {format_names(names[index] for index in matches)}; pass --id-column with one"
        )
    return matches[0] if matches else None


def assign_roles(names: Sequence[str], kinds: Sequence[ColumnKind], options: ReadOptions) -> ColumnRoles:
    """Assign each column a role. Raises InputError if the vector columns are missing or ambiguous."""
    validate_column_count(len(names))
    if len(set(names)) < len(names):
        duplicate_name = Counter(names).most_common(1)[0][0]
        raise InputError(f"two columns are named {duplicate_name!r:.40}; rename or remove one")
    id_index = find_id_column(names, options)
    attribute_indices = select_columns(options.attribute_columns, names, "--attribute-columns")
    excluded_indices = {id_index, *attribute_indices}
    if options.vector_columns:
        vector_indices = [
            index
            for index in select_columns(options.vector_columns, names, "--vector-columns")
            if index not in excluded_indices
        ]
        order = find_column_indices(
            [names[index] for index in vector_indices], options.expected_columns or ()
        )
        if order and len(order) == len(vector_indices):
            vector_indices = [vector_indices[position] for position in order]
    else:
        candidates = {index: kind for index, kind in enumerate(kinds) if index not in excluded_indices}
        vector_indices = _find_expected_columns(names, candidates, options) or _infer_vector_columns(
            names, candidates, options
        )
    if not vector_indices:
        raise InputError(
            f"none of the columns {format_names(names)} holds numbers for a vector; check the separator, "
            "or pass --vector-columns"
        )
    if not (options.vector_columns and options.attribute_columns):
        attribute_indices = sorted(set(range(len(names))) - {id_index, *vector_indices})
    has_list_column = any(kinds[index] == "list" for index in vector_indices)
    if has_list_column and len(vector_indices) > 1:
        raise InputError("a column of lists must be the only one in --vector-columns; name just that one")
    vector_names = None if has_list_column else tuple(names[index] for index in vector_indices)
    return ColumnRoles(id_index, vector_indices, attribute_indices, has_list_column, vector_names)


def _get_series_name(name: str) -> str:
    """Return `name` with its numbers masked, which is the same for f0 and f95, and for x and y."""
    return re.sub(r"\d+|^[a-z]$", "#", normalize_name(name))


def _find_expected_columns(
    names: Sequence[str], kinds: dict[int, ColumnKind], options: ReadOptions
) -> list[int]:
    """Return the indices of `options.expected_columns`, or none if it is unset or there is a column of lists.

    Raises:
        InputError: An expected column is missing, or a numbered series continues past the expected ones.
    """
    if not (expected_names := options.expected_columns):
        return []
    candidate_indices = list(kinds)
    positions = find_column_indices([names[index] for index in candidate_indices], expected_names)
    if positions is None and "list" in kinds.values():
        return []
    series_names = set(map(_get_series_name, expected_names))
    if positions is None or len(positions) < sum(
        _get_series_name(names[index]) in series_names for index in kinds
    ):
        numeric_names = [names[index] for index, kind in kinds.items() if kind == "number"]
        raise InputError(
            "its columns differ from the vector columns of earlier rows "
            f"({describe_mismatch(numeric_names, expected_names)}); rename them, or list them in the "
            "same order with --vector-columns"
        )
    return [candidate_indices[position] for position in positions]


def _infer_vector_columns(
    names: Sequence[str], kinds: dict[int, ColumnKind], options: ReadOptions
) -> list[int]:
    number_indices = [index for index, kind in kinds.items() if kind == "number"]
    list_indices = [index for index, kind in kinds.items() if kind == "list"]
    named_indices = [index for index in list_indices if normalize_name(names[index]) in VECTOR_NAMES]
    if len(named_indices) == 1:
        return named_indices
    feature_indices = [
        index for index in number_indices if not _METADATA_NAME.fullmatch(normalize_name(names[index]))
    ]
    if list_indices and len(list_indices) + len(feature_indices) > 1:
        choices = format_names(names[index] for index in list_indices + feature_indices)
        raise InputError(f"the vector could be any of {choices}; pass --vector-columns")
    if list_indices:
        return list_indices
    series_names = {index: _get_series_name(names[index]) for index in feature_indices}
    series_lengths = Counter(series_names.values())
    series_indices = [
        index for index, name in series_names.items() if series_lengths[name] >= _MIN_SERIES_LENGTH
    ]
    if 2 * len(series_indices) > len(feature_indices):
        feature_indices = series_indices
    if options.width == len(number_indices):  # the collection's rows include every numeric column
        feature_indices = number_indices
    vector_text = format_names(names[index] for index in feature_indices)
    if other_indices := sorted({*number_indices} - {*feature_indices}):
        options.report_notice(
            f"the numeric columns {format_names(names[index] for index in other_indices)} are attributes, "
            f"and the vector is {vector_text}; choose others with --vector-columns"
        )
    elif len({_get_series_name(names[index]) for index in feature_indices}) > 1:
        options.report_notice(
            f"the vector is every numeric column: {vector_text}; keep any out with --attribute-columns"
        )
    return feature_indices


def decode_text(value: bytes, source: str, options: ReadOptions) -> str | None:
    """Return the text in a binary `value` of `source`, or None for other data, such as an image's bytes."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        options.report_notice(f"{source} holds binary data, which is not stored")
        return None


def gather_attributes(columns: dict[str, list[Any]]) -> list[dict[str, Any]] | None:
    """Transpose columns of values into one attribute dict for each row, omitting None."""
    rows = zip(*columns.values(), strict=True)
    if not any(None in values for values in columns.values()):
        return list(map(dict, map(partial(zip, columns), rows))) or None
    return [
        {name: value for name, value in zip(columns, row, strict=True) if value is not None} for row in rows
    ] or None


def flatten_attributes(row: dict[str, Any]) -> dict[str, Any]:
    """Merge a nested `attributes` dict into `row`, removing that key."""
    for name, nested in row.items():
        if normalize_name(name) == "attributes" and (nested is None or isinstance(nested, dict)):
            del row[name]
            return row | (nested or {})
    return row
