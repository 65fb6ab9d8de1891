"""Assign shards to workers evenly, so that as little of the changelog as possible must be read again.

With standbys, a shard moves only to a warm replica, which is one that has caught up. A worker that should
own a shard first gets it as a standby, and rejoins the group once it is warm.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
from scipy.optimize import linear_sum_assignment

from topclass_streams.messages.assignment import Assignment


class MemberMetadata(msgspec.Struct):
    """What a worker sends when it joins the group. The encoded names are a wire format."""

    name: str
    stored_offsets: dict[int, int] = msgspec.field(default_factory=dict, name="stored")  # By shard id.
    owned_shards: list[int] = msgspec.field(default_factory=list, name="owned")
    warm_shards: list[int] = msgspec.field(default_factory=list, name="warm")
    standby_count: int = msgspec.field(default=0, name="standbys")  # The setting, as this worker has read it.


def assign_shards(members: Sequence[MemberMetadata], shard_count: int, standby_count: int = 0) -> Assignment:
    """Return the assignment. Once all replicas are warm, the owners' shard counts differ by at most one."""
    shard_ids = range(shard_count)
    is_warm = np.array([[shard_id in member.warm_shards for member in members] for shard_id in shard_ids])
    is_owned = np.array([[shard_id in member.owned_shards for member in members] for shard_id in shard_ids])
    offsets = np.array(
        [[member.stored_offsets.get(shard_id, 0) for member in members] for shard_id in shard_ids]
    )
    # Affinity counts the records that need not be read again. All warm replicas count as equally complete.
    affinity = np.where(is_warm, offsets.max(axis=1, keepdims=True) + 1, offsets) + 0.5 * is_owned
    is_target = np.zeros_like(is_warm)
    target_owners = _add_balanced_replicas(affinity, is_target)
    for _ in range(min(standby_count, len(members) - 1)):
        _add_balanced_replicas(affinity, is_target)
    assignment = Assignment(members=[member.name for member in members])
    for shard_id, owner in enumerate(target_owners):
        has_replica = is_target[shard_id]
        if standby_count and not is_warm[shard_id, has_replica].all():
            has_replica = has_replica | is_warm[shard_id]
            if not is_warm[shard_id, owner] and is_warm[shard_id].any():
                owner = affinity[shard_id].argmax()
        standbys = [index for index in np.flatnonzero(has_replica).tolist() if index != owner]
        assignment.owners.append(members[owner].name)
        assignment.standbys.append([members[index].name for index in standbys])
        assignment.warm_standbys.append(
            [members[index].name for index in standbys if is_warm[shard_id, index]]
        )
    return assignment


def _add_balanced_replicas(affinity: np.ndarray, has_replica: np.ndarray) -> np.ndarray:
    """Give each shard one more replica, and return the members' indices. Arrays are (shards, members).

    Each member has one slot per shard. A slot's cost grows with the member's replica count, by more than any
    total affinity, so balance takes precedence. `has_replica` is updated in place.
    """
    shard_count, member_count = affinity.shape
    slot_loads = has_replica.sum(axis=0) + np.arange(shard_count)[:, None]
    slot_costs = slot_loads.ravel() * (affinity.max() * shard_count + 1)
    costs = slot_costs - np.tile(np.where(has_replica, -np.inf, affinity), shard_count)
    shard_ids, slots = linear_sum_assignment(costs)
    has_replica[shard_ids, slots % member_count] = True
    return slots % member_count
