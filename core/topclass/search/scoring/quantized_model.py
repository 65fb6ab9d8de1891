"""Conversion of a model for the compiled search: first centred in float32, then quantized to integers."""

from typing import NamedTuple

import numpy as np

from topclass.jit.arrays import concatenate_chunks
from topclass.jit.compiler import jit_entry, jit_internal
from topclass.search.parameters import PARAMETERS
from topclass.search.scoring.kernel_evaluation import (
    DOT,
    EXPONENTIAL,
    GAUSSIAN,
    L1,
    PART_OFFSETS,
    QuantizedModel,
    compute_total_factor,
)
from topclass.simd.blocks import PANEL_WIDTH, pack_panels
from topclass.simd.instructions import cast_float32_to_bits, compute_fast_exp
from topclass.simd.quantization import (
    compute_l1_scale,
    invert_scale,
    quantize_l1_rows,
    quantize_panels,
    quantize_transposed_panels,
)
from topclass.simd.vector_ir import HAS_VNNI

_BUCKET_COUNT = 513  # One for the positive terms, and one per half octave of magnitude for the others.
_OUTLIER_FACTOR = 4  # Times the mean squared distance from the mean.


class KernelSpec(NamedTuple):
    """A kernel over z = row * scale + shift."""

    parts: np.ndarray  # (parts,) PART
    factors: np.ndarray  # (width,) float64: the distance's factor for each feature
    scale: np.ndarray  # (width,) float64
    shift: np.ndarray  # (width,) float64
    profile: int
    gamma: float
    coef0: float
    exponent: float
    is_linear: bool


class PreparedModel(NamedTuple):
    """A centred model over y = row * multipliers + offsets.

    The terms that can raise f come first, followed by the others in descending magnitude.
    """

    parts: np.ndarray  # (parts,) PART
    multipliers: np.ndarray  # (width,) float64
    offsets: np.ndarray  # (width,) float64
    support_vectors: np.ndarray  # (terms, width) float32, in the space of y
    positive_support_vectors: np.ndarray  # (positives, width) float32, in the space of the rows
    centre_products: np.ndarray  # (terms,) float64: the part of each dot product that centring removes
    # (sums, padded terms) float32: one row per hyperplane and, for a decaying kernel, a last row of
    # magnitudes whose sum is the error scale
    coefficients: np.ndarray
    bias: np.ndarray  # (hyperplanes,) float64
    min_error_scale: float
    positive_term_count: int
    profile: int
    gamma: float
    coef0: float
    exponent: float
    is_linear: bool  # If set, `support_vectors` holds the weights of each hyperplane.


