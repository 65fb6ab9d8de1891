"""Test the changelog's format."""

from topclass_streams.messages.changelog import compute_shard_ids


def test_shard_ids_match_the_stored_format():
    assert compute_shard_ids(["a.jpg", "b.jpg", "1", "é"], 7).tolist() == [4, 6, 1, 4]
