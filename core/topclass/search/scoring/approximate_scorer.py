"""Fast, nearly exact scoring with a quantized model. It decides which rows get exact scores."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from topclass.jit.arrays import as_readonly_float64
from topclass.mifile.generation import Snapshot
from topclass.models import distances
from topclass.models.distances import COSINE, Distance
from topclass.models.model import Model
from topclass.models.transforms import Normalize
from topclass.search.candidates import Candidates, Shard, concatenate_candidates
from topclass.search.parameters import PARAMETERS
from topclass.search.scoring.kernel_evaluation import (
    DOT,
    EXPONENTIAL,
    GAUSSIAN,
    L1,
    L2,
    NEGATED_POWER,
    PART,
    POLYNOMIAL,
    SIGMOID,
    SQUARED_L2,
    QuantizedModel,
)
from topclass.search.scoring.quantized_model import KernelSpec, PreparedModel, prepare_model, quantize_model
from topclass.search.scoring.row_scoring import ApproximateScores, score_rows

_PROFILES = {"power": NEGATED_POWER, "linear": POLYNOMIAL, "polynomial": POLYNOMIAL, "sigmoid": SIGMOID}
_MEASURES = {"l1": L1, "l2": L2, "cosine": SQUARED_L2}
_NORMALIZATION = COSINE.nonlinear_transforms
_DECODE_BATCH_VALUES = 2**17
_MIN_DECODE_BATCH_ROWS = 256


def _get_nonlinear_transforms(model: Model) -> tuple[object, ...]:
    return model.kernel.distance.nonlinear_transforms if model.kernel.distance else ()


def get_native_metric(model: Model) -> Distance | None:
    """Return a metric whose preprocessed rows `model` can score, or None if there is none."""
    if _get_nonlinear_transforms(model):
        is_plain = model.shift is None and model.scale is None and not model.transforms
        return model.kernel.distance if is_plain else None
    match model.transforms:
        case []:
            return distances.L2
        case [Normalize(norm="l2")]:
            return COSINE
    return None


def compute_scale_factor(metric: Distance, snapshots: list[Snapshot]) -> float | None:
    """Return the factor from the index's preprocessed rows to those of `metric`, or None if there is none."""
    model_transforms = metric.nonlinear_transforms
    index_transforms = snapshots[0].metric.nonlinear_transforms
    if model_transforms == index_transforms:
        return 1.0
    min_norm = min(snapshot.state.min_norm for snapshot in snapshots)
    max_norm = max(snapshot.state.max_norm for snapshot in snapshots)
    has_equal_norms = 0 < max_norm <= PARAMETERS.max_norm_ratio * min_norm
    if {model_transforms, index_transforms} == {(), _NORMALIZATION} and has_equal_norms:
        return (2 / (min_norm + max_norm)) ** (1 if model_transforms else -1)
    return None


def preprocess_vectors(model: Model, vectors: np.ndarray) -> np.ndarray:
    """Convert (n, width) float32 stored vectors to the rows that `ApproximateScorer` takes."""
    if model.transforms:
        vectors = model.transform_vectors(vectors, is_reproducible=False).astype(np.float32)
    if model.kernel.distance is None or not _get_nonlinear_transforms(model):
        return vectors
    rows = model.kernel.distance.preprocess_vectors(model.standardise_vectors(vectors))
    return np.ascontiguousarray(rows, np.float32)


@lru_cache(16)
def _build_layout(distance: Distance | None, width: int) -> tuple[np.ndarray, ...]:
    """Return the parts, the feature factors, and an identity scale and shift."""
    if distance is None:
        return np.array([(DOT, 0, width)], PART), np.ones(width), np.ones(width), np.zeros(width)
    parts = np.array(
        [(_MEASURES[part.kind], part.start, part.stop or width) for part in distance.parts], PART
    )
    if parts["measure"].tolist() == [L2]:  # The root moves into the kernel's exponent.
        parts["measure"] = SQUARED_L2
    return parts, distance.compute_factors(width), np.ones(width), np.zeros(width)


def _build_kernel_spec(model: Model, width: int, scale_factor: float) -> KernelSpec:
    kernel = model.kernel
    is_linear = kernel.name == "linear"
    parts, factors, scale, shift = _build_layout(kernel.distance, width)
    if not _get_nonlinear_transforms(model):  # Otherwise `preprocess_vectors` applies the scaler.
        if model.scale is not None:
            scale = scale * model.scale
        if model.shift is not None:
            shift = -model.shift * scale
    profile = _PROFILES.get(kernel.name, EXPONENTIAL)
    exponent = 1.0 if is_linear else kernel.degree
    if kernel.distance is not None:
        kinds = [part.kind for part in kernel.distance.parts]
        exponent = kernel.exponent / (2 if kinds == ["l2"] else 1)
        if profile == EXPONENTIAL and exponent == 1 and kinds in (["l2"], ["cosine"]):
            profile = GAUSSIAN
    return KernelSpec(
        parts=parts,
        factors=factors,
        scale=scale if scale_factor == 1 else scale_factor * scale,
        shift=shift,
        profile=profile,
        gamma=1.0 if is_linear else kernel.gamma,
        coef0=0.0 if is_linear else kernel.coef0,
        exponent=float(exponent),
        is_linear=is_linear,
    )


class ApproximateScorer:
    """A model prepared for approximate scoring.

    Args:
        model: The decision function.
        anchor: Any typical row, as (width,) float32. Dot products are centred on it.
        scale_factor: Rows are multiplied by it before the model applies.
    """

    def __init__(self, model: Model, anchor: np.ndarray, scale_factor: float = 1.0) -> None:
        vectors, coefficients = model.terms
        if model.kernel.distance is not None and _get_nonlinear_transforms(model):
            vectors = as_readonly_float64(model.kernel.distance.preprocess_vectors(model.support_vectors))
        spec = _build_kernel_spec(model, vectors.shape[1], scale_factor)
        self.prepared: PreparedModel = prepare_model(spec, vectors, coefficients, model.bias, anchor)

    @cached_property
    def _int16_model(self) -> QuantizedModel:
        return quantize_model(self.prepared, False, False)

    def score_rows(self, rows: np.ndarray) -> ApproximateScores:
        """Score (n, width) float32 preprocessed rows."""
        return score_rows(self.prepared, self._int16_model, rows)

    def score_slots(self, shards: Sequence[Shard], slots_by_shard: Sequence[np.ndarray]) -> Candidates:
        """Score the rows in these slots of each shard from their residual codes."""
        batch_size = max(_MIN_DECODE_BATCH_ROWS, _DECODE_BATCH_VALUES // len(self.prepared.multipliers))
        chunks = []
        for shard_index, (shard, slots) in enumerate(zip(shards, slots_by_shard, strict=True)):
            lists = shard.snapshot.inverted_lists
            for start in range(0, max(len(slots), 1), batch_size):
                batch = slots[start : start + batch_size]
                scores = self.score_rows(lists.decode_slots(batch))
                chunks.append(Candidates.from_shard(shard_index, lists.get_rows(batch), *scores))
        return concatenate_candidates(chunks)
