"""Merges the exports of several concepts, in memory, giving each row its tags."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

import numpy as np

from topclass import limits
from topclass.concepts.selection import MatchPage


@dataclass(eq=False)
class TaggedPage(MatchPage):
    """A page of several concepts. A row's score is its highest, and `tags` names the concepts it is in."""

    tags: list[list[str]] = field(default_factory=list)


@dataclass
class _TaggedRow:
    attributes: dict[str, Any]
    score: float = 0.0
    is_labelled: bool = False
    tags: list[str] = field(default_factory=list)


async def merge_concept_pages(
    pages_by_name: Mapping[str, AsyncIterator[MatchPage]],
) -> AsyncIterator[TaggedPage]:
    """Yield the union of the concepts' rows, in descending order of score."""
    rows: dict[str, _TaggedRow] = {}
    has_attributes = False
    for name, pages in pages_by_name.items():
        async for page in pages:
            has_attributes = page.attributes is not None
            for index, (id_, score) in enumerate(page):
                row = rows.setdefault(id_, _TaggedRow(page.attributes[index] if page.attributes else {}))
                row.score = max(row.score, score)
                row.is_labelled |= page.labelled[index]
                row.tags.append(name)
    for ids in batched(sorted(rows, key=lambda id_: -rows[id_].score), limits.MAX_K, strict=False):
        yield TaggedPage(
            list(ids),
            np.array([rows[id_].score for id_ in ids]),
            [rows[id_].attributes for id_ in ids] if has_attributes else None,
            labelled=[rows[id_].is_labelled for id_ in ids],
            tags=[rows[id_].tags for id_ in ids],
        )
