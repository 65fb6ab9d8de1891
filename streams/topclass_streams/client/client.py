"""Provide the operations of an index on a collection in Kafka."""

import asyncio
import itertools
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from topclass import limits as core_limits
from topclass.concepts.catalog import ConceptCatalog, ConceptMethods
from topclass.data.attribute_updates import AttributeUpdates, validate_updates
from topclass.data.column_names import (
    align_columns,
    get_column_names,
    require_same_columns,
    validate_column_names,
)
from topclass.data.rows import Id, Rows
from topclass.data.validation import validate_count, validate_ids, validate_number, validate_rows
from topclass.describe.text_query import build_text_model
from topclass.errors import InputError
from topclass.models.model import Model, as_model
from topclass.query.export_paging import ExportPager
from topclass.query.filters import (
    FilterSummary,
    parse_deletion_filter,
    parse_where,
    require_known_attributes,
    serialize_conditions,
)
from topclass.query.options import Options, Query, collect_models
from topclass.query.results import Result
from topclass.storage.model_registry import validate_model_name
from topclass_streams import limits
from topclass_streams.background import cancel_tasks
from topclass_streams.client.concept_backend import KafkaBackend
from topclass_streams.client.descriptor_producer import DescriptorProducer
from topclass_streams.client.request_client import RequestClient
from topclass_streams.errors import UnavailableError
from topclass_streams.kafka import admin
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.connection import EARLIEST, LATEST
from topclass_streams.kafka.errors import KAFKA_ERRORS, suppress_aiokafka_leak_reports
from topclass_streams.kafka.partition_reader import PartitionReader
from topclass_streams.kafka.retry import run_with_retries
from topclass_streams.kafka.security import Security
from topclass_streams.messages.request import OPERATION_SPECS, validate_arguments, validate_query_vector
from topclass_streams.messages.row_update import RowUpdate
from topclass_streams.messages.serialization import Payload, decode_message
from topclass_streams.metadata import topics
from topclass_streams.metadata.model_registry import (
    ModelRegistry,
    StandingQuery,
    decode_model,
    register_model,
    write_standing_query,
)
from topclass_streams.metadata.rejections import read_rejections
from topclass_streams.metadata.settings import Settings, SettingsStore
from topclass_streams.metadata.status import fetch_status

_CONCURRENT_SEARCHES = 16
_STATUS_TIMEOUT_S = 10.0
_WORKER_EXIT_TIMEOUT_S = 20.0
_RECONNECT_TIMEOUT_S = 3.0
_PROGRESS_SAMPLE_INTERVAL_S = 2.0


@asynccontextmanager
async def connect(
    url: str,
    *,
    create: bool = False,
    width: int | None = None,
    metric: Any = None,
    describer: str | None = None,
    shards: int | None = None,
    replication: int | None = None,
    standbys: int | None = None,
    positions: int | None = None,
    security: Security | None = None,
    timeout_s: float = 30,
) -> AsyncIterator[Client]:
    """Connect to a collection, as an async context manager. Any settings passed must match its own.

    Args:
        url: `kafka://HOST:PORT/NAME`. Commas separate several brokers.
        create: Whether to create the collection if it does not exist.
        width: The number of values in a vector.
        metric: The distance that `nearest` uses.
        describer: The name of the describer that produces the vectors.
        shards: The shard count.
        replication: The replication factor of new topics.
        standbys: The number of warm copies of each shard besides its owner's. It needs `create`, and
            also changes an existing collection.
        positions: The number of references that each row is indexed under.
        security: SASL and TLS settings. The default comes from the environment.
        timeout_s: The default timeout of each operation.

    Yields:
        The client.

    Raises:
        InputError: An argument is invalid, or contradicts the collection's settings.
        NotFoundError: The collection does not exist, and `create` is False.
        BrokerError: Kafka is unreachable, or refuses this client.
    """
    address = CollectionAddress.parse(url, security)
    requested = Settings.from_arguments(width, metric, describer, shards, standbys, positions)
    if standbys is not None and not create:
        raise InputError("standbys changes the collection; pass create=True with it")
    timeout_s = _validate_timeout(timeout_s)
    async with AsyncExitStack() as stack:
        stack.enter_context(suppress_aiokafka_leak_reports())
        settings_store = await stack.enter_async_context(SettingsStore(address))
        connection = settings_store.connection
        try:
            await asyncio.wait_for(connection.connect(), timeout_s)
        except KAFKA_ERRORS:  # A slow broker gets the full timeout, but a wrong address fails quickly.
            await run_with_retries(
                connection.connect, f"reach {address}", min(timeout_s, _RECONNECT_TIMEOUT_S)
            )

        async def create_or_open_collection() -> None:
            if create:
                await topics.create_collection(settings_store, requested, replication)
            else:
                await topics.open_collection(settings_store, requested)

        await run_with_retries(create_or_open_collection, f"open {address}", timeout_s)
        yield Client(settings_store, requested, timeout_s, stack)


