"""Runs the coroutines of concepts without an event loop, on a backend that never suspends them."""

import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate

from topclass.concepts.concept import AsyncConcept


def run_to_completion[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Return the result of `coroutine`, which must not suspend."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise RuntimeError("a coroutine suspended on a blocking backend")


def _wrap_coroutine[**P, T](
    method: Callable[Concatenate[AsyncConcept, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Concept, P], T]:
    def call_method(self: Concept, /, *arguments: P.args, **options: P.kwargs) -> T:
        return run_to_completion(method(self.async_concept, *arguments, **options))

    functools.update_wrapper(call_method, method)
    return call_method


def _wrap_iterator[**P, T](
    method: Callable[Concatenate[AsyncConcept, P], AsyncIterator[T]],
) -> Callable[Concatenate[Concept, P], Iterator[T]]:
    def iter_items(self: Concept, /, *arguments: P.args, **options: P.kwargs) -> Iterator[T]:
        items = method(self.async_concept, *arguments, **options)

        async def read_next_item() -> T | None:
            return await anext(items, None)

        while (item := run_to_completion(read_next_item())) is not None:
            yield item

    functools.update_wrapper(iter_items, method)
    return iter_items


class Concept:
    """A named set of labels in an `Index`. Get one from `Index.open_concept`. It is thread-safe."""

    def __init__(self, async_concept: AsyncConcept) -> None:
        self.async_concept = async_concept
        self.name = async_concept.name

    set_text = _wrap_coroutine(AsyncConcept.set_text)
    add_labels = _wrap_coroutine(AsyncConcept.add_labels)
    remove_labels = _wrap_coroutine(AsyncConcept.remove_labels)
    get_labels = _wrap_coroutine(AsyncConcept.get_labels)
    import_labels = _wrap_coroutine(AsyncConcept.import_labels)
    export_labels = _wrap_coroutine(AsyncConcept.export_labels)
    add_example = _wrap_coroutine(AsyncConcept.add_example)
    remove_example = _wrap_coroutine(AsyncConcept.remove_example)
    get_examples = _wrap_coroutine(AsyncConcept.get_examples)
    get_summary = _wrap_coroutine(AsyncConcept.get_summary)
    suggest_ids = _wrap_coroutine(AsyncConcept.suggest_ids)
    suggest_rows = _wrap_coroutine(AsyncConcept.suggest_rows)
    rank_rows = _wrap_coroutine(AsyncConcept.rank_rows)
    train_model = _wrap_coroutine(AsyncConcept.train_model)
    sample_audit_ids = _wrap_coroutine(AsyncConcept.sample_audit_ids)
    estimate_matches = _wrap_coroutine(AsyncConcept.estimate_matches)
    export_matches = _wrap_iterator(AsyncConcept.export_matches)

    def __repr__(self) -> str:
        return f"<Concept {self.name!r}>"
