"""Tests that valid query options are answered and that invalid ones raise `InputError`."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import topclass
from topclass import InputError, Kernel, Model, limits
from topclass.query.options import OPTIONS, ORDERS, Query

ROWS = range(-5, 15)
MODEL = Model(Kernel("linear"), [[1]], [1])  # the score of a row equals its integer id
VALID_OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "k": st.integers(1, limits.MAX_K) | st.integers(1, 5),
        "strategy": st.sampled_from(["guided", "exact"]),
        "s": st.integers(1, limits.MAX_S),
        "where": st.fixed_dictionaries({"x": st.fixed_dictionaries({"gt": st.integers(-9, 19)})}),
        "exclude": st.lists(st.integers(-9, 19), max_size=4),
        "min_score": st.integers(-9, 19),
        "include": st.booleans() | st.just(["x"]),
        "order": st.sampled_from(ORDERS),
        "after": st.sampled_from(ROWS).map(lambda row: (row, str(row))),
    },
)
ARBITRARY_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.binary(max_size=2),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["x", "in", "gt", "\ud800"]), inner)
    ),
    max_leaves=6,
)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with topclass.open(tmp_path_factory.mktemp("options")) as options_index:
        options_index.add(ROWS, [[row] for row in ROWS], [{"x": row} for row in ROWS])
        yield options_index


def compute_expected_ids(options):
    def compute_sort_key(row):
        return (abs(row) if options.get("order") == "uncertain" else -row), str(row)

    rows = [
        row
        for row in sorted(ROWS, key=compute_sort_key)
        if row >= options.get("min_score", row)
        and row not in options.get("exclude", ())
        and ("where" not in options or row > options["where"]["x"]["gt"])
        and ("after" not in options or compute_sort_key(row) > compute_sort_key(options["after"][0]))
    ]
    return [str(row) for row in rows[: options.get("k", 100)]]


@seeded
@given(VALID_OPTIONS)
def test_valid_options_return_expected_rows(index, options):
    assert index.top_k(MODEL, **options).ids == compute_expected_ids(options)


def test_arbitrary_options_are_answered_or_raise_input_error(index):
    accepted_names = set()
    rejected_names = set()

    @seeded
    @given(st.dictionaries(st.sampled_from(OPTIONS), ARBITRARY_VALUES, max_size=2))
    def check_options(options):
        try:
            query = Query.parse(options)
        except InputError:
            rejected_names.update(options)
            return
        accepted_names.update(query.to_json())
        assert Query.parse(query.to_json()) == query
        assert len(index.top_k(MODEL, **query.to_json())) <= query.k

    check_options()
    assert accepted_names
    assert rejected_names == set(OPTIONS)
