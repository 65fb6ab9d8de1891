"""Implements `topclass.train`: validates the arguments, collects the examples and trains a `Model`."""

import secrets
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from topclass import limits
from topclass.data.column_names import align_columns, get_column_names
from topclass.data.validation import validate_count, validate_number, validate_seed, validate_vectors
from topclass.errors import InputError
from topclass.learning.calibration import SAMPLE_SIZE, calibrate_model, transfer_zero
from topclass.learning.example_vectors import resolve_examples
from topclass.learning.examples import MIN_SAMPLE_SIZE, NEGATIVE, POSITIVE, SAMPLED, Examples
from topclass.learning.gaussian_process import (
    MAX_LABELS,
    GaussianProcess,
    create_prior,
    select_training_labels,
)
from topclass.learning.problem import Solver
from topclass.learning.ranking import Ranking
from topclass.models.distances import Distance
from topclass.models.kernels import Kernel
from topclass.models.model import Model

if TYPE_CHECKING:
    from topclass.index import Index
    from topclass.learning.model_selection import TrainingResult

LEARNERS = ("svm", "adatron", "multi-hyperplane")
_ROWS_PER_SAMPLED_ROW = 100  # assumed if the size of the collection is unknown
_DEFAULT_HYPERPLANE_COUNTS = (1, 2, 4, 6)


def negatives_wanted(positive_count: int) -> int:
    """Return how many random rows to pass to `train` as `sampled`, for `positive_count` positives."""
    return min(1_000, MIN_SAMPLE_SIZE + 2 * positive_count)


def train(
    positives: Any,
    negatives: Any = None,
    *,
    learner: str | None = None,
    index: Index | None = None,
    sampled: ArrayLike | None = None,
    row_count: int | None = None,
    metric: str | dict[str, Any] | Distance | None = None,
    describer: str | None = None,
    kernel: Kernel | str | None = None,
    C: float | None = None,
    standardise: bool | None = None,
    hyperplanes: int | Iterable[int] | None = None,
    seed: int | None = 0,
) -> Model:
    """Train a classifier that scores `positives` above `negatives`.

    `kernel`, `C`, `standardise` and `hyperplanes` are tuned by cross-validation when they are None.

    Args:
        positives: Vectors, Pillow images, paths of image files or directories, or ids in `index`.
        negatives: The same kinds. Optional if `index` or `sampled` is passed.
        learner: One of `LEARNERS`. By default it is the Gaussian process of concepts if there is a sample,
            and the SVM if there is none or if `kernel`, `C` or `standardise` is set.
        index: Supplies the vectors of ids, the sample, the metric and the describer.
        sampled: Random rows, used as weak negatives. By default they are drawn from `index` if there are
            fewer than `negatives_wanted` negatives. Pass `[]` for none.
        row_count: The size of the collection that `sampled` is from. The default is that of `index`.
        metric: The kernel's distance. The default is that of the index or the describer, or L2.
        describer: The name of the describer for images.
        kernel: A `Kernel`, or the name of a kernel whose gamma is tuned.
        C: The penalty on slack.
        standardise: Whether to scale each feature to mean 0 and standard deviation 1.
        hyperplanes: The number of hyperplanes, or the numbers to select from.
        seed: Fixes the sample and the folds. None draws a random seed.

    Returns:
        The trained model. With a sample, its zero is calibrated for the best expected F1.

    Raises:
        InputError: An argument is invalid, or a class has no examples.
        NotFoundError: An example is neither an id in `index` nor an image.
        LimitError: There are too many examples or hyperplanes.
    """
    validate_seed(seed)
    if index is not None:
        if describer and index.describer and describer != index.describer:
            raise InputError(f"the index holds {index.describer!r} descriptors; leave describer out")
        describer = describer or index.describer
        metric = metric or index.metric
    feature_names = (None if index is None else index.vector_columns) or get_column_names(positives)
    positives, negatives, sampled = (
        align_columns(rows, feature_names) for rows in (positives, negatives, sampled)
    )
    positive_vectors, describer = resolve_examples(
        positives, "positives", index, describer, None if index is None else index.width
    )
    if len(positive_vectors) == 0:
        raise InputError("there are no positives; pass at least one example of the class")
    negative_vectors, describer = resolve_examples(
        negatives, "negatives", index, describer, positive_vectors.shape[1]
    )
    if (
        sampled is None
        and index is not None
        and len(negative_vectors) < negatives_wanted(len(positive_vectors))
    ):
        sampled = index.sample(SAMPLE_SIZE, seed=seed).vectors
    sampled_vectors = _exclude_labelled(
        validate_vectors([] if sampled is None else sampled, positive_vectors.shape[1], np.float64),
        positive_vectors,
        negative_vectors,
    )
    if len(negative_vectors) + len(sampled_vectors) == 0:
        raise InputError("there are no negatives; pass some, or a collection with other rows to sample")
    if metric is None and describer is not None:
        from topclass.describe import DESCRIBERS, get_describer

        metric = get_describer(describer).metric if describer in DESCRIBERS else None
    labelled_vectors = np.concatenate([positive_vectors, negative_vectors])
    is_positive = np.arange(len(labelled_vectors)) < len(positive_vectors)
    reference = None
    if len(sampled_vectors):
        if row_count is None:
            row_count = _ROWS_PER_SAMPLED_ROW * len(sampled_vectors) if index is None else len(index)
        row_count = validate_count("row_count", row_count, sys.maxsize)
        reference = _train_calibrated_model(labelled_vectors, is_positive, sampled_vectors, metric, row_count)
        has_svm_settings = any(
            setting is not None for setting in (learner, kernel, C, standardise, hyperplanes)
        )
        if (
            not has_svm_settings
            and len(is_positive) <= MAX_LABELS
            and not _needs_scaling(sampled_vectors, metric)
        ):
            return reference.replace(describer=describer, feature_names=feature_names)
    weak_negatives = sampled_vectors[: negatives_wanted(len(positive_vectors))]
    roles = np.repeat(
        [POSITIVE, NEGATIVE, SAMPLED], [len(positive_vectors), len(negative_vectors), len(weak_negatives)]
    )
    examples = Examples(np.concatenate([labelled_vectors, weak_negatives]), roles)
    learner = "svm" if learner is None else learner
    model = train_model(examples, learner, metric, kernel, C, standardise, hyperplanes, seed).model
    if reference is not None:
        model = transfer_zero(model, reference, sampled_vectors, positive_vectors)
    return model.replace(describer=describer, feature_names=feature_names)


