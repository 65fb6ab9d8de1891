"""Implement each read as two functions without I/O: execute it on some shards, and merge the results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from topclass import multi_shard
from topclass.data.id_hash import hash_ids
from topclass.data.rows import Rows
from topclass.models.model import Model
from topclass.query.filters import intersect_names
from topclass.query.results import Result, merge_results
from topclass_streams.messages.changelog import compute_shard_ids
from topclass_streams.messages.request import Operation
from topclass_streams.messages.row_update import compute_version
from topclass_streams.messages.serialization import Payload, decode_vector

if TYPE_CHECKING:
    from topclass.index import Index


@dataclass(frozen=True)
class LocalShards:
    """The shards that one worker reads for a task. A shard that has never had a row has no index."""

    indexes: Mapping[int, Index]  # The keys are shard ids.
    collection_fraction: float

    @property
    def stores(self) -> list[Any]:
        return [index.store for index in self.indexes.values()]


class OperationHandler(NamedTuple):
    execute: Callable[[Operation, Model | None, LocalShards], Payload]
    merge: Callable[[Operation, Sequence[Payload]], Payload]


def select_shards(operation: Operation, shard_count: int) -> list[int]:
    """Return the sorted ids of the shards that `operation` must visit."""
    if operation.spec.routes_by_ids:
        return np.unique(compute_shard_ids(operation.ids, shard_count)).tolist()
    return list(range(shard_count))


def execute_operation(operation: Operation, model: Model | None, shards: LocalShards) -> Payload:
    return HANDLERS[operation.name].execute(operation, model, shards)


def merge_partial_results(operation: Operation, payloads: Sequence[Payload]) -> Payload:
    return HANDLERS[operation.name].merge(operation, payloads)


def _execute_top_k(operation: Operation, model: Model | None, shards: LocalShards) -> Payload:
    assert model is not None
    return multi_shard.search_top_k(
        shards.stores, model, operation.query, shards.collection_fraction
    ).to_json()


def _execute_nearest(operation: Operation, _: Model | None, shards: LocalShards) -> Payload:
    assert operation.vector is not None
    return multi_shard.search_nearest(shards.stores, operation.vector, operation.query).to_json()


def _execute_find(operation: Operation, _: Model | None, shards: LocalShards) -> Payload:
    unique_ids = list(dict.fromkeys(operation.ids))
    shard_rows = [index.find(unique_ids) for index in shards.indexes.values()]
    return {"results": [row for rows in shard_rows for row in _serialize_rows(rows, [0] * len(rows))]}


def _execute_page(operation: Operation, _: Model | None, shards: LocalShards) -> Payload:
    rows = multi_shard.read_page(shards.stores, operation.after or "", operation.n)
    return {"results": _serialize_rows(rows, hash_ids(rows.ids).tolist())}


def _execute_sample(operation: Operation, _: Model | None, shards: LocalShards) -> Payload:
    """Rank each shard's sample by the smallest order statistics of one exponential variate per row.

    The n lowest ranks over all shards are then a uniform sample, whatever the shards' sizes. Only the rows
    among the n lowest local ranks are read.
    """
    seeds = {}
    ranks = {}
    for shard_id, index in shards.indexes.items():
        rng = np.random.default_rng(None if operation.seed is None else [operation.seed, shard_id])
        seeds[shard_id] = int(rng.integers(2**31))
        row_count = len(index)
        remaining_counts = row_count - np.arange(min(operation.n, row_count))
        ranks[shard_id] = rng.permutation(np.cumsum(rng.exponential(1 / remaining_counts)))
    max_rank = np.sort(np.concatenate([[0], *ranks.values()]))[: operation.n + 1][-1]
    results = []
    for shard_id, index in shards.indexes.items():
        indices = np.flatnonzero(ranks[shard_id] <= max_rank)
        rows = multi_shard.sample_rows(index.store, operation.n, seeds[shard_id], indices)
        # A concurrent delete may leave fewer rows than ranks.
        results += _serialize_rows(rows, ranks[shard_id][indices][: len(rows)].tolist())
    return {"results": results}


def _execute_count(operation: Operation, _: Model | None, shards: LocalShards) -> Payload:
    summary = multi_shard.summarize_filter(shards.stores, operation.where)
    return {"count": summary.row_count, "unknown_attributes": summary.unknown_attributes}


def _execute_page_versions(operation: Operation, _: Model | None, shards: LocalShards) -> Payload:
    rows = multi_shard.read_page(shards.stores, operation.after or "", operation.n, operation.where)
    return {"results": _serialize_versions(rows)}


def _execute_lookup_versions(operation: Operation, _: Model | None, shards: LocalShards) -> Payload:
    indexes = shards.indexes.values()
    return {"results": [row for index in indexes for row in _serialize_versions(index.find(operation.ids))]}


def _merge_searches(operation: Operation, payloads: Sequence[Payload], *, nearest: bool) -> Payload:
    if len(payloads) == 1:
        return payloads[0]
    return merge_results(list(map(Result.from_json, payloads)), operation.query, nearest=nearest).to_json()


def _merge_by_id(operation: Operation, payloads: Sequence[Payload], *, require_all: bool) -> Payload:
    rows_by_id = {row["id"]: row for payload in payloads for row in payload["results"]}
    if require_all:
        Rows(list(rows_by_id), np.empty(0), []).require_ids(list(dict.fromkeys(operation.ids)))
    return _build_rows_reply([rows_by_id[id_] for id_ in operation.ids if id_ in rows_by_id])


def _merge_by_rank(operation: Operation, payloads: Sequence[Payload]) -> Payload:
    rows = [row for payload in payloads for row in payload["results"]]
    return _build_rows_reply(sorted(rows, key=lambda row: (row["rank"], row["id"]))[: operation.n])


def _merge_counts(_: Operation, payloads: Sequence[Payload]) -> Payload:
    reply: Payload = {"count": sum(payload["count"] for payload in payloads)}
    if names := intersect_names(payload.get("unknown_attributes", []) for payload in payloads):
        reply["unknown_attributes"] = names
    return reply


def _merge_versions(operation: Operation, payloads: Sequence[Payload]) -> Payload:
    """Return the first `operation.n` rows in page order, or all if they were requested by id."""
    rows = [row for payload in payloads for row in payload["results"]]
    if operation.spec.routes_by_ids:
        return {"results": rows}
    ids = [row["id"] for row in rows]
    return {"results": [rows[index] for index in np.lexsort((ids, hash_ids(ids)))[: operation.n].tolist()]}


def _serialize_versions(rows: Rows) -> list[Payload]:
    return [
        {"id": id_, "version": compute_version(attributes)}
        for id_, attributes in zip(rows.ids, rows.attributes, strict=True)
    ]


def _serialize_rows(rows: Rows, ranks: Sequence[float]) -> list[Payload]:
    return [
        {"id": id_, "vector": vector, "attributes": attributes, "rank": rank}
        for id_, vector, attributes, rank in zip(rows.ids, rows.vectors, rows.attributes, ranks, strict=True)
    ]


def _build_rows_reply(rows: Sequence[Payload]) -> Payload:
    return {
        "results": [
            {"id": row["id"], "vector": decode_vector(row["vector"]), "attributes": row["attributes"]}
            for row in rows
        ]
    }


# Every entry of `OPERATION_SPECS` that reads rows has a handler.
HANDLERS = {
    "top_k": OperationHandler(_execute_top_k, partial(_merge_searches, nearest=False)),
    "nearest": OperationHandler(_execute_nearest, partial(_merge_searches, nearest=True)),
    "get": OperationHandler(_execute_find, partial(_merge_by_id, require_all=True)),
    "find": OperationHandler(_execute_find, partial(_merge_by_id, require_all=False)),
    "sample": OperationHandler(_execute_sample, _merge_by_rank),
    "page": OperationHandler(_execute_page, _merge_by_rank),
    "count": OperationHandler(_execute_count, _merge_counts),
    "page_versions": OperationHandler(_execute_page_versions, _merge_versions),
    "lookup_rows": OperationHandler(_execute_find, partial(_merge_by_id, require_all=False)),
    "lookup_versions": OperationHandler(_execute_lookup_versions, _merge_versions),
}
