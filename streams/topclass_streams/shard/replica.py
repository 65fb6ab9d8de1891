"""Replicate one changelog partition into a local index.

Rows and their checkpoint are stored in one synced batch, so the index always equals the changelog up to
`checkpoint.offset`. A stored shard is used only after its checkpoint is verified against the changelog.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from enum import StrEnum
from typing import TYPE_CHECKING, Any

import msgspec

import topclass
from topclass.errors import CorruptionError, NotFoundError, StoreError
from topclass_streams.background import cancel_tasks
from topclass_streams.errors import BrokerError
from topclass_streams.kafka.connection import EARLIEST
from topclass_streams.kafka.partition_reader import MAX_FETCH_BYTES, FetchResult, LogPosition, PartitionReader
from topclass_streams.kafka.retry import run_with_retries
from topclass_streams.messages.changelog import is_partition_id_record
from topclass_streams.metadata.settings import SettingsStore
from topclass_streams.shard.change_set import read_change_set
from topclass_streams.shard.checkpoint import RecordPosition, ShardCheckpoint, find_divergence
from topclass_streams.shard.state_directory import StateDirectory

if TYPE_CHECKING:
    from topclass.index import Index

logger = logging.getLogger(__name__)
_CHECKPOINT_INTERVAL_S = 60.0  # An idle shard stores its checkpoint this often.
_OFFSET_HINT_MIN_CHANGES = 1_000  # A larger change set also updates the offset hint.
_PROGRESS_LOG_INTERVAL_S = 5.0
_FETCH_WAIT_S = 1.0


class ShardState(StrEnum):
    CURRENT = "current"
    CATCHING_UP = "catching up"
    REBUILDING = "rebuilding"


class ShardReplica:
    """One shard's index. After every fetch, `on_change` receives the number of changes applied."""

    def __init__(
        self,
        shard_id: int,
        directory: StateDirectory,
        settings_store: SettingsStore,
        tombstone_retention_s: float,
        on_change: Callable[[int], None],
    ) -> None:
        self.shard_id = shard_id
        self.state = ShardState.CATCHING_UP
        self.checkpoint = ShardCheckpoint()
        self.index: Index | None = None  # It is created once the settings are complete.
        self.row_count = 0
        self.is_warm = False  # It has been current since it was last opened or rebuilt.
        self._end_offset: int | None = None
        self._directory = directory
        self._path = directory.get_shard_path(shard_id)
        self._settings_store = settings_store
        self._epoch = settings_store.current.epoch or ""
        self._tombstone_retention_s = tombstone_retention_s
        self._on_change = on_change
        self._reader = PartitionReader(settings_store.address, "log", shard_id)
        fetch_share_bytes = 4 * MAX_FETCH_BYTES // settings_store.current.shard_count
        self._max_fetch_bytes = min(MAX_FETCH_BYTES, max(2**20, fetch_share_bytes))
        # A single thread serializes opening, updating and closing the index.
        self._executor = ThreadPoolExecutor(1, f"shard-{shard_id}")
        self._running_searches: set[Future[Any]] = set()
        self._required_source_offsets: dict[str, int] | None = None  # It is current only after these.
        self._corruption_error: CorruptionError | None = None  # A search found it.
        self._hint_written_at = time.monotonic()
        self._progress_logged_at = time.monotonic()

    @property
    def is_current(self) -> bool:
        return self.state is ShardState.CURRENT

    @property
    def is_at_end(self) -> bool:
        """Whether the shard has applied the changelog up to its end at the last fetch."""
        return self._end_offset is not None and self.checkpoint.offset >= self._end_offset

    def has_reached(self, source_offsets: Mapping[str, int]) -> bool:
        """Return whether the shard includes all descriptors before `source_offsets`."""
        applied = self.checkpoint.source_offsets
        return all(applied.get(partition, 0) >= offset for partition, offset in source_offsets.items())

    def get_replication_status(self) -> dict[str, Any]:
        return {
            "state": self.state.value,
            "count": self.row_count,
            "lag": None if self._end_offset is None else max(0, self._end_offset - self.checkpoint.offset),
            "offset": self.checkpoint.offset,
        }

    def get_storage_status(self) -> dict[str, Any]:
        status = {"size_bytes": 0, "upkeep": False}
        with contextlib.suppress(StoreError):  # The executor may be closing the index.
            status = status if (index := self.index) is None else index.status()
        return {name: status[name] for name in ("size_bytes", "upkeep")}

    def track_search(self, search: Future[Any]) -> None:
        """Keep the index open until `search` is done."""
        self._running_searches.add(search)
        search.add_done_callback(self._finish_search)

    def _finish_search(self, search: Future[Any]) -> None:
        error = None if search.cancelled() else search.exception()
        if (
            isinstance(error, CorruptionError)
            and error.path
            and error.path.is_relative_to(self._path.absolute())
        ):
            self._corruption_error = error
        self._running_searches.discard(search)

    async def consume_changelog(self) -> None:
        """Apply the changelog until cancelled."""
        await run_with_retries(lambda: self._consume_once(stop_at_end=False), f"read shard {self.shard_id}")

    async def consume_to_end(self) -> None:
        """Apply the changelog up to its present end, without waiting for the relay."""
        self._required_source_offsets = {}
        await run_with_retries(lambda: self._consume_once(stop_at_end=True), f"read shard {self.shard_id}")

    async def close(self) -> None:
        self.state = ShardState.CATCHING_UP
        await self._reader.close()
        await self._run_in_executor(self._close_index)
        self._executor.shutdown(wait=False)

    async def _consume_once(self, stop_at_end: bool) -> None:
        """Apply the changelog, from the start again if the stored index turns out to be damaged."""
        while True:
            try:
                return await self._apply_changelog(stop_at_end)
            except CorruptionError as error:
                self.state = ShardState.REBUILDING
                await self._discard_index(str(error).rpartition("; restore")[0], quarantine=True)
                self._corruption_error = None

    async def _apply_changelog(self, stop_at_end: bool) -> None:
        if self.is_current:
            self.state = ShardState.CATCHING_UP
        await self._restore_checkpoint()
        if self._required_source_offsets is None:
            end_offsets = await self._reader.connection.fetch_end_offsets("descriptors")
            self._required_source_offsets = {str(partition): end for partition, end in enumerate(end_offsets)}
        self._reader.log_position = LogPosition(self.checkpoint.offset, self.checkpoint.leader_epoch)
        target_offset = None
        max_silence_s = max(self._tombstone_retention_s, _CHECKPOINT_INTERVAL_S)
        next_fetch = asyncio.create_task(self._fetch_changelog(0.0))
        try:
            while not (stop_at_end and self.is_current):
                requested_at, fetched = await next_fetch
                if self._corruption_error:
                    raise self._corruption_error
                if self.checkpoint.may_have_missed_tombstones(max_silence_s, fetched.end_offset):
                    # The retry verifies the checkpoint again, and so rebuilds the shard.
                    raise TimeoutError(
                        f"shard {self.shard_id} has lagged for longer than delete.retention.ms"
                    )
                next_fetch = asyncio.create_task(self._fetch_changelog(_FETCH_WAIT_S))
                self._end_offset = fetched.end_offset
                if target_offset is None:
                    target_offset = fetched.end_offset
                if fetched.batches and not self._settings_store.current.is_complete:
                    await self._settings_store.refresh()
                self.checkpoint, change_count = await self._run_in_executor(
                    self._apply_fetch, fetched, requested_at
                )
                if not self.is_current:
                    self._update_state(target_offset)
                self._on_change(change_count)
        finally:
            await cancel_tasks(next_fetch)

    async def _fetch_changelog(self, max_wait_s: float) -> tuple[float, FetchResult]:
        """Return the Unix time just before the fetch, and its result."""
        return time.time(), await self._reader.fetch_next(max_wait_s, self._max_fetch_bytes)

    def _update_state(self, target_offset: int) -> None:
        offset = self.checkpoint.offset
        if offset >= target_offset and self.has_reached(self._required_source_offsets or {}):
            self.state = ShardState.CURRENT
            self.is_warm = True
            logger.info("shard %d is current, with %s rows", self.shard_id, f"{self.row_count:,}")
        elif time.monotonic() - self._progress_logged_at > _PROGRESS_LOG_INTERVAL_S:
            self._progress_logged_at = time.monotonic()
            suffix = ", waiting for the relay" if offset >= target_offset else ""
            logger.info(
                "shard %d is %s: at offset %d of %d%s",
                self.shard_id,
                self.state,
                offset,
                self._end_offset,
                suffix,
            )

    async def _restore_checkpoint(self) -> None:
        """Open the stored index, and discard it unless the changelog can bring it up to date."""
        start_offset = await self._reader.fetch_offset(EARLIEST)
        records = (await self._reader.fetch_at(start_offset)).parse_records()
        partition_id = records[0].key.hex() if records and is_partition_id_record(records[0]) else ""
        if self.index is None and self._path.exists():
            await self._run_in_executor(self._open_stored_index)
        checkpoint = self.checkpoint
        if start_offset > (checkpoint.offset if checkpoint.epoch == self._epoch else 0):
            raise BrokerError(
                f"{self._reader.topic} has lost shard {self.shard_id}'s records before offset "
                f"{start_offset}; "
                "start from a later backup, or `topclass copy` the shard directories into a new collection"
            )
        if checkpoint.offset:
            # A trimmed partition no longer has its id record, so the id cannot be compared.
            current_id = partition_id if start_offset == 0 else checkpoint.partition_id
            retention_s = self._tombstone_retention_s
            if reason := await find_divergence(checkpoint, self._reader, self._epoch, current_id):
                await self._discard_index(reason, quarantine=True)
            elif checkpoint.may_have_missed_tombstones(retention_s, await self._reader.fetch_offset()):
                reason = f"its unread tombstones may have expired (retention is {retention_s:g} s)"
                await self._discard_index(reason, quarantine=False)
        if not self.checkpoint.offset:
            self.state = ShardState.REBUILDING
            self.checkpoint = ShardCheckpoint(self._epoch, partition_id, caught_up_at=time.time())

    async def _discard_index(self, reason: str, *, quarantine: bool) -> None:
        await self._run_in_executor(self._close_index)
        if quarantine and self._path.exists():
            quarantine_path = self._directory.quarantine_shard(self.shard_id)
            reason += f"; its old rows are in {quarantine_path}, which you may delete"
        await self._run_in_executor(self._directory.remove_shard, self.shard_id)
        logger.warning("rebuilding shard %d from the changelog, because %s", self.shard_id, reason)
        self.checkpoint = ShardCheckpoint()

    def _apply_fetch(self, fetched: FetchResult, requested_at: float) -> tuple[ShardCheckpoint, int]:
        """Apply `fetched` to the index, and return the new checkpoint and the number of changes."""
        settings = self._settings_store.current
        previous = self.checkpoint
        changes = read_change_set(fetched.to_segment(), settings.width or 1)
        last_record = previous.last_record
        if changes.last_offset is not None:  # All records of a changelog batch have the same timestamp.
            last_batch = next(batch for batch in reversed(fetched.batches) if batch.record_count)
            last_record = RecordPosition(changes.last_offset, last_batch.max_timestamp)
        checkpoint = msgspec.structs.replace(
            previous,
            offset=fetched.next_offset,
            leader_epoch=fetched.get_position(fetched.next_offset).leader_epoch,
            last_record=last_record,
            source_offsets=previous.source_offsets | changes.source_offsets,
            caught_up_at=requested_at if fetched.is_at_end else previous.caught_up_at,
        )
        change_count = len(changes.rows) + len(changes.deleted_ids)
        is_checkpoint_due = time.monotonic() - self._hint_written_at > _CHECKPOINT_INTERVAL_S
        if self.index is None and settings.is_complete:
            describer = settings.describer or None
            self.index = topclass.open(
                self._path,
                settings.metric,
                width=settings.width,
                describer=describer,
                positions=settings.positions,
            )
            is_checkpoint_due = True
        if self.index is not None and (change_count or is_checkpoint_due):
            self.index.apply_changes(changes.rows, changes.deleted_ids, msgspec.to_builtins(checkpoint))
            self.row_count = len(self.index)
            if is_checkpoint_due or change_count > _OFFSET_HINT_MIN_CHANGES:
                self._directory.write_offset_hint(self.shard_id, self._epoch, checkpoint.offset)
                self._hint_written_at = time.monotonic()
        return checkpoint, change_count

    def _open_stored_index(self) -> None:
        try:
            index = topclass.open(self._path, create=False)
        except NotFoundError:  # The process crashed while it was creating the index.
            self._directory.remove_shard(self.shard_id)
            return
        except CorruptionError:
            raise
        except StoreError as error:
            raise StoreError(f"{error}. Without that directory, the shard is rebuilt from Kafka") from None
        if index.progress:
            self.index = index
            self.row_count = len(index)
            self.checkpoint = msgspec.convert(index.progress, ShardCheckpoint)
            return
        is_empty = len(index) == 0
        index.close(wait=False)
        if is_empty:
            self._directory.remove_shard(self.shard_id)
        else:
            self._directory.quarantine_shard(self.shard_id)

    def _close_index(self) -> None:
        index = self.index
        self.index = None
        self.row_count = 0
        self.is_warm = False
        if index is not None:
            while self._running_searches:
                wait(self._running_searches.copy(), 0.1)
            stored = msgspec.convert(index.progress, ShardCheckpoint)
            index.close(wait=False)
            self._directory.write_offset_hint(self.shard_id, stored.epoch, stored.offset)

    async def _run_in_executor[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)
