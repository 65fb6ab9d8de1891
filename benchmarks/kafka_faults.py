"""Inject worker and broker faults into a three-broker cluster under load, and check every answer.

    python benchmarks/kafka_faults.py --faults 200 --operations 1000000 --seed 1

An operation is one row added, replaced or deleted, or one check of rows, a ranking, a model or labels.
One worker fault and one broker fault run at a time. The seed fixes the data and each kind's targets; where
a fault lands among the operations is up to the machine. Progress goes to stderr, and the totals to stdout.

A stall is the time until one call succeeds. The run fails if one exceeds Kafka's failover, which is the
brokers' session timeout, by more than --max-extra-stall.
"""

import argparse
import asyncio
import itertools
import json
import random
import shutil
import signal
import sys
import tempfile
import time
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import kafka_oracle as oracle
from kafka_cluster import BROKER_IDS, FAST_FAILOVER, KafkaCluster
from kafka_processes import WorkerProcess, alter_topic_config

import topclass_streams
from topclass_streams.background import cancel_tasks
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.batch_producer import BatchProducer
from topclass_streams.kafka.partition_reader import PartitionReader
from topclass_streams.kafka.retry import run_with_retries

SHARD_COUNT = 4
USER_COUNT = 3
KAFKA_FAILOVER_S = FAST_FAILOVER["broker.session.timeout.ms"] / 1000
SUSPENSION_S = KAFKA_FAILOVER_S + 2
RECOVERY_TIMEOUT_S = 180
BROKER_PROPERTIES = FAST_FAILOVER | {"log.cleaner.backoff.ms": 5000, "auto.leader.rebalance.enable": "false"}
EAGER_COMPACTION = {"segment.ms": 20_000, "min.compaction.lag.ms": 0, "min.insync.replicas": 2}
# Each cycle repeats until the run has had its number of faults. Three SIGTERMs are a rolling restart.
WORKER_FAULTS = ("SIGKILL", "SIGSTOP", "SIGTERM", "wipe", "SIGKILL")
BROKER_FAULTS = ("SIGSTOP", "election", "SIGKILL", "election", "SIGSTOP", *["SIGTERM"] * 3, "election")


class FaultInjector:
    def __init__(self, arguments, cluster, workers, users, results):
        self.fault_count = 0
        self._arguments = arguments
        self._cluster = cluster
        self._workers = workers
        self._users = users
        self._results = results
        self._started_at = time.monotonic()
        self._rolling_broker_ids = itertools.cycle(BROKER_IDS)

    async def run(self):
        await asyncio.gather(
            self._run_cycle("worker", WORKER_FAULTS, self._inject_worker_fault),
            self._run_cycle("broker", BROKER_FAULTS, self._inject_broker_fault),
        )

    async def _run_cycle(self, component, faults, inject_fault):
        rng = random.Random(f"{self._arguments.seed} {component}")
        for fault in itertools.cycle(faults):
            await asyncio.sleep(rng.uniform(0, 1))
            if self.fault_count == self._arguments.faults:
                return
            self.fault_count += 1
            self._results.counts[f"{component} {fault}"] += 1
            self._print_progress(f"{component} {fault}")
            await inject_fault(fault, rng)
            # Otherwise one stall could span any number of consecutive faults.
            recovered_at = time.monotonic()
            while any(user.last_answered_at < recovered_at for user in self._users):
                await asyncio.sleep(0.05)

    async def _inject_worker_fault(self, fault, rng):
        worker = rng.choice(self._workers)
        if fault == "SIGSTOP":
            worker.process.send_signal(signal.SIGSTOP)
            await asyncio.sleep(SUSPENSION_S)
            worker.process.send_signal(signal.SIGCONT)
        else:
            if fault == "SIGTERM":
                assert await asyncio.to_thread(worker.stop) == 0, worker.log[-4000:]
            worker.kill()
            if fault == "wipe":
                shutil.rmtree(worker.state_directory)
            worker.start()
        for worker in self._workers:
            await worker.wait_until_ready()

    async def _inject_broker_fault(self, fault, rng):
        cluster = self._cluster
        broker_id = next(self._rolling_broker_ids) if fault == "SIGTERM" else rng.choice(BROKER_IDS)
        if fault == "election":
            await asyncio.to_thread(cluster.elect_preferred_leaders)
        elif fault == "SIGSTOP":
            cluster.send_signal(broker_id, signal.SIGSTOP)
            await asyncio.sleep(SUSPENSION_S)
            cluster.send_signal(broker_id, signal.SIGCONT)
            await asyncio.sleep(1)  # Until then, the broker may answer with its old metadata.
        else:
            await asyncio.to_thread(cluster.stop_node, broker_id, signal.Signals[fault])
            await asyncio.to_thread(cluster.start_nodes, broker_id)
        await asyncio.to_thread(cluster.wait_for_full_isr)

    def _print_progress(self, fault):
        results = self._results
        checks = ", ".join(f"{count} {name}" for name, count in results.counts.items() if " checks" in name)
        print(
            f"{time.strftime('%X')} +{time.monotonic() - self._started_at:.0f} s, fault {self.fault_count}: "
            f"{fault}; {results.operation_count:,} operations; "
            f"longest stall {results.longest_stall_s:.1f} s; passed {checks or 'no checks yet'}",
            file=sys.stderr,
        )


