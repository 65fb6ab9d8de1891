"""Test the client against two workers that share four shards."""

import asyncio

import numpy as np
import pytest
import pytest_asyncio

import topclass
from topclass_streams import BrokerError, UnavailableError, connect, running_worker
from topclass_streams.local_broker.broker import find_free_port

pytestmark = pytest.mark.asyncio(loop_scope="module")
IDS = [f"https://images.example.org/{'crawl/' * 25}{n}.jpg" for n in range(12_000)]
ATTRIBUTES = [{"n": n, "site": "abc"[n % 3]} for n in range(12_000)]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def client(make_collection_url, tmp_path_factory, vectors):
    url = make_collection_url()
    directory = tmp_path_factory.mktemp("client")
    async with (
        connect(url, create=True, shards=4) as client,
        running_worker(url, directory / "a"),
        running_worker(url, directory / "b"),
    ):
        await client.add(IDS, vectors, ATTRIBUTES)
        await client.settle()
        yield client


@pytest.fixture(scope="module")
def embedded(tmp_path_factory, vectors):
    with topclass.open(tmp_path_factory.mktemp("embedded")) as index:
        index.add(IDS, vectors, ATTRIBUTES)
        yield index


async def test_status_reports_shards_owners_counts_and_lag(client):
    status = await client.status()
    assert (status["count"], status["width"], status["lag"], status["missing_shards"]) == (12_000, 8, 0, [])
    assert sorted(shard["owner"] for shard in status["shards"]) == sorted(status["workers"] * 2)
    assert all(2_700 < shard["count"] < 3_300 and shard["lag"] == 0 for shard in status["shards"])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"k": 10_000, "include": True},
        {"where": {"site": ["a", "b"], "n": {"lt": 500}}, "include": ["n"]},
        {"exclude": IDS[:9_000]},
        {"min_score": 1.0, "k": 5_000},
        {"min_score": 99.0, "include": True},
        {"order": "uncertain"},
    ],
    ids=lambda options: "-".join(options) or "plain",
)
async def test_top_k_across_shards_equals_embedded_result(client, embedded, model, options):
    options = options | {"strategy": "exact"}
    actual = await client.top_k(model, **options)
    expected = embedded.top_k(model, **options)
    assert (actual.ids, actual.attributes) == (expected.ids, expected.attributes)
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-9)


async def test_guided_neighbours_and_nearest_across_shards_match_embedded(client, embedded, model, vectors):
    assert len(set((await client.top_k(model)).ids) & set(embedded.top_k(model, strategy="exact").ids)) >= 95
    actual = await client.top_k(model, 20, strategy="neighbours", s=400)
    assert actual.work.strategy == "neighbours"
    assert len(set(actual.ids) & set(embedded.top_k(model, 20, strategy="neighbours", s=400).ids)) >= 16
    assert (await client.nearest(vectors[7], 5)).ids == embedded.nearest(vectors[7], 5).ids


async def test_export_returns_every_row_above_min_score_in_pages(client, embedded, model):
    pages = [page async for page in client.export(model, min_score=-5.0)]
    assert [len(page) for page in pages] == [10_000, 2_000]
    assert [id_ for page in pages for id_ in page.ids] == [
        i for p in embedded.export(model, -5.0) for i in p.ids
    ]


async def test_get_find_page_and_sample_return_stored_rows(client, embedded, vectors):
    np.testing.assert_array_equal(await client.get(IDS[::-1]), vectors[::-1])
    assert (await client.find([IDS[5], "none", IDS[5]])).attributes == [ATTRIBUTES[5]] * 2
    assert (await client.page(IDS[3], 700)).ids == embedded.page(IDS[3], 700).ids
    sample = await client.sample(50, seed=1)
    assert len(set(sample.ids)) == 50
    assert sample.ids == (await client.sample(50, seed=1)).ids
    with pytest.raises(topclass.NotFoundError, match="none"):
        await client.get([IDS[0], "none"])


async def test_top_k_uploads_an_oversized_model_once(client, embedded, make_external_client):
    random = np.random.default_rng(1)
    large = topclass.Model(
        topclass.Kernel("rbf", 0.1), random.random((20_000, 8)), random.normal(size=20_000)
    )
    where = {"n": {"lt": 200}}
    for _ in range(2):
        assert (await client.top_k(large, 5, where=where)).ids == embedded.top_k(large, 5, where=where).ids

    def is_chunk(message):
        return message.key().startswith(large.digest.encode())

    chunks = await asyncio.to_thread(make_external_client(client.url).read_messages, "models", 3, is_chunk, 1)
    assert b"".join(chunk.value() for chunk in chunks) == large.packed