def _train_calibrated_model(
    vectors: np.ndarray, is_positive: np.ndarray, sample: np.ndarray, metric: Any, row_count: int
) -> Model:
    """Return the Gaussian process of the examples, with its zero at the best expected F1."""
    distance = Distance.parse(metric or "l2")
    distance.validate_values(np.concatenate([vectors, sample]))
    indices = select_training_labels(is_positive)
    process = GaussianProcess(create_prior(distance, sample), sample, vectors[indices], is_positive[indices])
    ranking = Ranking.from_sample(process.model.score_rows(sample), row_count)
    return calibrate_model(process, ranking, int(is_positive.sum())).create_decision_model()


def _needs_scaling(sample: np.ndarray, metric: Any) -> bool:
    from topclass.learning.model_selection import needs_standardisation

    return needs_standardisation(sample, Distance.parse(metric or "l2"))


def train_model(
    examples: Examples,
    learner: str,
    metric: str | dict[str, Any] | Distance | None,
    kernel: Kernel | str | None,
    C: float | None,
    standardise: bool | None,
    hyperplanes: int | Iterable[int] | None,
    seed: int | None,
    flat: bool = True,
) -> TrainingResult:
    """Validate the hyperparameters and train. `train` and the estimators share this function."""
    from topclass.learning.model_selection import select_model

    validate_learner(learner)
    if C is not None and not 1e-12 <= validate_number("C", C) <= 1e12:
        raise InputError(
            f"C is {C}; pass a number from 1e-12 to 1e12, or None to select it by cross-validation"
        )
    if learner != "multi-hyperplane" and hyperplanes is not None:
        raise InputError(f'the {learner} learner has one hyperplane; pass learner="multi-hyperplane"')
    if (seed := validate_seed(seed)) is None:
        seed = secrets.randbits(64)
    return select_model(
        examples,
        _create_solver_factory(learner, seed, flat),
        metric=Distance.parse(metric or "l2"),
        kernel=kernel,
        penalty=C,
        standardise=standardise,
        hyperplanes=_validate_hyperplane_counts(hyperplanes) if learner == "multi-hyperplane" else [1],
        seed=seed,
    )


def validate_learner(learner: object) -> None:
    """Raise InputError unless `learner` is one of `LEARNERS`."""
    if not isinstance(learner, str) or learner not in LEARNERS:
        raise InputError(f"there is no learner {learner!r:.80}; choose from {', '.join(LEARNERS)}")


def _validate_hyperplane_counts(hyperplanes: int | Iterable[int] | None) -> list[int]:
    hyperplanes = _DEFAULT_HYPERPLANE_COUNTS if hyperplanes is None else hyperplanes
    counts = list(hyperplanes) if isinstance(hyperplanes, Iterable) else [hyperplanes]
    return sorted({validate_count("hyperplanes", count, limits.MAX_HYPERPLANES) for count in counts or [0]})


def _create_solver_factory(learner: str, seed: int, flat: bool) -> Callable[[int], Solver]:
    if learner == "adatron":
        from topclass.learning.adatron import solve_adatron

        return lambda _: solve_adatron
    if learner == "multi-hyperplane":
        from topclass.learning.hyperplanes import solve_hyperplanes

        return lambda count: partial(solve_hyperplanes, count=count, flat=flat, seed=seed)
    from topclass.learning.svm import solve_svm

    return lambda _: solve_svm


def _exclude_labelled(sampled: np.ndarray, *labelled: np.ndarray) -> np.ndarray:
    """Return the rows of `sampled` that do not equal a labelled example in float32."""
    labelled_rows = {row.tobytes() for rows in labelled for row in rows.astype(np.float32)}
    return sampled[[row.tobytes() not in labelled_rows for row in sampled.astype(np.float32)]]
