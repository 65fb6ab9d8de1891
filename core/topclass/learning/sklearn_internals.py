"""Contains every call to a private scikit-learn API in the learners.

Cross-validation solves dozens of small problems, on which the input checks of `SVC.fit` take longer than
the solver, even under `sklearn.config_context`. docs/learning.md has the measurement.
"""

from typing import NamedTuple

import numpy as np
from sklearn.svm import _libsvm


class LibsvmSolution(NamedTuple):
    """LIBSVM's dual solution, whose decision function is positive for the lesser label."""

    support_indices: np.ndarray  # (support vectors,)
    dual_coefficients: np.ndarray  # (1, support vectors)
    bias: np.ndarray  # (1,)


def fit_libsvm(
    gram: np.ndarray, labels: np.ndarray, costs: np.ndarray, tolerance: float, max_iterations: int
) -> LibsvmSolution:
    """Train a binary C-SVM without input validation. All arrays must be C-contiguous float64."""
    _libsvm.set_verbosity_wrap(0)
    support_indices, _, _, dual_coefficients, bias, *_ = _libsvm.fit(
        gram,
        labels,
        kernel="precomputed",
        sample_weight=costs,
        tol=tolerance,
        shrinking=False,
        max_iter=max_iterations,
    )
    return LibsvmSolution(support_indices, dual_coefficients, bias)
