"""Finds image files, derives their ids and detects modifications.

An image in a WebDataset shard has the path `SHARD/MEMBER`, as if the shard were a directory.
"""

import hashlib
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import xxhash

from topclass.data.rows import Attributes
from topclass.describe import webdataset
from topclass.errors import InputError

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif"}
    | {".heic", ".heif", ".hif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"}
)
# Directories of thumbnails, deleted files and snapshots that file servers and archivers create, casefolded.
_IGNORED_NAMES = frozenset(
    {"@eadir", "@recycle", "@recently-snapshot", "#recycle", "#snapshot", "$recycle.bin", "recycler"}
    | {"system volume information", "__macosx"}
)
_URI_PREFIX = "file:///"


def find_images(
    path: str | os.PathLike[str], on_skip: Callable[[Path], None] = lambda path: None
) -> Iterator[Path]:
    """Yield the images under the directory or in the tar shard `path`, or `path` itself if it is a file.

    The order is deterministic. Hidden entries, and directories of thumbnails or deleted files, are ignored.
    A directory or shard that cannot be listed is yielded itself, so that it is reported as unreadable.

    Args:
        path: A directory, a WebDataset shard or an image file.
        on_skip: Called with each file that is left out because it is not named like an image.

    Raises:
        InputError: `path` does not exist.
    """
    root = Path(path)
    if not os.path.exists(root):
        raise InputError(f"{root} does not exist; check the path")
    if not root.is_dir():
        yield from _list_shard(root, on_skip) if webdataset.is_tar_file(root) else [root]
        return
    for file in _walk_files(root):
        if is_image_name(file.name) or os.path.isdir(file):
            yield file
        elif webdataset.is_shard_name(file.name):
            yield from _list_shard(file, on_skip)
        elif not webdataset.is_shard_sidecar(file):
            on_skip(file)


def is_image_name(name: str) -> bool:
    """Return whether `name` ends in one of `IMAGE_SUFFIXES`, in any letter case."""
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES


def _list_shard(shard: Path, on_skip: Callable[[Path], None]) -> Iterator[Path]:
    try:
        names = webdataset.list_members(shard)
    except InputError:
        yield shard
        return
    for name in names:
        if is_image_name(name):
            yield shard / name
        elif not name.endswith(webdataset.METADATA_SUFFIXES):
            on_skip(shard / name)


def _walk_files(root: Path) -> Iterator[Path]:
    """Yield every file under `root`, and every directory that cannot be listed."""
    # Symlinked directories are visited last, so adding a symlink never changes an image's id.
    directories = [root]
    symlinked_directories = list[Path]()
    visited = set()
    while directories or symlinked_directories:
        directory = (directories or symlinked_directories).pop()
        if (target := os.path.realpath(directory)) in visited:
            continue
        visited.add(target)
        try:
            entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
        except OSError:
            yield directory
            continue
        subdirectories: list[Path] = []
        for entry in entries:
            if entry.name.startswith(".") or entry.name.casefold() in _IGNORED_NAMES:
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                (symlinked_directories if entry.is_symlink() else subdirectories).append(Path(entry))
            else:
                yield Path(entry)
        directories += reversed(subdirectories)


def image_id(path: str | os.PathLike[str]) -> str:
    """Return the row id of the image at `path`: its absolute path or, if that is not UTF-8, its file URI."""
    absolute_path = os.path.abspath(path)
    try:
        absolute_path.encode()
    except UnicodeEncodeError:
        return Path(absolute_path).as_uri()
    return absolute_path


def get_image_path(id_: str) -> Path | None:
    """Return the path for which `image_id` gives `id_`, or None if `id_` does not have that form."""
    if id_.startswith(_URI_PREFIX):
        path = Path.from_uri(id_)
        return path if image_id(path) == id_ else None
    return Path(id_) if os.path.isabs(id_) and "\0" not in id_ else None


@contextmanager
def open_image_file(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open a file, or a member of a shard, for reading. Raises InputError if it cannot be read."""
    path = Path(path)
    try:
        if shard := webdataset.find_shard(path):
            yield io.BytesIO(webdataset.find_member(shard, path).read_bytes(shard))
            return
        if os.path.exists(path) and not (path.is_file() or path.is_dir()):
            raise InputError("it is not a regular file; pass an image file")
        if webdataset.is_tar_file(path):
            webdataset.list_members(path)  # raises the reason why `find_images` could not list it
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        if not error.strerror:  # a decoder's error
            raise
        raise InputError(f"it cannot be read ({error.strerror}); check its path and permissions") from None


def read_file_attributes(path: Path) -> Attributes:
    """Return the attributes of an image that need no decoding. Raises InputError if it cannot be read.

    They are its signature, `directory` and `content_hash` and, in a shard, its metadata and byte range.
    """
    # The signature is taken first, so that a write during the read is detected as a change later.
    signature = get_file_signature(path)
    with open_image_file(path) as file:
        content_hash = hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[call-overload]
        shard = webdataset.find_shard(path)
        metadata = webdataset.read_member_attributes(shard, path) if shard else {}
    return metadata | signature | {"directory": image_id(path.parent), "content_hash": content_hash}


def get_file_signature(path: str | os.PathLike[str]) -> Attributes:
    """Return the size and modification time of the file or its shard, or {} if it is inaccessible."""
    try:
        status = os.stat(webdataset.find_shard(path) or path)
    except OSError:
        return {}
    # Microseconds stay exact in a float64, as in JavaScript; nanoseconds would not.
    return {"size_bytes": status.st_size, "modified_us": status.st_mtime_ns // 1000}


def is_file_unchanged(path: str | os.PathLike[str], attributes: Attributes) -> bool:
    """Return whether `attributes` contain the current signature of the file at `path`."""
    return bool(signature := get_file_signature(path)) and signature.items() <= attributes.items()
