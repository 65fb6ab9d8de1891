"""Changes the ids of a directory's images after the directory has moved. No image is read."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

from topclass.data.rows import Attributes, Rows
from topclass.describe import get_file_signature, get_image_path, image_id
from topclass.errors import InputError
from topclass_app.collection.protocol import Collection
from topclass_app.reporting import Reporter
from topclass_app.services.image_paths import has_file_signature
from topclass_app.services.paging import iter_row_pages
from topclass_app.services.row_moves import RowMove, move_rows


@dataclass(frozen=True)
class RelocationStats:
    """Counts rows by outcome. The field names are the JSON output of `topclass relocate`."""

    moved: int
    missing: list[str]


async def relocate_images(
    collection: Collection, old_directory: Path, new_directory: Path, reporter: Reporter
) -> RelocationStats:
    """Move each row under `old_directory` to the same relative path under `new_directory`.

    A row whose file is not there keeps its id, and is listed in `missing`.

    Args:
        collection: The collection to change.
        old_directory: An absolute path, which need not exist.
        new_directory: Another absolute path.
        reporter: Receives progress, in rows.

    Raises:
        InputError: No id is under `old_directory`.
    """
    moves: list[RowMove] = []
    missing_ids: list[str] = []

    def plan_moves(rows: Rows) -> None:
        for id_, attributes in zip(rows.ids, rows.attributes, strict=True):
            path = get_image_path(id_)
            if path is None or not path.is_relative_to(old_directory):
                continue
            if move := _plan_move(id_, attributes, new_directory / path.relative_to(old_directory)):
                moves.append(move)
            # If one directory contains the other, an earlier run may have moved the row already.
            elif not (path.is_relative_to(new_directory) and get_file_signature(path)):
                missing_ids.append(id_)

    reporter.begin_stage("Finding images", (await collection.status())["count"])
    async with aclosing(iter_row_pages(collection)) as pages:
        async for rows in pages:
            await asyncio.to_thread(plan_moves, rows)
            reporter.advance_progress(len(rows))
    if not moves and not missing_ids:
        raise InputError(f"no image of the collection is under {old_directory}; give the ids' own directory")
    await move_rows(collection, moves, reporter)
    return RelocationStats(moved=len(moves), missing=sorted(missing_ids))


def _plan_move(id_: str, attributes: Attributes, new_path: Path) -> RowMove | None:
    if not (signature := get_file_signature(new_path)):
        return None
    updates: Attributes = {}
    if has_file_signature(id_, attributes):
        if "content_hash" in attributes:
            updates = {"directory": image_id(new_path.parent)}
        elif attributes["size_bytes"] == signature["size_bytes"]:
            # Copying may have changed the modification time, and there is no hash to recognise the file by.
            updates = signature
    return RowMove(id_, image_id(new_path), updates)
