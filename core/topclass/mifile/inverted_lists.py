"""The in-memory inverted lists: for each reference, a linked list of tiles of encoded rows.

Rows are only appended, and each `InvertedLists` has its own copy of the list sizes. An earlier instance
therefore stays valid without a lock while the writer fills slots that it does not count.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from topclass.jit.compiler import jit_entry
from topclass.mifile.coarse_quantizer import CoarseQuantizer
from topclass.mifile.outliers import compute_outlier_limit
from topclass.mifile.residual_codec import (
    TILE_SIZE,
    EncodedRows,
    Tiles,
    count_code_words,
    count_tile_lines,
    decode_slots,
    get_squared_norm,
    write_slots,
)
from topclass.storage.growable_array import ensure_capacity


class _ListHeads(NamedTuple):
    """The linked list of each cell. Every field is (cells,) int64."""

    first_tiles: np.ndarray
    last_tiles: np.ndarray
    current_tiles: np.ndarray  # the tile that received the latest row
    capacities: np.ndarray  # slots


@jit_entry
def _link_tiles(tiles: Tiles, heads: _ListHeads, new_tile_counts: np.ndarray, first_free_tile: int) -> None:
    """Append free tiles to each cell's list. `new_tile_counts` is (cells,) int64."""
    tile = first_free_tile
    for cell in range(len(new_tile_counts)):
        for _ in range(new_tile_counts[cell]):
            if heads.capacities[cell]:
                tiles.next_tiles[heads.last_tiles[cell]] = tile
            else:
                heads.first_tiles[cell] = tile
            heads.last_tiles[cell] = tile
            heads.capacities[cell] += TILE_SIZE
            tiles.cells[tile] = cell
            tiles.next_tiles[tile] = tile
            tile += 1


@jit_entry
def _insert_rows(
    tiles: Tiles, heads: _ListHeads, sizes: np.ndarray, encoded: EncodedRows, first_row: int
) -> np.ndarray:
    """Write `encoded` as rows `first_row` onward, and return their (n,) int64 slots, which were reserved.

    The (cells,) int64 `sizes` are updated.
    """
    slots = np.empty(len(encoded.cells), np.int64)
    current_tiles = heads.current_tiles
    for i, cell in enumerate(encoded.cells):
        lane = sizes[cell] % TILE_SIZE
        if lane == 0:
            current_tiles[cell] = (
                tiles.next_tiles[current_tiles[cell]] if sizes[cell] else heads.first_tiles[cell]
            )
        tile = current_tiles[cell]
        slots[i] = tile * TILE_SIZE + lane
        tiles.rows[tile, lane] = first_row + i
        sizes[cell] += 1
    write_slots(tiles, encoded, slots)
    return slots


@jit_entry
def _read_squared_norms(coarse: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Return the (n,) float32 squared residual norms in the (n,) int64 `slots`; 0 for an empty slot."""
    squared_norms = np.empty(len(slots), np.float32)
    for i, slot in enumerate(slots):
        squared_norms[i] = get_squared_norm(coarse, slot)
    return squared_norms


def _allocate_aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return zeros of a 4-byte `dtype` that start on a cache line, so that no vector load spans two."""
    size = int(np.prod(shape))
    buffer: np.ndarray = np.zeros(size + 16, dtype)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + size].reshape(shape)


