"""Computes margins in feature space, and the error bound (5) of Kosinov et al."""

import math
from dataclasses import dataclass

import numpy as np

from topclass.errors import InputError
from topclass.learning.problem import Problem, Solution


def _compute_squared_norm(problem: Problem, solution: Solution) -> float:
    """Return |w|^2, which is the same for every hyperplane."""
    first_coefficients = solution.coefficients[0]
    return max(float(first_coefficients @ problem.gram @ first_coefficients), 0.0)


def compute_soft_margin(problem: Problem, solution: Solution) -> float:
    """Return 1 / sqrt(|w|^2 + 2 cost . slack), which equals the hard margin if there is no slack."""
    slack = np.maximum(0, 1 - problem.signs * solution.compute_scores(problem.gram))
    total = _compute_squared_norm(problem, solution) + 2 * float(slack @ problem.costs)
    # A high cost amplifies the slack left by the solver's tolerance; rescaling f would remove it.
    return max(1 / math.sqrt(total or math.inf), compute_hard_margin(problem, solution))


def compute_hard_margin(problem: Problem, solution: Solution) -> float:
    """Return the minimum of sign * f / |w| over the examples, or 0 if one is misclassified."""
    min_functional_margin = float((problem.signs * solution.compute_scores(problem.gram)).min())
    norm = math.sqrt(_compute_squared_norm(problem, solution))
    return min_functional_margin / norm if min_functional_margin > 0 and norm > 0 else 0.0


@dataclass(frozen=True)
class ErrorBound:
    """With probability 1 - delta the true error is at most `error`, provided that `unmet` is empty."""

    error: float
    unmet: tuple[str, ...]

    @property
    def holds(self) -> bool:
        return not self.unmet


def compute_error_bound(example_count: int, margin: float, radius: float, delta: float = 0.05) -> ErrorBound:
    """Evaluate equation (5) for `example_count` examples within `radius` of the origin.

    Logarithms are to base 2, as in Cristianini and Shawe-Taylor's bound for one hyperplane.

    Raises:
        InputError: `example_count`, `radius` or `delta` is out of range.
    """
    if not (example_count >= 1 and radius >= 0 and 0 < delta < 1):
        raise InputError(
            f"the bound requires example_count >= 1, radius >= 0 and 0 < delta < 1; "
            f"got {example_count}, {radius} and {delta}"
        )
    if not (margin > 0 and radius > 0):
        return ErrorBound(math.inf, ("the margin is positive",))
    ratio = 64 * (radius / margin) ** 2
    growth = math.log2(math.e * example_count * margin / (4 * radius)) * math.log2(2 * example_count * ratio)
    error = 2 / example_count * (ratio * growth + math.log2(4 / delta))
    conditions = {"l > 2 / error": example_count * error > 2, "64 R^2 / margin^2 < l": ratio < example_count}
    return ErrorBound(error, tuple(name for name, is_met in conditions.items() if not is_met))
