"""Ingest topics that librdkafka writes, on a real broker."""

import asyncio
import datetime
import functools
import io
import json
import logging
import shlex
import signal
import subprocess
import time
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import pytest
from confluent_kafka.serialization import MessageField
from kafka_processes import TOPCLASS
from PIL import Image
from support.doc_examples import extract_code_blocks
from support.schema_registry import run_schema_registry

from topclass.errors import InputError
from topclass_app.cli import main
from topclass_streams import FieldMapping, Ingester, connect
from topclass_streams.background import cancel_tasks
from topclass_streams.ingestion.context import IngestionMetrics
from topclass_streams.ingestion.conversion import RecordConverter
from topclass_streams.ingestion.source import SOURCE_ROLE, IngestionAddress, create_source_topic
from topclass_streams.kafka import admin
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.connection import Connection
from topclass_streams.kafka.partition_reader import PartitionReader
from topclass_streams.kafka.retry import run_with_retries

VECTOR_MAPPING = FieldMapping(id_field="page.url", vector_field="embedding")


class Crawl:
    """The topic NAME.crawl, beside the collection NAME."""

    def __init__(self, url, producer):
        self.url = url
        self.producer = producer
        self.topic = f"{producer.name}.crawl"
        self.address = IngestionAddress.from_collection(CollectionAddress.parse(url), self.topic)

    async def send_records(self, records):
        await asyncio.to_thread(self.producer.send_records, "crawl", records)

    @asynccontextmanager
    async def run_ingester(self, mapping, **options):
        task = asyncio.create_task(Ingester(self.url, self.topic, mapping, **options).run())
        try:
            yield task
        finally:
            await cancel_tasks(task)
            if not task.cancelled():
                task.result()

    async def fetch_group_id(self):
        async with connect(self.url, create=True) as client:
            return f"{self.address.name}.ingest.{client.settings.epoch}.{self.topic}"

    async def wait_until_ingested(self):
        group_id = await self.fetch_group_id()
        async with Connection(self.address) as connection, asyncio.timeout(90):
            expected_total = sum(await connection.fetch_end_offsets(SOURCE_ROLE))
            fetch_offsets = functools.partial(
                admin.fetch_committed_offsets, connection, group_id, SOURCE_ROLE
            )
            while sum((await run_with_retries(fetch_offsets, "read offsets")).values()) < expected_total:
                await asyncio.sleep(0.05)

    async def read_records(self, role):
        async with PartitionReader(self.address, role) as reader:
            return [record async for record in reader.read_to_end()]


@pytest.fixture
def create_crawl(make_external_client):
    async def create_crawl(url, partition_count=1):
        crawl = Crawl(url, make_external_client(url))
        await create_source_topic(crawl.address, partition_count)
        return crawl

    return create_crawl


def make_page(url, embedding, **fields):
    return url, {"page": {"url": url, **fields}, "embedding": embedding}


async def fetch_settled_status(client):
    await client.delete(["none"])  # The status then waits for every earlier write.
    return await client.status()


