"""Trains models that are compatible with a collection."""

import asyncio
from collections.abc import Container
from typing import Any

import numpy as np

from topclass.learning import negatives_wanted, train
from topclass.learning.calibration import SAMPLE_SIZE
from topclass.models.model import Model
from topclass_app.collection.protocol import Collection


async def train_for_collection(
    collection: Collection,
    positives: np.ndarray,
    negatives: np.ndarray | None = None,
    *,
    seed: int = 0,
    **settings: Any,
) -> Model:
    """Train a model with the metric and describer of `collection`.

    Args:
        collection: Supplies the default settings, and random negatives unless `settings` has `sampled`.
        positives: The positive examples, of shape (count, width).
        negatives: The negative examples, if any.
        seed: The seed for sampling and cross-validation.
        **settings: Options for `topclass.train`.

    Returns:
        The trained model.
    """
    status = await collection.status()
    settings = {
        "metric": status["metric"],
        "describer": status["describer"],
        "row_count": status["count"] or None,
    } | settings
    if "sampled" not in settings:
        negative_count = 0 if negatives is None else len(negatives)
        settings["sampled"] = await sample_negatives(collection, len(positives), negative_count, seed=seed)
    return await asyncio.to_thread(train, positives, negatives, seed=seed, **settings)


async def sample_negatives(
    collection: Collection,
    positive_count: int,
    negative_count: int,
    excluded_ids: Container[str] = (),
    seed: int = 0,
) -> np.ndarray:
    """Return the vectors of random rows outside `excluded_ids`, or none if `negative_count` is sufficient."""
    if negative_count >= negatives_wanted(positive_count):
        return np.empty((0, 0), np.float32)
    rows = await collection.sample(SAMPLE_SIZE, seed)
    return rows.vectors[[id_ not in excluded_ids for id_ in rows.ids]]
