"""The shards as one query sees them, and the candidates that a strategy passes to reranking."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from topclass.mifile.generation import Generation, Snapshot
from topclass.mifile.inverted_lists import InvertedLists
from topclass.query.options import Query
from topclass.search.scan.candidate_pool import to_typed_list
from topclass.search.scan.list_scanner import ShardLists

_NO_MASK = np.empty(0, np.uint8)


@dataclass
class _PreparedLists:
    """Arguments for compiled functions. A snapshot caches them, so they must not refer to the snapshot."""

    inverted_lists: InvertedLists
    allowed: np.ndarray | None

    @cached_property
    def lists(self) -> ShardLists:
        return make_shard_lists(self.inverted_lists, self.allowed)

    @cached_property
    def typed_list(self) -> list[ShardLists]:
        return to_typed_list([self.lists])


class Shard:
    """A generation's snapshot, restricted to the rows that a query may return.

    Attributes:
        allowed: (rows,) bool: whether each row is alive, matches `where` and is not excluded.
        count: The number of allowed rows.
    """

    def __init__(self, generation: Generation, snapshot: Snapshot, allowed: np.ndarray, count: int) -> None:
        self.generation = generation
        self.snapshot = snapshot
        self.allowed = allowed
        self.count = count
        cache = snapshot.search_cache if allowed is snapshot.alive else []
        if not cache:
            cache.append(_PreparedLists(snapshot.inverted_lists, allowed if count < len(allowed) else None))
        self._prepared: _PreparedLists = cache[0]

    @property
    def lists(self) -> ShardLists:
        """The inverted lists and the filter, as compiled functions take them."""
        return self._prepared.lists


def collect_lists(shards: Sequence[Shard]) -> list[ShardLists]:
    """Return the `lists` of all `shards` as a Numba typed list."""
    if len(shards) == 1:
        return shards[0]._prepared.typed_list
    return to_typed_list([shard.lists for shard in shards])


def make_shard_lists(inverted_lists: InvertedLists, allowed: np.ndarray | None) -> ShardLists:
    """Return `inverted_lists` as compiled functions take them. `allowed` is (rows,) bool, or None for all."""
    mask = _NO_MASK
    outlier_slots = inverted_lists.outlier_slots
    if allowed is not None:
        mask = np.packbits(allowed, bitorder="little")  # At one bit per row, it stays in the CPU cache.
        outlier_slots = outlier_slots[allowed[inverted_lists.get_rows(outlier_slots)]]
    quantizer = inverted_lists.quantizer
    return ShardLists(
        tiles=inverted_lists.tiles,
        first_tiles=inverted_lists.heads.first_tiles,
        sizes=inverted_lists.sizes,
        squared_radii=inverted_lists.squared_radii,
        mean_squared_radius=inverted_lists.mean_squared_radius,
        references=quantizer.references,
        dimension_scales=quantizer.dimension_scales,
        weights=quantizer.weights,
        typical_squared_norm=quantizer.typical_squared_norm,
        reference_index=quantizer.reference_index,
        outlier_limit=inverted_lists.outlier_limit,
        outlier_slots=outlier_slots,
        mask=mask,
    )


def select_shards(generations: Sequence[Generation], query: Query) -> list[Shard]:
    """Return the shards that have eligible rows. The largest is first, because it is sampled for all."""
    shards = []
    for generation in generations:
        snapshot, excluded = generation.locate_ids(query.exclude)
        if snapshot is None:
            continue
        allowed = snapshot.attribute_index.match_rows(
            query.where, snapshot.state.segment_count, snapshot.alive
        )
        if query.exclude:
            allowed = allowed.copy()
            allowed[excluded[excluded >= 0]] = False
        if count := snapshot.count if allowed is snapshot.alive else int(np.count_nonzero(allowed)):
            shards.append(Shard(generation, snapshot, allowed, count))
    return sorted(shards, key=lambda shard: -shard.snapshot.count)


class Candidates(NamedTuple):
    """Rows that may belong in the result, with approximate scores."""

    shard_indices: np.ndarray  # (n,) int32
    rows: np.ndarray  # (n,) int64
    scores: np.ndarray  # (n,) float64; not finite if unknown
    error_scales: np.ndarray  # (n,) float64, proportional to the scores' errors; 0 once a score is exact

    @classmethod
    def from_shard(
        cls, shard_index: int, rows: np.ndarray, scores: np.ndarray, error_scales: np.ndarray
    ) -> Candidates:
        """Return candidates that all belong to one shard."""
        return cls(np.full(len(rows), shard_index, np.int32), rows, scores, error_scales)


def concatenate_candidates(chunks: Sequence[Candidates]) -> Candidates:
    """Concatenate one or more `chunks` into new arrays."""
    return Candidates(*map(np.concatenate, zip(*chunks, strict=True)))
