"""Verifies an index's files, and copies what is readable of a damaged index to a new directory."""

import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from topclass.data.id_hash import hash_ids
from topclass.data.rows import Rows
from topclass.errors import CorruptionError, InputError, NotFoundError
from topclass.index import Index
from topclass.index import open as open_index
from topclass.mifile.salvage import RowSalvager
from topclass.mifile.store import Store
from topclass.storage.attribute_index import copy_column_puts
from topclass.storage.damaged_database import open_damaged_database
from topclass.storage.database import create_corruption_error, translate_storage_errors
from topclass.storage.index_directory import FORMAT, IndexDirectory, Manifest

_READ_BATCH_BYTES = 2**24
_PAGES_PER_WRITE = 128


class SalvageReport(NamedTuple):
    """The outcome of `salvage_index`.

    Attributes:
        row_count: The rows in the new index.
        lost_row_count: The rows that are known to have existed but are unreadable.
        lost_write_count: The writes of which no record is left. Rows that they added may be missing beyond
            `lost_row_count`, and rows that they replaced or deleted may have reappeared.
        has_lost_settings: Whether the manifest was lost, so that the new index has the L2 metric and no
            describer.
    """

    row_count: int
    lost_row_count: int
    lost_write_count: int
    has_lost_settings: bool


def verify_index(path: str | os.PathLike[str]) -> int:
    """Read every row, model and concept of the index at `path`. It changes nothing and works beside a writer.

    Returns:
        The number of rows.

    Raises:
        CorruptionError: The index is damaged.
        NotFoundError: There is no index at `path`.
    """
    with open_index(path, read_only=True) as index, index.store.use_generation() as generation:
        if snapshot := generation.snapshot:
            for row_numbers, rows in snapshot.pages.iter_rows(
                np.flatnonzero(snapshot.alive), _READ_BATCH_BYTES
            ):
                if not np.array_equal(hash_ids(rows.ids), snapshot.id_hashes[row_numbers]):
                    raise create_corruption_error(index.path, "its pages and its segments have different ids")
            for segment in range(snapshot.state.segment_count):
                copy_column_puts(generation.database, segment)
        for name in index.models():
            index.model(name)
        index.list_concepts()
        return len(index)


def salvage_index(path: str | os.PathLike[str], output_directory: str | os.PathLike[str]) -> SalvageReport:
    """Copy the readable rows, and the models and other files, of the index at `path`, which is not changed.

    Args:
        path: The directory of the damaged index, which no process may be writing to.
        output_directory: A new or empty directory, which becomes an index.

    Returns:
        What was copied and what was lost.

    Raises:
        InputError: `output_directory` is not empty, or is inside `path`.
        NotFoundError: There is no index at `path`.
    """
    source = IndexDirectory(Path(path).resolve())
    target = IndexDirectory(Path(output_directory).resolve())
    if target.path.is_relative_to(source.path):
        raise InputError(f"{output_directory} is inside {path}; salvage to another directory")
    stored_manifest = None
    with suppress(CorruptionError):
        stored_manifest = source.read_manifest()
    # A later generation may be an unfinished rebuild.
    generation_number = min(source.list_generations(), default=None)
    if stored_manifest is None and generation_number is None:
        raise NotFoundError(f"there is no index at {path}; check the path")
    manifest = stored_manifest or Manifest("l2", None, None, generation_number or 0)
    target.create_empty_directory()
    store = Store(target, msgspec.structs.replace(manifest, generation=0, format=FORMAT), read_only=False)
    with (
        Index(store) as index,
        open_damaged_database(source.get_generation_path(manifest.generation)) as database,
    ):
        salvager = RowSalvager(database, manifest.width)
        for pages in itertools.batched(salvager.iter_rows(), _PAGES_PER_WRITE, strict=False):
            index.apply_changes(Rows.concatenate(pages))
        row_count = len(index)
    with translate_storage_errors(target.path):
        for entry in source.list_other_entries():
            (shutil.copytree if entry.is_dir() else shutil.copy2)(entry, target.path / entry.name)
    return SalvageReport(
        row_count, salvager.lost_row_count, salvager.lost_write_count, stored_manifest is None
    )
