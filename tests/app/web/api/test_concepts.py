"""Tests the endpoints of concepts."""

import csv
import io
from urllib.parse import quote

import pyarrow.parquet as pq
import pytest
from support.web_server import LABELS

NAME = "группа a?"
PATH = f"api/concepts/{quote(NAME, safe='')}"


@pytest.fixture
def server(point_server):
    point_server.call_api("api/concepts", name=NAME)
    point_server.call_api(f"{PATH}/labels", **LABELS)
    return point_server


def label_results(server, results):
    ids = [row["id"] for row in results]
    positives = [id_ for id_ in ids if id_.startswith("a")]
    server.call_api(f"{PATH}/labels", positives=positives, negatives=sorted(set(ids) - set(positives)))


def test_session_from_suggestions_to_audited_export(server):
    label_results(server, server.call_api(f"{PATH}/suggestions")["results"])
    assert server.call_api(f"{PATH}/top", k=1)["results"][0]["id"].startswith("a")
    assert server.post(f"{PATH}/estimate", {"min_precision": 0.9}).error == (409, "audit_required")
    audit = server.call_api(f"{PATH}/audit", n=60)
    assert {row["score"] for row in audit["results"]} == {None}
    label_results(server, audit["results"][:50])
    remainder = server.call_api(f"{PATH}/audit")
    assert (remainder["size"], remainder["labelled_count"]) == (60, 50)
    label_results(server, remainder["results"])

    preview = server.call_api(f"{PATH}/preview", min_precision=0.9, k=3)
    link = server.call_api("api/export/links", concepts=[NAME], min_precision=0.9, include=["site"])
    rows = list(csv.DictReader(io.StringIO(server.get(link["url"]).body.decode())))
    ids = [row["id"] for row in rows]
    assert list(rows[0]) == ["id", "score", "labelled", "site"]
    assert preview["estimate"]["export_count"] == len(rows) > 180
    assert [row["id"] for row in preview["above"]] == ids[-3:]
    assert len({row["id"] for row in preview["below"]} - set(ids)) == 3
    parquet = server.post("api/export", {"concepts": [NAME], "min_precision": 0.9, "format": "parquet"})
    assert pq.read_table(io.BytesIO(parquet.body))["id"].to_pylist() == ids


def test_concept_is_created_renamed_and_deleted(server):
    assert server.post("api/concepts", {"name": NAME}).error == (409, "conflict")
    assert server.post("api/concepts", {"name": "x", "text": "no encoder"}).error == (400, "bad_input")
    summary = server.send_request("PATCH", PATH, {"name": "b"}).json
    assert server.get("api/concepts").json == {"concepts": [summary]}
    assert (summary["name"], summary["positive_count"]) == ("b", 3)
    assert server.post(f"{PATH}/labels", LABELS).error == (404, "not_found")
    server.send_request("DELETE", "api/concepts/b")
    assert server.get("api/concepts").json == {"concepts": []}


def test_labels_and_examples_are_stored_and_removed(server, points):
    assert server.post(f"{PATH}/labels", {"positives": ["x"], "remove": ["a0"]}).error == (404, "not_found")
    server.call_api(f"{PATH}/labels", positives=["x"], remove=["a3"], allow_missing=True)
    server.post(f"{PATH}/labels.csv", b"id,label\nb1,positive\n")
    picture = "data:image/jpeg;base64,AAAA"
    key = server.call_api(f"{PATH}/examples", vector=points.vectors[0].tolist(), picture=picture)["key"]
    details = server.get(PATH).json
    assert (details["positives"], details["missing"]) == (["a0", "a6", "x", "b1"], ["x"])
    assert details["examples"] == [{"key": key, "label": True, "picture": picture}]
    assert server.send_request("DELETE", f"{PATH}/examples/{key}").json["example_count"] == 0
    assert server.get(f"{PATH}/labels.csv").body.startswith(b"id,label\r\na0,positive\r\n")
    assert server.get(f"{PATH}/model").json["width"] == 8
