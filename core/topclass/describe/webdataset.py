"""Reads WebDataset shards: uncompressed tar files in which the members of one sample share a name stem.

Nothing is extracted. A member is read by its byte range, so showing an image needs no scan of its shard.
"""

import json
import os
import posixpath
import re
import tarfile
import threading
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache, cached

from topclass import limits
from topclass.data.rows import Attributes
from topclass.errors import InputError

METADATA_SUFFIXES = (".json", ".txt", ".cls")
OFFSET_ATTRIBUTE = "tar_offset"
SIZE_ATTRIBUTE = "tar_size_bytes"
# img2dataset writes 00000.tar, and WebDataset's own writer NAME-000000.tar.
_SHARD_NAME = re.compile(r"(.*[-_.])?\d{5,6}\.tar", re.IGNORECASE)
_SIDECAR_NAME = re.compile(r"(\d+)(\.parquet|_stats\.json)")


class Member(NamedTuple):
    """The byte range of a file within its shard."""

    offset: int
    size_bytes: int

    def read_bytes(self, shard: Path) -> bytes:
        limits.require_at_most(
            "the member's size in bytes", self.size_bytes, limits.MAX_TAR_MEMBER_BYTES, "extract it"
        )
        with shard.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size_bytes)


def is_tar_file(path: Path) -> bool:
    """Return whether `path` is a file named `*.tar`."""
    return path.suffix.lower() == ".tar" and os.path.isfile(path)


def is_shard_name(name: str) -> bool:
    """Return whether `name` is that of a numbered shard, as opposed to any other archive."""
    return _SHARD_NAME.fullmatch(name) is not None


def is_shard_sidecar(path: Path) -> bool:
    """Return whether `path` is a table or a report that img2dataset wrote beside a shard."""
    match = _SIDECAR_NAME.fullmatch(path.name)
    return match is not None and is_tar_file(path.with_name(f"{match[1]}.tar"))


def find_shard(path: str | os.PathLike[str]) -> Path | None:
    """Return the shard that contains `path`, or None if `path` is not inside a tar file."""
    if f".tar{os.sep}" not in os.fspath(path).lower():
        return None
    return next(filter(is_tar_file, Path(path).parents), None)


def find_member(shard: Path, path: Path) -> Member:
    """Return the byte range of `path` in `shard`. Raises InputError if there is no such member."""
    if member := list_members(shard).get(path.relative_to(shard).as_posix()):
        return member
    raise InputError(f"{shard} has no such member; check the path")


def list_members(shard: Path) -> dict[str, Member]:
    """Return the regular files of `shard` by name, except hidden ones. Raises InputError on failure."""
    try:
        status = shard.stat()
        result = _scan_shard(shard, status.st_size, status.st_mtime_ns)
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror}); check its path and permissions") from None
    if isinstance(result, tarfile.TarError):
        raise InputError(
            f"it is not a complete, uncompressed tar file ({result}); if it is still being written, add it "
            "again afterwards"
        )
    return result


def get_stored_member(attributes: Attributes) -> Member | None:
    """Return the byte range that `read_member_attributes` put in `attributes`, if it is there."""
    match attributes.get(OFFSET_ATTRIBUTE), attributes.get(SIZE_ATTRIBUTE):
        case int(offset), int(size_bytes) if offset >= 0 and size_bytes >= 0:
            return Member(offset, size_bytes)
    return None


def read_member_attributes(shard: Path, path: Path) -> Attributes:
    """Return the byte range of the image at `path`, and the metadata of its sample.

    The `.json` member gives its fields, `.txt` gives `caption` and `.cls` gives `class`.

    Raises:
        InputError: The metadata is malformed.
    """
    members = list_members(shard)
    directory, name = posixpath.split(path.relative_to(shard).as_posix())
    stem = posixpath.join(directory, name.partition(".")[0])
    contents = {
        suffix: member.read_bytes(shard)
        for suffix in METADATA_SUFFIXES
        if (member := members.get(stem + suffix))
    }
    try:
        attributes = {**json.loads(contents.get(".json", "{}"))}
        if ".txt" in contents:
            attributes["caption"] = contents[".txt"].decode("utf-8-sig").strip()
        if ".cls" in contents:
            attributes["class"] = int(contents[".cls"])
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(
            f"its metadata is malformed ({error}); {stem}.json must hold an object, {stem}.txt UTF-8 text "
            f"and {stem}.cls an integer"
        ) from None
    # img2dataset's `exif` is a JSON string of every tag. It can exceed the limit on a row's attributes.
    attributes.pop("exif", None)
    image = find_member(shard, path)
    return attributes | {OFFSET_ATTRIBUTE: image.offset, SIZE_ATTRIBUTE: image.size_bytes}


@cached(LRUCache(maxsize=4), condition=threading.Condition())
def _scan_shard(shard: Path, size_bytes: int, modified_ns: int) -> dict[str, Member] | tarfile.TarError:
    """Read the headers of `shard`. `size_bytes` and `modified_ns` are only part of the cache key.

    An error is returned, not raised, so that it is cached too.
    """
    members = {}
    try:
        with tarfile.open(shard, "r:") as archive:
            for header in archive:
                name = posixpath.normpath(header.name).lstrip("/")
                # This also excludes `..`, which would give a member the id of a file outside the shard.
                if header.isfile() and not any(part.startswith(".") for part in name.split("/")):
                    members[name] = Member(header.offset_data, header.size)
    except tarfile.TarError as error:
        return error
    return members
