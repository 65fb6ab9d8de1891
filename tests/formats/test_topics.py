"""Every later version must open the topics and the worker state directory that format 1 wrote."""

import asyncio
import base64
import json
import shutil
import time
from contextlib import aclosing, closing
from pathlib import Path

import msgspec
import numpy as np
import pytest
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata
from confluent_kafka import Consumer, Producer, TopicPartition

from topclass_streams import connect, running_worker

FIXTURES = Path(__file__).parent / "1"
TIMEOUT_S = 60


def make_vector(row):
    return [row / 64, (row * 7 % 16) / 16, 1.0]


# Rows 0 to 39 were added, 3 replaced and 4 deleted. After the checkpoint, 40 was added and 5 deleted.
EXPECTED_ROWS = {
    str(row): (make_vector(row), {"site": "ab"[row % 2], "row": row} if row < 10 else {})
    for row in range(41)
    if row not in (4, 5)
} | {"3": (make_vector(48), {"site": "c", "weight": 0.5, "checked": True})}


async def read_rows(client):
    rows = await client.page(None, 1000)
    assert len(set(rows.ids)) == len(rows.ids)
    return dict(zip(rows.ids, zip(rows.vectors.tolist(), rows.attributes, strict=True), strict=True))


def split_url(url):
    return url.removeprefix("kafka://").split("/")


def send_records(url, role, records):
    address, name = split_url(url)
    producer = Producer({"bootstrap.servers": address})
    for record in records:
        producer.produce(f"{name}.{role}", record["value"], record["key"], partition=record["partition"])
    assert producer.flush(TIMEOUT_S) == 0


def read_records(url, role, record_count):
    address, name = split_url(url)
    config = {"bootstrap.servers": address, "group.id": "test", "enable.auto.commit": False}
    with closing(Consumer(config)) as consumer:
        consumer.assign([TopicPartition(f"{name}.{role}", 0, 0)])
        messages = consumer.consume(record_count, TIMEOUT_S)
    assert len(messages) == record_count
    return [{"key": m.key(), "value": m.value(), "headers": m.headers() or []} for m in messages]


def decode_value(value):
    return msgspec.msgpack.decode(value) if value[0] >= 0x80 else json.loads(value)


def decode_task_message(record):
    chunk_index, chunk_count, contents = decode_value(record["value"])
    assert (chunk_index, chunk_count) == (0, 1)
    return decode_value(contents)


