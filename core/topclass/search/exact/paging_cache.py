"""What `exact` keeps between the pages of one ranking, so that paging takes linear time.

It keeps each row's approximate score, so that the rows are scanned once. Rows that those scores cannot tell
apart must all be read, and it keeps their order, so that no later page reads them all again. Row numbers are
valid for as long as their generation exists, and a stored row never changes.
"""

import threading
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from topclass.mifile.generation import Generation
from topclass.models.model import Model
from topclass.query.options import Query
from topclass.query.results import rank_indices
from topclass.search.candidates import Shard
from topclass.search.scoring.row_scoring import ApproximateScores

_MAX_CACHED_RANKINGS = 2
_ID_BATCH_BYTES = 2**22


class _SortedRun(NamedTuple):
    """Rows in the order of results, with their exact scores."""

    rows: np.ndarray  # (n,) int64
    scores: np.ndarray  # (n,) float64
    row_count: int  # of the snapshot that they were read from


@dataclass
class PagingCache:
    """The state of one ranking of one generation. Several threads may use it at once.

    Attributes:
        table: By row number. A score of NaN is unknown, and an error scale of 0 rules the row out.
        runs: It is only appended to.
    """

    table: ApproximateScores
    runs: list[_SortedRun] = field(default_factory=list)

    def get_scores(
        self, rows: np.ndarray, score_rows: Callable[[np.ndarray], ApproximateScores]
    ) -> ApproximateScores:
        """Return the scores of the row numbers `rows`, calling `score_rows` for those that are unknown."""
        table = self.table
        unknown_rows = rows[np.isnan(table.scores[rows])]
        computed = score_rows(unknown_rows)
        # The scale is written first, because another thread uses it as soon as it sees the score.
        table.error_scales[unknown_rows] = computed.error_scales
        table.scores[unknown_rows] = computed.scores
        return ApproximateScores(table.scores[rows], table.error_scales[rows])

    def split_rows(self, shard: Shard, query: Query) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the runs that may be on this page, and the allowed rows that are in no run."""
        is_unsorted = shard.allowed.copy()
        head_rows = [np.empty(0, np.int64)]
        head_scores = [np.empty(0)]
        for run in [run for run in self.runs if run.row_count <= len(is_unsorted)]:
            start = _find_cursor(run, shard, query)
            is_eligible = is_unsorted[run.rows[start:]]
            if query.min_score is not None:
                is_eligible &= run.scores[start:] >= query.min_score
            head = start + np.flatnonzero(is_eligible)[: query.k]
            head_rows.append(run.rows[head])
            head_scores.append(run.scores[head])
            is_unsorted[run.rows] = False
        rows = np.concatenate(head_rows)
        if len(rows) > query.k:
            rank_scores = query.compute_rank_scores(np.concatenate(head_scores))
            rows = rows[rank_scores >= np.partition(rank_scores, -query.k)[-query.k]]
        return rows, np.flatnonzero(is_unsorted)

    def add_run(self, shard: Shard, query: Query, rows: np.ndarray, scores: np.ndarray) -> None:
        """Sort the row numbers `rows`, which have the exact `scores`, for later pages."""
        pages = shard.snapshot.pages
        batch_size = max(1, _ID_BATCH_BYTES // (4 * pages.width))
        ids = [
            id_
            for start in range(0, len(rows), batch_size)
            for id_ in pages.read_rows(rows[start : start + batch_size]).ids
        ]
        order = rank_indices(ids, query.compute_rank_scores(scores), len(ids))
        self.runs.append(_SortedRun(rows[order], scores[order], pages.row_count))


def _find_cursor(run: _SortedRun, shard: Shard, query: Query) -> int:
    """Return the index of the first row of `run` that follows `query.after`."""
    if query.after is None:
        return 0

    def get_sort_key(index: int) -> tuple[float, str]:
        (id_,) = shard.snapshot.pages.read_rows(run.rows[index : index + 1]).ids
        return -query.compute_rank_scores(run.scores[index]), id_

    return bisect_right(range(len(run.rows)), (-query.max_rank_score, query.after[1]), key=get_sort_key)


_caches: WeakKeyDictionary[Generation, LRUCache[object, PagingCache]] = WeakKeyDictionary()
_lock = threading.Lock()


def make_unknown_scores(count: int) -> ApproximateScores:
    """Return `count` scores that reranking must read."""
    return ApproximateScores(np.full(count, np.nan), np.full(count, np.nan))


def get_paging_cache(shard: Shard, model: Model, query: Query) -> PagingCache:
    """Return the cache of this ranking. Its table covers every row of `shard`."""
    key = (model.digest, query.order, query.min_score)
    with _lock:
        caches = _caches.setdefault(shard.generation, LRUCache(_MAX_CACHED_RANKINGS))
        cache = caches.get(key) or PagingCache(make_unknown_scores(0))
        if (new_row_count := len(shard.allowed) - len(cache.table.scores)) > 0:
            padding = make_unknown_scores(new_row_count)
            table = ApproximateScores(*map(np.concatenate, zip(cache.table, padding, strict=True)))
            cache = caches[key] = PagingCache(table, cache.runs)
        return cache
