"""The local model of the decision function f in a cell: its mean, its gradient and corrections.

Let r be a row's residual, t = gradient . r, and e the excess of |r|^2 over its mean in the cell. Then f is
approximately the minimum over hyperplanes of

    exp(-damping e) (value + t + convexity max(t, 0)^2) + slope e + bias

A steep gradient points at positive support vectors, towards which f rises exponentially. The convexity is the
second-order term of that exponential, for support vectors at a typical distance. The slope is the outer one
for e > 0 and the inner one otherwise. Both favour residuals of unusual length, whose estimates err most.
A cell's "deviation" is the standard deviation of t. Arrays are float32, and cell numbers are int64.
"""

from typing import NamedTuple

import numpy as np

from topclass.jit.arrays import gather_rows
from topclass.jit.compiler import jit_entry, jit_internal
from topclass.search.parameters import PARAMETERS
from topclass.search.scan.list_scanner import Linearizations, ShardLists
from topclass.search.scoring.kernel_evaluation import (
    EXPONENTIAL,
    GAUSSIAN,
    L1,
    POLYNOMIAL,
    SQUARED_L2,
    Evaluation,
    QuantizedModel,
    evaluate_model,
)
from topclass.search.scoring.quantized_model import PreparedModel, quantize_model


class Corrections(NamedTuple):
    """The factors of the corrections to a linearization. `SearchParameters` describes each."""

    convexity: float
    long_residual_bonus: float
    short_residual_bonus: float


class CellGeometry(NamedTuple):
    """The extent of a shard's cells in the model's units."""

    feature_steps: np.ndarray  # (width,): the change in y per unit of `dimension_scales`
    feature_deviations: np.ndarray  # (width,): their magnitudes
    cell_variances: np.ndarray  # (cells,): squared radii, relative to the typical squared residual norm
    part_variances: np.ndarray  # (parts,): what a relative variance of 1 adds to a squared distance
    variance_per_squared_norm: float
    damping: float
    sharpness: float  # the natural logarithm of the factor by which the kernel falls across a typical cell


@jit_internal
def compute_cell_geometry(prepared: PreparedModel, lists: ShardLists) -> CellGeometry:
    """Convert the shard's residual statistics to the model's units."""
    dimension_scales = lists.dimension_scales
    weights = lists.weights
    squared_radii = lists.squared_radii
    mean_squared_radius = lists.mean_squared_radius
    typical_squared_norm = lists.typical_squared_norm
    steps = np.empty_like(dimension_scales)
    deviations = np.empty_like(dimension_scales)
    cross_sum = 0.0
    index_square_sum = 0.0
    model_sum = 0.0
    index_sum = 0.0
    for j in range(len(steps)):
        steps[j] = dimension_scales[j] * prepared.multipliers[j]
        deviations[j] = abs(steps[j])
        model_variance = np.float64(steps[j]) ** 2
        index_variance = np.float64(dimension_scales[j] * weights[j]) ** 2
        cross_sum += model_variance * index_variance
        index_square_sum += index_variance * index_variance
        model_sum += model_variance
        index_sum += index_variance
    # How well a stored residual norm predicts the norm in the model's units: 1 unless it rescales features.
    numerator = cross_sum * index_sum
    denominator = index_square_sum * model_sum
    agreement = numerator / denominator if numerator < denominator else 1.0
    cell_variances = np.empty_like(squared_radii)
    for cell in range(len(squared_radii)):
        squared_radius = agreement * squared_radii[cell] + (1 - agreement) * mean_squared_radius
        cell_variances[cell] = squared_radius / typical_squared_norm
    part_variances = np.empty(len(prepared.parts), np.float32)
    radius = 0.0
    max_order = 0.0
    for part in range(len(part_variances)):
        measure = prepared.parts[part].measure
        total = 0.0
        for j in range(prepared.parts[part].start, prepared.parts[part].stop):
            total += (
                PARAMETERS.l1_mean_deviation * deviations[j]
                if measure == L1
                else np.float64(deviations[j]) ** 2
            )
        part_variances[part] = total**2 if measure == L1 else total
        order = 1.0 if measure == SQUARED_L2 else 0.5
        radius += (part_variances[part] * mean_squared_radius / typical_squared_norm) ** order
        max_order = max(max_order, order)
    gamma = prepared.gamma
    damping = (
        agreement * gamma * part_variances[0] / typical_squared_norm if prepared.profile == GAUSSIAN else 0.0
    )
    sharpness = 0.0
    if prepared.profile in (GAUSSIAN, EXPONENTIAL):
        sharpness = gamma * radius**prepared.exponent * prepared.exponent * max_order
    elif prepared.profile == POLYNOMIAL:  # The sharpness of the Gaussian with the same curvature.
        variance = gamma * part_variances[0] * mean_squared_radius / typical_squared_norm
        mean_base = 0.0
        for product in prepared.centre_products:
            mean_base += abs(gamma * product + prepared.coef0) / len(prepared.centre_products)
        sharpness = (prepared.exponent - 1) * variance / (2 * mean_base + variance)
    return CellGeometry(
        feature_steps=steps,
        feature_deviations=deviations,
        cell_variances=cell_variances,
        part_variances=part_variances,
        variance_per_squared_norm=agreement / typical_squared_norm,
        damping=damping,
        sharpness=min(sharpness, 1e30) if sharpness > 0 else 0.0,
    )


