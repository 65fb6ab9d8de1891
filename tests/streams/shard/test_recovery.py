"""Test workers that start from an empty, stale, foreign or damaged state directory."""

import asyncio
import gc
import logging
import shutil

import numpy as np
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete
from kafka_processes import alter_topic_config

import topclass
from topclass_streams import BrokerError, connect, running_worker
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.connection import Connection
from topclass_streams.kafka.partition_reader import PartitionReader
from topclass_streams.worker.group.faust_overrides import WorkerApp


@pytest.fixture
def url(make_collection_url):
    return make_collection_url()


@pytest.fixture
async def client(url, caplog):
    caplog.set_level(logging.INFO, "topclass_streams")
    async with connect(url, create=True, shards=1, timeout_s=60) as client:
        yield client


def run_worker(url, directory):
    return running_worker(url, directory, session_timeout_s=2)


async def read_rows(client):
    rows = await client.page(None, 10_000)
    return dict(zip(rows.ids, rows.vectors.tolist(), strict=True))


def read_stored_ids(directory):
    with topclass.open(directory / "shard-0", read_only=True) as index:
        return sorted(index.page(None, 10_000).ids)


async def read_changelog_keys(url):
    async with PartitionReader(CollectionAddress.parse(url), "log") as reader:
        return [record.key async for record in reader.read_to_end()]


async def test_empty_and_stale_directories_rebuild_after_compaction(url, client, vectors, tmp_path, caplog):
    eager_compaction = {
        "segment.ms": 100,
        "min.compaction.lag.ms": 0,
        "min.cleanable.dirty.ratio": 0,
        "delete.retention.ms": 100,
    }
    await alter_topic_config(url, "log", eager_compaction)
    async with run_worker(url, tmp_path / "live"):
        await client.add(range(100), vectors[:100])
        await client.backup(tmp_path / "old")
        await client.add(range(50), vectors[100:150])
        await client.delete(range(90, 100))
        async with asyncio.timeout(60):
            await client.settle()
            while b"99" in await read_changelog_keys(url):
                await client.add(["tick"], vectors[0])  # a write closes the segment before it
                await asyncio.sleep(0.15)
        live = await read_rows(client)
    assert len(live) == 91
    assert "99" in read_stored_ids(tmp_path / "old")
    await client.backup(tmp_path / "old")
    assert "unread tombstones may have expired" in caplog.text
    assert read_stored_ids(tmp_path / "old") == sorted(live)
    async with run_worker(url, tmp_path / "empty"):
        assert await read_rows(client) == live


async def test_worker_started_from_backup_answers_only_after_catching_up(
    url, client, vectors, model, tmp_path, make_external_client, caplog
):
    async with run_worker(url, tmp_path / "first"):
        await client.add(range(100), vectors[:100])
        await client.register("cat", model)
        steps = []
        assert await client.backup(tmp_path / "backup", lambda *step: steps.append(step)) == 100
        assert steps[-1][0] == steps[-1][1] > 100
        await client.delete(range(10))
        await client.settle()
    await client.add(range(100, 12_000), vectors[100:])  # these wait for a relay
    external_client = make_external_client(url)
    external_client.send_records("queries", [(None, {"id": "early", "op": "count"})])
    with topclass.open(tmp_path / "backup" / "shard-0", read_only=True) as index:
        assert (len(index), index.models()) == (100, ["cat"])
    async with run_worker(url, tmp_path / "backup"):
        assert (await asyncio.to_thread(external_client.read_reply, "early"))["count"] == 11_990
    assert "rebuilding shard" not in caplog.text


async def test_diverged_checkpoint_triggers_a_rebuild(url, client, vectors, tmp_path, caplog):
    """A backup runs the worker's own code for following a shard, without the wait to join a group."""
    async with run_worker(url, tmp_path / "live"):
        await client.add(["a", "b"], vectors[:2])
        await client.settle()
    corruptions = {
        "is beyond the end of the changelog": lambda checkpoint: {"offset": 10**6},
        "the changelog was truncated": lambda checkpoint: {"last": [checkpoint["last"][0], 5]},
    }
    for index, (reason, corrupt) in enumerate(corruptions.items()):
        directory = shutil.copytree(tmp_path / "live", tmp_path / str(index))
        with topclass.open(directory / "shard-0") as index:
            index.apply_changes(
                topclass.Rows(["ghost"], vectors[:1], [{}]), (), index.progress | corrupt(index.progress)
            )
        await client.backup(directory)
        assert reason in caplog.text
        assert read_stored_ids(directory) == ["a", "b"]

    async with Connection(CollectionAddress.parse(url)) as connection:
        admin = await connection.connect()
        log = connection.address.get_topic("log")
        await alter_topic_config(url, "log", {"cleanup.policy": "compact,delete", "retention.ms": -1})
        await admin.delete_records({TopicPartition(log, 0): RecordsToDelete(2)})
        assert await client.backup(tmp_path / "live") == 2
        with pytest.raises(BrokerError, match="has lost shard 0's records"):
            await client.backup(tmp_path / "empty")
        await admin.delete_topics([log])
        while log in await connection.fetch_partition_counts():
            await asyncio.sleep(0.05)
    async with run_worker(url, tmp_path / "live"):
        await client.add(range(20), vectors[:20])
        assert sorted(await read_rows(client)) == sorted(map(str, range(20)))
    assert "the topic was recreated" in caplog.text
    (quarantined,) = (tmp_path / "live").glob("shard-0.old-*")
    with topclass.open(quarantined) as index:
        assert len(index) == 2


