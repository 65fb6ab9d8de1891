"""The coarse quantizer: k-means references, and the assignment of rows to their cells.

Cells are always Euclidean, in the metric's weights. Under any metric, small residuals are what make the
decision function nearly linear in a cell and the codes precise. Assignment uses integer products, so a row
may go to a reference that is a percent or two further away than the nearest.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from topclass.jit.compiler import jit_entry, jit_internal
from topclass.mifile import projection
from topclass.mifile.outliers import compute_outlier_limit
from topclass.mifile.residual_codec import EncodedRows, count_code_words, encode_residuals
from topclass.simd.blocks import AFFINE, multiply_packed
from topclass.simd.instructions import cast_bits_to_float32
from topclass.simd.quantization import quantize_panels, quantize_rows
from topclass.simd.vector_ir import MAX_SIGNED_BYTE

_KMEANS_ITERATIONS = 7
# With at least so many features and references, all iterations but the last assign by projections. Fewer
# iterations then reach the same quantization error.
_MIN_PROJECTED_KMEANS_SIZE = 4 * projection.PROJECTED_WIDTH
_PROJECTED_KMEANS_ITERATIONS = 5
_PROJECTION_SAMPLE_SIZE = 4096
_MIN_PROJECTED_ROWS = 64  # A smaller batch is not worth projecting the references for.
_SAMPLE_ROWS_PER_REFERENCE = 56
_FINAL_SCALE_SAMPLE_SIZE = 8192
_INTERIM_SCALE_SAMPLE_SIZE = 512  # Before the last iteration, the scales only choose between int8 and int16.
_ROW_BATCH_SIZE = 32
_MAX_INT8_ERROR = 0.01  # In a squared distance, as a fraction of the typical squared residual norm.
_TIE_TOLERANCE = 4 * _MAX_INT8_ERROR
MAX_TIED_CELLS = 4


class ReferenceIndex(NamedTuple):
    """The references, prepared for finding the nearest."""

    centre: np.ndarray  # (width,) float32
    weights: np.ndarray  # (width,) float32
    # The centred and weighted references, as `quantize_panels` returns them:
    panels: np.ndarray
    column_terms: np.ndarray
    is_int8: bool
    cell_count: int
    tolerance: float  # Squared distances that differ by less are tied.


def compute_reference_count(rows: int, headroom: float = 1.0) -> int:
    """Return the number of references for `rows` rows that are expected to grow by the factor `headroom`."""
    return max(1, min(round(2 * math.sqrt(headroom * rows)), rows // 32))


def compute_sample_size(rows: int, references: int) -> int:
    """Return how many of `rows` rows k-means needs to fit `references` references."""
    return min(rows, _SAMPLE_ROWS_PER_REFERENCE * references + 1024)


@jit_entry
def find_tied_cells(rows: np.ndarray, index: ReferenceIndex, count: int) -> np.ndarray:
    """Return the cells to which each of the (n, width) float32 `rows` may have been assigned.

    There can be several, because processors round near ties differently. The result is (n, count) int32,
    nearest first and padded with -1.
    """
    centre, weights, panels, column_terms, is_int8, cell_count, tolerance = index
    cells = np.full((len(rows), count), -1, np.int32)
    points = np.empty((_ROW_BATCH_SIZE, rows.shape[1]), np.float32)
    squared_distances = np.empty((_ROW_BATCH_SIZE, column_terms.shape[1]), np.float32)
    bits = squared_distances.view(np.int32)  # They have the same order, and integer minima vectorize.
    for start in range(0, len(rows), _ROW_BATCH_SIZE):
        batch = rows[start : start + _ROW_BATCH_SIZE]
        for i in range(len(batch)):
            for j in range(len(centre)):
                points[i, j] = (batch[i, j] - centre[j]) * weights[j]
        words, row_terms = quantize_rows(
            points[: len(batch)], 0, len(centre), MAX_SIGNED_BYTE if is_int8 else 0
        )
        for i in range(len(batch)):
            row_terms[i].scale *= -2
        multiply_packed(
            words, panels, (row_terms, column_terms, column_terms), squared_distances, is_int8, AFFINE
        )
        for i in range(len(batch)):
            limit = np.inf
            for rank in range(count):
                min_bits = bits[i, 0]
                for cell in range(bits.shape[1]):
                    min_bits = min(min_bits, bits[i, cell])
                if rank and not cast_bits_to_float32(min_bits) < limit:
                    break
                nearest_cell = np.int32(0)
                for cell in range(bits.shape[1]):
                    nearest_cell = max(
                        nearest_cell, np.int32(cell) if bits[i, cell] == min_bits else np.int32(0)
                    )
                limit = min(limit, cast_bits_to_float32(min_bits) + tolerance)
                # Every distance may have overflowed, and padding then ties with the references.
                cells[start + i, rank] = min(int(nearest_cell), cell_count - 1)
                squared_distances[i, nearest_cell] = np.inf
    return cells


@jit_internal
def compute_squared_distance(left: np.ndarray, right: np.ndarray, weights: np.ndarray) -> np.float32:
    """Return the weighted squared distance of two points. All are (width,) float32."""
    total = np.float32(0)
    for j in range(len(weights)):
        difference = (left[j] - right[j]) * weights[j]
        total += difference * difference
    return total


@jit_entry
def _compute_squared_norms(
    rows: np.ndarray, cells: np.ndarray, references: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the (n,) float32 squared residual norms of (n, width) `rows` in their (n,) int32 `cells`.

    `references` is (cells, width) and `weights` is (width,). The arrays of values are float32.
    """
    squared_norms = np.empty(len(rows), np.float32)
    for i in range(len(rows)):
        squared_norms[i] = compute_squared_distance(rows[i], references[cells[i]], weights)
    return squared_norms


