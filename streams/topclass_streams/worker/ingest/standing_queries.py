"""Score new descriptors with the model of each standing query, and encode the matches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from topclass.errors import ModelError
from topclass.models.model import Model
from topclass_streams.messages.changelog import decode_entry_attributes, decode_entry_vectors
from topclass_streams.messages.serialization import encode_message
from topclass_streams.metadata.model_registry import StandingQuery
from topclass_streams.worker.ingest.validation import ValidatedDescriptors


class ActiveQuery(NamedTuple):
    model_name: str
    query: StandingQuery
    model: Model


def find_matches(
    descriptors: ValidatedDescriptors, width: int, partition: int, active_queries: Sequence[ActiveQuery]
) -> tuple[list[bytes], list[bytes]]:
    """Return the keys and the JSON values for the matches topic."""
    keys = []
    values = []
    entries_by_index = {
        index: entry
        for index, entry in enumerate(descriptors.entries)
        if entry is not None and descriptors.records[index].offset not in descriptors.updates
    }
    indices = list(entries_by_index)
    entries = list(entries_by_index.values())
    vectors = decode_entry_vectors(entries, width)
    offsets = np.array([descriptors.records[index].offset for index in indices], np.int64)
    for model_name, query, model in active_queries:
        start_offset = query.start_offsets[partition] if partition < len(query.start_offsets) else 0
        scores = _score_vectors(model, vectors)
        rows = np.flatnonzero((scores >= query.min_score) & (offsets >= start_offset)).tolist()
        for row, attributes in zip(
            rows, decode_entry_attributes([entries[row] for row in rows], width), strict=True
        ):
            id_ = descriptors.ids[indices[row]]
            match = {
                "model": model_name,
                "id": id_,
                "score": float(scores[row]),
                "attributes": attributes,
                "offset": {str(partition): int(offsets[row])},
            }
            keys.append(id_.encode())
            values.append(encode_message(match, binary=False))
    return keys, values


def _score_vectors(model: Model, vectors: np.ndarray) -> np.ndarray:
    """Return the scores. Bisection isolates a row whose score overflows, and that row scores -inf."""
    try:
        return model.decision_function(vectors)
    except ModelError:
        if len(vectors) <= 1:
            return np.full(len(vectors), -np.inf)
        return np.concatenate([_score_vectors(model, half) for half in np.array_split(vectors, 2)])
