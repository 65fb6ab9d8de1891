"""Parses LIBSVM model files: `key values` lines, then `SV`, then one line per support vector."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from topclass import limits
from topclass.data.validation import validate_count
from topclass.errors import ModelError
from topclass.model_io.one_vs_one import convert_one_vs_one
from topclass.models.kernels import Kernel
from topclass.models.model import Model

_CLASSIFIER_TYPES = ("c_svc", "nu_svc")
_SVM_TYPES = (*_CLASSIFIER_TYPES, "one_class", "epsilon_svr", "nu_svr")
_KERNEL_PARAMETERS = {
    "linear": (),
    "rbf": ("gamma",),
    "polynomial": ("gamma", "coef0", "degree"),
    "sigmoid": ("gamma", "coef0"),
}
_REMEDY = "write the file again with svm-train"


class _SparseLine(NamedTuple):
    """One support vector, as a line of the file gives it."""

    coefficients: np.ndarray
    features: np.ndarray
    values: np.ndarray


def parse_libsvm(text: str, label: Any = None, width: int | None = None) -> Model:
    """Parse `text`, with `label` and `width` as for `load_model`, or raise `ModelError`.

    By default the greater of two class labels scores high, whichever the file lists first.
    """
    header_text, *body = re.split(r"^SV[ \t\r]*\n", text, maxsplit=1, flags=re.MULTILINE)
    if not body:
        raise ModelError(f"the LIBSVM model has no line SV, so it is truncated; {_REMEDY}")
    header = {line[1]: line[2] for line in re.finditer(r"^(\w+)[ \t](.*)", header_text, re.MULTILINE)}
    (svm_type,) = _parse_header_values(header, "svm_type", str)
    if svm_type not in _SVM_TYPES:
        raise ModelError(f"the svm_type is {svm_type!r:.80}; train one of {', '.join(_SVM_TYPES)}")
    kernel = _parse_kernel(header)
    (vector_count,) = _parse_header_values(header, "total_sv", int)
    (class_count,) = _parse_header_values(header, "nr_class", int)
    limits.require_at_most("total_sv", vector_count, limits.MAX_SUPPORT_VECTORS, "train on fewer examples")
    if vector_count < 1 or class_count < 2 or (class_count > 2 and svm_type not in _CLASSIFIER_TYPES):
        raise ModelError(f"the model has {class_count} classes and {vector_count} support vectors; {_REMEDY}")
    biases = -np.array(_parse_header_values(header, "rho", float, class_count * (class_count - 1) // 2))
    # A file truncated inside its last number would still parse, but it would lack the final newline.
    *lines, trailing_text = body[0].split("\n", vector_count)
    if len(lines) != vector_count or trailing_text.strip():
        raise ModelError(f"total_sv is {vector_count}, but the count of complete SV lines differs; {_REMEDY}")
    coefficients, vectors = _parse_support_vectors(lines, class_count - 1, width)
    if svm_type not in _CLASSIFIER_TYPES:
        if label is not None:
            raise ModelError(f"a {svm_type} model has no classes; leave label out")
        return Model(kernel, vectors, coefficients, biases)
    classes = _parse_header_values(header, "label", int, class_count)
    class_sizes = _parse_header_values(header, "nr_sv", int, class_count)
    if min(class_sizes) < 0 or sum(class_sizes) != vector_count or len(set(classes)) != class_count:
        raise ModelError(
            f"label and nr_sv do not divide {vector_count} support vectors among the classes; {_REMEDY}"
        )
    return Model(kernel, **convert_one_vs_one(classes, class_sizes, vectors, coefficients, biases, label))


def _parse_header_values(
    header: dict[str, str], key: str, convert: Callable[[str], Any], value_count: int = 1
) -> list[Any]:
    tokens = header.get(key, "").split()
    try:
        if len(tokens) == value_count:
            return [convert(token) for token in tokens]
    except ValueError:
        pass
    raise ModelError(f"the LIBSVM model's line {key} is missing or malformed; {_REMEDY}")


def _parse_kernel(header: dict[str, str]) -> Kernel:
    (name,) = _parse_header_values(header, "kernel_type", str)
    if name not in _KERNEL_PARAMETERS:
        raise ModelError(
            f"a {name!r:.80} kernel cannot be scored from the file; "
            f"train with {', '.join(_KERNEL_PARAMETERS)}"
        )
    return Kernel(
        name, **{key: _parse_header_values(header, key, float)[0] for key in _KERNEL_PARAMETERS[name]}
    )


def _parse_support_vectors(
    lines: list[str], coefficient_count: int, width: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (coefficient_count, support vectors) coefficients and the dense support vectors."""
    parsed = [_parse_line(line, line_number, coefficient_count) for line_number, line in enumerate(lines, 1)]
    feature_indices = np.concatenate([line.features for line in parsed])
    first_index = int(feature_indices.min(initial=1))  # LIBSVM is 1-based, but preserves 0-based input
    min_width = int(feature_indices.max(initial=1)) + 1 - first_index
    limits.require_at_most("the width", min_width, limits.MAX_WIDTH, "reduce the vectors, as with PCA")
    width = min_width if width is None else max(min_width, validate_count("width", width, limits.MAX_WIDTH))
    limits.require_at_most(
        "support vectors times width", len(lines) * width, limits.MAX_MODEL_VALUES, "train on fewer examples"
    )
    vectors = np.zeros((len(lines), width))
    for vector, line in zip(vectors, parsed, strict=True):
        vector[line.features - first_index] = line.values
    return np.array([line.coefficients for line in parsed]).T, vectors


def _parse_line(line: str, line_number: int, coefficient_count: int) -> _SparseLine:
    limits.require_at_most("the width", line.count(":"), limits.MAX_WIDTH, "reduce the vectors, as with PCA")
    tokens = line.split(maxsplit=coefficient_count + limits.MAX_WIDTH)
    pairs = [token.partition(":") for token in tokens[coefficient_count:]]
    try:
        coefficients = np.array(tokens[:coefficient_count], np.float64)
        features = np.array([pair[0] for pair in pairs], np.int32)
        values = np.array([pair[2] for pair in pairs], np.float64)
        if (
            len(coefficients) == coefficient_count
            and (np.diff(features.astype(np.int64), prepend=-1) > 0).all()
        ):
            return _SparseLine(coefficients, features, values)
    except ValueError, OverflowError:
        pass
    raise ModelError(
        f"support vector {line_number} is not {coefficient_count} coefficient(s) and then "
        f"ascending index:value pairs; {_REMEDY}"
    )
