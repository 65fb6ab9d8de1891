"""Matrices of distances and dot products, in float64.

Distances are computed from differences, not from expanded squares, so they stay accurate far from the origin.
The one exception is a Gaussian centred near the origin. Unlike in BLAS, every entry is summed in one fixed
order, so identical rows get identical values.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from topclass.jit.arrays import as_readonly_float64
from topclass.jit.compiler import jit_entry, jit_internal
from topclass.simd.blocks import (
    BLOCK_ROWS,
    compute_dot_block,
    compute_l1_block,
    compute_squared_l2_block,
    pack_panels,
)
from topclass.simd.instructions import LOG2_E, cast_bits_to_float64

_DOT, _SQUARED_L2, _L1 = range(3)
_ROW_BATCH_SIZE = 64  # Rows that stay in the CPU cache while every panel passes over them.
# Up to this value of gamma |v|^2, expanded squares cost a kernel value only its last two digits.
_MAX_EXPANDED_EXPONENT = 16.0
# The Taylor polynomial of 2^t on [-0.5, 0.5], split so that two short dependency chains run in parallel.
_EXP2_POLYNOMIAL = tuple(math.log(2) ** n / math.factorial(n) for n in range(12, -1, -1))
_EVEN_COEFFICIENTS = _EXP2_POLYNOMIAL[::2]
_ODD_COEFFICIENTS = _EXP2_POLYNOMIAL[1::2]


class _DistancePart(Protocol):
    @property
    def kind(self) -> str: ...
    @property
    def start(self) -> int: ...
    @property
    def span(self) -> slice: ...
    @property
    def weight(self) -> float: ...


class _CompositeDistance(Protocol):
    """What this module needs of `Distance`, whose module imports this one."""

    @property
    def parts(self) -> Sequence[_DistancePart]: ...
    def preprocess_vectors(self, vectors: np.ndarray, /) -> np.ndarray: ...
    def compute_factors(self, width: int, /) -> np.ndarray: ...


@jit_internal
def _fill_matrix(
    measure: int, rows: np.ndarray, first_feature: int, panels: np.ndarray, out: np.ndarray
) -> None:
    """Write `measure` between (n, width) float64 `rows` and the `panels` to `out`, (n, padded columns)."""
    for panel in range(len(panels)):
        for row in range(0, len(rows), BLOCK_ROWS):
            if measure == _DOT:
                compute_dot_block(rows, row, first_feature, panels, panel, out, None)
            elif measure == _SQUARED_L2:
                compute_squared_l2_block(rows, row, first_feature, panels, panel, out, None)
            else:
                compute_l1_block(rows, row, first_feature, panels, panel, out, None)


@jit_entry
def _compute_padded_matrix(
    measure: int, rows: np.ndarray, first_feature: int, panels: np.ndarray
) -> np.ndarray:
    """Return `measure` between (n, width) float64 `rows` and the `panels`, as (n, padded columns) float64."""
    out = np.empty((len(rows), panels.shape[0] * panels.shape[2]), np.float64)
    for start in range(0, len(rows), _ROW_BATCH_SIZE):
        _fill_matrix(measure, rows[start : start + _ROW_BATCH_SIZE], first_feature, panels, out[start:])
    return out


def _compute_matrix(measure: int, rows: np.ndarray, first_feature: int, columns: np.ndarray) -> np.ndarray:
    panels = pack_panels(as_readonly_float64(columns))
    return _compute_padded_matrix(measure, rows, first_feature, panels)[:, : len(columns)]


@jit_internal
def _accumulate_terms(
    coefficients: np.ndarray, first_term: int, values: np.ndarray, totals: np.ndarray
) -> None:
    """Add `coefficients[:, first_term:] @ values` to `totals`, (hyperplanes, columns). All are float64."""
    for hyperplane in range(len(totals)):
        for term in range(len(values)):
            coefficient = coefficients[hyperplane, first_term + term]
            for i in range(values.shape[1]):
                totals[hyperplane, i] += coefficient * values[term, i]


@jit_internal
def _reduce_hyperplanes(totals: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Return the (columns,) float64 minima of `totals + bias[:, None]`, (hyperplanes, columns)."""
    minima = np.full(totals.shape[1], np.inf)
    for hyperplane in range(len(bias)):
        for i in range(len(minima)):
            minima[i] = np.minimum(minima[i], totals[hyperplane, i] + bias[hyperplane])
    return minima


