"""Build a collection's status from its shards' reports and from Kafka's offsets and groups."""

from collections.abc import Iterable

from topclass_streams.kafka import admin
from topclass_streams.kafka.connection import Connection
from topclass_streams.messages.serialization import Payload
from topclass_streams.metadata.rejections import count_rejections
from topclass_streams.metadata.settings import SettingsStore

_MISSING_SHARD_REPORT = {
    "owner": None,
    "standbys": None,
    "state": "no answer",
    "count": None,
    "lag": None,
    "offset": None,
    "size_bytes": None,
    "upkeep": None,
}


async def fetch_status(
    connection: Connection, settings_store: SettingsStore, shard_reports: Iterable[Payload]
) -> Payload:
    """Return the status payload. A shard without a report is listed with the state "no answer"."""
    settings = settings_store.current
    reports_by_shard = {report["shard"]: report for report in shard_reports}
    shards = [
        reports_by_shard.get(shard_id, {"shard": shard_id, **_MISSING_SHARD_REPORT})
        for shard_id in range(settings.shard_count)
    ]
    relay_group_id = settings_store.get_group_id("relay")
    relay_offsets = await admin.fetch_committed_offsets(connection, relay_group_id, "descriptors")
    end_offsets = await connection.fetch_end_offsets("descriptors")
    return {
        "count": sum(shard["count"] or 0 for shard in shards),
        "width": settings.width,
        "metric": settings.metric or "l2",
        "describer": settings.describer or None,
        "positions": settings.positions,
        "vector_columns": settings.vector_columns and list(settings.vector_columns),
        "collection_id": settings.epoch,
        "lag": sum(
            max(0, end - relay_offsets.get(partition, 0)) for partition, end in enumerate(end_offsets)
        ),
        "rejected": await count_rejections(connection, settings_store.get_group_id("rejected")),
        "missing_shards": [shard["shard"] for shard in shards if shard["state"] != "current"],
        "workers": await admin.fetch_group_members(connection, settings_store.get_group_id("workers")),
        "standbys": settings.standby_count,
        "shards": shards,
    }
