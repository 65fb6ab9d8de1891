"""Test how the topics' configuration is read."""

import math

from topclass_streams.metadata.topics import parse_tombstone_retention


def test_tombstone_retention_accepts_redpandas_values():
    assert parse_tombstone_retention({"delete.retention.ms": "5000"}) == 5
    assert parse_tombstone_retention({"delete.retention.ms": "-1"}) == math.inf
    assert parse_tombstone_retention({}) == 86_400
