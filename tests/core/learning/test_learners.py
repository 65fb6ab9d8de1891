import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from topclass import InputError, Kernel
from topclass.learning import KernelAdatron, MultiHyperplaneClassifier, TunedSVC, annealing
from topclass.learning.examples import NEGATIVE, POSITIVE, SAMPLED, Examples
from topclass.learning.margins import compute_error_bound
from topclass.learning.model_selection import compute_average_precision
from topclass.learning.training import train_model

DIGITS, LABELS = load_digits(return_X_y=True)
DIGITS = DIGITS / 16
TARGETS = np.arange(80) < 10
KERNELS = [
    Kernel("rbf", 0.05),
    Kernel("laplacian", 0.03),
    Kernel("linear"),
    Kernel("power"),
    Kernel("polynomial", 0.1),
]


def select_examples(digit):
    return np.r_[DIGITS[digit == LABELS][:10], DIGITS[digit != LABELS][:70]]


@pytest.mark.parametrize("learner", [TunedSVC, KernelAdatron, MultiHyperplaneClassifier])
def test_estimator_passes_sklearn_checks(learner):
    results = check_estimator(learner(), on_fail=None, on_skip=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("learner", [TunedSVC, KernelAdatron])
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
@pytest.mark.parametrize("penalty", [1, 1000])
def test_svm_and_adatron_match_svc_scores(learner, kernel, penalty):
    examples = select_examples(8)
    svc = SVC(kernel=kernel, C=penalty, tol=1e-8).fit(examples, TARGETS)
    scores = learner(kernel, penalty).fit(examples, TARGETS).decision_function(DIGITS[-99:])
    assert scores == pytest.approx(svc.decision_function(DIGITS[-99:]), abs=5e-3)


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
@pytest.mark.parametrize("count", [2, 5])
def test_multi_hyperplane_meets_constraints_and_widens_margin(kernel, count):
    examples = select_examples(8)
    signs = np.where(TARGETS, 1, -1)
    trained = MultiHyperplaneClassifier(kernel, 1e4, hyperplanes=count).fit(examples, TARGETS)
    model = trained.model_
    values = model.coefficients @ kernel(model.support_vectors, examples) + model.bias[:, None]
    gram = kernel(model.support_vectors, model.support_vectors)
    norms = np.sqrt(np.diag(model.coefficients @ gram @ model.coefficients.T))

    assert len(norms) == trained.n_hyperplanes_ == count
    assert trained.decision_function(examples) == pytest.approx(values.min(axis=0))
    assert (signs * values.min(axis=0)).min() == pytest.approx(1)
    assert norms == pytest.approx(norms[0])
    assert signs @ values.min(axis=0) <= signs @ values.mean(axis=0)
    assert trained.margin_ == pytest.approx(1 / norms[0]) == trained.hard_margin_
    assert trained.margin_ > 1.002 * TunedSVC(kernel, 1e4).fit(examples, TARGETS).margin_


@pytest.mark.parametrize("seed", range(12))
def test_multi_hyperplane_margin_is_at_least_svm_margin(seed):
    rng = np.random.default_rng(seed)
    examples = rng.normal(size=(80, 1 + seed)).round(seed % 2) + TARGETS[:, None] * (seed % 3)
    single, triple = (
        MultiHyperplaneClassifier(KERNELS[seed % 5], 10.0 ** (seed % 4), hyperplanes=n).fit(examples, TARGETS)
        for n in (1, 3)
    )
    assert triple.margin_ >= single.margin_ > 0
    assert triple.hard_margin_ >= single.hard_margin_


@pytest.mark.parametrize("seed", range(8))
def test_unconstrained_hyperplanes_reach_optimal_margin_on_wedge(seed):
    # The positives fill x, y >= 1 and the negatives lie along x = -1 and y = -1, so the axes are best.
    coordinates = np.arange(1.0, 6)
    examples = np.r_[
        np.c_[coordinates, coordinates**0],
        np.c_[coordinates**0, coordinates],
        np.c_[coordinates, -(coordinates**0)],
        np.c_[-(coordinates**0), coordinates],
    ]
    trained = MultiHyperplaneClassifier("linear", 1e4, hyperplanes=2, flat=False, random_state=seed)
    assert trained.fit(examples, np.arange(20) < 10).hard_margin_ == pytest.approx(1, abs=0.02)
    assert "the flatness constraint" in trained.error_bound().unmet


def test_cross_validation_selects_more_hyperplanes_only_for_nonlinear_class():
    points = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    learner = MultiHyperplaneClassifier("linear", 100, flat=False)
    assert learner.fit(points, points[:, 0] > 0.5).n_hyperplanes_ == 1
    assert learner.fit(points, np.abs(points[:, 0]) < 0.3).n_hyperplanes_ > 1
    assert learner.score(points, np.abs(points[:, 0]) < 0.3) > 0.95


@pytest.mark.parametrize(("flat", "expected_counts"), [(True, {1, 6}), (False, {1, 2, 4, 6})])
def test_intermediate_hyperplane_counts_are_skipped_with_sample_unless_largest_gains(flat, expected_counts):
    points = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    is_positive = points[:, 0] + 0.5 * np.sin(40 * points[:, 1]) > 0.5 if flat else np.abs(points[:, 0]) < 0.3
    examples = Examples(points, np.where(is_positive, POSITIVE, np.resize([NEGATIVE, SAMPLED], 300)))
    trained = train_model(examples, "multi-hyperplane", None, "linear", 100, False, None, 0, flat)
    assert {settings.hyperplanes for settings in trained.cv_scores} == expected_counts
    assert (len(trained.model.bias) == 1) == flat


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 4, 8), (5, 7, 33)])
def test_multiply_transposed_matches_numpy(shape):
    left, right = (np.random.default_rng(count).normal(size=(count, shape[2])) for count in shape[:2])
    assert annealing._multiply_transposed(left, right) == pytest.approx(left @ right.T)


