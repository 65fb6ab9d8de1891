"""Adapts an `Index` to the `Backend` of concepts."""

from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from topclass.concepts.backend import RecordChanges, Records, VectorSpace
from topclass.data.rows import Id, Rows
from topclass.query.results import Result
from topclass.storage.concept_store import ConceptStore

if TYPE_CHECKING:
    from topclass.index import Index


class IndexBackend:
    """Runs every call in the caller's thread. A subclass can override `run_blocking` to use another."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._store = ConceptStore(index.path)

    @property
    def rows(self) -> Self:
        return self

    async def run_blocking[T](self, function: Callable[[], T], /) -> T:
        return function()

    async def find(self, ids: Iterable[Id]) -> Rows:
        return await self.run_blocking(partial(self._index.find, ids))

    async def page(self, after: str | None = None, n: int = 1000) -> Rows:
        return await self.run_blocking(partial(self._index.page, after, n))

    async def top_k(self, model: Any, k: int = 100, **options: Any) -> Result:
        return await self.run_blocking(partial(self._index.top_k, model, k, **options))

    async def export(self, model: Any, min_score: Any = 0.0, **options: Any) -> AsyncIterator[Result]:
        pages = self._index.export(model, min_score, **options)
        while page := await self.run_blocking(lambda: next(pages, None)):
            yield page

    async def count_rows(self) -> int:
        return len(self._index)

    async def read_vector_space(self) -> VectorSpace:
        return VectorSpace(
            metric=self._index.metric, width=self._index.width, describer=self._index.describer
        )

    async def read_concept_names(self) -> list[str]:
        return await self.run_blocking(self._store.read_names)

    async def read_records(self, name: str) -> Records:
        return await self.run_blocking(partial(self._store.read_records, name))

    async def write_records(self, changes: RecordChanges) -> None:
        self.require_write_access()
        await self.run_blocking(partial(self._store.write_records, changes))

    async def move_records(self, old: str, new: str) -> None:
        self.require_write_access()
        await self.run_blocking(partial(self._store.move_records, old, new))

    def require_write_access(self) -> None:
        """Raise `StoreError` if the index is read-only."""
        self._index.store.require_writer()
