"""Test standing queries."""

from support.kafka_messages import (
    make_records,
)

import topclass
from topclass_streams.metadata.model_registry import StandingQuery
from topclass_streams.worker.ingest.standing_queries import ActiveQuery, find_matches
from topclass_streams.worker.ingest.validation import validate_descriptors


def test_overflowing_score_does_not_affect_other_matches():
    model = topclass.Model(topclass.Kernel("polynomial", degree=30), [[1.0, 1.0]], [1.0])
    rows = [
        (b"old", b'{"vector": [1, 1]}'),
        (b"wild", b'{"vector": [1e15, 1e15]}'),
        (b"new", b'{"vector": [1, 1]}'),
    ]
    keys, _ = find_matches(
        validate_descriptors(make_records(*rows), 2), 2, 0, [ActiveQuery("m", StandingQuery(0.0, [1]), model)]
    )
    assert keys == [b"new"]
