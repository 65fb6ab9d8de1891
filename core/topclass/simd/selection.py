"""Top-n selection among float32 values by counting, which vectorizes where partitioning does not.

All value arrays are 1-D float32. A sort key is an integer with the same order as its float.
"""

import numpy as np

from topclass.jit.compiler import jit_internal
from topclass.simd.instructions import cast_bits_to_float32, cast_float32_to_bits
from topclass.simd.lanes import load_lanes, store_indices_at_least
from topclass.simd.vector_ir import LANES

MIN_VALUE = np.float32(-3e38)  # Only -inf is lower; it marks an empty, filtered or consumed element.
_MIN_KEY = -int((-MIN_VALUE).view(np.int32))
_INFINITY_KEY = 0x7F800000
_INITIAL_KEY_STRIDE = 2**22  # Half an octave.


@jit_internal
def count_at_least(values: np.ndarray, threshold: np.float32) -> int:
    """Count the `values` that are at least `threshold`."""
    count = np.int32(0)
    for i in range(len(values)):
        count = np.int32(count + (values[i] >= threshold))
    return int(count)


@jit_internal
def find_at_least(values: np.ndarray, threshold: np.float32) -> np.ndarray:
    """Return the ascending int64 indices of the `values` that are at least `threshold`."""
    indices = np.empty(len(values) + LANES, np.int32)
    count = 0
    vectorized_count = len(values) // LANES * LANES
    for start in range(0, vectorized_count, LANES):
        count += store_indices_at_least(load_lanes(values, start), threshold, np.int32(start), indices, count)
    for i in range(vectorized_count, len(values)):
        indices[count] = i
        count += values[i] >= threshold
    return indices[:count].astype(np.int64)


@jit_internal
def _decode_key(key: int) -> np.float32:
    """Return the float32 that has this sort key."""
    return cast_bits_to_float32(np.int32(key)) if key >= 0 else -cast_bits_to_float32(np.int32(-key))


@jit_internal
def _find_max_key(values: np.ndarray) -> int:
    """Return the sort key of the maximum of `values`, clamped to [MIN_VALUE, inf]."""
    key = np.int32(_MIN_KEY)
    for i in range(len(values)):
        bits = cast_float32_to_bits(values[i])
        key = max(key, np.int32(bits if bits >= 0 else -(bits & 0x7FFFFFFF)))
    return min(int(key), _INFINITY_KEY)


@jit_internal
def find_maximum(values: np.ndarray) -> np.float32:
    """Return the maximum of `values` and `MIN_VALUE`."""
    return _decode_key(_find_max_key(values))


@jit_internal
def find_joint_threshold(values: np.ndarray, other_values: np.ndarray, n: int, slack: int) -> np.float32:
    """Return a threshold that admits the `n` highest of both arrays, their ties, and at most `slack` more.

    The search gallops down from the maximum and then bisects. The result is at least `MIN_VALUE`.
    """
    low = _MIN_KEY
    high = max(_find_max_key(values), _find_max_key(other_values)) + 1
    stride = _INITIAL_KEY_STRIDE
    while high - low > 1:
        middle = max((low + high) >> 1, high - stride)
        stride = min(2 * stride, 2**32)
        threshold = _decode_key(middle)
        count = count_at_least(values, threshold) + count_at_least(other_values, threshold)
        if n <= count <= n + slack:
            return threshold
        if count > n:
            low = middle
        else:
            high = middle
    return _decode_key(low)


@jit_internal
def find_threshold(values: np.ndarray, n: int) -> np.float32:
    """Return a threshold, at least `MIN_VALUE`, that admits only the `n` highest `values` and their ties."""
    return find_joint_threshold(values, values[:0], n, 0)
