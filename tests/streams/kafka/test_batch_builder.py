"""Test the encoding of batches."""

import numpy as np

from topclass_streams import limits
from topclass_streams.kafka.batch_builder import build_batches
from topclass_streams.kafka.partition_reader import FetchResult
from topclass_streams.kafka.record_batch import split_batches


def test_batches_fit_the_default_size_limit_and_round_trip():
    values = [bytes(size) for size in np.random.default_rng(0).integers(0, 300_000, 30)] + [None]
    batches = [bytes(batch._build()) for batch in build_batches([b"key"] * len(values), values)]
    assert max(map(len, batches)) <= limits.MAX_SENT_BYTES + 100
    assert [
        r.value for batch in batches for r in FetchResult(0, 0, 0, split_batches(batch)).parse_records()
    ] == values
