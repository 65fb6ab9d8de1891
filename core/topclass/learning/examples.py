"""Holds the training examples, and derives their error weights and cross-validation folds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from topclass import limits
from topclass.data.validation import collect_items
from topclass.models.distances import Distance

POSITIVE = 0
NEGATIVE = 1
SAMPLED = 2
_BASE_SAMPLE_WEIGHT = 0.05
_OVERLAP_SAMPLE_WEIGHT = 0.6
MIN_SAMPLE_SIZE = 300  # a smaller sample is an entire collection, of which half may be positive
_OUTLIER_FRACTION = 0.1  # of positives may have a sampled nearest neighbour without counting as overlap
_MAX_PROBES = 128
_LIMIT_QUANTITY = "the count of examples"
_LIMIT_REMEDY = "train on a sample of them"


@dataclass(frozen=True)
class Examples:
    """Vectors with one role each. A `SAMPLED` row is a random row, treated as a weak negative."""

    vectors: np.ndarray
    roles: np.ndarray

    def __post_init__(self) -> None:
        validate_example_count(len(self.roles))

    @property
    def signs(self) -> np.ndarray:
        return np.where(self.roles == POSITIVE, 1.0, -1.0)

    def measure_overlap(self, metric: Distance) -> float:
        """Return the fraction of positives whose nearest neighbour is sampled, minus `_OUTLIER_FRACTION`.

        Independently collected positives are scattered among the sampled rows, so their overlap is high.
        Positives labelled from search results form a dense cluster, so theirs is 0. Without a sample it is
        1.
        """
        if not (self.roles == SAMPLED).any():
            return 1.0
        probe_indices = np.flatnonzero(self.roles == POSITIVE)
        probe_indices = probe_indices[:: -(-len(probe_indices) // _MAX_PROBES)]
        distances = metric(self.vectors[probe_indices], self.vectors)
        distances[np.arange(len(probe_indices)), probe_indices] = np.inf
        return max(0.0, float(np.mean(self.roles[distances.argmin(axis=1)] == SAMPLED)) - _OUTLIER_FRACTION)

    def compute_weights(self, overlap: float) -> np.ndarray:
        """Return the cost of an error on each row, as a multiple of C.

        At zero `overlap` the sample contains the rest of the positive class and would restrict the model
        to the labelled cluster, so its total weight is then less than that of one labelled example.
        """
        positive_count, _, sampled_count = np.bincount(self.roles, minlength=3).tolist()
        total_sample_weight = (
            _BASE_SAMPLE_WEIGHT * positive_count**0.5 + _OVERLAP_SAMPLE_WEIGHT * overlap * positive_count
        )
        return np.where(
            self.roles == SAMPLED, min(1.0, total_sample_weight / max(sampled_count, MIN_SAMPLE_SIZE)), 1.0
        )

    def subsample_rows(self, max_rows: int, seed: int) -> Examples:
        """Return a stratified subsample of about `max_rows` rows, in which rare roles are kept whole."""
        if len(self.roles) <= max_rows:
            return self
        rng = np.random.default_rng(seed)
        indices: list[int] = []
        for role in np.unique(self.roles):
            role_indices = rng.permutation(np.flatnonzero(self.roles == role))
            indices.extend(
                role_indices[: max(max_rows // 10, len(role_indices) * max_rows // len(self.roles))]
            )
        return Examples(self.vectors[indices], self.roles[indices])

    def create_folds(self, max_folds: int, seed: int) -> list[np.ndarray]:
        """Return stratified masks of held-out rows, or an empty list if a class has only one row."""
        positive_count = int((self.roles == POSITIVE).sum())
        fold_count = min(max_folds, positive_count, len(self.roles) - positive_count)
        order = np.lexsort((np.random.default_rng(seed).random(len(self.roles)), self.roles))
        return (
            [np.argsort(order) % fold_count == fold for fold in range(fold_count)] if fold_count > 1 else []
        )


def validate_example_count(count: int) -> None:
    """Raise LimitError if `count` exceeds `limits.MAX_EXAMPLES`."""
    limits.require_at_most(_LIMIT_QUANTITY, count, limits.MAX_EXAMPLES, _LIMIT_REMEDY)


def collect_examples(examples: Iterable[Any]) -> list[Any]:
    """Return `examples` as a list, or raise LimitError as soon as they exceed `limits.MAX_EXAMPLES`."""
    return collect_items(_LIMIT_QUANTITY, examples, limits.MAX_EXAMPLES, _LIMIT_REMEDY)
