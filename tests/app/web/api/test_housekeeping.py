"""Tests the endpoints that count, delete by filter and update attributes."""


def test_update_count_and_delete_by_filter(point_server, points):
    assert point_server.get("api/status").json["collection_id"]
    point_server.call_api("api/rows/update", ids=points.ids[:3], attributes={"flag": "spam"})
    assert point_server.call_api("api/rows/count", where={"flag": "spam", "flga": {"missing": True}}) == {
        "count": 3,
        "unknown_attributes": ["flga"],
    }
    assert point_server.post("api/rows/delete-where", {}).status == 400
    assert point_server.call_api("api/rows/delete-where", where={"flag": "spam"}) == {
        "deleted": 3,
        "count": 597,
        "unknown_attributes": [],
    }


def test_update_refuses_any_part_of_a_file_signature(point_server, tmp_path):
    id_ = str(tmp_path / "private.png")
    point_server.call_api("api/rows", rows=[{"id": id_, "vector": [0] * 8, "attributes": {"size_bytes": 1}}])
    response = point_server.post("api/rows/update", {"ids": [id_], "attributes": [{"modified_us": 1}]})
    assert response.status == 400 and "modified_us" in response.error_message
