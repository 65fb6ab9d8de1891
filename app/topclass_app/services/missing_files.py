"""Finds the ids of image files that have been deleted.

A file counts as deleted only if the operating system reports that it does not exist. An inaccessible file
does not count, and neither do files that are missing in a pattern typical of an unmounted drive.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path

from topclass.describe import get_image_path, webdataset
from topclass.errors import InputError
from topclass_app.collection.protocol import Collection
from topclass_app.reporting import Reporter
from topclass_app.services.paging import iter_row_pages

# Deleting more ids than this, if they are also more than half of a directory's, requires `force`.
_BULK_DELETE_THRESHOLD = 100


@dataclass(frozen=True)
class MissingFiles:
    """Holds the ids that are safe to delete, and the reason for each directory whose ids are retained."""

    deletable_ids: list[str]
    skipped_directories: dict[Path, str]


async def find_missing_files(
    collection: Collection,
    directories: Sequence[Path],
    existing_ids: Container[str],
    reporter: Reporter,
    *,
    force: bool,
) -> MissingFiles:
    """Return the ids in `collection` whose files are missing.

    Args:
        collection: The collection to scan.
        directories: Only ids under these directories are considered.
        existing_ids: The ids of the files that are known to exist.
        reporter: Receives progress, in rows.
        force: Whether to disable the detection of unmounted drives.
    """
    prefixes = [os.path.join(os.path.abspath(directory), "") for directory in directories]
    unscanned_ids: dict[str, list[str]] = {prefix: [] for prefix in prefixes}
    existing_counts: Counter[str] = Counter()
    async for rows in iter_row_pages(collection):
        for id_ in rows.ids:
            path = str(get_image_path(id_) or "") if id_.startswith("file:") else id_
            for prefix in filter(path.startswith, prefixes):
                if id_ in existing_ids:
                    existing_counts[prefix] += 1
                else:
                    unscanned_ids[prefix].append(id_)
        reporter.advance_progress(len(rows))
    # Sorting groups the members of each shard, so that it is listed once.
    missing_ids = {
        prefix: list(filter(is_image_missing, sorted(ids))) for prefix, ids in unscanned_ids.items()
    }

    unmounted: dict[Path, list[str]] = {}
    for prefix, ids in missing_ids.items():
        if ids and not force:
            existing_count = existing_counts[prefix]
            is_bulk_delete = not existing_count or len(ids) > max(existing_count, _BULK_DELETE_THRESHOLD)
            unmounted |= {Path(prefix): ids} if is_bulk_delete else _find_unmounted_paths(ids)
    retained_ids = {id_ for ids in unmounted.values() for id_ in ids}
    return MissingFiles(
        deletable_ids=sorted({id_ for ids in missing_ids.values() for id_ in ids} - retained_ids),
        skipped_directories={
            directory: f"{len(ids):,} of its indexed images are missing, as if a drive were unmounted, so "
            "they remain in the collection; if the files were deleted, repeat with --force"
            for directory, ids in unmounted.items()
        },
    )


def is_image_missing(id_: str) -> bool:
    """Return whether `id_` names a file, or a member of a shard, that is known not to exist."""
    path = get_image_path(id_)
    if path is None:
        return False
    if shard := webdataset.find_shard(path):
        try:
            return path.relative_to(shard).as_posix() not in webdataset.list_members(shard)
        except InputError:
            return False
    return _is_missing(path)


def _is_missing(path: Path) -> bool:
    try:
        os.stat(path)
    except FileNotFoundError, NotADirectoryError:
        return True
    except OSError, ValueError:
        pass
    return False


def _find_unmounted_paths(missing_ids: list[str]) -> dict[Path, list[str]]:
    """Return the ids under each dangling symlink, and under each empty directory that had several."""
    ids_by_existing_ancestor = defaultdict(list)
    for id_ in missing_ids:
        path = get_image_path(id_) or Path(id_)
        ancestor = next(filter(os.path.lexists, (path, *path.parents)))
        ids_by_existing_ancestor[ancestor].append(id_)
    return {
        path: ids
        for path, ids in ids_by_existing_ancestor.items()
        if _is_missing(path) or (len(ids) > 1 and path.is_dir() and _has_no_visible_entries(path))
    }


def _has_no_visible_entries(directory: Path) -> bool:
    try:
        return all(name.startswith(".") for name in os.listdir(directory))
    except OSError:
        return True
