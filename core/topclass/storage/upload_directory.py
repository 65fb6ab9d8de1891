"""Names and backs up the subdirectory of an index in which the web server keeps uploaded images."""

import shutil
from pathlib import Path

from topclass.storage.database import translate_storage_errors

UPLOADS_DIRECTORY = "uploads"


def back_up_uploads(index_path: Path, backup_path: Path) -> None:
    """Copy the uploads of the index at `index_path`, without the temporary files of unfinished ones."""
    if (uploads := index_path / UPLOADS_DIRECTORY).is_dir():
        with translate_storage_errors(backup_path):
            shutil.copytree(uploads, backup_path / UPLOADS_DIRECTORY, ignore=shutil.ignore_patterns(".*"))
