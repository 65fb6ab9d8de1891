"""Measures concepts with a simulated user, who starts from one random positive and labels 20 rows a round.

python benchmarks/simulated_user.py quality photos-112k-512.npz --audit    F1, guarantees and intervals
python benchmarks/simulated_user.py quality eth80.tar.gz --classes 32
python benchmarks/simulated_user.py speed regions-1m-96.npz                a round, against a full scan

The learner's constants were tuned on the classes whose number is a multiple of 5, which an .npz file skips.
"""

import io
import tarfile
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import numpy as np
import workload
from concept_baseline import BaselineRound, preprocess_vectors
from harness import time_call
from PIL import Image
from threadpoolctl import threadpool_limits

import topclass
from topclass.describe import get_describer

LABELS_PER_ROUND = 20
LABEL_COUNTS = (60, 100, 200)
MIN_PRECISIONS = (0.8, 0.95)
AUDIT_SIZE = 100
TUNING_CLASS_STEP = 5

type Measurements = dict[str, list[float]]

data_argument = click.argument("data", type=click.Path(exists=True, dir_okay=False, path_type=Path))
index_option = click.option(
    "--index", "index_path", type=click.Path(path_type=Path), help="Keep or reuse the index here."
)


def load_rows(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the vectors, their classes and the classes to test, from an .npz or an archive of images."""
    if path.suffix == ".npz":
        data = workload.load_data(path)
        classes = np.unique(data.base_labels)
        return data.base, data.base_labels, classes[(classes >= 0) & (classes % TUNING_CLASS_STEP != 0)]
    with tarfile.open(path) as archive:
        images = {
            member.name: Image.open(io.BytesIO(file.read())).convert("RGB")
            for member in archive
            if member.name.endswith(".jpg") and (file := archive.extractfile(member))
        }
    _, labels = np.unique([Path(name).parent.name for name in images], return_inverse=True)
    return get_describer("colour-gabor").describe(list(images.values())), labels, np.unique(labels)


@contextmanager
def open_index(vectors: np.ndarray, path: Path | None) -> Iterator[topclass.Index]:
    """Yield an index of `vectors`, whose ids are their row numbers, with one BLAS thread."""
    with (
        tempfile.TemporaryDirectory() as scratch_directory,
        threadpool_limits(1),
        topclass.open(path or scratch_directory) as index,
    ):
        if len(index) not in (0, len(vectors)):
            raise click.ClickException(f"{path} holds other rows; choose another --index")
        if not len(index):
            index.add(range(len(vectors)), vectors)
            index.settle()
        for summary in index.list_concepts():
            index.delete_concept(summary.name)
        yield index


def label_rows(concept: topclass.Concept, ids: list[str], is_match: np.ndarray) -> None:
    """Give each of `ids` its true label."""
    concept.add_labels(
        [id_ for id_ in ids if is_match[int(id_)]], [id_ for id_ in ids if not is_match[int(id_)]]
    )


def read_export(
    concept: topclass.Concept, is_match: np.ndarray, min_precision: float | None = None
) -> np.ndarray:
    """Return whether each exported row matches."""
    return is_match[[int(id_) for page in concept.export_matches(min_precision) for id_ in page.ids]]


def count_by_threshold(known_count: int, is_match: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the matches and the rows that each threshold exports, after `known_count` labelled positives."""
    return known_count + np.append(0, np.cumsum(is_match)), known_count + np.arange(len(is_match) + 1)


def simulate_baseline(
    vectors: np.ndarray, is_match: np.ndarray, first_row: int, results: Measurements
) -> None:
    """Record the baseline's F1 at each of `LABEL_COUNTS`."""
    labels = {first_row: True}
    for label_count in range(0, max(LABEL_COUNTS) + 1, LABELS_PER_ROUND):
        baseline = BaselineRound(vectors, labels, seed=first_row)
        if label_count in LABEL_COUNTS:
            found, exported = count_by_threshold(sum(labels.values()), is_match[baseline.ranking])
            f1 = 2 * found / (exported + is_match.sum())
            results[f"Baseline F1, {label_count} labels"].append(f1[baseline.count_exported_rows()])
            results[f"Baseline F1 at the best threshold, {label_count} labels"].append(f1.max())
        labels |= {row: bool(is_match[row]) for row in baseline.suggest_rows(LABELS_PER_ROUND)}


def simulate_concept(
    concept: topclass.Concept, is_match: np.ndarray, depth: int, results: Measurements
) -> list[int]:
    """Record the F1 at each of `LABEL_COUNTS`, and return the top `depth` rows of the last ranking."""
    for label_count in range(LABELS_PER_ROUND, max(LABEL_COUNTS) + 1, LABELS_PER_ROUND):
        label_rows(concept, concept.suggest_ids(LABELS_PER_ROUND), is_match)
        if label_count in LABEL_COUNTS:
            export = read_export(concept, is_match)
            results[f"F1, {label_count} labels"].append(2 * export.sum() / (len(export) + is_match.sum()))
            ranking = list(map(int, concept.rank_rows(depth).ids))
            found, exported = count_by_threshold(concept.get_summary().positive_count, is_match[ranking])
            best_f1 = np.max(2 * found / (exported + is_match.sum()))
            results[f"F1 at the best threshold, {label_count} labels"].append(best_f1)
    return ranking


def simulate_audit(
    concept: topclass.Concept, is_match: np.ndarray, ranking: list[int], results: Measurements
) -> None:
    """Label an audit, and record whether its intervals and guarantees hold."""
    audit_ids = concept.sample_audit_ids(AUDIT_SIZE)
    label_rows(concept, audit_ids, is_match)
    estimate = concept.estimate_matches()
    low, high = estimate.count_interval
    results["Count interval holds"].append(low <= is_match.sum() <= (np.inf if high is None else high))
    results["Count interval has an upper bound"].append(high is not None)
    results["Lower bound / true count"].append(low / is_match.sum())
    results["Estimated / true count"].append(estimate.count / is_match.sum())
    assert estimate.precision_interval is not None
    min_bound, max_bound = estimate.precision_interval
    results["Precision interval holds"].append(
        min_bound <= read_export(concept, is_match).mean() <= max_bound
    )
    unlabelled_rows = [row for row in ranking if str(row) not in audit_ids]
    found, exported = count_by_threshold(concept.get_summary().positive_count, is_match[unlabelled_rows])
    for min_precision in MIN_PRECISIONS:
        export = read_export(concept, is_match, min_precision)
        results[f"min_precision {min_precision}: met"].append(export.mean() >= min_precision)
        best_count = found[found >= min_precision * exported].max()
        results[f"min_precision {min_precision}: matches / the best threshold's"].append(
            export.sum() / best_count
        )


def print_measurements(results: Measurements, names: Iterable[str]) -> None:
    """Print a Markdown table of the measurements `names`."""
    print("| Measure | Mean | Standard error | Median |\n|---|---|---|---|")
    for name in names:
        values = np.array(results[name], float)
        standard_error = values.std() / len(values) ** 0.5
        print(f"| {name} | {values.mean():.3f} | {standard_error:.3f} | {np.median(values):.3f} |")


@click.group(help=__doc__)
def main() -> None:
    """Group the subcommands."""


@main.command("quality")
@data_argument
@index_option
@click.option("--classes", "trial_count", default=32, show_default=True, help="Trials; classes may repeat.")
@click.option(
    "--merge", "merge_count", default=1, help="Treat this many classes as one, for a common concept."
)
@click.option(
    "--keep", "kept_count", type=int, help="Keep only this many rows of a class, for a rare concept."
)
@click.option("--audit", "with_audit", is_flag=True, help="End each trial with an audit.")
@click.option("--baseline/--no-baseline", "with_baseline", default=True, show_default=True)
@click.option("--seed", default=0, show_default=True)
def measure_quality(
    data: Path,
    index_path: Path | None,
    trial_count: int,
    merge_count: int,
    kept_count: int | None,
    with_audit: bool,
    with_baseline: bool,
    seed: int,
) -> None:
    """Measure the F1 of the default export. DATA is an .npz, or an archive of NAME/CLASS/IMAGE.jpg."""
    vectors, classes, test_classes = load_rows(data)
    rng = np.random.default_rng(seed)
    trial_classes = np.resize(rng.permutation(test_classes), (trial_count, merge_count))
    if kept_count:
        removed_rows = np.concatenate(
            [np.flatnonzero(classes == item)[kept_count:] for item in trial_classes.flat]
        )
        vectors = np.delete(vectors, removed_rows, axis=0)
        classes = np.delete(classes, removed_rows)
    baseline_vectors = preprocess_vectors(vectors)
    results: Measurements = defaultdict(list)
    with open_index(vectors, index_path) as index:
        for trial, positive_classes in enumerate(trial_classes):
            is_match = np.isin(classes, positive_classes)
            first_row = int(rng.choice(np.flatnonzero(is_match)))
            concept = index.open_concept(f"trial {trial}")
            concept.add_labels([first_row])
            ranking = simulate_concept(concept, is_match, min(10_000, 5 * int(is_match.sum())), results)
            if with_baseline:
                simulate_baseline(baseline_vectors, is_match, first_row, results)
            if with_audit:
                simulate_audit(concept, is_match, ranking, results)
    print(f"{trial_count} trials; a concept is {is_match.mean():.2%} of {len(vectors):,} rows\n")
    print_measurements(results, list(results))


@main.command("speed")
@data_argument
@index_option
@click.option("--users", "user_count", default=3, show_default=True)
@click.option("--seed", default=0, show_default=True)
def measure_speed(data: Path, index_path: Path | None, user_count: int, seed: int) -> None:
    """Time rounds (store labels, train, suggest), and a scan through BLAS with the model, on one thread."""
    vectors, classes, test_classes = load_rows(data)
    rng = np.random.default_rng(seed)
    results: Measurements = defaultdict(list)

    def run_round(ids: list[str]) -> list[str]:
        label_rows(concept, ids, is_match)
        return concept.suggest_ids(LABELS_PER_ROUND)

    with open_index(vectors, index_path) as index:
        for user, positive_class in enumerate(rng.choice(test_classes, user_count, replace=False)):
            is_match = classes == positive_class
            concept = index.open_concept(f"user {user}")
            ids = run_round([str(rng.choice(np.flatnonzero(is_match)))])  # not timed: it loads the search
            for label_count in range(LABELS_PER_ROUND, max(LABEL_COUNTS) + 1, LABELS_PER_ROUND):
                ids, elapsed_ms = time_call(run_round, ids)
                results["Round, ms"].append(elapsed_ms)
                if label_count in LABEL_COUNTS:
                    results["Estimate, ms"].append(time_call(concept.estimate_matches)[1])
                    results["Full scan, ms"].append(
                        time_call(workload.scan_scores, concept.train_model(), vectors)[1]
                    )
    print_measurements(results, list(results))
    ratio = np.mean(results["Round, ms"]) / np.mean(results["Full scan, ms"])
    print(f"\nA round takes {ratio:.3f} of a full scan.")


if __name__ == "__main__":
    main()
