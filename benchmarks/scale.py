"""Measures ingestion, reopening, memory, threads, filters and skewed data, at one size and at a multiple.

    python benchmarks/scale.py DATA.npz [--times 10] [--only growth]

Rows beyond those in the file are synthetic: a real row mixed with another of its class, plus noise.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil
import workload
from harness import run_in_subprocess, time_call
from threadpoolctl import threadpool_limits

import topclass
from topclass.query.options import Query
from topclass.warmup import warm_up

BATCH_SIZE = 10_000
K = 100
SCAN_MODEL_COUNT = 4  # models that a full scan is timed with


@dataclass(frozen=True)
class QueryStats:
    """The mean latency of a set of queries, and the recall of each against the exact strategy."""

    mean_ms: float
    recalls: list[float]

    def __str__(self) -> str:
        return f"{self.mean_ms:.1f} ms, recall {np.mean(self.recalls):.3f}, worst {min(self.recalls):.2f}"


@dataclass(frozen=True)
class WriterStats:
    """The time to add all rows, and the resulting growth in resident memory."""

    elapsed_s: float
    resident_bytes: int


@dataclass(frozen=True)
class ReaderStats:
    """A new process's time to its first result, its resident memory, and its later queries."""

    first_result_s: float
    resident_bytes: int
    queries: QueryStats


def generate_batches(data: workload.Dataset, multiple: int) -> Iterator[np.ndarray]:
    """Yield the rows of `data.base` in batches, followed by `multiple` - 1 synthetic copies."""
    rng = np.random.default_rng(0)
    class_order = np.argsort(data.base_labels, kind="stable")
    sorted_indices = np.argsort(class_order)
    for copy_index in range(multiple):
        for start in range(0, len(data.base), BATCH_SIZE):
            rows = data.base[start : start + BATCH_SIZE]
            if copy_index:
                nearby_indices = sorted_indices[start : start + BATCH_SIZE] + rng.integers(10, 400, len(rows))
                same_class_rows = data.base[class_order[nearby_indices % len(class_order)]]
                noise_scale = np.float32(0.25 / np.sqrt(rows.shape[1]))
                noise = rng.standard_normal(rows.shape, np.float32) * noise_scale
                weights = rng.uniform(0.2, 0.6, (len(rows), 1)).astype(np.float32)
                rows = workload.normalize_rows(rows + weights * same_class_rows + noise)
            yield rows


def measure_queries(index: topclass.Index, models: list[topclass.Model], **options: Any) -> QueryStats:
    """Search `index` with each of `models` and the query `options`, and return latency and recall."""
    exact_results = [index.top_k(model, K, strategy="exact", **options) for model in models]
    uncached_models = [model.replace() for model in models]
    results, elapsed_ms = time_call(lambda: [index.top_k(model, K, **options) for model in uncached_models])
    query = Query.parse(options)
    recalls = [
        np.mean(query.compute_rank_scores(result.scores) >= query.compute_rank_scores(exact.scores[-1]))
        for result, exact in zip(results, exact_results, strict=True)
    ]
    return QueryStats(elapsed_ms / len(models), recalls)


def get_resident_bytes() -> int:
    """Return the resident set size of this process."""
    return psutil.Process().memory_info().rss


def measure_writer(directory: str, arguments: argparse.Namespace, multiple: int) -> WriterStats:
    """Build an index in `directory` with `multiple` times the data's rows. Generating rows is not timed."""
    data = workload.load_data(arguments.data, arguments.rows)
    warm_up()
    initial_bytes = get_resident_bytes()
    total_ms = 0.0
    row_count = 0
    with threadpool_limits(1), topclass.open(directory) as index:
        for rows in generate_batches(data, multiple):
            _, add_ms = time_call(index.add, range(row_count, row_count + len(rows)), rows)
            total_ms += add_ms
            row_count += len(rows)
        _, rebuild_ms = time_call(index.settle)
        return WriterStats((total_ms + rebuild_ms) / 1000, get_resident_bytes() - initial_bytes)


def measure_reader(directory: str, model_payloads: list[dict[str, Any]]) -> ReaderStats:
    """Open the index in `directory`, and search it with the serialised models in `model_payloads`."""
    models = [topclass.Model.from_json(payload) for payload in model_payloads]
    start_s = time.perf_counter()
    with threadpool_limits(1), topclass.open(directory) as index:
        index.top_k(models[0])
        first_result_s = time.perf_counter() - start_s
        for model in models:
            index.top_k(model)
        return ReaderStats(first_result_s, get_resident_bytes(), measure_queries(index, models))


def report_growth(
    data: workload.Dataset, models: list[topclass.Model], arguments: argparse.Namespace
) -> None:
    """Print how time and memory grow from the data's size to `arguments.times` times that."""
    multiple = arguments.times
    scan_s = (
        np.mean([time_call(workload.scan_scores, model, data.base)[1] for model in models[:SCAN_MODEL_COUNT]])
        / 1000
    )
    model_payloads = [model.to_json(binary=True) for model in models]
    writers = {}
    readers = {}
    for factor in sorted({1, multiple}):
        with tempfile.TemporaryDirectory() as directory:
            writers[factor] = run_in_subprocess(measure_writer, directory, arguments, factor)
            readers[factor] = run_in_subprocess(measure_reader, directory, model_payloads)
        row_count = factor * len(data.base)
        add_s = writers[factor].elapsed_s
        first_result_s = readers[factor].first_result_s
        print(
            f"{row_count:,} rows: added in {add_s:.1f} s ({row_count / add_s:,.0f} rows/s); "
            f"{readers[factor].queries}\n"
            f"  first result in a new process after {first_result_s:.2f} s, "
            f"{first_result_s / scan_s / factor:.2f} full scans",
            flush=True,
        )
    if multiple > 1:
        extra_row_count = (multiple - 1) * len(data.base)
        add_ratio = writers[multiple].elapsed_s / writers[1].elapsed_s
        query_ratio = readers[multiple].queries.mean_ms / readers[1].queries.mean_ms
        writer_bytes = (writers[multiple].resident_bytes - writers[1].resident_bytes) / extra_row_count
        reader_bytes = (readers[multiple].resident_bytes - readers[1].resident_bytes) / extra_row_count
        print(f"adding takes {add_ratio:.1f} times as long, a query {query_ratio:.1f} times")
        print(f"resident bytes per row: {writer_bytes:.0f} after adding, {reader_bytes:.0f} after reopening")


