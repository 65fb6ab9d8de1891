"""Array helpers for compiled functions, and for preparing their arguments."""

import numpy as np

from topclass.jit.compiler import jit_internal


def as_readonly_float64(array: np.ndarray) -> np.ndarray:
    """Return `array` as read-only float64 in C order. Numba compiles once for each array type it sees."""
    view = np.ascontiguousarray(array, np.float64)
    if view.flags.writeable:
        view = view.view()
        view.flags.writeable = False
    return view


@jit_internal
def concatenate_chunks(chunks: list[np.ndarray]) -> np.ndarray:
    """Concatenate 1-D arrays of one dtype. A single chunk is returned without a copy."""
    if len(chunks) == 1:
        return chunks[0]
    size = 0
    for chunk in chunks:
        size += len(chunk)
    out = np.empty(size, chunks[0].dtype)
    start = 0
    for chunk in chunks:
        target = out[start:]
        for i in range(len(chunk)):
            target[i] = chunk[i]
        start += len(chunk)
    return out


@jit_internal
def gather_rows(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `values[indices]` for C-ordered `values` and (n,) `indices`. Numba's own compiles slowly."""
    out = np.empty((len(indices), *values.shape[1:]), values.dtype)
    source = values.reshape(-1)
    target = out.reshape(-1)
    row_size = np.uint64(1 if values.ndim == 1 else values.size // max(len(values), 1))
    for i in range(len(indices)):
        source_start = np.uint64(indices[i]) * row_size
        target_start = np.uint64(i) * row_size
        for j in range(row_size):
            target[target_start + j] = source[source_start + j]
    return out


@jit_internal
def find_equal(values: np.ndarray, value: int) -> np.ndarray:
    """Return the ascending int64 indices at which the 1-D integer array `values` equals `value`."""
    indices = np.empty(len(values) + 1, np.int64)
    count = 0
    for i in range(len(values)):
        indices[count] = i
        count += values[i] == value
    return indices[:count]
