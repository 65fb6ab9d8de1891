"""Replace a file so that a crash leaves either the old contents or the new."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replace_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block succeeds.

    A device or pipe cannot be replaced, so it is written directly.
    """
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()  # replace the target of a symbolic link, not the link
    temporary_path = path.with_name(f".topclass-{secrets.token_hex(8)}")
    try:
        with temporary_path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    directory_fd = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory_fd)
    finally:
        os.close(directory_fd)


def write_atomically(path: Path, contents: bytes) -> None:
    """Replace the file at `path` with `contents`, atomically and durably."""
    with replace_atomically(path) as file:
        file.write(contents)
