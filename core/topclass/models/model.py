"""Defines `Model`, the representation of a trained classifier that every search strategy uses.

    f(x) = min over hyperplanes h of  sum_i coefficients[h, i] K(z, support_vectors[i]) + bias[h]

where z = (T(x) - shift) * scale, and T applies the model's transforms, if any. An ordinary SVM has one
hyperplane.
"""

import hashlib
import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from topclass import limits
from topclass.atomic import write_atomically
from topclass.data.column_names import (
    align_columns,
    describe_mismatch,
    find_column_indices,
    get_column_names,
    validate_column_names,
)
from topclass.data.validation import validate_id, validate_vectors
from topclass.errors import InputError, LimitError, ModelError
from topclass.model_io.linear import convert_linear_classes, create_linear_arguments
from topclass.model_io.one_vs_one import VotingError
from topclass.models.kernels import Kernel
from topclass.models.transforms import (
    Project,
    Transform,
    compute_input_width,
    decode_transform,
    encode_transform,
)

VERSION = 2  # A model without transforms or feature names, and with a boundary, is written as version 1.
_BLOCK_VALUES = 2**18  # kernel values per block, sized to stay in the CPU cache


class _ModelSchema(msgspec.Struct, forbid_unknown_fields=True):
    version: int
    kernel: dict[str, Any]
    support_vectors: Any
    coefficients: list[Any]
    bias: float | list[float] = 0.0
    width: int | None = None
    shift: list[float] | None = None
    scale: list[float] | None = None
    describer: str | None = None
    transforms: list[dict[str, Any]] = []
    feature_names: list[str] | None = None
    has_boundary: bool = True


