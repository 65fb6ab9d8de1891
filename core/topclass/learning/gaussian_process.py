"""The default learner: a Gaussian process classifier whose prior is conditioned on random rows.

The latent score f has the collection's default kernel as its covariance. Each background row is a noisy
observation that f is low. That discounts the directions in which all rows vary, as linear discriminant
analysis does, and it tolerates the positives among those rows. The labels then enter through a logistic
likelihood with the Laplace approximation (Rasmussen and Williams 2006, chapter 3), which also gives each
label's leave-one-out score in closed form. A text query adds its standardised similarity to the prior mean.
"""

import numpy as np

from topclass.learning.kernel_family import KernelFamily
from topclass.learning.logistic import compute_log_likelihood, compute_sigmoid
from topclass.models.distances import Distance
from topclass.models.model import Model

BACKGROUND_SIZE = 500
MAX_LABELS = 2_000  # training takes time cubic in the number of labels
STATIONARY_KERNELS = ("rbf", "laplacian", "gaussian", "exponential")
_GAMMA_FACTOR = 0.6
_GAMMA_SAMPLE_SIZE = 128
_INTERCEPT_VARIANCE = 10.0  # relative to the kernel's variance, as is the next
_MIN_NOISE_VARIANCE = 1.5
_NOISE_RATIO = 0.6
_PRIOR_MEAN = -3.0
_PRIOR_STD = 1.8
_TEXT_PRIOR_MEAN = -4.0
_TEXT_WEIGHT = 1.5  # latent score per standard deviation of the text's similarity
_MIN_TOP_SCORE = 0.9
_MAX_GAIN = 2.5
_MAX_NEWTON_STEPS = 50
_SCORE_TOLERANCE = 1e-3
_MIN_CURVATURE = 1e-6


def create_prior(metric: Distance, background: np.ndarray, text_vector: np.ndarray | None = None) -> Model:
    """Return the prior mean for a collection, with a kernel that suits its random rows `background`.

    A text enters here and not as an example, since its vector is far from that of every image.
    """
    kernel = KernelFamily(None, metric, background[:_GAMMA_SAMPLE_SIZE].astype(np.float64), None).get_kernel(
        _GAMMA_FACTOR
    )
    if text_vector is None:
        return Model(kernel, background[:1], [0.0], _PRIOR_MEAN)
    similarities = kernel(text_vector, background)
    weight = _TEXT_WEIGHT / (float(similarities.std()) or 1.0)
    return Model(kernel, text_vector, [weight], _TEXT_PRIOR_MEAN - weight * similarities.mean())


