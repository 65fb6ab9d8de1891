"""Confine every use of aiokafka's private names to this module. Review it whenever aiokafka is upgraded."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.client import ConnectionGroup
from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator
from aiokafka.errors import KafkaConnectionError, KafkaError
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.protocol.api import Request

from topclass_streams.kafka.errors import KAFKA_ERRORS

if TYPE_CHECKING:
    from topclass_streams.kafka.broker_pool import BrokerPool

_FAILED_UPDATE_BACKOFF_S = 0.1


class _OAuthAuthenticator(OAuthAuthenticator):
    async def step(self, payload: bytes | None) -> tuple[bytes, bool] | None:
        """Acknowledge a refusal (RFC 7628), so the broker reports it. aiokafka takes it for a success."""
        return (b"\x01", True) if payload else await super().step(payload)


class BrokerConnection(AIOKafkaConnection):
    """A connection whose timeout covers only the handshake. The caller limits the time of each request."""

    async def connect(self) -> None:
        await super().connect()
        self._request_timeout = None

    async def exchange(self, request: Request) -> Any:
        return await self.send(request)

    def get_progress(self) -> object:
        """Return a value that changes while bytes are sent or received."""
        if self._reader is None:
            return None
        return self._last_action, len(self._reader._buffer), self._writer.transport.get_write_buffer_size()

    def abort(self) -> None:
        """Close at once. `close` alone keeps the socket until a suspended broker has read what was sent."""
        if self._writer is not None:
            self._writer.transport.abort()
        self.close()

    def authenticator_oauth(self) -> OAuthAuthenticator:
        return _OAuthAuthenticator(sasl_oauth_token_provider=self._sasl_oauth_token_provider)


class _PooledClient(AIOKafkaClient):
    pool: BrokerPool

    async def bootstrap(self) -> None:
        await self.pool.refresh_metadata()
        self._sync_task = asyncio.create_task(self._md_synchronizer())

    async def close(self) -> None:
        await self.pool.close()
        await super().close()

    def get_random_node(self) -> int:
        broker_id = self.pool.view.responsive_broker_id
        return (
            broker_id if broker_id in self.pool.view.snapshot.brokers else self.pool.view.order_brokers()[0]
        )

    async def ready(self, node_id: int, *, group: object = ConnectionGroup.DEFAULT) -> bool:
        try:
            await self.pool.connect(node_id, group)
        except KafkaError:
            self.force_metadata_update()
            return False
        return True

    async def send(self, node_id: int, request: Request, *, group: object = ConnectionGroup.DEFAULT) -> Any:
        try:
            return await self.pool.send(node_id, request, group)
        except KafkaError:
            self.force_metadata_update()
            raise

    async def _metadata_update(self, *_: object) -> bool:
        try:
            await self.pool.refresh_metadata()
        except KAFKA_ERRORS:
            await asyncio.sleep(_FAILED_UPDATE_BACKOFF_S)
            return False
        return True


def delegate_to_pool(client: AIOKafkaClient, pool: BrokerPool) -> tuple[str, float]:
    """Make `client` use `pool`, and return its client id and its request timeout in seconds.

    aiokafka's producer, consumer and admin client each construct their own client, so its class is replaced.
    """
    client.__class__ = _PooledClient
    client.pool = pool
    return client._client_id, client._request_timeout_ms / 1000


def get_network_client(owner: AIOKafkaAdminClient | AIOKafkaConsumer) -> AIOKafkaClient:
    return owner._client


def fill_batch(
    batch: BatchBuilder,
    timestamp_ms: int,
    keys: Sequence[bytes | None],
    values: Sequence[bytes | None],
    headers: Iterable[list[tuple[str, bytes]]],
) -> None:
    """Append records to an empty batch through its compiled builder, at a third of `append`'s cost."""
    deque(map(batch._builder.append, range(len(keys)), repeat(timestamp_ms), keys, values, headers), maxlen=0)
    batch._relative_offset = len(keys)


class _PendingBatches(set[object]):
    """aiokafka removes a batch when it is queued for a retry, and again if it fails in that queue."""

    remove = set.discard


def prepare_for_fatal_errors(producer: AIOKafkaProducer) -> None:
    """Let a new `producer` be fenced or aborted at any moment without a traceback from aiokafka."""
    producer._message_accumulator._pending_batches = _PendingBatches()
    if producer._txn_manager is not None:  # aiokafka creates the error's future only inside a transaction.
        producer._txn_manager._transaction_waiter = asyncio.get_running_loop().create_future()


async def abort_producer(producer: AIOKafkaProducer) -> None:
    """Stop without flushing, and fail pending writes. `stop` alone waits indefinitely for a dead broker."""
    sender_task = producer._sender.sender_task
    await producer.client.close()
    # The first cancellation only makes the sender wait for its retries.
    while sender_task is not None and not sender_task.done():
        sender_task.cancel()
        await asyncio.wait([sender_task], timeout=0.01)
    producer._message_accumulator.fail_all(KafkaConnectionError("the producer was closed"))
    with contextlib.suppress(*KAFKA_ERRORS):
        await producer.stop()


async def stop_fetcher(consumer: AIOKafkaConsumer) -> None:
    """Stop fetching records, but keep the group membership."""
    await consumer._fetcher.close()


def has_coordinator(consumer: AIOKafkaConsumer) -> bool:
    return consumer._coordinator is not None


def raise_coordinator_error(consumer: AIOKafkaConsumer) -> None:
    """Raise the group error that aiokafka would otherwise raise only from a fetch."""
    if error := consumer._coordinator._pending_exception:
        raise error
    if consumer._coordinator._coordination_task.done():
        raise ConnectionError("the group coordination task has exited")


def request_rejoin(consumer: AIOKafkaConsumer) -> None:
    """Rejoin the group. It rebalances if this member's metadata has changed."""
    consumer._coordinator.request_rejoin()


async def leave_group(consumer: AIOKafkaConsumer) -> None:
    """Leave the group now. A static member would otherwise stay in it until its session expires."""
    consumer._coordinator._group_instance_id = None
    await consumer._coordinator.close()
