"""Detects a table's separator, title rows, header and column kinds from its first rows.

A row that could be data is never skipped: it is either read or reported as an error.
"""

import contextlib
import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import median_high
from typing import NamedTuple

from topclass.data.column_names import normalize_name
from topclass.errors import InputError
from topclass.files.blocks import ReadOptions
from topclass.files.column_roles import ColumnKind
from topclass.files.number_parsing import MISSING_MARKERS, is_digit_string, is_list, is_number

_SEPARATORS = "\t;|, "
_MIN_NUMBERED_COLUMNS = 8  # a run of 0, 1, 2... this long is a header, not data
_PANDAS_INDEX = re.compile(r"|Unnamed: 0|\.\.\.1")


class Record(NamedTuple):
    line_number: int  # of the first line, if a quoted cell spans several
    cells: list[str]  # stripped


@dataclass(frozen=True)
class TableLayout:
    header: list[str] | None
    first_line: int  # of the data
    names: list[str]  # "" for a column that is skipped
    kinds: list[ColumnKind]


def detect_separator(lines: Sequence[str], override: str | None) -> str:
    """Return `override`, or the separator that yields the most numeric cells, then the fewest others."""
    if override is not None:
        override = {"tab": "\t", "\\t": "\t", "space": " "}.get(override.lower(), override)
        if len(override) != 1 or override in '"\r\n' or not override.isascii():
            raise InputError(f"the separator is {override!r:.20}; pass one character, tab or space")
        return override
    if hint := re.fullmatch(r'"?sep=([\t;|, ])"?\n', lines[0], re.IGNORECASE):
        return hint[1]

    def score_separator(separator: str) -> tuple[int, int]:
        numeric_count = 0
        other_count = 0
        nonempty_lines = (line for line in lines if line.strip(_SEPARATORS + "\n"))
        with contextlib.suppress(csv.Error):
            for cells in islice(csv.reader(nonempty_lines, delimiter=separator, skipinitialspace=True), 40):
                cell_scores = [
                    len(cell) if is_list(cell.strip()) else is_number(cell) for cell in cells[:200]
                ]
                numeric_count = numeric_count + sum(cell_scores)
                other_count = other_count + cell_scores.count(0)
        return numeric_count, -other_count

    return max(_SEPARATORS, key=score_separator)


def detect_layout(records: Sequence[Record], options: ReadOptions) -> TableLayout | None:
    """Return the layout of `records`, or None if they contain no data rows."""
    header_index, data_index = _find_header(records, options)
    header = None if header_index is None else list(records[header_index].cells)
    data = [cells for _, cells in records[data_index:] if cells != header and not is_comment(cells)]
    if not data:
        return None
    if header is None:
        column_count = Counter(map(len, data)).most_common(1)[0][0]
        names = [f"column{index}" for index in range(1, column_count + 1)]
    else:
        names = [header[0].removeprefix("#").strip(), *header[1:]]  # numpy.savetxt makes it a comment
    columns = [[cells[index] for cells in data if index < len(cells)] for index in range(len(names))]
    kinds = [_infer_kind(cells) for cells in columns]
    nonempty_indices = [index for index, cells in enumerate(columns) if any(cells)]
    for index, cells in enumerate(columns):
        if not any(cells):
            names[index] = names[index] if header else ""
        elif header and index == nonempty_indices[0] and _PANDAS_INDEX.fullmatch(names[index]):
            # The row index that pandas and R write is never part of the vector.
            has_id = options.id_column or any(normalize_name(name) == "id" for name in names)
            names[index] = "index" if has_id or kinds[index] == "number" else "id"
            kinds[index] = "other"
        elif not names[index]:
            header_line = records[header_index or 0].line_number
            raise InputError(f"column {index + 1} has values but no name in line {header_line}; name it")
    return TableLayout(header, records[data_index].line_number, names, kinds)


def is_comment(cells: Sequence[str]) -> bool:
    return cells[0].startswith("# ") and not any(map(is_number, cells[1:]))


def _find_header(records: Sequence[Record], options: ReadOptions) -> tuple[int | None, int]:
    """Return the index of the header, if there is one, and the index of the first data row."""
    numeric_counts = [sum(is_number(cell) or is_list(cell) for cell in cells) for _, cells in records[:60]]
    median_count = median_high([count for count in numeric_counts if count] or [0])
    length_counts = Counter(
        len(cells) for (_, cells), count in zip(records, numeric_counts, strict=False) if count
    )
    row_length = max(length_counts, key=lambda index: (length_counts[index], index), default=0)
    data_index = next(
        (
            index
            for index, count in enumerate(numeric_counts)
            if 2 * count > median_count and 2 * len(records[index].cells) > row_length
        ),
        len(records) - 1,
    )
    line, row = records[data_index]
    if options.header is not False:
        id_name = normalize_name(options.id_column or "id")
        nonempty_indices = [index for index, cell in enumerate(row) if cell]
        for index, (_, cells) in enumerate(records[: data_index + 1]):
            if sum(map(bool, cells)) > 1 and any(
                normalize_name(cell.removeprefix("#")) == id_name for cell in cells
            ):
                return index, index + 1
        for index, (_, cells) in enumerate(records[:data_index]):
            required_indices = nonempty_indices[1:] or nonempty_indices
            has_names = len(cells) >= len(row) and all(
                normalize_name(cells[column]) not in MISSING_MARKERS for column in required_indices
            )
            if has_names and (not numeric_counts[index] or options.header):
                return index, index + 1
        if options.header or not median_count or _is_numbered_header(line, row, records[data_index + 1 :]):
            return data_index, data_index + 1
    # Without a header, only a single text cell or a comment can be a title.
    for index, (line, cells) in enumerate(records[:data_index]):
        if numeric_counts[index] or (sum(map(bool, cells)) > 1 and not is_comment(cells)):
            if not numeric_counts[index] and len(cells) != len(row):
                raise InputError(
                    f"line {line} has {len(cells)} names, but rows have {len(row)} cells; name every column"
                )
            return None, index
    return None, data_index


def _is_numbered_header(line: int, row: list[str], later_records: Sequence[Record]) -> bool:
    """Return whether `row` consists of column numbers, as pandas writes for an unlabelled matrix."""
    numbers = [cell for cell in row if is_number(cell)]
    for start in (0, 1):
        if numbers == [str(n) for n in range(start, start + len(numbers))]:
            if len(numbers) >= _MIN_NUMBERED_COLUMNS or (start == 0 and not row[0]):
                return True
            if start == 0 and len(numbers) > 1 and later_records:
                raise InputError(f"line {line} could be names or values; pass --header or --no-header")
    return False


def _infer_kind(cells: Sequence[str]) -> ColumnKind:
    """Return the kind of most of the cells, so that a typo in a numeric column is reported."""
    present = [cell for cell in cells if normalize_name(cell) not in MISSING_MARKERS]
    if not present:
        return "number" if any(normalize_name(cell) == "nan" for cell in cells) else "other"
    if 2 * sum(map(is_list, present)) >= len(present):
        return "list"
    if all(cell.isdecimal() for cell in present) and any(map(is_digit_string, present)):
        return "other"
    return "number" if 2 * sum(map(is_number, present)) >= len(present) else "other"
