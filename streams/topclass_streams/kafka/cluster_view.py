"""Hold the cluster metadata that all connections to one collection share.

Sharing it lets a reader use a leader that a producer has found, and a new connection use a broker that is
not in the URL. Leader epochs order the brokers' answers, so that a stale one does not replace a newer one.
"""

import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from aiokafka import TopicPartition
from aiokafka.protocol.metadata import MetadataResponse_v5

from topclass_streams.kafka.protocol import NO_EPOCH, MetadataResponseV7

_PREFERRED_BROKER_COUNT = 3


def get_min_insync_replicas(replication_factor: int) -> int:
    """Return the `min.insync.replicas` of a collection's topics."""
    return 2 if replication_factor > 2 else 1


class Endpoint(NamedTuple):
    host: str
    port: int


class PartitionState(NamedTuple):
    leader_id: int  # It is -1 during an election.
    leader_epoch: int
    replica_ids: list[int]


@dataclass(frozen=True)
class ClusterSnapshot:
    """One broker's metadata. `brokers` has only the live brokers, by id."""

    brokers: dict[int, Endpoint] = field(default_factory=dict)
    partitions: dict[TopicPartition, PartitionState] = field(default_factory=dict)
    aiokafka_response: MetadataResponse_v5 | None = None  # The same, in a version that aiokafka can read.

    @classmethod
    def from_response(cls, response: MetadataResponseV7) -> ClusterSnapshot:
        partitions = {}
        topics_without_epochs = []
        for error_code, topic, is_internal, entries in response.topics:
            entries_without_epochs = []
            for partition_error_code, partition, leader_id, leader_epoch, replica_ids, *rest in entries:
                partitions[TopicPartition(topic, partition)] = PartitionState(
                    leader_id, leader_epoch, replica_ids
                )
                entries_without_epochs.append(
                    (partition_error_code, partition, leader_id, replica_ids, *rest)
                )
            if entries:  # A broker that lags may list a new topic without its partitions.
                topics_without_epochs.append((error_code, topic, is_internal, entries_without_epochs))
        return cls(
            {broker_id: Endpoint(host, port) for broker_id, host, port, _ in response.brokers},
            partitions,
            MetadataResponse_v5(
                0, response.brokers, response.cluster_id, response.controller_id, topics_without_epochs
            ),
        )

    def get_leader_epochs(self, topic_prefix: str) -> dict[TopicPartition, int]:
        return {
            key: state.leader_epoch
            for key, state in self.partitions.items()
            if key.topic.startswith(topic_prefix)
        }

    def has_epochs(self, min_epochs: Mapping[TopicPartition, int]) -> bool:
        """Return whether every partition in `min_epochs` is listed, with at least that leader epoch."""
        states = {key: self.partitions.get(key) for key in min_epochs}
        return all(
            state is not None and not NO_EPOCH < state.leader_epoch < min_epochs[key]
            for key, state in states.items()
        )


class ClusterView:
    """The newest snapshot. It is only ever replaced, so any thread may use it."""

    def __init__(self) -> None:
        self.snapshot = ClusterSnapshot()
        self.responsive_broker_id: int | None = None  # The broker that last answered a metadata request.
        self.probed_at = 0.0  # The monotonic time of the last request for the live brokers.
        self._salt = random.random()

    def get_preferred_brokers(self) -> list[int]:
        return self.order_brokers()[:_PREFERRED_BROKER_COUNT]

    def order_brokers(self) -> list[int]:
        """Return the live brokers' ids. The same few come first, to bound the number of connections."""
        broker_ids = sorted(self.snapshot.brokers, key=lambda broker_id: hash((self._salt, broker_id)))
        preferred_ids = broker_ids[:_PREFERRED_BROKER_COUNT]
        return random.sample(preferred_ids, len(preferred_ids)) + broker_ids[_PREFERRED_BROKER_COUNT:]
