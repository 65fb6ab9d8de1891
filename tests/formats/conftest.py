"""Restore the recorded Kafka collection on the test broker, with a third-party client."""

import base64
import json
import uuid
import zlib
from pathlib import Path

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

TIMEOUT_S = 60
DURABLE_TOPICS = ("settings", "registry", "log", "descriptors", "models", "matches", "rejected")


def decode_base64(text):
    return None if text is None else base64.b64decode(text)


@pytest.fixture
def recording():
    """The contents of `kafka.json`, with keys, values and headers as bytes."""
    recording = json.loads((Path(__file__).parent / "1" / "kafka.json").read_text())
    for topic in recording["topics"].values():
        for record in topic["records"]:
            if "value_zlib" in record:
                record["value"] = zlib.decompress(decode_base64(record.pop("value_zlib")))
            else:
                record["value"] = decode_base64(record["value"])
            record["key"] = decode_base64(record["key"])
            record["headers"] = [(name, decode_base64(value)) for name, value in record["headers"]]
    return recording


def create_topics(address, name, topics):
    # The checkpoints age, and a worker rebuilds a shard that is older than the log's tombstone retention.
    overrides = {"log": {"delete.retention.ms": str(10**14)}}
    admin = AdminClient({"bootstrap.servers": address})
    new_topics = [
        NewTopic(
            f"{name}.{role}", len(topic["end_offsets"]), 1, config=topic["config"] | overrides.get(role, {})
        )
        for role, topic in topics.items()
    ]
    for future in admin.create_topics(new_topics).values():
        future.result(TIMEOUT_S)


def replay_records(address, name, topics):
    """Each record gets its recorded offset: a transaction is committed wherever the offsets have a gap."""
    common = {"bootstrap.servers": address, "retry.backoff.ms": 10}
    plain_producer = Producer(common | {"enable.idempotence": True})
    transactional_producer = Producer(common | {"transactional.id": f"{name}.replay"})
    transactional_producer.init_transactions(TIMEOUT_S)
    for role in DURABLE_TOPICS:
        topic_name = f"{name}.{role}"
        for producer in (plain_producer, transactional_producer):
            producer.list_topics(topic_name, TIMEOUT_S)
        for partition, end_offset in enumerate(topics[role]["end_offsets"]):
            records = {r["offset"]: r for r in topics[role]["records"] if r["partition"] == partition}
            batch = []
            for offset in range(end_offset):
                if offset in records:
                    batch.append(records[offset])
                    continue
                transactional_producer.begin_transaction()
                produce_batch(transactional_producer, topic_name, batch)
                transactional_producer.commit_transaction(TIMEOUT_S)
                batch = []
            produce_batch(plain_producer, topic_name, batch)


def produce_batch(producer, topic_name, records):
    deliveries = []
    for record in records:
        producer.produce(
            topic_name,
            record["value"],
            record["key"],
            partition=record["partition"],
            headers=record["headers"],
            # A checkpoint names a timestamp in the log. Other topics would expire old records, so 0 (now).
            timestamp=record["timestamp"] if topic_name.endswith(".log") else 0,
            on_delivery=lambda error, message: deliveries.append(error or message.offset()),
        )
    producer.flush(TIMEOUT_S)
    assert deliveries == [record["offset"] for record in records]


@pytest.fixture
def restore_collection(broker, recording):
    """A function that restores `recording` and returns its URL. Requests, replies and tasks stay empty."""

    def restore_collection(name=None):
        name = name or f"released-{uuid.uuid4().hex}"
        create_topics(broker.address, name, recording["topics"])
        replay_records(broker.address, name, recording["topics"])
        group_id = f"{name}.relay.{recording['epoch']}"
        consumer = Consumer({"bootstrap.servers": broker.address, "group.id": group_id})
        relay_offset = TopicPartition(f"{name}.descriptors", 0, recording["relay_offset"])
        consumer.commit(offsets=[relay_offset], asynchronous=False)
        consumer.close()
        return f"kafka://{broker.address}/{name}"

    return restore_collection
