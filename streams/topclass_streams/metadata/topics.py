"""Create, validate and drop the topics of a collection."""

import asyncio
import contextlib
import logging
import math
import secrets
from dataclasses import dataclass

from topclass.data.validation import validate_count
from topclass.errors import InputError, NotFoundError
from topclass_streams import limits
from topclass_streams.errors import BrokerError
from topclass_streams.kafka import admin
from topclass_streams.kafka.batch_producer import BatchProducer
from topclass_streams.kafka.cluster_view import get_min_insync_replicas
from topclass_streams.kafka.connection import Connection
from topclass_streams.kafka.errors import UnknownTopicError
from topclass_streams.messages.changelog import make_partition_id_key
from topclass_streams.metadata.settings import FORMAT_VERSION, Settings, SettingsStore

logger = logging.getLogger(__name__)
DEFAULT_SHARD_COUNT = 4
_DEFAULT_REPLICATION = 3
_MAX_MESSAGE_BYTES = 1_048_588  # This is Kafka's default.
_REPLY_OVERHEAD_BYTES = 2_000  # A reply's batch also has a header, and the request's id as its key.
HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
# The relay trims only a topic with exactly this retention, so it never trims an operator's archive (-1).
_RELAY_MANAGED_RETENTION_MS = 36_500 * DAY_MS


