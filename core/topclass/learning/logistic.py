"""The logistic function and its likelihood, without overflow."""

import numpy as np
from numpy.typing import ArrayLike


def compute_sigmoid(log_odds: ArrayLike) -> np.ndarray:
    """Return the probabilities that have these `log_odds`."""
    return 0.5 + 0.5 * np.tanh(0.5 * np.asarray(log_odds))


def compute_log_likelihood(log_odds: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """Return the log-likelihood of the labels `is_positive`, summed over the last axis."""
    return -np.logaddexp(0, np.where(is_positive, -log_odds, log_odds)).sum(axis=-1)
