"""Scalar quantization of a row's residual from its reference, at one byte per feature.

    row[j] = reference[j] + dimension_scales[j] * vector_scale * (code[j] - 127.5)

`dimension_scales` belongs to the coarse quantizer and `vector_scale` to the row. On disk the codes are two
bit planes of four bits, high and low. In memory the high plane is split again into two of two bits, coarse
and middle. A list scan reads the coarse plane, refinement adds the middle one, and rescoring reads all three.
"""

from typing import NamedTuple

import numpy as np

from topclass.jit.compiler import jit_entry, jit_internal
from topclass.simd.instructions import cast_bits_to_float32, cast_float32_to_bits, prefetch_element
from topclass.simd.quantization import invert_scale
from topclass.simd.vector_ir import LANES

TILE_SIZE = LANES  # Rows whose coarse and middle planes are interleaved.
# With high = 4 * coarse + middle, code - 127.5 is about HIGH_STEP * (high - HIGH_ZERO_POINT).
HIGH_STEP = 16.0
HIGH_ZERO_POINT = 7.5
# The mean and the standard deviation of a uniformly distributed middle code.
MIDDLE_MEAN = 1.5
MIDDLE_DEVIATION = 1.12
_EVEN_BIT_PAIRS = np.uint32(0x33333333)
_ODD_BIT_PAIRS = np.uint32(0xCCCCCCCC)
_PREFETCH_ROWS = 8


class EncodedRows(NamedTuple):
    """Encoded rows in their stored layout. The order of the fields is part of the stored format."""

    cells: np.ndarray  # (n,) int32
    vector_scales: np.ndarray  # (n,) float32
    squared_norms: np.ndarray  # (n,) float32: the residuals' squared norms, in the metric's weights
    high: np.ndarray  # (n, words) uint32
    low: np.ndarray  # (n, words) uint32


class Tiles(NamedTuple):
    """Encoded rows in their in-memory layout. A row's slot is `tile * TILE_SIZE + lane`."""

    # (tiles, 1 + lines, TILE_SIZE) uint32; line 0 holds the vector scale and the squared norm as bfloat16
    coarse: np.ndarray
    middle: np.ndarray  # (tiles, lines, TILE_SIZE) uint32
    low: np.ndarray  # (tiles, TILE_SIZE, words + 1) uint32; the last word is the float32 vector scale
    rows: np.ndarray  # (tiles, TILE_SIZE) int32 row numbers
    cells: np.ndarray  # (tiles,) int32
    next_tiles: np.ndarray  # (tiles,) int32: the next tile of the same cell


