"""Defines search results, and merges the results of several shards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from topclass.data.rows import Attributes
from topclass.query.filters import intersect_names
from topclass.query.options import Query

if TYPE_CHECKING:
    import pandas


@dataclass
class Work:
    """The cost of a search. `strategy` is the one that ran, which is `exact` for a small search."""

    strategy: str = "exact"
    rows: int = 0  # rows that pass the filters
    cells: int = 0  # cells probed
    estimated: int = 0  # rows given a linear estimate
    rescored: int = 0  # rows scored with the whole model
    read: int = 0  # rows scored in float64 from their stored vectors
    elapsed_ms: float = 0.0
    estimated_recall: float | None = 1.0  # the expected fraction of the true results; None if unknown


@dataclass(eq=False)
class Result:
    """The results of a search, best first, with ties ordered by id.

    Attributes:
        ids: The id of each result.
        scores: The float64 decision values, or the distances from `nearest`.
        attributes: One dict for each result, if the query set `include`.
        work: The cost of the search.
        missing_shards: The shards that did not reply, if a partial result was allowed.
        unknown_attributes: The attributes that `where` names but no row has.
    """

    ids: list[str]
    scores: np.ndarray
    attributes: list[Attributes] | None = None
    work: Work = field(default_factory=Work)
    missing_shards: list[int] = field(default_factory=list)  # non-empty only for a partial result
    unknown_attributes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.ids)

    def __iter__(self) -> Iterator[tuple[str, float]]:
        return zip(self.ids, self.scores.tolist(), strict=True)

    @property
    def cursor(self) -> tuple[float, str]:
        """The last score and id. Pass it as `after` to get the next page."""
        return float(self.scores[-1]), self.ids[-1]

    def to_json(self) -> dict[str, Any]:
        """Return the payload of Kafka replies and HTTP responses."""
        results: list[dict[str, Any]] = [{"id": id_, "score": score} for id_, score in self]
        for result, attributes in zip(results, self.attributes or (), strict=False):
            result["attributes"] = attributes
        partial_fields = (
            {"partial": True, "missing_shards": self.missing_shards} if self.missing_shards else {}
        )
        filter_fields = {"unknown_attributes": self.unknown_attributes} if self.unknown_attributes else {}
        return {"results": results, "work": vars(self.work).copy(), **partial_fields, **filter_fields}

    @classmethod
    def from_json(cls, payload: dict[str, Any]) -> Result:
        """Return the result that `to_json` encoded as `payload`."""
        results = payload["results"]
        return cls(
            [result["id"] for result in results],
            np.array([result["score"] for result in results], np.float64),
            [result["attributes"] for result in results] if results and "attributes" in results[0] else None,
            Work(**payload.get("work", {})),
            payload.get("missing_shards", []),
            payload.get("unknown_attributes", []),
        )

    def to_pandas(self) -> pandas.DataFrame:
        """Return a data frame with the columns id, score and one for each attribute.

        An attribute named id or score gets the prefix "attributes.".
        """
        import pandas

        attributes = pandas.DataFrame(self.attributes or []).rename(
            columns={"id": "attributes.id", "score": "attributes.score"}
        )
        return pandas.DataFrame({"id": self.ids, "score": self.scores}).join(attributes)


def rank_indices(ids: Sequence[str], rank_scores: np.ndarray, k: int) -> np.ndarray:
    """Return the indices of the `k` highest `rank_scores` in descending order, with ties ordered by id."""
    order = rank_scores.argsort()[::-1]
    sorted_scores = rank_scores[order]
    tie_starts = (sorted_scores[1:] == sorted_scores[:-1]).nonzero()[0]
    if len(tie_starts):
        tied_positions = sorted({*tie_starts.tolist(), *(tie_starts + 1).tolist()})
        by_id = np.array(sorted(order[tied_positions].tolist(), key=ids.__getitem__))
        order[tied_positions] = by_id[np.argsort(-rank_scores[by_id], kind="stable")]
    return order[:k]


def merge_results(shard_results: Sequence[Result], query: Query, *, nearest: bool = False) -> Result:
    """Merge the results of disjoint shards into the top `query.k`. With `nearest`, low scores rank first."""
    ids = [id_ for shard_result in shard_results for id_ in shard_result.ids]
    scores = np.concatenate([np.empty(0), *(shard_result.scores for shard_result in shard_results)])
    attributes = [
        row_attributes for shard_result in shard_results for row_attributes in shard_result.attributes or ()
    ]
    top_indices = rank_indices(
        ids, -scores if nearest else query.compute_rank_scores(scores), query.k
    ).tolist()
    shard_work = [shard_result.work for shard_result in shard_results]
    counter_names = ("rows", "cells", "estimated", "rescored", "read")
    recalls = [work.estimated_recall for work in shard_work if work.estimated_recall is not None]
    work = Work(
        strategy=query.strategy if any(work.strategy == query.strategy for work in shard_work) else "exact",
        elapsed_ms=max((work.elapsed_ms for work in shard_work), default=0.0),
        # All results may come from one shard.
        estimated_recall=min(recalls, default=1.0) if len(recalls) == len(shard_work) else None,
        **{name: sum(getattr(work, name) for work in shard_work) for name in counter_names},
    )
    return Result(
        [ids[i] for i in top_indices],
        scores[top_indices],
        [attributes[i] for i in top_indices] if query.include else None,
        work,
        unknown_attributes=intersect_names(shard_result.unknown_attributes for shard_result in shard_results),
    )