def _validate_timeout(timeout_s: object) -> float:
    seconds = validate_number("timeout_s", timeout_s)
    if not 0 < seconds <= limits.MAX_TIMEOUT_S:
        raise InputError(f"timeout_s is {seconds:g}; pass more than 0 and at most {limits.MAX_TIMEOUT_S}")
    return seconds


class Client(ConceptMethods):
    """A connection to a collection, which `connect` creates.

    A write returns when Kafka has acknowledged it, and this client's later reads wait for it. Every method
    raises InputError for an invalid argument and BrokerError if Kafka is unreachable. Reads raise
    UnavailableError if no worker, or not every shard, answers before the timeout.
    """

    def __init__(
        self, settings_store: SettingsStore, requested: Settings, timeout_s: float, stack: AsyncExitStack
    ) -> None:
        self._settings_store = settings_store
        self._connection = settings_store.connection
        self._address = settings_store.address
        self._timeout_s = timeout_s
        self._stack = stack
        self._descriptor_producer = DescriptorProducer(settings_store, requested, timeout_s)
        self._request_client = RequestClient(self._address, settings_store.get_group_id("workers"))
        self._registry = ModelRegistry(self._address)
        self._indexed_offsets: dict[str, int] = {}  # This client's writes up to these are on all shards.
        concept_backend = KafkaBackend(self, settings_store, timeout_s)
        self.concepts = ConceptCatalog(concept_backend)
        for resource in (self._descriptor_producer, self._request_client, self._registry, concept_backend):
            stack.push_async_callback(resource.close)

    @property
    def url(self) -> str:
        return str(self._address)

    @property
    def settings(self) -> Settings:
        return self._settings_store.current

    async def add(
        self,
        ids: Iterable[Id],
        vectors: ArrayLike,
        attributes: Iterable[Mapping[str, Any] | None] | None = None,
    ) -> None:
        """Add or replace rows.

        Args:
            ids: One id per row.
            vectors: An array of shape (rows, width). A data frame sets or follows the vector columns.
            attributes: One mapping, or None, per row.
        """
        aligned_vectors = await self._align_columns(vectors)
        rows = await asyncio.to_thread(validate_rows, ids, aligned_vectors, attributes, self.settings.width)
        if aligned_vectors is vectors and (names := get_column_names(vectors)):
            await self.ensure_vector_columns(names)
        await self._descriptor_producer.add_rows(rows)

    async def delete(self, ids: Iterable[Id]) -> None:
        """Delete the rows with these ids. Unknown ids are ignored."""
        await self._descriptor_producer.delete_rows(validate_ids(ids))

    async def delete_where(self, where: Mapping[str, Any]) -> int:
        """Delete the rows that match the filter `where`, and return how many matched.

        A row is kept if another client changes its attributes between the match and the delete.
        """
        where = serialize_conditions(parse_deletion_filter(where))
        require_known_attributes(await self.summarize_filter(where))
        request: Payload = {"op": "page_versions", "where": where, "n": core_limits.MAX_K}
        matched_count = 0
        while rows := (await self._send_request(request))["results"]:
            await self._descriptor_producer.write_updates(
                {row["id"]: RowUpdate(delete_if_version=row["version"]) for row in rows}
            )
            matched_count += len(rows)
            request["after"] = rows[-1]["id"]
        return matched_count

    async def update_attributes(self, ids: Iterable[Id], attributes: AttributeUpdates) -> None:
        """Set some attributes of existing rows, as `Index.update_attributes` does."""
        updates = await asyncio.to_thread(validate_updates, ids, attributes)
        await self._descriptor_producer.write_updates(
            {id_: RowUpdate(update_attributes=update) for id_, update in updates.items()}
        )

    async def count_rows(self, where: Mapping[str, Any] | None = None) -> int:
        """Return the number of rows that match the filter `where`, or of all rows."""
        return (await self.summarize_filter(where)).row_count

    async def summarize_filter(self, where: Mapping[str, Any] | None) -> FilterSummary:
        """Return the number of rows that match `where`, and the attributes in it that no row has."""
        reply = await self._send_request({"op": "count", "where": serialize_conditions(parse_where(where))})
        return FilterSummary(reply["count"], reply.get("unknown_attributes", []))

    async def ensure_settings(self, describer: str | None, width: int | None) -> None:
        """Store `describer` and `width` if they are undecided, and raise InputError if they conflict."""
        requested = Settings.from_arguments(width=width, describer=describer)
        self.settings.require_compatible(requested, self._address)
        await self._call_with_retries(
            lambda: self._settings_store.propose_settings(requested), "store the settings"
        )
        self.settings.require_compatible(requested, self._address)

    async def ensure_vector_columns(self, names: Sequence[str]) -> None:
        """Store `names` as the vector columns if there are none, and raise InputError on a conflict."""
        names = validate_column_names(names, self.settings.width)
        await self.ensure_settings(None, len(names))
        proposal = Settings(vector_columns=names)
        await self._call_with_retries(
            lambda: self._settings_store.propose_settings(proposal), "store the settings"
        )
        require_same_columns(names, self.settings.vector_columns or (), self._address)

    async def settle(self) -> None:
        """Wait until this client's writes are searchable, for as long as the workers make progress."""
        if self._indexed_offsets != self._descriptor_producer.last_offsets:
            await self._send_request({"op": "count"})

    async def top_k(
        self,
        model: Any,
        k: int = 100,
        *,
        label: Any = None,
        allow_partial: bool = False,
        timeout_s: float | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """Find the rows that a model scores highest.

        Args:
            model: A model, or the name of a registered one.
            k: The maximum number of results.
            label: The class to rank by, if `model` is a scikit-learn estimator.
            allow_partial: Whether to list late shards in `missing_shards` instead of raising an error.
            timeout_s: The timeout. The default is the connection's.
            **options: The search options of `Index.top_k`.

        Returns:
            The ids and scores, best first.

        Raises:
            ModelError: The model is invalid, or incompatible with the collection.
            NotFoundError: No model is registered under that name.
        """
        query = Query.parse({"k": k, **options})
        if isinstance(model, str) and label is None:
            operation = {"model": validate_model_name(model)}
            return await self._run_search(operation, query, None, allow_partial, timeout_s)
        return await self._run_search(
            {}, query, await self._prepare_model(model, label), allow_partial, timeout_s
        )

    async def search_batch(
        self,
        models: Iterable[Any],
        k: int = 100,
        *,
        allow_partial: bool = False,
        timeout_s: float | None = None,
        **options: Unpack[Options],
    ) -> list[Result]:
        """Return `top_k` for each of `models`, in order. Several run at once, each with `timeout_s`."""
        parsed_options = Query.parse({"k": k, **options}).to_json()  # `exclude` may be an iterator.
        results: list[Result] = []
        for batch in itertools.batched(collect_models(models), _CONCURRENT_SEARCHES, strict=False):
            results += await asyncio.gather(
                *(
                    self.top_k(model, allow_partial=allow_partial, timeout_s=timeout_s, **parsed_options)
                    for model in batch
                )
            )
        return results

    async def nearest(
        self,
        vector: ArrayLike,
        k: int = 10,
        *,
        allow_partial: bool = False,
        timeout_s: float | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """Return the `k` rows nearest to `vector`, with distances as scores. See `top_k` for the rest."""
        query = Query.parse({"k": k, **options})
        operation = {
            "op": "nearest",
            "vector": validate_query_vector(await self._align_columns(vector)),
            "k": query.k,
        }
        return await self._run_search(operation, query, None, allow_partial, timeout_s)

    async def search_text(
        self,
        text: str,
        k: int = 100,
        *,
        allow_partial: bool = False,
        timeout_s: float | None = None,
        **options: Unpack[Options],
    ) -> Result:
        """Return the `k` images that best match `text`, encoded in this process. See `top_k` for the rest."""
        if self.settings.describer is None:  # another client may have added the first image since
            await self._settings_store.refresh()
        model = await asyncio.to_thread(build_text_model, self.settings.describer, text)
        return await self.top_k(model, k, allow_partial=allow_partial, timeout_s=timeout_s, **options)

    async def export(
        self, model: Any, min_score: float | None = 0.0, **options: Any
    ) -> AsyncIterator[Result]:
        """Yield pages of all rows that `model` scores at least `min_score`, best first."""
        label = options.pop("label", None)
        if label is not None or not isinstance(model, str):
            model = as_model(model, label, needs_boundary=min_score == 0)
        pager = ExportPager(options, min_score)
        while pager.next_options and (page := await self.top_k(model, **pager.next_options)):
            pager.advance_cursor(page)
            yield page

    async def get(self, ids: Iterable[Id]) -> np.ndarray:
        """Return the vectors of `ids`, in order. An unknown id raises NotFoundError."""
        return (await self._fetch_rows_by_id("get", validate_ids(ids))).vectors

    async def find(self, ids: Iterable[Id]) -> Rows:
        """Return the rows of `ids`, in order. Unknown ids are omitted."""
        return await self._fetch_rows_by_id("find", validate_ids(ids))

    async def sample(self, n: int, seed: int | None = None) -> Rows:
        """Return up to `n` rows, drawn uniformly without replacement. `seed` makes the draw repeatable."""
        return await self._fetch_rows([{"op": "sample", **validate_arguments({"n": n, "seed": seed})}])

    async def page(self, after: str | None = None, n: int = 1000) -> Rows:
        """Return up to `n` rows that follow the id `after` in a fixed order. The last page is empty."""
        return await self._fetch_rows([{"op": "page", **validate_arguments({"n": n, "after": after})}])

    async def status(self) -> Payload:
        """Return the status, even without workers. `count` is complete only if `missing_shards` is empty."""
        await self._call_with_retries(self._settings_store.refresh, "read the settings")
        reports = []
        if await self._has_workers():
            with suppress(UnavailableError):
                await self.settle()
            reports = await self._fetch_shard_reports()
        await self._call_with_retries(self._registry.refresh, "read the registry")
        watches = {name: query.min_score for name, query in sorted(self._registry.standing_queries.items())}
        status = await self._call_with_retries(
            lambda: fetch_status(self._connection, self._settings_store, reports), "read offsets"
        )
        return status | {"watches": watches}

    async def list_rejections(self, max_count: int = 20) -> list[Payload]:
        """Return the last `max_count` rejected records, oldest first.

        Each has a `time`, the original's `topic`, `partition`, `offset` and `key`, the start of its `value`,
        and the error's `code` and `reason`.
        """
        max_count = validate_count("the count of rejections", max_count, core_limits.MAX_K)
        return await self._call_with_retries(
            lambda: read_rejections(self._address, max_count), "read the rejected records"
        )

    async def register(self, name: str, model: Any, *, label: Any = None) -> None:
        """Store `model` under `name`, replacing any other. An incompatible model raises ModelError."""
        name = validate_model_name(name)
        model = await self._prepare_model(model, label)
        producer = self._descriptor_producer.producer
        await self._call_with_retries(lambda: register_model(producer, name, model), "register the model")

    async def models(self) -> list[str]:
        """Return the sorted names of the registered models."""
        await self._call_with_retries(self._registry.refresh, "read the registry")
        return sorted(self._registry.digests)

    async def model(self, name: str) -> Model:
        """Return the model that is registered as `name`, or raise NotFoundError."""
        digest = await self._fetch_model_digest(name)
        return decode_model(
            await self._call_with_retries(
                lambda: self._registry.blob_store.read_blob(digest), "read the model"
            )
        )

    async def watch(
        self, name: str, min_score: float | None = None, *, from_start: bool = False
    ) -> AsyncIterator[Payload]:
        """Start or update a standing query, which runs until `unwatch`.

        Args:
            name: The name of a registered model.
            min_score: The lowest score that matches. The default is the previous value, or 0.
            from_start: Whether to include the earlier matches that the topic retains.

        Returns:
            An endless iterator of matches, which the caller need not consume.

        Raises:
            NotFoundError: No model is registered as `name`.
            LimitError: The collection has too many standing queries.
        """
        model = await self._prepare_model(await self.model(name))
        standing_queries = self._registry.standing_queries
        query_count = len({name, *standing_queries})
        core_limits.require_at_most(
            "the count of standing queries", query_count, limits.MAX_STANDING_QUERIES, "end one"
        )
        reader = await self._stack.enter_async_context(PartitionReader(self._address, "matches"))
        await self._call_with_retries(
            lambda: reader.seek(EARLIEST if from_start else LATEST), "read the matches"
        )
        end_offsets = await self._call_with_retries(
            lambda: self._connection.fetch_end_offsets("descriptors"), "read offsets"
        )
        previous = standing_queries.get(name, StandingQuery(0.0, end_offsets))
        min_score = previous.min_score if min_score is None else validate_number("min_score", min_score)
        model.validate_threshold(min_score)
        await self._write_standing_query(name, StandingQuery(min_score, previous.start_offsets))
        matches = (
            decode_message(record.value, Payload, "a match") async for record in reader.consume_records()
        )
        return (match async for match in matches if match["model"] == name)

    async def unwatch(self, name: str) -> None:
        """End the standing query on the model `name`. An unknown model raises NotFoundError."""
        await self._fetch_model_digest(name)
        await self._write_standing_query(name, None)

    async def backup(
        self, folder: str | os.PathLike[str], on_progress: Callable[[int, int], None] | None = None
    ) -> int:
        """Build or update, from the changelog, a state directory that a new worker can start from.

        Args:
            folder: The directory.
            on_progress: A callback that receives the numbers of changelog records read and in total.

        Returns:
            The row count.

        Raises:
            StoreError: The directory is in use, is not writable, or belongs to another collection.
        """
        from topclass_streams.shard.backup import create_backup  # This import loads Numba.

        await self.settle()
        models = {name: await self.model(name) for name in await self.models()}
        backend = self.concepts.backend
        concepts = {name: await backend.read_records(name) for name in await backend.read_concept_names()}
        return await create_backup(
            folder, self._settings_store, models, concepts, self._timeout_s, on_progress
        )

    async def drop(self) -> None:
        """Delete the collection. Running workers delete their shards and exit."""
        await self._request_client.close()
        await self._descriptor_producer.close()
        await run_with_retries(
            lambda: topics.drop_collection(self._settings_store, _WORKER_EXIT_TIMEOUT_S),
            f"drop {self._address}",
            self._timeout_s + _WORKER_EXIT_TIMEOUT_S,
        )

    async def _prepare_model(self, model: Any, label: Any = None) -> Model:
        """Return `model`, converted, validated against the settings and aligned to the vector columns."""
        model = as_model(model, label)
        model.validate_compatibility(self.settings.width, self.settings.describer)
        return model.align_features(await self._fetch_vector_columns()) if model.feature_names else model

    async def _align_columns(self, vectors: ArrayLike) -> ArrayLike:
        return (
            align_columns(vectors, await self._fetch_vector_columns())
            if get_column_names(vectors)
            else vectors
        )

    async def _fetch_vector_columns(self) -> tuple[str, ...] | None:
        return await self._call_with_retries(self._settings_store.fetch_vector_columns, "read the settings")

    async def _run_search(
        self,
        operation: Payload,
        query: Query,
        model: Model | None,
        allow_partial: bool,
        timeout_s: float | None,
    ) -> Result:
        reply = await self._send_request(operation | query.to_json(), model, bool(allow_partial), timeout_s)
        result = Result.from_json(reply)
        if query.include and not result:
            result.attributes = []
        return result

    async def _fetch_rows_by_id(self, op: str, ids: list[str]) -> Rows:
        return await self._fetch_rows(
            [
                {"op": op, "ids": list(batch)}
                for batch in itertools.batched(ids, core_limits.MAX_K, strict=False)
            ]
        )

    async def _fetch_rows(self, operations: Sequence[Payload]) -> Rows:
        results = [
            row for operation in operations for row in (await self._send_request(operation))["results"]
        ]
        vectors = np.frombuffer(bytearray().join([row["vector"] for row in results]), "<f4")
        return Rows(
            [row["id"] for row in results],
            vectors.reshape(len(results), -1 if results else self.settings.width or 0),
            [row["attributes"] for row in results],
        )

    async def _send_request(
        self,
        operation: Payload,
        model: Model | None = None,
        allow_partial: bool = False,
        timeout_s: float | None = None,
    ) -> Payload:
        """Return the reply. The default timeout is extended while workers index this client's writes."""
        self._settings_store.require_not_dropped()
        can_extend_timeout = timeout_s is None and not allow_partial
        timeout_s = self._timeout_s if timeout_s is None else _validate_timeout(timeout_s)
        offsets = dict(self._descriptor_producer.last_offsets)
        envelope = {"offset": offsets, "allow_partial": allow_partial}
        send = partial(self._request_client.send_request, operation, envelope, timeout_s, model)
        try:
            reply = await send()
        except UnavailableError as error:
            if not can_extend_timeout or offsets == self._indexed_offsets:
                raise
            reply = await self._resend_while_shards_advance(send, error)
        if not OPERATION_SPECS[operation.get("op", "top_k")].routes_by_ids and not reply.get("partial"):
            self._indexed_offsets = offsets
        return reply

    async def _resend_while_shards_advance(
        self, send: Callable[[], Coroutine[None, None, Payload]], error: UnavailableError
    ) -> Payload:
        """Each attempt runs during the check, which takes seconds, in case a failover has just ended."""
        while True:
            attempt = asyncio.create_task(send())
            check = asyncio.create_task(self._are_shards_advancing())
            try:
                await asyncio.wait([attempt, check], return_when=asyncio.FIRST_COMPLETED)
                if attempt.done() or check.result():
                    try:
                        return await attempt
                    except UnavailableError as new_error:
                        error = new_error
                if not await check:
                    raise error from None
            finally:
                await cancel_tasks(attempt, check)

    async def _fetch_shard_reports(self) -> list[Payload]:
        timeout_s = min(self._timeout_s, _STATUS_TIMEOUT_S)
        try:
            return (await self._request_client.send_request({"op": "status"}, {}, timeout_s))["shards"]
        except UnavailableError:
            return []

    async def _has_workers(self) -> bool:
        group_id = self._settings_store.get_group_id("workers")
        return bool(
            await self._call_with_retries(
                lambda: admin.fetch_group_members(self._connection, group_id), "list the workers"
            )
        )

    async def _are_shards_advancing(self) -> bool:
        """Return whether every shard has an owner, and some shard's offset is increasing."""
        if not await self._has_workers():
            return False
        offsets_before = [report["offset"] for report in await self._fetch_shard_reports()]
        await asyncio.sleep(min(_PROGRESS_SAMPLE_INTERVAL_S, self._timeout_s))
        offsets_after = [report["offset"] for report in await self._fetch_shard_reports()]
        return bool(offsets_after) and None not in offsets_after and offsets_after != offsets_before

    async def _fetch_model_digest(self, name: str) -> str:
        name = validate_model_name(name)
        return await self._call_with_retries(lambda: self._registry.fetch_digest(name), "read the registry")

    async def _write_standing_query(self, name: str, query: StandingQuery | None) -> None:
        producer = self._descriptor_producer.producer
        await self._call_with_retries(
            lambda: write_standing_query(producer, name, query), "store the standing query"
        )

    async def _call_with_retries[T](self, action: Callable[[], Awaitable[T]], description: str) -> T:
        return await run_with_retries(action, description, self._timeout_s)
