"""Create, describe and delete topics, and inspect consumer groups."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from aiokafka import TopicPartition, errors
from aiokafka.admin import NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.client import CoordinationType
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.coordination import FindCoordinatorRequest

from topclass_streams.errors import BrokerError
from topclass_streams.kafka.aiokafka_internals import get_network_client
from topclass_streams.kafka.connection import Connection
from topclass_streams.kafka.errors import raise_for_error_code
from topclass_streams.kafka.protocol import FixedVersionRequest, LeaveGroupRequestV3

METADATA_POLL_INTERVAL_S = 0.02
_REFUSED_CONFIG_CODES = (errors.InvalidConfigurationError.errno, errors.PolicyViolationError.errno)


@dataclass(frozen=True)
class TopicSpec:
    name: str
    partition_count: int
    replication_factor: int
    config: dict[str, object]
    optional_config: dict[str, object] = field(default_factory=dict)  # Some managed services refuse these.


async def fetch_broker_counts(connection: Connection) -> tuple[int, int]:
    """Return the number of live brokers, and that number with the others that have a replica."""
    snapshot = await connection.refresh_metadata()
    replica_ids = {broker_id for state in snapshot.partitions.values() for broker_id in state.replica_ids}
    return len(snapshot.brokers), len(replica_ids | snapshot.brokers.keys())


async def can_place_replicas(connection: Connection, topic: str, replication_factor: int) -> bool:
    """Return whether Kafka has enough brokers for a new topic. It may count brokers that are down."""
    admin_client = await connection.connect()
    response = await admin_client.create_topics([NewTopic(topic, 1, replication_factor)], validate_only=True)
    ((_, error_code, *_),) = response.topic_errors
    if error_code == errors.TopicAlreadyExistsError.errno or errors.for_code(error_code).retriable:
        raise_for_error_code(error_code, topic)
    return error_code != errors.InvalidReplicationFactorError.errno


async def fetch_replication_factor(connection: Connection, topic: str) -> int | None:
    """Return the replica count of the first partition of `topic`, or None if it has no partition."""
    state = (await connection.refresh_metadata()).partitions.get(TopicPartition(topic, 0))
    return None if state is None else len(state.replica_ids)


async def create_topics(connection: Connection, specs: Sequence[TopicSpec]) -> None:
    """Create the topics that do not exist, and wait until the metadata lists all of them."""
    new_topics = [
        NewTopic(
            spec.name,
            spec.partition_count,
            spec.replication_factor,
            topic_configs={name: str(value) for name, value in (spec.config | spec.optional_config).items()},
        )
        for spec in specs
    ]
    admin_client = await connection.connect()
    for topic, error_code, *reason in (await admin_client.create_topics(new_topics)).topic_errors:
        if error_code in (0, errors.TopicAlreadyExistsError.errno):
            continue
        spec = next(spec for spec in specs if spec.name == topic)
        if error_code in _REFUSED_CONFIG_CODES and spec.optional_config:
            await create_topics(connection, [replace(spec, optional_config={})])
            continue
        if errors.for_code(error_code).retriable or error_code == errors.NotControllerError.errno:
            raise_for_error_code(error_code, topic)
        raise BrokerError(f"Kafka refuses to create {topic} ({' '.join(map(str, reason))}); ask its operator")
    while not {spec.name for spec in specs} <= (await connection.fetch_partition_counts()).keys():
        await asyncio.sleep(METADATA_POLL_INTERVAL_S)


async def delete_topics(connection: Connection, topics: Sequence[str]) -> None:
    """Delete `topics`, and wait until the metadata lists none of them."""
    if not topics:
        return
    admin_client = await connection.connect()
    for topic, error_code in (await admin_client.delete_topics(list(topics))).topic_error_codes:
        raise_for_error_code(error_code, topic)
    while (await connection.fetch_partition_counts()).keys() & set(topics):
        await asyncio.sleep(METADATA_POLL_INTERVAL_S)


async def fetch_topic_configs(connection: Connection, topics: Iterable[str]) -> dict[str, dict[str, str]]:
    """Return each topic's effective configuration, by topic name."""
    admin_client = await connection.connect()
    resources = [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in topics]
    configs = {}
    for response in await admin_client.describe_configs(resources):
        for error_code, _, _, topic, entries in response.resources:
            raise_for_error_code(error_code, topic)
            configs[topic] = {name: value for name, value, *_ in entries}
    return configs


async def delete_records(connection: Connection, role: str, partition: int, before_offset: int) -> None:
    admin_client = await connection.connect()
    topic_partition = TopicPartition(connection.address.get_topic(role), partition)
    await admin_client.delete_records({topic_partition: RecordsToDelete(before_offset)})


async def fetch_committed_offsets(connection: Connection, group_id: str, role: str) -> dict[int, int]:
    """Return the group's committed offsets in a topic, by partition. After a failover they may be stale."""
    coordinator_id = await (await connection.connect()).find_coordinator(group_id)
    return await _fetch_offsets(connection, coordinator_id, group_id, role)


async def fetch_resume_offset(connection: Connection, group_id: str, role: str, partition: int) -> int | None:
    """Return the group's last committed offset in a partition, or None.

    A coordinator that does not know it was replaced still serves its old offsets, from which records would
    be repeated. So several brokers must name the same coordinator, or this raises NotCoordinatorError.
    """
    client = get_network_client(await connection.connect())
    coordinator_ids = set()
    for broker_id in connection.address.cluster_view.get_preferred_brokers():
        response = await client.send(broker_id, FindCoordinatorRequest(group_id, CoordinationType.GROUP))
        raise_for_error_code(response.error_code, group_id)
        coordinator_ids.add(response.coordinator_id)
    if len(coordinator_ids) > 1:
        client.force_metadata_update()
        raise errors.NotCoordinatorError(f"the brokers name different coordinators for {group_id}")
    return (await _fetch_offsets(connection, coordinator_ids.pop(), group_id, role)).get(partition)


async def _fetch_offsets(
    connection: Connection, coordinator_id: int, group_id: str, role: str
) -> dict[int, int]:
    """Check the top-level error code, unlike aiokafka, which reports no offsets while they are loading."""
    client = get_network_client(await connection.connect())
    response = await client.send(coordinator_id, OffsetFetchRequest(group_id, None))
    raise_for_error_code(response.error_code, group_id)
    partitions = dict(response.topics).get(connection.address.get_topic(role), [])
    for *_, error_code in partitions:
        raise_for_error_code(error_code, group_id)
    return {partition: offset for partition, offset, *_ in partitions if offset >= 0}


async def fetch_group_members(connection: Connection, group_id: str) -> list[str]:
    """Return the sorted client ids of a consumer group's members."""
    admin_client = await connection.connect()
    (response,) = await admin_client.describe_consumer_groups([group_id])
    (group,) = response.to_object()["groups"]
    raise_for_error_code(group["error_code"], group_id)
    return sorted(member["client_id"] for member in group["members"])


async def remove_static_member(connection: Connection, group_id: str, instance_id: str) -> bool:
    """Remove a member from its group, which then rebalances. Return False if it was not a member."""
    admin_client = await connection.connect()
    coordinator_id = await admin_client.find_coordinator(group_id)
    request = FixedVersionRequest(LeaveGroupRequestV3(group_id, [("", instance_id)]))
    response = await get_network_client(admin_client).send(coordinator_id, request)
    raise_for_error_code(response.error_code, group_id)
    return any(error_code == 0 for *_, error_code in response.members)
