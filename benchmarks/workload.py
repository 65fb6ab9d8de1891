"""The data, models, ground truth and recall measure that all benchmarks share.

A data file is an .npz with `base` and `train` (vectors) and `base_labels` and `train_labels` (-1 for
unlabelled). Rows are normalised to unit length. `base` is indexed, and training examples come from `train`.
"""

import argparse
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.svm import SVC

from topclass import Kernel, Model

KINDS = ("rbf", "laplacian", "linear", "polynomial", "sharp", "rare")


@dataclass
class Dataset:
    """The arrays of a data file."""

    base: np.ndarray
    base_labels: np.ndarray
    train: np.ndarray
    train_labels: np.ndarray


@dataclass
class Case:
    """A classifier whose positives are the labels in `classes`."""

    classes: list[int]
    svc: SVC | None  # None if scikit-learn lacks the kernel
    model: Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments that select the data and the models to `parser`."""
    parser.add_argument("data", help="an .npz of base, base_labels, train and train_labels")
    parser.add_argument("--rows", type=int, help="index only the first rows")
    parser.add_argument("--models", type=int, default=24)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="random by default")


def normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Return a float32 copy of `rows`, each scaled to unit length."""
    rows = rows.astype(np.float32)
    rows /= np.maximum(np.sqrt(np.einsum("ij,ij->i", rows, rows)), 1e-30)[:, None]
    return rows


def load_data(path: str | Path, rows: int | None = None) -> Dataset:
    """Read the data file at `path`, keeping the first `rows` rows of `base` (all by default)."""
    with np.load(path) as file:
        return Dataset(
            base=normalize_rows(file["base"][:rows]),
            base_labels=file["base_labels"][:rows],
            train=normalize_rows(file["train"]),
            train_labels=file["train_labels"],
        )


def train_cases(data: Dataset, count: int = 24, seed: int = 0, kind: str = "rbf") -> list[Case]:
    """Train SVMs for random classes, on up to 200 positives and 1,000 negatives, with C = 10.

    The models cycle through four variants: scikit-learn's gamma "scale", four times that, a quarter of it,
    and four classes merged into one.

    Args:
        data: The source of training examples.
        count: The number of models.
        seed: The seed that selects classes and examples.
        kind: One of `KINDS`. "sharp" uses 16 times gamma "scale"; "rare" uses 5 to 10 positives.

    Returns:
        One case for each model.
    """
    rng = np.random.default_rng(seed)
    labels = np.unique(data.train_labels[data.train_labels >= 0])
    cases = []
    for case_index in range(count):
        gamma_factor, class_count = ((1, 1), (4, 1), (0.25, 1), (1, 4))[case_index % 4]
        classes = rng.choice(labels, min(class_count, len(labels) - 1), replace=False)
        is_positive = np.isin(data.train_labels, classes)
        positives = rng.permutation(np.flatnonzero(is_positive))
        positives = positives[: rng.integers(5, 11) if kind == "rare" else 200]
        negatives = rng.permutation(np.flatnonzero(~is_positive))[:1000]
        rows = np.concatenate([positives, negatives])
        examples = data.train[rows]
        targets = is_positive[rows]
        if kind == "laplacian":
            # Like gamma "scale", this gives a kernel value of about exp(-2) between random rows.
            mean_distance = np.abs(examples - rng.permutation(examples)).sum(axis=1).mean()
            kernel = Kernel("laplacian", 2 * gamma_factor / float(mean_distance))
            svc = SVC(C=10, kernel="precomputed").fit(kernel(examples, examples), targets)
            model = Model(kernel, examples[svc.support_], svc.dual_coef_, svc.intercept_)
            cases.append(Case(classes.tolist(), None, model))
        else:
            gamma = (16 if kind == "sharp" else gamma_factor) / (examples.shape[1] * float(examples.var()))
            kernel_name = {"linear": "linear", "polynomial": "poly"}.get(kind, "rbf")
            svc = SVC(C=10, kernel=kernel_name, gamma=gamma, coef0=1.0).fit(examples, targets)
            cases.append(Case(classes.tolist(), svc, Model.from_sklearn(svc)))
    return cases


class BlasScorer:
    """Evaluates a model's decision function in float32 through BLAS. It shares no code with topclass."""

    def __init__(self, model: Model, block_rows: int = 256) -> None:
        self.kernel = model.kernel
        self.bias = np.float32(model.bias[0])
        self.block_rows = block_rows
        self.support_vectors = model.support_vectors.astype(np.float32)
        self.coefficients = model.coefficients[0].astype(np.float32)
        gamma = np.float32(self.kernel.gamma)
        if self.kernel.name == "rbf":
            # The squared norms factor out of the kernel matrix, as row and column scales.
            self.scaled_transpose = np.ascontiguousarray(2 * gamma * self.support_vectors.T)
            self.coefficients = self.coefficients * np.exp(-gamma * (self.support_vectors**2).sum(axis=1))
        else:
            self.scaled_transpose = np.ascontiguousarray(gamma * self.support_vectors.T)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Return the score of each of `rows`."""
        if self.kernel.name == "linear":
            return rows @ (self.coefficients @ self.support_vectors) + self.bias
        scores = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), self.block_rows):
            scores[start : start + self.block_rows] = self._score_block(rows[start : start + self.block_rows])
        return scores + self.bias

    def _score_block(self, rows: np.ndarray) -> np.ndarray:
        gamma = np.float32(self.kernel.gamma)
        if self.kernel.name == "laplacian":  # BLAS has no L1 distance
            import faiss

            values = faiss.pairwise_distances(rows, self.support_vectors, faiss.METRIC_L1)
            values *= -gamma
            return np.exp(values, out=values) @ self.coefficients
        values = rows @ self.scaled_transpose
        if self.kernel.name == "polynomial":
            values += np.float32(self.kernel.coef0)
            powers = values.copy()
            for _ in range(self.kernel.degree - 1):
                powers *= values
            return powers @ self.coefficients
        row_scales = np.exp(-gamma * np.einsum("ij,ij->i", rows, rows))
        return np.exp(values, out=values) @ self.coefficients * row_scales


def scan_scores(model: Model, base: np.ndarray) -> np.ndarray:
    """Return the score of every row of `base`, from a blocked full scan through BLAS."""
    return BlasScorer(model)(base)


def select_top_indices(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the indices of the `k` highest `scores`, in descending order of score."""
    indices = np.argpartition(scores, -k)[-k:] if k < len(scores) else np.arange(len(scores))
    return indices[np.argsort(-scores[indices])]


def compute_recall(results: Sequence[int | str] | np.ndarray, true_scores: np.ndarray, k: int) -> float:
    """Return tie-aware recall@k: a result counts if its true score reaches the k-th best, within rounding.

    Args:
        results: Row indices, or ids that are their decimal text.
        true_scores: The score of every row.
        k: The number of results to evaluate.
    """
    rows = np.unique(np.array([int(result) for result in results[:k]], int))
    threshold = np.partition(true_scores, -k)[-k]
    return float((true_scores[rows] >= threshold - 1e-6 * max(1.0, abs(threshold))).sum() / k)
