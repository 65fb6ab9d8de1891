"""A second rescoring, in int16, of the candidates whose int8 scores cannot be told apart.

Scores are dense around the decision boundary, so for uncertain order thousands of rows lie within the int8
error of the results. Rescoring one costs an eighth of reading it.
"""

from collections.abc import Sequence

import numpy as np

from topclass.query.options import Query
from topclass.search.candidates import Candidates, Shard
from topclass.search.parameters import PARAMETERS
from topclass.search.rerank.reranker import create_criteria
from topclass.search.rerank.selection import select_next_batch
from topclass.search.scoring.approximate_scorer import ApproximateScorer


def narrow_candidates(
    shards: Sequence[Shard], candidates: Candidates, scorer: ApproximateScorer, query: Query
) -> Candidates:
    """Return, with int16 scores, those of `candidates` that may be results. Their `rows` hold slots."""
    criteria = create_criteria(query, PARAMETERS.approximate_error_multiplier)
    error_scales = candidates.error_scales.copy()
    batch = np.empty(0, np.int64)
    scores = np.empty(0)
    max_error = 0.0
    # The largest error of the first batch sets the margin, so it must be a large sample.
    batch_size = PARAMETERS.rescored_rows_per_result * query.k + PARAMETERS.initial_rescore_count
    while True:
        batch, slots, max_error, _ = select_next_batch(
            candidates, criteria, batch, scores, max_error, batch_size
        )
        if not len(batch):
            break
        slots_by_shard = [slots[candidates.shard_indices[batch] == i] for i in range(len(shards))]
        scores = scorer.score_slots(shards, slots_by_shard).scores
        batch_size *= 2
    kept = np.flatnonzero(candidates.error_scales == 0)
    return Candidates(*(column[kept] for column in candidates._replace(error_scales=error_scales)))
