"""Reads CSV, TSV and other delimited text. Cells remain Arrow strings until their column's role is known."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topclass import limits
from topclass.data.column_names import normalize_name
from topclass.errors import InputError
from topclass.files.blocks import Block, ReadOptions, RowErrors, stack_vectors
from topclass.files.column_roles import assign_roles, gather_attributes, validate_column_count
from topclass.files.number_parsing import (
    MISSING_MARKERS,
    detect_decimal_mark,
    is_digit_string,
    parse_number,
    reject_rounded_id,
    unwrap_text_formula,
)
from topclass.files.table_layout import Record, TableLayout, detect_layout, detect_separator, is_comment
from topclass.files.text import Line, iter_line_blocks, read_lines

_SAMPLE_CELLS = 50_000
_SAMPLE_ROWS = 1_000
_TOTAL_LABELS = {
    "total",
    "totals",
    "grand total",
    "sum",
    "average",
    "summe",
    "gesamt",
    "somme",
    "totale",
    "totaal",
}


def read_blocks(path: Path, options: ReadOptions) -> Iterator[Block]:
    if options.decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark is {options.decimal!r:.20}; pass --decimal . or --decimal ,")
    source = read_lines(path, options.encoding)
    separator = ""
    converter = None
    pending_block = None  # yielded one block late, so that a final row of totals is never yielded
    for block in iter_line_blocks(source):
        if not any(text.strip() for _, text in block):
            continue
        separator = separator or detect_separator([text for _, text in block], options.separator)
        lines, rows = _split_cells(block, source, separator)
        if converter is None:
            sample = _sample_records(lines, rows)
            if not sample:
                continue
            if (layout := detect_layout(sample, options)) is None:
                raise InputError("it has no rows of numbers; check that it is a table, or pass --separator")
            converter = _TableConverter(layout, separator, options)
        if converted := converter.convert_rows(lines, rows):
            if pending_block:
                yield pending_block
            pending_block = converted
    if converter and pending_block:
        line = converter.last_line
        label = converter.last_label
        if normalize_name(label).rstrip(":") in _TOTAL_LABELS:
            pending_block.errors[len(pending_block.vectors) - 1] = InputError(
                f"line {line}, {label!r}, looks like a row of totals; remove or rename it"
            )
        yield pending_block


def _split_cells(
    block: list[Line], remaining_lines: Iterator[Line], separator: str
) -> tuple[np.ndarray, pa.ListArray]:
    """Return each row's line number and stripped cells. A quoted cell may continue in `remaining_lines`."""
    lines, texts = map(list, zip(*block, strict=True))
    if any('"' in text for text in texts):
        lines, cells = _split_quoted_cells(lines[0], texts, remaining_lines, separator)
        rows = pa.array(cells, pa.list_(pa.string()))
    elif separator == " ":
        rows = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(pa.array(texts)))
    else:
        rows = pc.split_pattern(pa.array(texts), separator)
    lengths = pc.list_value_length(rows).to_numpy()
    validate_column_count(int(lengths.max()), f"line {lines[lengths.argmax()]}")
    return np.array(lines), pa.ListArray.from_arrays(rows.offsets, pc.utf8_trim_whitespace(rows.values))


def _split_quoted_cells(
    first_line: int, texts: list[str], remaining_lines: Iterator[Line], separator: str
) -> tuple[list[int], list[list[str]]]:
    def iter_continuation_lines() -> Iterator[str]:
        char_count = 0
        while char_count < limits.MAX_LINE_CHARS and (line := next(remaining_lines, None)):
            char_count += len(line.text)
            yield line.text

    # A space after a closing quote is harmless, but the strict reader would stop at it.
    trailing_spaces = re.compile(rf'(?<=[^"{re.escape(separator)}]") +(?={re.escape(separator)}|$)')
    trimmed_lines = (
        trailing_spaces.sub("", text) if '" ' in text and separator != " " else text
        for text in chain(texts, iter_continuation_lines())
    )
    reader = csv.reader(trimmed_lines, delimiter=separator, skipinitialspace=True, strict=True)
    lines = []
    rows = []
    try:
        while reader.line_num < len(texts):
            lines.append(first_line + reader.line_num)
            rows.append(next(reader) or [""])
    except csv.Error as error:
        raise InputError(
            f"line {lines[-1]} has a quoted cell that does not end properly ({error}); close the quote, "
            "and double any quote inside it"
        ) from None
    return lines, rows


