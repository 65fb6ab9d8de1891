"""Test the reduction of changelog records."""

import numpy as np
import pytest
from aiokafka.errors import CorruptRecordException
from support.kafka_messages import (
    make_records,
    make_segment,
    round_trip_changelog,
)

from topclass.data.validation import validate_rows
from topclass_streams.messages.changelog import make_partition_id_key
from topclass_streams.messages.descriptor import encode_descriptors
from topclass_streams.shard.change_set import read_change_set
from topclass_streams.worker.ingest.validation import validate_descriptors


def test_change_set_keeps_the_last_write_of_each_id():
    rows = validate_rows(["a", "b", "a", "c"], np.arange(8).reshape(4, 2), [{}, {"n": [1, None]}, {}, {}])
    validated = validate_descriptors(
        make_records(*zip(map(str.encode, rows.ids), encode_descriptors(rows), strict=True), (b"c", None)), 2
    )
    assert not read_change_set(make_segment((make_partition_id_key(), b"")), 2).rows
    changes = round_trip_changelog(validated, 2)
    assert (changes.rows.ids, changes.deleted_ids, changes.source_offsets) == (["a", "b"], ["c"], {"0": 5})
    assert changes.rows.vectors.tolist() == [[4, 5], [2, 3]]
    assert changes.rows.attributes == [{}, {"n": [1, None]}]


def test_change_set_raises_on_entry_shorter_than_its_vector():
    with pytest.raises(CorruptRecordException):
        read_change_set(make_segment((b"a", bytes(7)), (b"b", bytes(8))), 2)
