"""Test slow and throttled connections, and incomplete metadata."""

import asyncio
import dataclasses

import pytest
from aiokafka import TopicPartition

from topclass_streams import connect
from topclass_streams.kafka import address as address_module
from topclass_streams.kafka.batch_producer import BatchProducer
from topclass_streams.kafka.cluster_view import ClusterSnapshot, Endpoint
from topclass_streams.kafka.partition_reader import PartitionReader
from topclass_streams.kafka.protocol import MetadataResponseV7


async def copy_slowly(reader, writer):
    """Copy about 300 kB a second."""
    while chunk := await reader.read(30_000):
        writer.write(chunk)
        await asyncio.sleep(len(chunk) / 300_000)
    writer.close()


async def test_fetch_that_keeps_arriving_may_outlast_the_timeout(broker, make_collection_url, monkeypatch):
    async def proxy_connection(client_reader, client_writer):
        broker_reader, broker_writer = await asyncio.open_connection("127.0.0.1", broker.port)
        await asyncio.gather(
            copy_slowly(client_reader, broker_writer), copy_slowly(broker_reader, client_writer)
        )

    async with connect(make_collection_url(), create=True, shards=1) as client:
        address = address_module.CollectionAddress.parse(client.url)
    async with BatchProducer(address) as producer:
        await producer.write_record("matches", b"key", bytes(750_000))
    monkeypatch.setattr(address_module, "REQUEST_TIMEOUT_S", 1)
    proxy = await asyncio.start_server(proxy_connection, "127.0.0.1")
    async with proxy, PartitionReader(address, "matches") as reader:
        await reader.connection.connect()
        view = address.cluster_view
        view.snapshot = dataclasses.replace(
            view.snapshot, brokers={1: Endpoint(*proxy.sockets[0].getsockname())}
        )
        assert [len(record.value) for record in (await reader.fetch_next()).parse_records()] == [750_000]


@pytest.mark.parametrize(("partitions", "is_current"), [([], False), ([4], False), ([5], True), ([-1], True)])
def test_metadata_is_stale_without_a_partition_or_with_a_lower_epoch(partitions, is_current):
    entries = [(0, 0, 1, leader_epoch, [1], [1], []) for leader_epoch in partitions]
    response = MetadataResponseV7(
        0, [(1, "127.0.0.1", 9092, None)], "cluster", 1, [(0, "topic", False, entries)]
    )
    assert ClusterSnapshot.from_response(response).has_epochs({TopicPartition("topic", 0): 5}) == is_current
