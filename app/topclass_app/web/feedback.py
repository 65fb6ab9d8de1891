"""Relevance feedback: trains a classifier on the user's labels, and ranks the unlabelled rows.

Training samples random negatives, so recent models are cached by their examples. The pages, the export and
the model download of one round therefore all use the same model.
"""

import asyncio
import hashlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from cachetools import LRUCache

import topclass
from topclass import limits
from topclass.data.rows import Rows
from topclass.data.validation import validate_ids, validate_vectors
from topclass.errors import InputError, TopclassError
from topclass.learning import validate_learner
from topclass.learning.gaussian_process import BACKGROUND_SIZE, STATIONARY_KERNELS, refine_model
from topclass.models.model import Model, as_model
from topclass.query.results import Result
from topclass_app.collection.protocol import Collection
from topclass_app.services.training import sample_negatives, train_for_collection
from topclass_app.web.schemas import Marks

_MAX_CACHED_MODELS = 8
_MAX_CONCURRENT_TRAININGS = 2
_SUBSTITUTE_POSITIVE_COUNT = 20  # top rows that stand in for an initial model that cannot be refined


@dataclass(frozen=True)
class TrainingResult:
    """A classifier and the labelled rows that it was trained on.

    Attributes:
        model: The classifier.
        positives: The rows labelled positive.
        negatives: The rows labelled negative.
        missing_ids: The labelled ids that are not in the collection.
    """

    model: Model
    positives: Rows
    negatives: Rows
    missing_ids: list[str]


@dataclass(frozen=True, kw_only=True)
class _ValidatedLabels:
    positive_ids: list[str]
    negative_ids: list[str]
    positive_vectors: np.ndarray
    negative_vectors: np.ndarray


