"""Tests the export endpoints."""

import csv
import http.client
import io
import json

import numpy as np
import pytest
from support.web_server import LABELS

import topclass
from topclass import limits
from topclass_app.collection.embedded import EmbeddedCollection
from topclass_app.web.schemas import ExportRequest


def parse_csv(response):
    assert response.status == 200, response.body
    return list(csv.DictReader(io.StringIO(response.body.decode())))


def test_export_streams_more_than_max_k_rows_in_order(start_server, tmp_path):
    row_count = 2 * limits.MAX_K + 500
    with topclass.open(tmp_path / "many") as index:
        index.add(range(row_count), np.c_[np.arange(row_count) // 3, np.zeros(row_count)])
    model = topclass.Model(topclass.Kernel("linear"), [[1.0, 0.0]], [1.0]).to_json()
    response = start_server(tmp_path / "many").post("api/export", {"model": model, "min_score": 10})
    assert response.headers["Transfer-Encoding"] == "chunked"
    expected = sorted(map(str, range(30, row_count)), key=lambda id_: (-(int(id_) // 3), id_))
    assert [row["id"] for row in parse_csv(response)] == expected


def test_export_passes_strategy_and_target_recall_only_if_given():
    assert ExportRequest().parse_options() == {"min_score": 0.0}
    options = {"strategy": "guided", "target_recall": 0.99}
    assert ExportRequest(**options).parse_options() == {"min_score": 0.0, **options}


def test_export_applies_query_options_and_escapes_csv_formulas(point_server, points, model):
    row = {
        "id": "=1+1",
        "vector": points.vectors[0].tolist(),
        "attributes": {"site": "z", "note": "@SUM(A1)"},
    }
    point_server.call_api("api/rows", rows=[row])
    request = {"model": model.to_json(), "where": {"site": "z"}, "include": ["note"], "min_score": None}
    (cells,) = parse_csv(point_server.post("api/export", request))
    assert (cells["id"], cells["note"], list(cells)) == ("'=1+1", "'@SUM(A1)", ["id", "score", "note"])
    line = json.loads(point_server.post("api/export", request | {"format": "jsonl"}).body)
    assert (line["id"], line["attributes"]) == ("=1+1", {"note": "@SUM(A1)"})


def test_export_from_labels_includes_positives_and_excludes_negatives_at_any_score(point_server):
    link = point_server.call_api("api/export/links", marks=LABELS, min_score=100, include=True)["url"]
    rows = parse_csv(point_server.get(link))
    assert {(row["id"], row["year"]) for row in rows} == {("a0", "2000"), ("a3", "2003"), ("a6", "2006")}
    exported_ids = [
        row["id"] for row in parse_csv(point_server.post("api/export", {"marks": LABELS, "min_score": -100}))
    ]
    assert len(exported_ids) == len(set(exported_ids)) == 598 and "b1" not in exported_ids


def test_export_returns_error_status_for_invalid_request(point_server):
    narrow_model = topclass.Model(topclass.Kernel("rbf"), [[1.0, 2.0]], [1.0]).to_json()
    assert point_server.post("api/export", {"model": narrow_model}).error == (400, "bad_model")
    assert point_server.post("api/export", {}).error == (400, "bad_input")
    assert point_server.get("api/export/links/old").error == (404, "not_found")


def test_export_aborts_connection_when_search_fails_midway(point_server, model, monkeypatch):
    async def fail_after_first_page(self, model, *arguments, **options):
        yield await self.top_k(model)
        raise topclass.StoreError("disk failure")

    monkeypatch.setattr(topclass.limits, "MAX_K", 100)  # The first page is then sent at once.
    monkeypatch.setattr(EmbeddedCollection, "export", fail_after_first_page)
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        point_server.post("api/export", {"model": model.to_json(), "min_score": None})
