"""Seeded collections and models on which an approximate search is likely to miss rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.svm import SVC, OneClassSVM

import topclass
from topclass import Kernel, Model

type Generator = np.random.Generator
EXAMPLE_POOL_SIZE = 2000


class Case(NamedTuple):
    """A model and the options of its query."""

    model: Model
    options: dict[str, Any]


def make_clusters(rng: Generator, count: int, width: int) -> np.ndarray:
    """Return rows from 40 overlapping Gaussian clusters."""
    return rng.normal(size=(40, width))[rng.integers(40, size=count)] + rng.normal(size=(count, width))


def make_histograms(rng: Generator, count: int, width: int) -> np.ndarray:
    """Return normalized histograms of 20 draws from one of 30 sparse distributions."""
    distributions = rng.dirichlet(np.full(width, 0.1), 30)
    return rng.multinomial(20, distributions[rng.integers(30, size=count)]) / 20


def contaminate_rows(rng: Generator, rows: np.ndarray, count: int, factor: float) -> np.ndarray:
    """Return a copy of `rows` in which `count` random rows are multiplied by `factor`."""
    rows = rows.copy()
    rows[rng.choice(len(rows), count, replace=False)] *= factor
    return rows


def duplicate_rows(rng: Generator, rows: np.ndarray, copy_count: int, noise: float) -> np.ndarray:
    """Return as many rows, each with about `copy_count` copies that differ by `noise` standard deviations."""
    copies = rows[rng.integers(len(rows) // copy_count, size=len(rows))]
    return copies + noise * rows.std() * rng.normal(size=rows.shape)


# Each takes a generator and real rows, and returns as many rows.
DISTRIBUTIONS: dict[str, Callable[[Generator, np.ndarray], np.ndarray]] = {
    "real": lambda rng, rows: rows,
    "real, 4 features": lambda rng, rows: rows[:, :4],
    "real, log-normal lengths": lambda rng, rows: rows * rng.lognormal(0, 0.7, (len(rows), 1)),
    "Cauchy": lambda rng, rows: rng.standard_cauchy((len(rows), 16)),
    "Student's t": lambda rng, rows: rng.standard_t(3, (len(rows), 48)),
    "log-normal": lambda rng, rows: rng.lognormal(size=(len(rows), 32)),
    "sparse histograms": lambda rng, rows: make_histograms(rng, len(rows), 128),
    "sparse real": lambda rng, rows: rows * (rng.random(rows.shape) < 0.1),
    "binary real": lambda rng, rows: rows > 0,
    "binary sparse": lambda rng, rows: make_clusters(rng, len(rows), 64) > 2,
    "copies": lambda rng, rows: duplicate_rows(rng, rows, 8, 0),
    "near copies": lambda rng, rows: duplicate_rows(rng, rows, 8, 0.1),
    "50 rows times 1e6": lambda rng, rows: contaminate_rows(rng, rows, 50, 1e6),
    "5 rows times 1e12": lambda rng, rows: contaminate_rows(rng, rows, 5, 1e12),
    "2% of rows times 30": lambda rng, rows: contaminate_rows(rng, rows, len(rows) // 50, 30),
    "clusters": lambda rng, rows: make_clusters(rng, len(rows), 24),
}


class Examples(NamedTuple):
    """A class of rows around a random one, and random other rows."""

    vectors: np.ndarray
    is_positive: np.ndarray
    gamma: float  # 2 over the median squared distance, which is gamma "scale" unless there are outliers


def draw_examples(rng: Generator, pool: np.ndarray) -> Examples:
    """Draw 5 to 80 positives from the fifth of `pool` nearest to its first row or less, and 250 negatives."""
    pool = pool.astype(np.float64)
    order = np.argsort(np.square(pool - pool[0]).sum(axis=1))
    class_size = rng.choice([80, len(pool) // 5])
    positives = rng.choice(order[:class_size], rng.choice([5, 30, 80]), replace=False)
    vectors = pool[np.append(positives, rng.choice(order[class_size:], 250, replace=False))]
    gamma = 2 / np.median(np.square(pool[1:] - pool[:-1]).sum(axis=1))
    return Examples(vectors, np.arange(len(vectors)) < len(positives), float(gamma))


def fit_svm(examples: Examples, kernel: Kernel) -> Model:
    """Fit an SVM. The iterations are limited, because libsvm converges slowly on outliers."""
    gram = np.clip(kernel(examples.vectors, examples.vectors), -1e15, 1e15)
    svc = SVC(C=10, kernel="precomputed", max_iter=5000).fit(gram, examples.is_positive)
    return Model(kernel, examples.vectors[svc.support_], svc.dual_coef_, svc.intercept_)


def fit_rbf(examples: Examples, gamma_factor: float = 1.0) -> Model:
    """Fit an SVM with an RBF kernel."""
    return fit_svm(examples, Kernel("rbf", gamma_factor * examples.gamma))


def fit_laplacian(examples: Examples) -> Model:
    """Fit an SVM with a Laplacian kernel that is exp(-2) at the median distance."""
    distance = np.median(np.abs(np.diff(examples.vectors, axis=0)).sum(axis=1))
    return fit_svm(examples, Kernel("laplacian", 2 / distance))


def fit_one_class(examples: Examples, gamma: float | str) -> Model:
    """Fit a one-class SVM to all examples."""
    return Model.from_sklearn(OneClassSVM(gamma=gamma, nu=0.3).fit(examples.vectors))


def fit_default_svc(examples: Examples) -> Model:
    """Fit scikit-learn's SVC, whose own gamma follows the outliers among the examples."""
    return Model.from_sklearn(SVC(C=10).fit(examples.vectors, examples.is_positive))


