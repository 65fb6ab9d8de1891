"""Trains the classifier of a concept, and calibrates it on the ranking of the collection."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from topclass.concepts.backend import Backend, VectorSpace
from topclass.data.rows import Rows
from topclass.errors import InputError
from topclass.learning.calibration import RANKING_DEPTH, SAMPLE_SIZE, Calibration, calibrate_model
from topclass.learning.gaussian_process import GaussianProcess, create_prior, select_training_labels
from topclass.learning.ranking import Ranking
from topclass.models.model import Model
from topclass.query.row_filter import filter_rows


@dataclass(frozen=True, kw_only=True)
class TrainingSet:
    """What a classifier learns from.

    Attributes:
        vectors: The labelled rows, then the examples from outside the collection, (count, width).
        is_positive: Their labels, (count,) bool.
        row_labels: The label of each labelled row, by id.
        text_vector: The encoded text query, if any.
    """

    vectors: np.ndarray
    is_positive: np.ndarray
    row_labels: Mapping[str, bool]
    text_vector: np.ndarray | None = None

    @property
    def is_trainable(self) -> bool:
        return self.text_vector is not None or bool(self.is_positive.any())


@dataclass(frozen=True, kw_only=True)
class Classifier:
    """A trained classifier, with the rows that it was calibrated on.

    Attributes:
        process: The posterior.
        calibration: The model of the log-odds, and the default threshold.
        sample: Random rows of the collection.
    """

    process: GaussianProcess
    calibration: Calibration
    sample: Rows


async def read_sample(backend: Backend) -> Rows:
    """Return random rows. They are the first by id hash, so every copy of a collection has the same ones."""
    return await backend.rows.page(None, SAMPLE_SIZE)


async def train_classifier(backend: Backend, space: VectorSpace, training_set: TrainingSet) -> Classifier:
    """Train on `training_set`, and calibrate on the collection's unlabelled rows.

    Raises:
        InputError: The collection is empty, or there is neither a positive nor a text.
    """
    if not training_set.is_trainable:
        raise InputError("there is no positive example; label a row as positive, or set a text")
    if not (sample := await read_sample(backend)):
        raise InputError("the collection has no rows to rank; add some first")

    def fit_process() -> GaussianProcess:
        prior = create_prior(space.metric, sample.vectors, training_set.text_vector)
        indices = select_training_labels(training_set.is_positive)
        return GaussianProcess(
            prior.replace(describer=space.describer),
            sample.vectors,
            training_set.vectors[indices],
            training_set.is_positive[indices],
        )

    process = await backend.run_blocking(fit_process)
    labels = training_set.row_labels
    ranking = await rank_unlabelled_rows(backend, process.model, labels, sample, RANKING_DEPTH)
    calibration = await backend.run_blocking(lambda: calibrate_model(process, ranking, sum(labels.values())))
    return Classifier(
        process=process,
        calibration=calibration,
        sample=sample,
    )


async def rank_unlabelled_rows(
    backend: Backend, model: Model, labels: Mapping[str, bool], sample: Rows, depth: int, where: Any = None
) -> Ranking:
    """Rank the rows that match `where` and have no label: the top `depth`, then those of `sample`."""
    top = await backend.rows.top_k(model, depth, exclude=list(labels), where=where)
    sample = filter_rows(sample, where)
    sample = sample.select_rows([index for index, id_ in enumerate(sample.ids) if id_ not in labels])
    if top.work.rows <= depth or not sample:
        return Ranking.from_search(top, [], np.empty(0))
    scores = await backend.run_blocking(lambda: model.score_rows(sample.vectors))
    return Ranking.from_search(top, sample.ids, scores)