async def run_user(user, arguments, results, injector, injection):
    """Spread the operations over the whole run, so that every fault meets some."""
    for index in itertools.count():
        if injection.done() and results.operation_count >= arguments.operations:
            return
        await user.write_rows()
        await user.run_check(index)
        if results.operation_count > arguments.operations * injector.fault_count / arguments.faults:
            await asyncio.sleep(1)


async def send_probes(address, unanswered_ids, results):
    """Send plain JSON requests that, unlike our client's, are never resent once Kafka has them."""
    async with BatchProducer(address) as producer:
        for index in itertools.count():
            id_ = f"probe-{index}"
            request = json.dumps({"id": id_, "op": "count", "timeout_s": 900}).encode()
            unanswered_ids.add(id_)
            try:
                send = partial(producer.send_messages, "queries", None, [request], index % SHARD_COUNT)
                await run_with_retries(send, "probe")
            except asyncio.CancelledError:
                unanswered_ids.discard(id_)
                raise
            results.counts["plain requests"] += 1
            await asyncio.sleep(0.5)


async def consume_replies(address, unanswered_ids):
    async with PartitionReader(address, "replies") as reader:
        async for record in reader.consume_records():
            unanswered_ids.discard(record.key.decode())


async def connect_users(stack, url, results, arguments):
    users = []
    for number in range(USER_COUNT):
        connection = topclass_streams.connect(url, timeout_s=4 if number else 30)
        users.append(oracle.User(number, await stack.enter_async_context(connection), results, arguments))
    return users


async def create_collection(url):
    async with topclass_streams.connect(url, create=True, shards=SHARD_COUNT, standbys=1) as client:
        await client.register(oracle.PERMANENT_QUERY, oracle.make_component_model(0))
        await client.register(oracle.TEMPORARY_QUERY, oracle.make_component_model(1))
        await client.watch(oracle.PERMANENT_QUERY, oracle.PERMANENT_MIN_SCORE)
    await alter_topic_config(url, "log", EAGER_COMPACTION)


async def run_benchmark(arguments, cluster, directory):
    results = oracle.Results()
    unanswered_ids = set()
    url = f"kafka://{cluster.addresses[1]}/faults"  # The only broker in the URL fails like the others.
    address = CollectionAddress.parse(url)
    await create_collection(url)
    async with AsyncExitStack() as stack:
        workers = [
            stack.enter_context(WorkerProcess(url, directory / f"worker-{n}"))
            for n in range(arguments.workers)
        ]
        users = await connect_users(stack, url, results, arguments)
        for worker in workers:
            await worker.wait_until_ready()
        injector = FaultInjector(arguments, cluster, workers, users, results)
        probing = asyncio.create_task(send_probes(address, unanswered_ids, results))
        replies = asyncio.create_task(consume_replies(address, unanswered_ids))
        injection = asyncio.create_task(injector.run())
        loads = [
            asyncio.create_task(run_user(user, arguments, results, injector, injection)) for user in users
        ]
        stack.push_async_callback(cancel_tasks, probing, replies, injection, *loads)
        await asyncio.gather(injection, *loads)
        assert not probing.done(), probing.exception()
        await cancel_tasks(probing)
        longest_stall_s = results.longest_stall_s
        client = await stack.enter_async_context(topclass_streams.connect(url, timeout_s=RECOVERY_TIMEOUT_S))
        results.counts["rows at the end"] = await oracle.check_contents(client, users)
        await oracle.check_matches(address, results)
        deadline = time.monotonic() + 60
        while unanswered_ids:
            assert time.monotonic() < deadline, f"these requests got no reply: {unanswered_ids}"
            await asyncio.sleep(0.1)
        for worker in workers:
            worker.kill()
            assert "Traceback" not in worker.log, worker.log[worker.log.index("Traceback") - 300 :][:4000]
        shutil.rmtree(workers[0].state_directory)
        workers[0].start()
        results.counts["rows after a last rebuild"] = await oracle.check_contents(client, users)
    return {
        "faults": injector.fault_count,
        "operations": results.operation_count,
        "longest stall in seconds": round(longest_stall_s, 1),
        "Kafka's failover in seconds": KAFKA_FAILOVER_S,
        **dict(sorted(results.counts.items())),
    }


def parse_arguments(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--operations", type=int, default=1_000_000)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--max-extra-stall", type=float, default=10, metavar="SECONDS")
    parser.add_argument("--keep", type=Path, help="work in this new directory, and leave the logs there")
    return parser.parse_args(argv)


def main():
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.keep or Path(temporary_directory)
        with KafkaCluster(directory / "kafka", BROKER_PROPERTIES) as cluster:
            totals = asyncio.run(run_benchmark(arguments, cluster, directory))
    print(json.dumps(totals, indent=1))
    if totals["longest stall in seconds"] > KAFKA_FAILOVER_S + arguments.max_extra_stall:
        sys.exit(f"a stall exceeded Kafka's failover by more than {arguments.max_extra_stall:g} s")


if __name__ == "__main__":
    main()
