"""Compares topclass with baseline methods, on one thread each, at the same recall.

    python benchmarks/search.py DATA.npz [--kinds rbf,linear] [--k 100,10] [--plot curves.png]

Each baseline uses its fastest setting with a mean recall of at least 0.99 and no model below 0.95, tuned
on the ground truth. topclass uses its defaults, with no cached model state. topclass and the best baseline
are then timed again, interleaved, so that drift in the machine's speed affects both.
"""

import argparse
import itertools
import math
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import peers
import workload
from harness import time_call
from threadpoolctl import threadpool_info, threadpool_limits

import topclass
from topclass.warmup import warm_up

MIN_MEAN_RECALL = 0.99
MIN_WORST_RECALL = 0.95
SKLEARN_SAMPLE_ROWS = 5000
NEIGHBOUR_COUNT = 100  # per support vector: the parameter s
REPEAT_COUNT = 3

type SearchFunction = Callable[[topclass.Model], Any]


@dataclass
class Measurement:
    """The latency and recall of one method at one setting. `retime`, if set, measures `mean_ms` again."""

    method: str
    setting: str
    mean_ms: float
    mean_recall: float = 1.0
    worst_recall: float = 1.0
    retime: Callable[[], float] | None = None

    @property
    def has_required_recall(self) -> bool:
        """Whether the mean and the worst recall both reach their minimum."""
        return self.mean_recall >= MIN_MEAN_RECALL and self.worst_recall >= MIN_WORST_RECALL


class IndexCache:
    """Builds each index of `base` on first use.

    `stack` closes and deletes the topclass indexes. The baselines' indexes are kept in `cache_directory`.
    """

    def __init__(self, base: np.ndarray, stack: ExitStack, cache_directory: Path | None) -> None:
        self.base = base
        self._cache_directory = cache_directory
        self.default_cell_count = round(2 * math.sqrt(len(base)))
        self.get_hnsw = cache(self._build_hnsw)
        self.get_inverted_file = cache(self._build_inverted_file)
        self.get_topclass = cache(self._build_topclass)
        self._stack = stack

    def _get_cache_path(self, name: str) -> Path | None:
        return self._cache_directory and self._cache_directory / name

    def load_faiss_inverted_file(self, codec: str) -> peers.faiss.Index:
        """Return a FAISS inner-product index with the default cells and this factory `codec`."""
        with threadpool_limits(2):
            return peers.load_or_build_index(
                self._get_cache_path(f"ivf-{codec}.faiss"),
                lambda: self.get_inverted_file(self.default_cell_count).to_faiss(self.base, codec),
            )

    def _build_hnsw(self, metric: str) -> peers.HnswIndex:
        thread_count = 1 if metric == "l2" else 2  # only the l2 build is a baseline for ingestion
        with threadpool_limits(thread_count):
            index = peers.HnswIndex(self.base, metric, self._get_cache_path(f"hnsw-{metric}.faiss"))
        if rate := index.insert_rows_per_s:
            print(f"FAISS HNSW ({metric}, {thread_count} thread) inserted {rate:,.0f} rows/s\n")
        return index

    def _build_inverted_file(self, cell_count: int) -> peers.InvertedFile:
        with threadpool_limits(2):
            return peers.InvertedFile(self.base, cell_count, self._get_cache_path(f"cells-{cell_count}.npz"))

    def _build_topclass(self, metric: str) -> topclass.Index:
        directory = self._stack.enter_context(tempfile.TemporaryDirectory())
        index = self._stack.enter_context(topclass.open(directory, metric))
        start_s = time.perf_counter()
        index.add(range(len(self.base)), self.base)
        index.settle()
        print(f"topclass ({metric}) added {len(self.base) / (time.perf_counter() - start_s):,.0f} rows/s\n")
        return index


