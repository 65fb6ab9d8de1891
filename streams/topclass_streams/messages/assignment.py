"""Define the assignment of shards that the group's leader sends to every worker."""

import msgspec


class Assignment(msgspec.Struct):
    """Worker names. All lists but `members` are indexed by shard id, and are empty before the first join."""

    owners: list[str] = []
    standbys: list[list[str]] = []
    warm_standbys: list[list[str]] = []  # These had caught up when they last joined the group.
    members: list[str] = []

    def get_owned_shards(self, worker_name: str) -> set[int]:
        return {shard_id for shard_id, owner in enumerate(self.owners) if owner == worker_name}

    def get_standby_shards(self, worker_name: str) -> set[int]:
        return {shard_id for shard_id, names in enumerate(self.standbys) if worker_name in names}


def encode_assignment(assignment: Assignment, has_standbys: bool) -> bytes:
    """Without standbys this is only the list of owners, which version 0.1.0 reads in a rolling upgrade."""
    return msgspec.json.encode(assignment if has_standbys else assignment.owners)


def decode_assignment(contents: bytes) -> Assignment:
    decoded = msgspec.json.decode(contents, type=Assignment | list[str])
    if isinstance(decoded, Assignment):
        return decoded
    return Assignment(owners=decoded, standbys=[[] for _ in decoded], warm_standbys=[[] for _ in decoded])
