"""Manages an index's current generation: opening it, writing to it and replacing it while in use.

Readers use a snapshot and hold no lock. Writers are serialised. A rebuild creates the next generation in a
background thread and blocks writers only to checkpoint and to copy the last rows. The old generation is
removed once its readers have released it.
"""

import logging
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from topclass.data.id_hash import hash_ids
from topclass.data.rows import Rows
from topclass.errors import InputError, StoreError
from topclass.mifile import rebuild, rebuild_policy
from topclass.mifile.generation import NO_ID_HASHES, NO_ROWS, Generation, Snapshot
from topclass.mifile.integrity import require_complete_database
from topclass.models.distances import Distance
from topclass.storage import fork_guard
from topclass.storage.database import (
    Database,
    create_corruption_error,
    create_options,
    link_files,
    translate_storage_errors,
)
from topclass.storage.index_directory import FORMAT, MODELS_DIRECTORY, IndexDirectory, Manifest
from topclass.storage.watermark import advance_watermark, create_watermark, read_watermark

_logger = logging.getLogger("topclass")
_MAX_OPEN_ATTEMPTS = 40
_REBUILD_RETRY_DELAY_S = 60.0
_MAX_COPY_PASSES = 4
_MAX_LAG_ROWS = 4096


class Store:
    """The thread-safe storage engine behind one `Index`."""

    def __init__(self, directory: IndexDirectory, default_manifest: Manifest, *, read_only: bool) -> None:
        """Open `directory`. A writer stores `default_manifest` if the directory has no manifest."""
        self.directory = directory
        self.read_only = read_only
        self._write_lock = threading.RLock()
        # Guards `generation`, `_readers`, `_rebuild_thread` and `_closed`.
        self._condition = threading.Condition()
        self._readers: list[Generation] = []  # one entry per reader
        self._rebuild_thread: threading.Thread | None = None
        self._closed = False
        self._cancel_event = threading.Event()
        self._rebuild_error: Exception | None = None
        self._rebuild_failed_at_s = -_REBUILD_RETRY_DELAY_S
        self._write_interrupted = False
        if read_only:
            self._open_read_only()
            return
        fork_guard.require_unforked_process()
        fork_guard.retain_after_fork(self)
        directory.acquire_lock()
        with ExitStack() as cleanup:
            cleanup.callback(directory.release_lock)
            self._open_generation(directory.read_manifest(), default_manifest)
            directory.remove_generations(self.manifest.generation)
            cleanup.pop_all()

    def _open_generation(self, stored_manifest: Manifest | None, default_manifest: Manifest) -> None:
        self.manifest = stored_manifest or default_manifest
        self.metric = Distance.parse(self.manifest.metric)
        path = self.directory.get_generation_path(self.manifest.generation)
        # The watermark is read first, because a writer in another process may advance it at any time.
        acknowledged_count = read_watermark(path) if stored_manifest and stored_manifest.format > 1 else 0
        if stored_manifest and not self.read_only:
            # Opening for writing deletes the files that a damaged database no longer refers to.
            with (
                translate_storage_errors(path),
                link_files(path) as links,
                closing(
                    Database(path, read_only=True, options=create_options(), link_directory=links)
                ) as reader,
            ):
                require_complete_database(reader, acknowledged_count)
        database = Database(path, create=stored_manifest is None, read_only=self.read_only)
        with ExitStack() as cleanup:
            cleanup.callback(database.close)
            if self.read_only:
                require_complete_database(database, acknowledged_count)
            self.generation = Generation(database, self.metric, self.manifest.positions)
            if stored_manifest is None and self.generation.state.row_count:
                raise create_corruption_error(self.directory.path, "its manifest is missing")
            self.generation.load_snapshot()
            if not self.read_only and self.generation.snapshot:
                self.generation.snapshot.pages.remove_uncommitted_pages()
            if not self.read_only and (stored_manifest is None or stored_manifest.format < FORMAT):
                # This also migrates format 1, whose records are all valid in format 2.
                self.manifest = msgspec.structs.replace(self.manifest, format=FORMAT)
                _commit_manifest(self.directory, self.manifest, self.generation)
            cleanup.pop_all()

    def _open_read_only(self) -> None:
        for attempt in range(1, _MAX_OPEN_ATTEMPTS + 1):
            if (manifest := self.directory.read_manifest()) is None:
                raise create_corruption_error(self.directory.path, "its manifest is missing")
            try:
                return self._open_generation(manifest, manifest)
            except StoreError:  # the writer may have deleted a file during the open
                if attempt == _MAX_OPEN_ATTEMPTS:
                    raise
                time.sleep(0.02)

    @property
    def width(self) -> int | None:
        return self.generation.state.width or self.manifest.width

    @property
    def is_rebuilding(self) -> bool:
        return self._rebuild_thread is not None

    def acquire_generation(self) -> Generation:
        """Return the current generation, which stays open until `release_generation` is called."""
        with self._condition:
            if self._closed:
                raise StoreError(f"the index at {self.directory.path} is closed; open it again")
            self._readers.append(self.generation)
            return self.generation

    def release_generation(self, generation: Generation) -> None:
        with self._condition:
            self._readers.remove(generation)
            if self._closed or generation is not self.generation:
                self._condition.notify_all()

    @contextmanager
    def use_generation(self) -> Iterator[Generation]:
        """Yield the current generation, and keep it open until the block ends."""
        generation = self.acquire_generation()
        try:
            yield generation
        finally:
            self.release_generation(generation)

    def require_writer(self) -> None:
        """Raise `StoreError` if the store is closed or read-only, or a write was interrupted."""
        fork_guard.require_unforked_process()
        with self.use_generation():
            if self.read_only:
                raise StoreError(f"{self.directory.path} was opened read-only; open it for writing")
        if self._write_interrupted:
            raise StoreError(
                f"a write to {self.directory.path} was interrupted; nothing is lost, but open it again"
            )

    def prepare_write(self, vectors: np.ndarray) -> None:
        """Prepare to write `vectors`: the first rows set the width, and a large batch retrains the
        quantizer.
        """
        self.require_writer()
        with self._write_lock, self.use_generation() as generation:
            if len(vectors) and self.width not in (None, vectors.shape[1]):
                raise InputError(f"row 0 has {vectors.shape[1]} values, but the width is {self.width}")
            if not rebuild_policy.should_train_before_write(generation.snapshot, len(vectors)):
                return
            if generation.snapshot is None:
                self.metric.validate_width(vectors.shape[1])
                with self._track_interruption():
                    generation.set_quantizer(*rebuild.train_quantizer(None, vectors, self.metric))
                    generation.load_snapshot()
                return
        self._join_rebuild()
        self._start_rebuild(vectors)
        self._join_rebuild()

    def write_batch(self, rows: Rows, deleted: Sequence[str], progress: dict[str, Any] | None) -> int:
        """Delete the ids `deleted`, add `rows` and store `progress`, atomically and durably.

        Call `prepare_write` first. If `rows` repeats an id, its last row wins.

        Returns:
            The number of ids in `deleted` that existed.
        """
        rows = rows.deduplicate_ids()
        ids = [*deleted, *rows.ids]
        id_hashes = hash_ids(ids)
        with self.lock_generation() as generation:
            _, row_numbers = generation.locate_ids(ids, id_hashes)
            self.commit_segment(
                rows, id_hashes[len(deleted) :], np.unique(row_numbers[row_numbers >= 0]), progress
            )
        return len(np.setdiff1d(row_numbers[: len(deleted)], -1))

    @contextmanager
    def lock_generation(self) -> Iterator[Generation]:
        """Yield the current generation, which no other thread writes to or replaces until the block ends."""
        fork_guard.require_unforked_process()  # a thread of the parent may have held the lock
        with self._write_lock:
            self.require_writer()
            yield self.generation

    def commit_segment(
        self, rows: Rows, id_hashes: np.ndarray, deleted_rows: np.ndarray, progress: dict[str, Any] | None
    ) -> None:
        """Call `Generation.append_segment` and acknowledge the write, within `lock_generation`."""
        with self._track_interruption():
            self.generation.append_segment(rows, id_hashes, deleted_rows, progress)
            advance_watermark(self.generation.database.path, self.generation.state.segment_count)

    @contextmanager
    def _track_interruption(self) -> Iterator[None]:
        """Reject further writes if the block raises, as on Ctrl-C, because memory may then lag the disk."""
        try:
            yield
        except BaseException:
            self._write_interrupted = True
            raise

    def schedule_rebuild(self) -> None:
        """Start a rebuild if one is due, and wait for it if writes are too far ahead of it."""
        if (snapshot := self.generation.snapshot) and rebuild_policy.needs_rebuild(snapshot):
            if time.monotonic() - self._rebuild_failed_at_s >= _REBUILD_RETRY_DELAY_S:
                self._start_rebuild(np.empty((0, snapshot.state.width), np.float32))
            if rebuild_policy.should_block_writes(snapshot):
                self._join_rebuild()

    def wait_for_rebuild(self) -> None:
        """Wait for the running rebuild and for one that is due, and raise the error of a failed one."""
        if fork_guard.is_forked_child():
            return
        self._join_rebuild()
        if not self.read_only:
            self.schedule_rebuild()
            self._join_rebuild()
        error = self._rebuild_error
        self._rebuild_error = None
        if error:
            raise error

    def _start_rebuild(self, incoming: np.ndarray) -> None:
        with self._condition:
            if self._rebuild_thread is None and not self._closed:
                self._rebuild_thread = threading.Thread(
                    target=self._run_rebuilds, args=[incoming], name="topclass-rebuild"
                )
                self._rebuild_thread.start()

    def _join_rebuild(self) -> None:
        with self._condition:
            self._condition.wait_for(lambda: self._rebuild_thread is None)

    def _run_rebuilds(self, incoming: np.ndarray) -> None:
        try:
            self._replace_generation(incoming)
            while (
                not len(incoming)
                and (snapshot := self.generation.snapshot)
                and rebuild_policy.needs_rebuild(snapshot)
            ):
                del snapshot  # it would keep the old codes in memory
                self._replace_generation(incoming)
        except rebuild.RebuildCancelled:
            pass
        except Exception as error:
            _logger.warning("rebuilding %s failed and will be retried: %s", self.directory.path, error)
            self._rebuild_error = error
            self._rebuild_failed_at_s = time.monotonic()
        finally:
            with self._condition:
                self._rebuild_thread = None
                self._condition.notify_all()

    def _replace_generation(self, incoming: np.ndarray) -> None:
        """Build the next generation, make it current, and remove the old one."""
        old_generation = self.generation
        generation_number = self.manifest.generation + 1
        # Training precedes the checkpoint, so that the rows written meanwhile need not be copied.
        trained = rebuild.train_quantizer(old_generation.snapshot, incoming, self.metric)
        with ExitStack() as cleanup:
            self.directory.remove_generations(generation_number - 1)
            cleanup.callback(self.directory.remove_generations, generation_number - 1)
            with self._write_lock:
                source = self._get_committed_snapshot()
                if (
                    reuses_pages := rebuild_policy.can_reuse_pages(source)
                    and old_generation.database.supports_hard_links()
                ):
                    old_generation.database.create_checkpoint(
                        self.directory.get_generation_path(generation_number)
                    )
            database = Database(
                self.directory.get_generation_path(generation_number), create=not reuses_pages
            )
            cleanup.callback(database.close)
            new_generation = Generation(database, self.metric, self.manifest.positions)
            new_generation.set_quantizer(*trained)
            copier = rebuild.GenerationCopier(new_generation, self._cancel_event)
            if reuses_pages:
                copier.reencode_checkpoint(source)
            for _ in range(_MAX_COPY_PASSES):
                assert old_generation.snapshot is not None
                source = old_generation.snapshot
                copier.copy_changes(source)
                if new_generation.snapshot is None:
                    database.flush_memtables()
                    new_generation.load_snapshot()
                if old_generation.state.row_count - source.state.row_count < _MAX_LAG_ROWS:
                    break
            with self._write_lock:
                copier.copy_changes(self._get_committed_snapshot())
                new_generation.append_segment(
                    Rows.create_empty(self.width), NO_ID_HASHES, NO_ROWS, old_generation.state.progress
                )
                manifest = msgspec.structs.replace(
                    self.manifest, generation=generation_number, width=new_generation.state.width
                )
                # From here the manifest may name either generation; the next open removes the other.
                cleanup.pop_all()
                cleanup.callback(database.close)
                with self._track_interruption():
                    _commit_manifest(self.directory, manifest, new_generation)
                cleanup.pop_all()
                with self._condition:
                    self.manifest = manifest
                    self.generation = new_generation
        self._close_generation(old_generation)
        self.directory.remove_generations(generation_number)

    def _get_committed_snapshot(self) -> Snapshot:
        """Return a snapshot of everything on disk. The caller must hold `_write_lock`."""
        if self._write_interrupted or self.generation.snapshot is None:
            raise rebuild.RebuildCancelled
        return self.generation.snapshot

    def _close_generation(self, generation: Generation) -> None:
        with self._condition:
            self._condition.wait_for(lambda: generation not in self._readers)
        generation.database.close()

    def ensure_settings(
        self, width: int | None, describer: str | None, vector_columns: tuple[str, ...] | None = None
    ) -> None:
        """Store each of these settings that the manifest lacks."""
        with self._write_lock:
            describer = self.manifest.describer or describer
            manifest = msgspec.structs.replace(
                self.manifest,
                width=self.width or width,
                describer=describer,
                vector_columns=self.manifest.vector_columns or vector_columns,
            )
            if manifest != self.manifest:
                fork_guard.require_unforked_process()
                self.directory.write_manifest(manifest)
                self.manifest = manifest

    def write_backup(self, path: Path) -> None:
        """Copy the current generation, the models and the manifest to the new or empty directory `path`."""
        self.require_writer()
        backup_directory = IndexDirectory(path)
        backup_directory.create_empty_directory()
        with self._write_lock, self.use_generation() as generation, translate_storage_errors(path):
            generation.database.create_checkpoint(
                backup_directory.get_generation_path(self.manifest.generation)
            )
            if (self.directory.path / MODELS_DIRECTORY).exists():
                shutil.copytree(self.directory.path / MODELS_DIRECTORY, path / MODELS_DIRECTORY)
            _commit_manifest(backup_directory, self.manifest, generation)

    def close(self, wait: bool) -> None:
        """Close the database and release the lock. Without `wait`, a running rebuild is cancelled."""
        if fork_guard.is_forked_child() and not self.read_only:  # the database and the lock are the parent's
            self._closed = True
            return None
        if (
            threading.current_thread() is self._rebuild_thread
        ):  # the garbage collector may call from any thread
            return threading.Thread(target=self.close, args=[wait]).start()
        try:
            if wait:
                self._join_rebuild()
        finally:
            with self._write_lock, self._condition:
                was_closed = self._closed
                self._closed = True
            self._cancel_event.set()
            self._join_rebuild()
            if not was_closed:
                self._close_generation(self.generation)
                self.generation.snapshot = None  # frees the codes
                self.directory.release_lock()


def _commit_manifest(directory: IndexDirectory, manifest: Manifest, generation: Generation) -> None:
    """Make `manifest` current. The database that it names must durably hold the rows of `generation`."""
    create_watermark(directory.get_generation_path(manifest.generation), generation.state.segment_count)
    directory.write_manifest(manifest)
