"""Test batches that a broker accepts but aiokafka's decoder fails on."""

import asyncio
import hashlib
import json
import os
import struct
import time
from pathlib import Path

import pyarrow
import pytest
from aiokafka import TopicPartition
from aiokafka.codec import lz4_encode, snappy_encode
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.record.util import calc_crc32c, encode_varint
from kafka_processes import WorkerProcess

from topclass_streams import connect, running_worker
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.connection import Connection
from topclass_streams.kafka.partition_reader import FetchResult
from topclass_streams.kafka.record_batch import UnreadableRecord, split_batches

ROW = b'{"vector": [1, 2]}'
COUNT = b'{"id": "%s", "op": "count"}'
CODECS = {None: 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
BLOCK_ENCODERS = {"snappy": snappy_encode, "lz4": lz4_encode}  # These use the framings that Kafka requires.
MIB = 2**20


@pytest.fixture(scope="module")
def url(make_collection_url):
    return make_collection_url()


@pytest.fixture(scope="module", autouse=True)
def worker(url, tmp_path_factory):
    directory = tmp_path_factory.mktemp("odd") / "data"
    temporary_directory = tmp_path_factory.mktemp("scratch")
    with WorkerProcess(
        url, directory, "--shards", 1, env=os.environ | {"TMPDIR": str(temporary_directory)}
    ) as worker:
        asyncio.run(worker.wait_until_ready())
        yield worker
        assert worker.process.poll() is None
        assert "rejoining" not in worker.log
    assert not list(temporary_directory.iterdir()), (
        "a killed worker leaves nothing outside its state directory"
    )


def encode_varint_bytes(index):
    encoded = bytearray()
    encode_varint(index, encoded.append)
    return bytes(encoded)


def encode_field(contents):
    return encode_varint_bytes(len(contents)) + contents


def encode_batch(records, codec=None, timestamp_ms=None):
    """Encode (key, value, header names) triples. The headers have null values."""
    sink = pyarrow.BufferOutputStream()
    with pyarrow.CompressedOutputStream(sink, codec) if codec in ("gzip", "zstd") else sink as stream:
        for index, (key, value, names) in enumerate(records):
            head = b"\0\0" + encode_varint_bytes(index) + encode_field(key) + encode_varint_bytes(len(value))
            tail = encode_varint_bytes(len(names)) + b"".join(
                encode_field(name) + encode_varint_bytes(-1) for name in names
            )
            for chunk in (encode_varint_bytes(len(head) + len(value) + len(tail)), head, value, tail):
                stream.write(chunk)
    timestamp = timestamp_ms or int(time.time() * 1000)
    count = len(records)
    body = struct.pack(">hiqqqhii", CODECS[codec], count - 1, timestamp, timestamp, -1, -1, -1, count)
    body += BLOCK_ENCODERS.get(codec, bytes)(sink.getvalue().to_pybytes())
    return struct.pack(">qiibI", 0, len(body) + 9, -1, 2, calc_crc32c(body)) + body


async def produce_batch(url, role, *arguments, **options):
    """Write one hand-encoded batch to partition 0."""
    batch = encode_batch(*arguments, **options)
    async with Connection(CollectionAddress.parse(url)) as connection:
        target = TopicPartition(connection.address.get_topic(role), 0)
        leader = await connection.find_leader(target)
        await connection.send_to_broker(
            leader.leader_id, target.topic, ProduceRequest(None, -1, 15_000, [(target[0], [(0, batch)])])
        )


async def find_ids(url, ids):
    async with connect(url) as client:
        await client.delete(["none"])  # so that the read waits for all writes before it
        return (await client.find(ids)).ids


def match_key(key):
    return lambda message: message.key() == key


def read_peak_rss_bytes(worker):
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


@pytest.mark.parametrize("codec", CODECS)
async def test_non_utf8_header_name_loses_no_record(url, make_external_client, codec):
    external_client = make_external_client(url)
    ids = [f"{codec}-{n}" for n in range(3)]
    names = [[], [b"\xff"], [b"fine"]]
    rows = [(id_.encode(), ROW, headers_or_names) for id_, headers_or_names in zip(ids, names, strict=True)]
    await produce_batch(url, "descriptors", [*rows, (ids[0].encode(), b"?", [b"a\xff"])], codec)
    await produce_batch(
        url, "queries", [(key, COUNT % key, headers_or_names) for key, _, headers_or_names in rows], codec
    )
    assert await find_ids(url, ids) == ids
    assert all("count" in external_client.read_reply(id_) for id_ in ids)
    (rejected,) = external_client.read_messages("rejected", 1, match_key(ids[0].encode()))
    assert rejected.headers()[0] == ("a\ufffd", None)


async def test_gigabyte_compressed_batch_is_read_in_bounded_memory(url, worker, make_external_client, model):
    external_client = make_external_client(url)
    huge = bytes(250 * MIB)
    await produce_batch(url, "descriptors", [(b"warm", ROW, [])], "zstd")
    await find_ids(url, ["warm"])
    before = read_peak_rss_bytes(worker)
    contents = json.dumps(model.replace(support_vectors=[[1, 2]] * 4).to_json())
    digest = hashlib.sha256(contents.encode()).hexdigest()
    padded = [(b"padded-%d" % n, ROW + b" " * 5 * MIB, []) for n in range(100)]
    await produce_batch(url, "descriptors", [*padded[:50], (b"huge", huge, []), *padded[50:]], "zstd")
    ids = [key.decode() for key, *_ in padded]
    assert await find_ids(url, ids) == ids
    await produce_batch(
        url, "models", [(b"huge", huge, []), (f"{digest}:0".encode(), contents.encode(), [])], "zstd"
    )
    request = json.dumps({"id": "after", "model": digest, "k": 1}).encode()
    await produce_batch(url, "queries", [(b"huge", huge, []), (b"", request, [])], "zstd")
    assert len(external_client.read_reply("after")["results"]) == 1
    assert external_client.read_reply("huge")["error"]["code"] == "too_large"
    assert read_peak_rss_bytes(worker) - before < 200 * MIB
    headers = [
        dict(message.headers())
        for message in external_client.read_messages("rejected", 2, match_key(b"huge"))
    ]
    assert [(headers_or_names["code"], headers_or_names["truncated"]) for headers_or_names in headers] == [
        (b"too_large", b"true")
    ] * 2


async def test_dead_letter_with_huge_headers_fits_its_topic(url, make_external_client):
    records = [(b"wide", b"?", [b"\xff" * MIB]), (b"many", b"?", [b""] * 2 * MIB), (b"next", ROW, [])]
    await produce_batch(url, "descriptors", records, "gzip")
    assert await find_ids(url, ["next"]) == ["next"]
    assert (
        len(
            make_external_client(url).read_messages(
                "rejected", 2, lambda message: message.key() in (b"wide", b"many")
            )
        )
        == 2
    )


async def test_open_transaction_blocks_no_request(url, make_external_client):
    external_client = make_external_client(url, **{"transactional.id": f"asker-{time.time()}"})
    external_client.producer.init_transactions()
    external_client.producer.begin_transaction()
    external_client.send_records("queries", [(None, COUNT % b"open")])
    assert await find_ids(url, ["nothing"]) == []
    external_client.producer.abort_transaction()


async def test_corrupt_batch_is_dead_lettered_and_request_without_timestamp_is_answered(
    make_collection_url, broker, make_external_client, tmp_path
):
    url = make_collection_url()
    external_client = make_external_client(url)
    external_client.send_records(
        "queries", [(None, COUNT % b"first")]
    )  # so the broker makes topics that keep senders' times
    external_client.send_records("descriptors", [("before", ROW)])
    await produce_batch(url, "queries", [(b"", COUNT % b"timeless", [])], timestamp_ms=-1)
    await produce_batch(url, "descriptors", [(b"damaged", ROW, [])])
    await produce_batch(url, "descriptors", [(b"after", ROW, [])])
    (segment,) = broker.data_dir.glob(f"topics/{external_client.name}.descriptors-0/*.log")
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().index(b"damaged"))
        file.write(b"D")
    async with running_worker(url, tmp_path, shards=1):
        assert await find_ids(url, ["before", "damaged", "Damaged", "after"]) == ["before", "after"]
        assert "count" in await asyncio.to_thread(external_client.read_reply, "timeless")
    (rejected,) = external_client.read_messages("rejected", 1)
    assert b"Damaged" in rejected.value()
    assert b"checksum is wrong" in dict(rejected.headers())["reason"]


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("headers", [[], [b"name"]])
def test_truncated_batch_yields_its_first_records_then_an_unreadable_record(codec, headers):
    keys = [b"%d" % n for n in range(5)]
    (batch,) = split_batches(encode_batch([(key, ROW, headers) for key in keys], codec))
    for size_bytes in range(61, len(batch.contents)):
        truncated = batch._replace(contents=batch.contents[:size_bytes])
        truncated = truncated._replace(crc=calc_crc32c(truncated.contents[21:]))
        records = FetchResult(0, 5, 5, [truncated]).to_segment().parse_records()
        readable_keys = [record.key for record in records if type(record) is not UnreadableRecord]
        assert readable_keys == keys[: len(readable_keys)]
        assert [record.offset for record in records[len(readable_keys) :]] == (
            [] if readable_keys == keys else [4]
        )
