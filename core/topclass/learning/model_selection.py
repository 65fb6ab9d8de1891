"""Selects the scaling, gamma, the penalty and the number of hyperplanes by cross-validation.

With ten positives, cross-validation scores are mostly noise. The search therefore starts from robust
defaults, varies one hyperparameter at a time, and accepts a change only if held-out average precision
rises by a minimum gain.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from topclass.errors import InputError
from topclass.learning.examples import POSITIVE, SAMPLED, Examples
from topclass.learning.kernel_family import KernelFamily
from topclass.learning.problem import Problem, Solution, Solver
from topclass.learning.svm import solve_svm
from topclass.models.distances import Distance
from topclass.models.kernels import Kernel
from topclass.models.model import Model

_MIN_GAIN = 0.1  # in average precision; divided by sqrt(positive count), like its standard error
_COARSE_TOLERANCE = 0.02  # sufficient to compare hyperparameters, and twice as fast
_MAX_SEARCH_EXAMPLES = 2_000
_MAX_SEARCH_EXAMPLES_WITH_SAMPLE = 400  # interactive use needs low latency, and sampled labels are noisy
_VALIDATION_WEIGHT_FACTOR = 10.0  # a sampled row's validation weight, as a multiple of its training weight
_SCREENING_GAIN_FACTOR = 0.25  # of the minimum gain; the largest hyperplane count must reach it
_MODERATE_SCALE_RATIO = 10.0  # above this ratio of feature deviations, standardisation is evaluated
_EXTREME_SCALE_RATIO = 300.0  # above this one, it is the default


@dataclass(frozen=True)
class Hyperparameters:
    standardised: bool = False
    gamma_factor: float = 1.0
    penalty: float = 10.0
    hyperplanes: int = 1


@dataclass(frozen=True)
class TrainingResult:
    """A trained model, with its hyperparameters and the optimisation problem that it solves."""

    model: Model
    settings: Hyperparameters
    problem: Problem
    solution: Solution
    cv_scores: dict[Hyperparameters, float]  # held-out average precision


def compute_average_precision(scores: np.ndarray, relevant: np.ndarray, weights: np.ndarray) -> float:
    """Return scikit-learn's average precision, 20 times faster. Relevant rows must have weight 1."""
    order = np.argsort(-scores)
    relevant_keys = np.sort(-scores[relevant])
    cumulative_weights = np.cumsum(weights[order])[
        np.searchsorted(-scores[order], relevant_keys, "right") - 1
    ]
    return float(np.mean(np.searchsorted(relevant_keys, relevant_keys, "right") / cumulative_weights))


class _CoordinateSearch:
    """Cross-validates hyperparameters on fixed folds, and caches the scores."""

    def __init__(self, examples: Examples, kernel: Kernel | str | None, metric: Distance, seed: int) -> None:
        self.examples = examples
        self.folds = examples.create_folds(5 if len(examples.roles) <= 200 else 3, seed)
        self.deviations = _compute_deviations(examples.vectors)
        self.families = {
            standardised: KernelFamily(
                kernel, metric, examples.vectors, 1 / self.deviations if standardised else None
            )
            for standardised in (False, True)
        }
        overlap = examples.measure_overlap(metric)
        self.weights = examples.compute_weights(overlap)
        # A high-scoring sampled row may be a positive, so it has a low weight in validation.
        self.validation_weights = np.minimum(1.0, _VALIDATION_WEIGHT_FACTOR * self.weights)
        # Held-out positives from one dense cluster say little about the rest of their class.
        self.min_gain = _MIN_GAIN * (1 if overlap else 3) / np.sqrt((examples.signs > 0).sum())
        self.cv_scores: dict[Hyperparameters, float] = {}

    def build_problem(self, settings: Hyperparameters) -> Problem:
        gram = self.families[settings.standardised].compute_gram(settings.gamma_factor)
        return Problem(gram, self.examples.signs, self.weights * settings.penalty)

    def cross_validate(self, settings: Hyperparameters, solver: Solver) -> float:
        """Return the average precision of the pooled held-out scores."""
        if settings not in self.cv_scores:
            problem = self.build_problem(settings)
            scores = np.empty(len(problem.signs))
            for held_out in self.folds:
                training_rows = problem.gram[~held_out]
                fold_problem = Problem(
                    training_rows.compress(~held_out, axis=1),
                    problem.signs[~held_out],
                    problem.costs[~held_out],
                )
                scores[held_out] = solver(fold_problem).compute_scores(training_rows)[held_out]
            self.cv_scores[settings] = compute_average_precision(
                scores, problem.signs > 0, self.validation_weights
            )
        return self.cv_scores[settings]

    def select_best(
        self,
        incumbent: Hyperparameters,
        candidates: list[Hyperparameters],
        get_solver: Callable[[int], Solver],
        gain_factor: float = 1.0,
    ) -> Hyperparameters:
        """Return the best candidate if it beats `incumbent` by `gain_factor * min_gain`, else `incumbent`."""
        if not candidates or not self.folds:
            return incumbent
        threshold = (
            self.cross_validate(incumbent, get_solver(incumbent.hyperplanes)) + gain_factor * self.min_gain
        )
        if threshold >= 1:
            return incumbent
        best_candidate = max(
            candidates,
            key=lambda candidate: self.cross_validate(candidate, get_solver(candidate.hyperplanes)),
        )
        return best_candidate if self.cv_scores[best_candidate] > threshold else incumbent


