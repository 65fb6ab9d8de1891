"""Selects the rows to label next.

Candidates are the best rows until there are a few positives, and then those nearest probability one half.
A batch is selected from them greedily, preferring rows whose score is still uncertain given the labels and
the rows selected before. That spreads the batch over the class.
"""

from functools import partial
from typing import Any

import numpy as np

from topclass import limits
from topclass.concepts.backend import Backend, VectorSpace
from topclass.concepts.classifier import Classifier, TrainingSet, read_sample
from topclass.concepts.duplicates import DuplicateFilter
from topclass.data.rows import Rows
from topclass.learning.calibration import RANKING_DEPTH
from topclass.learning.gaussian_process import GaussianProcess, select_training_labels
from topclass.learning.logistic import compute_sigmoid
from topclass.learning.ranking import Ranking
from topclass.models.kernels import Kernel
from topclass.models.model import Model
from topclass.query.options import Query
from topclass.query.results import Result, merge_results

_MIN_POSITIVE_COUNT = 3
_EXTRA_CANDIDATE_COUNT = 180
_LABEL_NOISE_VARIANCE = 4.0  # the inverse curvature of the logistic likelihood at probability one half
_MIN_VARIANCE = 1e-9


async def suggest_rows(
    backend: Backend,
    space: VectorSpace,
    training_set: TrainingSet,
    classifier: Classifier,
    count: int,
    options: dict[str, Any],
) -> Result:
    """Return up to `count` rows that match the query `options`, with their probabilities.

    Near duplicates of labelled or suggested rows are returned only if there are too few other candidates.
    """
    order = "best" if training_set.is_positive.sum() < _MIN_POSITIVE_COUNT else "uncertain"
    labelled_vectors = training_set.vectors[select_training_labels(training_set.is_positive)]
    pool_size = count + _EXTRA_CANDIDATE_COUNT
    for depth in (pool_size, limits.MAX_K):
        query = Query.parse({"k": depth, "order": order, **options})
        top = _search_ranking(classifier.calibration.ranking, query) or await backend.rows.top_k(
            classifier.calibration.model, **query.to_json()
        )
        rows = await backend.rows.find(top.ids)
        distinct = await backend.run_blocking(
            partial(_select_distinct_rows, rows, labelled_vectors, classifier.sample, space, pool_size)
        )
        if len(distinct) >= count or len(top) < depth:
            break
    scores_by_id = dict(top)
    log_odds = np.array([scores_by_id[id_] for id_ in distinct.ids])
    utilities = log_odds if order == "best" else -np.abs(log_odds)
    indices = await backend.run_blocking(
        lambda: _select_batch(classifier.process, distinct.vectors, utilities, count)
    )
    ids = list(dict.fromkeys([*(distinct.ids[index] for index in indices), *rows.ids[:count]]))[:count]
    return Result(ids, compute_sigmoid([scores_by_id[id_] for id_ in ids]))


async def suggest_random_rows(
    backend: Backend, count: int, options: dict[str, Any], seed: int | None
) -> Result:
    """Return up to `count` arbitrary rows that match the query `options`, with NaN as their scores.

    They are the rows nearest to a random hyperplane through the mean, since a sample could miss every row
    that a filter matches.
    """
    if not (sample := await read_sample(backend)):
        return Result([], np.empty(0))
    normal = np.random.default_rng(seed).normal(size=sample.vectors.shape[1])
    model = Model(Kernel("linear"), normal, [1.0], -normal @ sample.vectors.mean(axis=0))
    top = await backend.rows.top_k(model, count, order="uncertain", **options)
    return Result(top.ids, np.full(len(top), np.nan))


def _search_ranking(ranking: Ranking, query: Query) -> Result | None:
    """Return the result of `query` if the top of `ranking` determines it, which saves a search."""
    if query.where or not ranking.ids:
        return None
    excluded_ids = set(query.exclude)
    indices = [index for index, id_ in enumerate(ranking.ids[:RANKING_DEPTH]) if id_ not in excluded_ids]
    top = merge_results([Result([ranking.ids[index] for index in indices], ranking.scores[indices])], query)
    # If the last top row is not in the result, no row below it is.
    is_complete = len(top) == query.k and top.scores.min() > ranking.scores[:RANKING_DEPTH][-1]
    return top if is_complete else None


def _select_distinct_rows(
    rows: Rows, labelled_vectors: np.ndarray, sample: Rows, space: VectorSpace, max_count: int
) -> Rows:
    duplicates = DuplicateFilter(space.metric, sample.vectors)
    is_labelled = duplicates.find_near_pairs(rows.vectors, labelled_vectors).any(axis=1)
    rows = rows.select_rows(np.flatnonzero(~is_labelled).tolist())
    return rows.select_rows(duplicates.accept_vectors(rows.vectors)[:max_count])


def _select_batch(
    process: GaussianProcess, vectors: np.ndarray, utilities: np.ndarray, count: int
) -> list[int]:
    """Return the indices of `count` of `vectors`, each with the highest utility plus log variance in turn."""
    covariance = process.compute_posterior_covariance(vectors)
    indices: list[int] = []
    for _ in range(min(count, len(vectors))):
        variances = np.maximum(np.diag(covariance), _MIN_VARIANCE)
        priorities = utilities + np.log(variances)
        priorities[indices] = -np.inf
        index = int(priorities.argmax())
        indices.append(index)
        covariance -= np.outer(covariance[index], covariance[index]) / (
            variances[index] + _LABEL_NOISE_VARIANCE
        )
    return indices
