"""Manage one aiokafka client's connections, so that a failed broker costs no more than Kafka's failover.

aiokafka alone asks one broker at a time, and waits out its whole timeout on one that is suspended or
unreachable. Here, metadata requests are raced across the brokers, and a pending request is abandoned as soon
as the other brokers no longer list its broker.
"""

import asyncio
import contextlib
import time
from asyncio.staggered import staggered_race
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from aiokafka import AIOKafkaClient, TopicPartition, errors
from aiokafka.conn import collect_hosts
from aiokafka.protocol.api import Request

from topclass_streams.background import cancel_tasks
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.aiokafka_internals import BrokerConnection, delegate_to_pool
from topclass_streams.kafka.cluster_view import ClusterSnapshot, Endpoint
from topclass_streams.kafka.errors import KAFKA_ERRORS, PERMANENT_ERRORS
from topclass_streams.kafka.protocol import NO_EPOCH, FixedVersionRequest, MetadataRequestV7

_RACE_DELAY_S = 0.25  # The next broker is asked if none has answered within this time.
_PROBE_INTERVAL_S = 0.5
_MAX_IDLE_MS = 540_000
_METADATA_GROUP = "metadata"  # These requests have their own connections, which no long poll blocks.


class _ConnectionKey(NamedTuple):
    endpoint: Endpoint
    group: object


