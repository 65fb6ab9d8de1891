"""Inverted lists for a model whose distance preprocesses vectors otherwise than the index's metric does.

The stored codes cannot express such a model: a cosine index has no lengths, and an L2 index's cells and
residuals are not those of the directions. The first such query encodes the rows again, in memory, at about
the cost of a full scan. Later ones encode only the rows that have arrived since. A generation keeps one such
set of lists.
"""

import threading
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np

from topclass.mifile.coarse_quantizer import CoarseQuantizer, compute_reference_count, compute_sample_size
from topclass.mifile.generation import Generation, Snapshot
from topclass.mifile.inverted_lists import InvertedLists
from topclass.mifile.residual_codec import EncodedRows
from topclass.models.distances import Distance
from topclass.search.candidates import Shard
from topclass.search.parameters import PARAMETERS


@dataclass
class _Entry:
    """A generation's secondary lists. `lock` is held while they are read or extended."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    transforms: tuple[object, ...] | None = None  # `Distance.nonlinear_transforms`
    lists: InvertedLists | None = None


_entries: WeakKeyDictionary[Generation, _Entry] = WeakKeyDictionary()


def convert_shard(shard: Shard, metric: Distance) -> Shard:
    """Return `shard` as it would be in an index of `metric`."""
    snapshot = shard.snapshot
    entry = _entries.setdefault(shard.generation, _Entry())
    with entry.lock:
        lists = entry.lists
        if lists is None or entry.transforms != metric.nonlinear_transforms:
            lists = InvertedLists.create_empty(_train_quantizer(snapshot, metric), snapshot.state.row_count)
        first_row = int(lists.sizes.sum())
        blocks = [
            lists.quantizer.encode_rows(metric.preprocess_vectors(vectors))
            for vectors in snapshot.pages.iter_blocks(np.arange(first_row, snapshot.state.row_count))
        ]
        if blocks:
            encoded = EncodedRows(*map(np.concatenate, zip(*blocks, strict=True)))
            lists = lists.append_rows(encoded, first_row)
        entry.lists = lists
        entry.transforms = metric.nonlinear_transforms
    # Another query may have added rows that are newer than this snapshot.
    allowed = np.pad(shard.allowed, (0, int(lists.sizes.sum()) - len(shard.allowed)))
    converted = replace(snapshot, metric=metric, inverted_lists=lists, posting_lists=None)
    return Shard(shard.generation, converted, allowed, shard.count)


def _train_quantizer(snapshot: Snapshot, metric: Distance) -> CoarseQuantizer:
    reference_count = max(
        1, round(PARAMETERS.secondary_reference_fraction * compute_reference_count(snapshot.count))
    )
    rng = np.random.default_rng(snapshot.count)
    sample_size = compute_sample_size(snapshot.count, reference_count)
    rows = np.sort(rng.choice(np.flatnonzero(snapshot.alive), sample_size, replace=False))
    sample = metric.preprocess_vectors(np.concatenate(list(snapshot.pages.iter_blocks(rows))))
    return CoarseQuantizer.fit(sample, reference_count, metric.compute_factors(sample.shape[1]), rng)