async def test_vectors_are_ingested_in_order_and_rejections_are_visible(
    start_collection, create_crawl, caplog
):
    crawl = await create_crawl(await asyncio.to_thread(start_collection), 2)
    await crawl.send_records(
        [
            make_page("a", [1, 0], site="old"),
            make_page("b", [0, 1]),
            make_page("a", [2, 0], site="new"),
            ("b", None),
            make_page("a", [1, 2, 3]),
            ("c", b"not JSON"),
        ]
    )
    async with connect(crawl.url) as client, crawl.run_ingester(VECTOR_MAPPING):
        await crawl.wait_until_ingested()
        assert (await fetch_settled_status(client))["rejected"] == 2
        descriptor = {"vector": [1, 1], "describer": "clip"}
        await asyncio.to_thread(crawl.producer.send_records, "descriptors", [("d", descriptor)])
        status = await fetch_settled_status(client)
        rows = await client.page()
    assert (status["count"], status["rejected"]) == (1, 3)
    assert (rows.ids, rows.vectors.tolist(), rows.attributes) == (["a"], [[2, 0]], [{"page.site": "new"}])
    assert "the record's describer is 'clip'" in caplog.text and f"for example {crawl.topic}" in caplog.text

    async def run_rejected(*flags):
        return await asyncio.to_thread(
            subprocess.check_output, [*TOPCLASS, "rejected", crawl.url, *flags], text=True
        )

    rejections = {
        rejection["key"]: rejection
        for rejection in map(json.loads, (await run_rejected("--json")).splitlines())
    }
    assert (rejections["c"]["topic"], rejections["c"]["value"]) == (crawl.topic, "not JSON")
    assert "has 3 values, but the width is 2" in rejections["a"]["reason"]
    assert json.loads(rejections["a"]["value"])["embedding"] == [1, 2, 3]
    _, line = (await run_rejected("-n", "1")).splitlines()
    assert "describer is 'clip'" in line


async def test_avro_keys_and_values_are_ingested(start_collection, create_crawl):
    crawl = await create_crawl(await asyncio.to_thread(start_collection))
    fields = [
        {"name": "embedding", "type": {"type": "array", "items": "float"}},
        {"name": "seen", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    ]
    evolved_fields = [*fields, {"name": "site", "type": ["null", "string"], "default": None}]
    payload = {"embedding": [1, 2], "seen": datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC)}
    async with run_schema_registry() as registry:
        keys = await registry.serialize(crawl.topic, '"string"', ["a", "b", "c"], MessageField.KEY)
        values = []
        for schema_fields, record in ((fields, payload), (evolved_fields, payload | {"site": "x"})):
            schema = json.dumps({"type": "record", "name": "Image", "fields": schema_fields})
            values += await registry.serialize(crawl.topic, schema, [record])
        await crawl.send_records([*zip(keys, [*values, values[0]], strict=True), (keys[2], None)])
        async with crawl.run_ingester(
            FieldMapping(vector_field="embedding"), schema_registry_url=registry.url
        ):
            await crawl.wait_until_ingested()
    async with connect(crawl.url) as client:
        assert (await fetch_settled_status(client))["count"] == 2
        rows = await client.find(["a", "b"])
    seen = {"seen": "2026-01-02T00:00:00+00:00"}
    assert (rows.vectors.tolist(), rows.attributes) == ([[1, 2], [1, 2]], [seen, seen | {"site": "x"}])


async def test_describing_for_longer_than_the_session_keeps_the_partitions(
    start_collection, create_crawl, monkeypatch, caplog
):
    crawl = await create_crawl(await asyncio.to_thread(start_collection))
    buffer = io.BytesIO()
    Image.new("RGB", (64, 64), "red").save(buffer, "PNG")
    await crawl.send_records([("slow", buffer.getvalue()), ("slow", None), ("kept", buffer.getvalue())])
    convert_records = RecordConverter.convert_records

    def convert_slowly(self, records, schemas):
        time.sleep(4 if records[0].offset == 0 else 0)
        return convert_records(self, records, schemas)

    monkeypatch.setattr(RecordConverter, "convert_records", convert_slowly)
    caplog.set_level(logging.INFO, "topclass_streams.ingestion")
    async with crawl.run_ingester(FieldMapping(), describer="colour-gabor", session_timeout_s=2):
        await crawl.wait_until_ingested()
    assert caplog.text.count("reading partition 0") == 1
    async with connect(crawl.url) as client:
        assert (await fetch_settled_status(client))["describer"] == "colour-gabor"
        rows = await client.page()
    assert rows.ids == ["kept"] and rows.attributes[0]["thumbnail"]


