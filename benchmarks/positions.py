"""Compare the paper's method on the MI-File's posting lists with the same on exact and on HNSW neighbours.

The index has 16 positions. L2 uses RBF models and L1 Laplacian ones. Everything runs on one thread.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import peers
import workload
from harness import time_call
from threadpoolctl import threadpool_limits

import topclass
from topclass import Model

K = 100
S = 100
POSITIONS = 16
BATCH_ROWS = 10_000


def add_rows(index: topclass.Index, base: np.ndarray) -> None:
    """Add `base` in durable batches, and wait for the rebuilds."""
    for start in range(0, len(base), BATCH_ROWS):
        batch = base[start : start + BATCH_ROWS]
        index.add(range(start, start + len(batch)), batch)
    index.settle()


def report_search(
    name: str, search: Callable[[Model], Any], models: Sequence[Model], true_ids: Sequence[set[int]]
) -> None:
    """Print the mean recall and the median time of `search`."""
    results, times_ms = zip(*(time_call(search, model) for model in models), strict=True)
    recalls = [len(ids & set(map(int, result))) / K for result, ids in zip(results, true_ids, strict=True)]
    print(f"| {name} | {statistics.mean(recalls):.3f} | {statistics.median(times_ms):.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    workload.add_arguments(parser)
    parser.add_argument("--metric", choices=["l2", "l1"], default="l2")
    parser.add_argument("--no-hnsw", action="store_true", help="omit HNSW, which takes minutes to build")
    arguments = parser.parse_args()
    metric = arguments.metric
    data = workload.load_data(arguments.data, arguments.rows)
    kind = "rbf" if metric == "l2" else "laplacian"
    models = [case.model for case in workload.train_cases(data, arguments.models, arguments.seed, kind)]
    with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
        with topclass.open(f"{directory}/warm-up", metric, positions=POSITIONS) as index:
            add_rows(index, data.base[:BATCH_ROWS])
            index.top_k(models[0], strategy="neighbours")
        with topclass.open(f"{directory}/index", metric, positions=POSITIONS) as index:
            _, add_ms = time_call(add_rows, index, data.base)
            print(
                f"Seed {arguments.seed}. topclass adds {1000 * len(data.base) / add_ms:,.0f} rows a second."
            )
            true_ids = [set(map(int, index.top_k(model, K, strategy="exact").ids)) for model in models]
            searches: dict[str, Callable[[Model], Any]] = {
                "Posting lists": lambda model: index.top_k(model, K, strategy="neighbours", s=S).ids,
                "Exact search": lambda model: peers.search_exact_neighbours(model, data.base, K, S, metric),
            }
            if not arguments.no_hnsw:
                hnsw = peers.HnswIndex(data.base, metric)
                print(f"FAISS HNSW adds {hnsw.insert_rows_per_s:,.0f} rows a second.")
                searches["FAISS HNSW"] = lambda model: hnsw.search_neighbours(model, K, S)
            print("| Neighbours from | Mean recall | ms |\n|---|---|---|")
            for name, search in searches.items():
                report_search(name, search, models, true_ids)


if __name__ == "__main__":
    main()