class Comparison:
    """Measures every method on one set of models, which `kind` and `seed` select."""

    def __init__(
        self, data: workload.Dataset, indexes: IndexCache, arguments: argparse.Namespace, kind: str, seed: int
    ) -> None:
        self.base = data.base
        self.indexes = indexes
        self.arguments = arguments
        self.kind = kind
        self.seed = seed
        self.metric = "l1" if kind == "laplacian" else "l2"
        # A Laplacian scan cannot use BLAS, and takes ten times as long.
        model_count = min(arguments.models, 8) if kind == "laplacian" else arguments.models
        self.cases = workload.train_cases(data, model_count, seed, kind)
        self.true_scores, scan_ms = time_call(
            lambda: [workload.scan_scores(case.model, self.base) for case in self.cases]
        )
        self.full_scan = Measurement("scan", "", scan_ms / model_count)

    def measure_search(self, method: str, setting: str, k: int, search: SearchFunction) -> Measurement:
        """Measure `search`, which returns the top `k` rows for a model, as `method` at `setting`."""

        def time_models() -> tuple[list[Any], float]:
            search(self.cases[0].model.replace())
            uncached_models = [case.model.replace() for case in self.cases]
            results, elapsed_ms = time_call(lambda: [search(model) for model in uncached_models])
            return results, elapsed_ms / len(uncached_models)

        results, mean_ms = time_models()
        recalls = [
            workload.compute_recall(rows, scores, k)
            for rows, scores in zip(results, self.true_scores, strict=True)
        ]
        mean_recall = round(float(np.mean(recalls)), 6)
        return Measurement(method, setting, mean_ms, mean_recall, min(recalls), lambda: time_models()[1])

    def measure_topclass(
        self, k: int, strategy: str = "guided", setting: str = "default", **options: float
    ) -> Measurement:
        """Measure topclass with `strategy` and query `options`, and label the measurement with `setting`."""
        index = self.indexes.get_topclass(self.metric)
        # The baselines are in memory, so load the index files into the page cache.
        index.top_k(self.cases[0].model, strategy="exact")
        return self.measure_search(
            strategy, setting, k, lambda model: index.top_k(model, k, strategy=strategy, **options).ids
        )

    def measure_recall_curve(self, k: int) -> list[Measurement]:
        """Measure topclass at other values of `target_recall`, for the plot."""
        return [
            self.measure_topclass(k, setting=f"target {target}", target_recall=target)
            for target in (0.8, 0.95, 0.98, 0.997)
        ]

    def measure_sklearn(self) -> list[Measurement]:
        """Extrapolate scikit-learn's full scan from a sample. The list is empty if it lacks the kernel."""
        svcs = [case.svc for case in self.cases[:4] if case.svc]
        if not svcs:
            return []
        sample = self.base[:SKLEARN_SAMPLE_ROWS]
        _, sample_ms = time_call(lambda: [svc.decision_function(sample) for svc in svcs])
        mean_ms = sample_ms * len(self.base) / len(sample) / len(svcs)
        return [Measurement("scikit-learn", "from a sample", mean_ms)]

    def measure_inverted_files(self, k: int, *, include_curve: bool) -> list[Measurement]:
        """Measure each inverted file at the probe count that the recall needs, and below it for a curve."""
        measurements = []
        for cell_count in (self.indexes.default_cell_count * factor for factor in self.arguments.cells):
            index = self.indexes.get_inverted_file(cell_count)
            probe_counts = np.array(
                [
                    index.compute_probe_counts(case.model, workload.select_top_indices(scores, k))
                    for case, scores in zip(self.cases, self.true_scores, strict=True)
                ]
            )
            required_count = max(
                np.quantile(probe_counts, MIN_MEAN_RECALL, method="inverted_cdf"),
                np.quantile(probe_counts, MIN_WORST_RECALL, axis=1, method="inverted_cdf").max(),
            )
            fractions = (0.1, 0.3, 1) if include_curve else (1,)
            for probe_count in sorted({math.ceil(required_count * fraction) for fraction in fractions}):
                search = partial(index.top_k, k=k, probe_count=probe_count)
                method = f"inverted file, {cell_count:,} cells"
                measurements.append(self.measure_search(method, f"{probe_count} visited", k, search))
        return measurements

    def measure_hnsw(self, k: int, max_ms: float) -> list[Measurement]:
        """Measure HNSW with increasing s, until it has the required recall or is slower than `max_ms`."""
        index = self.indexes.get_hnsw(self.metric)
        measurements = []
        for s in (12, 25, 50, 100, 200, 400, 800, 1600, 3200):
            search = partial(index.search_neighbours, k=k, s=s)
            measurement = self.measure_search("HNSW neighbours", f"s {s}", k, search)
            measurements.append(measurement)
            if s >= NEIGHBOUR_COUNT and (measurement.has_required_recall or measurement.mean_ms > max_ms):
                break
        return measurements

    def measure_until_recall(
        self, method: str, k: int, searches: Iterable[tuple[str, SearchFunction]], max_ms: float
    ) -> Measurement:
        """Measure the named `searches` until one has the required recall or is slower than `max_ms`."""
        for setting, search in searches:
            measurement = self.measure_search(method, setting, k, search)
            if measurement.has_required_recall or measurement.mean_ms > max_ms:
                break
        return measurement

    def measure_inner_products(self, k: int) -> list[Measurement]:
        """Measure FAISS for linear models: inverted files with each codec, and HNSW."""
        depths = [math.ceil(16 * 1.15**step) for step in range(40)]
        max_ms = self.full_scan.mean_ms
        measurements = []
        for codec in ("Flat", "SQ8", f"PQ{self.base.shape[1] // 2}x4fs", "RaBitQfs"):
            index = self.indexes.load_faiss_inverted_file(codec)
            best = None
            for factor in {"Flat": [1], "SQ8": [1, 2]}.get(codec, [32, 16, 8, 4, 2]):
                search = partial(peers.search_inverted_file, index, self.base, k, factor)
                searches = (
                    (f"{depth} visited, {factor} k refined", partial(search, depth)) for depth in depths
                )
                measurement = self.measure_until_recall(f"FAISS IVF {codec}", k, searches, max_ms)
                if measurement.has_required_recall:
                    max_ms = 2 * measurement.mean_ms
                    best = select_fastest([measurement, best or measurement])
            measurements.append(best or measurement)
            max_ms = self.full_scan.mean_ms
        if not self.arguments.use_hnsw:
            return measurements
        search = partial(self.indexes.get_hnsw("l2").search_inner_products, k)
        searches = ((f"efSearch {8 * depth}", partial(search, 8 * depth)) for depth in depths)
        return [*measurements, self.measure_until_recall("FAISS HNSW", k, searches, max_ms)]

    def measure_other_strategies(self, k: int, baselines: list[Measurement]) -> list[Measurement]:
        """Measure the exact and neighbours strategies, with the HNSW entry of `baselines` at the same s."""
        s = NEIGHBOUR_COUNT
        setting = f"s {s}"
        neighbours = self.measure_topclass(k, "neighbours", setting)
        hnsw = next(baseline for baseline in baselines if baseline.setting == setting)
        time_interleaved(neighbours, hnsw)
        return [
            self.measure_topclass(k, "exact"),
            neighbours,
            hnsw,
            self.measure_search(
                "exact neighbours",
                setting,
                k,
                partial(peers.search_exact_neighbours, base=self.base, k=k, s=s),
            ),
        ]

    def report_results(self, k: int) -> list[Measurement]:
        """Print the table for `k`. Return the points to plot, which only the primary comparison has."""
        is_first = self.kind == "rbf" and k == 100 and self.seed == self.arguments.seed
        is_primary = is_first and bool(self.arguments.plot)
        baselines = [
            self.full_scan,
            *self.measure_sklearn(),
            *self.measure_inverted_files(k, include_curve=is_primary),
        ]
        if self.kind == "linear":
            baselines += self.measure_inner_products(k)
        elif self.kind != "polynomial" and self.arguments.use_hnsw:
            baselines += self.measure_hnsw(k, select_fastest(baselines).mean_ms)
        default = self.measure_topclass(k)
        # Keep each method's first setting with the required recall or, if it has none, its last.
        best_by_method: dict[str, Measurement] = {}
        for baseline in baselines:
            previous = best_by_method.get(baseline.method)
            if previous is None or not previous.has_required_recall:
                best_by_method[baseline.method] = baseline
        time_interleaved(default, select_fastest(list(best_by_method.values())))
        rows = [default, *best_by_method.values()]
        if is_primary:
            rows += self.measure_other_strategies(k, baselines)
        print(f"{self.kind}, k = {k}, {len(self.cases)} models, seed {self.seed}\n")
        print("| Method | Setting | Mean recall | Worst | ms | Times guided |\n|---|---|---|---|---|---|")
        for row in rows:
            print(
                f"| {row.method} | {row.setting} | {row.mean_recall:.3f} | {row.worst_recall:.2f} "
                f"| {row.mean_ms:,.1f} | {row.mean_ms / default.mean_ms:,.1f} |"
            )
        print(flush=True)
        return [default, *self.measure_recall_curve(k), *baselines] if is_primary else []


