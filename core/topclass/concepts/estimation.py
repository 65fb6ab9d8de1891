"""Estimates the number of matches and the quality of an export, from the model alone or from an audit.

An audit's labels are fitted by the curve

    P(match | rank) = ceiling * sigmoid(slope * (log midpoint - log(rank + offset))),

whose posterior is computed on a grid. Confidence bounds are quantiles of match counts that are simulated
from that posterior, so they include the randomness of the unlabelled rows themselves. Nothing here does I/O.
"""

import math
from dataclasses import dataclass

import numpy as np

from topclass.learning.calibration import compute_expected_matches
from topclass.learning.logistic import compute_sigmoid
from topclass.learning.ranking import Ranking

_RANK_OFFSET = 20
_TAIL_START = 20  # in multiples of the expected count: the sampling density falls faster from this rank on
_SLOPES = np.geomspace(1, 100, 20)
_CEILINGS = np.array([0.6, 0.8, 0.9, 0.97, 1.0, 1.0])  # a repeated value has twice the prior probability
_MIDPOINT_COUNT = 120
_BIN_COUNT = 300
_DRAW_COUNT = 1_000
# These are wider than the nominal 90%, to allow for the curve's misfit.
_INTERVAL_QUANTILES = (0.03, 0.97)
_PRECISION_QUANTILE = 0.07
_UNSEEN_MATCH_COUNT = -math.log(0.1)  # a sample misses this many expected matches with probability 0.1
_MAX_UPPER_BOUND_RATIO = 2.5


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """How many rows match a concept, and how good its export is. Labelled rows are included.

    Attributes:
        count: The estimated number of matches.
        count_interval: A 90% interval for it. An upper bound of None means "at least". Without an audit the
            lower bound is the number of rows labelled positive.
        export_count: The number of rows in the export. Beyond 10,000 it is estimated from a sample.
        precision: The estimated fraction of the exported rows that match.
        precision_interval: A 90% interval for it, or None without an audit.
        recall: The estimated fraction of the matches that are exported.
        threshold: The probability from which an unlabelled row is exported.
        is_audited: Whether the figures come from an audit, and not from the model alone.
        audit_size: The number of rows in the current audit, or 0 if there is none.
        audit_pending_count: How many of them still lack a label.
    """

    count: int
    count_interval: tuple[int, int | None]
    export_count: int
    precision: float
    precision_interval: tuple[float, float] | None
    recall: float
    threshold: float
    is_audited: bool
    audit_size: int = 0
    audit_pending_count: int = 0


def estimate_from_model(ranking: Ranking, threshold: float, known_match_count: int) -> Estimate:
    """Return the estimate for `ranking`, whose scores and `threshold` are log-odds."""
    is_exported = ranking.scores >= threshold
    found_count = known_match_count + ranking.weights[is_exported] @ compute_sigmoid(
        ranking.scores[is_exported]
    )
    missed_count = compute_expected_matches(ranking.scores, ranking.weights)[~is_exported].sum()
    export_count = known_match_count + float(ranking.count_rows_above(threshold))
    return Estimate(
        count=round(found_count + missed_count),
        count_interval=(known_match_count, None if ranking.ids else known_match_count),
        export_count=round(export_count),
        precision=float(_compute_ratio(found_count, export_count)),
        precision_interval=None,
        recall=float(_compute_ratio(found_count, found_count + missed_count)),
        threshold=float(compute_sigmoid(threshold)),
        is_audited=False,
    )


def sample_by_rank(ranking: Ranking, expected_count: float, size: int, seed: int) -> list[str]:
    """Return up to `size` ids, drawn about uniformly in log rank around `expected_count`, shuffled."""
    if not ranking.ids:
        return []
    scale = expected_count + _RANK_OFFSET
    densities = ranking.weights / (
        (ranking.ranks + _RANK_OFFSET + expected_count / 8) * (1 + ranking.ranks / (_TAIL_START * scale))
    )
    rng = np.random.default_rng(seed)
    indices = rng.choice(
        len(densities), min(size, len(densities)), replace=False, p=densities / densities.sum()
    )
    return [ranking.ids[index] for index in rng.permutation(indices)]


