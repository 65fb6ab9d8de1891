"""Redraw Figures 1 to 3 of Amato et al. on top-k classification.

    python -m experiments.amato regions-1m-96.npz --out docs/images

DATA is laid out as benchmarks/workload.py describes. As in the paper, each classifier is a kernel
adatron with a Gaussian kernel, tuned by cross-validation.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from benchmarks import workload

import topclass
from topclass import limits, plots
from topclass.evaluation import evaluate
from topclass.query.options import STRATEGIES

KS = (10, 25, 50, 75, 100, 150, 200)
FIGURE_1_KS = (10, 50, 100, 200)
NEIGHBOUR_COUNTS = range(10, 101, 10)
POSITIONS = 16
BATCH_ROWS = 10_000
EvaluationRows = list[dict[str, Any]]


@dataclass
class ClassQuery:
    """Holds one class's classifier, exact ranking and relevant ids."""

    name: str
    index: topclass.Index
    model: topclass.Model
    exact: topclass.Result
    relevant: set[str]

    def evaluate_strategy(self, strategy: str, ks: tuple[int, ...], s: int = 100) -> EvaluationRows:
        rows = []
        for k in ks:  # the guided search's budget depends on k, so each k is a separate query
            result = (
                self.exact if strategy == "exact" else self.index.top_k(self.model, k, strategy=strategy, s=s)
            )
            (row,) = evaluate(result, self.exact, len(self.index), [k], self.relevant)
            rows.append(row | {"s": s, "rescored": result.work.rescored})
        return rows


def train_query(
    data: workload.Dataset, label: int, index: topclass.Index, rng: np.random.Generator
) -> ClassQuery:
    is_member = data.train_labels == label
    positives = data.train[rng.permutation(np.flatnonzero(is_member))[:200]]
    negatives = data.train[rng.permutation(np.flatnonzero(~is_member))[:1000]]
    model = topclass.train(positives, negatives, learner="adatron", standardise=False)
    exact = index.top_k(model, limits.MAX_K, strategy="exact")
    return ClassQuery(
        f"class {label}", index, model, exact, set(map(str, np.flatnonzero(data.base_labels == label)))
    )


def plot_strategies(by_strategy: dict[str, dict[str, EvaluationRows]], x_field: str, path: Path) -> None:
    """Plot recall above error on position, with one column for each strategy."""
    figure = plots.create_figure(2, len(by_strategy), sharey="row")
    for panels, measure in zip(np.reshape(figure.axes, (2, -1)), ("recall", "position_error"), strict=True):
        for axes, (strategy, curves) in zip(panels, by_strategy.items(), strict=True):
            plots.draw_curves(axes, curves, x_field, measure)
            axes.set_title(strategy, loc="left")
    figure.axes[len(by_strategy) - 1].legend(frameon=False)
    plots.save_figure(figure, path)


def plot_figure_1(query: ClassQuery, measurements: dict[str, dict[str, EvaluationRows]], path: Path) -> None:
    by_strategy = {}
    for strategy, curves in measurements.items():
        if strategy == "neighbours":
            rows = [
                row for s in NEIGHBOUR_COUNTS for row in query.evaluate_strategy(strategy, FIGURE_1_KS, s)
            ]
        else:  # the other strategies ignore s
            rows = [row | {"s": s} for s in NEIGHBOUR_COUNTS for row in curves[query.name]]
        by_strategy[strategy] = {f"k = {k}": [row for row in rows if row["k"] == k] for k in FIGURE_1_KS}
    plot_strategies(by_strategy, "s", path)


def plot_figure_2(
    queries: list[ClassQuery], measurements: dict[str, dict[str, EvaluationRows]], path: Path
) -> None:
    figure = plots.create_figure(len(queries) // 3 + 1, 3)
    for axes, query in zip(figure.axes, queries, strict=False):
        plots.draw_curves(
            axes, {name: curves[query.name] for name, curves in measurements.items()}, "k", "precision"
        )
        axes.set_title(query.name, loc="left")
    for unused_axes in figure.axes[len(queries) :]:
        unused_axes.axis("off")
    figure.axes[-1].legend(*figure.axes[0].get_legend_handles_labels(), frameon=False, loc="center")
    plots.save_figure(figure, path)


def format_table(queries: list[ClassQuery], measurements: dict[str, dict[str, EvaluationRows]]) -> str:
    lines = [
        "| At k = 100 | Strategy | Recall | Error on position, in ranks | Precision | Rows scored |",
        "|---|---|---|---|---|---|",
    ]
    for query in queries:
        for strategy, curves in measurements.items():
            row = curves[query.name][KS.index(100)]
            prefix = "at least " if row["beyond"] else ""
            position_error = f"{prefix}{row['position_error'] * len(query.index):.1f}"
            lines.append(
                f"| {query.name} | {strategy} | {row['recall']:.2f} | {position_error} | "
                f"{row['precision']:.2f} | {row['rescored']:,} |"
            )
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--out", type=Path, default=Path(), help="the output directory for the three figures")
    parser.add_argument("--classes", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if options.classes < 1 or not options.data.is_file():
        parser.error("DATA must be a file, and there must be at least one class")
    options.out.mkdir(parents=True, exist_ok=True)
    data = workload.load_data(options.data)
    rng = np.random.default_rng(options.seed)
    labels = rng.permutation(np.unique(data.train_labels[data.train_labels >= 0]))[: options.classes]
    with (
        tempfile.TemporaryDirectory() as index_directory,
        topclass.open(index_directory, positions=POSITIONS) as index,
    ):
        for start in range(0, len(data.base), BATCH_ROWS):
            batch = data.base[start : start + BATCH_ROWS]
            index.add(range(start, start + len(batch)), batch)
        index.settle()
        queries = [train_query(data, label, index, rng) for label in labels]
        measurements = {
            strategy: {query.name: query.evaluate_strategy(strategy, KS) for query in queries}
            for strategy in sorted(STRATEGIES, reverse=True)
        }
        plot_figure_1(queries[0], measurements, options.out / "papers-figure-1.png")
        plot_figure_2(queries, measurements, options.out / "papers-figure-2.png")
        plot_strategies(measurements, "k", options.out / "papers-figure-3.png")
        print(format_table(queries, measurements))


if __name__ == "__main__":
    main()
