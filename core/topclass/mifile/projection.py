"""Finds the nearest reference of wide rows without computing most of the distances.

A point's *projection* is its coordinates along the principal directions of the references, followed by the
norm of the remainder. The distance between two projections never exceeds that between their points, so only
the references whose bound is below the best distance so far are measured in full.
"""

from typing import NamedTuple

import numpy as np

from topclass.jit.compiler import jit_entry, jit_inline, jit_internal
from topclass.simd.blocks import AFFINE, multiply_packed
from topclass.simd.instructions import cast_float32_to_bits, prefetch_element
from topclass.simd.lanes import load_lanes, store_indices_at_least
from topclass.simd.quantization import quantize_panels, quantize_rows
from topclass.simd.vector_ir import LANES, MAX_SIGNED_BYTE

PROJECTED_WIDTH = 96  # A multiple of PANEL_WIDTH.
UNASSIGNED = -1
_POWER_ITERATIONS = 3
_ROW_BATCH_SIZE = 16
# Between the remainders of a row and of its nearest reference. It only chooses the first one to measure.
_TYPICAL_COSINE = 0.3
_MAX_COST_RATIO = 0.45  # Of the products for the bounds to those for all distances.
_MAX_MEASURED_FRACTION = 0.2  # Of the references. Measuring more, one by one, is slower than a full product.


class Projection(NamedTuple):
    """The map from rows to their projections."""

    centre: np.ndarray  # (width,) float32
    weights: np.ndarray  # (width,) float32
    # The PROJECTED_WIDTH - 1 orthonormal directions, as `quantize_panels` returns them in int16:
    panels: np.ndarray
    column_terms: np.ndarray


class ProjectedReferences(NamedTuple):
    """The centred and weighted references, prepared for `find_nearest_cells`."""

    projection: Projection
    # Their projections, as `quantize_panels` returns them in int8:
    panels: np.ndarray
    column_terms: np.ndarray
    remainder_norms: np.ndarray  # (cells,) float32: the last value of each projection
    codes: np.ndarray  # (cells, width) int8
    scales: np.ndarray  # (cells,) float32: the step of each reference's codes
    squared_norms: np.ndarray  # (cells,) float32
    margin: float  # What rounding can add to a bound on a squared distance.


def is_projection_faster(width: int, reference_count: int) -> bool:
    """Return whether bounds are worth computing. Projecting, in int16, costs twice as much per product."""
    return PROJECTED_WIDTH * (2 * width + reference_count) < _MAX_COST_RATIO * width * reference_count


def fit_projection(rows: np.ndarray, centre: np.ndarray, weights: np.ndarray) -> Projection:
    """Estimate the principal directions of at least `PROJECTED_WIDTH` `rows`, by subspace iteration."""
    points = (rows - centre).astype(np.float64) * weights
    points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-300)  # Outliers count no more.
    basis = points[: PROJECTED_WIDTH - 1].T
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(points.T @ (points @ basis)).Q
    directions = np.ascontiguousarray(basis.T, np.float32)
    panels, column_terms = quantize_panels(directions, 0, len(centre), np.zeros(0, np.float32))
    column_terms[1] = 0
    return Projection(centre, weights, panels, column_terms)


