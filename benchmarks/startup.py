"""Times `topclass --help` and `topclass top`, relative to importing Numba and scikit-learn's SVM.

    python benchmarks/startup.py [--rows 20000] [--width 96] [--repeats 9]

The rows are random, because startup time does not depend on their values. The exit code is 1 if a command
reaches its limit, which is a ratio to the baseline.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.svm import SVC

import topclass

BASELINE = 'python -c "import numba, sklearn.svm"'
MAX_RATIOS = {"topclass --help": 0.5, "topclass top": 2.0}


@dataclass(frozen=True)
class Timing:
    """The wall-clock time and the CPU time of a command."""

    elapsed_s: float
    cpu_s: float


def get_child_cpu_s() -> float:
    """Return the total CPU time of this process's terminated children."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_command(command: list[str]) -> Timing:
    """Run `command`, and return its timing."""
    start_cpu_s = get_child_cpu_s()
    start_s = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return Timing(elapsed_s=time.perf_counter() - start_s, cpu_s=get_child_cpu_s() - start_cpu_s)


def measure_medians(commands: dict[str, list[str]], repeat_count: int) -> dict[str, Timing]:
    """Return each command's median timing over `repeat_count` runs, after one run that fills the caches."""
    # The commands are interleaved, so that drift in the machine's speed affects them equally.
    _, *rounds = [
        {name: time_command(command) for name, command in commands.items()} for _ in range(repeat_count + 1)
    ]
    return {
        name: Timing(
            elapsed_s=statistics.median(timings[name].elapsed_s for timings in rounds),
            cpu_s=statistics.median(timings[name].cpu_s for timings in rounds),
        )
        for name in commands
    }


def main() -> int:
    """Parse the command line, print the timings, and return the exit code."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=20_000)
    parser.add_argument("--width", type=int, default=96)
    parser.add_argument("--repeats", type=int, default=9)
    arguments = parser.parse_args()

    vectors = np.random.default_rng(0).normal(size=(arguments.rows, arguments.width)).astype(np.float32)
    executable = str(Path(sys.executable).with_name("topclass"))
    with tempfile.TemporaryDirectory() as directory:
        index_path = f"{directory}/index"
        model_path = f"{directory}/model.json"
        with topclass.open(index_path) as index:
            index.add(range(len(vectors)), vectors)
        topclass.Model.from_sklearn(SVC(C=10).fit(vectors[:1000], vectors[:1000, 0] > 1)).save(model_path)
        commands = {
            BASELINE: [sys.executable, "-c", "import numba, sklearn.svm"],
            "topclass --help": [executable, "--help"],
            "topclass top": [executable, "top", index_path, model_path],
        }
        medians = measure_medians(commands, arguments.repeats)

    print(f"Medians of {arguments.repeats} runs; {arguments.rows:,} rows of {arguments.width} values.\n")
    print("| Command | Seconds | Ratio | CPU seconds | CPU ratio | Limit |\n|---|---|---|---|---|---|")
    baseline = medians[BASELINE]
    for name, timing in medians.items():
        limit = f"under {MAX_RATIOS[name]}" if name in MAX_RATIOS else ""
        print(
            f"| `{name}` | {timing.elapsed_s:.2f} | {timing.elapsed_s / baseline.elapsed_s:.2f} "
            f"| {timing.cpu_s:.2f} | {timing.cpu_s / baseline.cpu_s:.2f} | {limit} |"
        )
    return int(
        any(medians[name].elapsed_s >= ratio * baseline.elapsed_s for name, ratio in MAX_RATIOS.items())
    )


if __name__ == "__main__":
    sys.exit(main())