class Model:
    """An immutable kernel classifier. The module's docstring gives its decision function f.

    Args:
        kernel: The kernel K.
        support_vectors: A (support vectors, width) matrix, already shifted and scaled.
        coefficients: One number per support vector, or one such row per hyperplane. It is stored with
            shape (hyperplanes, support vectors).
        bias: A number, or one per hyperplane. It is stored with shape (hyperplanes,).
        shift: What to subtract from each feature of an input.
        scale: What to multiply each feature by after the shift.
        describer: The name of the feature extractor that the model was trained on.
        transforms: Steps that are applied to an input, in order, before `shift` and `scale`.
        feature_names: The name of each input feature. Named vectors and collections are aligned to them.
        has_boundary: Whether a score of 0 separates the class from the rest.

    Raises:
        ModelError: An array has the wrong shape or is not finite.
        LimitError: The model exceeds a size limit.
    """

    def __init__(
        self,
        kernel: Kernel,
        support_vectors: ArrayLike,
        coefficients: ArrayLike,
        bias: ArrayLike = 0.0,
        *,
        shift: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        describer: str | None = None,
        transforms: Sequence[Transform] = (),
        feature_names: Sequence[str] | None = None,
        has_boundary: bool = True,
    ) -> None:
        self.kernel = kernel
        self.describer = None if describer is None else validate_id(describer, "the describer's name")
        # Check the size before the matrix is copied or converted from sparse to dense.
        if len(shape := getattr(support_vectors, "shape", ())) == 2:
            _validate_size(*shape)
        try:
            self._vectors = _copy_narrowed(_validate_float_vectors(support_vectors))
        except LimitError:
            raise
        except InputError as error:
            raise ModelError(f"in the model's support vectors, {error}") from None
        vector_count, kernel_width = self._vectors.shape
        if vector_count == 0:
            raise ModelError("the model has no support vectors; train it again")
        _validate_size(vector_count, kernel_width)
        self.coefficients = _validate_matrix(
            "coefficients", coefficients, vector_count, "support vector", limits.MAX_HYPERPLANES
        )
        self.bias = _validate_matrix("bias", bias, len(self.coefficients), "hyperplane")[0]
        self.shift = None if shift is None else _validate_matrix("shift", shift, kernel_width, "feature")[0]
        self.scale = None if scale is None else _validate_matrix("scale", scale, kernel_width, "feature")[0]
        if kernel.distance is not None:
            kernel.distance.validate_width(kernel_width)
        self.transforms = tuple(transforms)
        self.width = compute_input_width(self.transforms, kernel_width)
        self.feature_names = (
            None if feature_names is None else validate_column_names(feature_names, self.width)
        )
        self.has_boundary = bool(has_boundary)
        self._aligned_model: Model | None = None

    @classmethod
    def from_weights(
        cls, weights: ArrayLike, bias: ArrayLike = 0.0, *, label: Any = None, describer: str | None = None
    ) -> Model:
        """Create the linear model f(x) = weights @ x + bias.

        Args:
            weights: One number per feature, or one such row per class. The labels of a pandas object
                become the feature names.
            bias: A number, or one per class.
            label: With several rows, the index of the class to rank by, or (class, ...) for its lead over
                all other classes.
            describer: The name of the feature extractor that the weights are for.

        Returns:
            The model.

        Raises:
            ModelError: An array has the wrong shape or is not finite, or `label` is invalid.
        """
        try:
            matrix = validate_vectors(weights, dtype=np.float64)
        except InputError as error:
            raise ModelError(f"in the weights, {error}") from None
        biases = _validate_matrix("bias", bias, len(matrix), "row of weights")[0]
        if len(matrix) > 1:
            classes = list(range(len(matrix)))
            arguments = convert_linear_classes(classes, matrix, biases, label, is_multinomial=True)
        elif label is None:
            arguments = create_linear_arguments(matrix, biases)
        else:
            raise ModelError("one row of weights has no classes; leave label out")
        return cls(**arguments, describer=describer, feature_names=get_column_names(weights))

    @classmethod
    def from_sklearn(cls, estimator: Any, label: Any = None, *, describer: str | None = None) -> Model:
        """Convert a fitted scikit-learn estimator.

        Args:
            estimator: An SVM or linear model, optionally inside a pipeline or a meta-estimator.
            label: The class to rank by. For a multi-class SVC, pass (class, other class) or (class, ...).
            describer: The name of the feature extractor that the estimator was trained on.

        Returns:
            A model whose scores equal the estimator's. Those of a calibrated classifier are its log-odds,
            and those of a threshold-tuned one are zero at the threshold.

        Raises:
            ModelError: The estimator cannot be scored exactly, or `label` is invalid.
        """
        from topclass.model_io.sklearn import convert_estimator

        fields: dict[str, Any] = {"describer": describer, **convert_estimator(estimator, label)}
        return cls(**fields)

    def replace(self, **changes: Any) -> Model:
        """Return a copy with the constructor arguments in `changes` replaced."""
        names = (
            "kernel",
            "coefficients",
            "bias",
            "shift",
            "scale",
            "describer",
            "transforms",
            "feature_names",
            "has_boundary",
        )
        fields: dict[str, Any] = {name: getattr(self, name) for name in names}
        fields["support_vectors"] = self._vectors
        return Model(**(fields | changes))

    @cached_property
    def support_vectors(self) -> np.ndarray:
        """The support vectors, as a read-only float64 matrix."""
        return _freeze_array(self._vectors.astype(np.float64, copy=False))

    def transform_vectors(self, vectors: np.ndarray, *, is_reproducible: bool = True) -> np.ndarray:
        """Return T(x) in float64. Without `is_reproducible`, the last bits may depend on the other rows."""
        vectors = vectors.astype(np.float64, order="C")
        for transform in self.transforms:
            vectors = transform.apply(vectors, is_reproducible)
        return vectors

    def standardise_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Return z = (x - shift) * scale for each row x of `vectors`."""
        if self.shift is not None:
            vectors = vectors - self.shift
        return vectors if self.scale is None else vectors * self.scale

    def unstandardise_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Return an input x for each z, as nearly as the transforms and a scale of 0 can be inverted."""
        if self.scale is not None:
            vectors = np.divide(vectors, self.scale, out=np.zeros_like(vectors), where=self.scale != 0)
        if self.shift is not None:
            vectors = vectors + self.shift
        for transform in reversed(self.transforms):
            vectors = transform.invert(vectors)
        return vectors

    @cached_property
    def terms(self) -> tuple[np.ndarray, np.ndarray]:
        """The smallest set of vectors and coefficients that gives f: one per hyperplane for a linear
        kernel.

        Both arrays are read-only, and the vectors may be float32.
        """
        if self.kernel.name == "linear":
            return _freeze_array(self.coefficients @ self.support_vectors), _freeze_array(
                np.eye(len(self.bias))
            )
        return self._vectors, self.coefficients

    @cached_property
    def _scorer(self) -> Callable[[np.ndarray], np.ndarray]:
        return self.kernel.create_scorer(*self.terms, self.bias)

    def decision_function(self, vectors: ArrayLike) -> np.ndarray:
        """Score `vectors`, a (rows, width) matrix or a single vector. A data frame is aligned by name.

        Returns:
            The float64 value of f for each row, which does not depend on the other rows.

        Raises:
            InputError: The vectors are invalid or have another width.
            ModelError: A score overflows.
        """
        return self.score_rows(
            _validate_float_vectors(align_columns(vectors, self.feature_names), self.width)
        )

    def score_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return `decision_function(rows)` for a matrix that is already validated."""
        _, coefficients = self.terms
        block_size = max(32, _BLOCK_VALUES // max(coefficients.shape[1], self.width))
        if len(rows) > block_size:
            return np.concatenate(
                [
                    self.score_rows(rows[start : start + block_size])
                    for start in range(0, len(rows), block_size)
                ]
            )
        with np.errstate(over="ignore", invalid="ignore"):
            scores = self._scorer(self.standardise_vectors(self.transform_vectors(rows)))
        if not all(map(math.isfinite, scores.tolist())):
            raise ModelError("the model's scores overflow; scale the vectors, or lower gamma or the degree")
        return scores

    def validate_compatibility(self, width: int | None, describer: str | None) -> None:
        """Raise `ModelError` if a collection's `width` or `describer` differs from the model's."""
        if width not in (None, self.width):
            raise ModelError(
                f"the model takes {self.width} values but the collection's width is {width}; "
                "train it on the collection's kind of descriptors"
            )
        if describer and self.describer and describer != self.describer:
            raise ModelError(
                f"the model was trained on {self.describer!r} descriptors but the collection holds "
                f"{describer!r}; train it again from this collection"
            )

    def validate_threshold(self, min_score: float | None, order: str = "best") -> None:
        """Raise `ModelError` if a query relies on a boundary at 0 and the model has none."""
        if not self.has_boundary and (min_score == 0 or order == "uncertain"):
            raise ModelError(
                "the scores are one class's logits in a multinomial model, so 0 is not a boundary; convert "
                "it with label=(CLASS, ...), whose score is above 0 where the class is predicted, or pass "
                "another min_score"
            )

    def align_features(self, vector_columns: Sequence[str] | None) -> Model:
        """Return the model with its inputs in the order of `vector_columns`, if both have names.

        Raises:
            ModelError: The names differ in more than their order, or the distance depends on the order.
        """
        if vector_columns is None or self.feature_names in (None, columns := tuple(vector_columns)):
            return self
        if self._aligned_model is None or self._aligned_model.feature_names != columns:
            self._aligned_model = self._reorder_features(columns)
        return self._aligned_model

    def _reorder_features(self, columns: tuple[str, ...]) -> Model:
        assert self.feature_names is not None
        indices = find_column_indices(self.feature_names, columns)
        if indices is None or len(indices) != self.width:
            raise ModelError(
                "the model's features are not the collection's vector columns "
                f"({describe_mismatch(self.feature_names, columns)}); fit it on those columns, or match "
                "them by position with model.replace(feature_names=None)"
            )
        transforms = list(self.transforms)
        for position, transform in enumerate(self.transforms):
            transforms[position] = transform.reorder_inputs(indices)
            if isinstance(transform, Project):  # its output does not depend on the order
                return self.replace(transforms=transforms, feature_names=columns)
        is_reordered = indices != sorted(indices)
        if (
            is_reordered
            and self.kernel.distance
            and self.kernel.distance.to_json() not in ("l1", "l2", "cosine")
        ):
            raise ModelError(
                "the model's distance depends on the order of its features, which is not that of the "
                "collection's vector columns; fit it with the columns in that order"
            )
        return self.replace(
            support_vectors=self._vectors[:, indices],
            shift=None if self.shift is None else self.shift[indices],
            scale=None if self.scale is None else self.scale[indices],
            transforms=transforms,
            feature_names=columns,
        )

    def to_json(self, *, binary: bool = False) -> dict[str, Any]:
        """Return the serialised form.

        Args:
            binary: Whether to encode the support vectors as little-endian bytes, for MessagePack. They are
                float32 if that is lossless, and float64 otherwise.
        """
        vectors = self._vectors
        has_one_hyperplane = len(self.bias) == 1
        version_2_fields = {
            "transforms": list(map(encode_transform, self.transforms)) or None,
            "feature_names": self.feature_names and list(self.feature_names),
            "has_boundary": None if self.has_boundary else False,
        }
        payload = {
            "version": VERSION if any(value is not None for value in version_2_fields.values()) else 1,
            "kernel": self.kernel.to_json(),
            "width": self.width,
            "describer": self.describer,
            "bias": (self.bias[0] if has_one_hyperplane else self.bias).tolist(),
            "shift": None if self.shift is None else self.shift.tolist(),
            "scale": None if self.scale is None else self.scale.tolist(),
            "coefficients": (self.coefficients[0] if has_one_hyperplane else self.coefficients).tolist(),
            "support_vectors": vectors.tobytes() if binary else vectors.tolist(),
            **version_2_fields,
        }
        return {name: value for name, value in payload.items() if value is not None}

    @classmethod
    def from_json(cls, payload: object) -> Model:
        """Return the model that `to_json` encoded as `payload`.

        Raises:
            ModelError: `payload` is malformed or has another version.
        """
        if (
            isinstance(payload, dict)
            and isinstance(payload.get("version"), int)
            and not 1 <= payload["version"] <= VERSION
        ):
            raise ModelError(
                f"the model has version {payload['version']}; this topclass reads 1 to {VERSION}; upgrade it"
            )
        try:
            saved = msgspec.convert(payload, _ModelSchema)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise ModelError(f"this is not a saved model ({error}); write one with Model.save") from None
        transforms = list(map(decode_transform, saved.transforms))
        vectors = (
            _unpack_support_vectors(saved, transforms)
            if isinstance(saved.support_vectors, bytes)
            else saved.support_vectors
        )
        model = cls(
            Kernel.from_json(saved.kernel),
            vectors,
            saved.coefficients,
            saved.bias,
            shift=saved.shift,
            scale=saved.scale,
            describer=saved.describer,
            transforms=transforms,
            feature_names=saved.feature_names,
            has_boundary=saved.has_boundary,
        )
        if saved.width not in (None, model.width):
            raise ModelError(
                f"the model says width {saved.width} but its vectors have {model.width} values; fix it"
            )
        return model

    @cached_property
    def packed(self) -> bytes:
        """The MessagePack encoding of `to_json(binary=True)`."""
        return msgspec.msgpack.encode(self.to_json(binary=True))

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of `packed`, in hex."""
        return hashlib.sha256(self.packed).hexdigest()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to `path` as JSON, atomically.

        Raises:
            InputError: The file cannot be written.
        """
        try:
            write_atomically(Path(path), msgspec.json.encode(self.to_json()) + b"\n")
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}; choose another path") from None

    def __repr__(self) -> str:
        return f"<Model {self.kernel.name}, {len(self._vectors)} support vectors of width {self.width}>"


def as_model(model: Any, label: Any = None, *, needs_boundary: bool = False) -> Model:
    """Convert a `Model`, its JSON form or a fitted scikit-learn estimator to a `Model`.

    Args:
        model: The model.
        label: The estimator's class to rank by. It stands for (label, ...) if the class has no score of
            its own, or if that score lacks a boundary and `needs_boundary` is set.
        needs_boundary: Whether the caller compares the scores with 0.

    Raises:
        ModelError: The model cannot be converted, or `label` is invalid.
    """
    if isinstance(model, Model | dict | str):
        if label is not None:
            raise ModelError("a converted or registered model ranks by one class already; leave label out")
        return model if isinstance(model, Model) else Model.from_json(model)
    with suppress(VotingError):
        converted = Model.from_sklearn(model, label)
        if converted.has_boundary or not needs_boundary:
            return converted
    return Model.from_sklearn(model, (label, ...))


def _validate_float_vectors(vectors: ArrayLike, width: int | None = None) -> np.ndarray:
    """Validate `vectors` without losing precision or copying a float32 or float64 array."""
    is_float32 = getattr(vectors, "dtype", None) == np.float32
    return validate_vectors(vectors, width, np.float32 if is_float32 else np.float64)


def _freeze_array(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def _copy_narrowed(vectors: np.ndarray) -> np.ndarray:
    """Return a read-only copy, in float32 if that is lossless, which halves its size in memory and
    messages.
    """
    narrowed = vectors.astype(np.float32)
    return _freeze_array(
        narrowed if vectors.dtype == narrowed.dtype or (narrowed == vectors).all() else vectors.copy()
    )


def _validate_size(vector_count: int, width: int) -> None:
    remedy = "train on fewer examples"
    limits.require_at_most("the count of support vectors", vector_count, limits.MAX_SUPPORT_VECTORS, remedy)
    limits.require_at_most(
        "support vectors times width", vector_count * width, limits.MAX_MODEL_VALUES, remedy
    )


def _validate_matrix(name: str, values: Any, length: int, item_name: str, max_rows: int = 1) -> np.ndarray:
    """Return `values` as a read-only float64 matrix with `length` columns, one per `item_name`."""
    try:
        matrix = np.array(values, np.float64, ndmin=2, order="C")
    except TypeError, ValueError, OverflowError:
        matrix = np.empty((0, 0))
    if matrix.size == 1 and item_name != "support vector":
        matrix = np.full((1, length), matrix.item())
    if matrix.shape[1:] != (length,) or not len(matrix) or not np.isfinite(matrix).all():
        raise ModelError(f"the model's {name} must be {length} finite numbers, one for each {item_name}")
    limits.require_at_most(f"the count of rows in the model's {name}", len(matrix), max_rows, "use fewer")
    return _freeze_array(matrix)


def _unpack_support_vectors(saved: _ModelSchema, transforms: Sequence[Transform]) -> np.ndarray:
    first = saved.coefficients[0] if saved.coefficients else None
    vector_count = len(first if isinstance(first, list) else saved.coefficients)
    width = next(filter(None, (transform.output_width for transform in reversed(transforms))), saved.width)
    for dtype in (np.dtype("<f4"), np.dtype("<f8")):
        if width and len(saved.support_vectors) == vector_count * width * dtype.itemsize > 0:
            return np.frombuffer(saved.support_vectors, dtype).reshape(vector_count, width)
    raise ModelError('binary support vectors need "width", and that many float32 values for each coefficient')