def select_fastest(measurements: list[Measurement]) -> Measurement:
    """Return the fastest of `measurements` that has the required recall."""
    eligible = (measurement for measurement in measurements if measurement.has_required_recall)
    return min(eligible, key=lambda measurement: measurement.mean_ms)


def time_interleaved(*measurements: Measurement) -> None:
    """Set each `mean_ms` to the median of interleaved repeats, if all `measurements` can be retimed."""
    if all(measurement.retime for measurement in measurements):
        times_ms = [[measurement.retime() for measurement in measurements] for _ in range(REPEAT_COUNT)]
        for measurement, median_ms in zip(measurements, np.median(times_ms, axis=0), strict=True):
            measurement.mean_ms = float(median_ms)


def plot_curves(points: list[Measurement], title: str, path: str) -> None:
    """Save a plot of latency against recall to `path`. The first of `points` is topclass's default."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axes = figure.subplots()
    for method in dict.fromkeys(point.method for point in points):
        curve = sorted((point.mean_recall, point.mean_ms) for point in points if point.method == method)
        axes.plot(*zip(*curve, strict=True), "o-", label=method, markersize=4)
    axes.plot(points[0].mean_recall, points[0].mean_ms, "k*", label="guided by default", markersize=9)
    axes.axvline(MIN_MEAN_RECALL, color="grey", linestyle=":")
    axes.set(
        xlabel="mean recall@100",
        ylabel="ms per query, one thread",
        yscale="log",
        title=title,
        xlim=(0.7, 1.005),
    )
    axes.grid(alpha=0.25)
    axes.legend(fontsize="small", loc="upper left")
    figure.savefig(path, dpi=110)


def parse_integers(text: str) -> list[int]:
    """Return the comma-separated integers in `text`."""
    return [int(part) for part in text.split(",")]


def main() -> None:
    """Parse the command line, and run a comparison for each kind of model and each seed."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    workload.add_arguments(parser)
    parser.add_argument("--kinds", type=lambda text: text.split(","), default=workload.KINDS)
    parser.add_argument(
        "--k", type=parse_integers, default=[100, 10, 1000], help="for rbf; other kinds use the first"
    )
    parser.add_argument(
        "--cells", type=parse_integers, default=[1, 4], help="inverted file sizes, in units of 2 sqrt(N)"
    )
    parser.add_argument(
        "--draws", type=parse_integers, default=[1], help="model sets per kind; the last count repeats"
    )
    parser.add_argument("--plot", help="a PNG of latency against recall, for every strategy")
    parser.add_argument("--no-hnsw", dest="use_hnsw", action="store_false", help="skip its slow build")
    parser.add_argument(
        "--cache", type=Path, help="a directory that keeps the baselines' indexes of this data"
    )
    arguments = parser.parse_args()
    if arguments.plot and not arguments.use_hnsw:
        parser.error("--plot needs HNSW; leave --no-hnsw out")
    data = workload.load_data(arguments.data, arguments.rows)
    warm_up()
    architectures = [library.get("architecture") for library in threadpool_info()]
    print(f"{data.base.shape}, seed {arguments.seed}, BLAS {architectures}\n")
    title = f"{len(data.base):,} rows of {data.base.shape[1]} values"
    draw_counts = itertools.chain(arguments.draws, itertools.repeat(arguments.draws[-1]))
    with threadpool_limits(1), ExitStack() as stack:
        indexes = IndexCache(data.base, stack, arguments.cache)
        for kind, draw_count in zip(arguments.kinds, draw_counts, strict=False):
            for seed in range(arguments.seed, arguments.seed + draw_count):
                comparison = Comparison(data, indexes, arguments, kind, seed)
                for k in arguments.k if kind == "rbf" else arguments.k[:1]:
                    if (points := comparison.report_results(k)) and arguments.plot:
                        plot_curves(points, title, arguments.plot)


if __name__ == "__main__":
    main()
