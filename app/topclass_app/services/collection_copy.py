"""Streams one collection into another, resumably.

Pages have a fixed order, so the last id written is enough to resume. It is checkpointed only after its page
is durable, and the checkpoint is ignored if either collection appears to have been recreated.
"""

import asyncio
import hashlib
import os
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import platformdirs

from topclass.atomic import write_atomically
from topclass_app.collection.protocol import Collection, add_rows
from topclass_app.reporting import Reporter
from topclass_app.services.paging import iter_row_pages
from topclass_app.services.uploads import copy_uploads


class CopyCheckpoint(msgspec.Struct):
    """The stored progress of a copy. The encoded field names are a stored format."""

    last_id: str | None = msgspec.field(default=None, name="after")
    row_count: int = msgspec.field(default=0, name="copied")
    target_epoch: Any = msgspec.field(default=None, name="epoch")


@dataclass(frozen=True)
class CopyStats:
    """Counts rows, models and concepts. The field names are the JSON output of `topclass copy`."""

    copied: int
    copied_earlier: int
    models: int
    concepts: int


def get_checkpoint_path(source_location: str, target_location: str) -> Path:
    """Return the checkpoint file for two resolved locations.

    It is in the user's state directory, because a Kafka collection has no local directory.
    """
    digest = hashlib.sha256(os.fsencode(f"{source_location}\0{target_location}")).hexdigest()[:32]
    return platformdirs.user_state_path("topclass") / f"copy-{digest}.json"


async def copy_collection(
    source: Collection, target: Collection, checkpoint_path: Path, reporter: Reporter
) -> CopyStats:
    """Copy the rows and uploads of `source` to `target`, then its registered models and its concepts.

    Args:
        source: The collection to read.
        target: The collection to write.
        checkpoint_path: The file to resume from and to update. It is deleted on completion.
        reporter: Receives progress, in rows.

    Returns:
        The numbers of rows copied by this run and by earlier runs, and the numbers of models and concepts.
    """
    checkpoint = await _load_checkpoint(source, target, checkpoint_path)
    initial_row_count = checkpoint.row_count
    checkpoint_path.parent.mkdir(parents=True, exist_ok=True)
    status = await source.status()
    if status["vector_columns"]:
        await target.ensure_vector_columns(status["vector_columns"])
    reporter.begin_stage("Copying", status["count"])
    reporter.advance_progress(initial_row_count)
    async with aclosing(iter_row_pages(source, checkpoint.last_id)) as pages:
        async for rows in pages:
            await asyncio.to_thread(copy_uploads, rows.ids, source, target)
            await add_rows(target, rows)
            checkpoint = CopyCheckpoint(
                last_id=rows.ids[-1],
                row_count=checkpoint.row_count + len(rows),
                target_epoch=_get_epoch(target),
            )
            write_atomically(checkpoint_path, msgspec.json.encode(checkpoint))
            reporter.advance_progress(len(rows))
    model_names = await source.models()
    for name in model_names:
        await target.register(name, await source.model(name))
    concept_count = await source.concepts.copy_concepts(target.concepts)
    checkpoint_path.unlink(missing_ok=True)
    return CopyStats(
        copied=checkpoint.row_count - initial_row_count,
        copied_earlier=initial_row_count,
        models=len(model_names),
        concepts=concept_count,
    )


async def _load_checkpoint(source: Collection, target: Collection, path: Path) -> CopyCheckpoint:
    """Return the checkpoint in `path`, or an initial one if it is missing, corrupt or stale."""
    try:
        checkpoint = msgspec.json.decode(path.read_bytes(), type=CopyCheckpoint)
    except FileNotFoundError, msgspec.DecodeError:
        return CopyCheckpoint()
    return checkpoint if await _can_resume(source, target, checkpoint) else CopyCheckpoint()


async def _can_resume(source: Collection, target: Collection, checkpoint: CopyCheckpoint) -> bool:
    if checkpoint.last_id is None or not (last_row := await source.find([checkpoint.last_id])):
        return False
    if (epoch := _get_epoch(target)) is not None:
        return epoch == checkpoint.target_epoch
    has_last_row = np.array_equal(last_row.vectors, (await target.find(last_row.ids)).vectors)
    return has_last_row and (await target.status())["count"] >= checkpoint.row_count


def _get_epoch(collection: Collection) -> Any:
    """Return a Kafka collection's epoch, which reveals re-creation without a worker; None if embedded."""
    return collection.settings.epoch if hasattr(collection, "settings") else None