class AuditPosterior:
    """The matches among the unlabelled rows, given an audit.

    Args:
        ranking: The unlabelled rows, ranked by the audited model.
        audit_scores: That model's scores of the audit's rows.
        is_positive: Their labels.
        known_match_count: The number of rows labelled positive.
    """

    def __init__(
        self, ranking: Ranking, audit_scores: np.ndarray, is_positive: np.ndarray, known_match_count: int
    ) -> None:
        self._known_match_count = known_match_count
        # Rows with equal scores are exported together, so a bin ends only where the score changes.
        candidate_ends = np.flatnonzero(np.diff(ranking.scores, append=-np.inf) < 0)
        row_count = float(ranking.weights.sum())
        bin_numbers = np.ceil(
            np.log1p(ranking.ranks[candidate_ends]) * _BIN_COUNT / np.log1p(max(row_count, 1))
        )
        ends = candidate_ends[np.diff(bin_numbers, append=np.inf) > 0]
        self._bin_scores = ranking.scores[ends]
        following_scores = np.append(ranking.scores, ranking.scores[-1:] - 1)[ends + 1]
        # Entry i of the arrays below describes the export of the first i bins.
        self._min_scores = np.append(np.inf, (self._bin_scores + following_scores) / 2)
        self._row_counts = np.append(0, np.round(ranking.ranks[ends]))
        bin_sizes = np.diff(self._row_counts)

        audit_ranks = ranking.count_rows_above(audit_scores)
        rng = np.random.default_rng(0)
        curves = _sample_curves(audit_ranks, is_positive, row_count, rng)
        probabilities = _evaluate_curves(curves, self._row_counts[1:] - bin_sizes / 2)
        self._probabilities = probabilities.mean(axis=0)
        matches = rng.binomial(bin_sizes.astype(np.int64), probabilities)
        self._found_counts = known_match_count + np.pad(matches.cumsum(axis=1), ((0, 0), (1, 0)))

        # The curve falls to zero, but the rows below the last positive can hold as many matches as their
        # part of the sample cannot rule out.
        last_rank = audit_ranks[is_positive].max(initial=0.0)
        unseen_fraction = min(1.0, _UNSEEN_MATCH_COUNT / max(np.sum(audit_ranks > last_rank), 1))
        self._unseen_count = unseen_fraction * (row_count - last_rank)

    def compute_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return the probability of a match at each of the audited model's `scores`."""
        if not len(self._bin_scores):
            return compute_sigmoid(scores)
        return np.interp(scores, self._bin_scores[::-1], self._probabilities[::-1])

    def select_threshold(self, min_precision: float | None) -> tuple[float, Estimate]:
        """Return the lowest exported score, and the estimate for that export.

        The export has the best expected F1 or, if `min_precision` is set, is the largest that has it.
        """
        export_counts = self._known_match_count + self._row_counts
        match_counts = self._found_counts[:, -1]
        precisions = _compute_ratio(self._found_counts, export_counts)
        if min_precision is None:
            f1 = _compute_ratio(2 * self._found_counts, export_counts + match_counts[:, None])
            cut = int(f1.mean(axis=0).argmax())
        else:
            is_precise = np.quantile(precisions, _PRECISION_QUANTILE, axis=0) >= min_precision
            cut = int(np.flatnonzero(is_precise)[-1])
        count = float(np.median(match_counts))
        low, high = np.quantile(match_counts, _INTERVAL_QUANTILES)
        high = min(high + self._unseen_count, export_counts[-1])
        low_precision, high_precision = np.quantile(precisions[:, cut], _INTERVAL_QUANTILES).tolist()
        min_score = float(self._min_scores[cut])
        return min_score, Estimate(
            count=round(count),
            count_interval=(
                math.floor(low),
                math.ceil(high) if high <= _MAX_UPPER_BOUND_RATIO * count else None,
            ),
            export_count=int(export_counts[cut]),
            precision=float(precisions[:, cut].mean()),
            precision_interval=(math.floor(100 * low_precision) / 100, math.ceil(100 * high_precision) / 100),
            recall=float(np.median(_compute_ratio(self._found_counts[:, cut], match_counts))),
            threshold=float(self.compute_probabilities(np.array(min_score))) if cut else 1.0,
            is_audited=True,
        )


@dataclass(frozen=True)
class _Curves:
    """The parameters of several curves, each of shape (curve count, 1)."""

    log_midpoints: np.ndarray
    slopes: np.ndarray
    ceilings: np.ndarray


def _evaluate_curves(curves: _Curves, ranks: np.ndarray) -> np.ndarray:
    return curves.ceilings * compute_sigmoid(
        curves.slopes * (curves.log_midpoints - np.log(ranks + _RANK_OFFSET))
    )


def _sample_curves(
    ranks: np.ndarray, is_positive: np.ndarray, row_count: float, rng: np.random.Generator
) -> _Curves:
    """Draw `_DRAW_COUNT` curves from the posterior, under a uniform prior on the grid."""
    log_midpoints = np.linspace(0, math.log(row_count + _RANK_OFFSET) + 2, _MIDPOINT_COUNT)
    grid = [axis.reshape(-1, 1) for axis in np.meshgrid(log_midpoints, _SLOPES, _CEILINGS)]
    probabilities = _evaluate_curves(_Curves(*grid), ranks)
    likelihoods = np.where(is_positive, probabilities, 1 - probabilities)
    log_likelihoods = np.log(np.maximum(likelihoods, np.finfo(float).tiny)).sum(axis=1)
    posterior = np.exp(log_likelihoods - log_likelihoods.max())
    draws = rng.choice(len(posterior), _DRAW_COUNT, p=posterior / posterior.sum())
    return _Curves(*(axis[draws] for axis in grid))


def _compute_ratio(part: np.ndarray | float, whole: np.ndarray | float) -> np.ndarray:
    """Return `part / whole`, or 1 where `whole` is 0: an empty set has no errors."""
    return np.where(np.equal(whole, 0), 1.0, part / np.where(np.equal(whole, 0), 1.0, whole))
