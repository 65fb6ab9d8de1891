"""Writes CSV that is safe to open in a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any

# Matches text that a spreadsheet would evaluate as a formula, except for negative numbers.
_FORMULA_PATTERN = re.compile(r"(?!-\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r\n])")


def format_csv_rows(rows: Iterable[Iterable[Any]]) -> str:
    """Return `rows` as CSV. Lists, dicts and booleans become JSON, and a formula gets an apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_escape_cell, row) for row in rows)
    return buffer.getvalue()


def _escape_cell(value: Any) -> Any:
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False)
    return "'" + value if isinstance(value, str) and _FORMULA_PATTERN.match(value) else value
