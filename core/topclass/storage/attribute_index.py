"""Indexes attributes by column, so that a filter compares arrays and reads no rows.

A segment stores one chunk for each attribute name. A column is loaded when a filter first names it, and is
then extended with newer segments. Large values, such as thumbnails, are stored only in the pages, from
which a filter on their attribute reads them in batches.
"""

import threading
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np
from cachetools import LRUCache

from topclass.data.rows import Attributes
from topclass.query.attribute_column import (
    Column,
    ColumnChunk,
    encode_chunk,
    encode_dictionary,
    has_value,
    match_attributes,
)
from topclass.query.filters import Condition
from topclass.storage.database import SEGMENTS, Database, Put, encode_key
from topclass.storage.pages import Pages

_RECORD_TYPE = b"a"
_MAX_CACHED_COLUMNS = 64
_MAX_INDEXED_SIZE = 2048  # characters of text, or bytes of a list


def create_column_puts(segment: int, first_row: int, attributes: Sequence[Attributes]) -> list[Put]:
    """Return the writes that index the `attributes` of a segment whose rows start at `first_row`."""
    if not any(attributes):
        return []
    rows = np.arange(first_row, first_row + len(attributes), dtype="<i4").repeat(list(map(len, attributes)))
    values = np.fromiter(chain.from_iterable(map(dict.values, attributes)), object, len(rows))
    codes, names = encode_dictionary(list(chain.from_iterable(attributes)))
    groups = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
    chunks = {
        name: encode_chunk(rows[indices], values[indices].tolist(), _MAX_INDEXED_SIZE)
        for name, indices in zip(names, groups, strict=True)
    }
    return [Put(SEGMENTS, encode_key(segment, _RECORD_TYPE), msgspec.msgpack.encode(chunks))]


def copy_column_puts(database: Database, segment: int) -> list[Put]:
    """Return the writes that `create_column_puts` produced for `segment` in `database`."""
    (stored,) = database.find_values(SEGMENTS, [encode_key(segment, _RECORD_TYPE)])
    return [Put(SEGMENTS, encode_key(segment, _RECORD_TYPE), stored)] if stored else []


class _StoredColumn(Column):
    """The attribute `name` in the first `segment_count` segments."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name
        self._segment_count = 0
        self._has_format_1_chunks = False

    def load_segments(self, database: Database, segment_count: int) -> None:
        for segment in range(self._segment_count, segment_count):
            for put in copy_column_puts(database, segment):
                if encoded := msgspec.msgpack.decode(put.value, type=dict[str, msgspec.Raw]).get(self._name):
                    chunk = msgspec.msgpack.decode(encoded, type=ColumnChunk)
                    self._has_format_1_chunks |= chunk.unindexed_rows is None
                    self.append_chunk(chunk)
            self._segment_count = segment + 1

    def load_unindexed_rows(self, pages: Pages, row_count: int) -> None:
        """Find the rows with a value, such as a dict, that chunks in format 1 omit without listing them."""
        if self._has_format_1_chunks:
            for rows, attributes in pages.iter_attributes(np.flatnonzero(~self.find_present_rows(row_count))):
                present_rows = rows.compress([has_value(values.get(self._name)) for values in attributes])
                self.append_chunk(ColumnChunk(b"", b"", b"", b"", [], present_rows.astype("<i4").tobytes()))
            self._has_format_1_chunks = False


class _CachedMatch(NamedTuple):
    cache_key: str
    mask: np.ndarray


class AttributeIndex:
    """Evaluates filters over one database, with an LRU cache of columns. It is thread-safe.

    The writer keeps `pages` current. Rows never change, so the newest pages serve every snapshot.
    """

    def __init__(self, pages: Pages) -> None:
        self.pages = pages
        self._columns: LRUCache[str, _StoredColumn] = LRUCache(_MAX_CACHED_COLUMNS)
        self._lock = threading.Lock()
        self._last_match = _CachedMatch("", np.empty(0, bool))

    def match_rows(
        self, conditions: Sequence[Condition], segment_count: int, alive: np.ndarray
    ) -> np.ndarray:
        """Return the mask of the `alive` rows that satisfy all `conditions`.

        `alive` is a boolean mask over the rows of the first `segment_count` segments.
        """
        if not conditions:
            return alive
        # Relevance feedback repeats one filter. The key is text, because as values True would equal 1.
        cache_key = f"{segment_count} {conditions}"
        last_match = self._last_match
        if cache_key == last_match.cache_key:
            return last_match.mask
        for condition in conditions:
            alive = self._match_condition(condition, segment_count, alive)
        self._last_match = _CachedMatch(cache_key, alive)
        return alive

    def has_attribute(self, name: str, segment_count: int, alive: np.ndarray) -> bool:
        """Return whether any `alive` row has a value for `name`. The arguments are as for `match_rows`."""
        with self._lock:
            column = self._load_column(name, segment_count)
            if column.has_any_row(alive):
                return True
            column.load_unindexed_rows(self.pages, len(alive))
            return column.has_any_row(alive)

    def _match_condition(
        self, condition: Condition, segment_count: int, candidates: np.ndarray
    ) -> np.ndarray:
        with self._lock:
            column = self._load_column(condition.name, segment_count)
            if condition.missing is not None:
                column.load_unindexed_rows(self.pages, len(candidates))
            mask = column.match_condition(condition, candidates)
            unindexed_rows = column.get_unindexed_rows()
        if condition.compares_values:
            unindexed_rows = unindexed_rows[unindexed_rows < len(candidates)]
            for rows, attributes in self.pages.iter_attributes(unindexed_rows[candidates[unindexed_rows]]):
                mask[rows] = match_attributes(attributes, [condition])
        return mask

    def _load_column(self, name: str, segment_count: int) -> _StoredColumn:
        if name not in self._columns:
            self._columns[name] = _StoredColumn(name)
        column = self._columns[name]
        column.load_segments(self.pages.database, segment_count)
        return column