def negate_model(model: Model) -> Model:
    """Return the model whose decision function is minus that of `model`."""
    return model.replace(coefficients=-model.coefficients, bias=-model.bias)


def train_default(examples: Examples) -> Model:
    """Call `topclass.train` with up to ten positives."""
    vectors, is_positive, _ = examples
    return topclass.train(vectors[is_positive][:10], sampled=vectors[~is_positive])


MODELS: dict[str, Callable[[Examples], Case]] = {
    "RBF": lambda examples: Case(fit_rbf(examples), {}),
    "RBF, gamma / 4": lambda examples: Case(fit_rbf(examples, 0.25), {}),
    "RBF, gamma * 4": lambda examples: Case(fit_rbf(examples, 4), {}),
    "RBF, gamma * 16": lambda examples: Case(fit_rbf(examples, 16), {}),
    "SVC": lambda examples: Case(fit_default_svc(examples), {}),
    "negated SVC": lambda examples: Case(negate_model(fit_default_svc(examples)), {}),
    "negated RBF": lambda examples: Case(negate_model(fit_rbf(examples)), {}),
    "uncertain": lambda examples: Case(fit_default_svc(examples), {"order": "uncertain"}),
    "OneClassSVM": lambda examples: Case(fit_one_class(examples, "scale"), {}),
    "anomalies": lambda examples: Case(negate_model(fit_one_class(examples, examples.gamma)), {}),
    "Laplacian": lambda examples: Case(fit_laplacian(examples), {}),
    "exponential": lambda examples: Case(fit_svm(examples, Kernel("exponential", examples.gamma**0.5)), {}),
    "polynomial": lambda examples: Case(fit_svm(examples, Kernel("polynomial", examples.gamma, coef0=1)), {}),
    "linear": lambda examples: Case(fit_svm(examples, Kernel("linear")), {}),
    "nearest": lambda examples: Case(Model(Kernel("power"), examples.vectors[:1], [1.0]), {}),
    "train": lambda examples: Case(train_default(examples), {}),
}


def make_rows(name: str, real_rows: np.ndarray, seed: int) -> np.ndarray:
    """Return float32 rows of the distribution `name`. The last `EXAMPLE_POOL_SIZE` are not to be indexed."""
    return DISTRIBUTIONS[name](np.random.default_rng(seed), real_rows).astype(np.float32)


def make_case(name: str, rows: np.ndarray, seed: int) -> Case:
    """Fit the model `name` to examples that are in the index if `seed` is even, and outside it otherwise."""
    rng = np.random.default_rng([seed, list(MODELS).index(name)])
    source = rows[-EXAMPLE_POOL_SIZE:] if seed % 2 else rows[:-EXAMPLE_POOL_SIZE]
    return MODELS[name](draw_examples(rng, source[rng.choice(len(source), EXAMPLE_POOL_SIZE, replace=False)]))
