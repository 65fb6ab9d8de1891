"""Compare the compiled JSON vector parser with msgspec."""

import json
from decimal import Decimal
from types import SimpleNamespace

import numpy as np

from topclass import InputError
from topclass.data.validation import validate_vectors
from topclass_streams.messages.descriptor import decode_descriptor, encode_entry
from topclass_streams.messages.json_vectors import parse_json_vectors
from topclass_streams.worker.ingest.validation import validate_descriptors


def decode_with_msgspec(value, width):
    try:
        entry = b"" if value is None else encode_entry(decode_descriptor(value, width))
        validate_vectors(np.frombuffer(entry[: 4 * width], "<f4"))
    except InputError as error:
        return str(error)
    return entry


def assert_matches_msgspec(values, width):
    records = [SimpleNamespace(offset=n, key=b"%d" % n, value=value) for n, value in enumerate(values)]
    validated = validate_descriptors(records, width)
    actual = {
        record.offset: entry or b""
        for record, entry in zip(validated.records, validated.entries, strict=True)
    }
    actual |= {record.offset: str(error) for record, error in validated.rejections}
    assert actual == {index: decode_with_msgspec(value, width) for index, value in enumerate(values)}


def test_vector_parser_reads_common_number_formats_exactly():
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(300, 20)) * 10.0 ** rng.integers(-25, 14, (300, 20))).astype("<f4")
    rows[:, :3] = 0.0, -0.0, 255
    for text in (repr, "{:.9g}".format, "{:.17E}".format):
        values = [
            '{ "vector": [\n' + ", ".join(text(x) if x else repr(x) for x in row) + "]}"
            for row in rows.tolist()
        ]
        _, vectors, starts = parse_json_vectors([value.encode() for value in values], 20)
        assert vectors.tobytes() == rows.tobytes()
        assert {value[start:] for value, start in zip(values, starts, strict=True)} == {"}"}


def test_vector_parser_matches_msgspec_on_rounding_edge_cases():
    low = np.random.default_rng(0).normal(size=200).astype(np.float32)
    halfway = (low.astype(float) + np.nextafter(low, np.float32(9))) / 2
    texts = [f"{Decimal(x):.{digits}g}" for x in halfway for digits in (15, 17, 18, 19, 30)]
    texts += ["1234567890123456789012"[:size] + end for size in range(1, 23) for end in ("e-9", ".5e-9")]
    texts += ["0." + "0" * zeros + "987654321987654321987"[:size] for zeros in (0, 9) for size in range(22)]
    texts += [
        "-0",
        "-0e0",
        "0e999",
        "1e-45",
        "1e-38",
        "1e16",
        "1e39",
        "1e999",
        "1e-" + "9" * 30,
        "9" * 19,
        "9" * 40,
    ]
    texts += [
        "01",
        "1.",
        ".5",
        "+1",
        "-",
        "1e",
        "1e+",
        "0x1",
        "NaN",
        "Infinity",
        "1 2",
        "",
        "true",
        '"1"',
        "[1]",
    ]
    assert_matches_msgspec([b'{"vector":[%s]}' % text.encode() for text in texts], 1)


def test_vector_parser_matches_msgspec_on_malformed_input():
    rng = np.random.default_rng(0)
    start = b'{"vector":[1,2,3]'
    ends = [b"", b"}x", b",}", b"} \n", b',"vector":[4,5,6]}', b',"other":1}', b',"attributes":[]}']
    values = [None, b"", *(start + end for end in ends)]
    for attributes in ({}, {"attributes": {"a": "é", "n": [1]}}):
        message = json.dumps({"vector": [0.12345678901234567, -12e-3, 7], **attributes}).encode()
        values += [message[:size] for size in range(len(message) + 1)]
        for position in rng.integers(len(message), size=1500):
            values.append(
                message[:position]
                + bytes([rng.choice(list(b'09:/.,-+eE ]["}\0\xfa'))])
                + message[position + rng.integers(2) :]
            )
    assert_matches_msgspec(values, 3)
