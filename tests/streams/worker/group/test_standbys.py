"""Test standbys, and the heartbeats that make them take over."""

import asyncio
from unittest.mock import AsyncMock

import pytest
from aiokafka.consumer.group_coordinator import GroupCoordinator

from topclass import InputError
from topclass_streams import connect, running_worker
from topclass_streams.worker.group.failure_detector import (
    GRACE_HEARTBEATS,
    MAX_MISSED_HEARTBEATS,
    HeartbeatCounter,
)


async def wait_for_shards(client, predicate):
    async with asyncio.timeout(60):
        while (status := await client.status())["missing_shards"] or not predicate(status["shards"]):
            await asyncio.sleep(0.1)


def has_two_owners_with_standbys(shards):
    return len({shard["owner"] for shard in shards}) == 2 and all(shard["standbys"] for shard in shards)


async def test_existing_collection_gains_standbys_that_take_over(make_collection_url, vectors, tmp_path):
    """The session timeout exceeds the client's, so only a handover can keep the queries answered."""
    url = make_collection_url()
    async with running_worker(url, tmp_path / "a", shards=2, session_timeout_s=300), connect(url) as client:
        await client.add(range(100), vectors[:100])
        async with connect(url, create=True, standbys=1) as other_client:
            assert (await other_client.status())["standbys"] == 1
        async with running_worker(url, tmp_path / "b", session_timeout_s=300):
            await wait_for_shards(client, has_two_owners_with_standbys)
        await client.delete(["0"])
        assert sorted((await client.page()).ids) == sorted(map(str, range(1, 100)))
        await wait_for_shards(client, lambda shards: not any(shard["standbys"] for shard in shards))
        async with connect(url, create=True, standbys=0) as other_client:
            assert other_client.settings.standby_count == 0


async def test_stopped_worker_leaves_although_its_first_request_is_lost(
    make_collection_url, tmp_path, monkeypatch
):
    url = make_collection_url()
    monkeypatch.setattr(GroupCoordinator, "_maybe_leave_group", AsyncMock())
    async with running_worker(url, tmp_path, shards=1, standbys=1, session_timeout_s=300):
        pass
    async with connect(url, timeout_s=5) as client:
        assert (await client.status())["workers"] == []


@pytest.mark.parametrize(
    "options", [{"standbys": 1}, {"standbys": -1, "create": True}, {"standbys": "1", "create": True}]
)
async def test_invalid_standbys_are_refused(make_collection_url, options):
    with pytest.raises(InputError, match="standbys"):
        await connect(make_collection_url(), **options).__aenter__()


def count_heartbeats_until_removal(counter, start_s):
    return next(
        count for count in range(100) if counter.record_heartbeat("self", start_s + count / 4) == ["peer"]
    )


def test_peer_is_removed_after_missed_heartbeats_and_later_after_a_broker_stall():
    counter = HeartbeatCounter("self")
    counter.record_heartbeat("self", 10.0)
    counter.record_heartbeat("peer", 10.0)
    assert count_heartbeats_until_removal(counter, 10.25) == MAX_MISSED_HEARTBEATS
    counter.record_heartbeat("peer", 12.0)
    assert count_heartbeats_until_removal(counter, 60.0) > MAX_MISSED_HEARTBEATS + GRACE_HEARTBEATS
