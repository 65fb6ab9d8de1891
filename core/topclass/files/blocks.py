"""Defines the input and the output that all format readers share.

A reader is `read_blocks(path, options) -> Iterator[Block]`. It raises an error that concerns the
whole file, and records in the block an error that concerns one row. `read_rows` prefixes the path to both.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from topclass import limits
from topclass.errors import InputError

BLOCK_VALUES = 2**21
BLOCK_ROWS = 20_000

type RowErrors = dict[int, InputError]  # by the row's index in its block


@dataclass(frozen=True)
class ReadOptions:
    """The keyword arguments of `read_rows`, which docs/files.md describes."""

    id_column: str | None = None
    vector_columns: str | Sequence[str] | None = None
    attribute_columns: str | Sequence[str] | None = None
    ids_file: str | os.PathLike[str] | None = None
    array: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None
    width: int | None = None
    zero_based: bool | None = None
    expected_columns: Sequence[str] | None = None
    on_bad_row: Callable[[str], None] | None = None
    on_notice: Callable[[str], None] | None = None

    def report_notice(self, message: str) -> None:
        """Pass `message`, about a choice that the reader made, to `on_notice` if that is set."""
        if self.on_notice:
            self.on_notice(message)

    def reject_column_options(self) -> None:
        """Raise InputError if a column option is set. Formats without named columns call this."""
        if self.id_column or self.vector_columns or self.attribute_columns:
            raise InputError(
                "this format has no named columns; leave out --id-column, --vector-columns and "
                "--attribute-columns, and pass ids with --ids-file"
            )


@dataclass(frozen=True)
class Block:
    """Rows that have not been validated yet. A row in `errors` is a placeholder that keeps the numbering."""

    vectors: np.ndarray
    ids: list[Any] | None = None
    attributes: list[Any] | None = None
    lines: Sequence[int] | None = None  # the line number of each row, for text formats
    errors: RowErrors = field(default_factory=dict)
    vector_columns: tuple[str, ...] | None = None  # if each value has its own named column


def get_rows_per_block(width: int) -> int:
    """Return the number of rows in a block. Raises InputError if `width` is out of range."""
    limits.require_at_most("the width", width, limits.MAX_WIDTH, "reduce the vectors, as with PCA")
    if width < 1:
        raise InputError("the vectors are empty; give each row at least one value")
    return min(BLOCK_ROWS, BLOCK_VALUES // width)


def create_width_error(location: str, actual_width: int, width: int) -> InputError:
    """Return the error for a row at `location` that has `actual_width` values instead of `width`."""
    return InputError(
        f"{location} has {actual_width:,} values, but the width is {width:,}; describe all images alike"
    )


def stack_vectors(
    values: np.ndarray, lengths: np.ndarray, unit: str, row_numbers: Sequence[int], expected_width: int | None
) -> tuple[np.ndarray, RowErrors]:
    """Return the matrix of rows whose `values` are concatenated, and an error for each of another length.

    The width is `expected_width` if any row has it, and otherwise the most common of `lengths`. An error
    names its row by `unit` and its entry in `row_numbers`.
    """
    present_lengths = lengths[lengths > 0]
    if not len(present_lengths) or expected_width in present_lengths:
        width = expected_width or 1
    else:
        width = int(np.bincount(present_lengths).argmax() if len(present_lengths) > 2 else present_lengths[0])
    is_valid = lengths == width
    if is_valid.all():
        return values.reshape(-1, width), {}
    limits.require_at_most("the width", width, limits.MAX_WIDTH, "reduce the vectors, as with PCA")
    vectors = np.zeros((len(lengths), width), values.dtype)
    vectors[is_valid] = values[np.repeat(is_valid, lengths)].reshape(-1, width)
    errors = {}
    for row in np.flatnonzero(~is_valid).tolist():
        location = f"{unit} {row_numbers[row]}"
        errors[row] = (
            create_width_error(location, int(lengths[row]), width)
            if lengths[row]
            else InputError(f"{location} has no vector; fix or drop that row")
        )
    return vectors, errors
