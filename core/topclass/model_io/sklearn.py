"""Converts fitted scikit-learn estimators to `Model` arguments that give the same scores.

An estimator that cannot be scored exactly is rejected with the reason. `Model.from_sklearn` calls this
module, so it does not import `Model`.
"""

import warnings
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA, IncrementalPCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, RobustScaler, StandardScaler
from sklearn.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from sklearn.utils.validation import check_is_fitted

from topclass.errors import ModelError
from topclass.model_io.linear import convert_linear_classes, create_linear_arguments
from topclass.model_io.one_vs_one import convert_one_vs_one, find_class_index
from topclass.models.kernels import Kernel
from topclass.models.transforms import Normalize, Project, Standardise

ModelArguments = dict[str, Any]
_SVM_TYPES = (SVC, NuSVC, OneClassSVM, SVR, NuSVR)
_PROJECTION_TYPES = (PCA, IncrementalPCA, TruncatedSVD)
_SOFTMAX_TYPES = (LogisticRegression, LinearDiscriminantAnalysis)


def convert_estimator(estimator: Any, label: Any = None) -> ModelArguments:
    """Return the `Model` arguments that rank by the class `label` of `estimator`, or raise `ModelError`."""
    arguments = _convert_scores(estimator, label)
    if hasattr(estimator, "feature_names_in_"):
        arguments["feature_names"] = estimator.feature_names_in_.tolist()
    return arguments


def _convert_scores(estimator: Any, label: Any) -> ModelArguments:
    name = type(estimator).__name__
    if not isinstance(estimator, BaseEstimator):
        raise ModelError(
            f"a {name} is not a model; pass a topclass.Model or a fitted scikit-learn SVM or linear model"
        )
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise ModelError(f"the {name} is not fitted; call its fit method first") from None
    if isinstance(estimator, Pipeline):
        return _convert_pipeline(estimator, label)
    if isinstance(estimator, FrozenEstimator):
        return convert_estimator(estimator.estimator, label)
    if hasattr(estimator, "best_estimator_"):
        return convert_estimator(estimator.best_estimator_, label)
    if isinstance(estimator, CalibratedClassifierCV):
        return _convert_calibrated(estimator, label)
    if isinstance(estimator, FixedThresholdClassifier | TunedThresholdClassifierCV):
        return _convert_thresholded(estimator, label)
    if isinstance(estimator, OneVsRestClassifier):
        return _convert_one_vs_rest(estimator, label)
    # The estimators of `topclass.learning` keep their fitted `Model` in `model_`.
    if isinstance(getattr(getattr(estimator, "model_", None), "kernel", None), Kernel):
        return _convert_topclass_estimator(estimator, label)
    if label is not None and not is_classifier(estimator):
        raise ModelError(f"a {name} has no classes; leave label out")
    if isinstance(estimator, _SVM_TYPES) and not _get_score_method(estimator).__module__.startswith(
        "sklearn."
    ):
        raise ModelError(f"a {name} overrides scoring, which a kernel sum may not equal; fit a plain SVM")
    if isinstance(estimator, SVC | NuSVC):
        return _convert_svc(estimator, label)
    if isinstance(estimator, _SVM_TYPES):
        return {
            "kernel": _convert_kernel(estimator),
            "support_vectors": _to_dense(estimator.support_vectors_),
            "coefficients": _to_dense(estimator.dual_coef_),
            "bias": estimator.intercept_,
        }
    if hasattr(estimator, "coef_"):
        return _convert_linear(estimator, label)
    raise ModelError(
        f"a {name} is not a weighted sum of kernel values, so it cannot be scored exactly; "
        "use an SVC, NuSVC, OneClassSVM or linear model, or topclass.train"
    )


def _get_score_method(estimator: Any) -> Any:
    return getattr(estimator, "decision_function", None) or estimator.predict


def _to_dense(values: Any) -> np.ndarray:
    return np.asarray(values.toarray() if hasattr(values, "toarray") else values, np.float64)


def _convert_kernel(svm: Any) -> Kernel:
    if not isinstance(svm.kernel, str) or svm.kernel == "precomputed":
        raise ModelError(
            "a precomputed or callable kernel cannot be saved or scored here; fit with linear, poly, rbf or "
            "sigmoid, or pass a topclass.Kernel to topclass.train"
        )
    if svm.kernel == "linear":
        return Kernel("linear")
    gamma = float(svm._gamma)  # no public attribute holds the value of "scale" or "auto"
    if svm.kernel == "poly":
        return Kernel("polynomial", gamma, coef0=svm.coef0, degree=svm.degree)
    return Kernel("sigmoid", gamma, coef0=svm.coef0) if svm.kernel == "sigmoid" else Kernel("rbf", gamma)


def _convert_svc(svc: Any, label: Any) -> ModelArguments:
    kernel = _convert_kernel(svc)
    classes = svc.classes_.tolist()
    sign = -1 if len(classes) == 2 else 1  # scikit-learn negates LIBSVM's signs for two classes only
    vectors = _to_dense(svc.support_vectors_)
    coefficients = sign * _to_dense(svc.dual_coef_)
    return {"kernel": kernel} | convert_one_vs_one(
        classes, svc.n_support_, vectors, coefficients, sign * svc.intercept_, label
    )


