import base64
import datetime
import io
import json

import msgspec
import numpy as np
import pytest
from hypothesis import given
from PIL import Image
from support.kafka_messages import draw_message, make_records, seeded_fuzzing

from topclass.describe import describe_files, get_describer, open_image
from topclass_streams import FieldMapping
from topclass_streams.ingestion.conversion import RecordConverter
from topclass_streams.messages.dead_letter import Rejection

VECTOR_BYTES = np.array([1, 2], "<f4").tobytes()
DESCRIBER = get_describer("colour-gabor")


def convert_record(value, key=b"k", **mapping):
    converter = RecordConverter(FieldMapping(**mapping), None if "vector_field" in mapping else DESCRIBER)
    value = json.dumps(value).encode() if isinstance(value, dict) else value
    (outcome,) = converter.convert_records(make_records((key, value)), {})
    return outcome


def decode_outcome(outcome):
    assert not isinstance(outcome, Rejection), outcome.error
    return outcome.key.decode(), msgspec.msgpack.decode(outcome.value)


def encode_image(image_format):
    buffer = io.BytesIO()
    pixels = np.random.default_rng(0).integers(0, 255, (300, 400, 3), np.uint8)
    Image.fromarray(pixels).save(buffer, image_format)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("value", "vector_field"),
    [
        ({"v": [1, 2.0]}, "v"),
        ({"a": {"b": [1, 2]}}, "a.b"),
        ({"a.b": [1, 2]}, "a.b"),
        ({"data": [{"embedding": [1, 2]}]}, "data.0.embedding"),
        ({"v": "[1, 2]"}, "v"),
        ({"v": base64.b64encode(VECTOR_BYTES).decode()}, "v"),
        (b'\xef\xbb\xbf {"v": [1, 2]}\n', "v"),
        (msgspec.msgpack.encode({"v": [1.0, 2.0]}), "v"),
        (msgspec.msgpack.encode({"v": VECTOR_BYTES}), "v"),
    ],
)
def test_vector_encodings_give_the_same_descriptor(value, vector_field):
    assert decode_outcome(convert_record(value, vector_field=vector_field)) == ("k", {"vector": VECTOR_BYTES})


def test_other_fields_become_flat_attributes():
    value = {
        "page": {"id": 7, "title": "x", "html": {"body": "<p>"}, "html_size": 3},
        "v": [1, 2],
        "tags": ["a", "b"],
        "seen": datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC),
        "hash": b"\x01",
        "thumbnail": "t.jpg",
        "describer": "clip",
    }
    outcome = convert_record(
        msgspec.msgpack.encode(value), id_field="page.id", vector_field="v", ignored_fields=["page.html"]
    )
    attributes = {
        "page.title": "x",
        "page.html_size": 3,
        "tags": ["a", "b"],
        "seen": "2026-01-02T00:00:00+00:00",
        "hash": "AQ==",
        "source_thumbnail": "t.jpg",
    }
    assert decode_outcome(outcome) == (
        "7",
        {"vector": VECTOR_BYTES, "attributes": attributes, "describer": "clip"},
    )


def test_record_cannot_supply_the_signature_of_a_local_file():
    outcome = convert_record({"v": [1, 2], "modified_us": 5}, b"/photos/a.jpg", vector_field="v")
    assert decode_outcome(outcome)[1]["attributes"] == {"source_modified_us": 5}


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "AVIF", "JPEG2000"])
def test_image_value_gets_the_vector_of_the_same_file_and_a_thumbnail(tmp_path, image_format):
    (tmp_path / "image").write_bytes(encode_image(image_format))
    ((rows, _),) = describe_files([tmp_path / "image"], DESCRIBER.name)
    _, descriptor = decode_outcome(convert_record((tmp_path / "image").read_bytes()))
    assert (descriptor["vector"], descriptor["describer"]) == (rows.vectors.tobytes(), DESCRIBER.name)
    assert descriptor["attributes"]["width_px"] == 400
    assert max(open_image(io.BytesIO(base64.b64decode(descriptor["attributes"]["thumbnail"]))).size) <= 256


def test_image_field_takes_bytes_and_every_spelling_of_base64():
    jpeg = encode_image("JPEG")
    _, expected = decode_outcome(convert_record(jpeg))
    for field_value in (
        jpeg,
        base64.encodebytes(jpeg).decode(),
        base64.urlsafe_b64encode(jpeg).decode().rstrip("="),
        "data:image/jpeg;base64," + base64.b64encode(jpeg).decode(),
    ):
        outcome = convert_record(msgspec.msgpack.encode({"jpeg": field_value}), image_field="jpeg")
        assert decode_outcome(outcome)[1] == expected


def test_image_beside_a_vector_gives_only_a_thumbnail():
    value = msgspec.msgpack.encode({"v": [1, 2], "jpeg": encode_image("JPEG")})
    _, descriptor = decode_outcome(convert_record(value, vector_field="v", image_field="jpeg"))
    assert descriptor["vector"] == VECTOR_BYTES and descriptor["attributes"]["thumbnail"]


@pytest.mark.parametrize(
    ("key", "value", "mapping", "expected_reason"),
    [
        (b"k", {"a": {"b": 1}}, {"vector_field": "v"}, "'v' is missing or null; check --vector-field (the"),
        (b"k", {"v": [1]}, {"vector_field": "v", "id_field": "url"}, "check --id-field"),
        (b"k", {"v": [1], "url": 1.5}, {"vector_field": "v", "id_field": "url"}, "'url' is a float"),
        (None, {"v": [1]}, {"vector_field": "v"}, "has no key"),
        (None, None, {"vector_field": "v", "id_field": "url"}, "has no key"),
        (b"\xff", {"v": [1]}, {"vector_field": "v"}, "not valid Unicode"),
        (b"k", {"v": [1, "a"]}, {"vector_field": "v"}, "not a vector"),
        (b"k", {"v": [1e300]}, {"vector_field": "v"}, "not a vector"),
        (b"k", {"v": [1], "n": 10**30}, {"vector_field": "v"}, "integer"),
        (b"k", b"[1, 2]", {"vector_field": "v"}, "the value is a list"),
        (b"k", b"", {"vector_field": "v"}, "cannot be read"),
        (b"k", b"\0\0\0\0\x07\x02", {"vector_field": "v"}, "schema id 7, but no registry is configured"),
        (b"k", {"v": [1]}, {}, "pass --vector-field or --image-field"),
        (b"k", {"jpeg": "http://127.0.0.1/a.jpg"}, {"image_field": "jpeg"}, "no URL is fetched"),
        (b"k", b"plain text", {}, "not an image in a known format"),
    ],
)
def test_unusable_record_is_rejected_with_its_reason(key, value, mapping, expected_reason):
    assert expected_reason in str(convert_record(value, key, **mapping).error)


@seeded_fuzzing
@given(draw_message())
def test_any_message_is_converted_or_rejected(message):
    for mapping in ({"vector_field": "vector"}, {"image_field": "vector", "id_field": "id"}):
        outcome = convert_record(message, **mapping)
        assert isinstance(outcome, Rejection) or decode_outcome(outcome)[1]["vector"]
