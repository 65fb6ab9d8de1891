"""Parse the vectors of JSON descriptors directly into float32, without a Python float per value.

This fast path handles a record that starts with `{"vector": [`. It produces the same bits as msgspec, and
leaves to msgspec every record for which it cannot guarantee that.

In the compiled functions, `text` is a uint8 array of shape (bytes,), and positions are uint64 byte offsets
into it. A zero byte follows each record and eight follow the last, so no scan leaves the array.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from topclass.jit.compiler import jit_entry, jit_inline
from topclass.simd.instructions import find_lowest_bit
from topclass_streams import limits

_PREFIX_PATTERN = np.frombuffer(b'{ "vector" : [ ', np.uint8)  # A space matches any run of whitespace.
_PADDING = bytes(8)
_SPACE, _TAB, _NEWLINE, _RETURN, _COMMA, _CLOSING_BRACKET, _MINUS, _PLUS, _POINT, _ZERO, _E = (
    b" \t\n\r,]-+.0e"
)
_SIGNS = np.array([1.0, -1.0])
_INTEGER_POWERS_OF_TEN = 10 ** np.arange(9, dtype=np.uint64)
# A mantissa below element n can take n more digits without overflowing int64.
_MANTISSA_LIMITS = np.uint64(9 * 10**18) // _INTEGER_POWERS_OF_TEN
_MIN_EXPONENT = -50
_MAX_EXPONENT = 19
_FLOAT_POWERS_OF_TEN = np.array(
    [float(f"1e{exponent}") for exponent in range(_MIN_EXPONENT, _MAX_EXPONENT + 1)]
)
_FLOAT32_ULP = 2**29  # In float64 units in the last place.
_MAX_ERROR_ULPS = 16  # This bounds the error of the float64 product, in the same units.
u64 = np.uint64


class ParsedVectors(NamedTuple):
    indices: list[int]  # These values were parsed.
    vectors: np.ndarray  # The shape is (len(indices), width), and the dtype float32.
    suffix_starts: list[int]  # These are the positions in the values just after the closing bracket.


@jit_inline
def _skip_whitespace(text: np.ndarray, position: np.uint64) -> np.uint64:
    """Return the first position from `position` on that is not JSON whitespace."""
    while text[position] <= _SPACE and text[position] in (_SPACE, _TAB, _NEWLINE, _RETURN):
        position += u64(1)
    return position


@jit_inline
def _combine_digits(digits: np.uint64) -> np.uint64:
    """Return the uint64 value of eight decimal digits, one per byte, most significant in the lowest byte."""
    pairs = (digits * u64(10) + (digits >> u64(8))) & u64(0x00FF00FF00FF00FF)
    quartets = (pairs * u64(100) + (pairs >> u64(16))) & u64(0x0000FFFF0000FFFF)
    return (quartets * u64(10**4) + (quartets >> u64(32))) & u64(0xFFFFFFFF)


@jit_inline
def _parse_digits(text: np.ndarray, position: np.uint64, mantissa: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Append the digits at `position` to the uint64 `mantissa`, and return the end position and the result.

    It stops before an overflow, so the caller then meets an unexpected digit and rejects the record.
    """
    while True:  # It reads eight bytes at a time, because a branch per digit is often mispredicted.
        word = u64(0)
        for byte in range(8):
            word |= u64(text[position + u64(byte)]) << u64(8 * byte)
        word ^= u64(0x3030303030303030)
        non_digits = (word | word + u64(0x0606060606060606)) & ~u64(0x0F0F0F0F0F0F0F0F)
        if not non_digits and mantissa < _MANTISSA_LIMITS[8]:
            mantissa = mantissa * _INTEGER_POWERS_OF_TEN[8] + _combine_digits(word)
            position += u64(8)
            continue
        digit_count = u64(find_lowest_bit(np.int64(non_digits | u64(2**63)))) >> u64(3)
        if mantissa >= _MANTISSA_LIMITS[digit_count]:
            return position, mantissa
        half_shift = u64(32) - u64(4) * digit_count  # A single shift by 64 bits would be undefined.
        value = _combine_digits(word << half_shift << half_shift)
        return position + digit_count, mantissa * _INTEGER_POWERS_OF_TEN[digit_count] + value


