import datetime
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import topclass
from topclass import InputError, Kernel, Model
from topclass.query import attribute_column
from topclass.query.attribute_column import match_attributes
from topclass.query.filters import parse_where
from topclass.query.options import Query
from topclass.query.results import merge_results
from topclass.storage import attribute_index

SCALARS = [0, 1, 1.0, 2.5, -3, 2**53, 2**53 + 1, 2**64 - 1, True, False, "", "1", "a", "b", "é", "2024-05-01"]
VALUES = [*SCALARS, None, ["a", 1], [], {"a": 1}, "a" * 3000, ["b"] * 3000]
MODEL = Model(Kernel("linear"), [[1]], [1])
scalar_lists = st.lists(st.sampled_from(SCALARS), max_size=4)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with topclass.open(tmp_path_factory.mktemp("filters")) as filter_index:
        filter_index.add(["bare"], [[0]])
        for row, value in enumerate(VALUES):
            filter_index.add([row], [[row]], [{"x": value}])
            filter_index.top_k(
                MODEL, where={"x": {"gt": "a"}}
            )  # forces the cached column to load each new segment
        yield filter_index


def get_value_type(value):
    return "number" if type(value) in (int, float) else type(value)


def matches_condition(value, condition):
    condition = dict(condition)
    is_missing = value in (None, [])
    if condition.pop("missing", is_missing) != is_missing:
        return False
    if "ne" in condition and matches_condition(value, {"in": condition.pop("ne")}):
        return False

    def matches_item(item):
        return all(
            any(get_value_type(item) == get_value_type(other) and item == other for other in bound)
            if operator_name == "in"
            else get_value_type(item) == get_value_type(bound)
            and getattr(operator, operator_name.replace("te", "e"))(item, bound)
            for operator_name, bound in condition.items()
        )

    return not condition or any(map(matches_item, value if isinstance(value, list) else [value]))


@seeded
@given(
    st.one_of(
        st.dictionaries(
            st.sampled_from(["gt", "gte", "lt", "lte"]), st.sampled_from(bounds), min_size=1, max_size=2
        )
        for bounds in (SCALARS[:8], SCALARS[10:-1])
    )
    | st.just({}),
    st.fixed_dictionaries({}, optional={"in": scalar_lists, "ne": scalar_lists, "missing": st.booleans()}),
)
def test_filter_matches_python_reference(index, bounds, operands):
    condition = (bounds | operands) or {"in": []}
    values = {"bare": None} | {str(row): value for row, value in enumerate(VALUES)}
    expected = [matches_condition(value, condition) for value in values.values()]
    options = Query.parse({"where": {"x": condition}}).to_json()
    ids = index.top_k(MODEL, **options).ids
    assert [id_ in ids for id_ in values] == expected
    assert index.count_rows(**options) == sum(expected)
    assert (
        match_attributes([{"x": value} for value in values.values()], parse_where(**options)).tolist()
        == expected
    )


@pytest.mark.parametrize(
    "values", [VALUES, SCALARS, SCALARS[:5], SCALARS[:8], SCALARS[10:], [["a"], [], [1, 2]]]
)
def test_filter_over_one_batch_matches_python_reference(tmp_path, values):
    rows = [{"y": n, "x": value} if n % 2 else {"x": value} for n, value in enumerate(values)]
    with topclass.open(tmp_path) as index:
        index.add(["bare", *range(len(rows))], [[0]] * (1 + len(rows)), [{}, *rows])
        for condition in ({"gte": 1}, {"gt": 2**53}, {"lt": "b"}, *({"in": [scalar]} for scalar in SCALARS)):
            expected = {str(row) for row, value in enumerate(values) if matches_condition(value, condition)}
            assert set(index.top_k(MODEL, where={"x": condition}).ids) == expected
        assert index.top_k(MODEL, where={"y": 1}, include=True).attributes == [rows[1]]


@pytest.fixture
def create_index(tmp_path):
    """Return a function that creates an index whose attribute x holds its arguments, with ids from 0."""
    with topclass.open(tmp_path) as new_index:

        def add_values(*values):
            new_index.add(range(len(values)), [[0]] * len(values), [{"x": value} for value in values])
            return new_index

        yield add_values


