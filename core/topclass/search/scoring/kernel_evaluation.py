"""Evaluation of a quantized model and its gradient for blocks of rows, with integer products.

A block product gives a measure for each part of the distance. The measures add up to a total T: the distance,
its square, or the dot product. The kernel's profile maps T to K and dK/dT. For a Gaussian of one squared
distance, the most common case, the block product yields K directly.

Arrays are float32 unless stated otherwise. "Terms" is the number of support vectors, padded to whole panels.
"""

from typing import NamedTuple

import numpy as np

from topclass.jit.compiler import jit_internal
from topclass.search.parameters import PARAMETERS
from topclass.simd.blocks import (
    AFFINE,
    BLOCK_ROWS,
    EXP2,
    PANEL_WIDTH,
    SUMMED_EXP2,
    compute_int16_minima_block,
    compute_l1_block,
    multiply_packed,
)
from topclass.simd.instructions import LOG2_E, compute_fast_exp, compute_fast_log, prefetch_element
from topclass.simd.lanes import load_lanes, make_zero_lanes, reduce_sum, store_lanes
from topclass.simd.quantization import quantize_l1_rows, quantize_rows
from topclass.simd.vector_ir import HAS_VNNI, LANES, MAX_SIGNED_BYTE

L1, L2, SQUARED_L2, DOT = range(4)  # Measures.
GAUSSIAN, EXPONENTIAL, NEGATED_POWER, POLYNOMIAL, SIGMOID = range(5)  # Profiles.
# A measure over the features start:stop.
PART = np.dtype([(name, "i8") for name in ("measure", "start", "stop")], align=True)
# Where a part's data starts in the flat arrays of a `QuantizedModel`.
PART_OFFSETS = np.dtype([(name, "i8") for name in ("forward", "backward", "backward_terms")], align=True)
_BATCH_SIZE = 32
_SUMMED_BATCH_SIZE = 64
_PREFETCH_ROWS = 12
_TINY = np.float32(1e-30)
f32 = np.float32


class QuantizedModel(NamedTuple):
    """A model over points y = row * multipliers + offsets, packed for block products."""

    multipliers: np.ndarray  # (width,) float64
    offsets: np.ndarray  # (width,) float64
    parts: np.ndarray  # (parts,) PART
    part_offsets: np.ndarray  # (parts,) PART_OFFSETS
    forward: np.ndarray  # flat int32 panels of support vectors, for T
    backward: (
        np.ndarray
    )  # flat int32 panels of features, for the gradient, over each term's scale; may be empty
    backward_terms: np.ndarray  # flat column terms of `backward`
    forward_terms: np.ndarray  # (parts, 2, terms): each support vector's scale, and its constant part of T
    coefficients: np.ndarray  # (sums, terms): see `PreparedModel`
    linear_weights: np.ndarray  # (hyperplanes, width) for a linear kernel, and otherwise (0, width)
    profile: int
    gamma: float
    coef0: float
    exponent: float
    # If set, `forward` is int8 (int16 for L1), and with VNNI so is `backward`. Otherwise they are int16
    # (float32 for L1).
    is_low_precision: bool


@jit_internal
def compute_total_factor(profile: int, gamma: float) -> np.float32:
    """Return the factor that block products apply to T. It makes a Gaussian a power of 2."""
    return f32(-gamma * LOG2_E if profile == GAUSSIAN else 1.0)


