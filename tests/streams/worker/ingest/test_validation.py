"""Test the relay's validation of descriptors."""

import json
import struct

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.kafka_messages import (
    draw_message,
    encode_segment,
    make_records,
    round_trip_changelog,
    seeded_fuzzing,
)

import topclass
from topclass import InputError
from topclass.data.validation import validate_rows
from topclass_streams import limits
from topclass_streams.kafka.batch_builder import build_batches
from topclass_streams.messages.request import parse_envelope, parse_operation
from topclass_streams.metadata.settings import Settings
from topclass_streams.worker.ingest.validation import infer_settings, validate_descriptors


@seeded_fuzzing
@given(
    st.lists(
        st.tuples(st.just(b"id") | st.none() | st.binary(max_size=4), st.none() | draw_message()), max_size=4
    )
)
def test_any_descriptor_is_rejected_or_becomes_a_valid_row(pairs):
    infer_settings(make_records(*pairs), Settings())
    validated = validate_descriptors(make_records(*pairs), 2)
    assert len(validated.ids) + len(validated.rejections) == len(pairs)
    rows = round_trip_changelog(validated, 2).rows
    assert validate_rows(rows.ids, rows.vectors, rows.attributes, 2).attributes == rows.attributes


@pytest.mark.parametrize(
    "message",
    [
        b'{"id": "q", "vector": [1, 2], "attributes": {"a": ' + b"[" * 100_000 + b"]" * 100_000 + b"}}",
        b"\x81\xa6vector" + b"\x91" * 100_000,
        b"\x81\xa6vector\xdd\xff\xff\xff\xff",
        b"\x81\xaaattributes\xdf\xff\xff\xff\xff",
        b'{"id": "q", "vector": [' + b"1," * limits.MAX_RECEIVED_BYTES + b"1]}",
    ],
    ids=["deep JSON", "deep MessagePack", "false length", "false size", "huge"],
)
def test_messages_beyond_the_limits_are_refused(message):
    assert len(validate_descriptors(make_records((b"a", message)), 2).rejections) == 1
    with pytest.raises(InputError):
        parse_envelope(message)
        parse_operation(message)


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        (None, b'{"vector": [1, 2]}', "is empty"),
        (b"\xffr0", b'{"vector": [1, 2]}', "not valid Unicode"),
        (b"x" * 3000, None, "over the limit"),
        (b"a", b"", "cannot be read"),
        (b"a", b'{"vector": [1, 2, 3]}', "has 3 values, but the width is 2"),
        (b"a", b'{"vector": [1, 1e300]}', "too large"),
        (b"a", b'{"vector": [1, 1e20]}', "within 1e+15"),
        (b"a", b'{"vector": [1, true]}', "Expected `float`"),
        (b"a", b'{"vector": [1, 2], "atributes": {}}', "unknown field"),
        (b"a", msgspec.msgpack.encode({"vector": struct.pack("<2f", 1, np.nan)}), "NaN"),
        (b"a", msgspec.msgpack.encode({"vector": [1, 2], "attributes": {"a": b"x"}}), "not JSON"),
    ],
)
def test_invalid_descriptor_is_rejected_alone_with_its_reason(key, value, reason):
    good = b'{"vector": [3, 4]}'
    validated = validate_descriptors(make_records((b"before", good), (key, value), ("é".encode(), good)), 2)
    assert validated.ids == ["before", "é"]
    assert [record.offset for record, _ in validated.rejections] == [1]
    assert reason in str(validated.rejections[0][1])


def test_row_outside_the_metrics_range_is_rejected():
    rows = [(b"%d" % value, json.dumps({"vector": [value] * 282}).encode()) for value in (9, 3)]
    assert validate_descriptors(make_records(*rows), 282, topclass.Distance.parse("cophir")).ids == ["3"]


def test_infer_settings_uses_the_first_valid_record():
    bad = (b"a", b'{"vector": []}'), (b"", b'{"vector": [1]}'), (b"b", b'{"vector": [1, 2, 1e20]}')
    settings, rejections = infer_settings(
        make_records(*bad, (b"c", None), (b"d", b'{"vector": [1, 2]}')), Settings(metric="l1")
    )
    assert (settings, len(rejections)) == (Settings(width=2, describer=""), 3)


@pytest.mark.parametrize("encode", [msgspec.json.encode, msgspec.msgpack.encode])
@pytest.mark.parametrize(("describer", "expected_ids"), [("clip", ["unnamed", "clip"]), ("", ["unnamed"])])
def test_descriptor_that_names_another_describer_is_rejected(encode, describer, expected_ids):
    records = make_records(
        (b"unnamed", encode({"vector": [1, 2], "describer": None})),
        (b"clip", encode({"vector": [1, 2], "describer": "clip"})),
        (b"dino", encode({"describer": "dino", "vector": [1, 2]})),
    )
    validated = validate_descriptors(records, 2, describer=describer)
    assert validated.ids == expected_ids
    assert "the record's describer is 'dino'" in str(validated.rejections[-1].error)
    assert infer_settings(records[1:], Settings())[0].describer == "clip"
    assert infer_settings(records[1:], Settings(describer="dino"))[0].describer == "dino"


def test_rejected_record_keeps_its_headers():
    batches = build_batches([b"a", b"b"], [b'{"vector": [1, 2]}', b"bad"], [[], [("trace", b"1")]])
    validated = validate_descriptors(encode_segment(batches).parse_records(), 2)
    assert validated.ids == ["a"]
    assert [(record.key, record.headers) for record, _ in validated.rejections] == [(b"b", [("trace", b"1")])]