async def test_drop_stops_workers_and_recreated_collection_is_empty(url, client, vectors, tmp_path):
    async with run_worker(url, tmp_path / "live"):
        await client.add(["old"], vectors[0])
        await client.backup(tmp_path / "away")
        await client.drop()
    assert not list((tmp_path / "live").glob("shard*"))
    async with Connection(CollectionAddress.parse(url)) as connection:
        assert not [
            name
            for name in await connection.fetch_partition_counts()
            if name.startswith(connection.address.get_topic(""))
        ]
    async with (
        connect(url, create=True, shards=1, metric="l1") as recreated,
        run_worker(url, tmp_path / "away"),
    ):
        await recreated.add(["new"], [1.0, 2.0])
        assert await read_rows(recreated) == {"new": [1.0, 2.0]}


async def test_standing_query_matches_only_new_rows_across_a_restart(url, client, vectors, model, tmp_path):
    scores = model.decision_function(vectors[:300])
    await client.register("cat", model)
    await client.add(range(100), vectors[:100])
    matches = await client.watch("cat", 0.5)
    async with run_worker(url, tmp_path):
        await client.add(range(100, 200), vectors[100:200], [{"n": n} for n in range(100, 200)])
        await client.settle()
    await client.add(range(200, 300), vectors[200:300])
    expected = [n for n in range(100, 300) if scores[n] >= 0.5]
    async with run_worker(url, tmp_path), asyncio.timeout(60):
        actual = [await anext(matches) for _ in expected]
        assert (await client.status())["watches"] == {"cat": 0.5}
        await client.unwatch("cat")
        await client.add(["unwatched"], vectors[expected[0]])
        await client.settle()
        await client.watch("cat", 0.5)
        await client.add(["last"], vectors[expected[0]])
        assert (await anext(matches))["id"] == "last"
    assert [int(match["id"]) for match in actual] == expected
    np.testing.assert_allclose([match["score"] for match in actual], scores[expected])
    assert actual[0]["attributes"] == {"n": expected[0]}


async def test_locked_or_foreign_directory_is_refused(url, make_collection_url, client, vectors, tmp_path):
    async with run_worker(url, tmp_path):
        await client.add(["a"], vectors[0])
        with pytest.raises(topclass.StoreError, match="another process is using"):
            await run_worker(url, tmp_path).__aenter__()
        assert len(await client.get(["a"])) == 1
    with pytest.raises(topclass.StoreError, match="holds the collection"):
        await run_worker(make_collection_url(), tmp_path).__aenter__()


@pytest.mark.parametrize("damaged_part", ["manifest", "page"])
async def test_damaged_shard_is_quarantined_and_rebuilt(url, client, vectors, tmp_path, caplog, damaged_part):
    async with run_worker(url, tmp_path):
        await client.add(range(900), np.tile(vectors[:900], 8))
        expected = await read_rows(client)
    pattern = "MANIFEST-*" if damaged_part == "manifest" else "*.sst"
    path = max(tmp_path.glob(f"shard-0/*/{pattern}"), key=lambda path: path.stat().st_size)
    contents = path.read_bytes()
    path.write_bytes(
        contents[:-50] if damaged_part == "manifest" else contents[:99_000] + bytes(8) + contents[99_008:]
    )
    async with run_worker(url, tmp_path), asyncio.timeout(60):
        while True:
            try:
                assert await read_rows(client) == expected
                break
            except topclass.StoreError:  # opening does not read this page, so a query finds the damage
                assert damaged_part == "page"
                await asyncio.sleep(0.2)
    assert "rebuilding shard 0 from the changelog, because the store" in caplog.text
    assert len(list(tmp_path.glob(f"shard-0.old-*/*/{path.name}"))) == 1


async def test_worker_rejoins_after_faust_crashes(url, client, vectors, tmp_path, caplog):
    async with run_worker(url, tmp_path):
        await client.add(["a"], vectors[0])
        group = f"{CollectionAddress.parse(url).name}.workers.{client.settings.epoch}"
        (app,) = (
            instance
            for instance in gc.get_objects()
            if type(instance) is WorkerApp and instance.conf.id == group
        )
        await app.crash(RuntimeError("a commit failed"))
        async with asyncio.timeout(30):
            while "rejoining the consumer group" not in caplog.text:
                await asyncio.sleep(0.1)
        assert len(await client.get(["a"])) == 1


@pytest.mark.parametrize(
    ("role", "changes"),
    [
        ("log", {"cleanup.policy": "delete"}),
        ("registry", {"cleanup.policy": "compact,delete"}),
        ("descriptors", {"cleanup.policy": "compact"}),
        ("descriptors", {"retention.ms": 60_000}),
    ],
)
async def test_worker_refuses_topic_config_that_would_lose_data(url, client, tmp_path, role, changes):
    await alter_topic_config(url, role, changes)
    with pytest.raises(BrokerError, match=f"{role} .*would lose data"):
        await run_worker(url, tmp_path).__aenter__()


async def test_worker_stops_if_broker_refuses_its_session_timeout(url, client, tmp_path):
    with pytest.raises(BrokerError, match="InvalidSessionTimeout"):
        await running_worker(url, tmp_path, session_timeout_s=10**5).__aenter__()
