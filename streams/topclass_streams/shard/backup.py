"""Build or update a backup, which is a state directory, with the same replica code that workers run."""

import asyncio
import os
from collections.abc import Callable, Mapping

from topclass.concepts.backend import Records
from topclass.models.model import Model
from topclass.storage.concept_store import ConceptStore
from topclass_streams.kafka.retry import run_with_retries
from topclass_streams.metadata.settings import SettingsStore
from topclass_streams.metadata.topics import TopicLayout, inspect_topics
from topclass_streams.shard.replica import ShardReplica
from topclass_streams.shard.state_directory import StateDirectory


async def create_backup(
    path: str | os.PathLike[str],
    settings_store: SettingsStore,
    models: Mapping[str, Model],
    concepts: Mapping[str, Records],
    timeout_s: float,
    on_progress: Callable[[int, int], None] | None,
) -> int:
    """Replicate the shards into `path` one at a time, to bound memory, and return the row count."""

    async def inspect_changelog() -> tuple[TopicLayout, list[int]]:
        await settings_store.refresh()
        return await inspect_topics(settings_store), await settings_store.connection.fetch_end_offsets("log")

    def report_progress(_: int) -> None:
        if on_progress:
            shard_offset = min(replica.checkpoint.offset, end_offsets[replica.shard_id])
            on_progress(sum(end_offsets[: replica.shard_id]) + shard_offset, sum(end_offsets))

    address = settings_store.address
    layout, end_offsets = await run_with_retries(inspect_changelog, f"reach {address}", timeout_s)
    row_count = 0
    with StateDirectory(path, address.name) as directory:
        for shard_id in range(len(end_offsets)):
            replica = ShardReplica(
                shard_id, directory, settings_store, layout.tombstone_retention_s, report_progress
            )
            try:
                await replica.consume_to_end()
                row_count += replica.row_count
                # Shard 0 carries the models and concepts, so that `topclass copy` can restore them.
                if shard_id == 0 and replica.index is not None:
                    if vector_columns := settings_store.current.vector_columns:
                        await asyncio.to_thread(replica.index.ensure_vector_columns, vector_columns)
                    for name, model in models.items():
                        await asyncio.to_thread(replica.index.register, name, model)
                    await asyncio.to_thread(ConceptStore(replica.index.path).replace_records, concepts)
            finally:
                await replica.close()
    return row_count
