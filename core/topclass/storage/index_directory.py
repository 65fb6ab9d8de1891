"""Manages an index's directory: the manifest, the writer lock and the generation directories.

The manifest names the current generation. A new generation is built beside it and becomes current when the
manifest is replaced atomically, so a crash at any time leaves a complete index.
"""

import glob
import hashlib
import secrets
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock
import msgspec

from topclass.atomic import write_atomically
from topclass.errors import InputError, StoreError
from topclass.storage.concept_store import CONCEPTS_FILE
from topclass.storage.database import create_corruption_error, translate_storage_errors

FORMAT = 2
MANIFEST_FILE = "topclass.json"
MODELS_DIRECTORY = "models"
MODEL_SUFFIX = ".model"
_LOCK_FILE = "topclass.lock"
_GENERATION_PREFIX = "generation-"


class Manifest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The contents of topclass.json.

    The field names are part of the stored format. An unknown one is damage: ignoring it would load a default.
    """

    metric: str | dict[str, Any]
    width: int | None
    describer: str | None
    generation: int = 0
    format: int = FORMAT
    positions: int = 1
    collection_id: str = msgspec.field(default_factory=lambda: secrets.token_hex(16))
    vector_columns: tuple[str, ...] | None = None


class _FormatHeader(msgspec.Struct):
    format: int


class IndexDirectory:
    """The files of the index at `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = filelock.FileLock(path / _LOCK_FILE, thread_local=False)

    def get_generation_path(self, number: int) -> Path:
        return self.path / f"{_GENERATION_PREFIX}{number}"

    def read_manifest(self) -> Manifest | None:
        """Return the manifest, or None if there is none. Raise `StoreError` if it is corrupt or too new."""
        with translate_storage_errors(self.path):
            if not (self.path / MANIFEST_FILE).exists():
                return None
            contents = (self.path / MANIFEST_FILE).read_bytes()
        try:
            if (version := msgspec.json.decode(contents, type=_FormatHeader).format) > FORMAT:
                raise StoreError(
                    f"{self.path} has format {version}, and this topclass reads {FORMAT}; upgrade topclass"
                )
            manifest = msgspec.json.decode(contents, type=Manifest)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise create_corruption_error(self.path, f"{MANIFEST_FILE}: {error}") from None
        if manifest.format == 1:
            return msgspec.structs.replace(manifest, collection_id=self._derive_collection_id(manifest))
        return manifest

    def _derive_collection_id(self, manifest: Manifest) -> str:
        """Return an id for a store in format 1, which stored none. Readers and the migration agree on it.

        RocksDB keeps a random id in IDENTITY. A checkpoint lacks that file, but has the id in its MANIFEST.
        """
        generation_path = self.get_generation_path(manifest.generation)
        with translate_storage_errors(self.path):
            paths = [*generation_path.glob("IDENTITY"), *sorted(generation_path.glob("MANIFEST-*"))]
            return hashlib.sha256(paths[0].read_bytes() if paths else b"").hexdigest()[:32]

    def write_manifest(self, manifest: Manifest) -> None:
        with translate_storage_errors(self.path):
            write_atomically(self.path / MANIFEST_FILE, msgspec.json.encode(manifest) + b"\n")

    def create_directory(self) -> None:
        """Create the directory, or accept one that holds an index or the remains of an interrupted
        creation.
        """
        if self.path.is_file():
            raise InputError(f"{self.path} is a file; an index needs a directory")
        with translate_storage_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            names = {entry.name for entry in self.path.iterdir() if not entry.name.startswith(".")}
        unexpected_names = names - {_LOCK_FILE, self.get_generation_path(0).name, "lost+found"}
        if unexpected_names and MANIFEST_FILE not in names:
            if any(name.startswith(_GENERATION_PREFIX) for name in unexpected_names):
                raise create_corruption_error(self.path, f"{MANIFEST_FILE} is missing")
            raise InputError(
                f"{self.path} holds other files, such as {min(unexpected_names)!r}; use a new directory"
            )

    def create_empty_directory(self) -> None:
        """Create the directory, or accept an empty one."""
        if self.path.exists() and (self.path.is_file() or any(self.path.iterdir())):
            raise InputError(f"{self.path} is in use; choose a new or empty directory")
        self.create_directory()

    def acquire_lock(self) -> None:
        """Acquire the writer lock without blocking, or raise `StoreError`."""
        with translate_storage_errors(self.path):
            try:
                self._lock.acquire(blocking=False)
            except filelock.Timeout:
                raise StoreError(
                    f"{self.path} is open for writing elsewhere; close that first, or open this one read-only"
                ) from None

    def release_lock(self) -> None:
        self._lock.release()

    def remove_generations(self, except_generation: int) -> None:
        """Remove all generations but `except_generation`, including RocksDB's unfinished .tmp checkpoints."""
        for path in self.path.glob(f"{_GENERATION_PREFIX}*"):
            number = path.name.removeprefix(_GENERATION_PREFIX).removesuffix(".tmp")
            if path != self.get_generation_path(except_generation) and number.isdigit():
                shutil.rmtree(path, ignore_errors=True)

    def list_generations(self) -> list[int]:
        """Return the numbers of the generation directories that exist."""
        suffixes = (
            path.name.removeprefix(_GENERATION_PREFIX) for path in self.path.glob(f"{_GENERATION_PREFIX}*")
        )
        return [int(suffix) for suffix in suffixes if suffix.isdecimal()]

    def list_other_entries(self) -> list[Path]:
        """Return the files and directories that are not the manifest, the lock or a generation."""
        return [
            path
            for path in self.path.iterdir()
            if path.name not in (MANIFEST_FILE, _LOCK_FILE, "lost+found")
            and not path.name.startswith(_GENERATION_PREFIX)
        ]

    def remove_files(self) -> None:
        """Remove the index's files, and the directory if it is then empty."""
        self.acquire_lock()
        try:
            with translate_storage_errors(self.path):
                (self.path / MANIFEST_FILE).unlink()
                self.remove_generations(except_generation=-1)
                for model_path in self.path.glob(f"{MODELS_DIRECTORY}/*{MODEL_SUFFIX}"):
                    model_path.unlink()
                (self.path / CONCEPTS_FILE).unlink(missing_ok=True)
                (self.path / _LOCK_FILE).unlink(missing_ok=True)
        finally:
            self.release_lock()
        for path in (self.path / MODELS_DIRECTORY, self.path):
            with suppress(OSError):
                path.rmdir()

    def compute_size_bytes(self) -> int:
        """Return the total size of all generations, counting a hard-linked file once."""
        sizes_by_inode = {}
        # `Path.glob` would fail if a directory is removed during the scan.
        for name in glob.iglob(f"{_GENERATION_PREFIX}*/*", root_dir=self.path):
            with suppress(FileNotFoundError):  # RocksDB or a rebuild has just deleted it
                file_stat = (self.path / name).stat()
                sizes_by_inode[file_stat.st_ino or name] = file_stat.st_size
        return sum(sizes_by_inode.values())
