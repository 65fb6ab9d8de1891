"""Trains an SVM on a precomputed Gram matrix with scikit-learn's LIBSVM."""

import numpy as np

from topclass.learning.problem import Problem, Solution
from topclass.learning.sklearn_internals import fit_libsvm

_MAX_ITERATIONS_PER_EXAMPLE = 2_000


def solve_svm(problem: Problem, tolerance: float = 1e-3) -> Solution:
    """Solve `problem` to LIBSVM's stopping `tolerance`."""
    example_count = len(problem.signs)
    result = fit_libsvm(
        problem.gram,
        labels=-problem.signs,  # LIBSVM scores the lesser label as positive
        costs=problem.costs,
        tolerance=tolerance,
        max_iterations=_MAX_ITERATIONS_PER_EXAMPLE * example_count,
    )
    coefficients = np.zeros((1, example_count))
    coefficients[:, result.support_indices] = result.dual_coefficients
    return Solution(coefficients, result.bias)