def _make_expiring_config(retention_ms: int) -> dict[str, object]:
    return {"cleanup.policy": "delete", "retention.ms": retention_ms, "segment.ms": retention_ms // 4}


TOPIC_CONFIGS: dict[str, dict[str, object]] = {
    "settings": {"cleanup.policy": "compact"},
    "registry": {"cleanup.policy": "compact"},
    # Tombstones never expire, so that a client that was idle for long still sees every deletion.
    "concepts": {"cleanup.policy": "compact", "delete.retention.ms": 36_500 * DAY_MS},
    # The compaction lag keeps the cleaner away from records that a live shard has not read yet.
    "log": {
        "cleanup.policy": "compact",
        "delete.retention.ms": 14 * DAY_MS,
        "min.compaction.lag.ms": HOUR_MS,
    },
    # Descriptors are retained until the relay has forwarded them, however long the workers are down.
    "descriptors": {
        "cleanup.policy": "delete",
        "retention.ms": _RELAY_MANAGED_RETENTION_MS,
        "retention.bytes": -1,
    },
    # The broker timestamps requests, so a client's clock skew cannot make them expire.
    "queries": {**_make_expiring_config(2 * HOUR_MS), "message.timestamp.type": "LogAppendTime"},
    "tasks": _make_expiring_config(HOUR_MS // 4),
    "heartbeats": _make_expiring_config(HOUR_MS // 4),
    "replies": _make_expiring_config(HOUR_MS),
    "models": _make_expiring_config(DAY_MS),
    "rejected": {**_make_expiring_config(30 * DAY_MS), "max.message.bytes": 2 * 2**20},
    "matches": _make_expiring_config(30 * DAY_MS),
}
_DURABLE_ROLES = [role for role, config in TOPIC_CONFIGS.items() if "segment.ms" not in config]
_SHARDED_ROLES = ("log", "tasks", "queries")


@dataclass(frozen=True)
class TopicLayout:
    """The topics' actual properties, which an operator may have changed."""

    partition_counts: dict[str, int]  # The keys are roles.
    tombstone_retention_s: float
    max_dead_letter_bytes: int
    should_trim_descriptors: bool


async def open_collection(settings_store: SettingsStore, requested: Settings) -> None:
    """Load the settings of an existing collection, and check them against `requested`."""
    address = settings_store.address
    topics = await settings_store.connection.fetch_partition_counts()
    if address.get_topic("settings") not in topics or (await settings_store.refresh()).epoch is None:
        raise NotFoundError(f"there is no collection at {address}; make it with `topclass create {address}`")
    settings_store.current.require_compatible(requested, address)


async def create_collection(
    settings_store: SettingsStore, requested: Settings, replication: int | None
) -> None:
    """Create the missing topics and settings. Callers may run concurrently, and may stop at any step."""
    address = settings_store.address
    connection = settings_store.connection
    if requested.width is not None and requested.metric is not None:
        requested.distance.validate_width(requested.width)
    await create_missing_topics(connection, {"settings": 1}, replication)
    await settings_store.refresh()
    settings_store.require_not_dropped()
    settings_store.current.require_compatible(requested, address)
    defaults = Settings(format=FORMAT_VERSION, epoch=secrets.token_hex(6), shards=DEFAULT_SHARD_COUNT)
    settings = await settings_store.propose_settings(requested.fill_from(defaults))
    settings.require_compatible(requested, address)
    partition_counts = {role: settings.shard_count if role in _SHARDED_ROLES else 1 for role in TOPIC_CONFIGS}
    await create_missing_topics(connection, partition_counts, replication)
    async with BatchProducer(address) as producer:
        for shard_id, end_offset in enumerate(await connection.fetch_end_offsets("log")):
            if end_offset == 0:
                await producer.write_record("log", make_partition_id_key(), b"", partition=shard_id)


async def create_missing_topics(
    connection: Connection, partition_counts: dict[str, int], replication: int | None
) -> None:
    address = connection.address
    existing_topics = await connection.fetch_partition_counts()
    missing_roles = [role for role in partition_counts if address.get_topic(role) not in existing_topics]
    if not missing_roles:
        return
    if replication is None:
        replication = await admin.fetch_replication_factor(connection, address.get_topic("settings"))
    replication = await _choose_replication(connection, address.get_topic(missing_roles[0]), replication)
    common_config = {
        "min.insync.replicas": get_min_insync_replicas(replication),
        "max.message.bytes": _MAX_MESSAGE_BYTES,
    }
    specs = [
        admin.TopicSpec(
            address.get_topic(role),
            partition_counts[role],
            replication,
            common_config | TOPIC_CONFIGS[role],
            optional_config={"unclean.leader.election.enable": "false"},
        )
        for role in missing_roles
    ]
    await admin.create_topics(connection, specs)


async def _choose_replication(connection: Connection, new_topic: str, requested: int | None) -> int:
    """Return `requested`, or else 3 or the broker count. A broker that is down must not lower the result."""
    live_count, broker_count = await admin.fetch_broker_counts(connection)
    replication = validate_count(
        "the replication", _DEFAULT_REPLICATION if requested is None else requested, 2**15 - 1
    )
    while replication > live_count and not await admin.can_place_replicas(connection, new_topic, replication):
        if replication <= broker_count:
            raise BrokerError(
                f"only {live_count} of Kafka's {broker_count} brokers are up, too few for {replication} "
                "replicas; start the others, or pass a lower --replication"
            )
        if requested is not None:
            raise InputError(
                f"the replication is {replication} but Kafka has {broker_count} brokers; lower it"
            )
        replication -= 1
    if requested is None and replication == 2:
        logger.warning("Kafka has only 2 brokers, so one failure can lose acknowledged writes; use 3")
    return replication


async def inspect_topics(settings_store: SettingsStore) -> TopicLayout:
    """Return the topics' layout. A configuration that could lose data raises BrokerError."""
    counts_by_topic = await settings_store.connection.fetch_partition_counts()
    # A backup also inspects a collection from version 0.1.0, which lacks some topics until a worker starts.
    topics = {
        role: topic
        for role in TOPIC_CONFIGS
        if (topic := settings_store.address.get_topic(role)) in counts_by_topic
        or role not in ("heartbeats", "concepts")
    }
    configs_by_topic = await admin.fetch_topic_configs(settings_store.connection, topics.values())
    if missing_topics := set(topics.values()) - counts_by_topic.keys():  # The broker's metadata lags.
        raise UnknownTopicError(missing_topics.pop())
    partition_counts = {role: counts_by_topic[topic] for role, topic in topics.items()}
    configs = {role: configs_by_topic[topic] for role, topic in topics.items()}
    shard_count = settings_store.current.shard_count
    for role, config in configs.items():
        if problem := _find_config_problem(role, config, partition_counts[role], shard_count):
            raise BrokerError(f"the topic {topics[role]} {problem}")
    if topics_at_risk := [topics[role] for role in _DURABLE_ROLES if _allows_unclean_election(configs[role])]:
        logger.warning(
            "an election can lose acknowledged writes to %s; set unclean.leader.election.enable=false",
            ", ".join(topics_at_risk),
        )
    return TopicLayout(
        partition_counts=partition_counts,
        tombstone_retention_s=parse_tombstone_retention(configs["log"]),
        max_dead_letter_bytes=int(configs["rejected"]["max.message.bytes"]),
        should_trim_descriptors=configs["descriptors"]["retention.ms"] == str(_RELAY_MANAGED_RETENTION_MS),
    )


def parse_tombstone_retention(config: dict[str, str]) -> float:
    """Return seconds. Redpanda gives -1 for never, or omits the setting; Kafka's default then applies."""
    retention_ms = int(config.get("delete.retention.ms") or DAY_MS)
    return math.inf if retention_ms < 0 else retention_ms / 1000


def _allows_unclean_election(config: dict[str, str]) -> bool:
    return config.get("unclean.leader.election.enable") == "true"


def _find_config_problem(
    role: str, config: dict[str, str], partition_count: int, shard_count: int
) -> str | None:
    policy = config["cleanup.policy"]
    retention_ms = int(config["retention.ms"])
    has_size_limit = "delete" in policy and int(config["retention.bytes"]) >= 0
    has_time_limit = "delete" in policy and retention_ms >= 0
    if TOPIC_CONFIGS[role]["cleanup.policy"] == "compact" and (has_size_limit or has_time_limit):
        return "expires its records, which would lose data; set cleanup.policy=compact"
    if role == "descriptors" and ("compact" in policy or has_size_limit or 0 <= retention_ms < DAY_MS):
        return (
            "may drop records before they are read, which would lose data; "
            "set cleanup.policy=delete, retention.ms=-1 and retention.bytes=-1"
        )
    if int(config["max.message.bytes"]) < limits.MAX_SENT_BYTES + _REPLY_OVERHEAD_BYTES * (role == "replies"):
        return f"has max.message.bytes={config['max.message.bytes']}; set it to {_MAX_MESSAGE_BYTES} or more"
    if role in ("log", "tasks") and partition_count != shard_count:
        return (
            f"has {partition_count} partitions for {shard_count} shards; "
            "change shards with `topclass copy` instead"
        )
    return None


async def drop_collection(settings_store: SettingsStore, worker_exit_timeout_s: float) -> None:
    """Mark the collection as dropped, wait for its workers to exit, and delete its topics.

    The workers exit first, because a request for a deleted topic can make the broker recreate it.
    """
    connection = settings_store.connection
    settings_topic = settings_store.address.get_topic("settings")
    existing_topics = await connection.fetch_partition_counts()
    if settings_topic not in existing_topics:
        return
    await settings_store.propose_settings(Settings(dropped=True))
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(worker_exit_timeout_s):
            while await admin.fetch_group_members(connection, settings_store.get_group_id("workers")):
                await asyncio.sleep(0.1)
    topics = set(map(settings_store.address.get_topic, TOPIC_CONFIGS)) & existing_topics.keys()
    # The settings are deleted last, so that an interrupted drop can be repeated.
    await admin.delete_topics(connection, sorted(topics - {settings_topic}))
    await admin.delete_topics(connection, [settings_topic])
