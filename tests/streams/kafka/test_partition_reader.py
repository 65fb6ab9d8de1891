"""Test reading and writing a partition on a real broker."""

import asyncio
import time

import pytest
from aiokafka import errors
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Float64, Int32, Schema, String

from topclass_streams import connect
from topclass_streams.kafka import address as address_module
from topclass_streams.kafka.aiokafka_internals import get_network_client
from topclass_streams.kafka.batch_producer import BatchProducer
from topclass_streams.kafka.connection import EARLIEST
from topclass_streams.kafka.partition_reader import PartitionReader
from topclass_streams.kafka.retry import run_with_retries


class AlterQuotasResponse(Response):
    API_KEY = 49
    API_VERSION = 0
    SCHEMA = Schema(("throttle_time_ms", Int32))


class AlterQuotasStruct(RequestStruct):
    API_KEY = 49
    API_VERSION = 0
    RESPONSE_TYPE = AlterQuotasResponse
    ENTITY = Array(("type", String("utf-8")), ("name", String("utf-8")))
    QUOTAS = Array(("key", String("utf-8")), ("value", Float64), ("remove", Boolean))
    SCHEMA = Schema(("entries", Array(("entity", ENTITY), ("quotas", QUOTAS))), ("validate_only", Boolean))


class LimitRateRequest(Request[AlterQuotasStruct]):
    API_KEY = 49

    def __init__(self, client_id, quota):
        self.client_id = client_id
        self.quota = quota

    def build(self, struct_class):
        return struct_class([([("client-id", self.client_id)], [(self.quota, 110_000, False)])], False)


@pytest.fixture
async def address(make_collection_url):
    async with connect(make_collection_url(), create=True, shards=1) as client:
        address = address_module.CollectionAddress.parse(client.url)
    async with PartitionReader(address, "matches") as reader:
        await run_with_retries(reader.seek, "wait for the new partition's leader", 30)
    return address


async def test_reader_and_producer_interoperate_with_librdkafka(address, make_external_client):
    external_client = make_external_client(str(address))
    values = [b"0", b"small", bytes(range(256)) * 3_000]
    external_client.send_records("matches", [(b"external", value) for value in values])
    async with BatchProducer(address) as producer, PartitionReader(address, "matches") as reader:
        await producer.send_messages("matches", b"topclass", values)
        assert [record.value async for record in reader.read_to_end()] == values * 2
        assert [await reader.fetch_offset(EARLIEST), await reader.fetch_offset()] == [0, 6]
        with pytest.raises(errors.OffsetOutOfRangeError):
            await reader.fetch_at(7)
    assert [message.value() for message in external_client.read_messages("matches", 6)] == values * 2


async def test_concurrent_messages_share_batches_and_arrive_once_in_order(address):
    keys = [b"%d" % n for n in range(200)]
    async with BatchProducer(address) as producer, PartitionReader(address, "replies") as reader:
        tasks = [asyncio.create_task(producer.send_messages("replies", key, [bytes(20_000)])) for key in keys]
        await asyncio.sleep(0)
        tasks.pop().cancel()
        await asyncio.gather(*tasks)
        fetched = await reader.fetch_next()
    assert [record.key for record in fetched.parse_records()] == keys[:-1]
    assert len(fetched.batches) < 10


async def test_response_to_cancelled_fetch_reaches_no_other_fetch(address, make_external_client):
    make_external_client(str(address)).send_records("matches", [(b"key", b"value")])
    async with PartitionReader(address, "matches") as reader:
        await reader.seek()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(reader.fetch_next(0.3), 0.05)
        assert [record.value for record in (await reader.fetch_at(0)).parse_records()] == [b"value"]


async def test_fetch_times_out_on_silent_broker_and_reconnects(address, monkeypatch):
    monkeypatch.setattr(address_module, "REQUEST_TIMEOUT_S", 1)
    async with PartitionReader(address, "matches") as reader:
        await run_with_retries(reader.seek, "seek", 30)
        with pytest.raises(errors.RequestTimedOutError):
            await reader.fetch_next(5.0)
        assert (await run_with_retries(reader.fetch_next, "fetch", 30)).end_offset == 0


async def test_throttled_reader_waits_and_misses_no_record(address, make_external_client, monkeypatch):
    values = [bytes([n]) * 100_000 for n in range(12)]
    external_client = make_external_client(str(address), **{"batch.size": 1})
    external_client.send_records("matches", [(b"key", value) for value in values])
    monkeypatch.setattr(address_module, "CLIENT_ID", address.name)
    async with PartitionReader(address, "matches") as reader:
        client = get_network_client(await reader.connection.connect())
        await client.send(client.get_random_node(), LimitRateRequest(address.name, "consumer_byte_rate"))
        await asyncio.sleep(0.5)  # The broker applies the quota asynchronously.
        started_at = time.monotonic()
        records = []
        while len(records) < len(values):
            records += (
                await run_with_retries(lambda: reader.fetch_next(0.0, 1), "fetch", 60)
            ).parse_records()
    assert [record.value for record in records] == values
    assert time.monotonic() - started_at > 0.3, "the quota did not throttle the reader"


async def test_producer_throttled_beyond_its_timeout_writes_each_record_once(address, monkeypatch):
    """The quota allows 1.1 MB at once, so the second record is throttled for about two seconds."""
    monkeypatch.setattr(address_module, "CLIENT_ID", address.name)
    monkeypatch.setattr(address_module, "REQUEST_TIMEOUT_S", 1)
    values = [bytes(700_000), bytes(650_000), b"last"]
    async with BatchProducer(address) as producer, PartitionReader(address, "matches") as reader:
        client = get_network_client(await reader.connection.connect())
        await client.send(client.get_random_node(), LimitRateRequest(address.name, "producer_byte_rate"))
        await asyncio.sleep(0.5)  # The broker applies the quota asynchronously.
        started_at = time.monotonic()
        await producer.send_messages("matches", b"key", values)
        assert time.monotonic() - started_at > 1, "the quota did not throttle the producer"
        assert [record.value async for record in reader.read_to_end()] == values
