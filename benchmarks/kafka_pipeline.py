"""Ingestion and queries through a real Kafka broker, beside the embedded index and a bare round trip.

    python benchmarks/kafka_pipeline.py regions-1m-96.npz [--rows 200000] [--seed 1]

The producer, the broker and the worker share this machine. Every search runs on one thread.
Ingestion is timed from the first record sent until the last is searchable and the rebuild has ended. With
MessagePack that includes encoding; the JSON values, whose cost is another program's, are made beforehand.
A rebuild runs whenever the rows triple, at counts that depend on the batches, so a rate is the total over
three sizes that span one such cycle. The embedded index and the three pipelines take turns.
The rows that arrive during queries are perturbed copies of indexed ones.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import asyncio
import multiprocessing
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec
import numpy as np
import uvloop
import workload
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from kafka_processes import WorkerProcess

import topclass.warmup
import topclass_streams
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.batch_builder import PartitionBatches, build_batches
from topclass_streams.kafka.batch_producer import BatchProducer

K = 100
S = 100
BATCH_ROWS = 20_000
BACKGROUND_ROWS_PER_S = 5_000
ROW_FRACTIONS = 3 ** (-2 / 3), 3 ** (-1 / 3), 1  # of the rows
SPAWN = multiprocessing.get_context("spawn")


def print_result(label, value):
    print(f"{label:<58}{value:>22}", flush=True)


def perturb_models(cases, rounds):
    """Models that no cache has seen, which rank as the originals do."""
    for _ in range(rounds):
        for case in cases:
            yield case.model.replace(bias=case.model.bias + 1e-9 * np.random.random())


async def measure_times_ms(call, arguments):
    times = []
    for argument in arguments:
        started_at = time.perf_counter()
        await call(argument)
        times.append(1000 * (time.perf_counter() - started_at))
    return np.array(times)


@asynccontextmanager
async def start_collection(broker, directory, name, shards):
    url = f"kafka://{broker.address}/{name}"
    async with topclass_streams.connect(url, create=True, shards=shards, timeout_s=300) as collection:
        with WorkerProcess(url, directory / name) as worker:
            await worker.wait_until_ready()
            yield url, collection
            await collection.drop()


async def wait_until_searchable(collection, count):
    await collection.delete(["none"])  # so that status waits for every write before it, whoever sent it
    while True:
        status = await collection.status()
        if status["count"] >= count and not any(shard["upkeep"] for shard in status["shards"]):
            return
        await asyncio.sleep(0.1)


async def ingest_messagepack(collection, base):
    started_at = time.perf_counter()
    for start in range(0, len(base), BATCH_ROWS):
        await collection.add(
            range(start, min(start + BATCH_ROWS, len(base))), base[start : start + BATCH_ROWS]
        )
    await wait_until_searchable(collection, len(base))
    return time.perf_counter() - started_at


async def ingest_json(url, collection, base):
    values = [msgspec.json.encode({"vector": row.tolist()}) for row in base]
    started_at = time.perf_counter()
    async with BatchProducer(CollectionAddress.parse(url), enable_idempotence=True) as producer:
        for start in range(0, len(base), BATCH_ROWS):
            batch = values[start : start + BATCH_ROWS]
            keys = [b"%d" % row for row in range(start, start + len(batch))]
            await producer.write_batches([PartitionBatches("descriptors", 0, build_batches(keys, batch))])
    await wait_until_searchable(collection, len(base))
    return time.perf_counter() - started_at


@asynccontextmanager
async def open_bare_clients(address, incoming):
    async with (
        AIOKafkaProducer(bootstrap_servers=address) as producer,
        AIOKafkaConsumer(bootstrap_servers=address, auto_offset_reset="earliest") as consumer,
    ):
        await producer.partitions_for(incoming)
        consumer.assign([TopicPartition(incoming, 0)])
        yield producer, consumer


def run_echo_server(address):
    async def echo_messages():
        async with open_bare_clients(address, "ping") as (producer, consumer):
            async for _ in consumer:
                await producer.send("pong", bytes(2_500))  # as long as a reply with 100 results

    uvloop.run(echo_messages())


@asynccontextmanager
async def start_echo_client(address):
    process = SPAWN.Process(target=run_echo_server, args=(address,), daemon=True)
    process.start()
    try:
        async with open_bare_clients(address, "pong") as (producer, consumer):

            async def round_trip(message):
                await producer.send("ping", message[:1_000_000])
                await consumer.getone()

            yield round_trip
    finally:
        process.kill()


def produce_background_rows(url, vectors, started):
    async def add_rows():
        async with topclass_streams.connect(url) as collection:
            started_at = time.monotonic()
            step = BACKGROUND_ROWS_PER_S // 50
            noise = np.random.default_rng(0)
            for sent in range(0, 10**9, step):
                await asyncio.sleep(started_at + sent / BACKGROUND_ROWS_PER_S - time.monotonic())
                rows = vectors[noise.integers(len(vectors), size=step)]
                await collection.add(
                    [f"new-{sent + n}" for n in range(step)], rows + noise.normal(0, 0.01, rows.shape)
                )
                started.set()

    uvloop.run(add_rows())


async def measure_during_ingestion(url, collection, vectors, measure):
    started = SPAWN.Event()
    process = SPAWN.Process(target=produce_background_rows, args=(url, vectors, started), daemon=True)
    process.start()
    try:
        await asyncio.to_thread(started.wait)
        await asyncio.sleep(1)
        before = (await collection.status())["count"]
        started_at = time.perf_counter()
        times = await measure()
        return times, ((await collection.status())["count"] - before) / (time.perf_counter() - started_at)
    finally:
        process.kill()


def compute_exact_neighbours_recall(model, base, truth):
    """What the paper's method would reach if its nearest neighbours were exact. Rows have unit length."""
    positives = model.support_vectors[model.coefficients[0] > 0].astype(np.float32)
    blocks = (positives[start : start + 64] @ base.T for start in range(0, len(positives), 64))
    union = np.unique(np.concatenate([np.argpartition(block, -S)[:, -S:].ravel() for block in blocks]))
    return workload.compute_recall(union[workload.select_top_indices(truth[union], K)], truth, K)