def _sample_records(lines: np.ndarray, rows: pa.ListArray) -> list[Record]:
    records = []
    cell_count = 0
    for line, row in zip(lines.tolist(), rows, strict=True):
        if any(cells := row.as_py()):
            records.append(Record(line, cells))
            cell_count += len(cells)
            if len(records) == _SAMPLE_ROWS or (cell_count > _SAMPLE_CELLS and len(records) >= 20):
                break
    return records


class _TableConverter:
    """Converts rows of text cells to blocks, using one layout and one decimal mark for the whole file."""

    def __init__(self, layout: TableLayout, separator: str, options: ReadOptions) -> None:
        self.layout = layout
        self.separator = separator
        self.decimal = options.decimal
        named_indices = [index for index, name in enumerate(layout.names) if name]
        roles = assign_roles(
            [layout.names[index] for index in named_indices],
            [layout.kinds[index] for index in named_indices],
            options if layout.header else replace(options, expected_columns=None),
        )
        self.vector_names = roles.vector_names if layout.header else None
        self.expected_width = options.width
        self.id = None if roles.id is None else named_indices[roles.id]
        self.vector = np.array([named_indices[index] for index in roles.vector])
        self.attributes = [named_indices[index] for index in roles.attributes]
        self.has_list_column = roles.has_list_column
        self.last_line = 0
        self.last_label = ""  # the first non-empty cell of the last row

    def convert_rows(self, lines: np.ndarray, rows: pa.ListArray) -> Block | None:
        is_data, errors_by_line = self._find_data_rows(lines, rows)
        if not is_data.any():
            return None
        lines = lines[is_data]
        starts = rows.offsets.to_numpy()[:-1][is_data]
        ends = rows.offsets.to_numpy()[1:][is_data]

        def take_cells(columns: Sequence[int] | np.ndarray) -> pa.Array:
            cell_indices = (starts[:, None] + columns).ravel()
            is_absent = (starts[:, None] + columns >= ends[:, None]).ravel()
            if is_absent.any():
                return rows.values.take(pa.array(cell_indices, mask=is_absent)).fill_null("")
            return rows.values.take(cell_indices)

        self.last_line = int(lines[-1])
        self.last_label = next(filter(None, rows.values[starts[-1] : ends[-1]].to_pylist()))
        values = take_cells(self.vector)
        if self.decimal is None:
            numeric_columns = [index for index in self.attributes if self.layout.kinds[index] == "number"]
            numeric_columns = numeric_columns if self.has_list_column else [*self.vector, *numeric_columns]
            self.decimal = (
                self._detect_decimal_mark(take_cells(numeric_columns), lines) if numeric_columns else "."
            )
        vectors, errors = (
            _parse_list_cells(values, lines, self.expected_width)
            if self.has_list_column
            else self._parse_vectors(values, lines)
        )
        ids = None if self.id is None else _parse_ids(take_cells([self.id]).to_pylist(), lines, errors)
        errors |= {int(np.searchsorted(lines, line)): error for line, error in errors_by_line.items()}
        columns = {
            self.layout.names[index]: self._parse_attributes(index, take_cells([index]).to_pylist())
            for index in self.attributes
        }
        return Block(vectors, ids, gather_attributes(columns), lines.tolist(), errors, self.vector_names)

    def _find_data_rows(
        self, lines: np.ndarray, rows: pa.ListArray
    ) -> tuple[np.ndarray, dict[int, InputError]]:
        """Return a mask of the data rows, and by line number an error for each with the wrong cell count."""
        names = self.layout.names
        header = self.layout.header
        first_vector_column = int(self.vector[0])
        offsets = rows.offsets.to_numpy()
        is_data = lines >= self.layout.first_line
        is_regular = np.diff(offsets) == len(names)
        starts = offsets[:-1][is_regular]
        cell_sizes = pc.binary_length(rows.values).to_numpy()
        is_valid = cell_sizes[starts + first_vector_column] > 0
        for index in (index for index, name in enumerate(names) if not name):
            is_valid &= cell_sizes[starts + index] == 0
        is_valid &= ~np.asarray(pc.starts_with(rows.values.take(starts), "# "))
        if header:
            is_valid &= np.asarray(
                pc.not_equal(rows.values.take(starts + first_vector_column), header[first_vector_column])
            )
        is_regular[is_regular] = is_valid
        required_count = max(index for index, name in enumerate(names) if name) + 1
        errors_by_line = {}
        for row in np.flatnonzero(is_data & ~is_regular):  # only these are converted to Python objects
            cells = rows[row].as_py()
            if not any(cells) or cells == header or is_comment(cells):  # concatenated files
                is_data[row] = False
            elif len(cells) < required_count or any(
                cell and (index >= len(names) or not names[index]) for index, cell in enumerate(cells)
            ):
                errors_by_line[int(lines[row])] = InputError(
                    f"line {lines[row]} has {len(cells)} cells, but the table has {required_count} columns; "
                    f"fix that row, and put quotes around any cell that holds {self.separator!r}"
                )
        return is_data, errors_by_line

    def _detect_decimal_mark(self, cells: pa.Array, lines: np.ndarray) -> str | None:
        width = len(cells) // len(lines)
        marked_indices = np.flatnonzero(
            pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, ","))
        )
        return detect_decimal_mark(
            ((lines[index // width], cells[index].as_py()) for index in marked_indices), self.separator
        )

    def _parse_vectors(self, cells: pa.Array, lines: np.ndarray) -> tuple[np.ndarray, RowErrors]:
        width = len(self.vector)
        if (values := self._cast_plain_numbers(cells)) is not None:
            return values.reshape(-1, width), {}
        vectors = np.zeros((len(lines), width))
        errors = {}
        for row, line in enumerate(lines.tolist()):
            row_cells = cells.slice(row * width, width)
            try:
                values = self._cast_plain_numbers(row_cells)
                vectors[row] = self._parse_formatted_numbers(row_cells, line) if values is None else values
            except InputError as error:
                errors[row] = error
        return vectors, errors

    def _cast_plain_numbers(self, cells: pa.Array) -> np.ndarray | None:
        """Return the numbers, or None if a cell has digit grouping or non-ASCII signs, or is invalid."""
        if self.decimal == ",":
            if pc.any(pc.match_substring(cells, ".")).as_py():
                return None
            cells = pc.replace_substring(cells, ",", ".")
        return _cast_numbers(cells)

    def _parse_formatted_numbers(self, cells: pa.Array, line: int) -> list[Any]:
        decimal = self.decimal or "."
        texts = cells.to_pylist()
        values = [parse_number(text, decimal) for text in texts]
        if None in values:
            index = values.index(None)
            location = f"line {line}, column {self.layout.names[self.vector[index]]!r:.40},"
            cause = f"holds {texts[index]!r:.40}, which is not a number with the decimal mark {decimal!r}"
            raise InputError(
                f"{location} {cause if texts[index] else 'is empty'}; fix that row, or keep the column "
                "out of the vector with --attribute-columns"
            )
        return values

    def _parse_attributes(self, column: int, cells: list[str]) -> list[Any]:
        if self.layout.kinds[column] != "number":
            return [unwrap_text_formula(cell) or None for cell in cells]
        return [
            None if normalize_name(cell) in MISSING_MARKERS else self._parse_number_or_text(cell)
            for cell in cells
        ]

    def _parse_number_or_text(self, cell: str) -> Any:
        number = None if is_digit_string(cell) else parse_number(cell, self.decimal or ".")
        return cell if number is None else number


def _cast_numbers(cells: pa.Array) -> np.ndarray | None:
    try:
        return cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def _parse_ids(cells: list[str], lines: np.ndarray, errors: RowErrors) -> list[str]:
    """Return the ids, and add to `errors` those that a spreadsheet has rounded."""
    for row, (cell, line) in enumerate(zip(cells, lines.tolist(), strict=True)):
        try:
            reject_rounded_id(cell, line)
        except InputError as error:
            errors[row] = error
    return [unwrap_text_formula(cell) for cell in cells]


def _parse_list_cells(
    cells: pa.Array, lines: np.ndarray, expected_width: int | None
) -> tuple[np.ndarray, RowErrors]:
    """Parse cells such as `[0.1, 0.2]` or `[0.1 0.2]` into a matrix."""
    items = pc.utf8_split_whitespace(pc.utf8_trim(pc.replace_substring(cells, ",", " "), "[] \n"))
    lengths = pc.list_value_length(items).to_numpy().copy()
    errors = {}
    if (values := _cast_numbers(items.flatten())) is None:
        rows = [_cast_numbers(row_items.values) for row_items in items]
        for row in (row for row, numbers in enumerate(rows) if numbers is None):
            lengths[row] = 0
            if text := cells[row].as_py():
                errors[row] = InputError(
                    f"the vector in line {lines[row]} is not all numbers ({text!r:.60}); fix it"
                )
        values = np.concatenate([np.empty(0), *(numbers for numbers in rows if numbers is not None)])
    vectors, width_errors = stack_vectors(values, lengths, "line", lines.tolist(), expected_width)
    return vectors, width_errors | errors