@jit_entry
def _sum_by_cell(rows: np.ndarray, indices: np.ndarray, cells: np.ndarray, cell_count: int) -> np.ndarray:
    """Sum the float32 `rows[indices]` by their int32 `cells[indices]`, giving (cell_count, width) float64."""
    sums = np.zeros((cell_count, rows.shape[1]))
    for i in indices:
        row = rows[i]
        total = sums[cells[i]]
        for j in range(len(row)):
            total[j] += row[j]
    return sums


def _compute_dimension_scales(residuals: np.ndarray) -> np.ndarray:
    variances = np.einsum("ij,ij->j", residuals, residuals, dtype=np.float64) / len(residuals)
    # The lower bound keeps the rare values of a mostly constant feature from dominating a row's scale.
    scales = np.maximum(np.sqrt(variances), np.abs(residuals).max(axis=0) / 8)
    is_varying = scales > 1e-15
    scales[~is_varying] = np.median(scales[is_varying]) if is_varying.any() else 1.0
    return scales.astype(np.float32)


@dataclass(frozen=True)
class CoarseQuantizer:
    """The references and the residual scales. All arrays are float32, in the space of preprocessed rows."""

    references: np.ndarray  # (cells, width)
    dimension_scales: np.ndarray  # (width,): each feature's typical residual
    weights: np.ndarray  # (width,): the metric's factor for each feature

    @classmethod
    def fit(
        cls, sample: np.ndarray, count: int, weights: np.ndarray, rng: np.random.Generator
    ) -> CoarseQuantizer:
        """Run trimmed k-means: in each iteration, the outliers move no reference and set no scale.

        Args:
            sample: (n, width) float32 preprocessed rows.
            count: The number of references to start with.
            weights: (width,) factors of the metric.
            rng: The source of the initial references.

        Returns:
            A quantizer with at most `count` references. Empty cells, which duplicate rows cause, are dropped.
        """
        weights = weights.astype(np.float32)
        initial_indices = rng.choice(len(sample), min(count, len(sample)), replace=False)
        order = rng.permutation(len(sample))
        points = sample
        point_weights = weights
        iteration_count = _KMEANS_ITERATIONS
        if min(sample.shape[1], len(initial_indices)) >= _MIN_PROJECTED_KMEANS_SIZE:
            iteration_count = _PROJECTED_KMEANS_ITERATIONS
            rows = sample[order[:_PROJECTION_SAMPLE_SIZE]]
            points = projection.project_rows(
                sample, projection.fit_projection(rows, np.median(rows, axis=0), weights)
            )
            point_weights = np.ones(points.shape[1], np.float32)
        quantizer = cls(points[initial_indices], np.zeros_like(point_weights), point_weights)
        for remaining in reversed(range(iteration_count)):
            cells = quantizer.assign_cells(points)
            squared_norms = _compute_squared_norms(points, cells, quantizer.references, point_weights)
            if remaining == 1:
                points = sample
                point_weights = weights
            is_inlier = squared_norms <= compute_outlier_limit(squared_norms)
            inliers = np.flatnonzero(is_inlier)
            cell_count = len(quantizer.references)
            sizes = np.bincount(cells[inliers], minlength=cell_count)
            sums = _sum_by_cell(points, inliers, cells, cell_count)
            means = (sums / np.maximum(sizes, 1)[:, None]).astype(np.float32)
            subset_size = _INTERIM_SCALE_SAMPLE_SIZE if remaining else _FINAL_SCALE_SAMPLE_SIZE
            subset = order[is_inlier[order]][:subset_size]
            scales = _compute_dimension_scales(points[subset] - means[cells[subset]])
            quantizer = cls(means[sizes > 0], scales, point_weights)
        return quantizer

    @classmethod
    def from_bytes(cls, stored: bytes, width: int) -> CoarseQuantizer:
        """Parse the output of `to_bytes`, for preprocessed rows of `width` features."""
        table = np.frombuffer(stored, "<f4").reshape(-1, width).copy()
        return cls(references=table[2:], dimension_scales=table[0], weights=table[1])

    def to_bytes(self) -> bytes:
        """Return the scales, the weights and the references as rows of little-endian float32."""
        return np.vstack([self.dimension_scales, self.weights, self.references]).astype("<f4").tobytes()

    @cached_property
    def centre(self) -> np.ndarray:
        """The median of the references, which an outlier among them does not move."""
        return np.median(self.references, axis=0)

    @cached_property
    def typical_squared_norm(self) -> float:
        """The weighted squared norm of a residual that equals `dimension_scales`."""
        return max(float(np.square(self.dimension_scales * self.weights, dtype=np.float64).sum()), 1e-30)

    @cached_property
    def _centred_references(self) -> np.ndarray:
        return (self.references - self.centre) * self.weights

    @cached_property
    def reference_index(self) -> ReferenceIndex:
        """The argument of `find_tied_cells`."""
        points = self._centred_references
        width = len(self.centre)
        panels, terms = quantize_panels(points, 0, width, np.zeros(len(points), np.float32))
        scales, squared_norms = terms[:, : len(points)].astype(np.float64)
        int8_error = math.sqrt(np.median(scales**2) * np.median(squared_norms))
        is_int8 = int8_error < _MAX_INT8_ERROR * self.typical_squared_norm
        if not is_int8:
            panels, terms = quantize_panels(points, 0, width, np.zeros(0, np.float32))
        terms[1, len(points) :] = np.inf  # Padding must never be the nearest reference.
        tolerance = _TIE_TOLERANCE * self.typical_squared_norm
        return ReferenceIndex(self.centre, self.weights, panels, terms, is_int8, len(points), tolerance)

    @cached_property
    def _projected_references(self) -> projection.ProjectedReferences:
        margin = _MAX_INT8_ERROR * self.typical_squared_norm
        return projection.project_references(self.references, self.centre, self.weights, margin)

    def assign_cells(self, rows: np.ndarray) -> np.ndarray:
        """Return the (n,) int32 cell of each of the (n, width) float32 `rows`."""
        index = self.reference_index
        if (
            len(rows) < _MIN_PROJECTED_ROWS
            or not index.is_int8
            or not projection.is_projection_faster(rows.shape[1], index.cell_count)
        ):
            return find_tied_cells(rows, index, 1).reshape(-1)
        cells = projection.find_nearest_cells(rows, self._projected_references)
        unassigned = np.flatnonzero(cells == projection.UNASSIGNED)
        cells[unassigned] = find_tied_cells(rows[unassigned], index, 1).reshape(-1)
        return cells

    def find_nearest_references(self, rows: np.ndarray, count: int) -> np.ndarray:
        """Return each row's `count` nearest references, unordered, as (n, count) int64."""
        distances = (-2 * (rows - self.centre) * self.weights) @ self._centred_references.T
        _, squared_norms = self.reference_index.column_terms
        distances += squared_norms[: len(self.references)]
        return np.ascontiguousarray(distances.argpartition(count - 1)[:, :count])

    def encode_rows(self, rows: np.ndarray) -> EncodedRows:
        """Assign the (n, width) preprocessed `rows` to cells, and return their residual codes."""
        rows = np.require(rows, np.float32, ["C", "W"])
        vector_scales, squared_norms = np.empty((2, len(rows)), np.float32)
        high, low = np.empty((2, len(rows), count_code_words(rows.shape[1])), np.uint32)
        encoded = EncodedRows(self.assign_cells(rows), vector_scales, squared_norms, high, low)
        encode_residuals(rows, self.references, self.dimension_scales, self.weights, encoded)
        return encoded
