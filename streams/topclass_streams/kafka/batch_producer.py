"""Write records through aiokafka's producer, and return only when all in-sync replicas have them."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import Any, Self

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.errors import UnknownTopicOrPartitionError

from topclass_streams import limits
from topclass_streams.kafka.address import REQUEST_TIMEOUT_S, CollectionAddress
from topclass_streams.kafka.aiokafka_internals import abort_producer, prepare_for_fatal_errors
from topclass_streams.kafka.batch_builder import PartitionBatches, build_batches
from topclass_streams.kafka.broker_pool import BrokerPool
from topclass_streams.kafka.errors import KAFKA_ERRORS


class BatchProducer:
    """A producer that starts on first use, and restarts after an error, which may break its sequence numbers.

    `options` are passed to `AIOKafkaProducer`. After an error, some of the records may have been written.
    """

    def __init__(self, address: CollectionAddress, **options: Any) -> None:
        self._address = address
        self._options = {"acks": "all", "max_batch_size": limits.MAX_SENT_BYTES, **options}
        self._producer: AIOKafkaProducer | None = None
        self._start_lock = asyncio.Lock()
        self._partition_locks: dict[TopicPartition, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def start(self) -> AIOKafkaProducer:
        """Return the running producer. Starting a transactional one fences its predecessor."""
        async with self._start_lock:
            if self._producer is None:
                producer = AIOKafkaProducer(**self._address.get_client_options(), **self._options)
                BrokerPool(self._address, producer.client)
                prepare_for_fatal_errors(producer)
                try:
                    await producer.start()
                except BaseException:
                    await abort_producer(producer)
                    raise
                self._producer = producer
            return self._producer

    async def close(self) -> None:
        producer = self._producer
        self._producer = None
        if producer is not None:
            await abort_producer(producer)

    async def write_batches(self, writes: Sequence[PartitionBatches]) -> list[int]:
        """Return the offset of each write's last record. A batch can be written only once."""
        async with self._use_producer() as producer:
            return await asyncio.gather(*(self._write_partition(producer, write) for write in writes))

    async def write_record(self, role: str, key: bytes, value: bytes | None, partition: int = 0) -> None:
        await self.write_batches([PartitionBatches(role, partition, build_batches([key], [value]))])

    async def send_messages(
        self, role: str, key: bytes | None, values: Sequence[bytes], partition: int = 0
    ) -> None:
        """Write records with one key. Concurrent calls share batches."""
        async with self._use_producer() as producer:
            for value in values:
                async with self._lock_partition(producer, role, partition) as topic:
                    delivery = await producer.send(topic, value, key, partition)
                await delivery

    async def commit_transaction(
        self, writes: Sequence[PartitionBatches], group_id: str, topic: str, partition: int, offset: int
    ) -> None:
        """Atomically write `writes` and commit `offset` for the group in that topic and partition."""
        producer = await self.start()
        await producer.begin_transaction()
        # Every write is awaited, because a commit succeeds even if the broker refused a record.
        await self.write_batches(writes)
        await producer.send_offsets_to_transaction({TopicPartition(topic, partition): offset}, group_id)
        await producer.commit_transaction()

    async def _write_partition(self, producer: AIOKafkaProducer, write: PartitionBatches) -> int:
        last_offset = -1
        for batch in write.batches:
            async with self._lock_partition(producer, write.role, write.partition) as topic:
                delivery = await producer.send_batch(batch, topic, partition=write.partition)
            last_offset = (await delivery).offset + batch.record_count() - 1
        return last_offset

    @contextlib.asynccontextmanager
    async def _use_producer(self) -> AsyncIterator[AIOKafkaProducer]:
        producer = await self.start()
        try:
            yield producer
        except KAFKA_ERRORS:
            if self._producer is producer:
                await self.close()
            raise

    @contextlib.asynccontextmanager
    async def _lock_partition(
        self, producer: AIOKafkaProducer, role: str, partition: int
    ) -> AsyncIterator[str]:
        """Yield the topic to one writer at a time. With many waiting, aiokafka times them out early."""
        topic = self._address.get_topic(role)
        cluster = producer.client.cluster
        async with self._partition_locks[TopicPartition(topic, partition)]:
            # The producer would request an unknown topic by name, which could create it.
            if partition not in (cluster.partitions_for_topic(topic) or ()):
                await asyncio.wait_for(producer.client.force_metadata_update(), REQUEST_TIMEOUT_S)
                if partition not in (cluster.partitions_for_topic(topic) or ()):
                    raise UnknownTopicOrPartitionError(topic)
            yield topic
