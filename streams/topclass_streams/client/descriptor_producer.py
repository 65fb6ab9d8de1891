"""Write a client's adds and deletes to the descriptors topic, which orders them with all other writes."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import batched, repeat

from topclass.data.rows import Rows
from topclass.data.validation import validate_vectors
from topclass_streams.kafka.batch_builder import PartitionBatches, partition_by_key
from topclass_streams.kafka.batch_producer import BatchProducer
from topclass_streams.kafka.retry import run_with_retries
from topclass_streams.messages.descriptor import encode_descriptors
from topclass_streams.messages.row_update import RowUpdate
from topclass_streams.messages.serialization import encode_message
from topclass_streams.metadata.settings import Settings, SettingsStore

_MAX_WRITE_BYTES = 8 * 2**20  # This bounds the vectors that are encoded at one time.
_MAX_WRITE_ROWS = 20_000
_MAX_WRITE_UPDATES = 10_000

type _ValueEncoder = Callable[[], Iterable[bytes | None]]


class DescriptorProducer:
    """Writes descriptors. `last_offsets` has the offset of its last record in each partition."""

    def __init__(self, settings_store: SettingsStore, requested: Settings, timeout_s: float) -> None:
        self.last_offsets: dict[str, int] = {}
        self.producer = BatchProducer(settings_store.address, enable_idempotence=True)
        self._settings_store = settings_store
        self._requested = requested
        self._timeout_s = timeout_s
        self._partition_count: int | None = None

    async def close(self) -> None:
        await self.producer.close()

    async def add_rows(self, rows: Rows) -> None:
        if not rows:
            return
        store = self._settings_store
        width = rows.vectors.shape[1]
        if not store.current.is_complete:
            proposal = self._requested.fill_from(Settings(width=width))
            self._validate_rows(rows, store.current.fill_from(proposal))
            await run_with_retries(
                lambda: store.complete_settings(proposal), "store the settings", self._timeout_s
            )
        self._validate_rows(rows, store.current)
        batch_size = min(_MAX_WRITE_ROWS, _MAX_WRITE_BYTES // (4 * width))
        for start in range(0, len(rows), batch_size):
            batch = rows.select_rows(slice(start, start + batch_size))
            await self._write_records(batch.ids, partial(encode_descriptors, batch))

    async def delete_rows(self, ids: list[str]) -> None:
        for start in range(0, len(ids), _MAX_WRITE_ROWS):
            batch = ids[start : start + _MAX_WRITE_ROWS]
            await self._write_records(batch, partial(repeat, None, len(batch)))

    async def write_updates(self, updates: Mapping[str, RowUpdate]) -> None:
        """Write the update of each id."""
        for batch in batched(updates, _MAX_WRITE_UPDATES, strict=False):
            await self._write_records(batch, partial(map, encode_message, [updates[id_] for id_ in batch]))

    def _validate_rows(self, rows: Rows, settings: Settings) -> None:
        """Validate against `settings`, which another client may have decided since this one connected."""
        settings.require_compatible(self._requested, self._settings_store.address)
        validate_vectors(rows.vectors[:1], settings.width)
        settings.distance.validate_values(rows.vectors)

    async def _write_records(self, ids: Sequence[str], encode_values: _ValueEncoder) -> None:
        """Write one record for each of `ids`. `encode_values` runs in a thread."""
        store = self._settings_store
        store.require_not_dropped()

        async def write_once() -> None:
            if self._partition_count is None:
                self._partition_count = await store.connection.fetch_partition_count("descriptors")
            writes = await asyncio.to_thread(_encode_writes, ids, encode_values, self._partition_count)
            previous_offsets = dict(self.last_offsets)
            for write, offset in zip(writes, await self.producer.write_batches(writes), strict=True):
                partition = str(write.partition)
                # A concurrent write may have a higher offset, but an earlier one only after a truncation.
                was_truncated = 0 <= offset <= previous_offsets.get(partition, -1)
                if was_truncated or offset > self.last_offsets.get(partition, -1):
                    self.last_offsets[partition] = offset

        try:
            await run_with_retries(write_once, f"write to {store.address}", self._timeout_s)
        except BaseException:
            await self.producer.close()  # Otherwise the failed batch could still be sent much later.
            raise


def _encode_writes(
    ids: Sequence[str], encode_values: _ValueEncoder, partition_count: int
) -> list[PartitionBatches]:
    values = list(encode_values())
    return partition_by_key("descriptors", list(map(str.encode, ids)), values, partition_count)
