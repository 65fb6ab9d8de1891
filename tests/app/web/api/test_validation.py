"""Tests how the endpoints reject invalid input."""

import gzip
import json

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from topclass import limits
from topclass.query.options import OPTIONS


def test_input_beyond_each_limit_returns_413(point_server):
    def make_nested_body(depth):
        return b'{"rows":[{"id":"n","vector":[0,0,0,0,0,0,0,0],"attributes":{"a":%s}}]}' % (
            b"[" * depth + b"]" * depth
        )

    for path, body in (
        ("api/rows", make_nested_body(limits.MAX_NESTING + 1)),
        ("api/rows", make_nested_body(500_000)),
        ("api/top", b'{"model":[%s[]]}' % (b"[]," * limits.MAX_BODY_CONTAINERS)),
        ("api/models", b"[%s[]]" % (b"[]," * limits.MAX_BODY_CONTAINERS)),
        ("api/nearest", b'{"vector":[%s' % (b"0," * 10_000_000)),
        ("api/top", {"model": "m", "k": limits.MAX_K + 1}),
        ("api/sample", {"n": limits.MAX_K + 1}),
        ("api/rows/find", {"ids": list(range(limits.MAX_REQUEST_ROWS + 1))}),
        ("api/rows/find", {"ids": ["x" * (limits.MAX_ID_BYTES + 1)]}),
        ("api/round", {"marks": {"positives": list(range(limits.MAX_MARKS + 1))}}),
        ("api/nearest", {"vector": [0] * (limits.MAX_WIDTH + 1)}),
    ):
        assert point_server.post(path, body).error == (413, "too_large"), (path, str(body)[:80])


def test_invalid_request_returns_400_with_cause(point_server):
    for path, body, cause in (
        ("api/top", b"{", "truncated"),
        ("api/top", b'{"model":"\xff"}', "body is invalid"),
        ("api/top", {"model": "m", "kk": 1}, "kk"),
        ("api/top", {"model": 5}, "registered name"),
        ("api/top", {"model": "m", "order": "worst"}, "best, uncertain"),
        ("api/round", {"marks": {"negatives": ["a0"]}}, "marked right"),
        ("api/round", {"marks": {"positives": ["a0"], "negatives": ["a0"]}}, "both positives and negatives"),
        ("api/round", {"marks": {"positives": ["a0"], "learner": "tree"}}, "svm"),
        ("api/round", {"marks": {"positive_vectors": [[1, 2]]}}, "width is 8"),
        ("api/describe", b"anything", "no describer"),
    ):
        response = point_server.post(path, body)
        assert response.status == 400 and cause in response.error_message, response.body
    assert (
        "compressed"
        in point_server.post("api/top", gzip.compress(b"{}"), Content_Encoding="gzip").error_message
    )
    assert point_server.get("api/top").headers["Allow"] == "POST"


def test_arbitrary_json_never_causes_server_error(point_server, model):
    point_server.send_request("PUT", "api/models/m", model.to_json())
    strings = st.sampled_from(
        ["m", "a0", "b1", "site", "gte", "in", "uncertain", "exact", "", "\0", "\ud800"]
    )
    scalars = st.none() | st.booleans() | st.integers() | st.floats() | strings
    values = st.recursive(
        scalars, lambda inner: st.lists(inner) | st.dictionaries(strings, inner), max_leaves=4
    )
    label_fields = ["positives", "negatives", "positive_vectors", "negative_vectors", "model", "learner"]
    requests = {
        "api/top": ({"model": "m"}, [*OPTIONS, "model"]),
        "api/nearest": ({"vector": [0] * 8}, [*OPTIONS, "vector"]),
        "api/train": ({"positives": ["a0"]}, label_fields),
        "api/export": ({"marks": {"positives": ["a0"]}}, [*OPTIONS, "model", "format"]),
        "api/sample": ({}, ["n", "seed", "exclude"]),
        "api/rows": ({}, ["rows"]),
        "api/rows/find": ({}, ["ids"]),
        "api/models": (model.to_json(), list(model.to_json())),
    }

    @settings(
        max_examples=300,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def check_request(data):
        path = data.draw(st.sampled_from(list(requests)))
        valid_body, field_names = requests[path]
        body = valid_body | {data.draw(st.sampled_from(field_names)): data.draw(values)}
        assert point_server.post(path, json.dumps(body).encode()).status in (200, 400, 404, 413)

    check_request()
