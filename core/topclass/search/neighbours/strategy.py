"""The `neighbours` strategy of Amato et al.: the s nearest rows to each positive support vector."""

import math
from collections.abc import Sequence

import numpy as np

from topclass.errors import ModelError
from topclass.models.distances import Distance
from topclass.models.model import Model
from topclass.query.options import Query
from topclass.query.results import Work
from topclass.search.candidates import Candidates, Shard
from topclass.search.neighbours.duplicates import find_near_rows
from topclass.search.neighbours.knn import find_footrule_slots, find_neighbour_slots
from topclass.search.scoring.approximate_scorer import ApproximateScorer


def validate_model(model: Model, metric: Distance) -> None:
    """Check that the strategy applies to `model`.

    Raises:
        ModelError: The kernel does not decrease with `metric`, or no support vector is positive.
    """
    kernel = model.kernel
    reason = None
    if kernel.distance is None:
        reason = f"the {kernel.name} kernel is not a function of distance"
    elif kernel.distance != metric:
        reason = f"the kernel's distance is {kernel.distance} and the index's is {metric}"
    elif (model.scale is not None and (metric.nonlinear_transforms or np.ptp(model.scale) > 0)) or (
        model.shift is not None and metric.nonlinear_transforms
    ):
        reason = "the model rescales features, which changes the distance"
    elif model.transforms:
        reason = "the model normalises or projects vectors, which changes the distance"
    elif not (model.coefficients > 0).any():
        reason = "the model has no positive support vectors"
    if reason:
        raise ModelError(
            f'"neighbours" needs a kernel that falls with the distance of the index, but {reason}; '
            'use "guided", which takes any model'
        )


def find_candidates(
    shards: Sequence[Shard], scorer: ApproximateScorer, query: Query, share: float, work: Work
) -> Candidates:
    """Return the rescored rows that are among the `query.s * share` nearest to a positive support vector."""
    s = math.ceil(query.s * share)
    snapshot = shards[0].snapshot
    points = scorer.prepared.positive_support_vectors
    if snapshot.posting_lists:
        slots = find_footrule_slots(shards, points, s, query, work)
    else:
        slots = find_neighbour_slots(shards, points, s, work, snapshot.metric)
    candidates = scorer.score_slots(shards, slots)
    is_duplicate = [
        np.isin(shard_slots, find_near_rows(shard.lists, points).duplicates)
        for shard, shard_slots in zip(shards, slots, strict=True)
    ]
    candidates.scores[np.concatenate(is_duplicate)] = np.nan  # Reranking reads a row without a score.
    work.estimated_recall = None
    return candidates
