"""Stores concepts in the compacted concepts topic, and adapts a client to the `Backend` of concepts.

A record's key is `NAME/KEY`, where `topclass.concepts.state` defines KEY and the value. The topic has one
partition, so all clients agree on the last label of a row. Labelling needs no worker.
"""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from topclass.concepts.backend import RecordChanges, Records, VectorSpace
from topclass.concepts.state import HEADER, HEADER_KEY
from topclass_streams.kafka.batch_builder import PartitionBatches, build_batches
from topclass_streams.kafka.batch_producer import BatchProducer
from topclass_streams.kafka.partition_reader import PartitionReader
from topclass_streams.kafka.retry import run_with_retries
from topclass_streams.metadata.settings import SettingsStore
from topclass_streams.metadata.topics import create_missing_topics

if TYPE_CHECKING:
    from topclass_streams.client.client import Client

_ROLE = "concepts"


class KafkaBackend:
    """Keeps the topic's records in memory, and reads it to its end before each use."""

    def __init__(
        self,
        rows: Client,
        settings_store: SettingsStore,
        timeout_s: float,
    ) -> None:
        self.rows = rows
        self._settings_store = settings_store
        self._timeout_s = timeout_s
        self._reader = PartitionReader(settings_store.address, _ROLE)
        self._producer = BatchProducer(settings_store.address)
        self._refresh_lock = asyncio.Lock()
        self._records_by_name: dict[str, dict[str, bytes]] = {}
        self._move_lock = asyncio.Lock()
        # For the name that is being moved: its records just before its header was deleted, once that is read.
        self._final_records: dict[str, Records | None] = {}
        self._has_topic = False  # A collection from before concepts lacks the topic.

    async def close(self) -> None:
        await self._reader.close()
        await self._producer.close()

    async def run_blocking[T](self, function: Callable[[], T], /) -> T:
        return await asyncio.to_thread(function)

    async def count_rows(self) -> int:
        return await self.rows.count_rows()

    async def read_vector_space(self) -> VectorSpace:
        settings = await run_with_retries(self._settings_store.refresh, "read the settings", self._timeout_s)
        return VectorSpace(
            metric=settings.distance, width=settings.width, describer=settings.describer or None
        )

    async def read_concept_names(self) -> list[str]:
        await run_with_retries(self._refresh_records, "read the concepts", self._timeout_s)
        return sorted(name for name, records in self._records_by_name.items() if records)

    async def read_records(self, name: str) -> Records:
        await run_with_retries(self._refresh_records, "read the concepts", self._timeout_s)
        return dict(self._records_by_name.get(name, {}))

    async def write_records(self, changes: RecordChanges) -> None:
        keys = [f"{name}/{key}".encode() for name, records in changes.items() for key in records]
        values = [value for records in changes.values() for value in records.values()]

        async def write_batches() -> None:
            await self._ensure_topic()
            await self._producer.write_batches([PartitionBatches(_ROLE, 0, build_batches(keys, values))])

        await run_with_retries(write_batches, "store the concept", self._timeout_s)

    async def move_records(self, old: str, new: str) -> None:
        """Copy and delete the records, and then forward the changes that preceded the header's deletion."""
        async with self._move_lock:
            copied = await self.read_records(old)
            if not copied:
                return
            self._final_records[old] = None
            try:
                # The copies precede the deletions, so that an interrupted write loses nothing.
                await self.write_records(
                    {new: {HEADER_KEY: HEADER, **copied}, old: dict.fromkeys([HEADER_KEY, *copied])}
                )
                new_records = await self.read_records(new)
                final = self._final_records[old] or copied
            finally:
                del self._final_records[old]
            changed_keys = [key for key in {**copied, **final} if final.get(key) != copied.get(key)]
            old_records = self._records_by_name[old]
            # A record that was written under either name since then is newer, and stays.
            forwarded = {
                key: final.get(key) for key in changed_keys if new_records.get(key) == copied.get(key)
            }
            deleted = {
                key: None for key in changed_keys if key in final and old_records.get(key) == final[key]
            }
            if forwarded or deleted:
                await self.write_records({new: forwarded, old: deleted})

    async def _ensure_topic(self) -> None:
        """Create the topic if it is missing, unless the collection was dropped."""
        await self._settings_store.refresh()
        self._settings_store.require_not_dropped()
        if not self._has_topic:
            await create_missing_topics(self._settings_store.connection, {_ROLE: 1}, None)
            self._has_topic = True

    async def _refresh_records(self) -> None:
        self._settings_store.require_not_dropped()
        async with self._refresh_lock:
            if not self._has_topic:
                if self._reader.topic not in await self._settings_store.connection.fetch_partition_counts():
                    return
                self._has_topic = True
            async for record in self._reader.read_to_end():
                name, separator, key = (record.key or b"").decode(errors="replace").partition("/")
                if separator:
                    records = self._records_by_name.setdefault(name, {})
                    if key == HEADER_KEY and not record.value and self._final_records.get(name, {}) is None:
                        self._final_records[name] = dict(records)
                    records.pop(key, None)
                    if record.value:
                        records[key] = bytes(record.value)
