"""Reads random samples and pages of rows. The id hashes in memory select the rows to read from disk."""

from collections.abc import Sequence

import numpy as np

from topclass.data.id_hash import hash_ids
from topclass.data.rows import Rows
from topclass.mifile.generation import Snapshot
from topclass.query.filters import Condition


def sample_rows(snapshot: Snapshot, n: int, seed: int | None, indices: np.ndarray | None = None) -> Rows:
    """Return up to `n` distinct random rows, or only those at `indices` within that sample."""
    rows = np.random.default_rng(seed).choice(snapshot.count, min(n, snapshot.count), replace=False)
    if indices is not None:
        rows = rows[indices[indices < len(rows)]]
    if snapshot.count < len(snapshot.alive):
        rows = np.flatnonzero(snapshot.alive)[rows]
    return snapshot.pages.read_rows(rows, attributes=True)


def read_page(
    snapshots: Sequence[Snapshot], after: str, n: int, conditions: Sequence[Condition] = ()
) -> Rows:
    """Return the `n` rows that satisfy `conditions` and follow the id `after` in (id hash, id) order. An
    empty `after` is the start.
    """
    start_hash = int(hash_ids([after])[0]) if after else 0
    candidates = list(zip(snapshots, _find_next_rows(snapshots, conditions, start_hash, n), strict=True))
    rows = Rows.concatenate(
        [snapshot.pages.read_rows(row_numbers, attributes=True) for snapshot, row_numbers in candidates]
    )
    sort_keys = list(
        zip(
            np.concatenate(
                [snapshot.id_hashes[row_numbers] for snapshot, row_numbers in candidates]
            ).tolist(),
            rows.ids,
            strict=True,
        )
    )
    order = sorted(range(len(sort_keys)), key=sort_keys.__getitem__)
    return rows.select_rows([i for i in order if sort_keys[i] > (start_hash, after)][:n])


def _find_next_rows(
    snapshots: Sequence[Snapshot], conditions: Sequence[Condition], start_hash: int, n: int
) -> list[np.ndarray]:
    """Return each snapshot's matching rows whose hash is `start_hash` or among the next `n` of them all."""
    masks = [snapshot.match_rows(conditions) for snapshot in snapshots]
    # Hashes are uniform, so this range is expected to hold about twice the rows needed.
    hash_range = (2 * n + 64) * 2**64 // max(int(sum(map(np.count_nonzero, masks))), 1)
    while True:
        lower_bound = np.uint64(start_hash)
        upper_bound = np.uint64(min(start_hash + hash_range, 2**64 - 1))
        candidates = [
            np.flatnonzero((snapshot.id_hashes >= lower_bound) & (snapshot.id_hashes <= upper_bound) & mask)
            for snapshot, mask in zip(snapshots, masks, strict=True)
        ]
        id_hashes = [
            snapshot.id_hashes[row_numbers]
            for snapshot, row_numbers in zip(snapshots, candidates, strict=True)
        ]
        sorted_hashes = np.sort(np.concatenate(id_hashes))
        if (last_index := int(np.searchsorted(sorted_hashes, lower_bound, "right")) + n - 1) < len(
            sorted_hashes
        ):
            return [
                row_numbers[hashes <= sorted_hashes[last_index]]
                for row_numbers, hashes in zip(candidates, id_hashes, strict=True)
            ]
        if upper_bound == 2**64 - 1:
            return candidates
        hash_range *= 4
