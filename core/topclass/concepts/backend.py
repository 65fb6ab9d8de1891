"""The operations that concepts need from a collection."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Unpack

from topclass.data.rows import Id, Rows
from topclass.models.distances import Distance
from topclass.query.options import Options
from topclass.query.results import Result

type Records = Mapping[str, bytes]
type RecordChanges = Mapping[str, Mapping[str, bytes | None]]


@dataclass(frozen=True, kw_only=True)
class VectorSpace:
    """The settings of a collection that define its vectors."""

    metric: Distance
    width: int | None
    describer: str | None


class RowSource(Protocol):
    """The reads of an index, as coroutines."""

    async def find(self, ids: Iterable[Id]) -> Rows: ...

    async def page(self, after: str | None = None, n: int = 1000) -> Rows: ...

    async def top_k(self, model: Any, k: int = 100, **options: Unpack[Options]) -> Result: ...

    def export(self, model: Any, min_score: Any = 0.0, **options: Any) -> AsyncIterator[Result]: ...


class Backend(Protocol):
    """An embedded index or a Kafka collection."""

    @property
    def rows(self) -> RowSource: ...

    async def read_vector_space(self) -> VectorSpace: ...

    async def count_rows(self) -> int: ...

    async def read_concept_names(self) -> list[str]:
        """Return the names that have records, sorted."""

    async def read_records(self, name: str) -> Records:
        """Return the values of the concept `name` by key, in the order in which they were last written."""

    async def write_records(self, changes: RecordChanges) -> None:
        """Store values by concept name and key, durably and in order. None deletes a record."""

    async def move_records(self, old: str, new: str) -> None:
        """Move to the name `new` every record that `old` has at the moment when it loses its header."""

    async def run_blocking[T](self, function: Callable[[], T], /) -> T:
        """Return the result of `function`, without blocking an event loop."""