@jit_inline
def _parse_number(text: np.ndarray, position: np.uint64) -> tuple[np.uint64, float]:
    """Return the end position and the float64 value, which is NaN if msgspec must parse this number."""
    is_negative = u64(text[position] == _MINUS)  # A branch here would be mispredicted half the time.
    start = position + is_negative
    position = start + u64(1)
    mantissa = u64(0)
    exponent = np.int64(0)
    if text[start] != _ZERO:
        position, mantissa = _parse_digits(text, start, mantissa)
    is_valid = position > start
    if text[position] == _POINT:
        start = position + u64(1)
        position, mantissa = _parse_digits(text, start, mantissa)
        is_valid = is_valid and position > start
        exponent = np.int64(start) - np.int64(position)
    if text[position] | 32 == _E:
        sign = text[position + u64(1)]
        start = position + u64(2 if sign in (_MINUS, _PLUS) else 1)
        position, magnitude = _parse_digits(text, start, u64(0))
        is_valid = is_valid and position > start
        exponent += (-1 if sign == _MINUS else 1) * np.int64(magnitude)
    # The last test detects "-0", which msgspec may read as the integer 0.
    if not (is_valid and _MIN_EXPONENT <= exponent <= _MAX_EXPONENT) or is_negative > (
        mantissa | u64(exponent)
    ):
        return position, np.nan
    value = np.int64(mantissa) * _FLOAT_POWERS_OF_TEN[exponent - _MIN_EXPONENT]
    is_near_tie = abs(np.float64(value).view(np.int64) % _FLOAT32_ULP - _FLOAT32_ULP // 2) < _MAX_ERROR_ULPS
    return position, np.nan if is_near_tie or 0 < value < 1e-37 else value * _SIGNS[is_negative]


@jit_entry
def _parse_records(text: np.ndarray, starts: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Parse the record at each of `starts`, int64 (records,), into `vectors`, float32 (records, width).

    Return int64 (records,): the bytes from each record's start to the end of its vector, or 0 on failure.
    """
    suffix_starts = np.zeros(len(starts), np.int64)
    width = vectors.shape[1]
    for row, start in enumerate(starts):
        position = u64(start)
        is_valid = True
        for expected in _PREFIX_PATTERN:
            if expected == _SPACE:
                position = _skip_whitespace(text, position)
            else:
                is_valid = is_valid and text[position] == expected
                position += u64(is_valid)
        for column in range(width):
            if not is_valid:
                break
            position, value = _parse_number(text, _skip_whitespace(text, position))
            vectors[row, column] = value
            position = _skip_whitespace(text, position)
            is_valid = value == value and text[position] == (
                _COMMA if column < width - 1 else _CLOSING_BRACKET
            )
            position += u64(1)
        suffix_starts[row] = np.int64(position) - start if is_valid else 0
    return suffix_starts


def parse_json_vectors(values: Sequence[bytes], width: int) -> ParsedVectors:
    """Parse the vectors of those `values` that the fast path can handle."""
    sizes = np.fromiter(map(len, values), np.int64, len(values))
    starts = (sizes + 1).cumsum() - (sizes + 1)
    text = np.frombuffer(b"\0".join([*values, _PADDING]), np.uint8)
    is_candidate = (text[starts] == ord("{")) & (sizes > 2 * width) & (sizes <= limits.MAX_RECEIVED_BYTES)
    vectors = np.empty((np.count_nonzero(is_candidate), width), "<f4")
    suffix_starts = _parse_records(text, starts[is_candidate], vectors)
    is_parsed = suffix_starts > 0
    return ParsedVectors(
        np.flatnonzero(is_candidate)[is_parsed].tolist(),
        vectors[is_parsed],
        suffix_starts[is_parsed].tolist(),
    )
