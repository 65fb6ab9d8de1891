"""Manage the directory of a worker or a backup, which one process locks at a time.

It contains:

    collection      the name of the collection
    shard-N/        an ordinary index
    shard-N.offset  that index's approximate offset, so that shards can be assigned without opening it
    worker          the name under which a restarted worker regains its shards; a backup has none
"""

import os
import re
import secrets
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from topclass.atomic import write_atomically
from topclass.errors import StoreError


class StateDirectory:
    def __init__(self, path: str | os.PathLike[str], collection_name: str) -> None:
        self.path = Path(path)
        self._collection_name = collection_name
        self._lock = FileLock(self.path / "lock", timeout=0, thread_local=False)

    def __enter__(self) -> Self:
        name_path = self.path / "collection"
        with self._translate_errors():
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            if not name_path.exists():
                write_atomically(name_path, self._collection_name.encode())
            stored_name = name_path.read_text(errors="replace").strip()
        if stored_name != self._collection_name:
            self._lock.release()
            raise StoreError(
                f"{self.path} holds the collection {stored_name!r:.80}; choose another directory"
            )
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def load_worker_name(self) -> str:
        """Return the worker's name. A copy of the directory gets a new one, since names must be unique."""
        name_path = self.path / "worker"
        inode = str(self.path.stat().st_ino)
        with self._translate_errors():
            contents = name_path.read_text(errors="replace") if name_path.exists() else ""
            name, _, stored_inode = contents.partition(" ")
            if stored_inode != inode:
                host = re.sub(r"[^A-Za-z0-9.-]", "-", socket.gethostname())[:60]
                name = f"{host}-{secrets.token_hex(4)}"
                write_atomically(name_path, f"{name} {inode}".encode())
        return name

    def get_shard_path(self, shard_id: int) -> Path:
        return self.path / f"shard-{shard_id}"

    def write_offset_hint(self, shard_id: int, epoch: str, offset: int) -> None:
        with self._translate_errors():
            self._get_hint_path(shard_id).write_text(f"{epoch} {offset}")

    def read_offset_hints(self, epoch: str, shard_count: int) -> dict[int, int]:
        """Return the approximate offsets of the stored shards that belong to `epoch`, by shard id."""
        offsets = {}
        for shard_id in range(shard_count):
            hint_path = self._get_hint_path(shard_id)
            if hint_path.exists() and self.get_shard_path(shard_id).exists():
                stored_epoch, _, offset = hint_path.read_text(errors="replace").partition(" ")
                if stored_epoch == epoch and offset.isdecimal():
                    offsets[shard_id] = int(offset)
        return offsets

    def quarantine_shard(self, shard_id: int) -> Path:
        """Rename a shard whose rows the changelog may no longer contain, and return its new path."""
        shard_path = self.get_shard_path(shard_id)
        with self._translate_errors():
            return shard_path.rename(shard_path.with_suffix(f".old-{secrets.token_hex(3)}"))

    def remove_shard(self, shard_id: int) -> None:
        """Delete a shard. It is renamed first, so that a crash cannot leave a partial index at its path."""
        with self._translate_errors():
            if self.get_shard_path(shard_id).exists():
                shutil.rmtree(self.quarantine_shard(shard_id))
            self._get_hint_path(shard_id).unlink(missing_ok=True)

    def _get_hint_path(self, shard_id: int) -> Path:
        return self.get_shard_path(shard_id).with_suffix(".offset")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except Timeout:
            raise StoreError(
                f"another process is using {self.path}; give each worker its own directory"
            ) from None
        except OSError as error:
            raise StoreError(
                f"cannot write in {self.path}: {error.strerror}; free some space or choose another directory"
            ) from None
