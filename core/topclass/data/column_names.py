"""Matches vector columns by name, for tables, data frames, collections and models alike."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from topclass import limits
from topclass.data.validation import validate_id
from topclass.errors import InputError


def normalize_name(name: str) -> str:
    """Return `name` without the case and the outer spaces, which do not distinguish columns."""
    return name.strip().casefold()


def format_names(names: Iterable[str]) -> str:
    """Return the quoted names for a message, abbreviated if there are more than eight."""
    quoted_names = [f"{name!r:.40}" for name in names]
    if len(quoted_names) > 8:
        quoted_names[6:-1] = ["..."]
    return ", ".join(quoted_names) or "none"


def validate_column_names(names: Any, width: int | None = None) -> tuple[str, ...]:
    """Return `names` as a tuple. Raises InputError unless they are distinct strings, `width` in number."""
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InputError(f"the column names are a {type(names).__name__}; pass a list of strings")
    names = tuple(names)
    limits.require_at_most("the count of column names", len(names), limits.MAX_WIDTH, "use fewer columns")
    names = tuple(validate_id(name, "a column name") for name in names)
    if not names or len(set(names)) < len(names):
        raise InputError(f"the column names {format_names(names)} are not distinct; name each column once")
    if width not in (None, len(names)):
        raise InputError(f"there are {len(names)} column names, but the width is {width}; name each column")
    return names


def get_column_names(vectors: Any) -> tuple[str, ...] | None:
    """Return the labels of a data frame's columns or a series' items, or None unless all are strings."""
    labels = getattr(vectors, "columns", None)
    if (
        labels is None and hasattr(vectors, "iloc") and vectors.dtype.kind == "f"
    ):  # a series of ids is no vector
        labels = vectors.index
    if labels is None or not len(labels) or not all(isinstance(label, str) and label for label in labels):
        return None
    return tuple(labels)


def find_column_indices(names: Sequence[str], expected_names: Sequence[str]) -> list[int] | None:
    """Return the index in `names` of each of `expected_names`, or None if one is missing."""
    index_by_name = {name: index for index, name in enumerate(names)}
    index_by_normalized_name = {normalize_name(name): index for index, name in enumerate(names)}
    indices = [
        index_by_name.get(name, index_by_normalized_name.get(normalize_name(name), -1))
        for name in expected_names
    ]
    return None if -1 in indices or len(set(indices)) < len(indices) else indices


def describe_mismatch(names: Sequence[str], expected_names: Sequence[str]) -> str:
    """Return a clause that lists the `expected_names` that `names` lacks, and its extra ones."""
    actual = set(map(normalize_name, names))
    expected = set(map(normalize_name, expected_names))
    missing_names = format_names(name for name in expected_names if normalize_name(name) not in actual)
    extra_names = format_names(name for name in names if normalize_name(name) not in expected)
    return f"missing: {missing_names}; unexpected: {extra_names}"


def require_same_columns(names: Sequence[str], stored_names: Sequence[str], location: object) -> None:
    """Raise InputError unless `names` are the vector columns of the collection at `location`, in order."""
    if tuple(names) != tuple(stored_names):
        raise InputError(
            f"{location} has the vector columns {format_names(stored_names)}, not {format_names(names)}; "
            "use those, or a new collection"
        )


def align_columns(vectors: Any, expected_names: Sequence[str] | None) -> Any:
    """Return `vectors` with its columns in the order of `expected_names`, if both have names.

    Raises:
        InputError: The names differ in more than their order.
    """
    if expected_names is None or (names := get_column_names(vectors)) in (None, expected_names):
        return vectors
    assert names is not None
    if len(names) != len(expected_names) or (indices := find_column_indices(names, expected_names)) is None:
        raise InputError(
            f"the vectors do not have the expected columns ({describe_mismatch(names, expected_names)}); "
            "select or rename columns, or pass an array to match them by position"
        )
    return np.asarray(vectors)[..., indices]