@dataclass(frozen=True)
class InvertedLists:
    """One version of the lists. Later versions share its tiles."""

    quantizer: CoarseQuantizer
    tiles: Tiles
    tile_count: int  # tiles in use
    heads: _ListHeads
    sizes: np.ndarray  # (cells,) int64: rows in each cell, dead ones included
    squared_norm_sums: (
        np.ndarray
    )  # (cells,) float64: the sum of their squared residual norms, up to the limit
    outlier_slots: np.ndarray  # (outliers,) int64: rows whose squared residual norm exceeds the limit
    outlier_limit: float = 0.0
    limit_row_count: int = 0  # the number of rows from which the limit was computed

    @classmethod
    def create_empty(cls, quantizer: CoarseQuantizer, expected_rows: int) -> InvertedLists:
        """Return empty lists that can take `expected_rows` rows before their tiles are reallocated."""
        cell_count, width = quantizer.references.shape
        capacity = expected_rows // TILE_SIZE + cell_count
        tiles = Tiles(
            coarse=_allocate_aligned_zeros((capacity, 1 + count_tile_lines(width), TILE_SIZE), np.uint32),
            middle=_allocate_aligned_zeros((capacity, count_tile_lines(width), TILE_SIZE), np.uint32),
            low=_allocate_aligned_zeros((capacity, TILE_SIZE, count_code_words(width) + 1), np.uint32),
            rows=_allocate_aligned_zeros((capacity, TILE_SIZE), np.int32),
            cells=np.zeros(capacity, np.int32),
            next_tiles=np.zeros(capacity, np.int32),
        )
        heads = _ListHeads(*np.zeros((4, cell_count), np.int64))
        sizes = np.zeros(cell_count, np.int64)
        return cls(quantizer, tiles, 0, heads, sizes, np.zeros(cell_count), np.empty(0, np.int64))

    def reserve_slots(self, cells: np.ndarray) -> InvertedLists:
        """Return a version with a free slot for each element of `cells`.

        Tiles that one call adds to a cell are contiguous, which makes scanning them faster.
        """
        required_sizes = self.sizes + np.bincount(cells, minlength=len(self.sizes))
        new_tile_counts = np.maximum(-((self.heads.capacities - required_sizes) // TILE_SIZE), 0)
        tile_count = self.tile_count + int(new_tile_counts.sum())
        heads = _ListHeads(*(array.copy() for array in self.heads))
        tiles = Tiles(*(ensure_capacity(array, tile_count) for array in self.tiles))
        _link_tiles(tiles, heads, new_tile_counts, self.tile_count)
        return replace(self, tiles=tiles, tile_count=tile_count, heads=heads)

    def append_rows(self, encoded: EncodedRows, first_row: int) -> InvertedLists:
        """Return a version that also holds `encoded`, numbered from `first_row`."""
        reserved = self.reserve_slots(encoded.cells)
        sizes = self.sizes.copy()
        slots = _insert_rows(reserved.tiles, reserved.heads, sizes, encoded, first_row)
        lists = replace(reserved, sizes=sizes)
        if sizes.sum() > 2 * self.limit_row_count:  # Doubling makes the cost per row constant.
            return lists._recompute_statistics()
        return lists._add_statistics(slots, _read_squared_norms(lists.tiles.coarse, slots))

    def _recompute_statistics(self) -> InvertedLists:
        """Return a version whose outlier limit and statistics derive from all rows."""
        slots = np.arange(self.tile_count * TILE_SIZE)
        squared_norms = _read_squared_norms(self.tiles.coarse, slots)
        return replace(
            self,
            squared_norm_sums=np.zeros(len(self.sizes)),
            outlier_slots=np.empty(0, np.int64),
            outlier_limit=compute_outlier_limit(squared_norms),
            limit_row_count=int(self.sizes.sum()),
        )._add_statistics(slots, squared_norms)

    def _add_statistics(self, slots: np.ndarray, squared_norms: np.ndarray) -> InvertedLists:
        cells = self.tiles.cells[slots // TILE_SIZE]
        sums = np.bincount(cells, np.minimum(squared_norms, self.outlier_limit), len(self.sizes))
        return replace(
            self,
            squared_norm_sums=self.squared_norm_sums + sums,
            outlier_slots=np.append(self.outlier_slots, slots[squared_norms > self.outlier_limit]),
        )

    @cached_property
    def squared_radii(self) -> np.ndarray:
        """The mean squared residual norm of each cell, as (cells,) float32."""
        return (self.squared_norm_sums / np.maximum(self.sizes, 1)).astype(np.float32)

    @cached_property
    def mean_squared_radius(self) -> float:
        """The mean squared residual norm of all rows, with outliers counted at the limit."""
        return float(self.squared_norm_sums.sum() / max(self.sizes.sum(), 1))

    def get_rows(self, slots: np.ndarray) -> np.ndarray:
        """Return the int64 row number in each of `slots`."""
        return self.tiles.rows.take(slots).astype(np.int64)

    def get_vector_scales(self, slots: np.ndarray) -> np.ndarray:
        """Return the float32 vector scale of the row in each of `slots`."""
        low = self.tiles.low
        return low.reshape(-1, low.shape[2])[slots, -1].view(np.float32)

    def decode_slots(self, slots: np.ndarray) -> np.ndarray:
        """Return the (n, width) float32 reconstruction of the preprocessed rows in `slots`."""
        return decode_slots(self.tiles, self.quantizer.references, self.quantizer.dimension_scales, slots)
