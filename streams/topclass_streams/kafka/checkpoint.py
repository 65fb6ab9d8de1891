"""Store an offset with a short text in a consumer group that has no members, for partition 0 of a topic."""

from typing import NamedTuple

from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest

from topclass_streams.kafka.aiokafka_internals import get_network_client
from topclass_streams.kafka.connection import Connection
from topclass_streams.kafka.errors import raise_for_error_code


class Checkpoint(NamedTuple):
    offset: int
    metadata: str


async def fetch_checkpoint(connection: Connection, group_id: str, role: str) -> Checkpoint | None:
    """Return the checkpoint, or None if there is none or it has expired."""
    request = OffsetFetchRequest(group_id, [(connection.address.get_topic(role), [0])])
    _, offset, metadata, _ = await _send_to_coordinator(connection, group_id, request)
    return Checkpoint(offset, metadata) if offset >= 0 else None


async def commit_checkpoint(connection: Connection, group_id: str, role: str, checkpoint: Checkpoint) -> None:
    request = OffsetCommitRequest(
        group_id,
        OffsetCommitRequest.DEFAULT_GENERATION_ID,
        "",
        OffsetCommitRequest.DEFAULT_RETENTION_TIME,
        [(connection.address.get_topic(role), [(0, *checkpoint)])],
    )
    await _send_to_coordinator(connection, group_id, request)


async def _send_to_coordinator(
    connection: Connection, group_id: str, request: OffsetFetchRequest | OffsetCommitRequest
) -> tuple:
    """Return the fields of the only partition in the response, of which the last is the error code."""
    admin_client = await connection.connect()
    coordinator_id = await admin_client.find_coordinator(group_id)
    response = await get_network_client(admin_client).send(coordinator_id, request)
    raise_for_error_code(getattr(response, "error_code", 0), group_id)
    ((_, (fields,)),) = response.topics
    raise_for_error_code(fields[-1], group_id)
    return fields