def select_model(
    examples: Examples,
    get_solver: Callable[[int], Solver],
    *,
    metric: Distance,
    kernel: Kernel | str | None,
    penalty: float | None,
    standardise: bool | None,
    hyperplanes: Sequence[int],
    seed: int,
) -> TrainingResult:
    """Select the hyperparameters that are None, then train on all examples.

    `get_solver` maps a number of hyperplanes to a solver. Scaling, gamma and penalty are always selected
    with the SVM solver, so every learner gets the same kernel and penalty.

    Raises:
        InputError: The metric, the kernel or `standardise` does not suit the examples.
    """
    metric = (kernel.distance if isinstance(kernel, Kernel) else None) or metric
    metric.validate_values(examples.vectors)
    if standardise and metric.decoder:
        raise InputError("MPEG-7 codes cannot be standardised; set the distance's weights instead")
    has_sample = (examples.roles == SAMPLED).any()
    max_examples = _MAX_SEARCH_EXAMPLES_WITH_SAMPLE if has_sample else _MAX_SEARCH_EXAMPLES
    search = _CoordinateSearch(examples.subsample_rows(max_examples, seed), kernel, metric, seed)

    def get_coarse_solver(_: int) -> Solver:
        return partial(solve_svm, tolerance=_COARSE_TOLERANCE)

    selected = Hyperparameters(standardised=bool(standardise), penalty=penalty or Hyperparameters.penalty)
    if standardise is None and not isinstance(kernel, Kernel) and _can_standardise(metric):
        scale_ratio = _compute_scale_ratio(search.examples.vectors, search.deviations)
        standardised = replace(selected, standardised=True)
        if scale_ratio > _EXTREME_SCALE_RATIO:
            selected = search.select_best(standardised, [selected], get_coarse_solver)
        elif scale_ratio > _MODERATE_SCALE_RATIO:  # standardising departs from the index's metric
            selected = search.select_best(selected, [standardised], get_coarse_solver, gain_factor=2)
    if search.families[False].is_tunable:
        selected = search.select_best(
            selected, [replace(selected, gamma_factor=value) for value in (1 / 3, 3.0)], get_coarse_solver
        )
        if selected.gamma_factor != 1:
            selected = search.select_best(
                selected, [replace(selected, gamma_factor=selected.gamma_factor**2)], get_coarse_solver
            )
    if penalty is None:
        selected = search.select_best(
            selected, [replace(selected, penalty=value) for value in (1.0, 100.0)], get_coarse_solver
        )
    baseline, *alternatives = (replace(selected, hyperplanes=count) for count in hyperplanes)
    # With a sample, more hyperplanes rarely help and are costly, so screen with the largest count.
    if (
        has_sample
        and search.select_best(baseline, alternatives[-1:], get_solver, gain_factor=_SCREENING_GAIN_FACTOR)
        is baseline
    ):
        alternatives = []
    selected = search.select_best(baseline, alternatives, get_solver)

    full_search = search if search.examples is examples else _CoordinateSearch(examples, kernel, metric, seed)
    family = full_search.families[selected.standardised]
    problem = full_search.build_problem(selected)
    solution = get_solver(selected.hyperplanes)(problem)
    is_support = solution.coefficients.any(axis=0)
    if not is_support.any():
        raise InputError("the kernel does not separate these examples; choose another, such as rbf")
    model = Model(
        family.get_kernel(selected.gamma_factor),
        family.vectors[is_support],
        solution.coefficients[:, is_support],
        solution.bias - _compute_bias_correction(solution.compute_scores(problem.gram), examples.roles),
        shift=family.shift,
        scale=family.scale,
    )
    return TrainingResult(model, selected, problem, solution, search.cv_scores)


def _compute_bias_correction(scores: np.ndarray, roles: np.ndarray) -> float:
    """Return the amount to subtract from the bias, which does not change the ranking.

    Weak negatives can leave most of a collection above zero. The correction puts the decision threshold at
    or above the midpoint of the median sampled score and the median positive score.
    """
    if not (roles == SAMPLED).any():
        return 0.0
    return max(0.0, float(np.median(scores[roles == SAMPLED]) + np.median(scores[roles == POSITIVE])) / 2)


def needs_standardisation(vectors: np.ndarray, metric: Distance) -> bool:
    """Return whether the features of `vectors` differ enough in scale to be standardised by default."""
    return (
        _can_standardise(metric)
        and _compute_scale_ratio(vectors, _compute_deviations(vectors)) > _EXTREME_SCALE_RATIO
    )


def _can_standardise(metric: Distance) -> bool:
    """Return whether `metric` is plain L1 or L2. Weighted and composite distances set their own scales."""
    return metric.to_json() in ("l2", "l1")


def _compute_scale_ratio(vectors: np.ndarray, deviations: np.ndarray) -> float:
    """Return the ratio of the largest feature deviation to the smallest.

    Features with a zero interquartile range, such as rare histogram bins, are excluded from the minimum:
    their deviation does not reflect their unit.
    """
    lower_quartile, upper_quartile = np.quantile(vectors[:: max(1, len(vectors) // 32)], (0.25, 0.75), axis=0)
    return float(deviations.max() / deviations[lower_quartile < upper_quartile].min(initial=np.inf))


def _compute_deviations(vectors: np.ndarray) -> np.ndarray:
    """Return each feature's standard deviation. A constant feature gets the largest, to suppress noise."""
    deviations = vectors.std(axis=0)
    is_variable = deviations > 1e-9 * np.abs(vectors).max(axis=0)
    return np.where(is_variable, deviations, deviations[is_variable].max(initial=0.0) or 1.0)
