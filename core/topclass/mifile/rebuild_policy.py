"""Decides when a generation is rebuilt: after growth, drift, many deletions or many small writes.

Each trigger needs a number of changes proportional to the stored rows, so the amortised cost of
rebuilding is constant per row written.
"""

from topclass.mifile.generation import Snapshot

_MIN_ROWS = 1024  # fewer rows are all scored, whatever the quantizer
_GROWTH_FACTOR = 3
_DRIFT_FACTOR = 1.25  # applies to both the row count and the quantization error
_MIN_DRIFT_ROWS = 4 * _MIN_ROWS
_LIVE_ROWS_PER_DELETED_ROW = 3
_BASE_SEGMENT_LIMIT = 2000
_ROWS_PER_EXTRA_SEGMENT = 50
_MAX_GARBAGE_RATIO_FOR_REUSE = 0.25


def has_grown(snapshot: Snapshot) -> bool:
    """Return whether the live rows have grown by `_GROWTH_FACTOR` since the quantizer was trained."""
    return snapshot.count >= max(_GROWTH_FACTOR * snapshot.state.trained_row_count, _MIN_ROWS)


def _has_drifted(snapshot: Snapshot) -> bool:
    state = snapshot.state
    return (
        state.row_count >= max(_DRIFT_FACTOR * state.trained_row_count, _MIN_DRIFT_ROWS)
        and snapshot.inverted_lists.mean_squared_radius > _DRIFT_FACTOR * state.trained_squared_error
    )


def _compute_garbage_ratio(snapshot: Snapshot) -> float:
    """Return the greater of the deleted row count and the segment count, each relative to its limit."""
    deleted_count = snapshot.state.row_count - snapshot.count
    max_deleted = max(snapshot.count / _LIVE_ROWS_PER_DELETED_ROW, _MIN_ROWS)
    max_segments = _BASE_SEGMENT_LIMIT + snapshot.count / _ROWS_PER_EXTRA_SEGMENT
    return max(deleted_count / max_deleted, snapshot.state.segment_count / max_segments)


def can_reuse_pages(snapshot: Snapshot) -> bool:
    """Return whether there is so little garbage that the next generation can share the pages."""
    return _compute_garbage_ratio(snapshot) <= _MAX_GARBAGE_RATIO_FOR_REUSE


def needs_rebuild(snapshot: Snapshot) -> bool:
    """Return whether growth, garbage or drift has reached its threshold."""
    return has_grown(snapshot) or _compute_garbage_ratio(snapshot) > 1 or _has_drifted(snapshot)


def should_block_writes(snapshot: Snapshot) -> bool:
    """Return whether writes are so far ahead of the rebuild that they must wait for it."""
    return snapshot.state.row_count > (_GROWTH_FACTOR + 1) * max(snapshot.state.trained_row_count, _MIN_ROWS)


def should_train_before_write(snapshot: Snapshot | None, incoming_count: int) -> bool:
    """Return whether to train before writing `incoming_count` rows, so that they are encoded only once."""
    return incoming_count >= max(snapshot.count, _MIN_ROWS) if snapshot else incoming_count > 0
