import json
import sys
import time
import uuid
from pathlib import Path

import confluent_kafka
import numpy as np
import pytest

import topclass

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))  # for kafka_processes


@pytest.fixture(scope="session")
def vectors():
    return np.random.default_rng(0).standard_normal((12_000, 8), np.float32)


@pytest.fixture(scope="session")
def model(vectors):
    return topclass.Model(topclass.Kernel("rbf", gamma=0.1), vectors[:4], [1.0, 1.0, 0.5, -1.0], -0.2)


class ExternalKafkaClient:
    """A third-party client that uses librdkafka with its default settings, and plain JSON."""

    def __init__(self, url, **settings):
        self.address, self.name = url.removeprefix("kafka://").split("/")
        self.producer = confluent_kafka.Producer({"bootstrap.servers": self.address, **settings})

    def send_records(self, role, records, **options):
        """Send (key, value) pairs, with dicts as JSON, and return each partition's last offset."""
        offsets = {}
        errors = []

        def on_delivery(error, message):
            errors.append(error)
            offsets[str(message.partition())] = message.offset()

        for key, value in records:
            value = json.dumps(value) if isinstance(value, dict) else value
            self.producer.produce(f"{self.name}.{role}", value, key, on_delivery=on_delivery, **options)
        assert self.producer.flush(30) == 0
        assert not any(errors)
        return offsets

    def read_messages(self, role, count, predicate=lambda message: True, timeout_s=60):
        """Return the first `count` messages that satisfy `predicate`, or fewer after `timeout_s`."""
        consumer = confluent_kafka.Consumer(
            {
                "bootstrap.servers": self.address,
                "group.id": "external",
                "enable.auto.commit": False,
                "fetch.wait.max.ms": 20,
            }
        )
        consumer.assign([confluent_kafka.TopicPartition(f"{self.name}.{role}", 0, 0)])
        messages = []
        deadline = time.monotonic() + timeout_s
        while len(messages) < count and time.monotonic() < deadline:
            if (message := consumer.poll(0.1)) and predicate(message):
                messages.append(message)
        consumer.close()
        return messages

    def read_reply(self, id_):
        (message,) = self.read_messages("replies", 1, lambda message: message.key() == id_.encode())
        return json.loads(message.value())

    def send_request(self, **request):
        id_ = uuid.uuid4().hex
        self.send_records("queries", [(None, {"id": id_, **request})])
        return self.read_reply(id_)


@pytest.fixture(scope="session")
def make_external_client():
    return ExternalKafkaClient
