"""Grows append-only arrays while other threads read their existing elements."""

import numpy as np


def ensure_capacity(array: np.ndarray, min_length: int) -> np.ndarray:
    """Return `array` if it has `min_length` rows, or else a larger zero-padded copy.

    The padding uses no physical memory until it is written.
    """
    if min_length <= len(array):
        return array
    grown = np.zeros((max(min_length, 2 * len(array)), *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown
