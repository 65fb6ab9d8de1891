"""Tests embedded and Kafka collections against one contract, with NumPy as the reference."""

from types import SimpleNamespace

import numpy as np
import pytest
import pytest_asyncio
from sklearn.svm import SVC

from topclass import InputError, Kernel, LimitError, Model, ModelError, NotFoundError, limits
from topclass.data.id_hash import hash_ids
from topclass_app.collection.factory import open_collection
from topclass_app.services.training import train_for_collection

pytestmark = pytest.mark.asyncio(loop_scope="module")

# More than one page of an export, and enough for the approximate strategies to run as themselves.
ROW_COUNT = 10_500
WIDTH = 6
VECTORS = np.random.default_rng(0).normal(size=(ROW_COUNT, WIDTH)).astype(np.float32)
IDS = [f"https://example.org/ü/{n}.jpg" for n in range(ROW_COUNT)]
ATTRIBUTES = [{"site": "abc"[n % 3], "n": n, "tags": ["x", "y"][: n % 3]} for n in range(ROW_COUNT)]
ESTIMATOR = SVC(C=10).fit(VECTORS[:300], np.linalg.norm(VECTORS[:300] - 0.7, axis=1) < 2.2)
MODEL = Model.from_sklearn(ESTIMATOR)
SCORES = ESTIMATOR.decision_function(VECTORS)


@pytest.fixture(scope="module")
def locations(make_location):
    return SimpleNamespace(
        populated=make_location(shards=3, describer="pixels"), scratch=make_location(shards=3)
    )


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def populated_collection(locations):
    """Yield a collection whose rows no test modifies."""
    async with open_collection(locations.populated, create=True, describer="pixels") as collection:
        await collection.add(IDS, VECTORS, ATTRIBUTES)
        await collection.settle()
        yield collection


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def scratch_collection(locations):
    async with open_collection(locations.scratch, create=True, width=WIDTH) as collection:
        yield collection


@pytest_asyncio.fixture(loop_scope="module")
async def empty_collection(scratch_collection):
    await scratch_collection.delete((await scratch_collection.page()).ids)
    return scratch_collection


def compute_top_ids(k, predicate=lambda n: True, rank_scores=SCORES):
    return [
        IDS[n]
        for n in sorted(filter(predicate, range(ROW_COUNT)), key=lambda n: (-rank_scores[n], IDS[n]))[:k]
    ]


def assert_ranking_matches(actual, expected, strategy):
    """Require identical ids from `exact`, and 90% recall from `guided`."""
    assert len(actual) == len(expected)
    assert (
        actual == expected if strategy == "exact" else len(set(expected) - set(actual)) <= len(expected) // 10
    )


async def test_get_and_find_return_rows_in_requested_order(populated_collection):
    rows = [9000, 3, 4711, 3]
    assert np.array_equal(await populated_collection.get([IDS[n] for n in rows]), VECTORS[rows])
    actual = await populated_collection.find([IDS[5], "absent", IDS[1]])
    assert (actual.ids, actual.attributes) == ([IDS[5], IDS[1]], [ATTRIBUTES[5], ATTRIBUTES[1]])
    assert actual.vectors.dtype == np.float32 and np.array_equal(actual.vectors, VECTORS[[5, 1]])


async def test_get_with_missing_id_raises_error_naming_it(populated_collection):
    with pytest.raises(NotFoundError, match="absent"):
        await populated_collection.get([IDS[0], "absent"])


async def test_get_and_find_without_ids_return_no_rows(populated_collection):
    assert (
        (await populated_collection.get([])).shape
        == (await populated_collection.find([])).vectors.shape
        == (0, WIDTH)
    )


async def test_status_reports_count_and_settings(populated_collection):
    expected = {"count": ROW_COUNT, "width": WIDTH, "metric": "l2", "describer": "pixels"}
    assert expected.items() <= (await populated_collection.status()).items()


async def test_sample_returns_distinct_stored_rows_determined_by_seed(populated_collection):
    sample = await populated_collection.sample(200, seed=1)
    rows = [attributes["n"] for attributes in sample.attributes]
    assert len(set(rows)) == 200
    assert sample.ids == [IDS[n] for n in rows] and np.array_equal(sample.vectors, VECTORS[rows])
    assert (
        (await populated_collection.sample(200, seed=1)).ids
        == sample.ids
        != (await populated_collection.sample(200, seed=2)).ids
    )


async def test_page_returns_every_row_once_in_id_hash_order(populated_collection):
    ids = []
    while rows := await populated_collection.page(ids[-1] if ids else None, 4000):
        assert np.array_equal(rows.vectors, VECTORS[[attributes["n"] for attributes in rows.attributes]])
        ids += rows.ids
    assert ids == [IDS[n] for n in np.argsort(hash_ids(IDS))]


@pytest.mark.parametrize("k", [1, 100, limits.MAX_K])
async def test_exact_strategy_returns_reference_ranking_and_scores(populated_collection, k):
    result = await populated_collection.top_k(MODEL, k, strategy="exact")
    assert result.ids == compute_top_ids(k) and result.attributes is None
    np.testing.assert_allclose(result.scores, np.sort(SCORES)[::-1][:k], atol=1e-4)
    assert (result.work.strategy, result.work.rows) == ("exact", ROW_COUNT)


async def test_default_strategy_recalls_95_of_top_100(populated_collection):
    assert len(set((await populated_collection.top_k(MODEL)).ids) & set(compute_top_ids(100))) >= 95


async def test_neighbours_strategy_recall_increases_with_s(populated_collection):
    small_s_result = await populated_collection.top_k(MODEL, strategy="neighbours", s=3)
    large_s_result = await populated_collection.top_k(MODEL, strategy="neighbours", s=1000)
    assert small_s_result.work.strategy == "neighbours"
    assert (
        len(set(small_s_result.ids) & set(compute_top_ids(100)))
        < 95
        <= len(set(large_s_result.ids) & set(compute_top_ids(100)))
    )


@pytest.mark.parametrize("strategy", ["guided", "exact"])
@pytest.mark.parametrize(
    ("options", "predicate"),
    [
        ({"where": {"site": "a"}}, lambda n: n % 3 == 0),
        ({"where": {"site": ["a", "c"]}}, lambda n: n % 3 != 1),
        ({"where": {"n": {"gte": 40, "lt": 47}}}, lambda n: 40 <= n < 47),
        ({"where": {"tags": "y", "n": {"gt": 5000}}}, lambda n: n % 3 == 2 and n > 5000),
        ({"where": {"unknown": 1}}, lambda n: False),
        ({"exclude": [*IDS[::2], "absent"]}, lambda n: n % 2 == 1),
        (
            {"min_score": float(np.sort(SCORES)[-8:-6].mean())},
            lambda n: SCORES[n] >= np.partition(SCORES, -7)[-7],
        ),
    ],
    ids=["equals", "one of", "range", "two conditions", "no match", "exclude", "min_score"],
)
async def test_top_k_with_filter_returns_only_matching_rows(
    populated_collection, strategy, options, predicate
):
    actual = (await populated_collection.top_k(MODEL, 20, strategy=strategy, **options)).ids
    assert all(predicate(IDS.index(id_)) for id_ in actual)
    assert_ranking_matches(actual, compute_top_ids(20, predicate), strategy)


@pytest.mark.parametrize("strategy", ["guided", "exact"])
async def test_uncertain_order_starts_at_decision_boundary(populated_collection, strategy):
    result = await populated_collection.top_k(MODEL, 20, strategy=strategy, order="uncertain")
    assert_ranking_matches(result.ids, compute_top_ids(20, rank_scores=-abs(SCORES)), strategy)


async def test_target_recall_sets_strategy_and_estimated_recall(populated_collection):
    assert 0.995 <= (await populated_collection.top_k(MODEL, target_recall=0.995)).work.estimated_recall <= 1
    work = (await populated_collection.nearest(VECTORS[7], target_recall=1)).work
    assert (work.strategy, work.estimated_recall) == ("exact", 1)


async def test_include_returns_all_or_named_attributes(populated_collection):
    rows = [IDS.index(id_) for id_ in (await populated_collection.top_k(MODEL, 3)).ids]
    assert (await populated_collection.top_k(MODEL, 3, include=True)).attributes == [
        ATTRIBUTES[n] for n in rows
    ]
    assert (await populated_collection.top_k(MODEL, 3, include=["n", "unknown"])).attributes == [
        {"n": n} for n in rows
    ]


async def test_top_k_with_after_continues_previous_page(populated_collection):
    first = await populated_collection.top_k(MODEL, 30, strategy="exact")
    assert first.ids + (
        await populated_collection.top_k(MODEL, 30, after=first.cursor)
    ).ids == compute_top_ids(60)


async def test_export_returns_every_row_in_rank_order(populated_collection):
    pages = [page async for page in populated_collection.export(MODEL, None, exclude=iter(IDS[-200:]))]
    assert len(pages) == 2
    assert [id_ for page in pages for id_ in page.ids] == compute_top_ids(
        ROW_COUNT, lambda n: n < ROW_COUNT - 200
    )


async def test_guided_export_returns_rows_above_min_score(populated_collection):
    min_score = np.sort(SCORES)[-51:-49].mean()
    (page,) = [page async for page in populated_collection.export(MODEL, min_score, strategy="guided")]
    assert page.ids == compute_top_ids(50)


