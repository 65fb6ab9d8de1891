"""Test `topclass worker` processes that are stopped, killed or out of disk space."""

import asyncio
import json
import resource
import subprocess

import psutil
import pytest
from kafka_processes import TOPCLASS, WorkerProcess
from prometheus_client.parser import text_string_to_metric_families

from topclass_streams import UnavailableError, connect, running_worker
from topclass_streams.local_broker.broker import find_free_port


async def wait_for_owners(client):
    """Return each shard's owner, once every shard is current."""
    async with asyncio.timeout(90):
        while (status := await client.status())["missing_shards"]:
            await asyncio.sleep(0.1)
    return [shard["owner"] for shard in status["shards"]]


async def test_queries_stay_correct_while_a_worker_joins_restarts_and_dies(
    make_collection_url, vectors, model, tmp_path, caplog
):
    url = make_collection_url()
    caplog.set_level("INFO", "topclass_streams")
    async with running_worker(url, tmp_path / "steady", shards=4), connect(url) as client:
        await client.add(range(2_000), vectors[:2_000])
        expected = (await client.top_k(model, 50)).ids
        with WorkerProcess(url, tmp_path / "restarted", "--session-timeout", 120) as restarted_worker:
            joined = asyncio.ensure_future(restarted_worker.wait_until_ready())
            while not joined.done():
                assert (await client.top_k(model, 50)).ids == expected
                await asyncio.sleep(0.05)
            name = joined.result()["worker"]
            its_shards = [shard["shard"] for shard in joined.result()["shards"]]
            before = await wait_for_owners(client)
            assert before.count(name) == 2

            caplog.clear()
            assert await asyncio.to_thread(restarted_worker.stop) == 0
            with pytest.raises(UnavailableError, match=f"shards {its_shards[0]}, {its_shards[1]} of"):
                await client.top_k(model, 50, timeout_s=2)
            async with connect(url) as reader:
                partial = await reader.top_k(model, 50, timeout_s=2, allow_partial=True)
            assert partial.missing_shards == its_shards
            assert 0 < len(set(partial.ids) & set(expected)) < 50
            restarted_worker.flags = ("--session-timeout", 2)
            await restarted_worker.start().wait_until_ready()
            assert await wait_for_owners(client) == before
            assert "assigned shards" not in caplog.text

            await asyncio.sleep(1)  # its shorter session starts with its first heartbeat
            restarted_worker.kill()
            await client.delete(expected[:1])
            assert (await client.top_k(model, 49, timeout_s=60)).ids == expected[1:]
            assert name not in await wait_for_owners(client)


async def test_worker_serves_health_and_metrics_and_exits_on_full_disk(
    make_collection_url, vectors, model, make_external_client, tmp_path
):
    url = make_collection_url()
    with WorkerProcess(url, tmp_path / "worker", "--shards", 1) as worker:
        await worker.wait_until_ready()
        assert worker.get("/health")[0] == 200
        sockets = psutil.Process(worker.process.pid).net_connections()
        assert [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN] == ["127.0.0.1"]
        async with connect(url) as client:
            await client.register("cat", model)
            command = [*TOPCLASS, "watch", url, "cat", "--min-score", "-9", "--json"]
            with subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
            ) as watch:
                try:
                    assert "Watching" in watch.stderr.readline()
                    make_external_client(url).send_records("descriptors", [("bad", b"?")])
                    await client.add(range(10), vectors[:10])
                    assert json.loads(watch.stdout.readline())["id"] == "0"
                finally:
                    watch.terminate()
            await client.top_k("cat")
            await client.top_k("cat")  # the first is counted only after its reply is acknowledged
            samples = [
                s
                for family in text_string_to_metric_families(worker.get("/metrics")[1])
                for s in family.samples
            ]
            metrics = {
                (sample.name.removeprefix("topclass_"), *sample.labels.values()): sample.value
                for sample in samples
            }
            assert (
                metrics["descriptors_total",] == metrics["shard_rows", "0"] == metrics["matches_total",] == 10
            )
            assert (metrics["rejections_total", "descriptors"], metrics["shard_lag", "0"]) == (1, 0)
            assert metrics["request_seconds_count", "top_k"] >= 1

            await client.unwatch("cat")
            resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
            await client.add(range(12_000), vectors)
            assert worker.process.wait(60) == 1
            assert "is full; free some space" in worker.log
            assert "Traceback" not in worker.log
            async with running_worker(url, worker.state_directory):
                assert (await client.status())["count"] == 12_000


def test_broker_command_listens_on_loopback_and_stops_kafka_on_exit(tmp_path):
    command = [*TOPCLASS, "broker", "--port", str(find_free_port()), "--data", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as broker:
        try:
            assert "Kafka is ready" in broker.stdout.readline()
            (java,) = psutil.Process(broker.pid).children()
            hosts = {s.laddr.ip for s in java.net_connections() if s.status == psutil.CONN_LISTEN}
            assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
        finally:
            broker.terminate()
    assert (broker.returncode, java.is_running()) == (0, False)
