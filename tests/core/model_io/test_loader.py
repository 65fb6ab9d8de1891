"""The LIBSVM files here were written by LIBSVM itself; see libsvm/make.py."""

import json
import pickle
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from topclass import Kernel, LimitError, Model, ModelError, NotFoundError, TopclassError, limits, load_model
from topclass.model_io.loader import parse_model

LIBSVM_DIRECTORY = Path(__file__).parent / "libsvm"
EXPECTED = json.loads((LIBSVM_DIRECTORY / "expected.json").read_text())
PROBES = EXPECTED["probes"]
DECISION_VALUES = {name: np.array(values) for name, values in EXPECTED["decision_values"].items()}
RBF_CONTENTS = (LIBSVM_DIRECTORY / "rbf.model").read_bytes()
seeded = settings(max_examples=300, derandomize=True, deadline=None, database=None)


def compute_scores(name, **options):
    return load_model(LIBSVM_DIRECTORY / f"{name}.model", width=5, **options).decision_function(PROBES)


@pytest.mark.parametrize("name", ["rbf", "polynomial", "sigmoid", "linear", "one-class", "regression"])
def test_libsvm_scores_match_libsvm_decision_values(name):
    assert compute_scores(name) == pytest.approx(DECISION_VALUES[name][:, 0], abs=1e-9)


def test_greater_label_scores_high_when_listed_second():
    assert compute_scores("lesser-label-first") == pytest.approx(-DECISION_VALUES["lesser-label-first"][:, 0])
    assert compute_scores("lesser-label-first", label=0) == pytest.approx(
        DECISION_VALUES["lesser-label-first"][:, 0]
    )


def test_multi_class_label_selects_one_classifier_or_their_minimum():
    five_two, five_nine, two_nine = DECISION_VALUES["three-classes"].T
    assert compute_scores("three-classes", label=(9, 5)) == pytest.approx(-five_nine)
    assert compute_scores("three-classes", label=(2, ...)) == pytest.approx(np.minimum(-five_two, two_nine))
    with pytest.raises(ModelError, match=r"classes \[5, 2, 9\]"):
        compute_scores("three-classes")


def test_width_restores_trailing_zero_features():
    assert parse_model(RBF_CONTENTS, "m").width == 4
    assert parse_model(RBF_CONTENTS, "m", width=9).width == 9
    assert parse_model(RBF_CONTENTS, "m", width=2).width == 4


def test_zero_based_features_keep_their_columns():
    text = b"svm_type one_class\nkernel_type linear\nnr_class 2\ntotal_sv 1\nrho 1\nSV\n2 0:3 2:5\n"
    assert parse_model(text, "m").decision_function([1, 10, 100]) == [1005]


def test_crlf_and_byte_order_mark_give_same_model():
    assert (
        parse_model(b"\xef\xbb\xbf" + RBF_CONTENTS.replace(b"\n", b"\r\n"), "m").digest
        == parse_model(RBF_CONTENTS, "m").digest
    )


def test_truncated_file_is_rejected_at_every_length():
    for length in range(len(RBF_CONTENTS)):
        with pytest.raises(ModelError, match=r"^cut\.model"):
            parse_model(RBF_CONTENTS[:length], "cut.model")


@pytest.mark.parametrize(
    ("contents", "error", "reason"),
    [
        (RBF_CONTENTS.replace(b"kernel_type rbf", b"kernel_type precomputed"), ModelError, "precomputed"),
        (RBF_CONTENTS.replace(b"gamma", b"gama"), ModelError, "gamma is missing"),
        (RBF_CONTENTS.replace(b" 4:", b" 1:"), ModelError, "ascending index:value"),
        (RBF_CONTENTS.replace(b" 4:", b" 2000000000:"), LimitError, "width"),
        (RBF_CONTENTS.replace(b"total_sv ", b"total_sv 99999"), LimitError, "total_sv"),
        (pickle.dumps({}), ModelError, "pickles are never loaded"),
        (b"solver_type L2R_LR\n", ModelError, "neither JSON"),
        (b"[" * 100_000, ModelError, "neither JSON"),
    ],
    ids=range(8),
)
def test_malformed_file_is_rejected_with_reason(contents, error, reason):
    with pytest.raises(error, match=reason):
        parse_model(contents, "m")


def test_missing_file_directory_and_oversized_file_are_rejected(tmp_path):
    with pytest.raises(NotFoundError):
        load_model(tmp_path / "none.json")
    with pytest.raises(TopclassError, match="directory"):
        load_model(tmp_path)
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(limits.MAX_MODEL_BYTES + 1)
    with pytest.raises(LimitError):
        load_model(tmp_path / "huge")


def assert_usable_or_rejected(parse):
    try:
        model = parse()
        values = model.decision_function(np.ones((2, model.width)))
    except TopclassError:
        return
    assert np.isfinite(values).all()
    assert parse_model(msgspec.json.encode(model.to_json()), "again").digest == model.digest


TOKENS = [
    "",
    "0",
    "-1",
    "3",
    "nan",
    "inf",
    "1e999",
    "1e300",
    "9" * 30,
    "1:",
    ":",
    "0:1",
    "-1:1",
    "1:nan",
    "\n",
]
TOKENS += ["SV", "c_svc", "one_class", "linear", "polynomial", "\0", "²"]


@seeded
@given(
    st.sampled_from(sorted(LIBSVM_DIRECTORY.glob("*.model"))),
    st.lists(
        st.tuples(st.integers(0, 12), st.integers(0, 3), st.sampled_from(TOKENS)), min_size=1, max_size=3
    ),
    st.sampled_from([None, 1, (2, ...), (5, 9)]),
)
def test_mutated_libsvm_file_is_usable_or_rejected(path, edits, label):
    lines = [line.split() for line in path.read_text().splitlines()]
    for row, column, token in edits:
        lines[row][column : column + 1] = [token]
    text = "".join(" ".join(line) + "\n" for line in lines)
    assert_usable_or_rejected(lambda: parse_model(text.encode(), "m", label=label))


DISTANCE = {
    "parts": [{"kind": "l1", "stop": 1, "weight": 2, "feature_weights": [1]}, {"kind": "l2", "start": 1}]
}
PAYLOADS = [
    Model(
        kernel, [[1, 2], [3, 4]], [[1, -1], [2, 1]], [0, 1], shift=[0, 1], scale=[1, 2], describer="d"
    ).to_json()
    for kernel in (Kernel("exponential", distance=DISTANCE), Kernel("polynomial"), Kernel("power"))
]
arbitrary_values = st.recursive(
    st.sampled_from([None, True, 0, -1, 1, 2, 2**63, 10**400, 1e308, -1e-320, "", "1", "cophir", "linear"])
    | st.floats()
    | st.binary(max_size=32),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["name", "parts", "x"]), inner)
    ),
    max_leaves=4,
)


def iter_locations(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iter_locations(node[key])


@seeded
@given(st.sampled_from(PAYLOADS), st.integers(0, 999), arbitrary_values)
def test_mutated_json_payload_is_usable_or_rejected(payload, location_index, value):
    payload = json.loads(json.dumps(payload))
    locations = list(iter_locations(payload))
    node, key = locations[location_index % len(locations)]
    node[key] = value
    assert_usable_or_rejected(lambda: parse_model(json.dumps(payload, default=list).encode(), "m"))
    assert_usable_or_rejected(lambda: Model.from_json(payload))
