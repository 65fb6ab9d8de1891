"""Implements reads over the stores of one or more shards of a collection."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from topclass.data.rows import Rows
from topclass.data.validation import validate_vectors
from topclass.errors import InputError
from topclass.mifile import row_lookup
from topclass.mifile.generation import Generation, Snapshot
from topclass.mifile.store import Store
from topclass.models.distances import Distance
from topclass.models.kernels import Kernel
from topclass.models.model import Model
from topclass.query.filters import Condition, FilterSummary
from topclass.query.options import Query
from topclass.query.results import Result
from topclass.search.planner import run_search


def _read_with_generations[T](stores: Sequence[Store], read: Callable[[list[Generation]], T]) -> T:
    """Call `read` with each store's current generation, which stays open until it returns."""
    generations = []
    try:
        for store in stores:
            generations.append(store.acquire_generation())
        return read(generations)
    finally:
        for store, generation in zip(stores, generations, strict=False):
            store.release_generation(generation)


def _get_snapshots(generations: Sequence[Generation]) -> list[Snapshot]:
    return [snapshot for generation in generations if (snapshot := generation.snapshot)]


def _find_unknown_attributes(snapshots: Sequence[Snapshot], conditions: Sequence[Condition]) -> list[str]:
    names = (condition.name for condition in conditions)
    return [name for name in names if not any(snapshot.has_attribute(name) for snapshot in snapshots)]


def summarize_filter(stores: Sequence[Store], conditions: Sequence[Condition]) -> FilterSummary:
    """Count the rows of all `stores` that satisfy `conditions`, and name the attributes that no row has."""

    def read_generations(generations: list[Generation]) -> FilterSummary:
        snapshots = _get_snapshots(generations)
        row_count = sum(
            int(np.count_nonzero(snapshot.match_rows(conditions))) if conditions else snapshot.count
            for snapshot in snapshots
        )
        return FilterSummary(row_count, _find_unknown_attributes(snapshots, conditions))

    return _read_with_generations(stores, read_generations)


def sample_rows(store: Store, n: int, seed: int | None, indices: np.ndarray | None = None) -> Rows:
    """Return the rows of `Index.sample(n, seed)`, or only those at `indices` within that sample."""
    with store.use_generation() as generation:
        snapshot = generation.snapshot
        return (
            row_lookup.sample_rows(snapshot, n, seed, indices) if snapshot else Rows.create_empty(store.width)
        )


def read_page(stores: Sequence[Store], after: str, n: int, conditions: Sequence[Condition] = ()) -> Rows:
    """Return the `n` matching rows of all `stores` that follow the id `after`, in (id hash, id) order."""

    def read_generations(generations: list[Generation]) -> Rows:
        if snapshots := _get_snapshots(generations):
            return row_lookup.read_page(snapshots, after, n, conditions)
        return Rows.create_empty(stores[0].width if stores else None)

    return _read_with_generations(stores, read_generations)


def search_top_k(stores: Sequence[Store], model: Model, query: Query, shard_fraction: float = 1.0) -> Result:
    """Run one search over several shards, with a shared threshold and budget.

    Args:
        stores: The shards to search.
        model: The classifier to rank by.
        query: The validated options.
        shard_fraction: The fraction of the collection's shards that `stores` covers.

    Returns:
        The best `query.k` rows of these shards.

    Raises:
        ModelError: The model's width or describer differs from a store's.
    """
    model.validate_threshold(query.min_score, query.order)
    for store in stores:
        model.validate_compatibility(store.width, store.manifest.describer)

    def search_generations(generations: list[Generation]) -> Result:
        result = run_search(generations, model, query, shard_fraction)
        if query.where:
            result.unknown_attributes = _find_unknown_attributes(_get_snapshots(generations), query.where)
        return result

    return _read_with_generations(stores, search_generations)


def search_nearest(stores: Sequence[Store], vector: ArrayLike, query: Query) -> Result:
    """Return the rows nearest to `vector`, by searching with the classifier f(x) = -distance(x, vector).

    Raises:
        InputError: `vector` is not one valid vector, or `query` sets `min_score` or `order`.
    """
    query_vectors = validate_vectors(vector, next((store.width for store in stores if store.width), None))
    if len(query_vectors) != 1:
        raise InputError(f"nearest takes one vector, not {len(query_vectors)}; call it once for each vector")
    if query.min_score is not None or query.order != "best":
        raise InputError("nearest ranks by distance, so it takes neither min_score nor order; leave them out")
    metric = stores[0].metric if stores else Distance.parse("l2")
    after = query.after and (-query.after[0], query.after[1])
    model = Model(Kernel("power", distance=metric), query_vectors, [1.0])
    result = search_top_k(stores, model, Query.parse(query.to_json() | {"after": after, "s": query.k}))
    result.scores = np.abs(result.scores)
    return result
