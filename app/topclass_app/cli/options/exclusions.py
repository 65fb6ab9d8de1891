"""Resolves --exclude-from against the collection that a search command opens."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from topclass.files.id_lists import IdEntry
from topclass_app.cli.options.connection import Connector
from topclass_app.collection.protocol import Collection
from topclass_app.services.id_matching import match_ids


@dataclass(frozen=True)
class ExcludingConnector(Connector):
    """Adds the ids that `entries` match to the exclusions of `query` when the collection is opened."""

    entries: Sequence[IdEntry]
    query: dict[str, Any]

    @asynccontextmanager
    async def open_collection(self, location: str, **options: Any) -> AsyncIterator[Collection]:
        async with super().open_collection(location, **options) as collection:
            if self.query.get("allow_partial"):  # A lookup would fail on the shards that may be missing.
                ids = [id_ for entry in self.entries for id_ in entry.spellings]
            else:
                matches = await match_ids(collection, self.entries)
                matches.require_any("--exclude-from")
                ids = matches.ids
            self.query["exclude"] = [*self.query.get("exclude", ()), *ids]
            yield collection