def report_query_options(data: workload.Dataset, models: list[topclass.Model]) -> None:
    """Print the cost and recall of filters and of the uncertain order, and the speedup from two threads."""
    random_values = np.random.default_rng(0).random(len(data.base))
    attributes = [
        {"random": value, "label": label}
        for value, label in zip(random_values.tolist(), data.base_labels.tolist(), strict=True)
    ]
    filters = [
        (f"{fraction:.2%} at random", {"random": {"lt": fraction}}, random_values < fraction)
        for fraction in (1e-4, 1e-3, 1e-2, 0.1, 0.5, 0.9)
    ] + [
        (f"{count} classes", {"label": list(range(count))}, np.isin(data.base_labels, range(count)))
        for count in (1, 20, 120)
    ]
    with tempfile.TemporaryDirectory() as directory, topclass.open(directory) as index:
        index.add(range(len(data.base)), data.base, attributes)
        for name, where, is_match in filters:
            stats = measure_queries(index, models, where=where)
            matching_ids = np.flatnonzero(is_match)
            start_s = time.perf_counter()
            for model in models[:SCAN_MODEL_COUNT]:
                workload.scan_scores(model, index.get(matching_ids))
            ratio = 1000 * (time.perf_counter() - start_s) / len(models[:SCAN_MODEL_COUNT]) / stats.mean_ms
            print(
                f"filter, {name}: {stats}; reading and scoring the matching rows takes {ratio:.1f}x that",
                flush=True,
            )
        print(f"order uncertain: {measure_queries(index, models, order='uncertain')}")
        elapsed_s = {}
        for thread_count in (1, 2):
            with ThreadPoolExecutor(thread_count) as executor:
                start_s = time.perf_counter()
                list(executor.map(index.top_k, models * 20))
                elapsed_s[thread_count] = time.perf_counter() - start_s
        print(f"two threads have {elapsed_s[1] / elapsed_s[2]:.2f} times the throughput of one", flush=True)


def report_skewed_data(data: workload.Dataset, models: list[topclass.Model]) -> None:
    """Print latency and recall after sorted ingestion, replacement and deletion, and on transformed data."""
    rng = np.random.default_rng(0)
    row_count = len(data.base)
    with tempfile.TemporaryDirectory() as directory, topclass.open(directory) as index:
        class_order = np.argsort(data.base_labels, kind="stable")
        for start in range(0, row_count, 500):
            index.add(class_order[start : start + 500], data.base[class_order[start : start + 500]])
        index.settle()
        print(f"sorted by class, in batches of 500: {measure_queries(index, models)}", flush=True)
        replaced_ids = rng.permutation(row_count)[: row_count // 2]
        for start in range(0, len(replaced_ids), BATCH_SIZE):
            batch = slice(start, start + BATCH_SIZE)
            index.add(replaced_ids[batch], data.base[replaced_ids[::-1][batch]])
        index.settle()
        initial_size_bytes = index.status()["size_bytes"]
        print(f"half replaced: {measure_queries(index, models)}")
        index.delete(replaced_ids)
        index.settle()
        print(
            f"half deleted: {measure_queries(index, models)}; "
            f"the store is {index.status()['size_bytes'] / initial_size_bytes:.0%} of its previous size"
        )
    transforms = {
        "lengths from 0.5 to 2": lambda rows: (
            rows * 2 ** rng.uniform(-1, 1, (len(rows), 1)).astype(np.float32)
        ),
        "offset by 100": lambda rows: rows + np.float32(100),
        "each row ten times": lambda rows: (
            rows[rng.integers(row_count // 10, size=row_count)] if rows is data.base else rows
        ),
    }
    for name, transform in transforms.items():
        transformed = workload.Dataset(
            transform(data.base), data.base_labels, transform(data.train), data.train_labels
        )
        with tempfile.TemporaryDirectory() as directory, topclass.open(directory) as index:
            index.add(range(row_count), transformed.base)
            retrained_models = [case.model for case in workload.train_cases(transformed, len(models), 1)]
            print(f"{name}: {measure_queries(index, retrained_models)}", flush=True)


def main() -> None:
    """Parse the command line, and run the selected sections."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    workload.add_arguments(parser)
    parser.add_argument("--times", type=int, default=10, help="the larger size, as a multiple of the file's")
    parser.add_argument("--only", choices=("growth", "options", "awkward"))
    arguments = parser.parse_args()
    data = workload.load_data(arguments.data, arguments.rows)
    models = [case.model for case in workload.train_cases(data, arguments.models, arguments.seed)]
    warm_up()
    print(f"{data.base.shape}, seed {arguments.seed}")
    with threadpool_limits(1):
        if arguments.only in (None, "growth"):
            report_growth(data, models, arguments)
        if arguments.only in (None, "options"):
            report_query_options(data, models)
        if arguments.only in (None, "awkward"):
            report_skewed_data(data, models)


if __name__ == "__main__":
    main()
