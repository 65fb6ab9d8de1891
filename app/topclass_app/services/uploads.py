"""Locates and copies the images that were uploaded through the HTTP API.

An upload's id is the path at which it was first stored. Its file name contains a hash of its contents, so
the name alone identifies it in the upload directory of a collection that was renamed or copied since.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import platformdirs

from topclass.atomic import write_atomically
from topclass.storage.upload_directory import UPLOADS_DIRECTORY
from topclass_app.collection.embedded import EmbeddedCollection
from topclass_app.collection.protocol import Collection

_UPLOAD_NAME = re.compile(r"[\w-]+-[0-9a-f]{16}\.\w+")


def get_upload_directory(collection: Collection) -> Path:
    """Return the default upload directory: inside an embedded index, or in the user's data directory."""
    if isinstance(collection, EmbeddedCollection):
        return collection.index.path.resolve() / UPLOADS_DIRECTORY
    return platformdirs.user_data_path("topclass") / UPLOADS_DIRECTORY


def find_upload(id_: str, upload_directory: Path) -> Path | None:
    """Return the file in `upload_directory` that was uploaded as `id_`, if there is one."""
    name = os.path.basename(id_)
    if _UPLOAD_NAME.fullmatch(name) and os.path.isfile(path := upload_directory / name):
        return path
    return None


def copy_uploads(ids: Iterable[str], source: Collection, target: Collection) -> None:
    """Copy the uploads among `ids` from the upload directory of `source` to that of `target`."""
    source_directory = get_upload_directory(source)
    target_directory = get_upload_directory(target)
    if not source_directory.is_dir():
        return
    for id_ in ids:
        if (path := find_upload(id_, source_directory)) and not find_upload(id_, target_directory):
            target_directory.mkdir(parents=True, exist_ok=True)
            write_atomically(target_directory / path.name, path.read_bytes())
