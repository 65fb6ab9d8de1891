"""Parses lists of ids: plain lines, piped results, spreadsheet rows, and exports in every format.

Any text can be an id, so a line such as `17,7` or `"a.jpg"` has several readings. The parser returns them
all, and the caller takes the first that its collection contains.
"""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from topclass import limits
from topclass.data.column_names import format_names, normalize_name
from topclass.data.validation import validate_id
from topclass.errors import InputError
from topclass.files.number_parsing import is_number, reject_rounded_id, unwrap_text_formula
from topclass.files.table_layout import is_comment

_SEPARATORS = "\t,;|"
_MAX_TITLE_LINES = 20
_TERMINAL_HEADER = re.compile(r" *rank {2,}\w+ {2,}id(?: {2}|\s*$)")
_SCORE = re.compile(r"-?\d+[.,]\d+(?:e[-+]?\d+)?")
_ESCAPED_FORMULA = re.compile(r"'(?:\s*[=+\-@]|[\t\r\n])")  # as a CSV export writes it
_ESCAPED_CONTROL = re.compile(r"\\(?:[tnr]|x[01789][0-9a-f]|u20[26][0-9a-f])")  # as piped results write it


class IdEntry(NamedTuple):
    """One entry of an id list.

    Attributes:
        name: The most likely id.
        spellings: Every id that the entry may mean, the most literal first.
        line_number: The entry's line, or its position in a JSON array or Parquet file, from 1.
        value: The entry's cell in the requested value column, or "" if it has none.
    """

    name: str
    spellings: tuple[str, ...]
    line_number: int = 1
    value: str = ""


def parse_id_list(content: str | bytes, value_column: str | None = None) -> list[IdEntry]:
    """Parse a list of ids in any of the forms that docs/files.md describes.

    Args:
        content: Text, UTF-8 bytes, or the bytes of a Parquet file.
        value_column: The column that fills `IdEntry.value`. Without a header, it is the second cell.

    Returns:
        The entries in order, including repeated ones.

    Raises:
        InputError: The content is not UTF-8, is malformed, or has a record without an id.
        LimitError: The content exceeds `limits.MAX_ID_LIST_BYTES` or `limits.MAX_ID_LIST_ROWS`.
    """
    limits.require_at_most("the size of the id list", len(content), limits.MAX_ID_LIST_BYTES, "split it")
    if isinstance(content, bytes):
        if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
            return list(_convert_records(_read_parquet_records(content, value_column), value_column))
        content = content.decode(errors="surrogateescape")
    if re.search("[\0\ud800-\udfff]", content):
        raise InputError("the id list is not UTF-8 text; save it as UTF-8, with one id per line")
    line_count = max(content.count("\n"), content.count("\r"))
    limits.require_at_most(
        "the count of lines in the id list", line_count, limits.MAX_ID_LIST_ROWS, "split it"
    )
    lines = [line.removeprefix("\ufeff") for line in io.StringIO(content, newline="")]
    if (records := _parse_json_records(lines)) is not None:
        return list(_convert_records(records, value_column))
    for index, line in enumerate(lines[:_MAX_TITLE_LINES]):
        if _TERMINAL_HEADER.match(line):
            cells = [re.split(" {2,}", row.strip())[2:3] for row in lines[index + 1 :]]
            return [_create_entry(row[0], number) for number, row in enumerate(cells, index + 2) if row]
        if separator := _find_header_separator(line):
            return list(_parse_table(lines, index, separator, value_column))
    return list(_parse_headerless_lines(lines))


def _parse_json_records(lines: Sequence[str]) -> list[tuple[int, Any]] | None:
    """Return the numbered records of a JSON document or of JSON Lines, or None for other text."""
    text = "".join(lines).strip()
    if not text.startswith(("{", "[")):
        return None
    try:
        document = json.loads(text)
    except ValueError, RecursionError:
        if not re.match(r'\{\s*"|\[\s*[{"]', text):  # an id such as "[draft] a.jpg", or a GUID in braces
            return None
    else:
        if isinstance(document, dict):  # a search reply, whose own "id" names the request
            document = document["results"] if isinstance(document.get("results"), list) else [document]
        return list(enumerate(document, 1))
    records = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                records.append((number, json.loads(line)))
        except (ValueError, RecursionError) as error:
            raise InputError(f"line {number} of the id list is not valid JSON ({error}); fix it") from None
    return records


def _read_parquet_records(content: bytes, value_column: str | None) -> list[tuple[int, Any]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        limits.require_at_most(
            "the count of ids", file.metadata.num_rows, limits.MAX_ID_LIST_ROWS, "split it"
        )
        names = [name for name in file.schema_arrow.names if normalize_name(name) in ("id", value_column)]
        return list(enumerate(file.read(names).to_pylist(), 1))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"the id list is not valid Parquet ({error!s:.200}); export it again") from None


