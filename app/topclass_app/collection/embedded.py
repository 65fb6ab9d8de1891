"""Adapts an embedded index to the async `Collection` protocol."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from topclass.concepts.catalog import ConceptCatalog, ConceptMethods
from topclass.concepts.index_backend import IndexBackend
from topclass.data.attribute_updates import AttributeUpdates
from topclass.data.rows import Id, Rows
from topclass.models.model import Model
from topclass.query.filters import FilterSummary
from topclass.query.options import Options
from topclass.query.results import Result

if TYPE_CHECKING:
    from topclass.index import Index


class _ThreadedBackend(IndexBackend):
    def __init__(self, index: Index, executor: ThreadPoolExecutor) -> None:
        super().__init__(index)
        self._executor = executor

    async def run_blocking[T](self, function: Callable[[], T], /) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, function)

    def require_write_access(self) -> None:
        """Labels have their own lock, so a command can store them while a server holds the index."""


class EmbeddedCollection(ConceptMethods):
    """A `Collection` that runs each call to `index` in a thread pool."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self._executor = ThreadPoolExecutor(thread_name_prefix="topclass")
        self.concepts = ConceptCatalog(_ThreadedBackend(index, self._executor))

    async def _run_in_thread[T](self, function: Callable[..., T], *arguments: Any, **options: Any) -> T:
        call = partial(function, *arguments, **options)
        return await asyncio.get_running_loop().run_in_executor(self._executor, call)

    async def add(
        self,
        ids: Iterable[Id],
        vectors: ArrayLike,
        attributes: Iterable[Mapping[str, Any] | None] | None = None,
    ) -> None:
        await self._run_in_thread(self.index.add, ids, vectors, attributes)

    async def delete(self, ids: Iterable[Id]) -> int:
        return await self._run_in_thread(self.index.delete, ids)

    async def delete_where(self, where: Mapping[str, Any]) -> int:
        return await self._run_in_thread(self.index.delete_where, where)

    async def update_attributes(self, ids: Iterable[Id], attributes: AttributeUpdates) -> int:
        return await self._run_in_thread(self.index.update_attributes, ids, attributes)

    async def count_rows(self, where: Mapping[str, Any] | None = None) -> int:
        return await self._run_in_thread(self.index.count_rows, where)

    async def summarize_filter(self, where: Mapping[str, Any] | None) -> FilterSummary:
        return await self._run_in_thread(self.index.summarize_filter, where)

    async def ensure_settings(self, describer: str, width: int) -> None:
        await self._run_in_thread(self.index.ensure_settings, describer, width)

    async def ensure_vector_columns(self, names: Sequence[str]) -> None:
        await self._run_in_thread(self.index.ensure_vector_columns, names)

    async def settle(self) -> None:
        """Return immediately, because writes to an index are searchable when they return."""

    async def get(self, ids: Iterable[Id]) -> np.ndarray:
        return await self._run_in_thread(self.index.get, ids)

    async def find(self, ids: Iterable[Id]) -> Rows:
        return await self._run_in_thread(self.index.find, ids)

    async def sample(self, n: int, seed: int | None = None) -> Rows:
        return await self._run_in_thread(self.index.sample, n, seed)

    async def page(self, after: str | None = None, n: int = 1000) -> Rows:
        return await self._run_in_thread(self.index.page, after, n)

    async def top_k(self, model: Any, k: int = 100, **options: Unpack[Options]) -> Result:
        return await self._run_in_thread(self.index.top_k, model, k, **options)

    async def nearest(self, vector: ArrayLike, k: int = 10, **options: Unpack[Options]) -> Result:
        return await self._run_in_thread(self.index.nearest, vector, k, **options)

    async def search_text(self, text: str, k: int = 100, **options: Unpack[Options]) -> Result:
        return await self._run_in_thread(self.index.search_text, text, k, **options)

    async def export(
        self, model: Any, min_score: float | None = 0.0, **options: Any
    ) -> AsyncIterator[Result]:
        pages = self.index.export(model, min_score, **options)
        while page := await self._run_in_thread(next, pages, None):
            yield page

    async def status(self) -> dict[str, Any]:
        return await self._run_in_thread(self.index.status)

    async def register(self, name: str, model: Any) -> None:
        await self._run_in_thread(self.index.register, name, model)

    async def models(self) -> list[str]:
        return await self._run_in_thread(self.index.models)

    async def model(self, name: str) -> Model:
        return await self._run_in_thread(self.index.model, name)

    async def backup(self, directory: Path, on_progress: Callable[[int, int], None] | None = None) -> None:
        await self._run_in_thread(self.index.backup, directory)

    def close(self, *, wait: bool = True) -> None:
        """Close the index. If `wait` is False, a pending rebuild is left to the next writer."""
        # A cancelled call keeps running in its thread, so the index must stay open until it returns.
        self._executor.shutdown(cancel_futures=True)
        self.index.close(wait=wait)