def count_code_words(width: int) -> int:
    """Return the number of uint32 words in a row's four-bit plane of `width` features."""
    return -(-width // 8)


def count_tile_lines(width: int) -> int:
    """Return the number of 64-byte lines in a tile's two-bit plane of `width` features."""
    return -(-width // 16)


@jit_internal
def _get_bit_offset(feature: int) -> np.uint32:
    """Return a feature's bit offset in its word: features 0 to 3 take the low nibbles, 4 to 7 the high."""
    return np.uint32(8 * (feature & 3) + (feature & 4))


@jit_entry
def encode_residuals(
    rows: np.ndarray,
    references: np.ndarray,
    dimension_scales: np.ndarray,
    weights: np.ndarray,
    out: EncodedRows,
) -> None:
    """Encode `rows` into `out`, whose `cells` are already assigned.

    `rows` is (n, width), `references` is (cells, width), and `dimension_scales` and the metric's `weights`
    are (width,). All are float32.
    """
    width = rows.shape[1]
    inverse_dimension_scales = np.float32(1) / dimension_scales
    scaled_residuals = np.zeros(8 * out.high.shape[1], np.float32)
    codes = np.zeros(8 * out.high.shape[1], np.uint32)
    bits = scaled_residuals.view(np.uint32)
    for i in range(len(rows)):
        row = rows[i]
        reference = references[out.cells[i]]
        squared_norm = np.float32(0)
        max_bits = np.uint32(0)
        for j in range(width):
            residual = row[j] - reference[j]
            squared_norm += (residual * weights[j]) * (residual * weights[j])
            scaled_residuals[j] = residual * inverse_dimension_scales[j]
        for j in range(width):
            max_bits = max(max_bits, np.uint32(bits[j] & np.uint32(0x7FFFFFFF)))
        vector_scale = np.uint32(max_bits).view(np.float32) / np.float32(127.5)
        inverse_scale = invert_scale(vector_scale)
        for j in range(len(codes)):
            codes[j] = min(np.int32(scaled_residuals[j] * inverse_scale + np.float32(128)), np.int32(255))
        for word in range(out.high.shape[1]):
            high = np.uint32(0)
            low = np.uint32(0)
            for j in range(8):
                high |= (codes[8 * word + j] >> np.uint32(4)) << _get_bit_offset(j)
                low |= (codes[8 * word + j] & np.uint32(15)) << _get_bit_offset(j)
            out.high[i, word] = high
            out.low[i, word] = low
        out.vector_scales[i] = vector_scale
        out.squared_norms[i] = squared_norm


@jit_internal
def _round_to_bfloat16(value: np.float32) -> int:
    """Return the 16 bits of the bfloat16 nearest to a non-negative float32."""
    return (cast_float32_to_bits(value) + 0x8000) >> 16


@jit_internal
def get_squared_norm(coarse: np.ndarray, slot: int) -> np.float32:
    """Return the squared residual norm of the row in `slot` of `Tiles.coarse`, as a list scan reads it."""
    return cast_bits_to_float32(np.int32(coarse[slot // TILE_SIZE, 0, slot % TILE_SIZE] << 16))


@jit_internal
def get_vector_scale(low: np.ndarray, slot: int) -> np.float32:
    """Return the vector scale of the row in `slot` of `Tiles.low`."""
    return cast_bits_to_float32(np.int32(low[slot // TILE_SIZE, slot % TILE_SIZE, low.shape[2] - 1]))


@jit_internal
def write_slots(tiles: Tiles, encoded: EncodedRows, slots: np.ndarray) -> None:
    """Write the codes of n `encoded` rows to the (n,) int64 `slots` of `tiles`."""
    coarse = tiles.coarse
    middle = tiles.middle
    low = tiles.low
    _, vector_scales, squared_norms, high_words, low_words = encoded
    word_count = high_words.shape[1]
    for i, slot in enumerate(slots):
        tile = slot // TILE_SIZE
        lane = slot % TILE_SIZE
        coarse[tile, 0, lane] = _round_to_bfloat16(vector_scales[i]) << 16 | _round_to_bfloat16(
            squared_norms[i]
        )
        for line in range(middle.shape[1]):
            first = high_words[i, 2 * line]
            second = high_words[i, 2 * line + 1] if 2 * line + 1 < word_count else np.uint32(0)
            coarse[tile, 1 + line, lane] = first >> 2 & _EVEN_BIT_PAIRS | second & _ODD_BIT_PAIRS
            middle[tile, line, lane] = first & _EVEN_BIT_PAIRS | second << 2 & _ODD_BIT_PAIRS
        for word in range(word_count):
            low[tile, lane, word] = low_words[i, word]
        low[tile, lane, word_count] = cast_float32_to_bits(vector_scales[i])


@jit_entry
def decode_slots(
    tiles: Tiles, references: np.ndarray, dimension_scales: np.ndarray, slots: np.ndarray
) -> np.ndarray:
    """Reconstruct the rows in the (n,) int64 `slots` from all eight bits, as (n, width) float32.

    `references` is (cells, width) and `dimension_scales` is (width,), both float32.
    """
    coarse, middle, low, rows, cells, _ = tiles
    word_count = low.shape[2] - 1
    line_count = middle.shape[1]
    width = references.shape[1]
    code_words = np.empty((len(slots), 2 * line_count, 2), np.uint32)
    for slot in slots:  # A list scan does not bring these arrays into the CPU cache.
        prefetch_element(cells, slot // TILE_SIZE)
        prefetch_element(rows, slot)  # The caller reads the row numbers next.
        for word in range(0, word_count + 16, 16):
            prefetch_element(low, slot * (word_count + 1) + min(word, word_count))
    for i in range(len(slots)):
        upcoming_tile = slots[min(i + _PREFETCH_ROWS, len(slots) - 1)] // TILE_SIZE
        for line in range(line_count):
            prefetch_element(coarse, (upcoming_tile * (1 + line_count) + 1 + line) * TILE_SIZE)
            prefetch_element(middle, (upcoming_tile * line_count + line) * TILE_SIZE)
        tile = np.uint64(slots[i] // TILE_SIZE)
        lane = np.uint64(slots[i] % TILE_SIZE)
        for line in range(line_count):
            coarse_word = coarse[tile, 1 + line, lane]
            middle_word = middle[tile, line, lane]
            high_words = (
                coarse_word << 2 & _ODD_BIT_PAIRS | middle_word & _EVEN_BIT_PAIRS,
                coarse_word & _ODD_BIT_PAIRS | middle_word >> 2 & _EVEN_BIT_PAIRS,
            )
            for half in range(2):  # With an odd word_count, the last word read is the scale and is unused.
                word = 2 * line + half
                high_word = high_words[half]
                low_word = low[tile, lane, word]
                code_words[i, word, 0] = (
                    high_word & 0x0F0F0F0F
                ) << 4 | low_word & 0x0F0F0F0F  # Features 0-3.
                code_words[i, word, 1] = (
                    high_word & 0xF0F0F0F0 | (low_word >> 4) & 0x0F0F0F0F
                )  # Features 4-7.
    out = np.empty((len(slots), width), np.float32)
    codes = code_words.reshape((len(slots), 4 * line_count)).view(np.uint8)
    for i in range(len(slots)):
        vector_scale = get_vector_scale(low, slots[i])
        cell = np.uint64(cells[slots[i] // TILE_SIZE])
        for j in range(width):
            centred_code = np.float32(codes[i, j]) - np.float32(127.5)
            out[i, j] = references[cell, j] + dimension_scales[j] * vector_scale * centred_code
    return out
