"""Test operations across shards."""

import numpy as np
import pytest

import topclass
from topclass_streams.messages.request import Operation
from topclass_streams.worker.query.operations import LocalShards, execute_operation, merge_partial_results


def test_sample_is_uniform_over_unequal_shards(tmp_path):
    with topclass.open(tmp_path / "a") as small, topclass.open(tmp_path / "b") as large:
        small.add(range(20), np.ones((20, 2)))
        large.add(range(20, 200), np.ones((180, 2)))
        sampled_ids = []
        for seed in range(100):
            operation = Operation("sample", n=20, seed=seed)
            parts = [
                execute_operation(operation, None, LocalShards({n: index}, 0.5))
                for n, index in enumerate((small, large))
            ]
            sampled_ids += [int(row["id"]) for row in merge_partial_results(operation, parts)["results"]]
    assert np.mean(np.array(sampled_ids) < 20) == pytest.approx(0.1, abs=0.025)


@pytest.mark.parametrize("op", ["sample", "page"])
@pytest.mark.parametrize("n", [1, 30, 500])
def test_colocated_and_separate_shards_return_the_same_rows(tmp_path, op, n):
    with topclass.open(tmp_path / "a") as one, topclass.open(tmp_path / "b") as two:
        one.add(range(50), np.ones((50, 2)))
        two.add(range(50, 200), np.ones((150, 2)))
        two.delete(range(50, 90))
        operation = Operation(op, n=n, seed=3, after="7")
        apart = [
            execute_operation(operation, None, LocalShards({shard: index}, 0.5))
            for shard, index in enumerate((one, two))
        ]
        together = execute_operation(operation, None, LocalShards({0: one, 1: two}, 1))
        assert execute_operation(operation, None, LocalShards({}, 0)) == {"results": []}
    ids = [
        [row["id"] for row in merge_partial_results(operation, parts)["results"]]
        for parts in (apart, [together])
    ]
    assert ids[0] == ids[1]
    assert 0 < len(together["results"]) == len(ids[0])