@jit_entry
def _compute_min_sums(coefficients: np.ndarray, values: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Implement `compute_min_sums` for float64 arrays in C order."""
    totals = np.zeros((len(bias), values.shape[1]))
    _accumulate_terms(coefficients, 0, values, totals)
    return _reduce_hyperplanes(totals, bias)


def compute_min_sums(coefficients: np.ndarray, values: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Compute the minimum of each column of `coefficients @ values + bias[:, None]`.

    Args:
        coefficients: (hyperplanes, terms).
        values: (terms, columns) kernel values.
        bias: (hyperplanes,) float64.

    Returns:
        (columns,) float64.
    """
    return _compute_min_sums(as_readonly_float64(coefficients), as_readonly_float64(values), bias)


@jit_internal
def _apply_exponential(values: np.ndarray, gamma: float) -> None:
    """Replace 1-D float64 `values` with exp(-gamma * values), vectorized. Results below 1e-307 become 0."""
    for i in range(len(values)):
        exponent = -LOG2_E * gamma * values[i]
        exponent = exponent if exponent > -1023.0 else -1023.0
        rounded = np.rint(exponent)
        even = _EVEN_COEFFICIENTS[0]
        odd = _ODD_COEFFICIENTS[0]
        t = exponent - rounded
        for coefficient in _EVEN_COEFFICIENTS[1:]:
            even = even * (t * t) + coefficient
        for coefficient in _ODD_COEFFICIENTS[1:]:
            odd = odd * (t * t) + coefficient
        values[i] = (even + odd * t) * cast_bits_to_float64(np.int64(np.int32(rounded) + 1023) << 52)


@jit_internal
def _try_expanded_squares(
    rows: np.ndarray, gamma: float, panels: np.ndarray, column_squared_norms: np.ndarray, out: np.ndarray
) -> bool:
    """Fill `out` with squared distances from dot products, at half the cost, if that is accurate.

    `rows` is (n, width) and `out` is (n, padded columns), both float64. Returns whether `out` was filled.
    """
    row_squared_norms = np.empty(len(rows))
    for i in range(len(rows)):
        squared_norm = 0.0
        for j in range(rows.shape[1]):
            squared_norm += rows[i, j] * rows[i, j]
        row_squared_norms[i] = squared_norm
        if gamma * squared_norm > _MAX_EXPANDED_EXPONENT:
            return False
    _fill_matrix(_DOT, rows, 0, panels, out)
    for i in range(len(rows)):
        for j in range(len(column_squared_norms)):
            out[i, j] = abs(row_squared_norms[i] + column_squared_norms[j] - 2 * out[i, j])
    return True


@jit_entry
def compute_exponential_sums(
    is_squared_l2: bool,
    gamma: float,
    rows: np.ndarray,
    coefficients: np.ndarray,
    bias: np.ndarray,
    columns: np.ndarray,
) -> np.ndarray:
    """Compute `compute_min_sums` of exp(-gamma d) without storing the whole kernel matrix.

    Args:
        is_squared_l2: Whether d is the squared L2 distance; otherwise it is L1.
        rows: (terms, width) float32 or float64 support vectors.
        coefficients: (hyperplanes, terms) float64.
        bias: (hyperplanes,) float64.
        columns: (n, width) float64 vectors to score.

    Returns:
        (n,) float64.
    """
    panels = pack_panels(columns)
    values = np.empty((2 * BLOCK_ROWS, panels.shape[0] * panels.shape[2]), np.float64)
    totals = np.zeros((len(bias), values.shape[1]))
    squared_norms = np.zeros(values.shape[1])
    for panel in range(len(panels) if is_squared_l2 else 0):
        panel_norms = squared_norms[panel * panels.shape[2] :]
        for step in range(panels.shape[1]):
            for j in range(panels.shape[2]):
                panel_norms[j] += panels[panel, step, j] * panels[panel, step, j]
    float64_buffer = np.empty((len(values), rows.shape[1]), np.float64)
    for start in range(0, len(rows), len(values)):
        source = rows[start : start + len(values)]
        batch = float64_buffer[: len(source)]
        for i in range(len(source)):
            for j in range(source.shape[1]):
                batch[i, j] = source[i, j]
        if not (is_squared_l2 and _try_expanded_squares(batch, gamma, panels, squared_norms, values)):
            _fill_matrix(_SQUARED_L2 if is_squared_l2 else _L1, batch, 0, panels, values)
        _apply_exponential(values.reshape(-1)[: len(batch) * values.shape[1]], gamma)
        _accumulate_terms(coefficients, start, values[: len(batch)], totals)
    return _reduce_hyperplanes(totals, bias)[: len(columns)]


class Products:
    """Dot products with fixed (m, width) `rows`."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows = as_readonly_float64(rows)

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        """Return the (m, n) float64 products with the (n, width) `columns`."""
        return _compute_matrix(_DOT, self._rows, 0, columns)


class Distances:
    """Distances from fixed (m, width) `rows`, which are preprocessed once."""

    def __init__(self, distance: _CompositeDistance, rows: np.ndarray) -> None:
        rows = distance.preprocess_vectors(rows)
        factors = distance.compute_factors(rows.shape[1])
        self._distance = distance
        self._factors = factors if (factors != 1).any() else None
        self._rows = as_readonly_float64(self._apply_factors(rows))

    def _apply_factors(self, vectors: np.ndarray) -> np.ndarray:
        return vectors if self._factors is None else vectors * self._factors

    def __call__(self, columns: np.ndarray, exponent: float = 1.0) -> np.ndarray:
        """Return the (m, n) float64 distances to the (n, width) `columns`, raised to `exponent`."""
        parts = self._distance.parts
        columns = self._apply_factors(self._distance.preprocess_vectors(columns))
        total = None
        for part in parts:
            part_columns = columns[:, part.span]
            measure = _L1 if part.kind == "l1" else _SQUARED_L2
            values = _compute_matrix(measure, self._rows, part.start, part_columns)
            if part.kind == "cosine":  # A zero vector has no direction, and is at distance 1 from all others.
                values[~self._rows[:, part.span].any(axis=1)] += part.weight / 2
                values[:, ~part_columns.any(axis=1)] += part.weight / 2
            elif part.kind == "l2" and len(parts) == 1:
                exponent /= 2
            elif part.kind == "l2":
                np.sqrt(values, out=values)
            total = values if total is None else total + values
        assert total is not None
        return total if exponent == 1 else total**exponent
