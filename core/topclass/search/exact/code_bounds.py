"""Upper bounds on a linear model from the residual codes, which rule rows out without reading them.

A decoded feature is within half a quantization step of the stored one, so a dot product is within half a
step times the L1 norm of the weights. The bound also covers all float32 rounding.
"""

import numpy as np

from topclass.mifile.generation import Snapshot
from topclass.mifile.residual_codec import TILE_SIZE
from topclass.models.distances import COSINE
from topclass.models.model import Model

_BATCH_VALUES = 2**17  # So many decoded values stay in the CPU cache.
_MAX_STEP_ERROR = 0.51  # Half a step, and the rounding of the residual and of its code.
_FLOAT32_ROUNDING = 2.0**-23  # Twice the unit roundoff.
_MAX_UNDERFLOW = 1e-30


def screen_rows(snapshot: Snapshot, model: Model, rows: np.ndarray, min_score: float) -> np.ndarray:
    """Return whether each of the row numbers `rows` may reach `min_score`. All may, if no bound applies."""
    transforms = snapshot.metric.nonlinear_transforms
    if (
        model.kernel.name != "linear"
        or model.transforms
        or transforms not in ((), COSINE.nonlinear_transforms)
    ):
        return np.ones(len(rows), bool)
    lists = snapshot.inverted_lists
    state = snapshot.state
    weights, _ = model.terms
    bias = model.bias
    if model.scale is not None:
        weights = weights * model.scale
    if model.shift is not None:
        bias = bias - weights @ model.shift
    # A stored vector is its encoded row times a length in this range.
    min_length, max_length = (state.min_norm, state.max_norm) if transforms else (1.0, 1.0)
    rounding = _FLOAT32_ROUNDING * (2 * model.width + 8)
    margins = np.linalg.norm(weights, axis=1) * (rounding * state.max_norm + _MAX_UNDERFLOW)
    margins += rounding * abs(bias) + _MAX_UNDERFLOW * max_length * (1 + state.max_norm)
    step_errors = (_MAX_STEP_ERROR + rounding) * np.abs(weights) @ lists.quantizer.dimension_scales
    # An unused slot names an arbitrary row, which is at worst read in vain. Newer rows share the last index.
    is_requested = np.zeros(state.row_count + 1, bool)
    is_requested[rows] = True
    row_by_slot = np.minimum(lists.get_rows(np.arange(lists.tile_count * TILE_SIZE)), state.row_count)
    slots = np.flatnonzero(is_requested[row_by_slot])
    is_possible = np.zeros_like(is_requested)
    float32_weights = weights.astype(np.float32)
    batch_size = max(_BATCH_VALUES // model.width, TILE_SIZE)
    for start in range(0, len(slots), batch_size):
        batch = slots[start : start + batch_size]
        bounds = lists.decode_slots(batch) @ float32_weights.T + np.outer(
            lists.get_vector_scales(batch), step_errors
        )
        bounds = np.maximum(min_length * bounds, max_length * bounds) + (bias + margins)
        is_ruled_out = (np.isfinite(bounds) & (bounds < min_score)).any(axis=1)
        is_possible[row_by_slot[batch[~is_ruled_out]]] = True
    return is_possible[rows]
