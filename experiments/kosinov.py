"""Reproduce Table 1 of Kosinov, Titov and Marchand-Maillet (2005) on ETH-80.

    python -m experiments.kosinov eth80.tar.gz

IMAGES is a directory or a tar archive, with one subdirectory of images for each class.
"""

import argparse
import tarfile
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score
from sklearn.svm import SVC

from topclass import describe
from topclass.learning import MultiHyperplaneClassifier, TunedSVC

POSITIVE_COUNT = 10
NEGATIVE_COUNT = 70
HYPERPLANE_COUNTS = range(1, 7)
METRIC_FORMATS = {
    "MH accuracy, %": ".2f",
    "Hyperplanes": ".1f",
    "SVM accuracy, %": ".2f",
    "Margin ratio, MH / SVM": ".2f",
    "MH average precision, %": ".1f",
    "SVM average precision, %": ".1f",
}


def load_descriptors(images: Path, describer: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the descriptors, and the name of each image's directory as its label."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        if images.is_file():
            with tarfile.open(images) as archive:
                archive.extractall(temporary_directory, filter="data")
            images = Path(temporary_directory)
        batches = [
            rows for rows, _ in describe.describe_files(sorted(describe.find_images(images)), describer)
        ]
    labels = [Path(id_).parent.name for rows in batches for id_ in rows.ids]
    return np.concatenate([rows.vectors for rows in batches]), np.array(labels)


def draw_training_mask(labels: np.ndarray, name: str, rng: np.random.Generator) -> np.ndarray:
    """Return a random mask of the training images for the class `name`."""
    is_training = np.zeros(len(labels), bool)
    is_training[rng.choice(np.flatnonzero(labels == name), POSITIVE_COUNT, replace=False)] = True
    is_training[rng.choice(np.flatnonzero(labels != name), NEGATIVE_COUNT, replace=False)] = True
    return is_training


def run_trial(vectors: np.ndarray, is_member: np.ndarray, is_training: np.ndarray) -> dict[str, list[float]]:
    """Return the metrics of each multiple-hyperplane variant, trained with the SVM's kernel and penalty."""
    examples = vectors[is_training]
    targets = is_member[is_training]
    test_targets = is_member[~is_training]

    def measure_quality(learner: TunedSVC | MultiHyperplaneClassifier) -> tuple[float, float]:
        scores = learner.decision_function(vectors[~is_training])
        return 100 * np.mean((scores > 0) == test_targets), 100 * average_precision_score(
            test_targets, scores
        )

    svm = TunedSVC("rbf", standardise=False).fit(examples, targets)
    svm_accuracy, svm_precision = measure_quality(svm)
    results = {}
    for title, counts, flat in (
        ("Count of hyperplanes chosen by cross-validation, from 1 to 6", HYPERPLANE_COUNTS, True),
        ("Count chosen from 2 to 6, the range in the paper's table", HYPERPLANE_COUNTS[1:], True),
        ("Six hyperplanes", 6, True),
        ("Six hyperplanes, without the flatness constraint (4)", 6, False),
    ):
        multi_hyperplane = MultiHyperplaneClassifier(svm.kernel_, svm.C_, hyperplanes=counts, flat=flat)
        accuracy, precision = measure_quality(multi_hyperplane.fit(examples, targets))
        ratio = multi_hyperplane.margin_ / svm.margin_
        results[title] = [
            accuracy,
            multi_hyperplane.n_hyperplanes_,
            svm_accuracy,
            ratio,
            precision,
            svm_precision,
        ]
    return results


def format_report(title: str, names: list[str], values: np.ndarray) -> str:
    """Return a Markdown table of `values`, whose shape is (splits, classes, metrics)."""
    lines = [f"### {title}\n", f"| | {' | '.join(names)} | mean |", "|---" * (len(names) + 2) + "|"]
    for (metric_name, format_spec), means in zip(METRIC_FORMATS.items(), values.mean(axis=0).T, strict=True):
        cells = " | ".join(format(value, format_spec) for value in (*means, means.mean()))
        lines.append(f"| {metric_name} | {cells} |")
    by_metric = dict(zip(METRIC_FORMATS, np.moveaxis(values, -1, 0), strict=True))
    differences = [
        by_metric[f"MH {name}, %"] - by_metric[f"SVM {name}, %"] for name in ("accuracy", "average precision")
    ]
    gains = np.stack(differences, axis=-1).mean(axis=1)
    errors = gains.std(axis=0, ddof=1) / np.sqrt(len(gains))
    accuracy, precision = (
        f"{gain:+.2f} ± {error:.2f}" for gain, error in zip(gains.mean(axis=0), errors, strict=True)
    )
    return "\n".join([*lines, f"\nMH minus SVM: accuracy {accuracy}, average precision {precision}.\n"])


def measure_relative_cost(examples: np.ndarray, targets: np.ndarray) -> float:
    """Return the CPU time to cross-validate one number of hyperplanes, as a multiple of one `SVC.fit`."""
    svm = TunedSVC("rbf", standardise=False).fit(examples, targets)
    baseline = SVC(C=svm.C_, gamma=svm.kernel_.gamma)
    multi_hyperplane = MultiHyperplaneClassifier(svm.kernel_, svm.C_)
    start_s = time.process_time()
    for _ in range(20):
        baseline.fit(examples, targets)
    middle_s = time.process_time()
    multi_hyperplane.fit(examples, targets)
    return (
        (time.process_time() - middle_s)
        / max(len(multi_hyperplane.cv_scores_) - 1, 1)
        / ((middle_s - start_s) / 20)
    )


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path, metavar="IMAGES")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--describer", default="colour-gabor", choices=describe.DESCRIBERS)
    options = parser.parse_args(arguments)
    if options.splits < 2 or not options.images.exists():
        parser.error("IMAGES must exist, and there must be at least two splits")
    vectors, labels = load_descriptors(options.images, options.describer)
    names = np.unique(labels).tolist()
    rng = np.random.default_rng(options.seed)
    tables = defaultdict(list)
    costs = []
    for split in range(options.splits):
        for name in names:
            is_training = draw_training_mask(labels, name, rng)
            for title, values in run_trial(vectors, labels == name, is_training).items():
                tables[title].append(values)
            if split == 0:
                costs.append(measure_relative_cost(vectors[is_training], labels[is_training] == name))
    print(f"{len(labels):,} images, {options.splits} splits; ± is the standard error over splits.\n")
    for title, values in tables.items():
        print(
            format_report(title, names, np.reshape(values, (options.splits, len(names), len(METRIC_FORMATS))))
        )
    print(f"Trying one count of hyperplanes takes at most {max(costs):.0f} times one SVC.fit.")


if __name__ == "__main__":
    main()
