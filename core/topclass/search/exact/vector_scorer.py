"""Nearly exact scores of stored vectors, in int16, with a measured error."""

import math

import numpy as np

from topclass.models.model import Model
from topclass.search.candidates import Candidates, Shard
from topclass.search.parameters import PARAMETERS
from topclass.search.rerank.selection import measure_max_error
from topclass.search.scoring.approximate_scorer import ApproximateScorer, preprocess_vectors
from topclass.search.scoring.row_scoring import ApproximateScores

_ANCHOR_SAMPLE_SIZE = 8
_NON_NEGATIVE_KERNELS = ("rbf", "laplacian", "gaussian", "exponential")


class VectorScorer:
    """Scores stored vectors, and rules out those whose upper bound is below `min_score`.

    Args:
        model: The decision function.
        shard: It supplies the vectors that the scores are centred on.
        row_count: The number of rows to be scored, which limits the cost of measuring the error.
        min_score: The query's, or None.

    Attributes:
        known_error: The largest error measured, in units of the error scale.
    """

    def __init__(self, model: Model, shard: Shard, row_count: int, min_score: float | None) -> None:
        self.model = model
        self.min_score = min_score
        sample = shard.snapshot.pages.read_rows(np.flatnonzero(shard.allowed)[:_ANCHOR_SAMPLE_SIZE]).vectors
        self._scorer = ApproximateScorer(model, np.median(preprocess_vectors(model, sample), axis=0))
        self.known_error = self._measure_error(sample, row_count)
        self._bound_scorer = None
        self._bound_savings = 0.0  # in rows scored with the whole model
        if min_score is not None and (bound_model := _truncate_model(model)):
            self._bound_scorer = VectorScorer(bound_model, shard, row_count, None)

    def score_vectors(self, vectors: np.ndarray) -> ApproximateScores:
        """Score (n, width) float32 `vectors`. One that cannot reach `min_score` may get error scale 0."""
        bound_scorer = self._bound_scorer
        if bound_scorer is None or self._bound_savings < 0:
            return self._score_all(vectors)
        scores, error_scales = bound_scorer.score_vectors(vectors)
        margin = max(PARAMETERS.pruning_margin, PARAMETERS.exact_error_multiplier * bound_scorer.known_error)
        is_ruled_out = np.isfinite(scores) & (scores + margin * error_scales < self.min_score)
        error_scales[is_ruled_out] = 0
        scores[~is_ruled_out], error_scales[~is_ruled_out] = self._score_all(vectors[~is_ruled_out])
        relative_cost = bound_scorer.model.coefficients.size / self.model.coefficients.size
        self._bound_savings += np.count_nonzero(is_ruled_out) - relative_cost * len(vectors)
        return ApproximateScores(scores, error_scales)

    def _score_all(self, vectors: np.ndarray) -> ApproximateScores:
        rows = preprocess_vectors(self.model, vectors)
        result = self._scorer.score_rows(rows)
        distance = self.model.kernel.distance
        for part in distance.parts if distance else ():
            if part.kind == "cosine":  # The scorer does not handle zero vectors, so reranking must read them.
                result.scores[~rows[:, part.span].any(axis=1)] = np.inf
        return result

    def _measure_error(self, vectors: np.ndarray, row_count: int) -> float:
        """Measure the error at `vectors` and at the heaviest support vectors, where a sharp kernel peaks."""
        model = self.model
        if model.kernel.distance is not None:
            probe_count = min(PARAMETERS.max_error_probes, row_count // PARAMETERS.rows_per_error_probe)
            heaviest = np.argsort(-np.abs(model.coefficients).max(axis=0))[:probe_count]
            support_vectors = model.unstandardise_vectors(model.support_vectors[heaviest])
            vectors = np.concatenate([vectors, support_vectors.astype(np.float32)])
        candidates = Candidates.from_shard(0, np.arange(len(vectors)), *self._score_all(vectors))
        return measure_max_error(candidates, model.decision_function(vectors))


def _truncate_model(model: Model) -> Model | None:
    """Return an upper bound of `model` with at most half of its terms, or None if there is none.

    Dropping a negative term can only raise the sum of a kernel that is never negative.
    """
    largest = model.coefficients.max(axis=0)
    positive_count = np.count_nonzero(largest > 0)
    if model.kernel.name not in _NON_NEGATIVE_KERNELS or not 0 < 2 * positive_count <= len(largest):
        return None
    term_count = min(math.ceil(PARAMETERS.upper_bound_term_ratio * positive_count), len(largest) // 2)
    terms = np.argsort(np.where(largest > 0, -np.inf, largest))[:term_count]
    return model.replace(
        support_vectors=model.support_vectors[terms], coefficients=model.coefficients[:, terms]
    )
