"""Builds the next generation: trains its quantizer, then re-encodes or copies the rows.

With little garbage, the new generation shares the old one's pages and only re-encodes the rows. Otherwise
the live rows are copied. `rebuild_policy` decides when and which.
"""

import threading
from typing import NamedTuple

import numpy as np

from topclass.data.rows import Rows
from topclass.mifile.coarse_quantizer import CoarseQuantizer, compute_reference_count, compute_sample_size
from topclass.mifile.generation import NO_ID_HASHES, NO_ROWS, Generation, Snapshot
from topclass.mifile.outliers import compute_clipped_mean
from topclass.mifile.rebuild_policy import has_grown
from topclass.models.distances import Distance

_GROWTH_HEADROOM = 1.5  # a growing index gets enough references for this multiple of its rows
_ERROR_SAMPLE_SIZE = 8192  # rows used to measure the quantization error
_COPY_BATCH_BYTES = 2**22  # small, because RocksDB holds the GIL while it writes a batch


class RebuildCancelled(Exception):
    """The index is closing, or a write was interrupted."""


class TrainedQuantizer(NamedTuple):
    """The arguments of `Generation.set_quantizer`."""

    quantizer: CoarseQuantizer
    width: int
    trained_row_count: int
    trained_squared_error: float


def train_quantizer(source: Snapshot | None, incoming: np.ndarray, metric: Distance) -> TrainedQuantizer:
    """Train a quantizer on a sample of the live rows of `source` and the `incoming` vectors."""
    live_rows = np.flatnonzero(source.alive) if source else NO_ROWS
    row_count = len(live_rows) + len(incoming)
    reference_count = compute_reference_count(
        row_count, _GROWTH_HEADROOM if source and has_grown(source) else 1
    )
    rng = np.random.default_rng(row_count)
    sample_indices = np.sort(
        rng.choice(row_count, compute_sample_size(row_count, reference_count), replace=False)
    )
    blocks = (
        [*source.pages.iter_blocks(live_rows[sample_indices[sample_indices < len(live_rows)]])]
        if source
        else []
    )
    blocks.append(incoming[sample_indices[sample_indices >= len(live_rows)] - len(live_rows)])
    if not row_count:
        blocks.append(np.zeros((1, incoming.shape[1]), np.float32))
    sample = metric.preprocess_vectors(np.concatenate(blocks))
    quantizer = CoarseQuantizer.fit(sample, reference_count, metric.compute_factors(sample.shape[1]), rng)
    error_sample = sample[rng.permutation(len(sample))[:_ERROR_SAMPLE_SIZE]]
    squared_error = compute_clipped_mean(quantizer.encode_rows(error_sample).squared_norms)
    return TrainedQuantizer(quantizer, incoming.shape[1], row_count, squared_error)


class GenerationCopier:
    """Replicates into `target` a generation that may still be receiving writes."""

    def __init__(self, target: Generation, cancel_event: threading.Event) -> None:
        self._target = target
        self._cancel_event = cancel_event
        self._source_rows = np.empty(0, np.int32)  # the source row number of each target row
        self._alive = np.empty(0, bool)
        self._source_row_count = 0

    def reencode_checkpoint(self, source: Snapshot) -> None:
        """Re-encode the target's rows. The target must be a checkpoint of `source`."""
        for _ in self._target.reencode_segments(source.pages.database):
            self._raise_if_cancelled()
        self._source_row_count = source.state.row_count
        self._source_rows = np.arange(self._source_row_count, dtype=np.int32)
        self._alive = source.alive.copy()

    def copy_changes(self, source: Snapshot) -> None:
        """Apply to the target the deletions and additions in `source` since the previous call."""
        width = source.state.width
        deleted_rows = np.flatnonzero(self._alive & ~source.alive[self._source_rows])
        self._alive[deleted_rows] = False
        self._target.append_segment(Rows.create_empty(width), NO_ID_HASHES, deleted_rows)
        new_rows = (self._source_row_count + np.flatnonzero(source.alive[self._source_row_count :])).astype(
            np.int32
        )
        for row_numbers, rows in source.pages.iter_rows(new_rows, _COPY_BATCH_BYTES):
            self._raise_if_cancelled()
            self._target.append_segment(rows, source.id_hashes[row_numbers], NO_ROWS)
        self._source_rows = np.concatenate([self._source_rows, new_rows])
        self._alive = np.concatenate([self._alive, np.ones(len(new_rows), bool)])
        self._source_row_count = source.state.row_count

    def _raise_if_cancelled(self) -> None:
        if self._cancel_event.is_set():
            raise RebuildCancelled
