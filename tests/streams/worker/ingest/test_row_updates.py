"""Test attribute updates and deletion by filter on Kafka."""

import numpy as np
import pytest

from topclass import InputError
from topclass_streams import connect, running_worker
from topclass_streams.messages.row_update import compute_version


@pytest.fixture
async def client(make_collection_url):
    async with connect(make_collection_url(), create=True, shards=3, timeout_s=60) as client:
        yield client


async def read_rows(client):
    rows = await client.page(None, 10_000)
    return {
        id_: (vector[0], row)
        for id_, vector, row in zip(rows.ids, rows.vectors, rows.attributes, strict=True)
    }


async def test_updates_keep_their_order_in_a_backlog_and_leave_whole_rows(
    client, tmp_path, make_external_client
):
    rng = np.random.default_rng(0)
    expected = {}
    records = [("first", {"vector": [0]}), ("first", None)]
    for step in range(1500):
        id_ = str(rng.integers(100))
        action = rng.choice(["add", "delete", "update", "delete_if"], p=[0.2, 0.05, 0.65, 0.1])
        if action == "add":
            records.append((id_, {"vector": [step], "attributes": {"added": step}}))
            expected[id_] = (step, {"added": step})
        elif action == "update":
            records.append((id_, {"update_attributes": {f"a{step % 3}": step}}))
            expected.get(id_, (0, {}))[1][f"a{step % 3}"] = step
        elif action == "delete":
            records.append((id_, None))
            expected.pop(id_, None)
        elif step % 2 and id_ in expected:
            records.append((id_, {"delete_if_version": compute_version(expected.pop(id_)[1])}))
        else:
            records.append((id_, {"delete_if_version": compute_version({"stale": True})}))
    make_external_client(client.url).send_records("descriptors", records)
    for directory in ("relaying", "rebuilt"):
        async with running_worker(client.url, tmp_path / directory, session_timeout_s=2):
            assert await read_rows(client) == expected


async def test_filters_and_updates_span_workers(client, tmp_path, model, vectors, make_external_client):
    external_client = make_external_client(client.url)
    async with running_worker(client.url, tmp_path / "a"), running_worker(client.url, tmp_path / "b"):
        await client.add(range(12_000), vectors, [{"row": row} for row in range(12_000)])
        await client.register("watched", model)
        await client.settle()
        matches = await client.watch("watched", -100)
        await client.update_attributes([0, "unknown"], {"rare": "x" * 40_000})
        await client.update_attributes([0], {"oversized": "x" * 40_000})
        where = {"rare": {"missing": False}, "oversized": {"missing": True}}
        assert await client.summarize_filter(where) == (1, ["oversized"])
        assert (await client.top_k(model, where=where)).unknown_attributes == ["oversized"]
        with pytest.raises(InputError, match="every row"):
            await client.delete_where(where)
        assert await client.delete_where({"row": {"gte": 1000}}) == 11_000
        assert await client.count_rows() == 1000
        np.testing.assert_array_equal(await client.get([0]), vectors[:1])
        await client.add(["last"], vectors[0])
        assert (await anext(matches))["id"] == "last"
        assert (await client.status())["collection_id"] == client.settings.epoch
    (rejected,) = external_client.read_messages("rejected", 1)
    assert dict(rejected.headers())["code"] == b"too_large"
