"""Resolve row updates to whole changelog entries, so that compaction may drop every earlier entry.

The relay commits all records before an update, reads the row from its shard once that has applied them, and
only then goes on. An update therefore keeps its place among the other writes to its id.
"""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace

from topclass import limits
from topclass.data.attribute_updates import apply_update
from topclass.errors import InputError
from topclass_streams.messages.changelog import decode_entry_attributes
from topclass_streams.messages.dead_letter import Rejection
from topclass_streams.messages.descriptor import Descriptor, encode_entry
from topclass_streams.messages.row_update import compute_version
from topclass_streams.messages.serialization import Payload
from topclass_streams.worker.ingest.validation import ValidatedDescriptors

# It executes an operation on the shards, once they have reached an offset in each descriptors partition.
type ShardReader = Callable[[Payload, dict[str, int]], Awaitable[Payload]]

# A transaction's lookups have a total cost of about `limits.MAX_K`, which bounds their size in bytes.
_VERSION_COST = 1
_ROW_COST = 20
_ID_LENGTH_PER_COST = 256


def split_at_updates(
    descriptors: ValidatedDescriptors, next_offset: int
) -> Iterator[tuple[ValidatedDescriptors, int]]:
    """Yield the contents of each transaction, and the offset that follows it.

    The first has no updates, and may be empty. Each of the others starts with an update.
    """
    if not descriptors.updates:
        yield descriptors, next_offset
        return
    start_offset = 0
    total_cost = limits.MAX_K
    for record, id_ in zip(descriptors.records, descriptors.ids, strict=True):
        if (update := descriptors.updates.get(record.offset)) is None:
            continue
        if total_cost >= limits.MAX_K:
            yield descriptors.select_range(start_offset, record.offset), record.offset
            start_offset = record.offset
            total_cost = 0
        total_cost += _VERSION_COST if update.update_attributes is None else _ROW_COST
        total_cost += len(id_) // _ID_LENGTH_PER_COST
    yield descriptors.select_range(start_offset, next_offset), next_offset


async def fetch_current_rows(
    descriptors: ValidatedDescriptors, read_shards: Callable[[Payload], Awaitable[Payload]]
) -> tuple[dict[str, bytes | None], dict[str, str]]:
    """Return the entries of the rows to update, and the versions of those to delete, by id."""
    updated_ids: list[str] = []
    deleted_ids: list[str] = []
    for record, id_ in zip(descriptors.records, descriptors.ids, strict=True):
        if update := descriptors.updates.get(record.offset):
            (deleted_ids if update.update_attributes is None else updated_ids).append(id_)
    rows = await read_shards({"op": "lookup_rows", "ids": updated_ids})
    versions = await read_shards({"op": "lookup_versions", "ids": deleted_ids})
    return (
        {
            row["id"]: encode_entry(Descriptor(row["vector"].tobytes(), row["attributes"]), is_validated=True)
            for row in rows["results"]
        },
        {row["id"]: row["version"] for row in versions["results"]},
    )


def resolve_updates(
    descriptors: ValidatedDescriptors,
    entries_by_id: dict[str, bytes | None],
    versions: dict[str, str],
    width: int,
) -> ValidatedDescriptors:
    """Return `descriptors` with an entry for each update that has an effect, and without the other updates.

    Args:
        descriptors: One transaction's records.
        entries_by_id, versions: The results of `fetch_current_rows`. `entries_by_id` is modified.
        width: The number of values in a vector.
    """
    records = []
    ids = []
    entries = []
    rejections = list(descriptors.rejections)
    for record, id_, entry in zip(descriptors.records, descriptors.ids, descriptors.entries, strict=True):
        if update := descriptors.updates.get(record.offset):
            current = entries_by_id.get(id_)
            attributes = decode_entry_attributes([current], width)[0] if current else {}
            if update.update_attributes is None:
                version = compute_version(attributes) if current else None
                if update.delete_if_version != (version if id_ in entries_by_id else versions.get(id_)):
                    continue
            elif current is None:
                continue
            else:
                try:
                    attributes = apply_update(id_, attributes, update.update_attributes)
                except InputError as error:
                    rejections.append(Rejection(record, error.with_traceback(None)))
                    continue
                entry = encode_entry(Descriptor(current[: 4 * width], attributes), is_validated=True)
        entries_by_id[id_] = entry
        records.append(record)
        ids.append(id_)
        entries.append(entry)
    return replace(descriptors, records=records, ids=ids, entries=entries, rejections=rejections)
