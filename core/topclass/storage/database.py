"""Wraps RocksDB with raw byte values, computable keys and translated errors.

No code iterates over keys: rocksdict's iterators stop silently at a corrupt block, whereas a read fails.
"""

import os
import struct
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import rocksdict

from topclass.errors import CorruptionError, StoreError
from topclass.storage import fork_guard

# Page and segment keys only increase, so their SST files never overlap and compaction rewrites nothing.
# The values are the stored names of the column families.
PAGES = "pages"
SEGMENTS = "runs"
STATE = "default"

_STAGING_BATCH_SIZE = 64  # pages; their copies stay in the CPU cache

encode_key = struct.Struct(">Ic").pack  # (page or segment number, one-byte record type)


class Put(NamedTuple):
    """One key-value pair of a write batch."""

    family: str
    key: bytes
    value: bytes


def create_corruption_error(path: Path, cause: object) -> CorruptionError:
    """Return the error that reports the store at `path` as damaged by `cause`."""
    error = CorruptionError(
        f"the store at {path} is damaged ({cause}); restore a backup, or copy the readable rows with "
        "`topclass verify WHERE --salvage NEW_DIRECTORY`"
    )
    error.path = path
    return error


class translate_storage_errors:
    """A context manager that converts RocksDB errors (plain `Exception`s) and `OSError`s to `StoreError`s."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if type(error) is not Exception and not isinstance(error, OSError):
            return
        if any(fragment in str(error) for fragment in ("No space left", "quota exceeded", "File too large")):
            raise StoreError(
                f"the disk that holds {self._path} is full; free some space and open the index again. "
                "Every completed write is durable"
            ) from None
        if any(
            fragment in str(error)
            for fragment in ("Corruption", "No such file", "does not exist", "not found")
        ):
            raise create_corruption_error(self._path, error) from None
        raise StoreError(
            f"cannot use {self._path} ({error}); check the disk and the directory's permissions"
        ) from None


def create_options(*, create: bool = False, read_only: bool = False) -> rocksdict.Options:
    """Return the options of a database and of each of its column families."""
    options = rocksdict.Options(raw_mode=True)  # any other mode pickles
    options.create_if_missing(create)
    options.create_missing_column_families(create)
    options.set_compression_type(rocksdict.DBCompressionType.none())
    options.set_write_buffer_size(32 * 2**20)
    options.set_max_write_buffer_number(4)  # staging a batch of 64 MB does not wait for its flush
    options.set_max_total_wal_size(96 * 2**20)
    options.set_bytes_per_sync(2**21)  # the disk writes a table file while the rest of it is built
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(2**20)
    options.set_stats_dump_period_sec(0)
    # A reader opens every file at once, so that the writer may delete them afterwards.
    options.set_max_open_files(-1 if read_only else 256)
    # The default mode silently drops every write after a corrupt record of the write-ahead log.
    options.set_wal_recovery_mode(rocksdict.DBRecoveryMode.tolerate_corrupted_tail_records())
    options.set_advise_random_on_open(False)  # enables read-ahead when scanning uncached files
    table_options = rocksdict.BlockBasedOptions()
    table_options.disable_cache()  # the operating system already caches the files
    table_options.set_index_block_restart_interval(16)  # a smaller index causes fewer cache misses
    table_options.set_bloom_filter(10, False)  # files of postings overlap, and only one has each key
    options.set_block_based_table_factory(table_options)
    return options


@contextmanager
def link_files(path: Path) -> Iterator[Path]:
    """Yield a temporary directory of symbolic links to the files in `path`.

    rocksdict writes to a database's directory even in read-only mode.
    """
    names = {name for name in os.listdir(path) if not name.startswith(("LOG", "rocksdict"))}
    with tempfile.TemporaryDirectory() as link_directory:
        for name in names:
            Path(link_directory, name).symlink_to(path / name)
        yield Path(link_directory)
    # A write-ahead log flushed and deleted after RocksDB read its manifest would be missed silently.
    if not names <= set(os.listdir(path)):
        raise StoreError(f"{path} is being written too fast to be read from another process; try again")


class Database:
    """One RocksDB database with three column families. Storage failures raise `StoreError`."""

    def __init__(
        self,
        path: Path,
        *,
        create: bool = False,
        read_only: bool = False,
        options: rocksdict.Options | None = None,
        link_directory: Path | None = None,
    ) -> None:
        """Open `path`. A reader whose `options` defer opening files needs a lasting `link_directory`."""
        self.path = path
        self._has_staged_pages = False
        fork_guard.record_open()
        options = options or create_options(create=create, read_only=read_only)
        access = rocksdict.AccessType.read_only(False) if read_only else rocksdict.AccessType.read_write()
        with (
            translate_storage_errors(path),
            link_files(path)
            if read_only and not link_directory
            else nullcontext(link_directory or path) as open_path,
        ):
            root = rocksdict.Rdict(
                str(open_path), options, dict.fromkeys((PAGES, SEGMENTS, STATE), options), access
            )
            self._families = {
                PAGES: root.get_column_family(PAGES),
                SEGMENTS: root.get_column_family(SEGMENTS),
                STATE: root,
            }
            self._handles = {name: root.get_column_family_handle(name) for name in self._families}

    def find_values(self, family: str, keys: list[bytes]) -> list[bytes | None]:
        """Return the value of each key in `family`, or None where it is missing."""
        with translate_storage_errors(self.path):
            return self._families[family].get(keys)  # type: ignore[arg-type, return-value]

    def read_values(self, family: str, keys: list[bytes]) -> list[bytes]:
        """Return the value of each key in `family`. A missing key is reported as corruption."""
        values = self.find_values(family, keys)
        if not all(values):
            raise create_corruption_error(self.path, f"a record of its {family} is missing")
        return values  # type: ignore[return-value]

    def list_key_ranges(self, record_type: bytes) -> list[tuple[int, int]]:
        """Return the first and last page or segment number of each table file whose last key has
        `record_type`.
        """
        with translate_storage_errors(self.path):
            files = self._families[STATE].live_files()
        return [
            (int.from_bytes(file["start_key"][:4]), int.from_bytes(file["end_key"][:4]))
            for file in files
            if file["end_key"][4:] == record_type
        ]

    def write_batch(self, puts: Iterable[Put], *, durable: bool) -> None:
        """Write `puts` atomically. Without `durable`, they become durable at the next `flush_memtables`."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        for put in puts:
            batch.put(put.key, put.value, self._handles[put.family])
        options = rocksdict.WriteOptions()
        options.disable_wal = not durable  # type: ignore[method-assign, assignment]
        with translate_storage_errors(self.path):
            if durable and self._has_staged_pages:
                self._families[PAGES].flush()
                self._has_staged_pages = False
            self._families[STATE].write(batch, options)
            if durable:  # unlike a write with sync set, this lets other threads run meanwhile
                self._families[STATE].flush_wal(True)

    def stage_pages(self, puts: Iterable[Put]) -> None:
        """Start writing pages straight to table files, which saves their copy in the write-ahead log.

        The next durable batch waits for them. If it is never written, `remove_pages` must remove them.
        """
        self._has_staged_pages = True
        for batch in batched(puts, _STAGING_BATCH_SIZE, strict=False):
            self.write_batch(batch, durable=False)
        with translate_storage_errors(self.path):
            self._families[PAGES].flush(False)

    def remove_pages(self, first_page: int) -> None:
        """Remove the pages from number `first_page` onward, and the table files that hold only those."""
        key_range = (encode_key(first_page, b"\0"), encode_key(2**32 - 1, b"\0"))
        with translate_storage_errors(self.path):
            self._families[PAGES].delete_range(*key_range)
            self._families[PAGES].compact_range(*key_range)

    def flush_memtables(self) -> None:
        with translate_storage_errors(self.path):
            for family in self._families.values():
                family.flush()

    def supports_hard_links(self) -> bool:
        """Return whether the file system supports hard links, which exFAT does not.

        Without them a checkpoint fails, or copies every file while holding the GIL.
        """
        probe = self.path / "LOG.link"  # `link_files` skips names that start with LOG
        try:
            probe.unlink(missing_ok=True)
            os.link(self.path / "CURRENT", probe)
            probe.unlink()
        except OSError:
            return False
        return True

    def create_checkpoint(self, path: Path) -> None:
        """Copy the database to `path`. On the same file system, the SST files are shared through hard
        links.
        """
        self.flush_memtables()  # the checkpoint would flush too, but while holding the GIL
        with translate_storage_errors(path):
            rocksdict.Checkpoint(self._families[STATE]).create_checkpoint(str(path))

    def clear_family(self, family: str) -> None:
        """Drop and recreate `family`, which needs no compaction. No other thread may be using the
        database.
        """
        root = self._families[STATE]
        with translate_storage_errors(self.path):
            del self._handles[family]
            self._families.pop(family).close()
            root.drop_column_family(family)
            self._families[family] = root.create_column_family(family, create_options())
            self._handles[family] = root.get_column_family_handle(family)

    def close(self) -> None:
        self._handles.clear()  # each one would keep the database open
        for family in self._families.values():
            with suppress(Exception):  # closing only flushes data that is already in the log
                family.close()
