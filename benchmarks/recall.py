"""Measures the recall of `guided`, its own estimate and its time against `exact`, on adverse data and models.

Every distribution in `recall_cases` is paired with every model, `--draws` times. A second table repeats some
pairs on a larger collection, including one from which the outliers were deleted.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from recall_cases import DISTRIBUTIONS, EXAMPLE_POOL_SIZE, MODELS, Case, make_case, make_rows
from sklearn.exceptions import ConvergenceWarning
from workload import load_data

import topclass

MAX_TIME_RATIO = 1.25
RETIMING_COUNT = 3
LARGE_PAIRS = {
    "50 rows times 1e6": ["train", "SVC", "nearest"],
    "5 rows times 1e12": ["train", "SVC", "nearest"],
    "Cauchy": ["negated SVC", "OneClassSVM"],
    "log-normal": ["uncertain"],
    "sparse histograms": ["OneClassSVM"],
}


class Measurement(NamedTuple):
    """The outcome of one pair of data and model."""

    distribution: str
    model: str
    recall: float
    estimated_recall: float
    is_exact: bool  # whether `guided` fell back to `exact`
    time_ratio: float  # of `guided` to `exact`, in thread CPU time


def time_query(index: topclass.Index, case: Case, k: int, strategy: str) -> tuple[topclass.Result, float]:
    """Return the result of `case` and the CPU seconds that it took."""
    start_s = time.thread_time()
    result = index.top_k(case.model, k, strategy=strategy, **case.options)
    return result, time.thread_time() - start_s


def measure_case(index: topclass.Index, distribution: str, model: str, case: Case, k: int) -> Measurement:
    """Compare `guided` with `exact`. Recall is tie-aware, and a slow pair gets its best of several times."""
    expected, exact_s = time_query(index, case, k, "exact")
    result, guided_s = time_query(index, case, k, "guided")
    for _ in range(RETIMING_COUNT if guided_s > MAX_TIME_RATIO * exact_s else 0):
        exact_s = min(exact_s, time_query(index, case, k, "exact")[1])
        guided_s = min(guided_s, time_query(index, case, k, "guided")[1])
    if case.options.get("order") == "uncertain":
        recall = np.mean(np.abs(result.scores) <= abs(expected.scores[-1]))
    else:
        recall = np.mean(result.scores >= expected.scores[-1])
    is_exact = result.work.strategy == "exact"
    return Measurement(
        distribution, model, float(recall), result.work.estimated_recall, is_exact, guided_s / exact_s
    )


def measure_distribution(
    distribution: str,
    models: Sequence[str],
    real_rows: np.ndarray,
    seeds: range,
    k: int = 100,
    *,
    prune: bool = False,
) -> Iterator[Measurement]:
    """Index one distribution and measure each model for each seed. `prune` first deletes the longest rows."""
    rows = make_rows(distribution, real_rows, seeds.start + list(DISTRIBUTIONS).index(distribution))
    indexed_rows = rows[:-EXAMPLE_POOL_SIZE]
    with tempfile.TemporaryDirectory() as directory, topclass.open(directory) as index:
        index.add(range(len(indexed_rows)), indexed_rows)
        if prune:
            index.delete(np.flatnonzero(np.abs(indexed_rows).max(axis=1) > 1000).tolist())
            distribution += ", deleted"
        index.settle()
        for model in models:
            for seed in seeds:
                yield measure_case(index, distribution, model, make_case(model, rows, seed), k)


def print_table(measurements: Sequence[Measurement], get_label: Callable[[Measurement], str]) -> None:
    """Print one Markdown row for each label."""
    print("\n| | Pairs | Mean recall | Worst | Overestimate | By `exact` | Median, worst time ratio | Slow |")
    print("|---" * 8 + "|")
    for label, members in groupby(sorted(measurements, key=get_label), get_label):
        _, _, recalls, estimates, is_exact, ratios = map(np.array, zip(*members, strict=True))
        print(
            f"| {label} | {len(recalls)} | {recalls.mean():.4f} | {recalls.min():.2f} "
            f"| {(estimates - recalls).max():.3f} | {is_exact.mean():.0%} "
            f"| {np.median(ratios):.2f}, {ratios.max():.2f} | {np.count_nonzero(ratios > MAX_TIME_RATIO)} |",
            flush=True,
        )


def main() -> None:
    """Run the sweep, and then the pairs on a large collection."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="an .npz of base, base_labels, train and train_labels")
    parser.add_argument("--rows", type=int, default=30_000)
    parser.add_argument("--large-rows", type=int, default=100_000)
    parser.add_argument("--draws", type=int, default=8)
    parser.add_argument("--k", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    real_rows = load_data(arguments.data, max(arguments.rows, arguments.large_rows) + EXAMPLE_POOL_SIZE).base
    seeds = range(arguments.seed, arguments.seed + arguments.draws)

    sweep: list[Measurement] = []
    for distribution in DISTRIBUTIONS:
        sweep += measure_distribution(
            distribution, MODELS, real_rows[: arguments.rows + EXAMPLE_POOL_SIZE], seeds, arguments.k
        )
    print_table(sweep, attrgetter("distribution"))
    print_table(sweep, attrgetter("model"))
    print_table(sweep, lambda _: "all")
    print(f"\n{sum(measurement.recall < 0.95 for measurement in sweep)} pairs have a recall below 0.95.")

    large: list[Measurement] = []
    large_rows = real_rows[: arguments.large_rows + EXAMPLE_POOL_SIZE]
    for distribution, models in LARGE_PAIRS.items():
        large += measure_distribution(distribution, models, large_rows, seeds, arguments.k)
        if "SVC" in models:
            large += measure_distribution(distribution, ["SVC"], large_rows, seeds, arguments.k, prune=True)
    print_table(large, lambda measurement: f"{measurement.distribution}: {measurement.model}")


if __name__ == "__main__":
    main()
