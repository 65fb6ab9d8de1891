"""Copies standard input or a pipe to a temporary file, because several readers seek or read twice."""

import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from xxhash import xxh3_64

from topclass.files.text import COMPRESSIONS, translate_decompression_errors

STANDARD_INPUT = Path("-")
_CHUNK_BYTES = 2**20
_SUFFIX_BY_SIGNATURE = {
    rb"PAR1": ".parquet",
    rb"\x93NUMPY": ".npy",
    rb"PK\x03\x04": ".npz",
    rb"\x1f\x8b": ".gz",
    rb"BZh\d1AY": ".bz2",
    rb"\xfd7zXZ": ".xz",
    rb"(\xef\xbb\xbf)?\s*[\[{]": ".json",
}


def is_unnamed_pipe(path: Path) -> bool:
    """Return whether `path` is - or a pipe such as /dev/fd/63, whose format no suffix gives."""
    return path == STANDARD_INPUT or (not path.suffix and path.is_fifo())


@contextmanager
def spool_pipe(path: Path) -> Iterator[tuple[Path, str]]:
    """Yield a copy of the pipe `path`, with a suffix that suits its content, and that content's hash."""
    with tempfile.TemporaryDirectory(prefix="topclass-") as directory:
        copy_path = Path(directory, "stdin")
        content_hash = xxh3_64()
        source = nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb")
        with source as pipe, copy_path.open("wb") as copy:
            while chunk := pipe.read(_CHUNK_BYTES):
                copy.write(chunk)
                content_hash.update(chunk)
        with copy_path.open("rb") as copy_file:
            suffix = _detect_suffix(copy_file.read(4096))
        if suffix in COMPRESSIONS:
            with COMPRESSIONS[suffix](copy_path, "rb") as file, translate_decompression_errors():
                suffix = _detect_suffix(file.read(4096)) + suffix
        yield copy_path.rename(f"{copy_path}{suffix}"), content_hash.hexdigest()


def _detect_suffix(head: bytes) -> str:
    return next(
        (suffix for pattern, suffix in _SUFFIX_BY_SIGNATURE.items() if re.match(pattern, head)), ".txt"
    )