@jit_internal
def _get_panels(flat: np.ndarray, start: int, column_count: int, step_count: int) -> np.ndarray:
    """View the int32 `flat[start:]` as (panels, step_count, PANEL_WIDTH)."""
    panel_count = -(-column_count // PANEL_WIDTH)
    size = panel_count * step_count * PANEL_WIDTH
    return flat[start : start + size].reshape((panel_count, step_count, PANEL_WIDTH))


@jit_internal
def _compute_l1_distances(model: QuantizedModel, part: int, points: np.ndarray, out: np.ndarray) -> None:
    """Write one part's L1 distances from the (n, width) `points` to `out`, (n, terms)."""
    start = model.parts[part].start
    stop = model.parts[part].stop
    offset = model.part_offsets[part].forward
    terms = model.forward_terms[part]
    if model.is_low_precision:
        words, row_terms = quantize_l1_rows(points, start, stop, terms[0, 0])
        panels = _get_panels(model.forward, offset, terms.shape[1], words.shape[1])
        for panel in range(len(panels)):
            for row in range(0, len(points), BLOCK_ROWS):
                compute_int16_minima_block(words, row, 0, panels, panel, out, (row_terms, terms, terms))
        return
    float_panels = _get_panels(model.forward, offset, terms.shape[1], stop - start).view(np.float32)
    for panel in range(len(float_panels)):
        for row in range(0, len(points), BLOCK_ROWS):
            compute_l1_block(points, row, start, float_panels, panel, out, None)


@jit_internal
def _compute_measures(
    model: QuantizedModel,
    part: int,
    points: np.ndarray,
    variances: np.ndarray,
    part_variance: float,
    epilogue: int,
    out: np.ndarray,
) -> None:
    """Write one part's share of T for the (n, width) `points` to `out`, (n, terms).

    `part_variance * variances[i]` is added to the squared distances of point i.
    """
    measure = model.parts[part].measure
    term_count = model.forward_terms.shape[2]
    if measure == L1:
        _compute_l1_distances(model, part, points, out)
        for i in range(len(points) if part_variance > 0 else 0):
            variance = f32(part_variance) * variances[i]
            for j in range(term_count):
                out[i, j] = np.sqrt(out[i, j] * out[i, j] + variance)
        return
    max_byte = MAX_SIGNED_BYTE if model.is_low_precision else 0
    words, row_terms = quantize_rows(points, model.parts[part].start, model.parts[part].stop, max_byte)
    factor = compute_total_factor(model.profile, model.gamma)
    for i in range(len(points)):
        row_terms[i].addend = (
            0 if measure == DOT else (row_terms[i].addend + f32(part_variance) * variances[i]) * factor
        )
        row_terms[i].scale *= f32(1) if measure == DOT else f32(-2) * factor
    panels = _get_panels(model.forward, model.part_offsets[part].forward, term_count, words.shape[1])
    terms = (row_terms, model.forward_terms[part], model.coefficients)
    multiply_packed(words, panels, terms, out, model.is_low_precision, epilogue)
    for i in range(len(points) if measure == L2 else 0):
        for j in range(term_count):
            out[i, j] = np.sqrt(max(out[i, j], _TINY))


@jit_internal
def _apply_profile(
    model: QuantizedModel, totals: np.ndarray, values: np.ndarray, derivatives: np.ndarray
) -> None:
    """Write K to `values` and dK/dT to `derivatives`. All are flat, with a multiple of 16 `totals`."""
    gamma = f32(model.gamma)
    coef0 = f32(model.coef0)
    exponent = f32(model.exponent)
    count = len(totals)
    if model.profile == EXPONENTIAL and exponent == 1:
        for j in range(count):
            values[j] = compute_fast_exp(-gamma * totals[j])
            derivatives[j] = -gamma * values[j]
    elif model.profile == SIGMOID:
        for j in range(count):
            exponential = compute_fast_exp(min(f32(2) * (gamma * totals[j] + coef0), f32(30)))
            values[j] = f32(1) - f32(2) / (exponential + f32(1))
            derivatives[j] = gamma * (f32(1) - values[j] * values[j])
    elif model.profile == POLYNOMIAL:
        for j in range(0, count, LANES):
            base = load_lanes(totals, j) * gamma + coef0
            previous_power = make_zero_lanes()
            power = make_zero_lanes() + f32(1)
            for _ in range(int(exponent)):
                previous_power = power
                power = power * base
            store_lanes(values, j, power)
            store_lanes(derivatives, j, previous_power * (gamma * exponent))
    else:
        for j in range(count):
            total = max(totals[j], _TINY)
            values[j] = -total if exponent == 1 else -compute_fast_exp(exponent * compute_fast_log(total))
            derivatives[j] = exponent * values[j] / total
        for j in range(count if model.profile == EXPONENTIAL else 0):
            values[j] = compute_fast_exp(gamma * values[j])
            derivatives[j] *= gamma * values[j]


@jit_internal
def _compute_l1_gradient(
    features: np.ndarray,
    point: np.ndarray,
    term_weights: np.ndarray,
    ramp_widths: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write an L1 part's gradient averaged over a cell, where each sign(difference) becomes a ramp.

    `features` is (part width, terms), `term_weights` is (terms,), and the others are (part width,).
    """
    for j in range(len(point)):
        coordinate = point[j]
        width = max(ramp_widths[j], _TINY)
        total = f32(0)
        for i in range(len(term_weights)):
            difference = coordinate - features[j, i]
            difference = difference if difference < width else width
            total += term_weights[i] * (difference if difference > -width else -width)
        out[j] = total / width


@jit_internal
def _compute_part_gradients(
    model: QuantizedModel,
    part: int,
    hyperplane: int,
    points: np.ndarray,
    measures: np.ndarray,
    derivatives: np.ndarray,
    feature_deviations: np.ndarray,
    variances: np.ndarray,
    out: np.ndarray,
) -> np.ndarray:
    """Write one part's columns of df/dy to `out`, and return the (n,) derivatives by its added variance.

    `points` and `out` are (n, width); `measures` and `derivatives` (dK/dT) are (n, terms).
    """
    measure = model.parts[part].measure
    start = model.parts[part].start
    stop = model.parts[part].stop
    offset = model.part_offsets[part].backward
    point_count = len(points)
    term_count = derivatives.shape[1]
    term_weights = np.empty((point_count, term_count), np.float32)
    curvatures = np.zeros(point_count, np.float32)
    coefficients = model.coefficients[hyperplane] * f32(-model.gamma if model.profile == GAUSSIAN else 1)
    term_scales = model.forward_terms[part, 0]
    for i in range(point_count):
        total = f32(0)
        if measure in (SQUARED_L2, DOT):
            for j in range(term_count):
                weight = coefficients[j] * derivatives[i, j]
                term_weights[i, j] = weight * term_scales[j]
                total += weight
        else:
            for j in range(term_count):
                weight = coefficients[j] * derivatives[i, j]
                weight_by_square = f32(0.5) * weight / max(measures[i, j], _TINY)
                term_weights[i, j] = weight if measure == L1 else weight_by_square * term_scales[j]
                total += weight_by_square
        curvatures[i] = f32(0) if measure == DOT else total
        if measure == L1:
            features = model.backward[offset : offset + (stop - start) * term_count].view(np.float32)
            ramp_widths = feature_deviations[start:stop] * f32(
                PARAMETERS.l1_ramp_width * np.sqrt(variances[i])
            )
            _compute_l1_gradient(
                features.reshape((-1, term_count)),
                points[i, start:stop],
                term_weights[i],
                ramp_widths,
                out[i, start:stop],
            )
    if measure != L1:
        is_int8 = model.is_low_precision and HAS_VNNI
        words, row_terms = quantize_rows(term_weights, 0, term_count, MAX_SIGNED_BYTE if is_int8 else 0)
        for i in range(point_count):
            row_terms[i].scale *= f32(1 if measure == DOT else -2)
            row_terms[i].addend = 0
        panels = _get_panels(model.backward, offset, stop - start, words.shape[1])
        products = np.empty((point_count, len(panels) * PANEL_WIDTH), np.float32)
        terms_offset = model.part_offsets[part].backward_terms
        terms = model.backward_terms[terms_offset : terms_offset + 2 * products.shape[1]].reshape((2, -1))
        multiply_packed(words, panels, (row_terms, terms, terms), products, is_int8, AFFINE)
        for i in range(point_count):
            point = points[i, start:stop]
            gradient = out[i, start:stop]
            for j in range(stop - start):
                gradient[j] = f32(2) * curvatures[i] * point[j] + products[i, j]
    return curvatures


@jit_internal
def _sum_terms(coefficients: np.ndarray, values: np.ndarray, out: np.ndarray, first_row: int) -> None:
    """Write `coefficients @ values.T`, of (sums, terms) and (n, terms), to `out[:, first_row:]`.

    Two sums share each pass, because reading the values costs more than multiplying them.
    """
    for first in range(0, len(coefficients), 2):
        second = min(first + 1, len(coefficients) - 1)
        for i in range(len(values)):
            first_sum = f32(0)
            second_sum = f32(0)
            for j in range(values.shape[1]):
                first_sum += coefficients[first, j] * values[i, j]
                second_sum += coefficients[second, j] * values[i, j]
            out[first, first_row + i] = first_sum
            out[second, first_row + i] = second_sum


class Evaluation(NamedTuple):
    """A model's sums, without the bias, and the derivatives of the first few."""

    sums: np.ndarray  # (sums, n)
    gradients: np.ndarray  # (gradient count, n, width), by y
    curvatures: np.ndarray  # (gradient count, n), by the relative variance


@jit_internal
def _evaluate_linear_model(model: QuantizedModel, rows: np.ndarray, out: Evaluation) -> None:
    """Fill `out` for the (n, width) `rows`. Packing them would cost more than one float32 dot product."""
    sums, gradients, _ = out
    width = rows.shape[1]
    origin = np.empty(width, np.float32)  # The row at which y is 0.
    factors = np.empty(width, np.float32)
    for hyperplane in range(len(sums)):
        weights = model.linear_weights[hyperplane]
        for j in range(width):
            origin[j] = -model.offsets[j] / model.multipliers[j] if model.multipliers[j] else 0
            factors[j] = weights[j] * model.multipliers[j]
        for i in range(len(rows)):
            total = f32(0)
            for j in range(width):
                total += (rows[i, j] - origin[j]) * factors[j]
            sums[hyperplane, i] = total
            for j in range(width if hyperplane < len(gradients) else 0):
                gradients[hyperplane, i, j] = weights[j]


@jit_internal
def evaluate_model(
    model: QuantizedModel,
    rows: np.ndarray,
    feature_deviations: np.ndarray,
    part_variances: np.ndarray,
    variances: np.ndarray,
    gradient_count: int,
) -> Evaluation:
    """Evaluate every sum at the (n, width) `rows`, and differentiate the first `gradient_count` sums.

    Row i stands for a distribution whose features deviate by `feature_deviations * sqrt(variances[i])`, which
    adds `part_variances[part] * variances[i]` to each part's squared distance. If the relative `variances`
    are empty, the rows are points.
    """
    part_count = len(model.parts)
    if not len(variances):
        part_variances = np.zeros(part_count, np.float32)
        variances = np.zeros(len(rows), np.float32)
    sum_count, term_count = model.coefficients.shape
    width = rows.shape[1]
    sums = np.empty((sum_count, len(rows)), np.float32)
    gradients = np.zeros((gradient_count, len(rows), width), np.float32)
    curvatures = np.zeros(gradients.shape[:2], np.float32)
    if len(model.linear_weights):
        _evaluate_linear_model(model, rows, Evaluation(sums, gradients, curvatures))
        return Evaluation(sums, gradients, curvatures)
    is_gaussian = model.profile == GAUSSIAN
    is_summed = is_gaussian and sum_count == 2 and not gradient_count
    epilogue = SUMMED_EXP2 if is_summed else EXP2 if is_gaussian else AFFINE
    batch_size = _SUMMED_BATCH_SIZE if is_summed else _BATCH_SIZE
    column_count = 2 * LANES if is_summed else term_count
    point_buffer = np.empty((batch_size, width), np.float32)
    measures = np.empty((part_count, batch_size, column_count), np.float32)
    total_buffer = np.empty(batch_size * column_count, np.float32)
    values = measures[0] if is_gaussian else np.empty((batch_size, column_count), np.float32)
    # A Gaussian's derivative is -gamma K, and `_compute_part_gradients` applies the factor.
    derivatives = values if is_gaussian else np.empty((batch_size, column_count), np.float32)
    multipliers = model.multipliers
    offsets = model.offsets
    for start in range(0, len(rows), batch_size):
        stop = min(start + batch_size, len(rows))
        points = point_buffer[: stop - start]
        batch = rows[start:stop]
        batch_variances = variances[start:stop]
        for i in range(len(points)):
            for j in range(0, width, LANES):
                prefetch_element(rows, (start + i + _PREFETCH_ROWS) * width + j)
            for j in range(width):
                points[i, j] = batch[i, j] * multipliers[j] + offsets[j]
        if is_summed:
            values[:] = 0
        for part in range(part_count):
            _compute_measures(
                model, part, points, batch_variances, part_variances[part], epilogue, measures[part]
            )
        if is_summed:
            for i in range(len(points)):
                sums[0, start + i] = reduce_sum(load_lanes(values, 2 * i * LANES))
                sums[1, start + i] = reduce_sum(load_lanes(values, (2 * i + 1) * LANES))
            continue
        if not is_gaussian:
            size = len(points) * term_count
            totals = measures[0].reshape(-1)[:size]
            for part in range(1, part_count):
                part_measures = measures[part].reshape(-1)
                for j in range(size):
                    total_buffer[j] = totals[j] + part_measures[j]
                totals = total_buffer[:size]
            _apply_profile(model, totals, values.reshape(-1), derivatives.reshape(-1))
        _sum_terms(model.coefficients, values[: len(points)], sums, start)
        for hyperplane in range(gradient_count):
            for part in range(part_count):
                out = gradients[hyperplane, start:stop]
                part_curvatures = _compute_part_gradients(
                    model,
                    part,
                    hyperplane,
                    points,
                    measures[part],
                    derivatives,
                    feature_deviations,
                    batch_variances,
                    out,
                )
                for i in range(len(points)):
                    curvatures[hyperplane, start + i] += part_variances[part] * part_curvatures[i]
    return Evaluation(sums, gradients, curvatures)
