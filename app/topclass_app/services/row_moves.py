"""Gives rows new ids and attributes, keeping their vectors and labels."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

from topclass.data.rows import Attributes, Rows
from topclass_app.collection.protocol import Collection, add_rows
from topclass_app.reporting import Reporter

_BATCH_SIZE = 2000


@dataclass(frozen=True)
class RowMove:
    """Moves the row `old_id` to `new_id`, which may be the same, and merges `attributes` into its own."""

    old_id: str
    new_id: str
    attributes: Attributes


async def move_rows(collection: Collection, moves: Sequence[RowMove], reporter: Reporter) -> None:
    """Apply `moves` as if simultaneously. No two may share an `old_id`, or a `new_id`."""
    reporter.begin_stage("Updating paths", len(moves))
    vacated_ids = {move.old_id for move in moves if move.old_id != move.new_id}
    independent_moves = [move for move in moves if move.new_id not in vacated_ids]
    # These overwrite rows that other moves read, as when files swap names, so they form one final batch.
    chained_moves = [move for move in moves if move.new_id in vacated_ids]
    for batch in filter(None, [*batched(independent_moves, _BATCH_SIZE, strict=False), chained_moves]):
        task = asyncio.ensure_future(_apply_batch(collection, batch))
        try:
            await asyncio.shield(task)
        finally:
            await task  # Ctrl-C must not separate rows from their labels.
        reporter.advance_progress(len(batch))


async def _apply_batch(collection: Collection, moves: Sequence[RowMove]) -> None:
    moves_by_id = {move.old_id: move for move in moves}
    old_rows = await collection.find(list(moves_by_id))
    new_ids = [moves_by_id[id_].new_id for id_ in old_rows.ids]
    attributes = [
        old_attributes | moves_by_id[id_].attributes
        for id_, old_attributes in zip(old_rows.ids, old_rows.attributes, strict=True)
    ]
    # Labels move first: after a crash, the old rows are still there, so the next run repeats the move.
    await collection.concepts.move_labels(
        {old: new for old, new in zip(old_rows.ids, new_ids, strict=True) if old != new}
    )
    await add_rows(collection, Rows(new_ids, old_rows.vectors, attributes))
    await collection.delete(list(set(old_rows.ids) - set(new_ids)))