def _convert_records(records: Sequence[tuple[int, Any]], value_column: str | None) -> Iterator[IdEntry]:
    for number, record in records:
        fields = {"id": record}
        if isinstance(record, dict):
            fields = {normalize_name(name): value for name, value in record.items()}
        if "id" not in fields:
            raise InputError(f'record {number} of the id list has no "id"; give every record one')
        id_ = validate_id(fields["id"], f"the id in record {number}")
        value = None if value_column is None else fields.get(value_column)
        if not isinstance(value, str):
            value = "" if value is None else json.dumps(value, default=str)
        yield IdEntry(id_, (id_,), number, value)


def _split_line(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [line]


def _find_header_separator(line: str) -> str | None:
    """Return the separator that splits `line` into several column names, one of which is `id`."""
    for separator in _SEPARATORS:
        names = list(map(normalize_name, _split_line(line, separator)))
        if len(names) > 1 and "id" in names and not any(map(_SCORE.fullmatch, names)):
            return separator
    return None


def _parse_table(
    lines: Sequence[str], header_index: int, separator: str, value_column: str | None
) -> Iterator[IdEntry]:
    # A space after a closing quote is harmless, but the strict reader would stop at it.
    rows = (re.sub(r'" +(?=[\r\n]*$)', '"', line) for line in lines[header_index:])
    reader = csv.reader(rows, delimiter=separator, strict=True)
    names = list(map(normalize_name, _split_line(lines[header_index], separator)))
    if names.count("id") > 1:
        raise InputError(f"the id list has two columns named 'id' among {format_names(names)}; remove one")
    try:
        for cells in reader:
            number = header_index + reader.line_num
            row = dict(zip(names, cells, strict=False))
            id_cell = row.get("id", "")
            if cells and is_comment(cells):
                continue
            if any(cell.strip() for cell in cells[len(names) :]):
                raise InputError(
                    f"line {number} of the id list has more cells than its header; "
                    f"put quotes around any cell that holds {separator!r}"
                )
            is_header = normalize_name(id_cell) == "id" and not any(map(_SCORE.fullmatch, cells))
            if id_cell.strip() and not is_header:
                yield _create_entry(id_cell, number, row.get(value_column, "") if value_column else "")
    except csv.Error as error:
        raise InputError(
            f"line {header_index + reader.line_num} of the id list is not valid CSV ({error}); fix it"
        ) from None


def _parse_headerless_lines(lines: Sequence[str]) -> Iterator[IdEntry]:
    rows = [(number, line.rstrip("\r\n")) for number, line in enumerate(lines, 1) if line.strip(" \t,;\r\n")]
    if rows and normalize_name(rows[0][1]).strip('"') == "id":
        del rows[0]
    separator = _find_row_separator([line for _, line in rows[:1000]])
    for number, line in rows:
        literal = line.partition("\t")[0]
        cells = _split_line(line, separator) if separator else line.strip("\t").split("\t")
        if cells[0].strip():
            entry = _create_entry(cells[0], number, cells[1] if len(cells) > 1 else "")
            if literal.strip() and literal != cells[0]:
                entry = entry._replace(spellings=tuple(dict.fromkeys([literal, *entry.spellings])))
            yield entry


def _find_row_separator(lines: Sequence[str]) -> str | None:
    """Return the separator if `lines` look like CSV rows: equally many cells, and more than one."""
    if any("\t" in line for line in lines):
        return None
    for separator in ";,":
        rows = [_split_line(line, separator) for line in lines]
        if len(set(map(len, rows))) != 1 or len(rows[0]) < 2:
            continue
        # One line of several cells is more likely several ids, of which none may be dropped silently.
        if (
            len(rows) > 1
            or _SCORE.fullmatch(rows[0][1])
            or (not is_number(rows[0][0]) and is_number(rows[0][1]))
        ):
            return separator
    return None


def _create_entry(cell: str, line_number: int, value: str = "") -> IdEntry:
    """Return the entry for `cell`, which a spreadsheet, a file manager or topclass may have quoted."""
    name = unwrap_text_formula(cell.strip())
    reject_rounded_id(name, line_number)
    spellings = [cell, name]
    if len(name) > 2 and name[0] == name[-1] and name[0] in "\"'":
        name = name[1:-1].replace('""', '"')
    elif _ESCAPED_FORMULA.match(cell):
        name = cell[1:]
        spellings.insert(0, name)
    spellings.append(name)
    if "\\" in name:
        spellings.append(_ESCAPED_CONTROL.sub(lambda match: match[0].encode().decode("unicode_escape"), name))
    return IdEntry(name, tuple(dict.fromkeys(spellings)), line_number, value.strip())
