"""Defines the async protocol that the command line and the web page are written against."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Unpack

import numpy as np
from numpy.typing import ArrayLike

from topclass.concepts.catalog import ConceptCatalog
from topclass.concepts.concept import AsyncConcept
from topclass.concepts.state import ConceptSummary
from topclass.data.attribute_updates import AttributeUpdates
from topclass.data.rows import Id, Rows
from topclass.models.model import Model
from topclass.query.filters import FilterSummary
from topclass.query.options import Options
from topclass.query.results import Result


class Collection(Protocol):
    """An embedded index or a Kafka collection. Reads observe this object's earlier writes.

    Parameters and errors are those of the `topclass.Index` methods with the same names.
    """

    concepts: ConceptCatalog

    async def add(
        self,
        ids: Iterable[Id],
        vectors: ArrayLike,
        attributes: Iterable[Mapping[str, Any] | None] | None = None,
    ) -> None:
        """Insert rows, replacing any that have the same ids."""

    async def delete(self, ids: Iterable[Id]) -> object:
        """Delete the rows with these ids, ignoring ids that do not exist."""

    async def delete_where(self, where: Mapping[str, Any]) -> int:
        """Delete the rows that match the filter `where`, and return their number."""

    async def update_attributes(self, ids: Iterable[Id], attributes: AttributeUpdates) -> object:
        """Set some attributes of the rows that exist among `ids`. A value of None removes an attribute."""

    async def count_rows(self, where: Mapping[str, Any] | None = None) -> int:
        """Return the number of rows that match the filter `where`, or of all rows."""

    async def summarize_filter(self, where: Mapping[str, Any] | None) -> FilterSummary:
        """Return the number of rows that match `where`, and the attributes in it that no row has."""

    async def ensure_settings(self, describer: str, width: int) -> None:
        """Store these settings in an empty collection that lacks them; raise `InputError` on a conflict."""

    async def ensure_vector_columns(self, names: Sequence[str]) -> None:
        """Store `names` as the vector columns if there are none; raise `InputError` on a conflict."""

    async def settle(self) -> None:
        """Wait until this object's writes are searchable."""

    async def get(self, ids: Iterable[Id]) -> np.ndarray:
        """Return the vectors in the order of `ids`; raise `NotFoundError` for a missing id."""

    async def find(self, ids: Iterable[Id]) -> Rows:
        """Return the rows that exist, in the order of `ids`."""

    async def sample(self, n: int, seed: int | None = None) -> Rows:
        """Return up to `n` distinct random rows."""

    async def page(self, after: str | None = None, n: int = 1000) -> Rows:
        """Return up to `n` rows that follow the id `after` in (id hash, id) order."""

    async def top_k(self, model: Any, k: int = 100, **options: Unpack[Options]) -> Result:
        """Return the `k` best rows for a `Model`, a fitted scikit-learn estimator or a registered name."""

    async def nearest(self, vector: ArrayLike, k: int = 10, **options: Unpack[Options]) -> Result:
        """Return the `k` rows nearest to `vector`, with distances as scores."""

    async def search_text(self, text: str, k: int = 100, **options: Unpack[Options]) -> Result:
        """Return the `k` images that best match `text`, with cosine similarities as scores."""

    def export(self, model: Any, min_score: Any = 0.0, **options: Any) -> AsyncIterator[Result]:
        """Yield the exact ranking down to `min_score` (all rows for None), in pages of `limits.MAX_K`."""

    async def status(self) -> dict[str, Any]:
        """Return at least count, width (None until known), metric (as JSON), describer and vector_columns."""

    async def register(self, name: str, model: Any) -> None:
        """Store `model` under `name`, replacing any model with that name."""

    async def models(self) -> list[str]:
        """Return the names of the registered models."""

    async def model(self, name: str) -> Model:
        """Return the model registered as `name`; raise `NotFoundError` if there is none."""

    async def open_concept(self, name: str, *, create: bool = True) -> AsyncConcept:
        """Return the concept `name`."""

    async def list_concepts(self) -> list[ConceptSummary]:
        """Return the text and counts of every concept."""

    async def rename_concept(self, old: str, new: str) -> None:
        """Rename a concept."""

    async def delete_concept(self, name: str) -> None:
        """Delete a concept and its labels."""

    async def backup(
        self, directory: Path, on_progress: Callable[[int, int], None] | None = None, /
    ) -> object:
        """Write a consistent copy to `directory`. `on_progress` may be called with (completed, total)."""


async def add_rows(collection: Collection, rows: Rows) -> None:
    """Add `rows` to `collection`, omitting all-empty attributes, whose validation would dominate the time."""
    await collection.add(rows.ids, rows.vectors, rows.attributes if any(rows.attributes) else None)
