"""Extracts one class from a linear classifier that has one row of weights for each class."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from topclass.model_io.one_vs_one import find_class_index, select_other_classes
from topclass.models.kernels import Kernel


def convert_linear_classes(
    classes: Sequence[Any], weights: np.ndarray, biases: np.ndarray, label: Any, *, is_multinomial: bool
) -> dict[str, Any]:
    """Return the `Model` arguments that rank by one class.

    Args:
        classes: The class labels.
        weights: The (classes, width) matrix.
        biases: One intercept for each class.
        label: The class, for its own score; or a tuple of the class and other classes, where `...` means
            all others, for its lead over the best of those.
        is_multinomial: Whether only differences between the classes' scores are meaningful.

    Raises:
        ModelError: `label` does not select a class.
    """
    if not isinstance(label, tuple) and len(classes) > 2:
        index = find_class_index(classes, label)
        return create_linear_arguments(weights[index], biases[index]) | {"has_boundary": not is_multinomial}
    index, other_indices = select_other_classes(classes, label)
    return create_linear_arguments(
        weights[index] - weights[other_indices], biases[index] - biases[other_indices]
    )


def create_linear_arguments(weights: np.ndarray, bias: Any) -> dict[str, Any]:
    """Return the `Model` arguments for the minimum of `weights @ x + bias` over the rows of `weights`."""
    weights = np.atleast_2d(weights)
    return {
        "kernel": Kernel("linear"),
        "support_vectors": weights,
        "coefficients": np.eye(len(weights)),
        "bias": bias,
    }
