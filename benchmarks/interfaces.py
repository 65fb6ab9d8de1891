"""Times every feature through every interface that supports it, on a small and a large input.

    python benchmarks/interfaces.py regions-1m-96.npz [--small 3000] [--large 300000] [--only top]

The rows are a random projection of the data to an odd width, with paths as ids and three attributes. Each
interface populates its own collection. A figure is the median of as many runs as fit in a third of a
second, up to nine. Each command starts a new process, so its figure includes interpreter startup.
"""

import argparse
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import psutil
import workload
from harness import TOPCLASS, run_server
from interface_features import IMAGE_FEATURES, LABELS_PER_CLASS, ROW_FEATURES, BlockingClient, Inputs
from kafka_processes import WorkerProcess

import topclass
import topclass_streams
from topclass.learning import LEARNERS
from topclass.warmup import warm_up

TIME_BUDGET_S = 1 / 3
MAX_RUNS = 9


@dataclass(frozen=True)
class Interface:
    """One column of the table. `kind` names the field of `Feature` to call."""

    name: str
    kind: Literal["python", "command", "http"]
    uses_kafka: bool = False


INTERFACES = (
    Interface("Library", "python"),
    Interface("Command, directory", "command"),
    Interface("Kafka client", "python", uses_kafka=True),
    Interface("Command, Kafka", "command", uses_kafka=True),
    Interface("HTTP, directory", "http"),
)


@contextmanager
def open_interface(
    interface: Interface, broker_address: str, inputs: Inputs, describer: str | None
) -> Iterator[Any]:
    """Create a collection with `describer`, and yield the handle that the features of `interface` take."""
    path = inputs.generate_path()
    location = f"kafka://{broker_address}/{path.name}" if interface.uses_kafka else str(path)

    def run_command(command: str, *arguments: object) -> None:
        command_line = [*TOPCLASS, *command.split(), location, *map(str, arguments)]
        subprocess.run(command_line, check=True, cwd=inputs.directory, stdout=subprocess.DEVNULL)

    with ExitStack() as stack:
        if interface.uses_kafka:
            connection = topclass_streams.connect(location, create=True, describer=describer)
            collection = BlockingClient(BlockingClient.run_coroutine(connection.__aenter__()))
            stack.callback(lambda: BlockingClient.run_coroutine(connection.__aexit__(None, None, None)))
            BlockingClient.run_coroutine(
                stack.enter_context(WorkerProcess(location, path)).wait_until_ready()
            )
        else:
            collection = stack.enter_context(topclass.open(location, describer=describer))
            if interface.kind != "python":
                collection.close()
        match interface.kind:
            case "python":
                yield collection
            case "command":
                yield run_command
            case "http":
                yield stack.enter_context(run_server(path))


def get_total_cpu_s() -> float:
    """Return the CPU time of this process and its descendants, including the broker, to 10 ms."""
    root = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (root, *root.children(recursive=True)))


def measure_median_ms(function: Callable[[], object], clock: Callable[[], float], max_runs: int) -> float:
    """Return the median time of `function` by `clock`, over at most `max_runs` runs in `TIME_BUDGET_S`."""
    times_s: list[float] = []
    deadline_s = time.perf_counter() + TIME_BUDGET_S
    while not times_s or (len(times_s) < max_runs and time.perf_counter() < deadline_s):
        start_s = clock()
        function()
        times_s.append(clock() - start_s)
    return 1000 * statistics.median(times_s)


def measure_features(
    interface: Interface, broker_address: str, inputs: Inputs, arguments: argparse.Namespace
) -> Iterator[tuple[str, float]]:
    """Yield the name and the milliseconds of each selected or prerequisite feature of `interface`."""
    for features, describer in ((ROW_FEATURES, None), (IMAGE_FEATURES, "colour-gabor")):
        selected = [
            feature
            for feature in features
            if getattr(feature, interface.kind) and re.search(arguments.only, feature.name)
        ]
        if not selected:
            continue
        with open_interface(interface, broker_address, inputs, describer) as handle:
            wait_until_idle()
            for feature in features:
                if feature.is_prerequisite or feature in selected:
                    function = partial(getattr(feature, interface.kind), handle, inputs)
                    max_runs = MAX_RUNS if feature.is_repeatable else 1
                    yield feature.name, measure_median_ms(function, arguments.clock, max_runs)
                    if not feature.is_repeatable:
                        wait_until_idle()


def wait_until_idle() -> None:
    """Wait up to 20 s for a server's warm-up or a background rebuild to end, so it skews no timing."""
    for _ in range(100):
        start_cpu_s = get_total_cpu_s()
        time.sleep(0.2)
        if get_total_cpu_s() - start_cpu_s < 0.06:
            return


def main() -> None:
    """Parse the command line, measure the selected features, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="an .npz of base, base_labels, train and train_labels")
    parser.add_argument("--small", type=int, default=3_000, help="row count; 0 skips this input")
    parser.add_argument("--large", type=int, default=300_000, help="row count; 0 skips this input")
    parser.add_argument("--width", type=int, default=77)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="random by default")
    parser.add_argument("--only", default="", help="a regular expression that selects features")
    parser.add_argument("--through", default="", help="a regular expression that selects interfaces")
    parser.add_argument(
        "--cpu", dest="clock", action="store_const", const=get_total_cpu_s, default=time.perf_counter
    )
    arguments = parser.parse_args()

    row_counts = [count for count in (arguments.small, arguments.large) if count]
    data = workload.load_data(arguments.data, max(row_counts))
    projection = np.random.default_rng(arguments.seed).normal(size=(data.base.shape[1], arguments.width))
    data.base = workload.normalize_rows(data.base @ projection)
    data.train = workload.normalize_rows(data.train @ projection)
    warm_up()
    for learner in LEARNERS:
        topclass.train(*np.split(data.train[: 2 * LABELS_PER_CLASS], 2), learner=learner)
    threading.Thread(target=BlockingClient.loop.run_forever, daemon=True).start()
    interfaces = [interface for interface in INTERFACES if re.search(arguments.through, interface.name)]
    # Milliseconds by feature name, then by (row count, input size), then by interface name.
    table: dict[str, dict[tuple[int, int], dict[str, float]]] = {}
    with (
        tempfile.TemporaryDirectory() as directory,
        topclass_streams.LocalBroker(f"{directory}/kafka") as broker,
    ):
        for row_count in row_counts:
            inputs = Inputs(data, row_count, Path(directory, str(row_count)), arguments.seed)
            for interface in interfaces:
                print(f"{row_count:,} rows: {interface.name}", file=sys.stderr)
                for name, median_ms in measure_features(interface, broker.address, inputs, arguments):
                    size = len(inputs.images if "images" in name else inputs.ids)
                    table.setdefault(name, {}).setdefault((row_count, size), {})[interface.name] = median_ms

    unit = "CPU milliseconds" if arguments.clock is get_total_cpu_s else "Milliseconds"
    columns = [interface.name for interface in interfaces]
    print(f"{unit}; width {arguments.width}, {inputs.model}, seed {arguments.seed}.\n")
    print(f"| Feature | Rows | {' | '.join(columns)} |\n|---{'|--:' * (1 + len(columns))}|")
    for feature in (*ROW_FEATURES, *IMAGE_FEATURES):
        for (_, size), row in table.get(feature.name, {}).items():
            cells = (f"{row[name]:,.{int(row[name] < 10)}f}" if name in row else "" for name in columns)
            print(f"| {feature.name} | {size:,} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
