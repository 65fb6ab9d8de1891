import msgspec
import numpy as np
import pandas
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn import linear_model, preprocessing, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA, KernelPCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from topclass import Model, ModelError, train
from topclass.learning import MultiHyperplaneClassifier, TunedSVC

RNG = np.random.default_rng(0)
FOUR_CLASS_LABELS = np.arange(80) % 4
X = (RNG.normal(size=(80, 5)) + np.eye(4, 5)[FOUR_CLASS_LABELS] * 2) * [1, 2, 0.5, 1, 3] + 1
BINARY_LABELS = FOUR_CLASS_LABELS == 1
PROBES = RNG.normal(size=(30, 5)) * 3


def assert_scores_match(estimator, expected, label=None):
    model = Model.from_sklearn(estimator, label)
    for payload in (model.to_json(), msgspec.msgpack.decode(model.packed)):
        assert Model.from_json(payload).decision_function(PROBES) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "estimator",
    [
        svm.SVC(),
        svm.SVC(gamma="auto", class_weight="balanced"),
        svm.SVC(kernel="linear"),
        svm.SVC(kernel="poly", degree=2, coef0=1),
        svm.SVC(kernel="sigmoid", gamma=0.01, coef0=-1),
        svm.NuSVC(nu=0.2),
        svm.OneClassSVM(),
        svm.LinearSVC(),
        svm.LinearSVC(fit_intercept=False),
        linear_model.LogisticRegression(),
        linear_model.RidgeClassifier(),
        linear_model.SGDClassifier(random_state=0),
        linear_model.SGDOneClassSVM(random_state=0),
        LinearDiscriminantAnalysis(),
        GridSearchCV(make_pipeline(preprocessing.StandardScaler(), svm.SVC()), {"svc__C": [1, 9]}, cv=2),
        OneVsRestClassifier(svm.SVC()),
        TunedSVC(standardise=True),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_converted_scores_match_decision_function(estimator):
    assert_scores_match(estimator.fit(X, BINARY_LABELS), estimator.decision_function(PROBES))


@pytest.mark.parametrize("estimator", [svm.SVR(), svm.NuSVR(), linear_model.Ridge()], ids=repr)
def test_converted_regressor_scores_match_predictions(estimator):
    assert_scores_match(estimator.fit(X, FOUR_CLASS_LABELS), estimator.predict(PROBES))


def test_sparse_float32_frozen_and_data_frame_models_convert():
    fitted = svm.SVC().fit(sparse.csr_matrix(np.where(X > 1, X, 0)), BINARY_LABELS)
    assert_scores_match(fitted, fitted.decision_function(PROBES))
    assert_scores_match(FrozenEstimator(fitted), fitted.decision_function(PROBES))
    fitted = linear_model.LogisticRegression().fit(X.astype(np.float32), BINARY_LABELS).sparsify()
    assert_scores_match(fitted, fitted.decision_function(PROBES))
    fitted = linear_model.RidgeClassifier().fit(pandas.DataFrame(X, columns=list("abcde")), BINARY_LABELS)
    assert_scores_match(fitted, fitted.decision_function(pandas.DataFrame(PROBES, columns=list("abcde"))))


@pytest.mark.parametrize(
    "estimator", [svm.SVC(), svm.LinearSVC(), TunedSVC(), OneVsRestClassifier(svm.SVC())]
)
def test_label_selects_which_binary_class_scores_high(estimator):
    scores = estimator.fit(X, np.where(BINARY_LABELS, "cat", "other")).decision_function(PROBES)
    assert_scores_match(estimator, scores, "other")
    assert_scores_match(estimator, -scores, "cat")


@pytest.mark.parametrize("estimator", [linear_model.LogisticRegression(), OneVsRestClassifier(svm.SVC())])
def test_label_selects_column_of_multi_class_estimator(estimator):
    assert_scores_match(
        estimator.fit(X, FOUR_CLASS_LABELS * 10), estimator.decision_function(PROBES)[:, 2], 20
    )


def test_multi_class_svc_converts_to_one_vs_one_classifiers():
    svc = svm.SVC(decision_function_shape="ovo").fit(X, FOUR_CLASS_LABELS)
    pairwise_scores = svc.decision_function(PROBES)
    for column, (low, high) in enumerate(zip(*np.triu_indices(4, 1), strict=True)):
        assert_scores_match(svc, pairwise_scores[:, column], (low, high))
    assert_scores_match(
        svc, np.min([-pairwise_scores[:, 1], -pairwise_scores[:, 3], pairwise_scores[:, 5]], axis=0), (2, ...)
    )


@pytest.mark.parametrize(
    "steps",
    [
        [preprocessing.StandardScaler()],
        [preprocessing.StandardScaler(with_mean=False)],
        [preprocessing.StandardScaler(with_std=False)],
        [preprocessing.MinMaxScaler((-2, 3))],
        [preprocessing.MaxAbsScaler()],
        [preprocessing.RobustScaler(with_centering=False)],
        [preprocessing.RobustScaler(), "passthrough", preprocessing.MinMaxScaler()],
        [make_pipeline(preprocessing.MinMaxScaler(), preprocessing.StandardScaler())],
        [PCA(3, whiten=True)],
        [TruncatedSVD(3), preprocessing.Normalizer("max")],
        [preprocessing.Normalizer(), PCA(3), preprocessing.StandardScaler()],
        [preprocessing.StandardScaler(), PCA(4), preprocessing.Normalizer("l1")],
    ],
    ids=repr,
)
@pytest.mark.parametrize(
    "final_step", [svm.SVC(kernel="poly"), svm.LinearSVC(), TunedSVC(standardise=True)], ids=repr
)
def test_pipeline_scores_match_decision_function(steps, final_step):
    pipeline = clone(make_pipeline(*steps, final_step)).fit(X, BINARY_LABELS)
    assert_scores_match(pipeline, pipeline.decision_function(PROBES))


@pytest.mark.parametrize("method", ["sigmoid", "temperature"])
@pytest.mark.parametrize("estimator", [svm.SVC(), make_pipeline(PCA(3), linear_model.LogisticRegression())])
def test_calibrated_scores_are_log_odds(estimator, method):
    calibrated = CalibratedClassifierCV(estimator, method=method, ensemble=False).fit(X, BINARY_LABELS)
    for column, label in enumerate([False, True]):
        scores = Model.from_sklearn(calibrated, label).decision_function(PROBES)
        assert expit(scores) == pytest.approx(calibrated.predict_proba(PROBES)[:, column], abs=1e-6)


@pytest.mark.parametrize(
    "classifier",
    [
        TunedThresholdClassifierCV(svm.SVC(), cv=2),
        TunedThresholdClassifierCV(linear_model.LogisticRegression(), scoring="f1", cv=2),
        FixedThresholdClassifier(linear_model.LogisticRegression(), threshold=0.9, pos_label=False),
        FixedThresholdClassifier(svm.LinearSVC(), threshold=0.5, pos_label=False),
        FixedThresholdClassifier(CalibratedClassifierCV(svm.SVC(), ensemble=False), threshold=0.1),
        FixedThresholdClassifier(linear_model.LogisticRegression()),
    ],
    ids=range(6),
)
def test_threshold_tuned_scores_are_positive_where_class_is_predicted(classifier):
    predictions = classifier.fit(X, BINARY_LABELS).predict(X)
    for label in (False, True):
        assert np.array_equal(
            Model.from_sklearn(classifier, label).decision_function(X) > 0, predictions == label
        )


def test_multinomial_class_has_boundary_only_against_other_classes():
    fitted = linear_model.LogisticRegression().fit(X, FOUR_CLASS_LABELS)
    for convert in (
        lambda label: Model.from_sklearn(fitted, label),
        lambda label: Model.from_weights(fitted.coef_, fitted.intercept_, label=label),
    ):
        assert not Model.from_json(convert(3).to_json()).has_boundary
        assert np.array_equal(convert((3, ...)).decision_function(X) > 0, fitted.predict(X) == 3)


@pytest.mark.parametrize(
    "steps",
    [
        [svm.LinearSVC()],
        ["passthrough", preprocessing.StandardScaler(), preprocessing.Normalizer(), svm.SVC()],
        [preprocessing.StandardScaler(), PCA(3).set_output(transform="pandas"), svm.SVC()],
    ],
    ids=range(3),
)
def test_model_fitted_on_data_frame_is_aligned_by_name(steps):
    frame = pandas.DataFrame(X, columns=list("abcde"))
    pipeline = make_pipeline(*steps).fit(frame, BINARY_LABELS)
    payload = Model.from_sklearn(pipeline).to_json()
    model = Model.from_json(payload)
    shuffled = frame[list("cdeba")]
    expected = pytest.approx(pipeline.decision_function(frame))
    assert payload["version"] == 2
    assert model.decision_function(shuffled) == expected
    assert model.align_features(list("CDEBA")).decision_function(shuffled.to_numpy()) == expected
    with pytest.raises(ModelError, match="missing: 'z'; unexpected: 'e'"):
        model.align_features(list("abcdz"))


class TanhSVC(svm.SVC):
    def decision_function(self, vectors):
        return np.tanh(super().decision_function(vectors))


@pytest.mark.parametrize(
    ("estimator", "targets", "label", "reason"),
    [
        (svm.SVC(), FOUR_CLASS_LABELS, None, "does not say which"),
        (svm.SVC(), FOUR_CLASS_LABELS, 2, "votes"),
        (svm.SVC(), FOUR_CLASS_LABELS, (2, 2), "paired with itself"),
        (svm.SVC(), BINARY_LABELS, "cat", "none is 'cat'"),
        (svm.SVC(kernel=lambda a, b: a @ b.T), BINARY_LABELS, None, "callable"),
        (TanhSVC(), BINARY_LABELS, None, "overrides scoring"),
        (svm.OneClassSVM(), BINARY_LABELS, 1, "no classes"),
        (linear_model.PoissonRegressor(), FOUR_CLASS_LABELS, None, "not linear"),
        (linear_model.Ridge(), np.c_[FOUR_CLASS_LABELS, BINARY_LABELS], None, "2 targets"),
        (DecisionTreeClassifier(), BINARY_LABELS, None, "not a weighted sum"),
        (OneVsOneClassifier(svm.SVC()), FOUR_CLASS_LABELS, 1, "not a weighted sum"),
        (CalibratedClassifierCV(svm.SVC(), cv=2), BINARY_LABELS, None, "ensemble=False"),
        (CalibratedClassifierCV(svm.SVC(), method="isotonic"), BINARY_LABELS, None, "isotonic"),
        (
            FixedThresholdClassifier(linear_model.SGDClassifier("modified_huber")),
            BINARY_LABELS,
            None,
            "not a logistic",
        ),
        (make_pipeline(KernelPCA(2), svm.SVC()), BINARY_LABELS, None, "PCA does more"),
        (make_pipeline(preprocessing.MinMaxScaler(clip=True), svm.SVC()), BINARY_LABELS, None, "does more"),
        (MultiHyperplaneClassifier(hyperplanes=2, flat=False), BINARY_LABELS, False, "a maximum"),
    ],
    ids=range(17),
)
def test_unsupported_estimator_is_rejected_with_reason(estimator, targets, label, reason):
    with pytest.raises(ModelError, match=reason):
        Model.from_sklearn(estimator.fit(X, targets), label)


@pytest.mark.parametrize(
    ("estimator", "reason"), [(svm.SVC(), "not fitted"), (svm.SVC, "not a model"), (3, "not a")]
)
def test_unfitted_estimator_or_non_estimator_is_rejected(estimator, reason):
    with pytest.raises(ModelError, match=reason):
        Model.from_sklearn(estimator)


def test_train_aligns_data_frames_and_keeps_feature_names():
    frame = pandas.DataFrame(X, columns=list("abcde"))
    model = train(frame[BINARY_LABELS], frame[~BINARY_LABELS][list("edcba")], kernel="linear", C=1)
    expected = train(X[BINARY_LABELS], X[~BINARY_LABELS], kernel="linear", C=1).decision_function(X)
    assert model.decision_function(frame[list("cdeba")]) == pytest.approx(expected)
