"""Maps id hashes to row numbers, in 14 to 20 bytes of memory per row and without disk reads.

Two ids may share a hash, so a match is only a candidate: the caller compares the stored id.
"""

from typing import NamedTuple

import numpy as np

from topclass.jit.compiler import jit_entry
from topclass.storage.growable_array import ensure_capacity


class HashMatches(NamedTuple):
    """Pairs of a requested id and a live row with the same id hash, in request order."""

    id_indices: np.ndarray  # (matches,) int64 indices into the requested ids
    rows: np.ndarray  # (matches,) int64 row numbers

    def select_matches(self, indices: slice | list[int]) -> HashMatches:
        return HashMatches(self.id_indices[indices], self.rows[indices])


@jit_entry
def _insert_rows(slots: np.ndarray, id_hashes: np.ndarray, alive: np.ndarray, start: int, stop: int) -> None:
    """Insert the live rows from `start` to `stop` by linear probing.

    Args:
        slots: (power of two,) int32, modified in place. A slot holds a row number plus one, or 0 if empty.
        id_hashes: (rows,) uint64.
        alive: (rows,) bool.
    """
    mask = len(slots) - 1
    for row in range(start, stop):
        if alive[row]:
            slot = np.int64(id_hashes[row] >> np.uint64(32)) & mask  # the low bits select the shard
            while slots[slot] and alive[slots[slot] - 1]:  # a deleted row's slot is reused
                slot = (slot + 1) & mask
            slots[slot] = row + 1


@jit_entry
def _probe_slots(
    slots: np.ndarray, id_hashes: np.ndarray, alive: np.ndarray, requested_hashes: np.ndarray, out: np.ndarray
) -> int:
    """Find the live rows that have the requested hashes.

    Args:
        slots, id_hashes, alive: As for `_insert_rows`.
        requested_hashes: (n,) uint64.
        out: (2, capacity) int64. Receives indices into `requested_hashes`, and row numbers.

    Returns:
        The number of matches, which may exceed the capacity of `out`.
    """
    mask = len(slots) - 1
    match_count = 0
    for i in range(len(requested_hashes)):
        slot = np.int64(requested_hashes[i] >> np.uint64(32)) & mask
        while slots[slot]:
            row = slots[slot] - 1
            if id_hashes[row] == requested_hashes[i] and alive[row]:
                if match_count < out.shape[1]:
                    out[0, match_count] = i
                    out[1, match_count] = row
                match_count += 1
            slot = (slot + 1) & mask
    return match_count


class IdTable:
    """An open-addressing hash table of row numbers.

    It is not thread-safe, but the `id_hashes` of existing rows never change.
    """

    def __init__(self) -> None:
        self.id_hashes = np.zeros(0, np.uint64)
        self._slots = np.zeros(16, np.int32)
        self._row_count = 0

    def append_rows(self, id_hashes: np.ndarray, alive: np.ndarray) -> None:
        """Append rows with these `id_hashes`. `alive` is the mask of all rows, including the new ones."""
        start = self._row_count
        self._row_count += len(id_hashes)
        self.id_hashes = ensure_capacity(self.id_hashes, self._row_count)
        self.id_hashes[start : self._row_count] = id_hashes
        if 3 * self._row_count > 2 * len(self._slots):
            self._slots = np.zeros(1 << (3 * self._row_count // 2).bit_length(), np.int32)
            start = 0
        _insert_rows(self._slots, self.id_hashes, alive, start, self._row_count)

    def find_matches(self, requested_hashes: np.ndarray, alive: np.ndarray) -> HashMatches:
        """Return the `alive` rows that have one of the `requested_hashes`."""
        out = np.empty((2, len(requested_hashes)), np.int64)
        while (
            match_count := _probe_slots(self._slots, self.id_hashes, alive, requested_hashes, out)
        ) > out.shape[1]:
            out = np.empty((2, match_count), np.int64)
        return HashMatches(*out[:, :match_count])
