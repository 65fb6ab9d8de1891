"""Byte output for compiled functions. Each function returns the position after the last byte written."""

import numpy as np

from topclass.jit.compiler import jit_inline

ARRAY_32 = 0xDD  # MessagePack's "array 32" type byte.
STR_32 = 0xDB  # MessagePack's "str 32" type byte.
HEADER_BYTES = 5  # A type byte and a 32-bit length.


@jit_inline
def copy_bytes(source: np.ndarray, start: int, stop: int, target: np.ndarray, position: int) -> int:
    """Copy `source[start:stop]` to `target[position:]`. Both are 1-D uint8; bounds are not checked."""
    # Unsigned indices omit Numba's wraparound of negative indices, which prevents vectorization.
    source_start = np.uint64(start)
    target_start = np.uint64(position)
    size = max(stop - start, 0)
    for i in range(np.uint64(size)):
        target[target_start + i] = source[source_start + i]
    return position + size


@jit_inline
def write_msgpack_header(type_byte: int, length: int, target: np.ndarray, position: int) -> int:
    """Write `type_byte` and the big-endian 32-bit `length` to the 1-D uint8 `target[position:]`."""
    target[position] = type_byte
    for byte in range(4):
        target[position + 4 - byte] = length >> 8 * byte & 255
    return position + HEADER_BYTES
