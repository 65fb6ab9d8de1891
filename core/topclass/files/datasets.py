"""Finds the shards of a directory: Parquet files, or clip-retrieval's .npy files beside their metadata."""

import os
import re
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from topclass.errors import InputError
from topclass.files.number_parsing import is_digit_string, parse_number

PARQUET_SUFFIXES = (".parquet", ".pq")
_EMBEDDING_DIRECTORIES = ("img_emb", "text_emb")
_METADATA_DIRECTORY = "metadata"
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def is_dataset(directory: Path, image_suffixes: Container[str]) -> bool:
    """Return whether `directory` has clip-retrieval's layout, or Parquet files and no images."""
    if _find_embedding_directory(directory):
        return True
    has_parquet = False
    with suppress(OSError):  # reading the directory reports it
        for path in _walk_files(directory):
            if path.suffix.lower() in image_suffixes:
                return False
            has_parquet = has_parquet or path.suffix.lower() in PARQUET_SUFFIXES
    return has_parquet


def list_shards(directory: Path) -> list[Path]:
    """Return the files of vectors in `directory`, in natural order. Raises InputError if there are none."""
    embedding_directory = _find_embedding_directory(directory)
    suffixes = (".npy",) if embedding_directory else PARQUET_SUFFIXES
    paths = [
        path for path in _walk_files(embedding_directory or directory) if path.suffix.lower() in suffixes
    ]
    if not paths:
        raise InputError("it is a directory without Parquet or img_emb/*.npy shards; pass the files in it")
    if embedding_directory:
        shard_numbers = set(map(_parse_shard_number, paths))
        for path in _list_metadata_files(embedding_directory):
            if _parse_shard_number(path) not in shard_numbers:
                raise InputError(f"{path} has no .npy file in {embedding_directory}; copy it, or remove that")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


def find_metadata_file(path: Path) -> Path | None:
    """Return the Parquet file that describes the rows of the .npy file `path` in clip-retrieval's layout.

    Returns None outside that layout. Raises InputError unless exactly one has the same shard number.
    """
    directory = path.absolute().parent
    if directory.name not in _EMBEDDING_DIRECTORIES or not (candidates := _list_metadata_files(directory)):
        return None
    matches = [other for other in candidates if _parse_shard_number(other) == _parse_shard_number(path)]
    if len(matches) != 1:
        raise InputError(
            f"{len(matches)} files in {candidates[0].parent} have its shard number; provide exactly one"
        )
    return matches[0]


def is_metadata_file(path: Path) -> bool:
    """Return whether `path` is in the metadata directory of clip-retrieval's layout."""
    directory = path.absolute().parent
    return directory.name == _METADATA_DIRECTORY and _find_embedding_directory(directory.parent) is not None


def parse_partition_values(path: Path) -> dict[str, Any]:
    """Return the columns that Hive partitioning stores in the directories of `path`, such as year=2020."""
    names = list(takewhile(lambda name: "=" in name, reversed(path.absolute().parent.parts)))
    values = {}
    for name, _, text in (map(unquote, name.partition("=")) for name in reversed(names)):
        if text != _NULL_PARTITION:
            number = None if is_digit_string(text) or "," in text else parse_number(text, ".")
            values[name] = text if number is None else number
    return values


def _find_embedding_directory(directory: Path) -> Path | None:
    root = directory.absolute().parent if directory.name in _EMBEDDING_DIRECTORIES else directory
    candidates = [root / name for name in _EMBEDDING_DIRECTORIES] if root is directory else [directory]
    return (
        next(filter(os.path.isdir, candidates), None) if os.path.isdir(root / _METADATA_DIRECTORY) else None
    )


def _list_metadata_files(embedding_directory: Path) -> list[Path]:
    directory = embedding_directory.absolute().parent / _METADATA_DIRECTORY
    paths = _walk_files(directory) if directory.is_dir() else ()
    return [path for path in paths if path.suffix.lower() in PARQUET_SUFFIXES]


def _parse_shard_number(path: Path) -> int | None:
    digits = re.search(r"\d+$", path.stem)
    return int(digits[0]) if digits else None


def _walk_files(directory: Path) -> Iterator[Path]:
    """Yield the files under `directory`, except hidden ones and writers' markers such as _SUCCESS."""
    unreadable: list[OSError] = []
    for parent, directory_names, file_names in directory.walk(on_error=unreadable.append):
        directory_names[:] = [name for name in directory_names if not name.startswith((".", "_"))]
        yield from (parent / name for name in file_names if not name.startswith((".", "_")))
    if unreadable:
        raise unreadable[0]