@jit_entry
def compute_sharpness(prepared: PreparedModel, shards: list[ShardLists]) -> float:
    """Return the largest `CellGeometry.sharpness` of any shard."""
    sharpness = 0.0
    for lists in shards:
        sharpness = max(sharpness, compute_cell_geometry(prepared, lists).sharpness)
    return sharpness


@jit_internal
def compute_cell_bounds(
    values: np.ndarray, bias: np.ndarray, deviations: np.ndarray, deviation_count: float, is_uncertain: bool
) -> np.ndarray:
    """Return the (cells,) best rank scores within `deviation_count` deviations of each cell's mean.

    `values` and `deviations` are (hyperplanes, cells). For uncertain order, a bound is positive if the
    interval contains zero.
    """
    bounds = np.empty(values.shape[1], np.float32)
    for cell in range(len(bounds)):
        high = np.inf
        low = np.inf
        for hyperplane in range(len(bias)):
            mean = values[hyperplane, cell] + bias[hyperplane]
            margin = deviation_count * deviations[hyperplane, cell]
            high = min(high, mean + margin)
            low = min(low, mean - margin)
        bounds[cell] = min(high, -low) if is_uncertain else high
    return bounds


@jit_internal
def evaluate_cells(
    model: QuantizedModel, geometry: CellGeometry, lists: ShardLists, cells: np.ndarray, gradient_count: int
) -> Evaluation:
    """Evaluate `model` averaged over each of the ascending (n,) `cells`."""
    references = lists.references if len(cells) == len(lists.sizes) else gather_rows(lists.references, cells)
    variances = gather_rows(geometry.cell_variances, cells)
    return evaluate_model(
        model, references, geometry.feature_deviations, geometry.part_variances, variances, gradient_count
    )


@jit_internal
def compute_linearizations(
    model: QuantizedModel,
    geometry: CellGeometry,
    lists: ShardLists,
    cells: np.ndarray,
    bias: np.ndarray,
    corrections: Corrections,
) -> tuple[Linearizations, np.ndarray]:
    """Return the local models of the ascending (n,) `cells`, and their (hyperplanes, n) deviations."""
    sums, gradients, curvatures = evaluate_cells(model, geometry, lists, cells, len(bias))
    convexities = np.empty_like(curvatures)
    outer_slopes = np.empty_like(curvatures)
    inner_slopes = np.empty_like(curvatures)
    deviations = np.empty_like(curvatures)
    steps = geometry.feature_steps
    convexity = corrections.convexity * geometry.sharpness / np.sqrt(len(steps))
    bonus = (
        corrections.long_residual_bonus * np.sqrt(geometry.sharpness) / max(lists.mean_squared_radius, 1e-30)
    )
    for hyperplane in range(len(gradients)):
        for i in range(len(cells)):
            gradient = gradients[hyperplane, i]
            squared_norm = np.float32(0)
            for j in range(len(steps)):
                gradient[j] *= steps[j]
                squared_norm += gradient[j] * gradient[j]
            deviation = np.sqrt(squared_norm * geometry.cell_variances[cells[i]])
            deviations[hyperplane, i] = deviation
            convexities[hyperplane, i] = convexity / deviation if deviation > 1e-30 else 0
            slope = 0 if geometry.damping else curvatures[hyperplane, i] * geometry.variance_per_squared_norm
            outer_slopes[hyperplane, i] = slope + bonus * deviation
            inner_slopes[hyperplane, i] = slope - corrections.short_residual_bonus * abs(slope)
    linearizations = Linearizations(
        values=sums[: len(bias)],
        gradients=gradients,
        outer_slopes=outer_slopes,
        inner_slopes=inner_slopes,
        convexities=convexities,
        bias=bias,
        damping=geometry.damping,
        max_squared_norm=lists.outlier_limit,
    )
    return linearizations, deviations


@jit_internal
def calibrate_model(
    prepared: PreparedModel,
    geometry: CellGeometry,
    lists: ShardLists,
    bias: np.ndarray,
    is_low_precision: bool,
) -> tuple[QuantizedModel, np.ndarray, np.ndarray]:
    """Quantize the model, in low precision only if that is requested and is accurate on a sample of cells.

    Returns the model, the (n,) sampled cells and their (hyperplanes, n) deviations.
    """
    cells = np.arange(0, len(lists.sizes), -(-len(lists.sizes) // PARAMETERS.sample_cell_count))
    while True:
        model = quantize_model(prepared, is_low_precision, True)
        linearizations, deviations = compute_linearizations(
            model, geometry, lists, cells, bias, Corrections(0.0, 0.0, 0.0)
        )
        if not is_low_precision:
            return model, cells, deviations
        precise_sums = evaluate_cells(quantize_model(prepared, False, False), geometry, lists, cells, 0).sums
        excess_error = 0.0
        for hyperplane in range(len(bias)):
            for i in range(len(cells)):
                error = abs(precise_sums[hyperplane, i] - linearizations.values[hyperplane, i])
                excess_error += error - PARAMETERS.max_int8_error * deviations[hyperplane, i]
        if excess_error < 0:
            return model, cells, deviations
        is_low_precision = False
