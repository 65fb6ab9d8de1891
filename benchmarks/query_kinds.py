"""Times each kind of query relative to the top 100 of the same models, with its recall.

    python benchmarks/query_kinds.py DATA.npz [--kind linear] [--only export]

Every query gets a model without cached state. All but `search_batch` run on one thread.
"""

import argparse
import re
import tempfile
from collections.abc import Callable
from itertools import cycle, islice

import numpy as np
import workload
from harness import time_call
from threadpoolctl import threadpool_limits

import topclass
from topclass import Kernel, Model, Result
from topclass.warmup import warm_up

K = 100
EXPORT_ROWS = 5000
BATCH_MODELS = 100
EXACT_MODELS = 4  # A full scan is slow, so it is timed on one model of each variant.
REPEAT_COUNT = 3


def print_row(name: str, elapsed_ms: float, comparison: str, recalls: list[float] | None = None) -> None:
    """Print one row of the table."""
    recall = f"{np.mean(recalls):.4f}, {min(recalls):.3f}" if recalls else ""
    print(f"| {name} | {elapsed_ms:,.1f} | {comparison} | {recall} |", flush=True)


def time_models(models: list[Model], search: Callable[[int, Model], Result]) -> tuple[list[Result], float]:
    """Return `search(index, model)` for fresh copies of `models`, and the mean milliseconds."""
    copies = [model.replace() for model in models]
    results, elapsed_ms = time_call(lambda: [search(i, model) for i, model in enumerate(copies)])
    return results, elapsed_ms / len(models)


def measure_queries(index: topclass.Index, base: np.ndarray, models: list[Model], pattern: str) -> None:
    """Time pages, exports and uncertain order, each in turns with the top 100."""
    scores = [workload.scan_scores(model, base) for model in models]
    descending = [np.sort(model_scores)[::-1][: 2 * EXPORT_ROWS].tolist() for model_scores in scores]

    def get_cutoff(i: int, rank: int) -> float:
        return (descending[i][rank - 1] + descending[i][rank]) / 2

    def define_page(number: int) -> Callable[[int, Model], Result]:
        return lambda i, model: index.top_k(model, K, after=(get_cutoff(i, K * (number - 1)), "0"))

    def define_export(strategy: str) -> Callable[[int, Model], Result]:
        return lambda i, model: next(index.export(model, get_cutoff(i, EXPORT_ROWS), strategy=strategy))

    # By name: the search, the last true rank that it should return, and its number of results.
    queries = {
        "Top 100": (lambda _, model: index.top_k(model, K), K, K),
        "Page 2": (define_page(2), 2 * K, K),
        "Page 10": (define_page(10), 10 * K, K),
        "Top 1,000": (lambda _, model: index.top_k(model, 10 * K), 10 * K, 10 * K),
        "Uncertain order": (lambda _, model: index.top_k(model, K, order="uncertain"), K, K),
        "Guided export of 5,000": (define_export("guided"), EXPORT_ROWS, EXPORT_ROWS),
        "Exact export of 5,000": (define_export("exact"), EXPORT_ROWS, EXPORT_ROWS),
    }
    for name, (search, last_rank, count) in queries.items():
        if not re.search(pattern, name, re.IGNORECASE):
            continue
        timed_models = models[:EXACT_MODELS] if "Exact" in name else models
        times_ms = []
        for _ in range(REPEAT_COUNT):
            results, elapsed_ms = time_models(timed_models, search)
            times_ms.append((elapsed_ms, time_models(timed_models, queries["Top 100"][0])[1]))
        elapsed_ms, top_ms = np.median(times_ms, axis=0)
        rank_scores = [-abs(model_scores) for model_scores in scores] if "Uncertain" in name else scores
        recalls = [
            workload.compute_recall(result.ids, model_scores, last_rank) * last_rank / count
            for result, model_scores in zip(results, rank_scores, strict=False)
        ]
        print_row(name, elapsed_ms, f"{elapsed_ms / top_ms:.1f} times the top 100", recalls)


