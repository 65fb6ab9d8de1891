"""Compares a ranking with the exact one by recall, error on position and precision (Amato et al.)."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from topclass import limits
from topclass.data.validation import validate_count
from topclass.errors import InputError
from topclass.query.results import Result

DEFAULT_KS = (10, 20, 50, 100, 200)
_TIE_TOLERANCE = 1e-9  # relative to the largest absolute score; absorbs rounding errors


def evaluate(
    found: Result,
    exact: Result,
    count: int,
    ks: Iterable[int] = DEFAULT_KS,
    relevant: Collection[str] | None = None,
) -> list[dict[str, Any]]:
    """Measure the quality of `found` at each k. Rows with equal scores are interchangeable.

    Args:
        found: The ranking to evaluate.
        exact: A prefix of the exact ranking, with at least `max(ks)` rows or all `count`.
        count: The number of rows in the ranked collection.
        ks: The cutoffs.
        relevant: The ids of the relevant rows, for precision.

    Returns:
        A dict for each k, with `k`, `recall`, `position_error`, `beyond` and, if `relevant` is passed,
            `precision`. A measure over no rows is None. `beyond` counts the rows of `found` that score
            below all of `exact`. They are assigned the earliest possible positions, so `position_error` is
            then a lower bound.

    Raises:
        InputError: A k is invalid, or `exact` is too short or has more than `count` rows.
    """
    ks = [validate_count("k", k, limits.MAX_K) for k in ks]
    if len(exact) < min(max(ks, default=0), count) or len(exact) > count:
        raise InputError(
            f"the exact ranking has {len(exact):,} of {count:,} rows; fetch at least as many as the largest "
            "k, and pass the count of the rows that it ranks"
        )
    first_positions, last_positions, is_beyond = _find_exact_positions(found, exact, count)
    result_positions = np.arange(1, len(found) + 1)
    displacements = np.abs(np.clip(result_positions, first_positions, last_positions) - result_positions)
    rows = []
    for k in ks:
        expected_count = min(k, len(exact))
        returned_count = min(k, len(found))
        # A row that ties with the k-th does not compensate for a missing row with a higher score.
        above_cutoff_count = (
            int(_find_tie_ranges(exact.scores[expected_count - 1 : expected_count], exact)[0].sum()) - 1
            if expected_count
            else 0
        )
        tied_count = int(
            ((first_positions[:k] > above_cutoff_count) & (first_positions[:k] <= expected_count)).sum()
        )
        row = {
            "k": k,
            "recall": _compute_ratio(
                int((first_positions[:k] <= above_cutoff_count).sum())
                + min(tied_count, expected_count - above_cutoff_count),
                expected_count,
            ),
            "position_error": _compute_ratio(int(displacements[:k].sum()), returned_count * count),
            "beyond": int(is_beyond[:k].sum()),
        }
        if relevant is not None:
            row["precision"] = _compute_ratio(sum(id_ in relevant for id_ in found.ids[:k]), returned_count)
        rows.append(row)
    return rows


def _compute_ratio(numerator: int, denominator: int) -> float | None:
    return numerator / denominator if denominator else None


def _find_tie_ranges(scores: np.ndarray, exact: Result) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the last 1-based position in `exact` that each score could have."""
    tolerance = _TIE_TOLERANCE * np.abs(exact.scores).max(initial=0.0)
    return (
        np.searchsorted(-exact.scores, -scores - tolerance, "left") + 1,
        np.searchsorted(-exact.scores, -scores + tolerance, "right"),
    )


def _find_exact_positions(
    found: Result, exact: Result, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's first and last possible exact position, and whether it lies beyond `exact`."""
    exact_scores = dict(exact)
    first_positions, last_positions = _find_tie_ranges(
        np.array([exact_scores.get(id_, score) for id_, score in found]), exact
    )
    is_beyond = first_positions > len(exact)
    first_positions = np.where(is_beyond, len(exact) + np.cumsum(is_beyond), first_positions)
    # A tie with the last row of `exact` may extend to the end of the collection.
    return (
        first_positions,
        np.maximum(first_positions, np.where(last_positions == len(exact), count, last_positions)),
        is_beyond,
    )
