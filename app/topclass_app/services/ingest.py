"""Adds descriptor files and images to a collection. An unreadable file is reported and stops no other."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import Any

from topclass import limits
from topclass.data.rows import Rows
from topclass.describe import find_images, image_id
from topclass_app.background import prefetch_items
from topclass_app.collection.protocol import Collection, add_rows
from topclass_app.reporting import Reporter
from topclass_app.services.descriptor_import import DescriptorImporter
from topclass_app.services.image_matching import match_stored_images
from topclass_app.services.image_rows import describe_images, find_stored_rows, select_unchanged_rows
from topclass_app.services.missing_files import find_missing_files
from topclass_app.services.row_moves import move_rows
from topclass_app.services.skipped_files import count_by_suffix

_LOOKUP_BATCH_SIZE = 2000  # A lookup returns whole rows, so this bounds its memory.


@dataclass
class IngestStats:
    """Counts rows by outcome, and skipped files by suffix. The fields are the JSON of `topclass add`."""

    added: int = 0
    unchanged: int = 0
    moved: int = 0
    deleted: int = 0
    not_indexed: dict[str, int] = field(default_factory=dict)
    problems: list[dict[str, str]] = field(default_factory=list)


class Ingester:
    """Writes sources to one collection and accumulates the outcome in `stats`."""

    def __init__(self, collection: Collection, reporter: Reporter) -> None:
        self._collection = collection
        self._reporter = reporter
        self._scanned_ids: set[str] = set()
        self._outdated_ids: set[str] = set()
        self._importer = DescriptorImporter(collection, reporter, self._record_problem)
        self.stats = IngestStats()

    async def add_descriptor_file(self, path: Path, **options: Any) -> None:
        """Add the rows of `path`. `options` go to `DescriptorImporter.add_file`."""
        self.stats.added += await self._importer.add_file(path, **options)

    async def add_images(self, sources: Sequence[Path], describer: str) -> None:
        """Add the images in `sources`, describing only contents that the collection does not have.

        Args:
            sources: Image files, shards and directories.
            describer: The name of the collection's describer.
        """
        paths_by_id = await self._find_changed_images(sources)
        if paths_by_id and (await self._collection.status())["count"]:
            moves = await match_stored_images(self._collection, paths_by_id, self._reporter)
            await move_rows(self._collection, moves, self._reporter)
            for move in moves:
                del paths_by_id[move.new_id]
                if move.old_id == move.new_id:
                    self.stats.unchanged += 1
                else:
                    self.stats.moved += 1
        if paths := list(paths_by_id.values()):
            async with aclosing(
                describe_images(paths, describer, self._reporter, self._record_problem)
            ) as batches:
                async for rows in batches:
                    await self._add_rows(rows)

    async def delete_missing_images(self, directories: Sequence[Path], *, force: bool = False) -> None:
        """Delete the rows of files that no longer exist.

        Args:
            directories: Directories that `add_images` has already scanned.
            force: Whether to delete rows even under a directory that appears to be unmounted.
        """
        self._reporter.begin_stage("Finding deleted files")
        missing = await find_missing_files(
            self._collection, directories, self._scanned_ids, self._reporter, force=force
        )
        for directory, reason in missing.skipped_directories.items():
            self._record_problem(directory, reason)
        for batch in batched(missing.deletable_ids, limits.MAX_K, strict=False):
            await self._collection.delete(list(batch))
            self.stats.deleted += len(batch)

    async def _find_changed_images(self, sources: Sequence[Path]) -> dict[str, Path]:
        """Return, by id, the images that have no row, or whose row lacks their signature or a hash."""
        self._reporter.begin_stage("Finding new images")
        skipped_paths: set[Path] = set()
        all_paths = (path for source in sources for path in find_images(source, skipped_paths.add))
        changed_paths: dict[str, Path] = {}
        async with aclosing(prefetch_items(batched(all_paths, _LOOKUP_BATCH_SIZE, strict=False))) as batches:
            async for batch in batches:
                paths_by_id = {
                    id_: path for path in batch if (id_ := image_id(path)) not in self._scanned_ids
                }
                self._scanned_ids.update(paths_by_id)
                stored_rows = await find_stored_rows(self._collection, paths_by_id)
                unchanged_rows = select_unchanged_rows(stored_rows)
                for id_, attributes in zip(unchanged_rows.ids, unchanged_rows.attributes, strict=True):
                    if "content_hash" in attributes:
                        del paths_by_id[id_]
                        self.stats.unchanged += 1
                self._outdated_ids |= paths_by_id.keys() & stored_rows.ids
                changed_paths |= paths_by_id
                self._reporter.advance_progress(len(batch))
        self.stats.not_indexed = count_by_suffix(skipped_paths)
        return changed_paths

    async def _add_rows(self, rows: Rows) -> None:
        """Add newly described images. An edited one keeps the attributes that its user gave it."""
        if not rows:
            return
        if outdated_ids := self._outdated_ids.intersection(rows.ids):
            old_rows = await self._collection.find(outdated_ids)
            old_attributes = dict(zip(old_rows.ids, old_rows.attributes, strict=True))
            for id_, attributes in zip(rows.ids, rows.attributes, strict=True):
                for name, value in old_attributes.get(id_, {}).items():
                    if name != "taken_at":  # the new contents may have no date
                        attributes.setdefault(name, value)
        await add_rows(self._collection, rows)
        self.stats.added += len(rows)

    def _record_problem(self, path: Path | str, reason: str) -> None:
        self.stats.problems.append({"path": str(path), "reason": reason})
        self._reporter.report_file_warning(path, reason)
