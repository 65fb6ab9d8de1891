"""Tests the row endpoints."""


def test_add_rows_is_atomic_when_one_row_is_invalid(point_server):
    valid_row = {"id": 7, "vector": [0.5] * 8, "attributes": {"tag": "new"}}
    response = point_server.post("api/rows", {"rows": [valid_row, {"id": "x", "vector": [1]}]})
    assert response.status == 400 and "row 1" in response.error_message
    assert point_server.get("api/status").json["count"] == 600
    assert point_server.call_api("api/rows", rows=[valid_row]) == {"count": 601}
    rows = point_server.call_api("api/rows/find", ids=[7, "x"], vectors=True)["rows"]
    assert rows == [valid_row | {"id": "7", "picture": None}]


def test_sample_omits_excluded_ids(point_server, points):
    rows = point_server.call_api("api/sample", n=50, exclude=points.ids[10:])["rows"]
    assert sorted(row["id"] for row in rows) == sorted(points.ids[:10])
