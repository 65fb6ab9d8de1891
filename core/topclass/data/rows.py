"""Defines `Rows`, the batch type that writes accept and reads return."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from topclass.errors import NotFoundError

Id = str | int
Attributes = dict[str, Any]


@dataclass(frozen=True)
class Rows:
    """A batch of rows.

    Attributes:
        ids: The id of each row.
        vectors: A float32 matrix of shape (rows, width).
        attributes: One dict for each row.
    """

    ids: list[str]
    vectors: np.ndarray
    attributes: list[Attributes]

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def create_empty(cls, width: int | None) -> Rows:
        """Return a batch of zero rows with the given `width`."""
        return cls([], np.empty((0, width or 0), np.float32), [])

    @classmethod
    def concatenate(cls, batches: Sequence[Rows]) -> Rows:
        """Join one or more `batches` in order."""
        if len(batches) == 1:
            return batches[0]
        return cls(
            [id_ for batch in batches for id_ in batch.ids],
            np.concatenate([batch.vectors for batch in batches]),
            [attributes for batch in batches for attributes in batch.attributes],
        )

    def select_rows(self, indices: slice | list[int]) -> Rows:
        """Return the rows at `indices`."""
        if isinstance(indices, slice):
            return Rows(self.ids[indices], self.vectors[indices], self.attributes[indices])
        return Rows(
            [self.ids[i] for i in indices], self.vectors[indices], [self.attributes[i] for i in indices]
        )

    def deduplicate_ids(self) -> Rows:
        """Return the batch with only the last row of each id (last write wins)."""
        if len(set(self.ids)) == len(self.ids):
            return self
        return self.select_rows(sorted({id_: index for index, id_ in enumerate(self.ids)}.values()))

    def require_ids(self, ids: list[str]) -> Rows:
        """Return these rows, which are the result of looking up `ids`.

        Raises:
            NotFoundError: One of `ids` has no row.
        """
        if len(self.ids) < len(ids):
            existing_ids = set(self.ids)
            missing_id = next(id_ for id_ in ids if id_ not in existing_ids)
            raise NotFoundError(f"there is no row with the id {missing_id!r:.200}; check the id, or add it")
        return self
