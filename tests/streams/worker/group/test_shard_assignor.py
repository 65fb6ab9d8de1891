"""Test shard assignment."""

from hypothesis import given
from hypothesis import strategies as st
from support.kafka_messages import (
    seeded_fuzzing,
)

from topclass_streams.worker.group.shard_assignor import MemberMetadata, assign_shards


@seeded_fuzzing
@given(
    st.integers(1, 12),
    st.lists(st.dictionaries(st.integers(0, 11), st.integers(0, 10**9)), min_size=1, max_size=6),
)
def test_assignment_is_balanced_within_one_shard(shard_count, disks):
    members = [MemberMetadata(str(index), stored) for index, stored in enumerate(disks)]
    assert_balanced(assign_shards(members, shard_count))


def assert_balanced(assignment):
    counts = [assignment.owners.count(name) for name in assignment.members]
    assert max(counts) - min(counts) <= 1


def test_assignment_prefers_stored_and_owned_shards():
    everything = MemberMetadata("a", dict.fromkeys(range(4), 900), [0, 1, 2, 3])
    assert assign_shards([everything, MemberMetadata("b", {0: 800, 2: 800})], 4).owners == list("baba")
    members = [MemberMetadata("c"), MemberMetadata("a", {}, [1]), MemberMetadata("b", {}, [0])]
    assert assign_shards(members, 2).owners == ["b", "a"]


@seeded_fuzzing
@given(st.integers(1, 12), st.integers(1, 2), st.lists(st.sampled_from("abcde"), max_size=12))
def test_shards_move_only_to_warm_replicas_and_end_balanced(shard_count, standby_count, joins_and_exits):
    members = {"first": MemberMetadata("first")}
    for name in joins_and_exits:
        if members.pop(name, None) is None:
            members[name] = MemberMetadata(name)
        for _ in range(5):
            assignment = assign_shards(list(members.values()), shard_count, standby_count)
            is_final = True
            for shard_id, owner in enumerate(assignment.owners):
                warm_names = [name for name, member in members.items() if shard_id in member.warm_shards]
                assert owner in warm_names or not warm_names
                is_final &= {owner, *assignment.standbys[shard_id]} <= set(warm_names)
            for member in members.values():
                member.owned_shards = sorted(assignment.get_owned_shards(member.name))
                member.warm_shards = [*member.owned_shards, *assignment.get_standby_shards(member.name)]
                member.stored_offsets = dict.fromkeys(member.warm_shards, 1_000)
            if is_final:
                break
        assert is_final
        assert_balanced(assignment)
        assert {len(names) for names in assignment.standbys} == {min(standby_count, len(members) - 1)}