async def search_batch(collection, *arguments, **options):
    if hasattr(collection, "index"):
        return collection.index.search_batch(*arguments, **options)
    return await collection.search_batch(*arguments, **options)


async def test_search_batch_returns_result_of_each_model_in_order(populated_collection):
    await populated_collection.register("round", MODEL)
    weights = np.random.default_rng(0).normal(size=(20, WIDTH))
    models = iter([ESTIMATOR, "round", *map(Model.from_weights, weights)])
    results = await search_batch(populated_collection, models, 5, strategy="exact", exclude=iter(IDS[:5000]))
    assert [result.ids for result in results] == [
        compute_top_ids(5, lambda n: n >= 5000, scores) for scores in (SCORES, SCORES, *weights @ VECTORS.T)
    ]
    assert await search_batch(populated_collection, []) == []


async def test_nearest_returns_distances_and_applies_query_options(populated_collection):
    distances = np.linalg.norm(VECTORS - VECTORS[7], axis=1)
    result = await populated_collection.nearest(VECTORS[7])
    assert result.ids == compute_top_ids(10, rank_scores=-distances)
    np.testing.assert_allclose(result.scores, np.sort(distances)[:10], atol=1e-4)
    assert (await populated_collection.nearest(VECTORS[7], 5, after=result.cursor)).ids == compute_top_ids(
        15, rank_scores=-distances
    )[10:]
    filtered = await populated_collection.nearest(
        VECTORS[7], 5, where={"site": "b"}, exclude=[IDS[7]], include=["site"]
    )
    assert filtered.ids == compute_top_ids(5, lambda n: n % 3 == 1 and n != 7, -distances)
    assert filtered.attributes == [{"site": "b"}] * 5


async def test_top_k_accepts_fitted_estimator(populated_collection):
    assert (await populated_collection.top_k(ESTIMATOR, 10, strategy="exact")).ids == compute_top_ids(10)


async def test_top_k_with_registered_name_uses_latest_model(populated_collection):
    await populated_collection.register("round", ESTIMATOR)
    assert await populated_collection.models() == ["round"]
    assert (await populated_collection.model("round")).digest == MODEL.digest
    assert (await populated_collection.top_k("round", 10, strategy="exact")).ids == compute_top_ids(10)
    await populated_collection.register("round", MODEL.replace(coefficients=-MODEL.coefficients))
    assert (await populated_collection.top_k("round", 10, strategy="exact")).ids == compute_top_ids(
        10, rank_scores=-SCORES
    )


async def test_training_uses_collection_describer_and_samples_negatives(populated_collection):
    positive_indices = np.flatnonzero(VECTORS[:, 0] > 1.8)[:15]
    model = await train_for_collection(populated_collection, VECTORS[positive_indices])
    assert model.describer == "pixels"
    assert (await populated_collection.get((await populated_collection.top_k(model, 50)).ids))[
        :, 0
    ].mean() > 1.5


NARROW_MODEL = Model(Kernel("rbf"), [[0, 0]], [1.0])
LINEAR_MODEL = Model(Kernel("linear"), VECTORS[:1], [1.0])
INVALID_REQUESTS = {
    "k of zero": (InputError, lambda collection: collection.top_k(MODEL, 0)),
    "k past the limit": (LimitError, lambda collection: collection.top_k(MODEL, limits.MAX_K + 1)),
    "unknown option": (InputError, lambda collection: collection.top_k(MODEL, colour="red")),
    "unknown strategy": (InputError, lambda collection: collection.top_k(MODEL, strategy="quick")),
    "unknown operator": (InputError, lambda collection: collection.top_k(MODEL, where={"n": {"near": 1}})),
    "neighbours of a linear model": (
        InputError,
        lambda collection: collection.top_k(LINEAR_MODEL, strategy="neighbours"),
    ),
    "model of another width": (ModelError, lambda collection: collection.top_k(NARROW_MODEL)),
    "model of another describer": (
        ModelError,
        lambda collection: collection.top_k(MODEL.replace(describer="other")),
    ),
    "unregistered name": (NotFoundError, lambda collection: collection.top_k("unknown")),
    "fetching an unregistered name": (NotFoundError, lambda collection: collection.model("unknown")),
    "registering a model of another width": (
        ModelError,
        lambda collection: collection.register("narrow", NARROW_MODEL),
    ),
    "registering under a path": (InputError, lambda collection: collection.register("../up", MODEL)),
    "nearest of another width": (InputError, lambda collection: collection.nearest([1, 2])),
    "nearest of two vectors": (InputError, lambda collection: collection.nearest(VECTORS[:2])),
    "nearest with min_score": (InputError, lambda collection: collection.nearest(VECTORS[0], min_score=1)),
    "sample past the limit": (LimitError, lambda collection: collection.sample(limits.MAX_K + 1)),
    "negative seed": (InputError, lambda collection: collection.sample(1, seed=-1)),
    "batch that is one model": (InputError, lambda collection: search_batch(collection, MODEL)),
    "batch that is one name": (InputError, lambda collection: search_batch(collection, "name")),
    "batch with a model of another width": (
        ModelError,
        lambda collection: search_batch(collection, [MODEL, NARROW_MODEL]),
    ),
    "batch past the limit": (
        LimitError,
        lambda collection: search_batch(collection, [MODEL] * (limits.MAX_BATCH_MODELS + 1)),
    ),
    "page of zero": (InputError, lambda collection: collection.page(n=0)),
}