def measure_batch(index: topclass.Index, models: list[Model]) -> None:
    """Time `search_batch` in turns with one query after another."""
    models = list(islice(cycle(models), BATCH_MODELS))
    times_ms = [
        (
            time_call(index.search_batch, [model.replace() for model in models])[1],
            BATCH_MODELS * time_models(models, lambda _, model: index.top_k(model))[1],
        )
        for _ in range(REPEAT_COUNT)
    ]
    batch_ms, serial_ms = np.median(times_ms, axis=0)
    print_row("A batch of 100 models", batch_ms, f"{batch_ms / serial_ms:.2f} of 100 queries")


def measure_ties(index: topclass.Index) -> None:
    """Time exports of a quarter of the rows and of all, under a model that gives every row one score."""
    model = Model.from_weights(np.zeros(index.width))
    _, quarter_ms = time_call(list, index.export(model.replace(bias=1.0), where={"quarter": 0}))
    _, all_ms = time_call(list, index.export(model.replace(bias=2.0)))
    print_row("Export of all rows, tied", all_ms, f"{all_ms / quarter_ms:.1f} times a quarter of them")


def measure_other_distance(base: np.ndarray, models: list[Model], metric: str) -> None:
    """Time, on rows of unequal length in an index of `metric`, RBF `models` over the other distance."""
    lengths = np.random.default_rng(0).uniform(0.5, 2, (len(base), 1)).astype(np.float32)
    if metric == "l2":  # Between unit vectors, the squared distance is twice the cosine distance.
        kernels = [Kernel("exponential", 2 * model.kernel.gamma, distance="cosine") for model in models]
        models = [model.replace(kernel=kernel) for model, kernel in zip(models, kernels, strict=True)]
    with tempfile.TemporaryDirectory() as directory, topclass.open(directory, metric) as index:
        index.add(range(len(base)), base * lengths)
        index.settle()
        expected, exact_ms = time_models(models, lambda _, model: index.top_k(model, strategy="exact"))
        _, first_ms = time_call(index.top_k, models[0])
        results, elapsed_ms = time_models(models, lambda _, model: index.top_k(model))
    recalls = [len(set(a.ids) & set(b.ids)) / K for a, b in zip(results, expected, strict=True)]
    name = f"Another distance on an index of {metric}"
    print_row(f"{name}: the first query", first_ms, f"{first_ms / exact_ms:.1f} times exact")
    print_row(f"{name}: later", elapsed_ms, f"{exact_ms / elapsed_ms:.0f} times as fast as exact", recalls)


def main() -> None:
    """Parse the command line, and print the table."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    workload.add_arguments(parser)
    parser.add_argument("--kind", choices=("rbf", "linear"), default="rbf")
    parser.add_argument("--only", default="", help="a regular expression that selects rows")
    arguments = parser.parse_args()
    data = workload.load_data(arguments.data, arguments.rows)
    cases = workload.train_cases(data, arguments.models, arguments.seed, arguments.kind)
    models = [case.model for case in cases]
    warm_up()
    print(f"{data.base.shape}, {arguments.kind}, seed {arguments.seed}\n")
    print("| Work | ms | Comparison | Mean, worst recall |\n|---|---|---|---|")
    with threadpool_limits(1):
        with tempfile.TemporaryDirectory() as directory, topclass.open(directory) as index:
            row_numbers = range(len(data.base))
            index.add(row_numbers, data.base, [{"quarter": row % 4} for row in row_numbers])
            index.settle()
            measure_queries(index, data.base, models, arguments.only)
            if re.search(arguments.only, "batch"):
                measure_batch(index, models)
            if re.search(arguments.only, "ties"):
                measure_ties(index)
        if arguments.kind == "rbf" and re.search(arguments.only, "distance"):
            for metric in ("l2", "cosine"):
                measure_other_distance(data.base, models[: 2 * EXACT_MODELS], metric)


if __name__ == "__main__":
    main()
