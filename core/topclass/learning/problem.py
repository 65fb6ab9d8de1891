"""Defines the input and the output that all solvers share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Solution:
    """A decision function: f is the minimum over hyperplanes of `coefficients @ kernel values + bias`."""

    coefficients: np.ndarray  # (hyperplanes, examples)
    bias: np.ndarray  # (hyperplanes,)

    def evaluate_hyperplanes(self, gram: np.ndarray) -> np.ndarray:
        """Return each hyperplane's value for each column of `gram`, whose rows are the training examples."""
        return self.coefficients @ gram + self.bias[:, None]

    def compute_scores(self, gram: np.ndarray) -> np.ndarray:
        """Return f for each column of `gram`, whose rows are the training examples."""
        return self.evaluate_hyperplanes(gram).min(axis=0)


@dataclass(frozen=True)
class Problem:
    """Minimise |w|^2 / 2 + the sum of cost * max(0, 1 - sign * f) over the examples."""

    gram: np.ndarray
    signs: np.ndarray  # +1.0 or -1.0
    costs: np.ndarray

    @cached_property
    def centred_gram(self) -> np.ndarray:
        """The Gram matrix, centred on the examples' mean in feature space.

        With a free bias, centring does not change the problem. The centred matrix is better conditioned,
        and is positive semi-definite even for a conditionally positive definite kernel such as `power`.
        """
        means = self.gram.mean(axis=0)
        return self.gram - means - means[:, None] + means.mean()


Solver = Callable[[Problem], Solution]
