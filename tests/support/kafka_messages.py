"""Generate Kafka messages and records without a broker."""

import struct

import msgspec
from hypothesis import settings
from hypothesis import strategies as st

import topclass
from topclass_streams.kafka.batch_builder import build_batches
from topclass_streams.kafka.partition_reader import FetchResult, LogPosition
from topclass_streams.kafka.record_batch import split_batches
from topclass_streams.shard.change_set import read_change_set
from topclass_streams.worker.ingest.relay import build_changelog_writes

seeded_fuzzing = settings(max_examples=200, deadline=None, derandomize=True, database=None)
FIELD_NAMES = [
    *("id", "op", "model", "k", "vector", "attributes", "ids", "n", "seed", "after", "where", "offset"),
    *("timeout_s", "body", "include", "exclude", "parts", "version", "kernel", "support_vectors"),
]
KEYWORDS = ["top_k", "nearest", "get", "find", "sample", "page", "count", "latest"]
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text(max_size=5)
    | st.binary(max_size=12) | st.sampled_from(KEYWORDS),
    lambda inner: st.lists(inner, max_size=3)
    | st.dictionaries(st.sampled_from(FIELD_NAMES), inner, max_size=3),
    max_leaves=6,
)  # fmt: skip
VALID_PAYLOADS = [
    {"vector": [1.0, 2.0], "attributes": {"a": 1}},
    {"id": "q", "model": "cat", "k": 5},
    {"id": "q", "op": "nearest", "vector": [1.0, 2.0]},
    {"id": 1, "op": "sample", "n": 3},
    {"id": 1, "op": "get", "ids": ["a"]},
    topclass.Model(topclass.Kernel("rbf"), [[1.0, 2.0]], [1.0]).to_json(),
]


@st.composite
def draw_message(draw):
    """Draw a valid message with some fields, and possibly some bytes, replaced."""
    payload = draw(st.sampled_from(VALID_PAYLOADS)) | draw(
        st.dictionaries(st.sampled_from(FIELD_NAMES), values, max_size=2)
    )
    message = draw(st.sampled_from([msgspec.json, msgspec.msgpack])).encode(payload)
    if draw(st.booleans()):
        position = draw(st.integers(0, len(message)))
        message = (
            message[:position] + draw(st.binary(max_size=4)) + message[position + draw(st.integers(0, 4)) :]
        )
    return message


def make_records(*pairs):
    return make_segment(*pairs).parse_records()


def encode_segment(batches):
    contents = bytearray()
    for batch in batches:
        contents += struct.pack(">q", sum(one.record_count for one in split_batches(bytes(contents))))
        contents += batch._build()[8:]
    return FetchResult(0, 0, 0, split_batches(bytes(contents))).to_segment()


def make_segment(*pairs):
    return encode_segment(build_batches(*zip(*pairs, strict=True)) if pairs else [])


def round_trip_changelog(validated, width):
    (write,) = build_changelog_writes(validated, [LogPosition(0)], 0, LogPosition(5))
    return read_change_set(encode_segment(write.batches), width)
