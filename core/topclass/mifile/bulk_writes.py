"""Implements the writes that span many rows: adding in batches, deleting by filter, updating attributes."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec
import numpy as np

from topclass.data.attribute_updates import apply_update
from topclass.data.rows import Attributes, Rows
from topclass.mifile.generation import NO_ID_HASHES, Snapshot
from topclass.mifile.store import Store
from topclass.query.filters import Condition

_BATCH_BYTES = 2**26  # of vectors, and of attributes
_UPDATE_BATCH_BYTES = 2**24


def add_rows(store: Store, rows: Rows) -> None:
    """Write the validated `rows` in atomic batches of bounded size."""
    store.prepare_write(rows.vectors)
    for batch in _split_rows(rows):
        store.write_batch(batch, (), None)
    store.schedule_rebuild()


def _split_rows(rows: Rows) -> Iterator[Rows]:
    max_rows = max(1, _BATCH_BYTES // max(4 * rows.vectors.shape[1], 256))
    offsets = np.zeros(len(rows) + 1, np.int64)  # of each row's encoded attributes
    if any(rows.attributes):
        offsets[1:] = np.fromiter(map(len, map(msgspec.msgpack.encode, rows.attributes)), np.int64).cumsum()
    start = 0
    while start < len(rows):
        stop = min(start + max_rows, int(offsets.searchsorted(offsets[start] + _BATCH_BYTES, "right")) - 1)
        yield rows.select_rows(slice(start, stop))
        start = stop


def delete_matching_rows(store: Store, conditions: Sequence[Condition]) -> int:
    """Delete the rows that satisfy `conditions` in one atomic write, and return their number."""
    with store.lock_generation() as generation:
        if (snapshot := generation.snapshot) is None:
            return 0
        deleted_rows = np.flatnonzero(snapshot.match_rows(conditions))
        store.commit_segment(Rows.create_empty(store.width), NO_ID_HASHES, deleted_rows, None)
    store.schedule_rebuild()
    return len(deleted_rows)


def update_attributes(store: Store, updates: Mapping[str, Attributes]) -> int:
    """Rewrite the rows that exist among the keys of `updates`, and return their number."""
    with store.lock_generation() as generation:
        snapshot, row_numbers = generation.locate_ids(list(updates))
        if snapshot is None:
            return 0
        row_numbers = np.sort(row_numbers[row_numbers >= 0])
        for _ in _iter_updated_rows(snapshot, row_numbers, updates):
            pass  # an oversized result raises here, before anything is written
        for rows in _iter_updated_rows(snapshot, row_numbers, updates):
            store.write_batch(rows, (), None)
    store.schedule_rebuild()
    return len(row_numbers)


def _iter_updated_rows(
    snapshot: Snapshot, row_numbers: np.ndarray, updates: Mapping[str, Attributes]
) -> Iterator[Rows]:
    for _, rows in snapshot.pages.iter_rows(row_numbers, _UPDATE_BATCH_BYTES):
        attributes = [
            apply_update(id_, current, updates[id_])
            for id_, current in zip(rows.ids, rows.attributes, strict=True)
        ]
        yield Rows(rows.ids, rows.vectors, attributes)