class BrokerPool:
    """Takes over the connections and the metadata updates of `client`, which must not have started."""

    def __init__(self, address: CollectionAddress, client: AIOKafkaClient) -> None:
        self.view = address.cluster_view
        self._address = address
        self._cluster = client.cluster
        self._client_id, self._timeout_s = delegate_to_pool(client, self)
        self._connections: dict[_ConnectionKey, BrokerConnection] = {}
        self._connect_locks: dict[_ConnectionKey, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._throttled_until: dict[int, float] = {}
        self._probe_task: asyncio.Task[None] | None = None
        self._epoch_requests: set[asyncio.Task[int | None]] = set()
        self._is_closed = False

    async def close(self) -> None:
        self._is_closed = True
        for connection in self._connections.values():
            connection.abort()
        await cancel_tasks(self._probe_task, *self._epoch_requests)

    async def connect(self, broker_id: int, group: object) -> BrokerConnection:
        """Return the connection to a live broker, or raise NodeNotReadyError."""
        if (endpoint := self.view.snapshot.brokers.get(broker_id)) is None:
            raise errors.NodeNotReadyError(f"broker {broker_id} is down")
        key = _ConnectionKey(endpoint, group)
        if (connection := self._connections.get(key)) and connection.connected():
            return connection
        try:
            return await self._wait_while_alive(broker_id, self._open_connection(key), lambda: None)
        except KAFKA_ERRORS as error:
            raise errors.NodeNotReadyError(f"cannot connect to broker {broker_id}: {error!r}") from None

    async def send(self, broker_id: int, request: Request, group: object) -> Any:
        """Return the response. The timeout applies to the time without any byte transferred."""
        # A broker ignores a connection while it is throttled, so a request would time out and be repeated.
        if (throttle_s := self._throttled_until.get(broker_id, 0) - time.monotonic()) > 0:
            await asyncio.sleep(throttle_s)
        connection = await self.connect(broker_id, group)
        try:
            response = await self._wait_while_alive(
                broker_id, connection.exchange(request), connection.get_progress
            )
        except errors.RequestTimedOutError:
            connection.abort()
            raise
        if throttle_ms := getattr(response, "throttle_time_ms", 0):
            self._throttled_until[broker_id] = time.monotonic() + throttle_ms / 1000
        return response

    async def refresh_metadata(
        self, min_epochs: Mapping[TopicPartition, int] | None = None
    ) -> ClusterSnapshot:
        """Update the shared view, and return its snapshot.

        An answer is stale if it lacks a partition of the collection, or has a lower leader epoch than the
        view or `min_epochs`. It is accepted only if all the live brokers give such an answer, which means
        that topics were deleted, recreated or restored.
        """
        stale_broker_ids: set[int | None] = set()

        async def fetch_snapshot(broker_id: int | None, endpoint: Endpoint) -> None:
            snapshot = await self._fetch_metadata(broker_id, endpoint, topics=None)
            known_epochs = self.view.snapshot.get_leader_epochs(self._address.get_topic(""))
            if not (snapshot.has_epochs(known_epochs) and snapshot.has_epochs(min_epochs or {})):
                stale_broker_ids.add(broker_id)
                if not stale_broker_ids.issuperset(snapshot.brokers):
                    raise errors.StaleMetadata(f"{endpoint.host}:{endpoint.port} has stale metadata")
            self.view.snapshot = snapshot

        await self._race_brokers(fetch_snapshot)
        snapshot = self.view.snapshot
        self._cluster.update_metadata(snapshot.aiokafka_response)
        return snapshot

    async def fetch_newest_epoch(
        self, topic_partition: TopicPartition, broker_ids: Sequence[int], answer_count: int
    ) -> int:
        """Return the partition's highest leader epoch in the first `answer_count` answers of `broker_ids`."""
        # The slower requests run on, since cancelling one would abandon its connection's handshake each time.
        tasks = [asyncio.create_task(self._fetch_epoch(topic_partition, id_)) for id_ in broker_ids]
        for task in tasks:
            self._epoch_requests.add(task)
            task.add_done_callback(self._epoch_requests.discard)
        epochs = []
        async for answer in asyncio.as_completed(tasks):
            if not answer.cancelled() and (epoch := answer.result()) is not None:
                epochs.append(epoch)
            if len(epochs) == answer_count:
                return max(epochs)
        await self.refresh_metadata()
        raise errors.NotEnoughReplicasError(f"too few replicas of {topic_partition.topic} respond")

    async def _fetch_epoch(self, topic_partition: TopicPartition, broker_id: int) -> int | None:
        """Return the leader epoch that one broker knows, or None if it does not respond."""
        request = FixedVersionRequest(MetadataRequestV7([topic_partition.topic], False))
        try:
            response = await self.send(broker_id, request, _METADATA_GROUP)
        except KAFKA_ERRORS:
            return None
        state = ClusterSnapshot.from_response(response).partitions.get(topic_partition)
        return NO_EPOCH if state is None else state.leader_epoch

    async def _race_brokers[T](self, attempt: Callable[[int | None, Endpoint], Awaitable[T]]) -> T:
        """Return the first result from the live brokers, or else from the URL's servers, whose id is None."""
        brokers = self.view.snapshot.brokers
        attempts = [
            partial(attempt, broker_id, brokers[broker_id])
            for broker_id in self.view.order_brokers()
            if broker_id in brokers
        ]
        for host, port, _ in collect_hosts(list(self._address.servers)):
            if (endpoint := Endpoint(host, port)) not in brokers.values():
                attempts.append(partial(attempt, None, endpoint))
        result, winner_index, failures = await staggered_race(attempts, _RACE_DELAY_S)
        if winner_index is not None:
            return result
        for failure in filter(None, failures):
            # Once a login has worked, a refusal may be temporary, as with a token that is being renewed.
            if not isinstance(failure, KAFKA_ERRORS) or (
                isinstance(failure, PERMANENT_ERRORS) and not brokers
            ):
                raise failure
        raise errors.KafkaConnectionError(str(failures[0]) or "no broker responded")

    async def _fetch_metadata(
        self, broker_id: int | None, endpoint: Endpoint, topics: list[str] | None
    ) -> ClusterSnapshot:
        connection = await self._open_connection(_ConnectionKey(endpoint, _METADATA_GROUP))
        request = FixedVersionRequest(MetadataRequestV7(topics, False))
        try:
            response = await asyncio.wait_for(connection.exchange(request), self._timeout_s)
        except TimeoutError:
            connection.abort()
            raise
        if not response.brokers:
            raise errors.MetadataEmptyBrokerList(f"{endpoint.host}:{endpoint.port} lists no live broker")
        self.view.responsive_broker_id = broker_id
        return ClusterSnapshot.from_response(response)

    async def _open_connection(self, key: _ConnectionKey) -> BrokerConnection:
        async with self._connect_locks[key]:
            connection = self._connections.get(key)
            if not self._is_closed and not (connection and connection.connected()):
                connection = BrokerConnection(
                    *key.endpoint,
                    client_id=self._client_id,
                    request_timeout_ms=self._timeout_s * 1000,
                    max_idle_ms=_MAX_IDLE_MS,
                    **self._address.security.get_connection_options(),
                )
                await connection.connect()
                self._connections[key] = connection
                if self._is_closed:
                    connection.abort()
            if self._is_closed or connection is None:
                raise errors.KafkaConnectionError("the client was closed")
            return connection

    async def _wait_while_alive[T](
        self, broker_id: int, operation: Awaitable[T], get_progress: Callable[[], object]
    ) -> T:
        task = asyncio.ensure_future(operation)
        progress = get_progress()
        deadline = time.monotonic() + self._timeout_s
        try:
            while not (await asyncio.wait([task], timeout=_PROBE_INTERVAL_S))[0]:
                if broker_id not in self.view.snapshot.brokers:
                    raise errors.RequestTimedOutError(f"broker {broker_id} has left the cluster")
                if progress != (progress := get_progress()):
                    deadline = time.monotonic() + self._timeout_s
                elif time.monotonic() > deadline:
                    raise errors.RequestTimedOutError(
                        f"broker {broker_id} sent nothing for {self._timeout_s:g} s"
                    )
                self._start_probe()
            return task.result()
        finally:
            task.cancel()

    def _start_probe(self) -> None:
        """Check the live brokers in the background, at most once per interval for all of a view's pools."""
        is_due = time.monotonic() - self.view.probed_at >= _PROBE_INTERVAL_S
        is_idle = self._probe_task is None or self._probe_task.done()
        if is_due and is_idle and len(self.view.snapshot.brokers) > 1:
            self.view.probed_at = time.monotonic()
            self._probe_task = asyncio.create_task(self._probe_brokers())

    async def _probe_brokers(self) -> None:
        with contextlib.suppress(*KAFKA_ERRORS):
            snapshot = await self._race_brokers(partial(self._fetch_metadata, topics=[]))
            if snapshot.brokers != self.view.snapshot.brokers:
                await self.refresh_metadata()
