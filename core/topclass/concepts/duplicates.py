"""Finds near duplicates: rows that are much closer to each other than neighbouring rows usually are."""

from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from topclass.concepts.backend import Backend
from topclass.concepts.classifier import read_sample
from topclass.concepts.selection import MatchPage
from topclass.models.distances import Distance
from topclass.query.results import Result

_PROBE_COUNT = 64
_SAMPLE_SIZE = 500
_NEIGHBOUR_RANK = 10  # beyond the copies of a row that a sample is likely to contain
_RADIUS_RATIO = 0.3
_WINDOW_SIZE = 10_000
_BATCH_SIZE = 500


class DuplicateFilter:
    """Accepts vectors that are not near duplicates of the latest `_WINDOW_SIZE` accepted ones.

    Near duplicates have similar scores, so they are close to each other in a ranking. The window therefore
    finds them in time linear in the length of the ranking.

    Args:
        metric: The collection's distance.
        sample: Random rows of the collection, (count, width), which set the scale of distances.
    """

    def __init__(self, metric: Distance, sample: np.ndarray) -> None:
        self._metric = metric
        distances = np.sort(metric(sample[:_PROBE_COUNT], sample[:_SAMPLE_SIZE]), axis=1)
        self._radius = _RADIUS_RATIO * np.median(distances[:, min(_NEIGHBOUR_RANK, len(sample) // 2)])
        self._accepted = sample[:0]

    def find_near_pairs(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Return whether each row of `left` is a near duplicate of each row of `right`."""
        if not len(left) or not len(right):
            return np.zeros((len(left), len(right)), bool)
        return self._metric(left, right) <= self._radius

    def accept_vectors(self, vectors: np.ndarray) -> list[int]:
        """Return the indices of the `vectors` that are accepted. An earlier one takes precedence."""
        accepted_indices = []
        for start in range(0, len(vectors), _BATCH_SIZE):
            batch = vectors[start : start + _BATCH_SIZE]
            is_rejected = self.find_near_pairs(batch, self._accepted).any(axis=1)
            is_near = self.find_near_pairs(batch, batch)
            for index in range(len(batch)):
                if not is_rejected[index]:
                    accepted_indices.append(start + index)
                    is_rejected[index + 1 :] |= is_near[index, index + 1 :]
            self._accepted = np.concatenate([self._accepted, batch[~is_rejected]])[-_WINDOW_SIZE:]
        return accepted_indices


async def drop_duplicates[Page: Result](backend: Backend, pages: AsyncIterator[Page]) -> AsyncIterator[Page]:
    """Yield the non-empty `pages` without near duplicates of earlier rows. A labelled row always stays."""
    if not (sample := await read_sample(backend)):
        return
    duplicates = DuplicateFilter((await backend.read_vector_space()).metric, sample.vectors)
    async for page in pages:
        rows = await backend.rows.find(page.ids)
        indices = await backend.run_blocking(partial(duplicates.accept_vectors, rows.vectors))
        accepted_ids = {rows.ids[index] for index in indices}
        is_kept = np.array([id_ in accepted_ids for id_ in page.ids])
        changes: dict[str, Any] = {}
        if isinstance(page, MatchPage):
            is_kept |= page.labelled
            changes["labelled"] = list(compress(page.labelled, is_kept))
        if page.attributes is not None:
            changes["attributes"] = list(compress(page.attributes, is_kept))
        if is_kept.any():
            yield replace(page, ids=list(compress(page.ids, is_kept)), scores=page.scores[is_kept], **changes)
