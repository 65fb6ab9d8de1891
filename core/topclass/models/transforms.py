"""Defines the steps that a model may apply to a vector before its kernel: the front of a pipeline.

Each step maps a float64 matrix of shape (rows, input width) to one of shape (rows, output width).
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from topclass import limits
from topclass.data.validation import validate_vectors
from topclass.errors import ModelError
from topclass.models.kernels import Kernel

_NORM_ORDERS = {"l2": 2, "l1": 1, "max": np.inf}


class Normalize:
    """Divides each vector by its `norm`: l2, l1 or max. A zero vector stays zero."""

    name = "normalize"
    parameter_names = ("norm",)
    input_width = None
    output_width = None
    value_count = 0

    def __init__(self, norm: str) -> None:
        if not isinstance(norm, str) or norm not in _NORM_ORDERS:
            raise ModelError(f"there is no norm {norm!r:.80}; choose from {', '.join(_NORM_ORDERS)}")
        self.norm = norm

    def apply(self, vectors: np.ndarray, is_reproducible: bool) -> np.ndarray:
        norms = np.linalg.norm(vectors, _NORM_ORDERS[self.norm], axis=1, keepdims=True)
        return vectors / np.where(norms < 10 * np.finfo(float).eps, 1, norms)  # scikit-learn's tolerance

    def invert(self, vectors: np.ndarray) -> np.ndarray:
        return vectors

    def reorder_inputs(self, indices: Sequence[int]) -> Normalize:
        return self


class Standardise:
    """Computes (x - shift) * scale."""

    name = "standardise"
    parameter_names = ("shift", "scale")

    def __init__(self, shift: ArrayLike, scale: ArrayLike) -> None:
        self.shift = _copy_matrix(shift, 1)[0]
        self.scale = _copy_matrix(scale, 1, len(self.shift))[0]
        self.input_width = self.output_width = len(self.shift)
        self.value_count = 2 * len(self.shift)

    def apply(self, vectors: np.ndarray, is_reproducible: bool) -> np.ndarray:
        return (vectors - self.shift) * self.scale

    def invert(self, vectors: np.ndarray) -> np.ndarray:
        return np.divide(vectors, self.scale, out=np.zeros_like(vectors), where=self.scale != 0) + self.shift

    def reorder_inputs(self, indices: Sequence[int]) -> Standardise:
        return Standardise(self.shift[indices], self.scale[indices])


class Project:
    """Computes matrix @ (x - shift), for a matrix of shape (output width, input width)."""

    name = "project"
    parameter_names = ("shift", "matrix")

    def __init__(self, shift: ArrayLike, matrix: ArrayLike) -> None:
        self.shift = _copy_matrix(shift, 1)[0]
        self.matrix = _copy_matrix(matrix, limits.MAX_WIDTH, len(self.shift))
        self.output_width, self.input_width = self.matrix.shape
        self.value_count = self.matrix.size

    @cached_property
    def _compute_products(self) -> Callable[[np.ndarray], np.ndarray]:
        return Kernel("linear").bind_rows(self.matrix)

    @cached_property
    def _pseudo_inverse(self) -> np.ndarray:
        return np.linalg.pinv(self.matrix)

    def apply(self, vectors: np.ndarray, is_reproducible: bool) -> np.ndarray:
        if is_reproducible:  # BLAS rounds a row differently depending on its batch, which breaks paging
            return np.ascontiguousarray(self._compute_products(vectors - self.shift).T)
        return (vectors - self.shift) @ self.matrix.T

    def invert(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self._pseudo_inverse.T + self.shift

    def reorder_inputs(self, indices: Sequence[int]) -> Project:
        return Project(self.shift[indices], self.matrix[:, indices])


type Transform = Normalize | Standardise | Project
_TRANSFORM_TYPES: dict[str, Any] = {kind.name: kind for kind in (Normalize, Standardise, Project)}


def encode_transform(transform: Transform) -> dict[str, Any]:
    """Return the JSON form of `transform`."""
    parameters = {name: np.asarray(getattr(transform, name)).tolist() for name in transform.parameter_names}
    return {"name": transform.name, **parameters}


def decode_transform(payload: dict[str, Any]) -> Transform:
    """Return the transform that `encode_transform` encoded as `payload`, or raise `InputError`."""
    if (kind := _TRANSFORM_TYPES.get(str(payload.get("name")))) is None:
        raise ModelError(
            f"there is no transform {payload.get('name')!r:.80}; choose from {', '.join(_TRANSFORM_TYPES)}"
        )
    if payload.keys() != {"name", *kind.parameter_names}:
        raise ModelError(f"the {kind.name} transform takes {' and '.join(kind.parameter_names)}; fix it")
    return kind(*(payload[name] for name in kind.parameter_names))


def compute_input_width(transforms: Sequence[Transform], output_width: int) -> int:
    """Return the width that `transforms` map to `output_width`. Raises ModelError if they do not chain."""
    remedy = "apply them to the vectors before indexing"
    limits.require_at_most("the count of transforms", len(transforms), limits.MAX_TRANSFORMS, remedy)
    value_count = sum(transform.value_count for transform in transforms)
    limits.require_at_most("the count of values in transforms", value_count, limits.MAX_MODEL_VALUES, remedy)
    width = output_width
    for transform in reversed(transforms):
        if transform.output_width not in (None, width):
            raise ModelError(
                f"the {transform.name} transform gives {transform.output_width} values, but the next step "
                f"takes {width}; fix the model"
            )
        width = transform.input_width or width
    return width


def _copy_matrix(values: ArrayLike, max_rows: int, width: int | None = None) -> np.ndarray:
    try:
        matrix = validate_vectors(values, width, np.float64).copy()
    except ValueError as error:
        raise ModelError(f"in a transform of the model, {error}") from None
    if not 1 <= len(matrix) <= max_rows:
        raise ModelError(f"a transform's parameter has {len(matrix)} rows; give it 1 to {max_rows}")
    matrix.flags.writeable = False
    return matrix
