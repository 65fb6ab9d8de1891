"""The queries that an export sends."""

import numpy as np
import pytest

from topclass import limits
from topclass.query.export_paging import ExportPager
from topclass.query.options import Query
from topclass.query.results import Result, Work


@pytest.mark.parametrize(
    ("options", "strategy", "target_recall"),
    [
        ({}, "exact", 0.99),
        ({"strategy": "neighbours"}, "exact", 0.99),
        ({"strategy": "guided"}, "guided", 0.999),
        ({"strategy": "guided", "target_recall": 0.99}, "guided", 0.99),
    ],
)
def test_export_is_exact_unless_guided_is_requested(options, strategy, target_recall):
    query = Query.parse(ExportPager(options, 0.0).next_options)
    assert (query.strategy, query.target_recall) == (strategy, target_recall)


def test_guided_export_turns_exact_once_it_has_rescored_as_many_rows_as_a_scan():
    pager = ExportPager({"strategy": "guided"}, 0.0)
    page = Result(["a"] * limits.MAX_K, np.ones(limits.MAX_K), work=Work("guided", rows=100, rescored=60))
    strategies = []
    for _ in range(3):
        pager.advance_cursor(page)
        strategies.append(Query.parse(pager.next_options).strategy)
    assert strategies == ["guided", "exact", "exact"]
