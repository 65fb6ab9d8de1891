"""Stores the records of an index's concepts in SQLite, which lets several processes write them at once."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from topclass.errors import StoreError

CONCEPTS_FILE = "concepts.sqlite"
_LOCK_TIMEOUT_S = 30
_SCHEMA = "CREATE TABLE IF NOT EXISTS records (concept TEXT, key TEXT, value BLOB, UNIQUE (concept, key))"


class ConceptStore:
    """The records in `directory`. The first write creates the file. Every method may raise `StoreError`."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / CONCEPTS_FILE

    def read_names(self) -> list[str]:
        return [name for (name,) in self._query("SELECT DISTINCT concept FROM records ORDER BY concept")]

    def read_records(self, name: str) -> dict[str, bytes]:
        """Return the values of the concept `name` by key, in the order in which they were last written."""
        return dict(self._query("SELECT key, value FROM records WHERE concept = ? ORDER BY rowid", name))

    def write_records(self, changes: Mapping[str, Mapping[str, bytes | None]]) -> None:
        """Store values by concept name and key, in one durable transaction. None deletes a record."""
        with self._begin_transaction() as connection:
            for name, records in changes.items():
                connection.executemany(
                    "REPLACE INTO records VALUES (?, ?, ?)",
                    [(name, key, value) for key, value in records.items() if value is not None],
                )
                connection.executemany(
                    "DELETE FROM records WHERE concept = ? AND key = ?",
                    [(name, key) for key, value in records.items() if value is None],
                )

    def move_records(self, old: str, new: str) -> None:
        """Move the records of the concept `old` to the name `new`, in one durable transaction."""
        with self._begin_transaction() as connection:
            connection.execute("UPDATE OR REPLACE records SET concept = ? WHERE concept = ?", (new, old))

    def replace_records(self, concepts: Mapping[str, Mapping[str, bytes]]) -> None:
        """Make the records of `concepts`, by name, the only ones."""
        deletions = {name: dict.fromkeys(self.read_records(name)) for name in self.read_names()}
        if names := [*deletions, *concepts]:
            self.write_records(
                {name: {**deletions.get(name, {}), **concepts.get(name, {})} for name in names}
            )

    def write_backup(self, directory: Path) -> None:
        """Write a consistent copy of the records, if there are any, to `directory`."""
        if self._path.exists():
            with self._connect() as source, ConceptStore(directory)._connect() as target:
                source.backup(target)

    def _query(self, statement: str, *parameters: str) -> list[tuple]:
        if not self._path.exists():
            return []
        with self._connect() as connection:
            # Another process may have created the file, but not yet the table.
            has_table = connection.execute("SELECT 1 FROM sqlite_master").fetchone()
            return connection.execute(statement, parameters).fetchall() if has_table else []

    @contextmanager
    def _begin_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connect() as connection, connection:
            connection.execute("PRAGMA synchronous = EXTRA")  # also syncs the removal of the journal
            connection.execute(_SCHEMA)
            yield connection

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=_LOCK_TIMEOUT_S)) as connection:
                yield connection
        except sqlite3.Error as error:
            raise StoreError(
                f"cannot use {self._path} ({error}); check its disk and permissions, or restore a backup"
            ) from None
