"""Converts latent scores to log-odds, and finds the threshold with the best expected F1.

The log-odds are a linear function of the latent score. The slope is fixed, because labels near the decision
boundary barely determine it. The intercept is fitted to the leave-one-out scores.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from topclass.learning.gaussian_process import GaussianProcess
from topclass.learning.logistic import compute_sigmoid
from topclass.learning.ranking import Ranking
from topclass.models.model import Model

RANKING_DEPTH = 1_000  # top rows that calibration needs
SAMPLE_SIZE = 1_000  # random rows that represent the rest of the ranking
_SLOPE = 1.6
_MIN_INTERCEPT_STD = 0.3
_MAX_INTERCEPT_STD = 2.0
_INTERCEPT_STD_PER_LABEL = 0.1  # of the rarer class: labels of one class alone do not locate the boundary
_MAX_ABS_INTERCEPT = 50.0
_BISECTION_STEPS = 24
_MIN_COUNTED_PROBABILITY = 0.05  # no label supports lower ones, and their sum over a collection is large
_ROWS_PER_POSITIVE = 12
_RANK_OFFSET = 30
_ROUNDING_MARGIN = 1e-6  # log-odds; it keeps a row at the threshold in the export


@dataclass(frozen=True)
class Calibration:
    """A model whose scores are log-odds, the log-odds from which a row is a match, and its ranking."""

    model: Model
    threshold: float
    ranking: Ranking

    def create_decision_model(self) -> Model:
        """Return the model with its zero at `threshold`."""
        return shift_model(self.model, -self.threshold)


def shift_model(model: Model, offset: float) -> Model:
    """Return `model` with `offset` added to its scores."""
    return model.replace(bias=model.bias + offset)


def calibrate_model(process: GaussianProcess, ranking: Ranking, known_match_count: int) -> Calibration:
    """Calibrate the scores of `process`.

    Args:
        process: The trained classifier.
        ranking: The unlabelled rows, ranked by `process.model`.
        known_match_count: The number of rows labelled positive, which count as found.
    """
    max_row_count = _compute_max_row_count(process.held_out_scores[process.is_positive], ranking)

    def find_threshold(intercept: float) -> float:
        return _find_best_f1_threshold(_SLOPE * ranking.scores + intercept, ranking, known_match_count)

    def accepts_too_many(intercept: float) -> bool:
        return bool(
            ranking.count_rows_above((find_threshold(intercept) - intercept) / _SLOPE) > max_row_count
        )

    intercept = _fit_intercept(_SLOPE * process.held_out_scores, process.is_positive)
    if accepts_too_many(intercept):
        intercept = _find_upper_limit(accepts_too_many, -_MAX_ABS_INTERCEPT, intercept)
    model = process.model.replace(
        coefficients=_SLOPE * process.model.coefficients, bias=_SLOPE * process.model.bias + intercept
    )
    log_odds = _SLOPE * ranking.scores + intercept
    threshold = find_threshold(intercept)
    if process.is_positive.any() and not known_match_count and not np.any(log_odds >= threshold):
        # Examples from outside the collection may make every row improbable, but an empty set has F1 0.
        threshold = float(log_odds[:_ROWS_PER_POSITIVE].min(initial=threshold)) - _ROUNDING_MARGIN
    return Calibration(model, threshold, replace(ranking, scores=log_odds))


def transfer_zero(model: Model, reference: Model, sample: np.ndarray, positives: np.ndarray) -> Model:
    """Raise the zero of `model` until it accepts no more of the random rows `sample` than `reference` does.

    The zero stays at or below the median score of `positives`.
    """
    accepted_count = int(np.sum(reference.score_rows(sample) >= 0))
    max_zero = float(np.median(model.score_rows(positives)))
    scores = np.concatenate([[max_zero], np.sort(model.score_rows(sample))[::-1], [-np.inf]])
    zero = scores[accepted_count : accepted_count + 2].mean()
    return shift_model(model, -max(0.0, min(zero, max_zero)))


def compute_expected_matches(log_odds: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the expected number of matches among the `weights` rows at each of `log_odds`."""
    probabilities = compute_sigmoid(log_odds)
    return np.where(probabilities >= _MIN_COUNTED_PROBABILITY, probabilities * weights, 0.0)


def _fit_intercept(log_odds: np.ndarray, is_positive: np.ndarray) -> float:
    """Return the maximum a posteriori offset of `log_odds`, under a normal prior."""
    minority_count = min(is_positive.sum(), (~is_positive).sum())
    variance = min(_MAX_INTERCEPT_STD, _MIN_INTERCEPT_STD + _INTERCEPT_STD_PER_LABEL * minority_count) ** 2
    return _find_upper_limit(
        lambda intercept: np.sum(is_positive - compute_sigmoid(log_odds + intercept)) < intercept / variance,
        -_MAX_ABS_INTERCEPT,
        _MAX_ABS_INTERCEPT,
    )


def _compute_max_row_count(held_out_scores: np.ndarray, ranking: Ranking) -> float:
    """Return the most rows that the positives, with these `held_out_scores`, justify accepting.

    Positives that were collected beforehand are far more frequent among the labels than in the collection,
    which inflates the intercept. They are a sample of the class, though, so the best F1 is near the rank that
    maximises recall squared over rank (Lee and Liu 2003). That rank is too low for the first positives of a
    search, so the limit is at least `_ROWS_PER_POSITIVE` rows for each.
    """
    if not len(held_out_scores):
        return math.inf
    ranks = np.sort(ranking.count_rows_above(held_out_scores))
    found_counts = np.arange(1, len(ranks) + 1)
    best_rank = ranks[np.argmax(found_counts**2 / (ranks + found_counts + _RANK_OFFSET))]
    return max(float(best_rank), _ROWS_PER_POSITIVE * len(ranks))


def _find_best_f1_threshold(log_odds: np.ndarray, ranking: Ranking, known_match_count: int) -> float:
    """Return the log-odds of half the best expected F1: a row raises F1 exactly if it is more probable."""
    found = known_match_count + np.cumsum(compute_expected_matches(log_odds, ranking.weights))
    if not len(found) or found[-1] == known_match_count:
        return 0.0
    best_f1 = max(
        np.max(2 * found / (known_match_count + ranking.ranks + found[-1])),
        2 * known_match_count / (known_match_count + found[-1]),
    )
    return math.log(best_f1 / (2 - best_f1))


def _find_upper_limit(is_too_high: Callable[[float], bool | np.bool], low: float, high: float) -> float:
    """Return the highest value between `low` and `high` for which the monotonic `is_too_high` is false."""
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        if is_too_high(middle):
            high = middle
        else:
            low = middle
    return low
