"""Defines `Distance`: a weighted sum of L1, L2 and cosine distances over slices of a vector.

It is computed in two stages. `preprocess_vectors` applies the nonlinear steps: decoding, and normalising
cosine slices. `compute_factors` folds all weights into one multiplier per feature. What remains is a plain
sum of L1, L2 and squared L2 distances, which is all that the search handles.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from topclass import limits, mpeg7
from topclass.data.validation import validate_vectors
from topclass.errors import InputError


class Part(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One term of a `Distance`: `weight` times a distance over `vector[start:stop]`.

    `feature_weights` multiply each |difference| in L1, and each squared difference in L2.
    """

    kind: Literal["l1", "l2", "cosine"]
    start: int = 0
    stop: int | None = None
    weight: float = 1.0
    feature_weights: tuple[float, ...] | None = None

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)


class _DistanceSchema(msgspec.Struct, forbid_unknown_fields=True):
    parts: tuple[Part, ...]
    decoder: Literal["mpeg7"] | None = None


@dataclass(frozen=True)
class Distance:
    """A weighted sum of distances over disjoint slices. Invalid parts raise `InputError`.

    Attributes:
        parts: The terms of the sum, sorted by `start`.
        decoder: "mpeg7" to expand MPEG-7 edge codes before slicing, or None.
    """

    parts: tuple[Part, ...]
    decoder: Literal["mpeg7"] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(sorted(self.parts, key=lambda part: part.start)))
        limits.require_at_most("the count of parts", len(self.parts), limits.MAX_DISTANCE_PARTS, "merge some")
        if not self.parts:
            raise InputError("a distance has no parts; give it at least one")
        for part in self.parts:
            if part.kind not in ("l1", "l2", "cosine"):
                raise InputError(f"{part} has an unknown kind; use l1, l2 or cosine")
            if not 0 <= part.start < (limits.MAX_WIDTH if part.stop is None else part.stop):
                raise InputError(f"{part} covers no features; make 0 <= start < stop")
            weights = (part.weight, *(part.feature_weights or ()))
            if not all(0 <= weight <= limits.MAX_MAGNITUDE for weight in weights):
                raise InputError("a distance has a negative or infinite weight; use finite weights from 0 up")
            if part.kind == "cosine" and part.feature_weights is not None:
                raise InputError("a cosine part takes no feature weights; scale the vectors instead")
        if any(left.stop is None or left.stop > right.start for left, right in pairwise(self.parts)):
            raise InputError("two parts of a distance overlap; give each its own slice")

    @classmethod
    def parse(cls, specification: str | dict[str, Any] | Distance) -> Distance:
        """Return the distance for a name (l2, l1, cosine, cophir) or a JSON form `{"parts": [...]}`.

        Raises:
            InputError: `specification` is not a valid distance.
        """
        if isinstance(specification, Distance):
            return specification
        if isinstance(specification, str) and specification.lower() in _NAMED_DISTANCES:
            specification = _NAMED_DISTANCES[specification.lower()]
        try:
            parsed = msgspec.convert(specification, _DistanceSchema)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise InputError(
                f"{specification!r:.80} is not a distance ({error}); "
                f'use {", ".join(_NAMED_DISTANCES)} or {{"parts": [...]}}'
            ) from None
        return cls(parsed.parts, parsed.decoder)

    def to_json(self) -> str | dict[str, Any]:
        """Return the distance's name if it has one, or else its JSON form."""
        for name in _NAMED_DISTANCES:
            if self == Distance.parse(name):
                return name
        return msgspec.json.decode(msgspec.json.encode(_DistanceSchema(self.parts, self.decoder)))

    def __str__(self) -> str:
        specification = self.to_json()
        return (
            specification if isinstance(specification, str) else msgspec.json.encode(specification).decode()
        )

    @cached_property
    def nonlinear_transforms(self) -> tuple[object, ...]:
        """A key that is equal for distances with the same preprocessing, and empty if there is none."""
        cosine_slices = tuple((part.start, part.stop) for part in self.parts if part.kind == "cosine")
        return (self.decoder, *cosine_slices) if self.decoder else cosine_slices

    def validate_width(self, width: int) -> None:
        """Raise `InputError` unless the distance applies to vectors of `width` values."""
        if self.decoder and width != mpeg7.WIDTH:
            raise InputError(f"MPEG-7 rows have {mpeg7.WIDTH} values, not {width}; choose another metric")
        width = mpeg7.DECODED_WIDTH if self.decoder else width
        for part in self.parts:
            stop = part.stop or width
            if not part.start < stop <= width:
                raise InputError(
                    f"the distance reads [{part.start}:{part.stop}] of {width} values; fix the slice"
                )
            if part.feature_weights is not None and len(part.feature_weights) != stop - part.start:
                raise InputError(f"the slice [{part.start}:{stop}] needs one feature weight for each value")

    def validate_values(self, vectors: np.ndarray) -> None:
        """Raise `InputError` if the decoder would misread `vectors`."""
        if self.decoder and len(vectors):
            self.validate_width(vectors.shape[1])
            mpeg7.validate_edge_codes(vectors)

    def preprocess_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Return `vectors` decoded and with cosine slices normalised. The input is not modified."""
        if self.nonlinear_transforms:
            vectors = mpeg7.decode_rows(vectors) if self.decoder else vectors.copy()
        for part in self.parts:
            if part.kind == "cosine":
                columns = vectors[:, part.span]
                norms = np.sqrt(np.einsum("ij,ij->i", columns, columns, dtype=np.float64))[:, None]
                np.divide(columns, norms, out=columns, where=norms > 0)
        return vectors

    def compute_factors(self, preprocessed_width: int) -> np.ndarray:
        """Return the float64 multiplier of each preprocessed feature, which is 0 outside every part."""
        factors = np.zeros(preprocessed_width)
        for part in self.parts:
            weights = np.asarray(part.feature_weights or 1.0)
            if part.kind == "cosine":  # between unit vectors, 1 - cos is half the squared distance
                factors[part.span] = np.sqrt(part.weight / 2)
            else:
                factors[part.span] = part.weight * (weights if part.kind == "l1" else np.sqrt(weights))
        return factors

    def __call__(self, left: ArrayLike, right: ArrayLike) -> np.ndarray:
        """Return the float64 matrix of distances from each row of `left` to each row of `right`."""
        from topclass.models.pairwise import Distances

        columns = validate_vectors(right, dtype=np.float64)
        self.validate_width(columns.shape[1])
        return Distances(self, validate_vectors(left, columns.shape[1], np.float64))(columns)


_NAMED_DISTANCES: dict[str, dict[str, Any]] = {
    **{kind: {"parts": [{"kind": kind}]} for kind in ("l2", "l1", "cosine")},
    "cophir": mpeg7.cophir(),
}
L2 = Distance.parse("l2")
L1 = Distance.parse("l1")
COSINE = Distance.parse("cosine")
