"""Test a worker under limits on message size and open files, and with a relay that cannot commit."""

import asyncio
import re
import resource
from functools import partial

import aiohttp
import pytest
from aiokafka.errors import RequestTimedOutError
from kafka_processes import WorkerProcess, alter_topic_config

from topclass_streams import BrokerError, connect, limits, running_worker
from topclass_streams.kafka.batch_producer import BatchProducer
from topclass_streams.local_broker.broker import find_free_port
from topclass_streams.metadata.topics import TOPIC_CONFIGS
from topclass_streams.worker import health_server


async def test_advised_max_message_bytes_fits_full_batches_and_replies(
    make_collection_url, vectors, tmp_path
):
    url = make_collection_url()
    attributes = [{"text": "x" * 1_000}] * 3_000
    async with connect(url, create=True, shards=1) as client:
        await alter_topic_config(url, "replies", {"max.message.bytes": limits.MAX_SENT_BYTES})
        with pytest.raises(BrokerError, match=r"replies has max\.message\.bytes") as refusal:
            async with running_worker(url, tmp_path):
                pass
        advised_bytes = re.search(r"set it to (\d+)", str(refusal.value))[1]
        for role in TOPIC_CONFIGS:
            await alter_topic_config(url, role, {"max.message.bytes": advised_bytes})
        async with running_worker(url, tmp_path):
            await client.add(range(3_000), vectors[:3_000], attributes)
            assert (await client.find(range(3_000))).attributes == attributes


async def test_four_shards_run_under_a_limit_of_1024_open_files(
    make_collection_url, vectors, model, tmp_path
):
    url = make_collection_url()
    set_limits = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (256, 1_024))
    with WorkerProcess(url, tmp_path / "worker", "--shards", 4, preexec_fn=set_limits) as worker:
        await worker.wait_until_ready()
        assert resource.prlimit(worker.process.pid, resource.RLIMIT_NOFILE) == (1_024, 1_024)
        async with connect(url) as client:
            await client.add(range(len(vectors)), vectors)
            assert (await client.top_k(model, 1)).ids == [str(model.decision_function(vectors).argmax())]


async def wait_for_http_status(url, expected_status):
    async with asyncio.timeout(60), aiohttp.ClientSession() as session:
        while True:
            async with session.get(url) as response:
                if response.status == expected_status:
                    return
            await asyncio.sleep(0.1)


async def test_health_fails_while_the_relay_is_stalled(make_collection_url, vectors, tmp_path, monkeypatch):
    async def raise_timeout(*_):
        raise RequestTimedOutError

    url = make_collection_url()
    port = find_free_port()
    monkeypatch.setattr(health_server, "_MAX_SILENCE_S", 2.0)
    async with running_worker(url, tmp_path, shards=1, http=("127.0.0.1", port)), connect(url) as client:
        await wait_for_http_status(f"http://127.0.0.1:{port}/health", 200)
        with monkeypatch.context() as patch:
            patch.setattr(BatchProducer, "commit_transaction", raise_timeout)
            await client.add(range(10), vectors[:10])
            await wait_for_http_status(f"http://127.0.0.1:{port}/health", 503)
            await wait_for_http_status(f"http://127.0.0.1:{port}/ready", 503)
        await wait_for_http_status(f"http://127.0.0.1:{port}/health", 200)
        assert await client.count_rows() == 10
