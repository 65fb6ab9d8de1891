"""Scalar quantization of float32 vectors into the int32 words that `multiply_packed` takes.

A word of two int16 multiplies twice as fast as float32, with a relative error of about 2e-5. A word of four
int8 is twice as fast again, with an error of about 1e-3.

Without VNNI, each half of an int8 word accumulates in int16. That sum may wrap around, but by Cauchy-Schwarz
it ends in range, because the bytes that contribute to it are scaled to a norm of at most sqrt(2^15).
"""

import numpy as np

from topclass.jit.compiler import jit_entry, jit_internal
from topclass.simd.blocks import PANEL_WIDTH, ROW_TERMS, pack_panels
from topclass.simd.instructions import cast_bits_to_float32, cast_float32_to_bits
from topclass.simd.lanes import (
    load_padded,
    make_zero_lanes,
    reduce_half_sums,
    reduce_max_abs,
    select_max_abs,
    store_rounded,
)
from topclass.simd.vector_ir import HAS_VNNI, LANES, MAX_UNSIGNED_BYTE

_INT16_NORM = 32000  # By Cauchy-Schwarz, no dot product of two vectors of this norm overflows int32.
_MAX_INT16 = np.float32(32767)
_ZERO_POINT = (MAX_UNSIGNED_BYTE + 1) // 2  # Added to the bytes of a right operand, which are unsigned.
_MAX_HALF_NORM = 181  # sqrt(2^15)
_ROUNDING_ALLOWANCE = 0.75  # Rounding moves a byte by up to 0.5 in a left operand and 1 in a right one.