async def test_scaling_and_a_crash_lose_repeat_and_reorder_nothing(
    make_collection_url, create_crawl, tmp_path
):
    crawl = await create_crawl(make_collection_url(), 4)
    log_path = tmp_path / "ingest.log"
    sent_count = 0

    async def send_continuously():
        nonlocal sent_count
        while not should_stop.is_set():
            numbers = range(sent_count, sent_count + 50)
            await crawl.send_records([make_page(f"id{n % 20}", [n] if n % 50 else "bad") for n in numbers])
            sent_count += 50
            await asyncio.sleep(0.2)

    should_stop = asyncio.Event()
    with ExitStack() as stack:
        flags = ["--id-field", "page.url", "--vector-field", "embedding", "--session-timeout", "2"]
        command = [*TOPCLASS, "ingest", crawl.url, "--from-topic", crawl.topic, *flags]
        log = stack.enter_context(log_path.open("wb"))

        async def start_process(expected_assignment_count):
            process = stack.enter_context(subprocess.Popen(command, stderr=log))
            stack.callback(process.kill)
            async with asyncio.timeout(120):
                while log_path.read_text().count("reading partition") < expected_assignment_count:
                    assert process.poll() is None, log_path.read_text()
                    await asyncio.sleep(0.1)
            return process

        first = await start_process(4)
        sender = asyncio.create_task(send_continuously())
        second = await start_process(8)
        await asyncio.sleep(0.5)
        first.kill()
        await asyncio.sleep(0.5)
        should_stop.set()
        await sender
        await crawl.wait_until_ingested()
        second.send_signal(signal.SIGTERM)
        assert await asyncio.to_thread(second.wait, 30) == 0
    numbers_by_id = {}
    for record in await crawl.read_records("descriptors"):
        numbers_by_id.setdefault(record.key.decode(), []).append(
            int(memoryview(record.value[-4:]).cast("f")[0])
        )
    assert numbers_by_id == {
        f"id{id_}": [n for n in range(id_, sent_count, 20) if n % 50] for id_ in range(20)
    }
    async with connect(crawl.url) as client:
        assert (await client.status())["rejected"] == sent_count // 50
    assert "Traceback" not in log_path.read_text()


async def test_ingester_waits_for_its_topic_and_exits_when_the_collection_is_dropped(
    make_collection_url, make_external_client, caplog
):
    url = make_collection_url()
    crawl = Crawl(url, make_external_client(url))
    async with crawl.run_ingester(VECTOR_MAPPING) as task, asyncio.timeout(60):
        while "waiting for it" not in caplog.text:
            await asyncio.sleep(0.05)
        await create_source_topic(crawl.address)
        await crawl.send_records([make_page("a", [1, 0])])
        await crawl.wait_until_ingested()
        async with connect(url) as client:
            await client.drop()
        await task


async def test_unusable_arguments_are_refused_before_any_record_is_read(make_collection_url, create_crawl):
    crawl = await create_crawl(make_collection_url())
    with pytest.raises(InputError, match="belongs to"):
        Ingester(crawl.url, crawl.address.get_topic("descriptors"), VECTOR_MAPPING)
    with pytest.raises(InputError, match="no describer named"):
        Ingester(crawl.url, crawl.topic, FieldMapping(), describer="misspelt")
    with pytest.raises(InputError, match="cannot compute from images"):
        await Ingester(crawl.url, crawl.topic, FieldMapping(), width=8).run()


def test_manual_has_valid_commands_and_lists_all_metrics():
    lines = [line for block in extract_code_blocks("docs/ingestion.md", "sh") for line in block.splitlines()]
    for _, name, *arguments in (shlex.split(line, comments=True) for line in lines):
        assert main.get_command(None, name).make_context(name, arguments).params
    page = (Path(__file__).parents[3] / "docs/ingestion.md").read_text()
    names = [family.name for family in IngestionMetrics().registry.collect()]
    assert [name for name in names if name.startswith("topclass") and name not in page] == []
