"""Represents the ranking of a whole collection by its top rows and a weighted sample of the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from topclass.query.results import Result


@dataclass(frozen=True)
class Ranking:
    """Rows in descending order of score. Each represents `weights` rows of the collection."""

    ids: list[str]
    scores: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_search(cls, top: Result, sample_ids: Sequence[str], sample_scores: np.ndarray) -> Ranking:
        """Return the rows of `top`, followed by the sampled rows that rank below them.

        The sample must be uniform over the `top.work.rows` rows that were eligible for `top`.
        """
        top_ids = set(top.ids)
        lowest_score = top.scores.min(initial=np.inf)
        tail = [
            index
            for index in np.argsort(-sample_scores, kind="stable").tolist()
            if sample_scores[index] <= lowest_score and sample_ids[index] not in top_ids
        ]
        tail_weight = (top.work.rows - len(top)) / max(len(tail), 1)
        return cls(
            [*top.ids, *(sample_ids[index] for index in tail)],
            np.concatenate([top.scores, sample_scores[tail]]),
            np.repeat([1.0, tail_weight], [len(top), len(tail)]),
        )

    @classmethod
    def from_sample(cls, scores: np.ndarray, row_count: float) -> Ranking:
        """Return the ranking of `row_count` rows, of which `scores` are a uniform sample. It has no ids."""
        return cls([], np.sort(scores)[::-1], np.full(len(scores), row_count / len(scores)))

    @cached_property
    def ranks(self) -> np.ndarray:
        """The number of rows down to each row, itself included."""
        return np.cumsum(self.weights)

    def count_rows_above(self, scores: np.ndarray | float) -> np.ndarray:
        """Return the number of rows that score at least each of `scores`."""
        counts = np.concatenate([[0.0], self.ranks])
        return counts[np.searchsorted(-self.scores, -np.asarray(scores), side="right")]
