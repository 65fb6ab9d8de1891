"""Extracts one class from LIBSVM's one-vs-one layout, which scikit-learn's SVC shares.

Support vectors are grouped by class. In the classifier of classes i < j, those of i take their
coefficients from row j - 1 and those of j from row i, and a positive value favours i.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from topclass import limits
from topclass.errors import ModelError


class VotingError(ModelError):
    """A single class was requested of a multi-class SVM, which has no score for one."""


def find_class_index(classes: Sequence[Any], label: Any) -> int:
    """Return the index of `label` in `classes`. None selects the greater of two classes."""
    if label is None and len(classes) == 2:
        return int(classes[1] > classes[0])
    if np.ndim(label) == 0 and label in classes:
        return classes.index(label)
    problem = "does not say which to rank by" if label is None else f"none is {label!r:.80}"
    raise ModelError(f"the model has the classes {classes!r:.200} and {problem}; pass one of them as label")


def select_other_classes(classes: Sequence[Any], label: Any) -> tuple[int, list[int]]:
    """Return the index of the class in `label`, and those of the classes that it is compared with.

    `label` is a class, or a tuple of a class and other classes. No others, or `...`, means all others.
    """
    label, *other_labels = label if isinstance(label, tuple) and label else (label,)
    class_index = find_class_index(classes, label)
    if other_labels in ([], [...]):
        other_indices = [other for other in range(len(classes)) if other != class_index]
    else:
        other_indices = [find_class_index(classes, other_class) for other_class in other_labels]
    if class_index in other_indices:
        raise ModelError(f"the class {label!r} cannot be paired with itself; name another class")
    limits.require_at_most(
        "the count of other classes", len(other_indices), limits.MAX_HYPERPLANES, "name fewer"
    )
    return class_index, other_indices


def convert_one_vs_one(
    classes: Sequence[Any],
    class_sizes: Sequence[int],
    vectors: np.ndarray,
    coefficients: np.ndarray,
    biases: np.ndarray,
    label: Any,
) -> dict[str, Any]:
    """Return the `Model` arguments for the minimum over one class's one-vs-one classifiers.

    Args:
        classes: The class labels, in stored order.
        class_sizes: The number of support vectors of each class.
        vectors: The (support vectors, width) matrix.
        coefficients: The (classes - 1, support vectors) dual coefficients.
        biases: One intercept for each pair of classes.
        label: The class, or a tuple of the class and other classes, where `...` means all others.

    Raises:
        ModelError: `label` does not select a class and its classifiers.
    """
    class_index, other_indices = select_other_classes(classes, label)
    if not isinstance(label, tuple) and len(classes) > 2:
        raise VotingError(
            "a multi-class SVM ranks by counting the votes of its one-vs-one classifiers, which no kernel "
            f"sum equals; pass label=({label!r}, ...) to rank by the minimum over the class's classifiers or "
            f"label=({label!r}, OTHER_CLASS) for one of them, or train with OneVsRestClassifier"
        )
    vector_classes = np.repeat(np.arange(len(classes)), class_sizes)
    hyperplanes = np.zeros((len(other_indices), len(vector_classes)))
    hyperplane_biases = []
    for hyperplane, other_class in zip(hyperplanes, other_indices, strict=True):
        low, high = sorted((class_index, other_class))
        sign = 1 if class_index == low else -1
        hyperplane[vector_classes == low] = sign * coefficients[high - 1, vector_classes == low]
        hyperplane[vector_classes == high] = sign * coefficients[low, vector_classes == high]
        hyperplane_biases.append(sign * biases[low * len(classes) - low * (low + 1) // 2 + high - low - 1])
    is_used = hyperplanes.any(axis=0)
    return {
        "support_vectors": vectors[is_used],
        "coefficients": hyperplanes[:, is_used],
        "bias": hyperplane_biases,
    }