def test_result_names_attributes_that_no_live_row_has(create_index):
    index = create_index("a", None)
    result = index.top_k(MODEL, where={"x": "b", "y": 1})
    assert (result.ids, result.unknown_attributes) == ([], ["y"])
    assert topclass.Result.from_json(result.to_json()).unknown_attributes == ["y"]
    assert index.nearest([0], where={"y": {"ne": 1}}).unknown_attributes == ["y"]
    index.delete([0])
    other_result = index.top_k(MODEL, where={"x": "b", "y": 1})
    assert other_result.unknown_attributes == ["x", "y"]
    assert merge_results([other_result, result], Query()).unknown_attributes == ["y"]


def test_presence_of_values_that_format_1_chunks_omit(create_index, monkeypatch):
    def encode_format_1_chunk(rows, values, max_size):
        chunk = attribute_column.encode_chunk(rows, values)
        return [chunk.number_rows, chunk.numbers, chunk.term_rows, chunk.term_codes, chunk.terms]

    monkeypatch.setattr(attribute_index, "encode_chunk", encode_format_1_chunk)
    index = create_index({"a": 1}, None)
    result = index.top_k(MODEL, where={"x": {"missing": True}})
    assert (result.ids, result.unknown_attributes) == (["1"], [])


def test_timestamps_compare_as_instants(create_index):
    index = create_index(
        "2026-03-01T10:00:00+05:30", "2026-03-01T01:00:00-08:00", "2026-03-01 06:00", "unknown", "2026-04"
    )
    for bound in ("2026-03-01T06:00:00Z", datetime.datetime(2026, 3, 1, 6), "1 March 2026 7:00 AM +0100"):
        assert index.top_k(MODEL, where={"x": {"gte": bound}}).ids == ["1", "2", "4"]
        assert index.top_k(MODEL, where={"x": bound}).ids == ["2"]
    assert index.top_k(MODEL, where={"x": {"gte": "2026-04", "lt": "2027"}}).ids == ["4"]
    assert index.top_k(MODEL, where={"x": "2026-04-01"}).ids == []


@pytest.mark.parametrize(
    "spelling",
    [
        *("31.01.2024", "31.1.2024", "31.01.24", "31/01/2024", "1/31/2024", "1/31/24", "31-01-2024"),
        *("31 Jan 2024", "31-JAN-24", "January 31st, 2024", "2024/01/31", "2024:01:31 00:00:00"),
        *("Wed, 31 Jan 2024 00:00:00 GMT", "1/31/2024 12:00 AM", " 2024-01-31 "),
    ],
)
def test_table_spellings_filter_like_iso_dates(spelling):
    attributes = [{"x": value} for value in ("2024-01-30", "2024-01-31", spelling, "2024-02-01")]
    for day in (spelling, "2024-01-31"):
        for condition in ({"gte": day, "lte": day}, day):
            assert match_attributes(attributes, parse_where({"x": condition})).tolist() == [0, 1, 1, 0]


def test_ambiguous_date_is_refused_only_where_its_readings_disagree(create_index):
    index = create_index("01/02/2024", "2024-06-01")
    assert index.count_rows({"x": {"lt": "2024-03-01"}}) == index.count_rows({"x": "01/02/2024"}) == 1
    with pytest.raises(InputError, match=r"holds '01/02/2024'.*YYYY-MM-DD") as raised:
        index.count_rows({"x": {"lt": "2024-01-15"}})
    index.update_attributes([0], {"x": "2024-01-02"})
    assert index.count_rows({"x": {"lt": "2024-01-15"}}) == 1, raised


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ({"lt": "01/02/2024"}, "the day or the month first"),
        ({"lt": "2024-02-31"}, "not a valid date"),
        ({"missing": "yes"}, "true or false"),
    ],
)
def test_invalid_condition_names_the_cause(condition, message):
    with pytest.raises(InputError, match=message):
        parse_where({"x": condition})
