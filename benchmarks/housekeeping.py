"""Measures deleting a tenth of a collection by filter, and updating attributes, against adding the rows.

    python benchmarks/housekeeping.py DATA.npz [--rows N] [--kafka]

Each row has a distinct timestamp with a UTC offset, and the filter expires the oldest tenth. The time of the
deletion includes loading and parsing that column.
"""

import argparse
import asyncio
import tempfile
import time
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from workload import load_data

import topclass.warmup
import topclass_streams
from topclass_app.collection.factory import open_collection
from topclass_app.collection.protocol import Collection

BATCH_SIZE = 10_000
START_TIME = datetime(2026, 1, 1, tzinfo=UTC)


def format_timestamp(row: int) -> str:
    """Return the crawl time of `row`."""
    return (START_TIME + timedelta(seconds=row)).isoformat()


async def measure_collection(collection: Collection, vectors: np.ndarray) -> None:
    """Print the time of each operation on the empty `collection`, until its writes are searchable."""
    row_count = len(vectors)
    attributes = [{"crawled_at": format_timestamp(row), "site": f"s{row % 100}"} for row in range(row_count)]

    async def add_rows() -> None:
        for start in range(0, row_count, BATCH_SIZE):
            span = slice(start, start + BATCH_SIZE)
            await collection.add(range(row_count)[span], vectors[span], attributes[span])

    async def measure_write(label: str, write: Awaitable[object]) -> None:
        start_s = time.perf_counter()
        await write
        await collection.settle()
        print(f"{label}: {time.perf_counter() - start_s:.2f} s", flush=True)

    expired_count = row_count // 10
    expired = {"crawled_at": {"lt": format_timestamp(expired_count)}}
    updated_ids = range(row_count)[-BATCH_SIZE:]
    await measure_write(f"add {row_count:,} rows", add_rows())
    await measure_write(f"delete {expired_count:,} by filter", collection.delete_where(expired))
    await measure_write(
        f"update {len(updated_ids):,}", collection.update_attributes(updated_ids, {"seen": True})
    )
    assert await collection.count_rows() == row_count - expired_count


async def run_benchmark(vectors: np.ndarray, directory: Path, use_kafka: bool) -> None:
    """Create a collection under `directory`, with a broker and a worker if `use_kafka`, and measure it."""
    async with AsyncExitStack() as stack:
        location = str(directory / "index")
        if use_kafka:
            broker = stack.enter_context(topclass_streams.LocalBroker(directory / "kafka"))
            location = f"kafka://{broker.address}/housekeeping"
            await stack.enter_async_context(
                topclass_streams.running_worker(location, directory / "worker", shards=2)
            )
        else:
            topclass.warmup.warm_up()
        await measure_collection(
            await stack.enter_async_context(open_collection(location, create=True)), vectors
        )


def main() -> None:
    """Parse the arguments and run the benchmark."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", help="an .npz of base, base_labels, train and train_labels")
    parser.add_argument("--rows", type=int, help="add only the first rows")
    parser.add_argument("--kafka", action="store_true", help="use a local broker and one worker")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(
            run_benchmark(load_data(arguments.data, arguments.rows).base, Path(directory), arguments.kafka)
        )


if __name__ == "__main__":
    main()
