"""Measure how long queries wait when a worker or a broker fails, with one standby and Kafka's defaults.

    python benchmarks/kafka_failover.py

One client reads its own writes and another only reads. Each worker fault hits the owner of shard 0, which
also runs the relay, and the broker fault suspends the leader of the replies topic.
"""

import argparse
import asyncio
import signal
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

import numpy as np
from kafka_cluster import KafkaCluster
from kafka_oracle import WIDTH, make_component_model
from kafka_processes import WorkerProcess

import topclass_streams

ROW_COUNT = 20_000
OBSERVATION_S = {"worker SIGTERM": 2, "worker SIGKILL": 4, "broker SIGSTOP": 12}


async def measure_longest_query(client, duration_s, *, should_write):
    """Return the longest time of a query, with the write before it if there is one. Any error is raised."""
    model = make_component_model(0)
    longest_s = 0.0
    deadline = time.monotonic() + duration_s
    while (started_at := time.monotonic()) < deadline:
        if should_write:
            await client.add(["newest"], np.eye(WIDTH)[0] * 100, [{"time": started_at}])
        best = await client.top_k(model, 10, include=True)
        assert not should_write or best.attributes[0] == {"time": started_at}, "a write was not read back"
        longest_s = max(longest_s, time.monotonic() - started_at)
        await asyncio.sleep(0.01)
    return longest_s


async def find_relay_owner(client, workers):
    """Wait until both workers own shards and are each other's standbys."""
    while True:
        names = [(await worker.wait_until_ready())["worker"] for worker in workers]
        shards = (await client.status())["shards"]
        if {shard["owner"] for shard in shards} == set(names) and all(shard["standbys"] for shard in shards):
            return workers[names.index(shards[0]["owner"])]
        await asyncio.sleep(0.1)


async def run_benchmark(cluster, directory, trial_count):
    url = f"kafka://{cluster.bootstrap_servers}/failover"
    async with AsyncExitStack() as stack:
        writer = await stack.enter_async_context(topclass_streams.connect(url, create=True, standbys=1))
        reader = await stack.enter_async_context(topclass_streams.connect(url))
        workers = [stack.enter_context(WorkerProcess(url, directory / f"worker-{n}")) for n in range(2)]
        await writer.add(range(ROW_COUNT), np.random.default_rng(0).standard_normal((ROW_COUNT, WIDTH)))
        for fault in ["worker SIGTERM", "worker SIGKILL"] * trial_count + ["broker SIGSTOP"]:
            worker = await find_relay_owner(writer, workers)
            broker_id = cluster.fetch_partitions()["failover.replies", 0].leader
            measurements = asyncio.gather(
                measure_longest_query(reader, OBSERVATION_S[fault], should_write=False),
                measure_longest_query(writer, OBSERVATION_S[fault], should_write=True),
            )
            await asyncio.sleep(0.3)
            component, signal_name = fault.split()
            if component == "worker":
                worker.process.send_signal(signal.Signals[signal_name])
            else:
                cluster.send_signal(broker_id, signal.Signals[signal_name])
            read_s, write_s = await measurements
            print(
                f"{fault}: longest query {read_s:.2f} s, longest write and query {write_s:.2f} s", flush=True
            )
            if component == "worker":
                await asyncio.to_thread(worker.process.wait)
                worker.start()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=3, help="of each worker fault")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, KafkaCluster(Path(directory) / "kafka") as cluster:
        asyncio.run(run_benchmark(cluster, Path(directory), arguments.trials))


if __name__ == "__main__":
    main()