async def measure_recall(collection, cases, base):
    guided = []
    neighbours = []
    ideal = []
    for case in cases:
        truth = workload.scan_scores(case.model, base)
        guided.append(workload.compute_recall((await collection.top_k(case.model, K)).ids, truth, K))
        actual = await collection.top_k(case.model, K, strategy="neighbours", s=S)
        neighbours.append(workload.compute_recall(actual.ids, truth, K))
        ideal.append(compute_exact_neighbours_recall(case.model, base, truth))
    print_result("recall@100, guided: mean, worst", f"{np.mean(guided):.4f}, {min(guided):.2f}")
    print_result(
        "recall@100, neighbours: ours, exact neighbours",
        f"{np.mean(neighbours):.3f}, {np.mean(ideal):.3f}",
    )


def ingest_embedded(path, base):
    with topclass.open(path) as index:
        started_at = time.perf_counter()
        for start in range(0, len(base), BATCH_ROWS):
            index.add(range(start, min(start + BATCH_ROWS, len(base))), base[start : start + BATCH_ROWS])
        index.settle()
        return time.perf_counter() - started_at


async def measure_queries(arguments, broker, index, url, one_shard, four_shards, cases, base):
    async def query_embedded(model):
        index.top_k(model, K)

    # In turns, so that a change in the machine's speed falls on all of them.
    async with start_echo_client(broker.address) as bare:
        rounds = [
            [
                *[
                    await measure_times_ms(call, perturb_models(cases, 1))
                    for call in (query_embedded, one_shard.top_k, four_shards.top_k)
                ],
                await measure_times_ms(bare, [case.model.packed for case in cases]),
            ]
            for _ in range(2 * arguments.rounds)
        ]
    times = np.concatenate(rounds[arguments.rounds :], axis=1)  # the broker's JIT compiler warms up too
    embedded_ms, one_ms, four_ms, bare_ms = np.median(times, axis=1)
    print_result(
        "query, median ms: embedded, Kafka, bare round trip",
        f"{embedded_ms:.1f}, {one_ms:.1f}, {bare_ms:.1f}",
    )
    print_result("bare round trips more than embedded", f"{(one_ms - embedded_ms) / bare_ms:.2f}")
    print_result("four shards in one worker: median ms, of one", f"{four_ms:.1f}, {four_ms / one_ms:.2f}")
    busy, rate = await measure_during_ingestion(
        url,
        one_shard,
        base[:50_000],
        lambda: measure_times_ms(one_shard.top_k, perturb_models(cases, arguments.rounds)),
    )
    idle_ms, busy_ms = np.percentile([times[1], busy], 99, axis=1)
    print_result(
        f"p99 ms: idle, ingesting {rate:,.0f}/s, ratio",
        f"{idle_ms:.1f}, {busy_ms:.1f}, {busy_ms / idle_ms:.2f}",
    )


async def run(arguments, directory, broker):
    data = workload.load_data(arguments.data, arguments.rows)
    cases = workload.train_cases(data, 24, arguments.seed)
    times_s = np.zeros(4)
    rows = 0
    print_result("rows x width", f"{len(data.base):,} x {data.base.shape[1]}")
    topclass.warmup.warm_up()
    for size_index, fraction in enumerate(ROW_FRACTIONS):
        base = data.base[: round(fraction * len(data.base))]
        rows += len(base)
        times_s[0] += ingest_embedded(directory / f"embedded{size_index}", base)
        async with start_collection(broker, directory, f"json{size_index}", 1) as (url, collection):
            times_s[1] += await ingest_json(url, collection, base)
        async with start_collection(broker, directory, f"one{size_index}", 1) as (url, one_shard):
            times_s[2] += await ingest_messagepack(one_shard, base)
            async with start_collection(broker, directory, f"four{size_index}", 4) as (_, four_shards):
                times_s[3] += await ingest_messagepack(four_shards, base)
                if fraction == 1:
                    with topclass.open(directory / f"embedded{size_index}") as index:
                        await measure_queries(
                            arguments, broker, index, url, one_shard, four_shards, cases, base
                        )
                    if not arguments.no_recall:
                        await measure_recall(four_shards, cases, base)
    print_result("add, embedded: rows/s", f"{rows / times_s[0]:,.0f}")
    for name, time_s in zip(("JSON", "MessagePack", "four shards"), times_s[1:], strict=True):
        rates = f"{rows / time_s:,.0f}, {times_s[0] / time_s:.2f}"
        print_result(f"add through Kafka, {name}: rows/s, of embedded", rates)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="an .npz with base, train, base_labels and train_labels")
    parser.add_argument("--rows", type=int, help="use only the first rows")
    parser.add_argument("--seed", type=int, default=1, help="of the models")
    parser.add_argument("--rounds", type=int, default=20, help="how often each of the 24 models is timed")
    parser.add_argument("--no-recall", action="store_true", help="skip the full scans")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        topclass_streams.LocalBroker(Path(directory, "kafka")) as broker,
    ):
        uvloop.run(run(arguments, Path(directory), broker))


if __name__ == "__main__":
    main()
