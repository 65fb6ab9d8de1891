"""Converts the sources of `topclass label` to labels, all of which are read before any is stored."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from topclass import limits
from topclass.concepts.concept import AsyncConcept, compute_example_key, validate_labels
from topclass.concepts.label_files import collect_labels, parse_label_entries
from topclass.data.rows import Rows
from topclass_app.collection.protocol import Collection
from topclass_app.reporting import Reporter
from topclass_app.services.id_matching import match_ids
from topclass_app.services.sources import ExampleReader


class LabelUpdate:
    """Collects labels for rows of `collection`, and examples from outside it."""

    def __init__(self, collection: Collection, reporter: Reporter, file_options: dict[str, Any]) -> None:
        self._collection = collection
        self._reporter = reporter
        self._file_options = file_options
        self._labels: dict[str, bool] = {}
        self._examples: list[tuple[np.ndarray, bool]] = []
        self.skipped_count = 0

    async def read_label_file(self, contents: bytes) -> None:
        entries = parse_label_entries(contents)
        self._labels |= collect_labels(entries, (await match_ids(self._collection, entries)).entry_ids)

    async def read_sources(self, positive_sources: Sequence[str], negative_sources: Sequence[str]) -> None:
        positive_ids, positive_vectors = await self._read_rows(positive_sources)
        negative_ids, negative_vectors = await self._read_rows(negative_sources)
        self._labels |= validate_labels(positive_ids, negative_ids)
        self._examples += [(vector, True) for vector in positive_vectors]
        self._examples += [(vector, False) for vector in negative_vectors]
        limits.require_at_most(
            "the count of examples from outside the collection",
            len(self._examples),
            limits.MAX_CONCEPT_EXAMPLES,
            "add them to the collection first",
        )

    async def store_labels(self, concept: AsyncConcept, removed_sources: Sequence[str]) -> None:
        """Remove the labels of `removed_sources` from `concept`, and store the collected ones."""
        # The id of a deleted row is not a source, but it can have a label.
        labels = (await concept.read_state()).labels
        ids, vectors = await self._read_rows([source for source in removed_sources if source not in labels])
        await concept.remove_labels([*ids, *(source for source in removed_sources if source in labels)])
        for vector in vectors:
            await concept.remove_example(compute_example_key(vector))
        await concept.store_labels(self._labels, allow_missing=True)
        for vector, is_positive in self._examples:
            await concept.add_example(vector, is_positive)

    async def _read_rows(self, sources: Sequence[str]) -> tuple[list[str], list[np.ndarray]]:
        """Return the ids of the `sources` that are rows of the collection, and the vectors of the others."""
        if not sources:
            return [], []
        status = await self._collection.status()
        reader = ExampleReader(
            self._collection,
            status["describer"],
            self._reporter,
            limits.MAX_LABELS,
            width=status["width"],
            **self._file_options,
        )
        rows = await reader.read_sources(sources)
        self.skipped_count += reader.skipped_count
        stored = await self._collection.find(rows.ids) if rows else Rows.create_empty(None)
        # A descriptor file numbers its rows, so an equal id alone does not identify a row of the collection.
        stored_vectors = dict(zip(stored.ids, stored.vectors, strict=True))
        ids = []
        vectors = []
        for id_, vector in zip(rows.ids, rows.vectors, strict=True):
            if id_ in stored_vectors and np.array_equal(stored_vectors[id_], vector):
                ids.append(id_)
            else:
                vectors.append(vector)
        return ids, vectors
