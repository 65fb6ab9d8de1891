"""The baseline for `simulated_user.py`: logistic regression with uncertainty sampling, in memory.

It trains on centred vectors of unit mean norm, with random rows as weak negatives. Its probabilities are a
sigmoid fitted to out-of-fold scores and the random rows, and its threshold maximises the expected F1.
"""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

C = 10.0
SAMPLE_SIZE = 1_000
SAMPLE_WEIGHT = 0.3
POOL_SIZE = 5_000
MIN_CLASS_SIZE = 3


def preprocess_vectors(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` centred, and scaled to a mean norm of 1."""
    centred = vectors - vectors.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=1).mean()
    return centred


class BaselineRound:
    """The baseline, trained on the `labels` of some rows of the preprocessed `vectors`.

    Attributes:
        ranking: The best unlabelled rows, in order.
        probabilities: Their probabilities.
    """

    def __init__(self, vectors: np.ndarray, labels: dict[int, bool], seed: int) -> None:
        rows = np.array(list(labels))
        self._is_positive = np.array(list(labels.values()))
        sampled_rows = np.random.default_rng(seed).choice(len(vectors), SAMPLE_SIZE, replace=False)
        self._sample = vectors[np.setdiff1d(sampled_rows, rows)]
        model = self._fit_classifier(vectors[rows], self._is_positive)
        scores = vectors @ model.coef_[0].astype(np.float32) + model.intercept_[0]
        scores[rows] = -np.inf
        self.ranking = np.argsort(-scores)[: min(POOL_SIZE, len(vectors) - len(rows))]
        log_odds = scores[self.ranking]
        if np.bincount(self._is_positive, minlength=2).min() >= MIN_CLASS_SIZE:
            held_out = np.empty(len(rows))
            for train, test in StratifiedKFold(MIN_CLASS_SIZE).split(rows, self._is_positive):
                fold_model = self._fit_classifier(vectors[rows[train]], self._is_positive[train])
                held_out[test] = fold_model.decision_function(vectors[rows[test]])
            held_out = np.append(held_out, model.decision_function(self._sample))
            targets = np.pad(self._is_positive, (0, len(self._sample)))
            sigmoid = LogisticRegression(alpha=1e-2).fit(held_out[:, None], targets)
            log_odds = sigmoid.decision_function(log_odds[:, None])
        self.probabilities = 0.5 + 0.5 * np.tanh(log_odds / 2)

    def suggest_rows(self, count: int) -> list[int]:
        """Return the top rows, or rows spaced by rank, until both classes have labels; then unsure rows."""
        if self._is_positive.sum() < MIN_CLASS_SIZE:
            indices = np.arange(count)
        elif (~self._is_positive).sum() < MIN_CLASS_SIZE:
            indices = np.geomspace(1, len(self.ranking) - count, count).astype(int) + np.arange(count) - 1
        else:
            indices = np.argsort(np.abs(self.probabilities - 0.5))[:count]
        return self.ranking[indices].tolist()

    def count_exported_rows(self) -> int:
        """Return the number of rows of `ranking` in the export with the best expected F1."""
        known_count = self._is_positive.sum()
        found = known_count + np.cumsum(self.probabilities)
        return 1 + int(np.argmax(found / (known_count + np.arange(1, len(found) + 1) + found[-1])))

    def _fit_classifier(self, vectors: np.ndarray, is_positive: np.ndarray) -> LogisticRegression:
        weights = np.repeat([1.0, SAMPLE_WEIGHT], [len(vectors), len(self._sample)])
        targets = np.pad(is_positive, (0, len(self._sample)))
        return LogisticRegression(alpha=1 / C).fit(np.concatenate([vectors, self._sample]), targets, weights)