@jit_internal
def _pad_to_panels(column_count: int) -> int:
    """Round `column_count` up to at least one whole panel."""
    return max(-(-column_count // PANEL_WIDTH), 1) * PANEL_WIDTH


@jit_internal
def _sort_terms(coefficients: np.ndarray, is_decaying: bool) -> tuple[np.ndarray, int]:
    """Counting-sort the terms of (hyperplanes, terms) float64 `coefficients` by their leading bits.

    Returns each term's new (terms,) int64 position, and the number of terms that can raise f.
    """
    hyperplane_count, term_count = coefficients.shape
    buckets = np.full(term_count, _BUCKET_COUNT - 1 if is_decaying else 0)
    starts = np.zeros(_BUCKET_COUNT + 1, np.int64)
    for term in range(term_count):
        for hyperplane in range(hyperplane_count):
            coefficient = coefficients[hyperplane, term]
            leading_bits = cast_float32_to_bits(np.float32(coefficient)) >> 22 & 511
            buckets[term] = min(buckets[term], 0 if coefficient > 0 else _BUCKET_COUNT - 1 - leading_bits)
        starts[buckets[term] + 1] += 1
    positive_count = starts[1]
    for bucket in range(_BUCKET_COUNT):
        starts[bucket + 1] += starts[bucket]
    positions = np.empty(term_count, np.int64)
    for term, bucket in enumerate(buckets):
        positions[term] = starts[bucket]
        starts[bucket] += 1
    return positions, positive_count


@jit_internal
def _extract_positive_vectors(
    spec: KernelSpec, vectors: np.ndarray, coefficients: np.ndarray, anchor: np.ndarray
) -> np.ndarray:
    """Return the support vectors that have a positive coefficient as (positives, width) float32 rows.

    A feature that the model ignores takes its value from `anchor`.
    """
    inverse_scale = np.empty(len(anchor))
    origin = np.empty(len(anchor))
    for j, scale in enumerate(spec.scale):
        inverse_scale[j] = 1 / scale if scale else 0.0
        origin[j] = -spec.shift[j] / scale if scale else np.float64(anchor[j])
    rows = np.empty(vectors.shape, np.float32)
    count = 0
    for term in range(len(vectors)):
        is_positive = False
        for hyperplane in range(len(coefficients)):
            is_positive |= coefficients[hyperplane, term] > 0
        for j in range(len(anchor) * is_positive):
            rows[count, j] = vectors[term, j] * inverse_scale[j] + origin[j]
        count += is_positive
    return rows[:count]


@jit_internal
def _compute_trimmed_mean(vectors: np.ndarray) -> np.ndarray:
    """Return the (width,) float64 mean of a sample of the (n, width) `vectors`, without its outliers."""
    sample = np.arange(0, len(vectors), max(1, len(vectors) // PARAMETERS.centring_sample_size))
    squared_distances = np.empty(len(sample))
    while True:
        mean = np.zeros(vectors.shape[1])
        for term in sample:
            for j in range(len(mean)):
                mean[j] += vectors[term, j] / len(sample)
        total = 0.0
        for i, term in enumerate(sample):
            squared_distance = 0.0
            for j in range(len(mean)):
                squared_distance += (vectors[term, j] - mean[j]) ** 2
            squared_distances[i] = squared_distance
            total += squared_distance
        count = 0
        for i in range(len(sample)):
            sample[count] = sample[i]
            count += not squared_distances[i] > _OUTLIER_FACTOR * total / len(sample)
        if count == len(sample):
            return mean
        sample = sample[:count]


@jit_entry
def prepare_model(
    spec: KernelSpec, vectors: np.ndarray, coefficients: np.ndarray, bias: np.ndarray, anchor: np.ndarray
) -> PreparedModel:
    """Centre a model: distances on the support vectors' mean, and dot products on the row `anchor`.

    Args:
        vectors: (terms, width) float32 or float64.
        coefficients: (hyperplanes, terms) float64.
        bias: (hyperplanes,) float64.
        anchor: (width,) float32.
    """
    term_count, width = vectors.shape
    hyperplane_count = len(bias)
    factors = spec.factors
    is_dot = spec.parts[0].measure == DOT
    is_decaying = spec.profile == GAUSSIAN or spec.profile == EXPONENTIAL
    mean = np.zeros(width) if is_dot else _compute_trimmed_mean(vectors)
    centre = np.empty(width)
    multipliers = np.empty(width)
    offsets = np.empty(width)
    for j in range(width):
        multipliers[j] = spec.scale[j] * factors[j]
        shift = spec.shift[j] * factors[j]
        centre[j] = anchor[j] * multipliers[j] + shift if is_dot else mean[j] * factors[j]
        offsets[j] = shift - centre[j]
    positions, positive_term_count = _sort_terms(coefficients, is_decaying)
    centred_vectors = np.empty((term_count, width), np.float32)
    centre_products = np.zeros(term_count)
    padded_coefficients = np.zeros((hyperplane_count + is_decaying, _pad_to_panels(term_count)), np.float32)
    for term in range(term_count):
        position = np.uint64(positions[term])
        for j in range(width):
            centred_vectors[position, j] = (vectors[term, j] - mean[j]) * factors[j]
        product = 0.0
        for j in range(width if is_dot else 0):
            product += vectors[term, j] * centre[j]
        centre_products[position] = product
        magnitude = 0.0
        for hyperplane in range(hyperplane_count):
            padded_coefficients[hyperplane, position] = coefficients[hyperplane, term]
            magnitude = max(magnitude, abs(coefficients[hyperplane, term]))
        if is_decaying:  # Each term's error is then proportional to the term.
            padded_coefficients[hyperplane_count, position] = magnitude
    constants = np.empty(hyperplane_count)
    max_constant = 0.0
    for hyperplane in range(hyperplane_count):
        constants[hyperplane] = bias[hyperplane]
        if spec.is_linear:  # In float32, a large constant would absorb the part that varies.
            constants[hyperplane] += centre_products[hyperplane]
            centre_products[hyperplane] = 0
        max_constant = max(max_constant, abs(constants[hyperplane]))
    return PreparedModel(
        parts=spec.parts,
        multipliers=multipliers,
        offsets=offsets,
        support_vectors=centred_vectors,
        positive_support_vectors=_extract_positive_vectors(spec, vectors, coefficients, anchor),
        centre_products=centre_products,
        coefficients=padded_coefficients,
        bias=constants,
        min_error_scale=1e-9 * max_constant + 1e-30,  # Adding the bias also rounds.
        positive_term_count=positive_term_count,
        profile=spec.profile,
        gamma=spec.gamma,
        coef0=spec.coef0,
        exponent=spec.exponent,
        is_linear=spec.is_linear,
    )


@jit_internal
def _pack_l1_panels(
    vectors: np.ndarray, start: int, stop: int, is_int16: bool, terms: np.ndarray
) -> np.ndarray:
    """Return flat int32 panels of `vectors[:, start:stop]`: float32 bits, or int16 and (2, n) `terms`."""
    if is_int16:
        scale = compute_l1_scale(vectors, start, stop)
        words, row_terms = quantize_l1_rows(vectors, start, stop, scale)
        for i in range(len(vectors)):
            terms[0, i] = scale
            terms[1, i] = row_terms[i].addend
    else:
        bits = vectors.view(np.int32)
        words = np.empty((len(vectors), stop - start), np.int32)
        for i in range(len(vectors)):
            for j in range(stop - start):
                words[i, j] = bits[i, start + j]
    return pack_panels(words).reshape(-1)


@jit_internal
def _transpose_bits(vectors: np.ndarray, start: int, stop: int, column_count: int) -> np.ndarray:
    """Return the float32 bits of `vectors[:, start:stop].T`, padded to `column_count`, as flat int32."""
    bits = vectors.view(np.int32)
    transposed = np.zeros((stop - start, column_count), np.int32)
    for i in range(len(vectors)):
        for j in range(stop - start):
            transposed[j, i] = bits[i, start + j]
    return transposed.reshape(-1)


@jit_internal
def _estimate_term_weights(prepared: PreparedModel) -> np.ndarray:
    """Return each term's approximate weight in the gradient, as (terms,) float32."""
    vectors = prepared.support_vectors
    weights = np.empty(len(vectors), np.float32)
    for i in range(len(vectors)):
        squared_norm = np.float32(0)
        for j in range(vectors.shape[1] if prepared.profile == GAUSSIAN else 0):
            squared_norm += vectors[i, j] * vectors[i, j]
        weights[i] = squared_norm
    for i in range(len(vectors)):
        weights[i] = prepared.coefficients[0, i] * compute_fast_exp(np.float32(-prepared.gamma) * weights[i])
    return weights


@jit_internal
def _divide_rows(vectors: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return the (n, width) `vectors`, each divided by its element of `scales`. All are float32."""
    out = np.empty_like(vectors)
    for i in range(len(vectors)):
        inverse_scale = invert_scale(scales[i])
        for j in range(vectors.shape[1]):
            out[i, j] = vectors[i, j] * inverse_scale
    return out


@jit_entry
def quantize_model(prepared: PreparedModel, is_low_precision: bool, with_gradients: bool) -> QuantizedModel:
    """Pack `prepared` for block products. A low-precision model is twice as fast."""
    vectors = prepared.support_vectors
    part_count = len(prepared.parts)
    term_count = prepared.coefficients.shape[1]
    part_offsets = np.zeros(part_count, PART_OFFSETS)
    forward_terms = np.zeros((part_count, 2, term_count), np.float32)
    no_floats = np.empty(0, np.float32)
    no_words = np.empty(0, np.int32)
    term_weights = _estimate_term_weights(prepared) if is_low_precision else no_floats
    forward = [no_words] * part_count
    backward = [no_words] * part_count
    backward_terms = [no_floats] * part_count
    factor = compute_total_factor(prepared.profile, prepared.gamma)
    for part in range(part_count):
        measure = prepared.parts[part].measure
        start = prepared.parts[part].start
        stop = prepared.parts[part].stop
        if part:
            previous = part_offsets[part - 1]
            part_offsets[part].forward = previous.forward + len(forward[part - 1])
            part_offsets[part].backward = previous.backward + len(backward[part - 1])
            part_offsets[part].backward_terms = previous.backward_terms + len(backward_terms[part - 1])
        if measure == L1:
            forward[part] = _pack_l1_panels(vectors, start, stop, is_low_precision, forward_terms[part])
            if with_gradients:
                backward[part] = _transpose_bits(vectors, start, stop, term_count)
        else:
            panels, terms = quantize_panels(vectors, start, stop, term_weights)
            forward[part] = panels.reshape(-1)
            for i in range(len(vectors)):
                forward_terms[part, 0, i] = terms[0, i]
                forward_terms[part, 1, i] = (
                    prepared.centre_products[i] if measure == DOT else terms[1, i] * factor
                )
            if with_gradients:
                is_int8 = is_low_precision and HAS_VNNI
                # Each feature has one scale for all terms, which an outlier among them must not set.
                normalized = _divide_rows(vectors, forward_terms[part, 0])
                panels, terms = quantize_transposed_panels(normalized, start, stop, term_count, is_int8)
                backward[part] = panels.reshape(-1)
                backward_terms[part] = terms.reshape(-1)
    return QuantizedModel(
        multipliers=prepared.multipliers,
        offsets=prepared.offsets,
        parts=prepared.parts,
        part_offsets=part_offsets,
        forward=concatenate_chunks(forward),
        backward=concatenate_chunks(backward),
        backward_terms=concatenate_chunks(backward_terms),
        forward_terms=forward_terms,
        coefficients=prepared.coefficients,
        linear_weights=vectors[: len(vectors) * prepared.is_linear],
        profile=prepared.profile,
        gamma=prepared.gamma,
        coef0=prepared.coef0,
        exponent=prepared.exponent,
        is_low_precision=is_low_precision,
    )


@jit_internal
def _copy_first_columns(table: np.ndarray, count: int) -> np.ndarray:
    """Return `table[:, :count]` of a 2-D float32 array in C order."""
    out = np.empty((len(table), count), np.float32)
    for row in range(len(table)):
        for column in range(count):
            out[row, column] = table[row, column]
    return out


@jit_internal
def truncate_model(model: QuantizedModel, term_count: int) -> QuantizedModel:
    """Keep the first `term_count` terms. If they include all positive terms, the result bounds f above."""
    padded_count = _pad_to_panels(term_count)
    terms = _copy_first_columns(model.forward_terms.reshape((-1, model.forward_terms.shape[2])), padded_count)
    return QuantizedModel(
        multipliers=model.multipliers,
        offsets=model.offsets,
        parts=model.parts,
        part_offsets=model.part_offsets,
        forward=model.forward,
        backward=model.backward,
        backward_terms=model.backward_terms,
        forward_terms=terms.reshape((-1, 2, padded_count)),
        coefficients=_copy_first_columns(model.coefficients, padded_count),
        linear_weights=model.linear_weights,
        profile=model.profile,
        gamma=model.gamma,
        coef0=model.coef0,
        exponent=model.exponent,
        is_low_precision=model.is_low_precision,
    )