async def test_reads_see_the_clients_own_writes(client, vectors):
    for n in range(5):
        await client.add(["mine"], vectors[n] + 50)
        np.testing.assert_array_equal(await client.get(["mine"]), [vectors[n] + 50])
        await client.delete(["mine"])
        assert (await client.nearest(vectors[n] + 50, 1)).ids != ["mine"]


async def test_timed_out_read_is_resent_without_waiting_for_the_progress_check(client, monkeypatch):
    send_request = client._request_client.send_request
    errors = [UnavailableError("timed out")]

    async def time_out_once(*arguments):
        if errors:
            raise errors.pop()
        return await send_request(*arguments)

    await client.delete(["none"])
    monkeypatch.setattr(client._request_client, "send_request", time_out_once)
    monkeypatch.setattr(client, "_are_shards_advancing", asyncio.Event().wait)
    assert await asyncio.wait_for(client.count_rows(), 60) == 12_000


async def test_top_k_by_name_uses_the_last_registered_model(client, embedded, model):
    opposite = model.replace(coefficients=-model.coefficients)
    for version in (model, opposite):
        await client.register("cat", version)
        assert (await client.top_k("cat", 5)).ids == embedded.top_k(version, 5).ids
    assert (await client.models(), (await client.model("cat")).digest) == (["cat"], opposite.digest)
    with pytest.raises(topclass.NotFoundError, match="dog"):
        await client.top_k("dog")


async def test_invalid_input_raises_and_writes_nothing(client, vectors):
    with pytest.raises(topclass.InputError, match="width is 8"):
        await client.add(["a"], [[1.0, 2.0]])
    with pytest.raises(topclass.InputError, match="width is 8"):
        await client.nearest([1.0, 2.0])
    with pytest.raises(topclass.InputError, match="metric 'l2', not 'l1'"):
        await connect(client.url, create=True, metric="l1").__aenter__()
    assert (await client.status())["count"] == 12_000


async def test_query_without_workers_times_out_and_status_lists_missing_shards(
    make_collection_url, model, vectors
):
    async with connect(make_collection_url(), create=True, shards=2) as client:
        await client.add(range(3), vectors[:3])
        with pytest.raises(UnavailableError, match=r"no worker answered.*topclass worker"):
            await client.top_k(model, timeout_s=0.2)
        status = await client.status()
    assert (status["workers"], status["missing_shards"], status["lag"]) == ([], [0, 1], 3)
    async with connect(client.url, timeout_s=2) as writer:
        await writer.delete(["0"])
        with pytest.raises(UnavailableError, match="no worker answered"):
            await writer.settle()


async def test_connect_to_missing_collection_or_broker_raises(make_collection_url):
    url = make_collection_url()
    for _ in range(2):  # looking does not create it
        with pytest.raises(topclass.NotFoundError, match="topclass create"):
            await connect(url).__aenter__()
    with pytest.raises(topclass.InputError, match="has 1 brokers"):
        await connect(url, create=True, replication=3).__aenter__()
    with pytest.raises(BrokerError, match="broker is running"):
        await connect(f"kafka://127.0.0.1:{find_free_port()}/a", timeout_s=0.3).__aenter__()


async def test_concurrent_creates_agree_on_settings(make_collection_url):
    async def create_collection(url, width):
        async with connect(url, create=True, width=width) as collection:
            return collection.settings

    url = make_collection_url()
    outcomes = await asyncio.gather(
        *(create_collection(url, width) for width in (3, 4, 5)), return_exceptions=True
    )
    (winner,) = (outcome for outcome in outcomes if not isinstance(outcome, topclass.InputError))
    assert await create_collection(url, None) == winner


async def test_undecided_settings_come_from_the_first_writer(make_collection_url, vectors):
    url = make_collection_url()
    async with connect(url, create=True) as first, connect(url, metric="l1", describer="colours") as second:
        await second.add(["a"], vectors[0])
        with pytest.raises(topclass.InputError, match="width is 8"):
            await first.add(["b"], [1.0, 2.0])
        assert (first.settings.metric, first.settings.describer) == ("l1", "colours")


async def test_first_row_decides_the_metric_when_width_is_known(
    make_collection_url, make_external_client, tmp_path
):
    url = make_collection_url()
    async with connect(url, create=True, width=2, shards=1) as client, running_worker(url, tmp_path):
        await client.ensure_settings("colours", 2)
        external_client = make_external_client(url)
        external_client.send_records("descriptors", [("a", {"vector": [1, 2]})])
        assert (await asyncio.to_thread(external_client.send_request, op="count", offset=0))["count"] == 1
        with pytest.raises(topclass.InputError, match="metric 'l2', not 'l1'"):
            await connect(url, create=True, metric="l1").__aenter__()
        with pytest.raises(topclass.InputError, match="describer 'colours'"):
            await client.ensure_settings("shapes", 2)
