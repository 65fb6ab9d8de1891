"""Extracts the readable live rows from a damaged generation."""

import itertools
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import numpy as np

from topclass.data.rows import Rows
from topclass.errors import StoreError
from topclass.mifile.generation import HEADER_RECORD, SegmentHeader, State, read_state
from topclass.storage.damaged_database import DamagedDatabase
from topclass.storage.database import SEGMENTS, encode_key
from topclass.storage.pages import Pages, Tail
from topclass.storage.watermark import read_watermark


class RowSalvager:
    """Reads the rows of `database`. `width` is used if its state is lost.

    Attributes:
        lost_write_count: The writes whose header is lost. Rows that they deleted may reappear, and rows that
            they added may be missing from `lost_row_count`.
        lost_row_count: The live rows that `iter_rows` could not read.
    """

    def __init__(self, database: DamagedDatabase, width: int | None) -> None:
        self.lost_write_count = 0
        self.lost_row_count = 0
        self._database = database
        self._state = State()
        for view in database.views:
            with suppress(StoreError):
                self._state = max(self._state, read_state(view), key=lambda state: state.segment_count)
        self._width = self._state.width or width or 0
        headers = list(self._iter_headers())
        self._row_count = max(self._state.row_count, sum(len(header.id_hashes) // 8 for header in headers))
        self._deleted_rows = np.sort(
            np.frombuffer(b"".join(header.deleted_rows for header in headers), "<i4")
        )

    def _iter_headers(self) -> Iterator[SegmentHeader]:
        segment_count = self._state.segment_count
        with suppress(StoreError):
            segment_count = max(segment_count, read_watermark(self._database.path))
        for segment in itertools.count():
            try:
                (header,) = self._database.read_values(SEGMENTS, [encode_key(segment, HEADER_RECORD)])
            except StoreError:
                if segment >= segment_count:
                    return
                self.lost_write_count += 1
            else:
                yield msgspec.msgpack.decode(header, type=SegmentHeader)

    def iter_rows(self) -> Iterator[Rows]:
        """Yield the readable rows of each page, oldest first."""
        if not self._width:
            self.lost_row_count = self._row_count - len(self._deleted_rows)
            return
        full_pages = Pages(self._database, self._width, 2**62, Tail())
        page_size = full_pages.rows_per_page
        tail_start = self._state.row_count - len(self._state.tail.ids)
        for start in itertools.count(0, page_size):
            try:
                yield full_pages.read_rows(self._list_live_rows(start, start + page_size), attributes=True)
            except StoreError:
                readable_stop = start
                if start == tail_start:
                    readable_stop = self._state.row_count
                    tail_page = Pages(self._database, self._width, readable_stop, self._state.tail)
                    yield tail_page.read_rows(self._list_live_rows(start, readable_stop), attributes=True)
                stop = min(start + page_size, self._row_count)
                self.lost_row_count += len(self._list_live_rows(readable_stop, stop))
                if stop == self._row_count:
                    return

    def _list_live_rows(self, start: int, stop: int) -> np.ndarray:
        first, last = self._deleted_rows.searchsorted(np.array([start, stop], np.int32))
        return np.setdiff1d(np.arange(start, stop), self._deleted_rows[first:last], assume_unique=True)
