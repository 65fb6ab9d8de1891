"""Computes Gram matrices for several values of gamma from one matrix of pairwise distances."""

from functools import cached_property

import numpy as np

from topclass.errors import InputError
from topclass.models.distances import L1, L2, Distance
from topclass.models.kernels import Kernel
from topclass.models.pairwise import Distances

_MEDIAN_SAMPLE_ROWS = 128


class KernelFamily:
    """The kernels that differ only in `gamma_factor`, a multiplier of the default gamma.

    A fully specified `Kernel`, or a kernel without gamma, is not tunable and ignores the factor.
    """

    def __init__(
        self, kernel: Kernel | str | None, metric: Distance, vectors: np.ndarray, scale: np.ndarray | None
    ) -> None:
        self.shift = None if scale is None else vectors.mean(axis=0)
        self.scale = scale
        self.vectors = vectors if scale is None else (vectors - self.shift) * scale
        self._kernel = kernel if isinstance(kernel, Kernel) else _create_kernel(kernel, metric, self.vectors)
        self.is_tunable = not isinstance(kernel, Kernel) and self._kernel.name not in ("linear", "power")
        self._is_exponential = self.is_tunable and self._kernel.distance is not None

    @cached_property
    def _distance_powers(self) -> np.ndarray:
        """The pairwise distances, raised to the kernel's exponent."""
        assert self._kernel.distance is not None
        self._kernel.distance.validate_width(self.vectors.shape[1])
        return Distances(self._kernel.distance, self.vectors)(self.vectors, self._kernel.exponent)

    @cached_property
    def _default_gamma(self) -> float:
        """The gamma at which the kernel is 1/e at the median distance (for RBF, about half of "scale")."""
        if not self._is_exponential:
            return 1 / (float(np.mean(np.sum(self.vectors**2, axis=1))) or 1.0)
        powers = self._distance_powers[:: max(1, len(self.vectors) // _MEDIAN_SAMPLE_ROWS)]
        nonzero_powers = powers[powers > 1e-12 * powers.max()]
        return 1 / float(np.median(nonzero_powers)) if len(nonzero_powers) else 1.0

    def get_kernel(self, gamma_factor: float) -> Kernel:
        if not self.is_tunable:
            return self._kernel
        return Kernel.from_json(self._kernel.to_json() | {"gamma": gamma_factor * self._default_gamma})

    def compute_gram(self, gamma_factor: float) -> np.ndarray:
        kernel = self.get_kernel(gamma_factor)
        if self._is_exponential:
            gram = np.multiply(self._distance_powers, -kernel.gamma, order="C")
            return np.exp(gram, out=gram)
        with np.errstate(over="ignore", invalid="ignore"):
            gram = np.ascontiguousarray(kernel(self.vectors, self.vectors))
        if not max(gram.max(), -gram.min()) < np.finfo(np.float32).max:  # LIBSVM caches them in float32
            raise InputError("the kernel's values overflow; scale the vectors, or lower gamma or the degree")
        return gram


def _create_kernel(name: str | None, metric: Distance, vectors: np.ndarray) -> Kernel:
    # exp(-gamma d) is positive definite for every supported distance; exp(-gamma d^2) need not be.
    name = {L2: "rbf", L1: "laplacian"}.get(metric, "exponential") if name is None else name
    if name in ("gaussian", "exponential", "power"):
        return Kernel(name, distance=metric)
    return Kernel(name, coef0=1.0 if name == "polynomial" else 0.0)