@jit_internal
def _count_words(width: int, is_int8: bool) -> int:
    """Return the number of int32 words that hold `width` values."""
    return -(-width // (4 if is_int8 else 2))


@jit_internal
def _compute_int16_scale(squared_norm: float) -> np.float32:
    """Return the quantization step that gives a vector the norm `_INT16_NORM`."""
    return np.float32(np.sqrt(squared_norm) / _INT16_NORM)


@jit_internal
def invert_scale(scale: np.float32) -> np.float32:
    """Return 1 / `scale` in float32, or 0 where that could overflow."""
    return np.float32(1) / scale if scale > 1e-37 else np.float32(0)


@jit_internal
def quantize_rows(rows: np.ndarray, start: int, stop: int, max_byte: int) -> tuple[np.ndarray, np.ndarray]:
    """Quantize `rows[:, start:stop]` as a left operand, with one scale per row.

    Args:
        rows: (n, width) float32 in C order.
        max_byte: The largest int8 magnitude, or 0 for int16.

    Returns:
        (n, words) int32, padded with zeros, and (n,) ROW_TERMS. The addend is the row's squared norm, and
        the initial sum cancels the zero point of the right operand.
    """
    row_count, row_stride = rows.shape
    width = stop - start
    word_count = _count_words(width, max_byte > 0)
    words = np.empty(row_count * word_count + LANES, np.int32)  # A row's last store spills into the next row.
    terms = np.empty(row_count, ROW_TERMS)
    inverse_scales = np.empty(row_count, np.float32)
    half_squared_norms = np.empty(row_count, np.float32)
    max_half_norm = _MAX_HALF_NORM - _ROUNDING_ALLOWANCE * np.sqrt(2 * word_count)
    # Separate passes let the divisions and square roots of consecutive rows overlap.
    for i in range(row_count):
        squares = make_zero_lanes()
        magnitudes = make_zero_lanes()
        for j in range(0, width, LANES):
            values = load_padded(rows, i * row_stride + start + j, width - j)
            squares = squares + values * values
            magnitudes = select_max_abs(magnitudes, values)
        low, high = reduce_half_sums(squares)
        terms[i].scale = reduce_max_abs(magnitudes)
        terms[i].addend = low + high
        half_squared_norms[i] = max(low, high)
    for i in range(row_count):
        squared_norm = np.float64(terms[i].addend)
        half_squared_norm = np.float64(half_squared_norms[i])
        if not 1e-30 < squared_norm < 1e30:  # The squares may have left the range of float32.
            squared_norm = np.float64(0)
            for j in range(start, stop):
                squared_norm += np.float64(rows[i, j]) ** 2
            half_squared_norm = squared_norm
        scale = terms[i].scale / np.float32(max_byte) if max_byte else _compute_int16_scale(squared_norm)
        min_scale = np.float32(np.sqrt(half_squared_norm) / max_half_norm if max_byte and not HAS_VNNI else 0)
        terms[i].scale = min_scale if min_scale > scale else scale
        inverse_scales[i] = invert_scale(terms[i].scale)
    int8_values = words.view(np.int8)
    int16_values = words.view(np.int16)
    for i in range(row_count):
        inverse_scale = inverse_scales[i]
        total = make_zero_lanes()
        for j in range(0, width, LANES):
            values = load_padded(rows, i * row_stride + start + j, width - j) * inverse_scale
            if max_byte:
                total = total + store_rounded(int8_values, 4 * i * word_count + j, values)
            else:
                store_rounded(int16_values, 2 * i * word_count + j, values)
        low, high = reduce_half_sums(total)
        lower = -_ZERO_POINT * np.int32(low)
        upper = -_ZERO_POINT * np.int32(high)
        terms[i].byte_sum = low + high
        terms[i].initial_sum = np.int32(lower + upper if HAS_VNNI else lower & 0xFFFF | upper << 16)
    return words[: row_count * word_count].reshape((row_count, word_count)), terms


@jit_internal
def compute_l1_scale(rows: np.ndarray, start: int, stop: int) -> np.float32:
    """Return the smallest step at which `rows[:, start:stop]`, of (n, width) float32, fits int16."""
    magnitudes = make_zero_lanes()
    for i in range(len(rows)):
        for j in range(start, stop, LANES):
            magnitudes = select_max_abs(magnitudes, load_padded(rows, i * rows.shape[1] + j, stop - j))
    return reduce_max_abs(magnitudes) / _MAX_INT16


@jit_internal
def quantize_l1_rows(
    rows: np.ndarray, start: int, stop: int, scale: np.float32
) -> tuple[np.ndarray, np.ndarray]:
    """Quantize (n, width) float32 to int16 with one `scale`, for L1 as the sum of a + b - 2 min(a, b).

    Returns:
        (n, words) int32 and (n,) ROW_TERMS. A row's scale is -2 and its addend is its sum. Whatever is
        clipped from a value adds to every distance, and therefore to the addend.
    """
    words = np.zeros((len(rows), _count_words(stop - start, False)), np.int32)
    int16_values = words.view(np.int16)
    terms = np.zeros(len(rows), ROW_TERMS)
    inverse_scale = invert_scale(scale)
    limit = scale * _MAX_INT16
    for i in range(len(rows)):
        total = np.float32(0)
        for j in range(np.uint64(stop - start)):
            value = rows[i, np.uint64(start) + j]
            clipped = value if value < limit else limit
            clipped = clipped if clipped > -limit else -limit
            rounded = np.rint(clipped * inverse_scale)
            int16_values[i, j] = np.int16(np.int32(rounded))
            total = total + rounded * scale + abs(value - clipped)
        terms[i].scale = -2
        terms[i].addend = total
    return words, terms


@jit_internal
def _round_with_error_diffusion(
    rows: np.ndarray, start: int, stop: int, terms: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Round `rows[:, start:stop]` into the int8 `out` so that the errors cancel in the rows' weighted sum.

    `rows` is (n, width) float32, `terms` is (n,) ROW_TERMS and `weights` is (n,) float32.
    """
    first = np.uint64(start)
    accumulated_errors = np.zeros(stop - start, np.float32)
    half = np.float32(0.5)
    for i in range(len(rows)):
        inverse_scale = invert_scale(terms[i].scale)
        step_weight = weights[i] * terms[i].scale
        inverse_weight = np.float32(1) / step_weight if abs(step_weight) > 1e-37 else np.float32(0)
        for j in range(np.uint64(stop - start)):
            scaled = rows[i, first + j] * inverse_scale
            correction = accumulated_errors[j] * inverse_weight
            correction = correction if correction < half else half
            rounded = np.rint(scaled + (correction if correction > -half else -half))
            out[i, j] = np.int8(np.int32(rounded))
            accumulated_errors[j] += step_weight * (scaled - rounded)


@jit_entry
def quantize_panels(
    columns: np.ndarray, start: int, stop: int, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Quantize `columns[:, start:stop]` as a right operand.

    Args:
        columns: (n, width) float32.
        weights: Empty for int16. For int8, (n,) float32: the columns' weighted sum keeps its precision.

    Returns:
        (panels, words, PANEL_WIDTH) int32, and (2, padded n) float32: the scales and the squared norms.
    """
    is_int8 = len(weights) > 0
    words, row_terms = quantize_rows(columns, start, stop, _ZERO_POINT - 2 if is_int8 else 0)
    if is_int8:
        _round_with_error_diffusion(columns, start, stop, row_terms, weights, words.view(np.int8))
        unsigned = words.reshape(-1).view(np.uint8)
        for j in range(len(unsigned)):
            unsigned[j] = np.uint8(unsigned[j] + np.uint8(_ZERO_POINT))
    column_terms = np.zeros((2, -(-len(words) // PANEL_WIDTH) * PANEL_WIDTH), np.float32)
    for i in range(len(words)):
        column_terms[0, i] = row_terms[i].scale
        column_terms[1, i] = row_terms[i].addend
    return pack_panels(words), column_terms


@jit_internal
def quantize_transposed_panels(
    rows: np.ndarray, start: int, stop: int, padded_row_count: int, is_int8: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Quantize the transpose of `rows[:, start:stop]`, of (n, width) float32, as a right operand.

    Returns:
        (panels, words, PANEL_WIDTH) int32, and (2, padded features) float32: the scales, and zeros.
    """
    first = np.uint64(start)
    width = stop - start
    step_count = _count_words(padded_row_count, is_int8)
    panels = np.empty((-(-width // PANEL_WIDTH), step_count, PANEL_WIDTH), np.int32)
    padded_width = len(panels) * PANEL_WIDTH
    terms = np.zeros((2, padded_width), np.float32)
    inverse_scales = np.zeros(padded_width, np.float32)
    squared_norms = np.zeros(padded_width)
    max_bits = np.zeros(padded_width, np.int32)
    for i in range(len(rows)):
        if is_int8:
            for j in range(np.uint64(width)):
                max_bits[j] = max(
                    max_bits[j], np.int32(cast_float32_to_bits(rows[i, first + j]) & 0x7FFFFFFF)
                )
        else:
            for j in range(np.uint64(width)):
                squared_norms[j] += np.float64(rows[i, first + j]) ** 2
    for j in range(np.uint64(width)):
        if is_int8:
            terms[0, j] = cast_bits_to_float32(max_bits[j]) / (_ZERO_POINT - 1)
        else:
            terms[0, j] = _compute_int16_scale(squared_norms[j])
        inverse_scales[j] = invert_scale(terms[0, j])
    values_per_word = 4 if is_int8 else 2
    zero_point = np.int32(_ZERO_POINT if is_int8 else 0)
    mask = 0xFF if is_int8 else 0xFFFF
    words = np.empty(padded_width, np.int32)
    for step in range(step_count):
        words[:] = 0
        # Padding rows are skipped, because the left operand is zero there.
        for i in range(values_per_word * step, min(values_per_word * (step + 1), len(rows))):
            shift = np.int32(i % values_per_word * 32 // values_per_word & 31)
            for j in range(np.uint64(width)):
                rounded = np.int32(np.rint(rows[i, first + j] * inverse_scales[j]))
                words[j] |= np.int32((rounded + zero_point & mask) << shift)
        for panel in range(len(panels)):
            for j in range(PANEL_WIDTH):
                panels[panel, step, j] = words[panel * PANEL_WIDTH + j]
    return panels, terms