@pytest.mark.parametrize(("error_type", "send_request"), INVALID_REQUESTS.values(), ids=INVALID_REQUESTS)
async def test_invalid_request_raises_expected_error_type(populated_collection, error_type, send_request):
    with pytest.raises(error_type):
        await send_request(populated_collection)


@pytest.mark.parametrize("setting", [{"metric": "l1"}, {"width": WIDTH + 1}, {"describer": "other"}])
async def test_open_with_conflicting_settings_raises(populated_collection, locations, setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        async with open_collection(locations.populated, **setting):
            pass


async def test_ensure_settings_rejects_second_describer(populated_collection):
    await populated_collection.ensure_settings("pixels", WIDTH)
    with pytest.raises(InputError, match="describer"):
        await populated_collection.ensure_settings("other", WIDTH)


async def test_ensure_settings_on_empty_collection_stores_describer(empty_collection):
    await empty_collection.ensure_settings("pixels", WIDTH)
    assert (await empty_collection.status())["describer"] == "pixels"


async def test_open_missing_collection_raises_not_found(locations):
    with pytest.raises(NotFoundError):
        async with open_collection(locations.populated + "-missing", write=True):
            pass


async def test_backup_contains_every_row(populated_collection, tmp_path):
    await populated_collection.backup(tmp_path / "copy")
    counts = []
    for directory in list((tmp_path / "copy").glob("shard-?")) or [tmp_path / "copy"]:
        async with open_collection(str(directory)) as copy:
            counts.append((await copy.status())["count"])
    assert sum(counts) == ROW_COUNT


async def test_empty_collection_returns_empty_results(empty_collection):
    await empty_collection.add([], [])
    requests = [
        empty_collection.top_k(MODEL),
        empty_collection.nearest(VECTORS[0]),
        empty_collection.sample(5),
        empty_collection.page(),
        empty_collection.find(["a"]),
    ]
    assert [len(await request) for request in requests] == [0] * 5
    assert ((await empty_collection.status())["count"], await empty_collection.models()) == (0, [])


async def test_reads_observe_earlier_writes_in_order(empty_collection):
    await empty_collection.add(["a", "b", "c", "a"], VECTORS[:4], [{"v": n} for n in range(4)])
    await empty_collection.delete(["b", "c", "absent"])
    await empty_collection.add(["c"], VECTORS[4:5])
    rows = await empty_collection.find(["a", "b", "c"])
    assert (rows.ids, rows.attributes) == (["a", "c"], [{"v": 3}, {}])
    assert np.array_equal(rows.vectors, VECTORS[3:5])
    assert (
        sorted((await empty_collection.top_k(MODEL)).ids)
        == sorted((await empty_collection.sample(9)).ids)
        == ["a", "c"]
    )
    assert (await empty_collection.status())["count"] == 2


async def test_integer_id_equals_its_decimal_string(empty_collection):
    await empty_collection.add([7, np.int64(2**62)], VECTORS[:2])
    assert (await empty_collection.find(["7", 2**62, "07"])).ids == ["7", str(2**62)]


async def test_top_k_breaks_ties_by_id(empty_collection):
    await empty_collection.add(list("dbeac"), np.repeat(VECTORS[:1], 5, axis=0))
    first = await empty_collection.top_k(MODEL, 3)
    assert first.ids + (await empty_collection.top_k(MODEL, 3, after=first.cursor)).ids == list("abcde")


@pytest.mark.parametrize(
    "rows",
    [
        (["a", "b"], [[0] * WIDTH, [0] * (WIDTH - 1)]),
        (["a", "b"], [[0] * WIDTH, [np.nan] * WIDTH]),
        (["a", ""], VECTORS[:2]),
        (["a", "b"], VECTORS[:1]),
        (["a", "b"], VECTORS[:2], [{}, {"when": object()}]),
    ],
    ids=["width", "NaN", "empty id", "too few vectors", "attribute that is not JSON"],
)
async def test_add_with_invalid_row_names_it_and_stores_nothing(empty_collection, rows):
    with pytest.raises(InputError, match="row 1"):
        await empty_collection.add(*rows)
    assert len(await empty_collection.page()) == 0