class GaussianProcess:
    """The posterior of the latent score, given a background sample and labels.

    Args:
        prior: The prior mean. Its kernel, one of `STATIONARY_KERNELS`, is the covariance function.
        background: Random rows of the collection, (count, width). The first `BACKGROUND_SIZE` are used.
        vectors: The labelled examples, (label count, width). There may be none.
        is_positive: Their labels, (label count,) bool.

    Attributes:
        model: The posterior mode.
        is_positive: The labels.
        held_out_scores: Each example's score under the posterior without its own label.
    """

    def __init__(
        self, prior: Model, background: np.ndarray, vectors: np.ndarray, is_positive: np.ndarray
    ) -> None:
        self.is_positive = is_positive
        self._prior = prior
        self._background = self._standardise_vectors(background[:BACKGROUND_SIZE])
        self._vectors = self._standardise_vectors(vectors)
        background_covariance = self._compute_covariance(self._background, self._background)
        noise_variance = _compute_noise_variance(background_covariance)
        self._background_precision = np.linalg.inv(
            background_covariance + noise_variance * np.eye(len(self._background))
        )
        # The amplitude gives a typical row the same prior variance in every collection.
        typical_variance = np.mean(1 / np.diag(self._background_precision)) - noise_variance
        self._amplitude = _PRIOR_STD**2 / typical_variance

        cross_covariance = self._compute_covariance(self._vectors, self._background)
        self._projection = cross_covariance @ self._background_precision
        covariance = self._amplitude * (
            self._compute_covariance(self._vectors, self._vectors) - self._projection @ cross_covariance.T
        )
        prior_scores = prior.score_rows(vectors) if len(vectors) else np.empty(0)
        weights = _find_posterior_mode(covariance, prior_scores, is_positive)
        scores = prior_scores + covariance @ weights
        site_variances = 1 / _compute_curvatures(scores)
        self._label_precision = np.linalg.inv(covariance + np.diag(site_variances))
        # The posterior of a few positives is too low everywhere to accept even their near copies.
        top_score = scores[is_positive].max() if is_positive.any() else _MIN_TOP_SCORE
        gain = 1 / np.clip((top_score - _PRIOR_MEAN) / (_MIN_TOP_SCORE - _PRIOR_MEAN), 1 / _MAX_GAIN, 1)
        held_out_offsets = covariance @ weights + weights * (
            site_variances - 1 / np.diag(self._label_precision)
        )
        self.held_out_scores = prior_scores + gain * held_out_offsets

        coefficients = gain * self._amplitude * np.concatenate([weights, -weights @ self._projection])
        self.model = prior.replace(
            support_vectors=np.concatenate([self._vectors, self._background, prior.support_vectors]),
            coefficients=np.hstack([np.tile(coefficients, (len(prior.bias), 1)), prior.coefficients]),
            bias=prior.bias + _INTERCEPT_VARIANCE * coefficients.sum(),
        )

    def compute_posterior_covariance(self, vectors: np.ndarray) -> np.ndarray:
        """Return the (count, count) covariance of the latent scores of (count, width) `vectors`."""
        vectors = self._standardise_vectors(vectors)
        with_background = self._compute_covariance(vectors, self._background)
        with_labels = self._amplitude * (
            self._compute_covariance(vectors, self._vectors) - with_background @ self._projection.T
        )
        prior = self._amplitude * (
            self._compute_covariance(vectors, vectors)
            - with_background @ self._background_precision @ with_background.T
        )
        return prior - with_labels @ self._label_precision @ with_labels.T

    def _compute_covariance(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        if not len(left) or not len(right):
            return np.empty((len(left), len(right)))
        return self._prior.kernel(left, right) + _INTERCEPT_VARIANCE

    def _standardise_vectors(self, vectors: np.ndarray) -> np.ndarray:
        return self._prior.standardise_vectors(vectors.astype(np.float64))


def refine_model(model: Model, background: np.ndarray, positives: np.ndarray, negatives: np.ndarray) -> Model:
    """Return `model`, corrected near the new examples. Its kernel must be one of `STATIONARY_KERNELS`."""
    is_positive = np.arange(len(positives) + len(negatives)) < len(positives)
    indices = select_training_labels(is_positive)
    vectors = np.concatenate([positives, negatives])
    return GaussianProcess(model, background, vectors[indices], is_positive[indices]).model


def select_training_labels(is_positive: np.ndarray) -> np.ndarray:
    """Return the indices of at most `MAX_LABELS` labels. The rarer class loses labels last."""
    order = np.random.default_rng(0).permutation(len(is_positive))
    shuffled = is_positive[order]
    rank_in_class = np.where(shuffled, np.cumsum(shuffled), np.cumsum(~shuffled))
    return np.sort(order[np.argsort(rank_in_class, kind="stable")[:MAX_LABELS]])


def _compute_noise_variance(covariance: np.ndarray) -> float:
    """Return the noise of the background rows, in proportion to a typical eigenvalue of their `covariance`.

    If a few directions dominate, they are the classes themselves, and must be discounted less.
    """
    means = covariance.mean(axis=0)
    centred = covariance - means - means[:, None] + means.mean()
    typical_eigenvalue = np.sum(centred**2) / max(np.trace(centred), _MIN_NOISE_VARIANCE)
    return max(_MIN_NOISE_VARIANCE, _NOISE_RATIO * float(typical_eigenvalue))


def _compute_curvatures(scores: np.ndarray) -> np.ndarray:
    probabilities = compute_sigmoid(scores)
    return np.maximum(probabilities * (1 - probabilities), _MIN_CURVATURE)


def _find_posterior_mode(
    covariance: np.ndarray, prior_scores: np.ndarray, is_positive: np.ndarray
) -> np.ndarray:
    """Return the weights w for which `prior_scores + covariance @ w` is the mode, by Newton's method."""

    def compute_log_posterior(weights: np.ndarray) -> float:
        offsets = covariance @ weights
        return float(compute_log_likelihood(prior_scores + offsets, is_positive) - weights @ offsets / 2)

    weights = np.zeros(len(is_positive))
    for _ in range(_MAX_NEWTON_STEPS):
        scores = prior_scores + covariance @ weights
        site_variances = 1 / _compute_curvatures(scores)
        gradient = is_positive - compute_sigmoid(scores) - weights
        step = np.linalg.solve(covariance + np.diag(site_variances), site_variances * gradient)
        score_change = np.abs(covariance @ step).max(initial=0.0)
        log_posterior = compute_log_posterior(weights)
        while score_change > _SCORE_TOLERANCE and compute_log_posterior(weights + step) < log_posterior:
            step /= 2
            score_change /= 2
        weights += step
        if score_change <= _SCORE_TOLERANCE:
            break
    return weights
