"""Reads whatever is left of a damaged database, without writing to its directory."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import rocksdict

from topclass.errors import StoreError
from topclass.storage.database import Database, create_options, link_files, translate_storage_errors


class DamagedDatabase(Database):
    """The union of several read-only `views` of the database at `path`."""

    def __init__(self, path: Path, views: list[Database]) -> None:
        self.path = path
        self.views = views

    def find_values(self, family: str, keys: list[bytes]) -> list[bytes | None]:
        """Return each key's value in any view. Raise `StoreError` if one is corrupt and none has it."""
        return [self._find_value(family, key) for key in keys]

    def _find_value(self, family: str, key: bytes) -> bytes | None:
        errors = []
        for view in self.views:
            try:
                if value := view.find_values(family, [key])[0]:
                    return value
            except StoreError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return None


@contextmanager
def open_damaged_database(path: Path) -> Iterator[DamagedDatabase]:
    """Yield the views that open: the database as it is, and as RocksDB repairs it.

    The first skips missing files and corrupt log records. The second finds the table files that a damaged
    manifest omits, but drops corrupt blocks silently, and log records of families that have no table file.
    """
    options = create_options(read_only=True)
    options.set_paranoid_checks(False)
    options.set_wal_recovery_mode(rocksdict.DBRecoveryMode.skip_any_corrupted_record())
    with ExitStack() as stack:
        views = []
        with suppress(StoreError):
            views.append(stack.enter_context(closing(Database(path, read_only=True, options=options))))
        with suppress(StoreError), translate_storage_errors(path):
            link_directory = stack.enter_context(link_files(path))
            rocksdict.Rdict.repair(str(link_directory), options)  # it replaces the links, not their targets
            repaired = Database(link_directory, read_only=True, options=options)
            views.append(stack.enter_context(closing(repaired)))
        yield DamagedDatabase(path, views)
