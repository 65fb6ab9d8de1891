"""The definition of an outlier: a row whose residual is far longer than those of most rows.

Outliers move no reference, count in a cell's radius only up to the limit, and are never ranked by a linear
estimate. The limit derives from a quantile, so the outliers themselves cannot raise it.
"""

import numpy as np

_QUANTILE = 0.9
_SQUARED_NORM_FACTOR = 4.0


def compute_outlier_limit(squared_norms: np.ndarray) -> float:
    """Return the squared residual norm above which a row is an outlier, given those of a sample.

    Rows that equal their reference are ignored, because a collection may consist mostly of copies.
    """
    positive = squared_norms[squared_norms > 0]
    if not len(positive):
        return 0.0
    return _SQUARED_NORM_FACTOR * float(np.quantile(positive, _QUANTILE, method="lower"))


def compute_clipped_mean(squared_norms: np.ndarray) -> float:
    """Return the mean of `squared_norms`, with outliers counted at the limit."""
    return float(np.minimum(squared_norms, compute_outlier_limit(squared_norms), dtype=np.float64).mean())
