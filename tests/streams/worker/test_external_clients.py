"""Test the public topics with librdkafka, default settings and plain JSON."""

import asyncio
import gc
import hashlib
import json
import time

import numpy as np
import pytest
from aiokafka import AIOKafkaProducer
from confluent_kafka.admin import AdminClient, NewTopic

from topclass_streams import connect, limits, running_worker
from topclass_streams.worker.group.faust_overrides import WorkerApp


@pytest.fixture(scope="module")
def url(start_collection):
    return start_collection(width=8)


def make_descriptor(vector, **attributes):
    return {"vector": vector.tolist(), "attributes": attributes}


@pytest.mark.parametrize("compression", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_writes_and_queries_work_with_any_compression(url, make_external_client, vectors, model, compression):
    external_client = make_external_client(url, **{"compression.type": compression})
    ids = [f"{compression}/{n}" for n in range(50)]
    writes = [(id_, make_descriptor(vectors[n + 100], by=compression)) for n, id_ in enumerate(ids)]
    writes += [(id_, make_descriptor(vectors[n], by=compression)) for n, id_ in enumerate(ids)] + [
        (ids[0], None)
    ]
    offset = external_client.send_records("descriptors", writes)["0"]
    reply = external_client.send_request(model=model.to_json(), k=5, where={"by": compression}, offset=offset)
    scores = model.decision_function(vectors[1:50])
    assert [result["id"] for result in reply["results"]] == [ids[1 + n] for n in np.argsort(-scores)[:5]]
    assert [result["score"] for result in reply["results"]] == pytest.approx(np.sort(scores)[::-1][:5])
    results = external_client.send_request(op="get", ids=ids[1:2], offset="latest")["results"]
    assert results == [{"id": ids[1], **make_descriptor(vectors[1], by=compression)}]


def test_invalid_descriptor_is_dead_lettered_and_keeps_the_old_row(url, make_external_client, vectors):
    external_client = make_external_client(url, **{"compression.type": "zstd", "message.max.bytes": 10**7})
    bad = [b"not json", b'{"vector": [1]}', b'{"vector": [' + b"1," * 2_000_000 + b"1]}"]
    writes = [("kept", make_descriptor(vectors[0])), *(("kept", value) for value in bad)]
    last = external_client.send_records("descriptors", writes, headers={"crawler": "7"})["0"]
    assert (
        external_client.send_request(op="get", ids=["kept"], offset=last)["results"][0]["vector"]
        == vectors[0].tolist()
    )
    rejected = external_client.read_messages("rejected", 3, lambda message: message.key() == b"kept")
    headers = [dict(message.headers()) for message in rejected]
    assert [message.value() for message in rejected[:2]] == bad[:2]
    assert (headers[1]["crawler"], int(headers[1]["offset"])) == (b"7", last - 1)
    assert b"the width is 8" in headers[1]["reason"]
    assert headers[2]["truncated"] == b"true"


def test_aborted_transaction_adds_no_rows(url, make_external_client, vectors):
    external_client = make_external_client(url, **{"transactional.id": f"crawler-{time.time()}"})
    external_client.producer.init_transactions()
    for id_, end in (
        ("aborted", external_client.producer.abort_transaction),
        ("done", external_client.producer.commit_transaction),
    ):
        external_client.producer.begin_transaction()
        offsets = external_client.send_records("descriptors", [(id_, make_descriptor(vectors[0]))])
        end()
    actual = make_external_client(url).send_request(op="find", ids=["aborted", "done"], offset=offsets)
    assert [result["id"] for result in actual["results"]] == ["done"]


def test_invalid_requests_get_error_replies(url, make_external_client, model):
    external_client = make_external_client(url)
    saved = model.to_json()
    requests = [
        ({"model": saved, "k": 10**6}, "too_large"),
        ({"model": saved, "strategy": "fast"}, "bad_input"),
        ({"model": saved, "kk": 5}, "bad_input"),
        ({"model": saved, "timeout_s": -1}, "bad_input"),
        ({"model": saved, "offset": {"9": 0}}, "bad_input"),
        ({"model": saved | {"coefficients": [1]}}, "bad_model"),
        ({"model": saved | {"support_vectors": [[1]] * 4, "width": 1}}, "bad_model"),
        ({"model": 5}, "bad_model"),
        ({"model": "unregistered"}, "not_found"),
        ({"model": "0" * 64}, "not_found"),
        ({"op": "nearest", "vector": [1]}, "bad_input"),
        ({"op": "count", "offset": 10**9, "timeout_s": 2}, "unavailable"),
        ({}, "bad_input"),
    ]
    external_client.send_records(
        "queries", [(None, {"id": f"bad-{n}", **request}) for n, (request, _) in enumerate(requests)]
    )
    external_client.send_records("queries", [("garbled", b"{"), ("empty", None)])
    assert [external_client.read_reply(f"bad-{n}")["error"]["code"] for n in range(len(requests))] == [
        c for _, c in requests
    ]
    assert (
        external_client.read_reply("garbled")["error"]["code"]
        == external_client.read_reply("empty")["error"]["code"]
        == "bad_input"
    )
    assert (
        external_client.read_messages("rejected", 1, lambda message: message.key() == b"garbled")[0].value()
        == b"{"
    )


def test_chunked_model_gets_a_chunked_reply(url, make_external_client, vectors, model):
    external_client = make_external_client(url)
    contents = json.dumps(model.to_json()).encode()
    digest = hashlib.sha256(contents).hexdigest()
    external_client.send_records("models", [(f"{digest}:0", contents[:100]), (f"{digest}:1", contents[100:])])
    ids = [f"https://example.org/{'x' * 150}/{n}" for n in range(10_000)]
    offsets = external_client.send_records(
        "descriptors", [(id_, make_descriptor(v, long=True)) for id_, v in zip(ids, vectors, strict=False)]
    )
    request = {"model": digest, "k": 10_000, "where": {"long": True}, "offset": offsets}
    assert external_client.send_request(**request)["error"]["code"] == "too_large"
    external_client.send_records("queries", [(None, {"id": "long", "parts": True, **request})])
    count = external_client.read_reply("long")["parts"]
    chunks = [
        json.loads(m.value())
        for m in external_client.read_messages("replies", count, lambda m: m.key() == b"long")
    ]
    assert [chunk["part"] for chunk in chunks] == list(range(count))
    assert sorted(result["id"] for chunk in chunks for result in chunk["results"]) == sorted(ids)


async def test_request_burst_is_answered_once_during_ingestion(url, make_external_client, vectors, model):
    external_client = make_external_client(url)
    count = 4 * limits.MAX_OPEN_REQUESTS
    request = {"model": model.to_json(), "k": 1, "strategy": "exact", "timeout_s": 300}
    external_client.send_records("queries", [(None, {"id": f"flood-{n}", **request}) for n in range(count)])
    async with connect(url) as client:
        await client.add(["during"], vectors[0])
        assert len(await client.get(["during"])) == 1
    keys = [
        message.key()
        for message in external_client.read_messages(
            "replies", count, lambda m: (m.key() or b"").startswith(b"flood")
        )
    ]
    assert len(set(keys)) == count


async def test_worker_started_after_producer_ingests_and_drops_expired_requests(
    make_collection_url, make_external_client, vectors, tmp_path
):
    url = make_collection_url()
    external_client = make_external_client(url)
    external_client.send_records(
        "descriptors", [("bad", b"?"), ("a", make_descriptor(vectors[0])), ("b", make_descriptor(vectors[1]))]
    )
    external_client.send_records(
        "queries", [(None, {"id": "late", "op": "count", "timeout_s": 0.1}), (None, {"id": 7, "op": "count"})]
    )
    async with running_worker(url, tmp_path, shards=3), connect(url) as client:
        assert await asyncio.to_thread(external_client.read_reply, "7") == {"id": 7, "count": 2}
        assert (await client.status())["width"] == 8
    assert not external_client.read_messages(
        "replies", 1, lambda message: message.key() == b"late", timeout_s=0.3
    )


async def test_writes_from_different_partitioners_reach_the_same_row(
    make_collection_url, make_external_client, vectors, tmp_path
):
    url = make_collection_url()
    ids = [f"{n}.jpg" for n in range(60)]
    external_client = make_external_client(url)
    topic = f"{external_client.name}.descriptors"
    admin = AdminClient({"bootstrap.servers": external_client.address})
    admin.create_topics([NewTopic(topic, 3)])[topic].result()

    async def read_contents():
        actual = await asyncio.to_thread(external_client.send_request, op="find", ids=ids, offset="latest")
        return {result["id"]: result["vector"] for result in actual["results"]}

    async with (
        running_worker(url, tmp_path / "first", shards=2, session_timeout_s=2),
        AIOKafkaProducer(bootstrap_servers=external_client.address) as murmur2_producer,
    ):
        for id_ in ids:
            await murmur2_producer.send_and_wait(
                topic, json.dumps(make_descriptor(vectors[0])).encode(), id_.encode()
            )
        assert len(await read_contents()) == 60
        external_client.send_records(
            "descriptors",
            [(id_, None) for id_ in ids[:20]] + [(id_, make_descriptor(vectors[1])) for id_ in ids[20:]],
        )
        assert len(await read_contents()) == 40
        async with connect(url) as client:
            await client.delete(ids[20:40])
            await client.settle()
    async with running_worker(url, tmp_path / "rebuilt", session_timeout_s=2):
        assert await read_contents() == dict.fromkeys(ids[40:], vectors[1].tolist())


async def test_requests_during_rebalances_are_all_answered(
    make_collection_url, make_external_client, tmp_path
):
    url = make_collection_url()
    rng = np.random.default_rng(0)
    waiting = set()
    external_client = make_external_client(url)
    async with running_worker(url, tmp_path, shards=2):
        apps = (instance for instance in gc.get_objects() if type(instance) is WorkerApp)
        (app,) = (app for app in apps if app.conf.id.startswith(f"{external_client.name}."))
        app.tables.recovery.recovery_delay = 0.1  # widens the moment in which Faust drops what it fetches
        thread = app.consumer._thread
        # This one stays open, so nothing after it can be committed.
        external_client.send_records(
            "queries", [(None, {"id": "open", "op": "count", "offset": 10**9, "timeout_s": 4})], partition=0
        )
        for index in range(6):
            await asyncio.sleep(0.4)
            thread.thread_loop.call_soon_threadsafe(thread._consumer._coordinator.request_rejoin)
            await asyncio.sleep(rng.uniform(0, 0.05))
            external_client.send_records("queries", [(None, {"id": index, "op": "count"})], partition=0)
            waiting.add(b"%d" % index)

        def is_first_reply(message):
            return message.key() in waiting and not waiting.remove(message.key())

        await asyncio.to_thread(external_client.read_messages, "replies", len(waiting), is_first_reply, 10)
    assert not waiting
