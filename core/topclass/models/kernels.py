"""Defines `Kernel`: a scalar function of a distance or of a dot product."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from topclass.data.validation import validate_number, validate_vectors
from topclass.errors import ModelError
from topclass.models.distances import L1, L2, Distance

_PARAMETER_NAMES = {
    "rbf": ("gamma",),
    "laplacian": ("gamma",),
    "gaussian": ("gamma", "distance"),
    "exponential": ("gamma", "distance"),
    "power": ("beta", "distance"),
    "linear": (),
    "polynomial": ("gamma", "coef0", "degree"),
    "sigmoid": ("gamma", "coef0"),
}
KERNELS = tuple(_PARAMETER_NAMES)
_MAX_EXPONENT = 32


@dataclass(frozen=True, init=False)
class Kernel:
    """An immutable kernel function of the distance d or the dot product p of two vectors.

    Args:
        name: gaussian is exp(-gamma d^2), and rbf is the same over L2; exponential is exp(-gamma d), and
            laplacian is the same over L1; power is -d^beta; linear is p; polynomial is (gamma p +
            coef0)^degree; sigmoid is tanh(gamma p + coef0).
        gamma: The scale factor, at least 0.
        coef0: The constant term of polynomial and sigmoid.
        degree: The exponent of polynomial, from 0 to 32.
        beta: The exponent of power, above 0 and at most 32.
        distance: The distance of gaussian, exponential or power. The default is L2.

    Raises:
        InputError: The name or a parameter is invalid.
    """

    name: str
    gamma: float
    coef0: float
    degree: int
    beta: float
    distance: Distance | None

    def __init__(
        self,
        name: str = "rbf",
        gamma: float = 1.0,
        *,
        coef0: float = 0.0,
        degree: int = 3,
        beta: float = 1.0,
        distance: str | dict[str, Any] | Distance | None = None,
    ) -> None:
        parameter_names = _get_parameter_names(name)
        resolved_distance = {"rbf": L2, "laplacian": L1}.get(name)
        if "distance" in parameter_names:
            resolved_distance = L2 if distance is None else Distance.parse(distance)
        elif distance is not None and Distance.parse(distance) != resolved_distance:
            raise ModelError(f"the {name} kernel takes no distance; use gaussian, exponential or power")
        if validate_number("gamma", gamma) < 0 or not 0 < validate_number("beta", beta) <= _MAX_EXPONENT:
            raise ModelError(f"gamma is {gamma}, beta {beta}; use gamma >= 0 and 0 < beta <= {_MAX_EXPONENT}")
        if validate_number("degree", degree) not in range(_MAX_EXPONENT + 1):
            raise ModelError(f"degree is {degree}; use a whole number from 0 to {_MAX_EXPONENT}")
        self.__dict__.update(
            name=name,
            gamma=float(gamma),
            coef0=validate_number("coef0", coef0),
            degree=int(degree),
            beta=float(beta),
            distance=resolved_distance,
        )

    @classmethod
    def from_json(cls, payload: dict[str, Any]) -> Kernel:
        """Return the kernel that `to_json` encoded as `payload`, or raise `InputError`."""
        parameter_names = _get_parameter_names(payload.get("name"))
        if unknown := payload.keys() - {"name", *parameter_names}:
            raise ModelError(
                f"the {payload['name']} kernel has no {unknown.pop()!r:.80}; it takes {list(parameter_names)}"
            )
        return cls(**payload)

    def to_json(self) -> dict[str, Any]:
        """Return the name and the parameters that this kernel uses."""
        payload = {name: getattr(self, name) for name in ("name", *_PARAMETER_NAMES[self.name])}
        if "distance" in payload:
            payload["distance"] = payload["distance"].to_json()
        return payload

    @property
    def exponent(self) -> float:
        """The power to which the distance is raised."""
        return {"rbf": 2.0, "gaussian": 2.0, "power": self.beta}.get(self.name, 1.0)

    def bind_rows(self, rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from float64 vectors to their kernel matrix with `rows`, of shape (rows,
        vectors).
        """
        from topclass.models.pairwise import Distances, Products

        if self.distance is None:
            products = Products(rows)
            return lambda columns: self._transform_products(products(columns))
        self.distance.validate_width(rows.shape[1])
        distances = Distances(self.distance, rows)
        return lambda columns: self._transform_distances(distances(columns, self.exponent))

    def create_scorer(
        self, rows: np.ndarray, coefficients: np.ndarray, bias: np.ndarray
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from float64 vectors to their scores.

        A score is the minimum over hyperplanes of `coefficients @ K(rows, vector) + bias`.
        """
        from topclass.models.pairwise import compute_exponential_sums, compute_min_sums

        if self.name in ("rbf", "laplacian"):
            return partial(compute_exponential_sums, self.name == "rbf", self.gamma, rows, coefficients, bias)
        compute_values = self.bind_rows(rows.astype(np.float64, copy=False))
        return lambda columns: compute_min_sums(coefficients, compute_values(columns), bias)

    def __call__(self, left: ArrayLike, right: ArrayLike) -> np.ndarray:
        """Return the float64 Gram matrix between the rows of `left` and of `right`."""
        columns = validate_vectors(right, dtype=np.float64)
        return self.bind_rows(validate_vectors(left, columns.shape[1], np.float64))(columns)

    def _transform_products(self, products: np.ndarray) -> np.ndarray:
        if self.name == "linear":
            return products
        products = self.gamma * products + self.coef0
        if self.name == "sigmoid":
            return np.tanh(products)
        powers = np.ones_like(products)
        for _ in range(self.degree):  # np.power is slow without AVX-512
            powers *= products
        return powers

    def _transform_distances(self, powers: np.ndarray) -> np.ndarray:
        if self.name == "power":
            return -powers
        powers *= -self.gamma
        return np.exp(powers, out=powers)


def _get_parameter_names(name: object) -> tuple[str, ...]:
    if not isinstance(name, str) or name not in _PARAMETER_NAMES:
        raise ModelError(f"there is no kernel {name!r:.80}; choose from {', '.join(KERNELS)}")
    return _PARAMETER_NAMES[name]
