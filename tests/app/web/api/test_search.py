"""Tests the search endpoints."""

from support.web_server import get_result_ids

import topclass
from topclass import limits


def test_top_matches_library_for_every_query_option(point_server, model):
    with topclass.open(point_server.location, read_only=True) as index:
        first_page = index.top_k(model, 7)
        for options in (
            {},
            {"k": limits.MAX_K},
            {"where": {"site": "x", "year": {"gte": 2004, "lt": 2012}}, "include": True},
            {"where": {"year": [2001, 2002]}, "include": ["year"]},
            {"exclude": first_page.ids, "min_score": 0.5},
            {"order": "uncertain", "k": 9},
            {"target_recall": 0.999},
            {"strategy": "neighbours", "s": 5},
            {"strategy": "exact", "after": first_page.cursor},
        ):
            expected = index.top_k(model, **options).to_json()["results"]
            assert expected
            assert point_server.call_api("api/top", model=model.to_json(), **options)["results"] == expected


def test_nearest_returns_query_row_first_and_honours_k(point_server, points):
    vector = points.vectors[5].tolist()
    assert get_result_ids(point_server.call_api("api/nearest", vector=vector))[0] == "c5"
    assert len(get_result_ids(point_server.call_api("api/nearest", vector=vector))) == 10
    assert len(get_result_ids(point_server.call_api("api/nearest", vector=vector, k=100))) == 100
