"""Reads the lines of a plain or compressed text file with bounded memory."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from topclass import limits
from topclass.errors import InputError, LimitError
from topclass.files.blocks import BLOCK_ROWS

BLOCK_CHARS = 2**22
COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ENCODING_REMEDY = "save it as UTF-8, or pass --encoding, such as cp1252 or utf-16"


class Line(NamedTuple):
    number: int  # starts at 1
    text: str  # includes the line break


def read_lines(path: Path, encoding: str | None) -> Iterator[Line]:
    """Yield each line. Raises InputError if a line is too long, or decoding or decompression fails."""
    with open_text(path, encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(limits.MAX_LINE_CHARS + 1), ""), 1):
            if len(line) > limits.MAX_LINE_CHARS:
                raise LimitError(
                    f"line {number} is over the limit of {limits.MAX_LINE_CHARS:,} characters; "
                    "put each row on its own line"
                )
            if "\0" in line:
                raise InputError(
                    f"line {number} holds a zero byte, so it is not {file.encoding}; {_ENCODING_REMEDY}"
                )
            yield Line(number, line.removeprefix("\ufeff"))


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """Open `path`, and raise InputError if decoding or decompression fails within the block."""
    encoding = encoding or "utf-8"
    try:
        with (
            COMPRESSIONS.get(path.suffix.lower(), open)(path, "rt", encoding=encoding) as file,
            translate_decompression_errors(),
        ):
            yield file
    except UnicodeError as error:
        raise InputError(
            f"it is not {encoding} text ({getattr(error, 'reason', error)}); {_ENCODING_REMEDY}"
        ) from None
    except LookupError:
        raise InputError(f"there is no text encoding named {encoding!r}; {_ENCODING_REMEDY}") from None


@contextmanager
def translate_decompression_errors() -> Iterator[None]:
    """Raise InputError if decompression fails within the block."""
    try:
        yield
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise InputError(f"it cannot be decompressed ({error}); copy it again") from None


def iter_line_blocks(lines: Iterable[Line]) -> Iterator[list[Line]]:
    """Group `lines` into blocks without reading ahead, so the caller may consume lines between blocks."""
    block = []
    char_count = 0
    for line in lines:
        block.append(line)
        char_count += len(line.text)
        if char_count >= BLOCK_CHARS or len(block) == BLOCK_ROWS:
            yield block
            block = []
            char_count = 0
    if block:
        yield block