def _select_column(classifier: Any, label: Any, column_count: int) -> tuple[int, int]:
    """Return the column of `decision_function` that ranks by `label`, and the sign to apply to it."""
    class_index = find_class_index(np.asarray(classifier.classes_).tolist(), label)
    return (class_index, 1) if column_count > 1 else (0, 1 if class_index else -1)


def _rescale_scores(arguments: ModelArguments, factor: float, offset: float = 0.0) -> ModelArguments:
    """Return the arguments of the model `factor * f + offset`."""
    if factor < 0 and np.size(arguments["bias"]) > 1:
        raise ModelError(
            "the other side of several hyperplanes is a maximum, not a minimum; train again with the class "
            "to rank by as the greater label"
        )
    return arguments | {
        "coefficients": factor * np.asarray(arguments["coefficients"]),
        "bias": factor * np.asarray(arguments["bias"]) + offset,
    }


def _require_log_odds(classifier: Any, remedy: str) -> None:
    """Raise `ModelError` unless the converted scores of the binary `classifier` are its log-odds."""
    if isinstance(classifier, Pipeline):
        _require_log_odds(classifier.steps[-1][1], remedy)
    elif isinstance(classifier, FrozenEstimator):
        _require_log_odds(classifier.estimator, remedy)
    elif hasattr(classifier, "best_estimator_"):
        _require_log_odds(classifier.best_estimator_, remedy)
    elif not isinstance(classifier, (*_SOFTMAX_TYPES, CalibratedClassifierCV)) and not (
        isinstance(classifier, SGDClassifier) and classifier.loss == "log_loss"
    ):
        raise ModelError(
            f"the probabilities of a {type(classifier).__name__} are not a logistic function of its scores, "
            f"so they cannot be scored exactly; {remedy}"
        )


def _convert_calibrated(classifier: CalibratedClassifierCV, label: Any) -> ModelArguments:
    """Return the arguments of a model whose scores are the log-odds of the calibrated probability."""
    if len(classifier.classes_) != 2 or classifier.method == "isotonic":
        raise ModelError(
            "isotonic or multi-class calibration is not a linear function of the scores, so it cannot be "
            'scored exactly; calibrate two classes with method="sigmoid", or pass the uncalibrated estimator'
        )
    if len(classifier.calibrated_classifiers_) > 1:
        raise ModelError(
            "the CalibratedClassifierCV averages the probabilities of several classifiers, which no kernel "
            "sum equals; fit it with ensemble=False"
        )
    (calibrated,) = classifier.calibrated_classifiers_
    (calibrator,) = calibrated.calibrators
    arguments = convert_estimator(calibrated.estimator)
    # The calibrator's input is the log-odds if there are probabilities, and otherwise the score.
    if has_probabilities := hasattr(calibrated.estimator, "predict_proba"):
        _require_log_odds(calibrated.estimator, "calibrate an estimator without predict_proba")
    _, sign = _select_column(classifier, label, 1)
    if classifier.method == "temperature":  # a score f counts as the logits (-f, f)
        return _rescale_scores(arguments, sign * float(calibrator.beta_) * (1 if has_probabilities else 2))
    return _rescale_scores(arguments, -sign * float(calibrator.a_), -sign * float(calibrator.b_))


def _convert_thresholded(classifier: Any, label: Any) -> ModelArguments:
    """Return the arguments of a model whose scores are zero at the classifier's threshold."""
    estimator = getattr(classifier, "estimator_", classifier.estimator)
    if isinstance(classifier, TunedThresholdClassifierCV):
        threshold = classifier.best_threshold_
        positive_label = classifier._curve_scorer._get_pos_label()  # no public attribute holds it
    else:
        threshold = classifier.threshold
        positive_label = classifier.pos_label
    arguments = convert_estimator(estimator)
    if classifier.response_method != "decision_function" and hasattr(estimator, "predict_proba"):
        _require_log_odds(estimator, 'fit it with response_method="decision_function"')
        if threshold != "auto" and not 0 < threshold < 1:
            raise ModelError(f"the probability threshold is {threshold}; use one between 0 and 1")
        threshold = threshold if threshold == "auto" else logit(threshold)
    _, positive_sign = _select_column(classifier, positive_label, 1)
    _, sign = _select_column(classifier, label, 1)
    offset = 0.0 if threshold == "auto" else -sign * positive_sign * float(threshold)
    return _rescale_scores(arguments, sign, offset)


def _convert_one_vs_rest(classifier: Any, label: Any) -> ModelArguments:
    column, sign = _select_column(classifier, label, len(classifier.estimators_))
    return _rescale_scores(convert_estimator(classifier.estimators_[column]), sign)


def _convert_topclass_estimator(classifier: Any, label: Any) -> ModelArguments:
    names = ("kernel", "support_vectors", "coefficients", "bias", "shift", "scale")
    arguments = {name: getattr(classifier.model_, name) for name in names}
    _, sign = _select_column(classifier, label, 1)
    return _rescale_scores(arguments, sign)


