"""Splits a JSON array into the texts of its items with bounded memory, so that it reads like JSON Lines."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from topclass import limits
from topclass.errors import InputError
from topclass.files.text import Line, open_text

_WHITESPACE = re.compile(r"[\s\ufeff]*")
# Only the end of an item is needed here, so numbers are not converted.
_DECODER = json.JSONDecoder(parse_float=len, parse_int=len)


def is_json_array(path: Path, encoding: str | None) -> bool:
    with open_text(path, encoding) as file:
        return file.read(4096).lstrip("\ufeff \t\n").startswith("[")


def read_items(path: Path, encoding: str | None) -> Iterator[Line]:
    """Yield the text of each item, numbered from 0. Raises InputError if the array is malformed."""
    with open_text(path, encoding) as file:
        buffer = ""
        position = 0

        def peek_character() -> str:
            """Skip whitespace, buffer the longest item allowed, and return the next character."""
            nonlocal buffer, position
            while True:
                position = _WHITESPACE.match(buffer, position).end()  # type: ignore[union-attr]
                if len(buffer) - position > limits.MAX_LINE_CHARS or not (
                    chunk := file.read(2 * limits.MAX_LINE_CHARS)
                ):
                    return buffer[position : position + 1]
                buffer = buffer[position:] + chunk
                position = 0

        row = 0
        while peek_character() == ("," if row else "["):
            position += 1
            if peek_character() == "]":
                break
            try:
                _, end = _DECODER.raw_decode(buffer, position)
            except (ValueError, RecursionError) as error:
                raise InputError(
                    f"row {row} is not valid JSON ({getattr(error, 'msg', error)}), or is longer than "
                    f"{limits.MAX_LINE_CHARS:,} characters; fix it"
                ) from None
            yield Line(row, buffer[position:end])
            position = end
            row += 1
        is_closed = peek_character() == "]"
        position += 1
        if not is_closed or peek_character():
            raise InputError(f"the array does not end properly after {row:,} rows; save or copy it again")
