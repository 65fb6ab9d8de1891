"""Backs up an index directory that another process has open for writing.

RocksDB lets only the writer create checkpoints. A reader sees the rows as they were when it opened the
directory, so copying them is equally consistent, though slower.
"""

import os
import tempfile
from pathlib import Path

import msgspec

from topclass.errors import InputError
from topclass.storage.index_directory import IndexDirectory
from topclass_app.collection.factory import open_collection
from topclass_app.collection.protocol import Collection
from topclass_app.reporting import Reporter
from topclass_app.services.collection_copy import copy_collection


async def copy_to_backup(source: Collection, directory: Path, reporter: Reporter) -> None:
    """Copy `source` row by row. `directory` becomes an index only once the copy is complete.

    Raises:
        InputError: `directory` is not empty.
    """
    directory = directory.resolve()
    directory.mkdir(parents=True, exist_ok=True)
    if any(directory.iterdir()):
        raise InputError(f"{directory} is not empty; back up to a new or empty directory")
    status = await source.status()
    settings = {name: status[name] for name in ("width", "metric", "describer")}
    # Staging inside `directory` keeps the renames on one file system, even if it is a mount point.
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=directory) as staging_directory:
        staged_index = Path(staging_directory, "index")
        async with open_collection(str(staged_index), create=True, **settings) as target:
            await copy_collection(source, target, Path(staging_directory, "checkpoint"), reporter)
        staged = IndexDirectory(staged_index)
        manifest = staged.read_manifest()
        assert manifest is not None
        staged.write_manifest(msgspec.structs.replace(manifest, collection_id=status["collection_id"]))
        # The manifest, which marks a directory as an index, is moved last.
        for entry in sorted(staged_index.iterdir(), key=Path.is_file):
            os.rename(entry, directory / entry.name)
