"""`topclass ingest` beside the direct ways to add the same rows, through a real broker and one worker.

    python benchmarks/ingestion.py --vectors regions-1m-96.npz --images PHOTOS [--describer colour-gabor]

Each run fills a new collection, and is timed from the first record sent until the last row is searchable.
The same JSON goes to the descriptors topic, or to a crawler's topic that a running `topclass ingest` reads.
The same image files go through `topclass add`, less the time that it takes to add one file, or as the values
of a crawler's topic, after one image as a warm-up. All processes share this machine, and the two
sides take turns.
"""

import argparse
import asyncio
import subprocess
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec
import numpy as np
import uvloop
from kafka_pipeline import BATCH_ROWS, print_result, start_collection
from kafka_processes import TOPCLASS

import topclass_streams
from topclass.describe import find_images
from topclass_streams.ingestion.source import SOURCE_ROLE, IngestionAddress, create_source_topic
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.batch_builder import partition_by_key
from topclass_streams.kafka.batch_producer import BatchProducer


def make_address(url):
    address = CollectionAddress.parse(url)
    return IngestionAddress.from_collection(address, f"crawl-{address.name}")


@asynccontextmanager
async def start_ingester(url, *flags):
    address = make_address(url)
    await create_source_topic(address)
    command = [*TOPCLASS, "ingest", url, "--from-topic", address.source_topic, *flags]
    process = await asyncio.create_subprocess_exec(*command, stderr=subprocess.PIPE)
    try:
        while b"reading partition" not in (line := await process.stderr.readline()):
            assert line, "topclass ingest has exited"
        yield
    finally:
        process.kill()
        await process.wait()


async def time_records_s(url, collection, role, values):
    first_row = await collection.count_rows()
    started_at = time.perf_counter()
    async with BatchProducer(make_address(url), enable_idempotence=True) as producer:
        for start in range(0, len(values), BATCH_ROWS):
            batch = values[start : start + BATCH_ROWS]
            keys = [b"%d" % (first_row + row) for row in range(start, start + len(batch))]
            await producer.write_batches(partition_by_key(role, keys, batch, 1))
    # A status would take CPU time from the work that is measured, and `topclass add` asks for none either.
    while await collection.count_rows() < first_row + len(values):
        await asyncio.sleep(0.1)
    return time.perf_counter() - started_at


async def time_add_s(url, paths, describer):
    started_at = time.perf_counter()
    command = [*TOPCLASS, "add", url, *map(str, paths), "--describer", describer]
    await asyncio.to_thread(subprocess.run, command, check=True, capture_output=True)
    return time.perf_counter() - started_at


async def compare_vectors(broker, directory, round_index, values):
    async with start_collection(broker, directory, f"direct{round_index}", 1) as (url, collection):
        direct_s = await time_records_s(url, collection, "descriptors", values)
    async with (
        start_collection(broker, directory, f"vectors{round_index}", 1) as (url, collection),
        start_ingester(url, "--vector-field", "vector"),
    ):
        ingest_s = await time_records_s(url, collection, SOURCE_ROLE, values)
    print_rates("JSON vectors", "the descriptors topic", len(values), direct_s, ingest_s)


async def compare_images(broker, directory, round_index, paths, describer):
    startup_path, *paths = paths
    async with start_collection(broker, directory, f"added{round_index}", 1) as (url, _):
        startup_s = await time_add_s(url, [startup_path], describer)
        direct_s = await time_add_s(url, paths, describer) - startup_s
    async with (
        start_collection(broker, directory, f"images{round_index}", 1) as (url, collection),
        start_ingester(url, "--describer", describer),
    ):
        await time_records_s(url, collection, SOURCE_ROLE, [startup_path.read_bytes()])
        ingest_s = await time_records_s(url, collection, SOURCE_ROLE, [path.read_bytes() for path in paths])
    print_rates(f"{describer} images", "topclass add", len(paths), direct_s, ingest_s)


def print_rates(subject, baseline, row_count, direct_s, ingest_s):
    print_result(f"{subject} a second, {baseline}", f"{row_count / direct_s:,.1f}")
    print_result(
        f"{subject} a second, topclass ingest", f"{row_count / ingest_s:,.1f} ({direct_s / ingest_s:.2f}x)"
    )


async def run_benchmark(arguments, directory):
    with topclass_streams.LocalBroker(directory / "kafka") as broker:
        if arguments.vectors:
            vectors = np.load(arguments.vectors)["base"][: arguments.rows].astype(np.float32)
            values = [msgspec.json.encode({"vector": vector.tolist()}) for vector in vectors]
            for round_index in range(arguments.rounds):
                await compare_vectors(broker, directory, round_index, values)
        if arguments.images:
            paths = list(find_images(arguments.images))[: arguments.image_count]
            for round_index in range(arguments.rounds):
                await compare_images(broker, directory, round_index, paths, arguments.describer)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--vectors", type=Path, help="a workload file")
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--images", type=Path, help="a directory of image files under 1 MB each")
    parser.add_argument("--image-count", type=int, default=1_500)
    parser.add_argument("--describer", default="colour-gabor")
    parser.add_argument("--rounds", type=int, default=2)
    with tempfile.TemporaryDirectory() as directory:
        uvloop.run(run_benchmark(parser.parse_args(), Path(directory)))


if __name__ == "__main__":
    main()
