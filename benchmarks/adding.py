"""Times durable adding in one call and in batches, in turns with another installation of topclass.

    python benchmarks/adding.py DATA.npz [--baseline OTHER/.venv/bin/python] [--repeats 3]

Each run is a new process. Its time includes training, rebuilds and closing, but not compilation.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
from threadpoolctl import threadpool_limits

import topclass

BATCH_ROWS = 10_000
WARM_UP_ROWS = 5_000


def measure_adding(base: np.ndarray, batch_rows: int) -> dict[str, float]:
    """Add `base` to a new index in batches of `batch_rows`, and return the rate and the CPU time."""
    with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
        start_s = time.perf_counter()
        start_cpu_s = time.process_time()
        with topclass.open(directory) as index:
            for start in range(0, len(base), batch_rows):
                batch = base[start : start + batch_rows]
                index.add(range(start, start + len(batch)), batch)
            index.settle()
        elapsed_s = time.perf_counter() - start_s
        return {"rows_per_s": len(base) / elapsed_s, "cpu_s": time.process_time() - start_cpu_s}


def compare_installations(interpreters: dict[str, str], arguments: argparse.Namespace) -> None:
    """Run each of the named `interpreters` in turns, and print the medians."""
    print("| Rows in a call | Installation | Rows a second | CPU seconds |\n|---|---|---|---|")
    for label, batch_rows in (("all", sys.maxsize), (f"{BATCH_ROWS:,}", BATCH_ROWS)):
        runs: dict[str, list[dict[str, float]]] = {name: [] for name in interpreters}
        for _ in range(arguments.repeats):
            for name, interpreter in interpreters.items():
                command = [interpreter, __file__, arguments.data, "--run-once", str(batch_rows)]
                runs[name].append(json.loads(subprocess.check_output(command)))
        for name, results in runs.items():
            rows_per_s = statistics.median(result["rows_per_s"] for result in results)
            cpu_s = statistics.median(result["cpu_s"] for result in results)
            print(f"| {label} | {name} | {rows_per_s:,.0f} | {cpu_s:.1f} |", flush=True)


def main() -> None:
    """Parse the command line, and run the comparison or one of its runs."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", help="an .npz whose array `base` holds the rows")
    parser.add_argument("--baseline", metavar="PYTHON", help="the interpreter of the other installation")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--run-once", type=int, metavar="BATCH_ROWS", help="print one run's figures as JSON")
    arguments = parser.parse_args()
    if arguments.run_once:
        with np.load(arguments.data) as file:
            base = file["base"].astype(np.float32, copy=False)
        measure_adding(base[:WARM_UP_ROWS], WARM_UP_ROWS // 10)
        print(json.dumps(measure_adding(base, arguments.run_once)))
    else:
        baseline = {"baseline": arguments.baseline} if arguments.baseline else {}
        compare_installations({**baseline, "this": sys.executable}, arguments)


if __name__ == "__main__":
    main()
