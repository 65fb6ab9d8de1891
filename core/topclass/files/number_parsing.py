"""Parses numbers as spreadsheets format them, in any locale."""

import re
from collections.abc import Iterable

from topclass.errors import InputError

MISSING_MARKERS = frozenset({"", "na", "n/a", "#n/a", "null", "none", "nan", "-", "?"})

# Maps the Unicode minus and the full-width and Arabic signs to ASCII; deletes direction marks.
_SIGNS = str.maketrans("\u2212\uff0d\uff0e\u066b\u066c", "--..'", "\u200e\u200f\u061c")


def _compile_number_pattern(decimal: str, group_mark: str) -> re.Pattern[str]:
    # Groups are of three digits, or in India of two before the last three.
    group = rf"[{group_mark}' \u00a0\u202f\u2019]"
    integer_part = rf"\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:,\d\d)+{group}\d{{3}}"
    return re.compile(rf"[-+]?(?:(?:{integer_part})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?")


_NUMBER = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}
_TO_PYTHON_SYNTAX = {
    ".": str.maketrans("", "", ",' \u00a0\u202f\u2019"),
    ",": str.maketrans(",", ".", ".' \u00a0\u202f\u2019"),
}
_ROUNDED_INTEGER = re.compile(r"\d[.,]\d+E\+\d\d")
_TEXT_FORMULA = re.compile(r'="([^"]*)"')  # exporters write this to keep digits as text in a spreadsheet
_DIGIT_STRING = re.compile(r"0\d+|\d{16,}")
# These count as numeric and then fail to parse, so their column is never silently dropped.
_UNSUPPORTED_NUMBER = re.compile(
    r"[-+]?(?:nan|inf|infinity|[\d.,]+\s?%)|\(\d+[.,]\d+\)|\d+[.,]\d+-", re.IGNORECASE
)


def _normalize_cell(cell: str) -> str:
    return (cell if cell.isascii() else cell.translate(_SIGNS)).strip()


def find_decimal_marks(cell: str) -> str:
    """Return the decimal marks with which `cell` is a valid number: none, one or both."""
    cell = _normalize_cell(cell)
    return ("." if _NUMBER["."].fullmatch(cell) else "") + ("," if _NUMBER[","].fullmatch(cell) else "")


def is_number(cell: str) -> bool:
    cell = _normalize_cell(cell)
    return bool(
        _NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell) or _UNSUPPORTED_NUMBER.fullmatch(cell)
    )


def is_digit_string(cell: str) -> bool:
    """Return whether conversion to a float would lose digits: a leading zero, or more than 15 digits."""
    return bool(_DIGIT_STRING.fullmatch(cell))


def unwrap_text_formula(cell: str) -> str:
    """Return the text of a cell such as `="007"`, and any other `cell` unchanged."""
    return quoted[1] if cell.startswith('="') and (quoted := _TEXT_FORMULA.fullmatch(cell)) else cell


def reject_rounded_id(cell: str, line_number: int) -> None:
    """Raise InputError if `cell` is a long integer that a spreadsheet has rounded, such as 1.23457E+17."""
    if "E+" in cell and _ROUNDED_INTEGER.fullmatch(cell):
        raise InputError(
            f"the id in line {line_number} is {cell}, a long number that a spreadsheet has rounded; "
            "save the original again with that column formatted as text"
        )


def is_list(cell: str) -> bool:
    """Return whether `cell` holds an entire vector, as pandas writes a list or an array."""
    return (
        cell[:1] == "["
        and cell[-1:] == "]"
        and is_number(re.split(r"[,\s]", cell[1:-1].strip(), maxsplit=1)[0])
    )


def parse_number(cell: str, decimal: str) -> int | float | None:
    """Return the value of `cell` with the decimal mark `decimal`, or None if it is not a number."""
    cell = _normalize_cell(cell)
    if not _NUMBER[decimal].fullmatch(cell):
        return None
    literal = cell.translate(_TO_PYTHON_SYNTAX[decimal])
    return int(literal) if len(literal) < 19 and literal.lstrip("+-").isdecimal() else float(literal)


def detect_decimal_mark(cells: Iterable[tuple[int, str]], separator: str) -> str | None:
    """Return the decimal mark of the (line number, cell) pairs, or None if all are integers.

    Raises:
        InputError: The mark could also be a thousands separator.
    """
    votes = {".": 0, ",": 0}
    ambiguous_cell = ""
    ambiguous_line = 0
    for line, cell in cells:
        if "." in cell or "," in cell:
            valid_marks = find_decimal_marks(cell)
            if len(valid_marks) == 1:
                votes[valid_marks] += 1
                if votes[valid_marks] == 100:
                    break
            elif valid_marks and "," not in ambiguous_cell:
                ambiguous_cell = cell
                ambiguous_line = line
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    # Where a point groups thousands, spreadsheets separate by semicolons or tabs.
    if ambiguous_cell and ("," in ambiguous_cell or separator in ";\t"):
        raise InputError(
            f"in line {ambiguous_line}, the mark in {ambiguous_cell!r} could start decimals "
            "or group thousands; "
            "pass --decimal . or --decimal ,"
        )
    return "." if ambiguous_cell else None