def _convert_linear(estimator: Any, label: Any) -> ModelArguments:
    name = type(estimator).__name__
    weights = np.atleast_2d(_to_dense(estimator.coef_))
    if len(weights) > 1 and not is_classifier(estimator):
        raise ModelError(f"the {name} predicts {len(weights)} targets; fit it to the one to rank by")
    # Many estimators have a coef_, and some put it through a link function or centre their input first.
    # So the bias is read off the estimator's own scores, which also show whether they are linear.
    probes = np.random.default_rng(0).uniform(-1, 1, (4, weights.shape[1])) * [[0], [1], [1], [8]]
    try:
        with warnings.catch_warnings(action="ignore"):  # the probes have no column names
            scores = _get_score_method(estimator)(probes)
        scores = np.asarray(scores, np.float64).reshape(len(probes), -1)
        is_linear = np.allclose(scores, probes @ weights.T + scores[0], rtol=1e-6, atol=1e-6)
    except AttributeError, IndexError, ValueError:
        is_linear = False
    if not is_linear:
        raise ModelError(
            f"the scores of a {name} are not linear in its input, so it cannot be scored exactly; "
            "use an SVM or a plain linear model"
        )
    if len(weights) == 1:
        _, sign = _select_column(estimator, label, 1) if is_classifier(estimator) else (0, 1)
        return _rescale_scores(create_linear_arguments(weights, scores[0]), sign)
    is_multinomial = (
        isinstance(estimator, _SOFTMAX_TYPES) or getattr(estimator, "multi_class", "") == "crammer_singer"
    )
    classes = np.asarray(estimator.classes_).tolist()
    return convert_linear_classes(classes, weights, scores[0], label, is_multinomial=is_multinomial)


def _convert_pipeline(pipeline: Pipeline, label: Any) -> ModelArguments:
    arguments = convert_estimator(pipeline.steps[-1][1], label)
    for step in reversed(_flatten_steps(pipeline.steps[:-1])):
        arguments = _prepend_step(step, arguments)
        arguments["feature_names"] = getattr(step, "feature_names_in_", None)
    return arguments


def _prepend_step(step: Any, arguments: ModelArguments) -> ModelArguments:
    """Return the arguments of the model that applies `step` first. Linear steps are merged where possible."""
    transforms = arguments.get("transforms", [])
    if type(step) is Normalizer:
        return arguments | {"transforms": [Normalize(step.norm), *transforms]}
    if not hasattr(step, "n_features_in_"):
        raise ModelError(
            f"the pipeline's {type(step).__name__} is not fitted; call the pipeline's fit method first"
        )
    later_shift = 0.0 if arguments.get("shift") is None else arguments["shift"]
    later_scale = 1.0 if arguments.get("scale") is None else arguments["scale"]
    if type(step) in _PROJECTION_TYPES:
        projection = _convert_projection(step)
        if transforms or arguments["kernel"].name != "linear":
            return arguments | {"transforms": [projection, *transforms]}
        weights = np.atleast_2d(arguments["coefficients"]) @ arguments["support_vectors"] * later_scale
        bias = arguments["bias"] - (weights * later_shift).sum(axis=1)
        merged = create_linear_arguments(weights @ projection.matrix, bias)
        return arguments | merged | {"shift": projection.shift, "scale": None}
    shift, scale = (np.broadcast_to(values, step.n_features_in_) for values in _get_shift_and_scale(step))
    if transforms:
        return arguments | {"transforms": [Standardise(shift, scale), *transforms]}
    return arguments | {"shift": shift + later_shift / scale, "scale": scale * later_scale}


def _convert_projection(step: Any) -> Project:
    matrix = _to_dense(step.components_)
    if getattr(step, "whiten", False):
        deviations = np.sqrt(step.explained_variance_)
        matrix = matrix / np.maximum(deviations, np.finfo(deviations.dtype).eps)[:, None]
    return Project(getattr(step, "mean_", np.zeros(matrix.shape[1])), matrix)


def _flatten_steps(steps: list[tuple[str, Any]]) -> list[Any]:
    step_groups = (_flatten_steps(step.steps) if isinstance(step, Pipeline) else [step] for _, step in steps)
    return [step for group in step_groups for step in group if step not in (None, "passthrough")]


def _get_shift_and_scale(step: Any) -> tuple[Any, Any]:
    """Return the shift and scale of a step that computes (x - shift) * scale."""
    step_type = type(step)
    if step_type not in (StandardScaler, RobustScaler, MinMaxScaler, MaxAbsScaler) or getattr(
        step, "clip", False
    ):
        raise ModelError(
            f"the pipeline's {step_type.__name__} does more than scale, normalise or project linearly, so it "
            "cannot be scored exactly; apply it before indexing, and pass the last step alone"
        )
    scale = 1.0 if step.scale_ is None else _to_dense(step.scale_)
    if step_type is MinMaxScaler:
        return -_to_dense(step.min_) / scale, scale
    # A StandardScaler records the mean even when it is told not to subtract it.
    centre = step.mean_ if getattr(step, "with_mean", False) else getattr(step, "center_", None)
    return 0.0 if centre is None else _to_dense(centre), 1 / scale
