"""Checks, before a generation is used, that its database holds every acknowledged write.

A lost table file or log record removes whole write batches. The checks read the state, and those pages and
segments that no table file's key range vouches for, so they take little time however large the store is.
"""

import numpy as np

from topclass.mifile.generation import HEADER_RECORD, read_state
from topclass.storage.database import PAGES, SEGMENTS, Database, create_corruption_error, encode_key
from topclass.storage.pages import VECTOR_RECORD, Pages

_READ_BATCH_SIZE = 32


def require_complete_database(database: Database, acknowledged_count: int) -> None:
    """Raise `CorruptionError` if `database` lacks any of its writes, of which `acknowledged_count` or more
    were acknowledged.
    """
    state = read_state(database)
    (next_header,) = database.find_values(SEGMENTS, [encode_key(state.segment_count, HEADER_RECORD)])
    if next_header or state.segment_count < acknowledged_count:
        raise create_corruption_error(
            database.path,
            f"it holds {state.segment_count:,} of at least "
            f"{max(acknowledged_count, state.segment_count + 1):,} writes",
        )
    if state.segment_count:
        page_count = state.row_count // Pages(database, state.width, 0, state.tail).rows_per_page
        _require_records(database, PAGES, VECTOR_RECORD, page_count)
        _require_records(database, SEGMENTS, HEADER_RECORD, state.segment_count)


def _require_records(database: Database, family: str, record_type: bytes, record_count: int) -> None:
    is_unconfirmed = np.full(record_count, True)
    for first, last in database.list_key_ranges(record_type):
        is_unconfirmed[first + 1 : last] = False
    keys = [encode_key(number, record_type) for number in np.flatnonzero(is_unconfirmed).tolist()]
    for start in range(0, len(keys), _READ_BATCH_SIZE):
        database.read_values(family, keys[start : start + _READ_BATCH_SIZE])
