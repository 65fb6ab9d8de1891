"""Test on a cluster of three brokers, which fail in turn."""

import asyncio
import os
import signal
from contextlib import AsyncExitStack

import kafka_faults
import pytest
from aiokafka.errors import NotCoordinatorError
from confluent_kafka.admin import NewTopic
from kafka_cluster import BROKER_IDS, CONTROLLER_ID, KafkaCluster, wait_until

from topclass_streams import connect, running_worker
from topclass_streams.kafka import admin
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.batch_producer import BatchProducer
from topclass_streams.kafka.checkpoint import Checkpoint, commit_checkpoint
from topclass_streams.kafka.connection import Connection
from topclass_streams.kafka.partition_reader import PartitionReader
from topclass_streams.kafka.retry import run_with_retries
from topclass_streams.messages.changelog import compute_shard_ids
from topclass_streams.metadata.topics import TOPIC_CONFIGS


@pytest.fixture(scope="module")
def cluster_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def cluster(cluster_directory):
    properties = kafka_faults.BROKER_PROPERTIES | {"unclean.leader.election.enable": "true"}
    with KafkaCluster(cluster_directory, properties) as cluster:
        yield cluster


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


def create_topic(cluster, name, role, replica_assignment):
    config = {key: str(value) for key, value in TOPIC_CONFIGS[role].items()}
    topic = NewTopic(
        f"{name}.{role}", len(replica_assignment), replica_assignment=replica_assignment, config=config
    )
    admin_client = cluster.create_admin_client()
    admin_client.create_topics([topic])[topic.topic].result(60)


def wait_for_new_leader(cluster, topic, old_leader_id):
    wait_until(lambda: cluster.fetch_partitions()[topic, 0].leader != old_leader_id, "a new leader")


async def check_creation_with_a_broker_down(cluster):
    url = f"kafka://{cluster.bootstrap_servers}/degraded"
    async with connect(url, create=True, shards=1), Connection(CollectionAddress.parse(url)) as connection:
        assert await admin.fetch_replication_factor(connection, "degraded.log") == 3
        config = (await admin.fetch_topic_configs(connection, ["degraded.log"]))["degraded.log"]
    assert (config["min.insync.replicas"], config["unclean.leader.election.enable"]) == ("2", "false")


async def test_broker_that_lost_records_is_detected_and_outage_keeps_three_replicas(
    cluster, cluster_directory, vectors, tmp_path, caplog
):
    """Broker 3 has the only replica of the changelog and the descriptors, and loses the end of both."""
    url = f"kafka://{cluster.bootstrap_servers}/truncated"
    create_topic(cluster, "truncated", "log", [[3], [3]])
    create_topic(cluster, "truncated", "descriptors", [[3]])
    segment_sizes = {}

    def record_segment_size(partition):
        (path,) = (cluster_directory / "node-3" / "data" / f"truncated.{partition}").glob("*.log")
        segment_sizes[path] = path.stat().st_size

    async def add_rows(client, start, stop):
        await client.add(range(start, stop), vectors[start:stop])
        await client.settle()

    async with running_worker(url, tmp_path, shards=2), connect(url) as client:
        await add_rows(client, 0, 10)
        record_segment_size("log-1")
        await add_rows(client, 10, 20)
        record_segment_size("descriptors-0")
        await add_rows(client, 20, 30)
    cluster.stop_node(3, signal.SIGKILL)
    wait_for_new_leader(cluster, "truncated.log", 3)
    for path, size_bytes in segment_sizes.items():
        os.truncate(path, size_bytes)
    await check_creation_with_a_broker_down(cluster)
    cluster.start_nodes(3)
    async with connect(url) as client:
        await client.add(range(30, 130), vectors[30:130])  # The descriptors grow past their old end.
        async with running_worker(url, tmp_path):
            actual_ids = set((await client.page()).ids)
    # Rows 10 to 19 of shard 1 are relayed again. Only its rows 20 to 29 are in neither topic any more.
    ids = list(map(str, range(20, 30)))
    lost_ids = {id_ for id_, shard_id in zip(ids, compute_shard_ids(ids, 2), strict=True) if shard_id == 1}
    assert lost_ids
    assert actual_ids == set(map(str, range(130))) - lost_ids
    assert "rebuilding shard 1 from the changelog, because the changelog was truncated at" in caplog.text
    assert "rebuilding shard 0" not in caplog.text
    cluster.wait_for_full_isr()


async def test_fault_benchmark_finds_no_wrong_answer(cluster, tmp_path):
    arguments = kafka_faults.parse_arguments(["--faults", "4", "--operations", "5000", "--workers", "2"])
    totals = await kafka_faults.run_benchmark(arguments, cluster, tmp_path)
    assert totals["operations"] >= 5_000
    assert totals["worker SIGKILL"] and totals["broker SIGSTOP"]
    assert totals["model checks"] and totals["matches"] and totals["rows after a last rebuild"]
    assert any("its heartbeats stopped" in path.read_text() for path in tmp_path.glob("worker-*.log"))


async def read_values(reader):
    return [record.value async for record in reader.read_to_end()]


async def test_readers_ignore_a_leader_that_does_not_know_it_was_replaced(cluster, stack):
    """The group's coordinator also leads the topic. It resumes while the controller cannot inform it."""
    address = CollectionAddress.parse(f"kafka://{cluster.bootstrap_servers}/stale")
    async with BatchProducer(address) as producer, PartitionReader(address, "matches") as reader:
        connection = reader.connection
        admin_client = await connection.connect()
        stale_id = await run_with_retries(lambda: admin_client.find_coordinator("group"), "find it", 30)
        create_topic(cluster, "stale", "matches", [[stale_id, *set(BROKER_IDS) - {stale_id}]])

        async def write_and_commit(value):
            await producer.write_record("matches", b"key", value)
            checkpoint = Checkpoint(await reader.fetch_offset(), "")
            await commit_checkpoint(connection, "group", "matches", checkpoint)

        await run_with_retries(lambda: write_and_commit(b"before"), "write", 30)
        idle_readers = [PartitionReader(CollectionAddress.parse(str(address)), "matches") for _ in range(3)]
        for idle_reader in idle_readers:  # Each has its own metadata, which stays as it is now.
            await stack.enter_async_context(idle_reader)
            await idle_reader.connection.refresh_metadata(address.cluster_view.snapshot.get_leader_epochs(""))
        cluster.send_signal(stale_id, signal.SIGSTOP)
        await run_with_retries(lambda: write_and_commit(b"after"), "write", 60)
        assert (await read_values(reader))[-1] == b"after"
        await run_with_retries(lambda: write_and_commit(b"last"), "write", 60)
        end_offset = await reader.fetch_offset()
    cluster.send_signal(CONTROLLER_ID, signal.SIGSTOP)
    try:
        await asyncio.sleep(0.5)
        cluster.send_signal(stale_id, signal.SIGCONT)
        stale_address = CollectionAddress.parse(f"kafka://{cluster.addresses[stale_id]}/stale")
        async with PartitionReader(stale_address, "matches") as restarted_reader:
            restarted_reader.log_position = reader.log_position
            assert await read_values(restarted_reader) == [b"last"]
        assert (await read_values(idle_readers[0]))[-1] == b"last"
        assert await idle_readers[1].fetch_offset() == end_offset
        with pytest.raises(NotCoordinatorError):
            await admin.fetch_resume_offset(idle_readers[2].connection, "group", "matches", 0)
    finally:
        cluster.send_signal(CONTROLLER_ID, signal.SIGCONT)
