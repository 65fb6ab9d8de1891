"""Trains the kernel adatron, which is coordinate ascent on the SVM's dual problem.

The plain adatron has no bias. Here a constant is added to the kernel, and after each epoch its
contribution to f is moved into the bias (the method of multipliers). This drives the sum of the
coefficients to zero, so the adatron converges to the SVM's solution.
"""

import numba
import numpy as np

from topclass.learning.problem import Problem, Solution

_MAX_EPOCHS = 20_000


def solve_adatron(problem: Problem, tolerance: float = 1e-4) -> Solution:
    """Solve `problem` until no margin violation exceeds `tolerance`."""
    constant = 0.1 * float(np.abs(problem.centred_gram.diagonal()).mean()) or 1.0
    coefficients, bias = _run_epochs(
        problem.centred_gram + constant, problem.signs, problem.costs, constant, tolerance
    )
    # Remove the residual sum, which would add the constant part of an uncentred kernel to f.
    is_support = coefficients != 0
    balanced_coefficients = coefficients - is_support * coefficients.sum() / max(is_support.sum(), 1)
    balanced_bias = np.mean(coefficients @ problem.centred_gram + bias - balanced_coefficients @ problem.gram)
    return Solution(balanced_coefficients[None], np.array([balanced_bias]))


@numba.njit(cache=True, nogil=True)
def _run_epochs(
    gram: np.ndarray, signs: np.ndarray, costs: np.ndarray, constant: float, tolerance: float
) -> tuple[np.ndarray, float]:
    """Update each multiplier in random order until convergence or `_MAX_EPOCHS`.

    Args:
        gram: (examples, examples) float64, the centred Gram matrix plus `constant`.
        signs: (examples,) float64, +1 or -1.
        costs: (examples,) float64, the upper bound of each multiplier.
        constant: The kernel offset that represents the bias.
        tolerance: The largest accepted violation, in units of f.

    Returns:
        The (examples,) float64 signed multipliers, and the bias.
    """
    example_count = len(signs)
    multipliers = np.zeros(example_count)
    scores = np.zeros(example_count)
    bias = 0.0
    coefficient_sum = 0.0
    random_state = 1
    order = np.arange(example_count)
    for _ in range(_MAX_EPOCHS):
        max_violation = 0.0
        # Fisher-Yates shuffle: a fixed order can converge a hundred times more slowly.
        for position in range(example_count):
            random_state = random_state * 48271 % 2147483647
            swap_position = position + random_state % (example_count - position)
            i = order[swap_position]
            order[swap_position] = order[position]
            order[position] = i
            violation = 1 - signs[i] * (scores[i] + bias)
            new_multiplier = min(max(multipliers[i] + violation / max(gram[i, i], constant), 0.0), costs[i])
            if new_multiplier != multipliers[i]:
                step = (new_multiplier - multipliers[i]) * signs[i]
                multipliers[i] = new_multiplier
                coefficient_sum = coefficient_sum + step
                max_violation = max(max_violation, abs(violation))
                for j in range(example_count):
                    scores[j] += step * gram[i, j]
        bias += constant * coefficient_sum
        if max(max_violation, abs(constant * coefficient_sum)) < tolerance:
            break
    return multipliers * signs, bias
