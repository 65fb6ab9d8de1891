"""Prepares the export of a model's ranking, or of concepts, for the command line and the HTTP API."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from topclass.concepts.duplicates import drop_duplicates
from topclass.concepts.selection import Selection
from topclass.errors import InputError
from topclass.query.results import Result
from topclass_app.collection.protocol import Collection
from topclass_app.services.concept_tags import merge_concept_pages


@dataclass(frozen=True)
class Export:
    """An export whose models and thresholds are fixed.

    Attributes:
        iter_pages: Returns the rows, in non-empty pages. It can be called more than once.
        include: The attributes of each row: True for all, or their names.
        page_fields: The list attributes that each page has beyond those of a `Result`.
    """

    iter_pages: Callable[[], AsyncIterator[Result]]
    include: Any
    page_fields: tuple[str, ...] = ()


async def prepare_model_export(
    collection: Collection, model: Any, options: dict[str, Any], collapse_duplicates: bool = False
) -> Export:
    """Return the export of the rows that match the query `options`, as `model` ranks them."""
    # A name is resolved once, because re-registering it between pages would mix two rankings.
    model = await collection.model(model) if isinstance(model, str) else model

    def iter_pages() -> AsyncIterator[Result]:
        pages = collection.export(model, **{"min_score": None} | options)
        return drop_duplicates(collection.concepts.backend, pages) if collapse_duplicates else pages

    return Export(iter_pages, options.get("include", ()))


async def prepare_concept_export(
    collection: Collection,
    names: Sequence[str],
    min_precision: float | None,
    options: dict[str, Any],
    collapse_duplicates: bool = False,
) -> Export:
    """Return the export of the concepts `names`. With several, each row has tags.

    Raises:
        NotFoundError: A concept does not exist.
        InputError: A concept has no positive or text, or lacks the audit that `min_precision` needs, or
            `options` has a query option other than `where`, `include` and `exclude`.
    """
    if unsupported := options.keys() - {"where", "include", "exclude"}:
        raise InputError(f"a concept sets its own order and threshold; omit {min(unsupported)}")
    selections: dict[str, Selection] = {}
    for name in names:
        concept = await collection.open_concept(name, create=False)
        selections[concept.name] = await concept.select_matches(min_precision, where=options.get("where"))
    include = options.get("include", ())

    def iter_pages() -> AsyncIterator[Result]:
        pages_by_name = {
            name: selection.iter_pages(include=include, exclude=options.get("exclude"))
            for name, selection in selections.items()
        }
        if collapse_duplicates:
            backend = collection.concepts.backend
            pages_by_name = {name: drop_duplicates(backend, pages) for name, pages in pages_by_name.items()}
        return merge_concept_pages(pages_by_name) if len(selections) > 1 else pages_by_name.popitem()[1]

    return Export(iter_pages, include, ("labelled", "tags") if len(selections) > 1 else ("labelled",))