class FeedbackService:
    """Trains and caches the classifiers of one collection."""

    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        self._model_cache: LRUCache[bytes, Model] = LRUCache(_MAX_CACHED_MODELS)
        # Training continues after its request is cancelled, so it is limited here, not per connection.
        self._training_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_TRAININGS)

    async def warm_up_training(self) -> None:
        """Import the solver, so that concurrent requests do not race to import it."""
        await asyncio.to_thread(topclass.train, np.eye(4)[:2], np.eye(4)[2:])

    async def warm_up_search(self) -> None:
        """Run one round, so that the search is loaded or compiled before the user's first round."""
        with suppress(TopclassError):  # the user's first round reports the same error
            await self.run_round(Marks(positives=[*(await self._collection.sample(1)).ids]))

    async def run_round(self, labels: Marks, **options: Any) -> tuple[Result, TrainingResult]:
        """Train on `labels`, and rank the unlabelled rows.

        Args:
            labels: The examples, the learner and an optional initial model.
            **options: Query options for `top_k`.

        Returns:
            The ranking, and the training result that produced it.

        Raises:
            InputError: `labels` or `options` are invalid.
        """
        training = await self.train_on_labels(labels)
        options["exclude"] = [*options.get("exclude", ()), *training.positives.ids, *training.negatives.ids]
        return await self._collection.top_k(training.model, **options), training

    async def resolve_model(self, model: Any) -> Model:
        """Return the model for `model`, which is a registered name or a saved model's JSON.

        Raises:
            InputError: `model` is neither.
            NotFoundError: No model is registered under that name.
        """
        if isinstance(model, str):
            return await self._collection.model(model)
        if not isinstance(model, dict):
            raise InputError("model is neither a saved model nor a name; pass its JSON, or a registered name")
        return await asyncio.to_thread(as_model, model)

    async def train_on_labels(self, labels: Marks) -> TrainingResult:
        """Return the classifier for `labels`, from the cache if their vectors are unchanged.

        Raises:
            InputError: `labels` are invalid, have neither a positive nor an initial model, or leave no
                row to use as a negative.
        """
        validated = _validate_labels(labels)
        positive_rows, negative_rows = await asyncio.gather(
            self._find_rows(validated.positive_ids), self._find_rows(validated.negative_ids)
        )
        labelled_ids = {*positive_rows.ids, *negative_rows.ids}
        requested_ids = [*validated.positive_ids, *validated.negative_ids]
        missing_ids = [id_ for id_ in requested_ids if id_ not in labelled_ids]
        initial_model = None if labels.model is None else await self.resolve_model(labels.model)
        positives = [*positive_rows.vectors, *validated.positive_vectors]
        negatives = [*negative_rows.vectors, *validated.negative_vectors]
        if initial_model is None and not positives:
            raise InputError(
                "there is no positive example: no image of the collection is marked right; "
                "mark one, or start from a model"
            )
        if initial_model is not None and not positives and not negatives:
            return TrainingResult(initial_model, positive_rows, negative_rows, missing_ids)

        cache_key = _compute_cache_key(labels.learner, initial_model, positives, negatives)
        if (model := self._model_cache.get(cache_key)) is None:
            await self._training_semaphore.acquire()
            task = asyncio.create_task(
                self._train_model(labels.learner, initial_model, positives, negatives, labelled_ids)
            )
            task.add_done_callback(self._on_training_done)
            # If a concurrent request cached a model for the same examples first, both use that one.
            model = self._model_cache.setdefault(cache_key, await asyncio.shield(task))
        return TrainingResult(model, positive_rows, negative_rows, missing_ids)

    def _on_training_done(self, task: asyncio.Task[Model]) -> None:
        self._training_semaphore.release()
        if not task.cancelled():
            task.exception()  # retrieve it, or asyncio logs it when the request was cancelled

    async def _find_rows(self, ids: list[str]) -> Rows:
        return await self._collection.find(ids) if ids else Rows.create_empty(0)

    async def _train_model(
        self,
        learner: str | None,
        initial_model: Model | None,
        positive_vectors: list[np.ndarray],
        negative_vectors: list[np.ndarray],
        labelled_ids: set[str],
    ) -> Model:
        status = await self._collection.status()
        width = status["width"]
        if initial_model is not None:
            initial_model.validate_compatibility(width, status["describer"])
            width = initial_model.width
        positives = validate_vectors(positive_vectors, width)
        negatives = validate_vectors(negative_vectors, width)
        if initial_model is not None:
            if initial_model.kernel.name in STATIONARY_KERNELS and status["count"]:
                sample = await self._collection.sample(BACKGROUND_SIZE, 0)
                return await asyncio.to_thread(
                    refine_model, initial_model, sample.vectors, positives, negatives
                )
            top = await self._collection.top_k(
                initial_model, _SUBSTITUTE_POSITIVE_COUNT, exclude=labelled_ids
            )
            positives = np.concatenate(
                [positives, (await self._find_rows(top.ids)).vectors.reshape(-1, width)]
            )
        sampled = await sample_negatives(self._collection, len(positives), len(negatives), labelled_ids)
        if not len(negatives) and not len(sampled):
            raise InputError("there is no image to use as a negative example; add more, or mark one wrong")
        return await train_for_collection(
            self._collection, positives, negatives, learner=learner, sampled=sampled
        )


def _validate_labels(labels: Marks) -> _ValidatedLabels:
    if labels.learner is not None:
        validate_learner(labels.learner)
    label_lists = (labels.positives, labels.negatives, labels.positive_vectors, labels.negative_vectors)
    label_count = sum(len(label_list) for label_list in label_lists)
    limits.require_at_most("the count of marks", label_count, limits.MAX_MARKS, "train with topclass train")
    positive_ids = list(dict.fromkeys(validate_ids(labels.positives)))
    negative_ids = list(dict.fromkeys(validate_ids(labels.negatives)))
    if conflicting_ids := set(positive_ids) & set(negative_ids):
        raise InputError(
            f"id {min(conflicting_ids)!r:.80} is in both positives and negatives; remove it from one"
        )
    return _ValidatedLabels(
        positive_ids=positive_ids,
        negative_ids=negative_ids,
        positive_vectors=validate_vectors(labels.positive_vectors),
        negative_vectors=validate_vectors(labels.negative_vectors),
    )


def _compute_cache_key(
    learner: str | None, initial_model: Model | None, positives: list[np.ndarray], negatives: list[np.ndarray]
) -> bytes:
    """Hash the training inputs. The key uses vectors instead of ids, because a row can be replaced."""
    header = f"{learner} {initial_model and initial_model.digest} {len(positives)} {len(negatives)}"
    digest = hashlib.sha256(header.encode())
    for vector in (*positives, *negatives):
        digest.update(vector.tobytes())
    return digest.digest()
