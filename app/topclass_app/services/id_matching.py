"""Matches the entries of an id list with the rows of a collection."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from urllib.parse import unquote, urlsplit

from topclass.describe import image_id
from topclass.errors import NotFoundError
from topclass.files.id_lists import IdEntry
from topclass_app.collection.protocol import Collection
from topclass_app.services.image_rows import is_valid_id
from topclass_app.services.sources import resolve_ids

_LOOKUP_BATCH_SIZE = 2000  # A lookup returns whole rows, so this bounds its memory.


@dataclass(frozen=True)
class IdMatches:
    """The `entries` of an id list, and for each its id in the collection or None."""

    entries: Sequence[IdEntry]
    entry_ids: list[str | None]

    @property
    def ids(self) -> list[str]:
        """The distinct ids that exist, in order."""
        return list(dict.fromkeys(filter(None, self.entry_ids)))

    @property
    def missing(self) -> list[str]:
        """The distinct names of the entries that match no row, in order."""
        pairs = zip(self.entries, self.entry_ids, strict=True)
        return list(dict.fromkeys(entry.name for entry, id_ in pairs if id_ is None))

    def require_any(self, source: str) -> None:
        """Raise `NotFoundError` if the list, which the message calls `source`, has entries but no match."""
        if self.entries and not any(self.entry_ids):
            raise NotFoundError(
                f"no id in {source} is in the collection (the first is {self.entries[0].name!r:.200}); "
                "give one id per line, or a table with a column named id"
            )


async def match_ids(
    collection: Collection, entries: Sequence[IdEntry], *, resolve_paths: bool = True
) -> IdMatches:
    """Find for each of `entries` the first of its spellings that is an id in `collection`.

    Args:
        collection: The collection to search.
        entries: The parsed id list.
        resolve_paths: Whether an image may be named by a path relative to the working directory.
    """
    entry_ids: list[str | None] = []
    for batch in batched(entries, _LOOKUP_BATCH_SIZE, strict=False):
        ids = await _find_first_ids(collection, [entry.spellings for entry in batch])
        path_spellings = [
            () if id_ else _get_path_ids(entry.name, resolve_paths)
            for entry, id_ in zip(batch, ids, strict=True)
        ]
        path_ids = await _find_first_ids(collection, path_spellings)
        entry_ids += [id_ or path_id for id_, path_id in zip(ids, path_ids, strict=True)]
    return IdMatches(entries, entry_ids)


async def resolve_names(collection: Collection | None, entries: Sequence[IdEntry]) -> list[str]:
    """Return for each of `entries` its id in `collection` or, if it has none, its name."""
    if collection is None:
        return [entry.name for entry in entries]
    matches = await match_ids(collection, entries)
    return [id_ or entry.name for entry, id_ in zip(entries, matches.entry_ids, strict=True)]


async def _find_first_ids(collection: Collection, candidates: Sequence[Sequence[str]]) -> list[str | None]:
    valid_ids = list({id_ for ids in candidates for id_ in ids if is_valid_id(id_)})
    existing_ids = set((await collection.find(valid_ids)).ids) if valid_ids else set()
    return [next((id_ for id_ in ids if id_ in existing_ids), None) for ids in candidates]


def _get_path_ids(name: str, resolve_paths: bool) -> tuple[str, ...]:
    if name.startswith("file:///"):
        return (unquote(urlsplit(name).path),)
    return (image_id(name),) if resolve_paths and not os.path.isabs(name) and "\0" not in name else ()


async def match_names(
    collection: Collection, names: Sequence[str], entries: Sequence[IdEntry]
) -> tuple[list[str], list[str]]:
    """Return the distinct ids that a command's ID arguments and --ids-from match, and the unmatched names.

    Raises:
        NotFoundError: There are `entries`, and none of them matches.
    """
    names = list(dict.fromkeys(names))
    ids_by_name = await resolve_ids(collection, names)
    matches = await match_ids(collection, entries)
    matches.require_any("--ids-from")
    missing_names = [name for name in names if name not in ids_by_name] + matches.missing
    return list(dict.fromkeys([*ids_by_name.values(), *matches.ids])), missing_names