@jit_internal
def _project_batch(
    rows: np.ndarray, projection: Projection, out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Write the projections of (n, width) float32 `rows` to `out`, (n, PROJECTED_WIDTH) float32.

    Returns:
        The centred and weighted rows, as `quantize_rows` returns them in int16.
    """
    centre, weights, panels, column_terms = projection
    points = np.empty(rows.shape, np.float32)
    for i in range(len(rows)):
        for j in range(len(centre)):
            points[i, j] = (rows[i, j] - centre[j]) * weights[j]
    words, row_terms = quantize_rows(points, 0, len(centre), 0)
    squared_norms = np.empty(len(rows), np.float32)
    for i in range(len(rows)):
        squared_norms[i] = row_terms[i].addend
        row_terms[i].addend = 0
    multiply_packed(words, panels, (row_terms, column_terms, column_terms), out, False, AFFINE)
    for i in range(len(rows)):
        row_terms[i].addend = squared_norms[i]
        remainder = squared_norms[i]
        for j in range(PROJECTED_WIDTH):  # The last column is padding, which is 0.
            remainder -= out[i, j] * out[i, j]
        out[i, PROJECTED_WIDTH - 1] = np.sqrt(remainder) if remainder > 0 else 0
    return words, row_terms


@jit_entry
def project_rows(rows: np.ndarray, projection: Projection) -> np.ndarray:
    """Return the projections of (n, width) float32 `rows`, as (n, PROJECTED_WIDTH) float32."""
    out = np.empty((len(rows), PROJECTED_WIDTH), np.float32)
    for start in range(0, len(rows), _ROW_BATCH_SIZE):
        stop = start + _ROW_BATCH_SIZE
        _project_batch(rows[start:stop], projection, out[start:stop])
    return out


def project_references(
    references: np.ndarray, centre: np.ndarray, weights: np.ndarray, margin: float
) -> ProjectedReferences:
    """Prepare the (cells, width) float32 `references` for `find_nearest_cells`."""
    projection = fit_projection(references, centre, weights)
    projected = project_rows(references, projection)
    panels, column_terms = quantize_panels(
        projected, 0, PROJECTED_WIDTH, np.zeros(len(projected), np.float32)
    )
    remainder_norms = projected[:, -1].copy()
    squared_norms = column_terms[1, : len(references)]
    column_terms[1, len(references) :] = np.inf  # Padding must never be the nearest reference.
    points = (references - centre) * weights
    scales = np.maximum(np.abs(points).max(axis=1) / 127, 1e-37)
    codes = np.rint(points / scales[:, None]).astype(np.int8)
    return ProjectedReferences(
        projection, panels, column_terms, remainder_norms, codes, scales, squared_norms, margin
    )


@jit_inline
def _multiply_codes(values: np.ndarray, row: int, codes: np.ndarray, cell: int) -> np.float32:
    """Return the dot product of `values[row]`, in int16, and `codes[cell]`, in int8."""
    total = np.int32(0)
    for j in range(codes.shape[1]):
        total = np.int32(total + np.int32(values[row, j]) * np.int32(codes[cell, j]))
    return np.float32(total)


@jit_entry
def find_nearest_cells(rows: np.ndarray, references: ProjectedReferences) -> np.ndarray:
    """Return the (n,) int32 cell of each of the (n, width) float32 `rows`.

    A row whose bounds exclude too few references is `UNASSIGNED`. Once most rows are, so are all the rest.
    """
    projection, panels, column_terms, remainder_norms, codes, scales, squared_norms, margin = references
    cells = np.full(len(rows), UNASSIGNED, np.int32)
    projected = np.empty((_ROW_BATCH_SIZE, PROJECTED_WIDTH), np.float32)
    padded_count = column_terms.shape[1]
    bounds = np.empty((_ROW_BATCH_SIZE, padded_count), np.float32)
    candidates = np.empty(padded_count + LANES, np.int32)
    cell_mask = np.int32(1)
    while cell_mask < padded_count:
        cell_mask = np.int32(2 * cell_mask + 1)
    assigned_count = 0
    for start in range(0, len(rows), _ROW_BATCH_SIZE):
        if start - 2 * assigned_count > 2 * _ROW_BATCH_SIZE:
            break
        batch = rows[start : start + _ROW_BATCH_SIZE]
        row_words, row_terms = _project_batch(batch, projection, projected)
        values = row_words.view(np.int16)
        words, terms = quantize_rows(projected[: len(batch)], 0, PROJECTED_WIDTH, MAX_SIGNED_BYTE)
        for i in range(len(batch)):
            terms[i].scale *= -2
        multiply_packed(words, panels, (terms, column_terms, column_terms), bounds, True, AFFINE)
        for i in range(len(batch)):
            min_key = np.int32(0x7FFFFFFF)  # A key is an estimate whose lowest bits are replaced by its cell.
            factor = np.float32(2 * (1 - _TYPICAL_COSINE)) * projected[i, PROJECTED_WIDTH - 1]
            for cell in range(len(codes)):
                bits = cast_float32_to_bits(bounds[i, cell] + factor * remainder_norms[cell])
                min_key = min(min_key, np.int32(bits & ~cell_mask | np.int32(cell)))
            nearest = int(min_key & cell_mask)
            row_scale = np.float32(-2) * row_terms[i].scale
            product = _multiply_codes(values, i, codes, nearest)
            # Like the distances below, it omits the row's squared norm.
            min_distance = squared_norms[nearest] + row_scale * scales[nearest] * product
            limit = np.float32(min_distance + row_terms[i].addend + margin)
            count = 0
            for first in range(0, padded_count, LANES):
                negated_bounds = -load_lanes(bounds, i * padded_count + first)
                count += store_indices_at_least(negated_bounds, -limit, np.int32(first), candidates, count)
            if not (limit < np.inf and count < _MAX_MEASURED_FRACTION * len(codes)):
                continue
            for j in range(count):
                for offset in range(0, codes.shape[1], 64):
                    prefetch_element(codes, candidates[min(j + 2, count - 1)] * codes.shape[1] + offset)
                cell = int(candidates[j])
                product = _multiply_codes(values, i, codes, cell)
                distance = squared_norms[cell] + row_scale * scales[cell] * product
                if distance < min_distance:
                    min_distance = distance
                    nearest = cell
            cells[start + i] = nearest
            assigned_count += 1
    return cells
