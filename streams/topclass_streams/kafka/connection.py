"""Connect to the brokers on first use, and send requests to the leader of a partition."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, Self

from aiokafka import TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.protocol.api import Request
from aiokafka.protocol.offset import OffsetRequest

from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.aiokafka_internals import get_network_client
from topclass_streams.kafka.broker_pool import BrokerPool
from topclass_streams.kafka.cluster_view import ClusterSnapshot, PartitionState, get_min_insync_replicas
from topclass_streams.kafka.errors import raise_for_error_code
from topclass_streams.kafka.protocol import CONSUMER_REPLICA_ID, NO_EPOCH

# These replace the timestamp in an offset lookup.
EARLIEST = -2
LATEST = -1


class IsolationLevel(IntEnum):
    READ_UNCOMMITTED = 0
    READ_COMMITTED = 1


def get_isolation_level(role: str) -> IsolationLevel:
    """One client's open transaction must not block everyone's requests, or the models that they name."""
    return IsolationLevel.READ_UNCOMMITTED if role in ("queries", "models") else IsolationLevel.READ_COMMITTED


class Connection:
    """A broker answers a connection's requests in order, so each reader that long-polls has its own."""

    def __init__(self, address: CollectionAddress) -> None:
        self.address = address
        self._admin_client: AIOKafkaAdminClient | None = None
        self._connect_lock = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        admin_client = self._admin_client
        self._admin_client = None
        if admin_client is not None:
            await admin_client.close()

    async def connect(self) -> AIOKafkaAdminClient:
        """Return the admin client, which the first call starts."""
        async with self._connect_lock:
            if self._admin_client is None:
                admin_client = AIOKafkaAdminClient(**self.address.get_client_options())
                self._pool = BrokerPool(self.address, get_network_client(admin_client))
                try:
                    await admin_client.start()
                except BaseException:
                    await admin_client.close()
                    raise
                self._admin_client = admin_client
            return self._admin_client

    async def refresh_metadata(
        self, min_epochs: Mapping[TopicPartition, int] | None = None
    ) -> ClusterSnapshot:
        await self.connect()
        return await self._pool.refresh_metadata(min_epochs)

    async def find_leader(self, topic_partition: TopicPartition, min_epoch: int = NO_EPOCH) -> PartitionState:
        """Return the partition's state. Its epoch is below `min_epoch` only if all the brokers agree."""
        await self.connect()
        state = self.address.cluster_view.snapshot.partitions.get(topic_partition)
        if state is None or state.leader_id < 0 or NO_EPOCH < state.leader_epoch < min_epoch:
            snapshot = await self.refresh_metadata({topic_partition: min_epoch})
            state = snapshot.partitions.get(topic_partition)
        if state is None or state.leader_id < 0:
            raise errors.LeaderNotAvailableError(topic_partition.topic)
        return state

    async def confirm_leader(self, topic_partition: TopicPartition) -> PartitionState:
        """Return a leader that has every write which was acknowledged before this call.

        A leader that was suspended or cut off keeps serving its old log until the controller reaches it, and
        accepts a fetch from a client whose metadata is as old. A write under a newer leader was acknowledged
        by `min.insync.replicas` brokers, which know that epoch. This asks enough followers to include one of
        them, unless it is the old leader itself, which then refuses the request that follows.
        """
        state = await self.find_leader(topic_partition)
        while (replica_count := len(state.replica_ids)) > 1:
            quorum_size = replica_count - get_min_insync_replicas(replica_count)
            follower_ids = self._get_live_followers(state)
            if len(follower_ids) < quorum_size:  # The others may have returned since the last refresh.
                await self.refresh_metadata()
                state = await self.find_leader(topic_partition)
                if not (follower_ids := self._get_live_followers(state)):
                    break
            answer_count = min(quorum_size, len(follower_ids))
            epoch = await self._pool.fetch_newest_epoch(topic_partition, follower_ids, answer_count)
            if epoch <= state.leader_epoch:
                break
            state = await self.find_leader(topic_partition, epoch)
        return state

    def _get_live_followers(self, state: PartitionState) -> list[int]:
        live_brokers = self.address.cluster_view.snapshot.brokers
        return [id_ for id_ in state.replica_ids if id_ != state.leader_id and id_ in live_brokers]

    async def send_to_broker(
        self, broker_id: int, topic: str, request: Request, error_code_index: int = 1
    ) -> Any:
        """Send a request about one partition, and return the response. Any error refreshes the metadata.

        `error_code_index` locates the error code among the fields of the partition's response.
        """
        client = get_network_client(await self.connect())
        response = await client.send(broker_id, request)
        try:
            raise_for_error_code(getattr(response, "error_code", 0), topic)
            for _, partitions in response.topics:
                for fields in partitions:
                    raise_for_error_code(fields[error_code_index], topic)
        except errors.KafkaError:
            client.force_metadata_update()
            raise
        return response

    async def fetch_partition_counts(self) -> dict[str, int]:
        """Return the partition count of every topic in the cluster, by topic name."""
        return Counter(topic for topic, _ in (await self.refresh_metadata()).partitions)

    async def fetch_partition_count(self, role: str) -> int:
        topic = self.address.get_topic(role)
        if not (partition_count := (await self.fetch_partition_counts()).get(topic)):
            raise errors.UnknownTopicOrPartitionError(topic)
        return partition_count

    async def fetch_offset(
        self,
        role: str,
        partition: int,
        timestamp_ms: int = LATEST,
        isolation_level: IsolationLevel | None = None,
    ) -> int:
        """Return the first offset from `timestamp_ms` on, or -1. An open transaction holds back `LATEST`."""
        topic = self.address.get_topic(role)
        isolation_level = get_isolation_level(role) if isolation_level is None else isolation_level
        request = OffsetRequest(CONSUMER_REPLICA_ID, isolation_level, [(topic, [(partition, timestamp_ms)])])
        find_leader = self.confirm_leader if timestamp_ms == LATEST else self.find_leader
        leader = await find_leader(TopicPartition(topic, partition))
        response = await self.send_to_broker(leader.leader_id, topic, request)
        return response.to_object()["topics"][0]["partitions"][0]["offset"]

    async def fetch_end_offsets(self, role: str) -> list[int]:
        partition_count = await self.fetch_partition_count(role)
        return [await self.fetch_offset(role, partition) for partition in range(partition_count)]
