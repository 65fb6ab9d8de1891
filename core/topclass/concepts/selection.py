"""Determines which rows a concept exports, and streams them.

The rows labelled positive come first. The unlabelled rows at or above a threshold follow, best first. While
a finished audit is current, its model and threshold are used; otherwise those of the current labels are.
"""

import math
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from topclass import limits
from topclass.concepts.backend import Backend
from topclass.concepts.classifier import Classifier, rank_unlabelled_rows, read_sample
from topclass.concepts.estimation import AuditPosterior, Estimate, estimate_from_model
from topclass.data.rows import Rows
from topclass.learning.calibration import RANKING_DEPTH, shift_model
from topclass.learning.logistic import compute_sigmoid
from topclass.learning.ranking import Ranking
from topclass.models.model import Model
from topclass.query.options import Query
from topclass.query.results import Result
from topclass.query.row_filter import filter_rows


@dataclass(eq=False)
class MatchPage(Result):
    """A page of an export. `scores` are probabilities, and `labelled` says which rows the user labelled."""

    labelled: list[bool] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Selection:
    """An export with a fixed model and threshold. Later labels do not change it.

    Attributes:
        estimate: Its size and quality.
        model: Ranks the rows.
        min_score: The lowest score of `model` that is exported. It is infinite if none is.
        compute_probabilities: Converts scores of `model` to probabilities.
        positives: The rows labelled positive that match `where`.
        labelled_ids: The ids of all labelled rows.
        where: The filter.
    """

    backend: Backend
    estimate: Estimate
    model: Model
    min_score: float
    compute_probabilities: Callable[[np.ndarray], np.ndarray]
    positives: Rows
    labelled_ids: list[str]
    where: Any

    async def iter_pages(self, *, include: Any = None, exclude: Any = None) -> AsyncIterator[MatchPage]:
        """Yield the export in non-empty pages. `include` and `exclude` are as in `top_k`."""
        query = Query.parse({"include": include, "exclude": exclude})
        excluded_ids = set(query.exclude)
        indices = [index for index, id_ in enumerate(self.positives.ids) if id_ not in excluded_ids]
        for start in range(0, len(indices), limits.MAX_K):
            yield _create_labelled_page(
                self.positives.select_rows(indices[start : start + limits.MAX_K]), query
            )
        if math.isinf(self.min_score):
            return
        options = {
            "where": self.where,
            "exclude": [*query.exclude, *self.labelled_ids],
            "include": query.include,
            "strategy": "guided",
        }
        async for result in self.backend.rows.export(self.model, self.min_score, **options):
            yield self._create_unlabelled_page(result)

    async def find_boundary_rows(self, count: int) -> tuple[MatchPage, MatchPage]:
        """Return the `count` unlabelled rows on each side of the threshold: above, then below."""
        options: dict[str, Any] = {"where": self.where, "exclude": self.labelled_ids}

        async def search_rows(model: Model, **order: Any) -> Result:
            return await self.backend.rows.top_k(model, count, **options, **order)

        if math.isinf(self.min_score):
            return MatchPage([], np.empty(0)), self._create_unlabelled_page(await search_rows(self.model))
        above = await search_rows(shift_model(self.model, -self.min_score), order="uncertain", min_score=0.0)
        below = await search_rows(self.model, after=(self.min_score, chr(0x10FFFF)))
        above = Result(above.ids[::-1], above.scores[::-1] + self.min_score)
        return self._create_unlabelled_page(above), self._create_unlabelled_page(below)

    def _create_unlabelled_page(self, result: Result) -> MatchPage:
        probabilities = self.compute_probabilities(result.scores)
        return MatchPage(result.ids, probabilities, result.attributes, labelled=[False] * len(result))


@dataclass(frozen=True, kw_only=True)
class LabelledRows:
    """The labelled rows that exist in the collection, and their labels by id."""

    rows: Rows
    labels: Mapping[str, bool]

    def select_positives(self, where: Any) -> Rows:
        indices = [index for index, id_ in enumerate(self.rows.ids) if self.labels[id_]]
        return filter_rows(self.rows.select_rows(indices), where)


async def select_by_model(
    backend: Backend, labelled: LabelledRows, classifier: Classifier, where: Any
) -> Selection:
    """Return the export of `classifier` at its own threshold."""
    model = classifier.calibration.model
    threshold = classifier.calibration.threshold
    ranking = classifier.calibration.ranking
    if where or np.sum(ranking.scores >= threshold) >= RANKING_DEPTH:
        ranking = await rank_unlabelled_rows(
            backend, model, labelled.labels, classifier.sample, limits.MAX_K, where
        )
    positives = labelled.select_positives(where)
    return Selection(
        backend=backend,
        estimate=estimate_from_model(ranking, threshold, len(positives)),
        model=model,
        min_score=threshold,
        compute_probabilities=compute_sigmoid,
        positives=positives,
        labelled_ids=labelled.rows.ids,
        where=where,
    )


async def select_by_audit(
    backend: Backend,
    labelled: LabelledRows,
    model: Model,
    audit_ids: list[str],
    where: Any,
    min_precision: float | None,
) -> Selection:
    """Return the export of the audited `model`, at the threshold that the labels of `audit_ids` give."""
    ranking = await rank_for_audit(backend, model, labelled, where)
    sampled_ids = set(audit_ids)
    audit_rows = labelled.rows.select_rows(
        [index for index, id_ in enumerate(labelled.rows.ids) if id_ in sampled_ids]
    )
    is_positive = np.array([labelled.labels[id_] for id_ in audit_rows.ids], bool)
    positives = labelled.select_positives(where)
    posterior = await backend.run_blocking(
        lambda: AuditPosterior(ranking, model.score_rows(audit_rows.vectors), is_positive, len(positives))
    )
    min_score, estimate = await backend.run_blocking(lambda: posterior.select_threshold(min_precision))
    return Selection(
        backend=backend,
        estimate=replace(estimate, audit_size=len(audit_ids)),
        model=model,
        min_score=min_score,
        compute_probabilities=posterior.compute_probabilities,
        positives=positives,
        labelled_ids=labelled.rows.ids,
        where=where,
    )


async def rank_for_audit(backend: Backend, model: Model, labelled: LabelledRows, where: Any) -> Ranking:
    """Return the ranking from which an audit is drawn, and on which it is evaluated."""
    sample = await read_sample(backend)
    return await rank_unlabelled_rows(backend, model, labelled.labels, sample, limits.MAX_K, where)


def _create_labelled_page(rows: Rows, query: Query) -> MatchPage:
    attributes = list(map(query.select_attributes, rows.attributes))
    return MatchPage(
        rows.ids, np.ones(len(rows)), attributes if query.include else None, labelled=[True] * len(rows)
    )