def test_objective_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    signs = np.resize([1.0, -1.0, -1.0], 12)
    points = rng.normal(size=(12, 4))
    (costs, multipliers, error) = rng.random((3, 12))
    stage = annealing._Stage(
        points, points.T.copy(), signs, 9 * costs, multipliers, -signs, 0.5, error, 0.3, 2.0, 0.7
    )
    variables = rng.normal(size=3 * 4 + 3 + 1)
    numeric = approx_fprime(variables, lambda point: annealing._evaluate_objective(point, stage)[0])
    assert annealing._evaluate_objective(variables, stage)[1] == pytest.approx(numeric, abs=1e-4)


def test_error_bound_matches_equation_5_and_validates_arguments():
    bound = compute_error_bound(2**20, margin=1.0, radius=2.0, delta=0.25)
    assert bound.error == pytest.approx(2 / 2**20 * (256 * (17 + np.log2(np.e)) * 29 + 4))
    assert bound.holds
    assert compute_error_bound(80, 0.0, 1.0).unmet == ("the margin is positive",)
    with pytest.raises(InputError, match="delta"):
        compute_error_bound(80, 1.0, 1.0, delta=2)


def test_error_bound_reports_unmet_condition_for_eighty_examples():
    trained = MultiHyperplaneClassifier().fit(select_examples(3), TARGETS)
    assert trained.radius_ == 1
    assert "64 R^2 / margin^2 < l" in trained.error_bound().unmet


def test_average_precision_matches_sklearn_with_ties_and_weights():
    scores = np.random.default_rng(0).integers(0, 9, 80).astype(float)
    relevant = TARGETS
    weights = np.where(np.arange(80) < 40, 1, 0.1)
    expected = average_precision_score(relevant, scores, sample_weight=weights)
    assert compute_average_precision(scores, relevant, weights) == pytest.approx(expected)
