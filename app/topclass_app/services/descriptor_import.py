"""Adds descriptor files to a collection, keeping their vector columns aligned with the collection's."""

from collections.abc import Callable, Sequence
from contextlib import aclosing
from functools import cache
from pathlib import Path
from typing import Any

from topclass.errors import InputError
from topclass.files import read_rows
from topclass_app.background import prefetch_items
from topclass_app.collection.protocol import Collection, add_rows
from topclass_app.reporting import Reporter


class DescriptorImporter:
    """Writes descriptor files to `collection`, and calls `record_problem(path, reason)` for invalid ones."""

    def __init__(
        self, collection: Collection, reporter: Reporter, record_problem: Callable[[Path, str], None]
    ) -> None:
        self._collection = collection
        self._reporter = reporter
        self._record_problem = record_problem
        self._report_once = cache(reporter.report_warning)
        self._width: int | None = None
        self._vector_columns: Sequence[str] | None = None

    async def add_file(self, path: Path, *, skip_bad_rows: bool = False, **file_options: Any) -> int:
        """Add the rows of `path`, up to the first invalid batch unless `skip_bad_rows` is set.

        Args:
            path: A file, a directory of shards, or - for standard input.
            skip_bad_rows: Whether to report each invalid row and continue.
            **file_options: Options for `read_rows`.

        Returns:
            The number of rows added.
        """
        self._reporter.begin_stage(f"Adding {path.name}")
        if self._width is None:
            status = await self._collection.status()
            self._width = status["width"]
            self._vector_columns = status["vector_columns"]
        added_count = 0
        skipped_count = 0

        def skip_row(reason: str) -> None:
            nonlocal skipped_count
            skipped_count += 1
            self._reporter.report_warning(reason)

        reader = read_rows(
            path,
            width=self._width,
            expected_columns=self._vector_columns,
            on_bad_row=skip_row if skip_bad_rows else None,
            on_notice=self._report_once,
            **file_options,
        )
        try:
            async with aclosing(prefetch_items(reader)) as batches:
                async for rows in batches:
                    if rows.vector_columns and not self._vector_columns:
                        await self._collection.ensure_vector_columns(rows.vector_columns)
                        self._vector_columns = rows.vector_columns
                    await add_rows(self._collection, rows)
                    added_count += len(rows)
                    self._width = rows.vectors.shape[1]
                    self._reporter.advance_progress(len(rows))
        except InputError as error:
            suffix = f" (its first {added_count:,} rows were added)" if added_count else ""
            self._record_problem(path, f"{error}{suffix}")
        if skipped_count:
            self._record_problem(path, f"skipped {skipped_count:,} bad row{'s' * (skipped_count > 1)}")
        return added_count
