"""Wraps the three learners as binary scikit-learn classifiers. The greater label is the positive class."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from topclass.errors import InputError
from topclass.learning.examples import NEGATIVE, POSITIVE, Examples
from topclass.learning.margins import (
    ErrorBound,
    compute_error_bound,
    compute_hard_margin,
    compute_soft_margin,
)
from topclass.learning.training import train_model
from topclass.models.distances import Distance
from topclass.models.kernels import Kernel


class _BinaryClassifier(ClassifierMixin, BaseEstimator):
    """The shared estimator. Parameters are those of `topclass.train`; None selects by cross-validation.

    Attributes:
        model_: The trained `Model`.
        kernel_, C_, n_hyperplanes_: The selected hyperparameters.
        margin_, hard_margin_: The soft and the hard margin.
        radius_: The largest norm of an example in feature space.
        cv_scores_: The held-out average precision of each evaluated set of hyperparameters.
    """

    _learner: ClassVar[str]

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        C: float | None = None,
        *,
        metric: str | dict[str, Any] | Distance = "l2",
        standardise: bool | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.metric = metric
        self.standardise = standardise
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on the (examples, width) matrix `X` and the labels `y`, and return the estimator.

        Raises:
            InputError: `y` does not have exactly two classes, or a parameter is invalid.
        """
        vectors, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        classes = np.unique(labels)
        if len(classes) != 2:
            raise InputError(
                f"Only binary classification is supported. y has {len(classes)} class(es); "
                "pass two classes, or wrap the learner in OneVsRestClassifier"
            )
        seed = self.random_state
        result = train_model(
            Examples(vectors, np.where(labels == classes[1], POSITIVE, NEGATIVE)),
            self._learner,
            metric=self.metric,
            kernel=self.kernel,
            C=self.C,
            standardise=self.standardise,
            hyperplanes=getattr(self, "hyperplanes", None),
            seed=seed if isinstance(seed, int) else check_random_state(seed).randint(2**31),
            flat=getattr(self, "flat", True),
        )
        problem = result.problem
        self.classes_ = classes
        self.model_ = result.model
        self.kernel_ = result.model.kernel
        self.C_ = result.settings.penalty
        self.cv_scores_ = result.cv_scores
        self.n_hyperplanes_ = len(result.model.bias)
        self.n_examples_ = len(vectors)
        self.margin_ = compute_soft_margin(problem, result.solution)
        self.hard_margin_ = compute_hard_margin(problem, result.solution)
        squared_norms = (problem.centred_gram if self.kernel_.name == "power" else problem.gram).diagonal()
        self.radius_ = float(np.sqrt(max(squared_norms.max(), 0.0)))
        return self

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """Return f for each row of `X`. A positive value predicts the greater label."""
        check_is_fitted(self)
        return self.model_.decision_function(validate_data(self, X, reset=False))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the predicted label for each row of `X`."""
        is_positive = self.decision_function(X) > 0
        return self.classes_[is_positive.astype(int)]

    def error_bound(self, delta: float = 0.05) -> ErrorBound:
        """Evaluate the bound (5) of Kosinov et al. at the hard margin.

        Args:
            delta: The probability that the bound fails.

        Returns:
            The bound on the true error, with its unmet conditions.

        Raises:
            InputError: `delta` is not strictly between 0 and 1.
        """
        check_is_fitted(self)
        bound = compute_error_bound(self.n_examples_, self.hard_margin_, self.radius_, delta)
        if self.n_hyperplanes_ > 1 and not getattr(self, "flat", True):
            return ErrorBound(bound.error, (*bound.unmet, "the flatness constraint"))
        return bound

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class TunedSVC(_BinaryClassifier):
    """An SVM, trained by scikit-learn's LIBSVM."""

    _learner = "svm"


class KernelAdatron(_BinaryClassifier):
    """A kernel adatron with a bias and a soft margin, which solves the same problem as the SVM."""

    _learner = "adatron"


class MultiHyperplaneClassifier(_BinaryClassifier):
    """A classifier whose score is the minimum over several hyperplanes of equal norm.

    Args:
        hyperplanes: The number of hyperplanes, or the numbers to select from.
        flat: Whether to enforce the flatness constraint (4) of Kosinov et al.
    """

    _learner = "multi-hyperplane"

    def __init__(
        self,
        kernel: Kernel | str | None = None,
        C: float | None = None,
        *,
        hyperplanes: int | Iterable[int] | None = None,
        flat: bool = True,
        metric: str | dict[str, Any] | Distance = "l2",
        standardise: bool | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        super().__init__(kernel, C, metric=metric, standardise=standardise, random_state=random_state)
        self.hyperplanes = hyperplanes
        self.flat = flat