def assert_compatible(actual, expected):
    """`actual` may have additional fields. The values in `work` and the text of `message` may differ."""
    if isinstance(expected, dict):
        assert actual.keys() >= expected.keys()
        for name, value in expected.items():
            if name == "work":
                assert actual[name].keys() >= value.keys()
            elif name != "message":
                assert_compatible(actual[name], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_compatible(actual_item, expected_item)
    else:
        assert actual == (pytest.approx(expected) if isinstance(expected, float) else expected)


async def test_settings_models_and_matches_open_without_a_worker(restore_collection):
    async with connect(restore_collection()) as client:
        status = await client.status()
        assert (status["width"], status["metric"], status["describer"]) == (3, "l1", "fixture")
        assert (len(status["shards"]), status["lag"], status["watches"]) == (2, 0, {"small": 0.875})

        assert await client.models() == ["large", "small"]
        vectors = np.array([make_vector(row) for row in range(40)])
        small_model = await client.model("small")
        large_model = await client.model("large")
        np.testing.assert_allclose(small_model.decision_function(vectors), 2 * vectors[:, 0] - 0.25)
        expected_scores = np.exp(-0.5 * ((vectors - [0.25, 0.5, 1]) ** 2).sum(axis=1)) + 0.5
        np.testing.assert_allclose(large_model.decision_function(vectors), expected_scores, atol=1e-6)

        async with (
            asyncio.timeout(TIMEOUT_S),
            aclosing(await client.watch("small", from_start=True)) as match_stream,
        ):
            matches = [await anext(match_stream) for _ in range(6)]
        assert [match["id"] for match in matches] == ["36", "37", "38", "39", "3", "40"]
        assert [match["score"] for match in matches] == [0.875, 0.90625, 0.9375, 0.96875, 1.25, 1.0]


async def test_a_worker_rebuilds_from_the_log_and_continues_the_standing_query(restore_collection, tmp_path):
    url = restore_collection()
    async with connect(url) as client, running_worker(url, tmp_path):
        assert await read_rows(client) == EXPECTED_ROWS

        # An id that now hashed to another shard would keep its old row.
        await client.delete(EXPECTED_ROWS)
        await client.add(["low", "high"], [make_vector(0), make_vector(64)])
        assert (await read_rows(client)).keys() == {"low", "high"}
    match = json.loads(read_records(url, "matches", 7)[-1]["value"])
    assert_compatible(match, {"model": "small", "id": "high", "score": 1.75})


async def test_a_worker_resumes_from_the_state_directory(restore_collection, recording, tmp_path):
    # With tombstones for the rows before the checkpoints, only the state directory can supply those rows.
    for record in recording["topics"]["log"]["records"]:
        is_row = not record["key"].startswith(b"\xff")
        if is_row and record["offset"] < recording["checkpoint_offsets"][record["partition"]]:
            record["value"] = None
    url = restore_collection("released")
    state_directory = shutil.copytree(FIXTURES / "worker", tmp_path / "worker")
    async with connect(url) as client, running_worker(url, state_directory):
        assert await read_rows(client) == EXPECTED_ROWS
        assert (await client.top_k("small", where={"site": "b"})).ids == ["9", "7", "1"]


async def test_unrelayed_descriptors_give_the_recorded_rows_matches_and_rejections(
    restore_collection, recording, tmp_path
):
    expected = {role: recording["topics"][role]["records"] for role in ("matches", "rejected")}
    for role in expected:
        recording["topics"][role] |= {"records": [], "end_offsets": [0]}
    log = recording["topics"]["log"]
    log |= {"records": [record for record in log["records"] if record["offset"] == 0], "end_offsets": [1, 1]}
    recording["relay_offset"] = 0
    url = restore_collection()
    async with connect(url) as client, running_worker(url, tmp_path):
        assert await read_rows(client) == EXPECTED_ROWS

    assert_compatible(
        [json.loads(record["value"]) for record in read_records(url, "matches", 6)],
        [json.loads(record["value"]) for record in expected["matches"]],
    )
    (rejection,) = read_records(url, "rejected", 1)
    (expected_rejection,) = expected["rejected"]
    assert (rejection["key"], rejection["value"]) == (expected_rejection["key"], expected_rejection["value"])
    headers = dict(rejection["headers"])
    variable_headers = {"reason": headers["reason"], "topic": f"{split_url(url)[1]}.descriptors".encode()}
    assert_compatible(headers, dict(expected_rejection["headers"]) | variable_headers)


async def test_recorded_requests_get_the_recorded_replies(restore_collection, recording, tmp_path):
    url = restore_collection()
    expected_replies = recording["topics"]["replies"]["records"]
    async with running_worker(url, tmp_path):
        send_records(url, "queries", recording["topics"]["queries"]["records"])
        replies = await asyncio.to_thread(read_records, url, "replies", len(expected_replies))
    assert_compatible(
        {reply["key"]: decode_value(reply["value"]) for reply in replies},
        {reply["key"]: decode_value(reply["value"]) for reply in expected_replies},
    )


async def describe_worker_group(url, epoch):
    address, name = split_url(url)
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    try:
        (response,) = await admin.describe_consumer_groups([f"{name}.workers.{epoch}"])
    finally:
        await admin.close()
    return response.to_object()["groups"][0]


def decode_members(encoded_members):
    """From (metadata, assignment) pairs: the metadata without names, and the shards' owners."""
    members = []
    for metadata, encoded_assignment in encoded_members:
        member = json.loads(ConsumerProtocolMemberMetadata.decode(metadata).user_data)
        assignment = ConsumerProtocolMemberAssignment.decode(encoded_assignment)
        owners = json.loads(assignment.user_data)
        assert [tp.partition for tp in assignment.partitions()] == [owners.index(member.pop("name"))]
        members.append(member)
    return sorted(members, key=lambda member: member["owned"]), owners


async def test_workers_keep_the_group_protocol_and_answer_recorded_tasks(
    restore_collection, recording, tmp_path
):
    url = restore_collection()
    records = recording["topics"]["tasks"]["records"]
    expected_members, _ = decode_members(
        (base64.b64decode(member["metadata"]), base64.b64decode(member["assignment"]))
        for member in recording["group"]["members"]
    )
    async with running_worker(url, tmp_path / "first"), running_worker(url, tmp_path / "second"):
        group = await describe_worker_group(url, recording["epoch"])
        members, owners = decode_members(
            (member["member_metadata"], member["member_assignment"]) for member in group["members"]
        )
        assert group["protocol"] == recording["group"]["protocol"]
        for member, expected_member in zip(members, expected_members, strict=True):
            assert member["owned"] == expected_member["owned"]
            assert member["stored"].keys() == expected_member["stored"].keys()
            # A relay appends a mark to the log when it starts, so the offsets may have advanced.
            assert all(member["stored"][key] >= offset for key, offset in expected_member["stored"].items())

        # A worker ignores tasks written before it subscribed. This request awaits the subscriptions.
        async with connect(url) as client:
            await client.page(None, 1)
        tasks = []
        expected_parts = {}
        for record in records:
            message = decode_task_message(record)
            if message["type"] == "Part":
                expected_parts[message["task"]] = message
                continue
            deadline = time.time() + TIMEOUT_S
            message |= {"sender": owners[1 - record["partition"]], "hurry_at": deadline, "deadline": deadline}
            tasks.append(record | {"value": msgspec.msgpack.encode([0, 1, msgspec.msgpack.encode(message)])})
        send_records(url, "tasks", tasks)
        parts = await asyncio.to_thread(read_parts, url, expected_parts.keys())
    assert len(expected_parts) == 7
    assert_compatible(parts, expected_parts)


def read_parts(url, task_ids):
    address, name = split_url(url)
    config = {"bootstrap.servers": address, "group.id": "test", "enable.auto.commit": False}
    parts = {}
    deadline = time.monotonic() + TIMEOUT_S
    with closing(Consumer(config)) as consumer:
        consumer.assign([TopicPartition(f"{name}.tasks", partition, 0) for partition in range(2)])
        while not parts.keys() >= task_ids and time.monotonic() < deadline:
            if (record := consumer.poll(0.1)) is not None:
                message = decode_task_message({"value": record.value()})
                if message["type"] == "Part":
                    parts[message["task"]] = message
    return parts
