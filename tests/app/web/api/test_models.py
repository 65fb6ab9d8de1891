"""Tests the model endpoints."""

from urllib.parse import quote

from support.web_server import get_result_ids

import topclass


def test_registered_model_is_listed_readable_and_searchable_by_name(point_server, model):
    assert point_server.send_request("PUT", "api/models/kind%20a", model.to_json()).json == {"name": "kind a"}
    assert point_server.get("api/models").json == {"models": ["kind a"]}
    assert topclass.Model.from_json(point_server.get("api/models/kind%20a").json).digest == model.digest
    assert get_result_ids(point_server.call_api("api/top", model="kind a"))[0].startswith("a")
    assert point_server.post("api/top", {"model": "other"}).error == (404, "not_found")


def test_model_file_upload_does_not_replace_different_model_with_same_name(point_server, model):
    other_model = model.replace(bias=1.0)
    names = [
        point_server.post("api/models?name=../cat.json", uploaded.to_json()).json["name"]
        for uploaded in (model, model, other_model)
    ]
    assert names == ["cat", "cat", f"cat-{other_model.digest[:8]}"]


def test_post_refuses_name_in_use_and_put_replaces(point_server, model):
    other_model = model.replace(bias=1.0)
    assert point_server.post("api/models/m", model.to_json()).status == 200
    assert point_server.post("api/models/m", other_model.to_json()).error == (409, "conflict")
    assert topclass.Model.from_json(point_server.get("api/models/m").json).digest == model.digest
    assert point_server.send_request("PUT", "api/models/m", other_model.to_json()).status == 200
    assert topclass.Model.from_json(point_server.get("api/models/m").json).digest == other_model.digest


def test_model_names_in_any_script_are_accepted(point_server, model):
    for name in ("बिल्ली", "น้ำตก", "نیم\u200cرخ", "猫", "cafe\u0301", "𠮷" * 60):
        assert point_server.send_request("PUT", f"api/models/{quote(name)}", model.to_json()).status == 200
        assert name in point_server.get("api/models").json["models"]
    assert point_server.post(f"api/models?name={quote('*कुत्ता.json')}", model.to_json()).json == {
        "name": "कुत्ता"
    }
    for name in ("a" * 61, "a\u202eb", "\u0301a"):
        assert point_server.send_request("PUT", f"api/models/{quote(name)}", model.to_json()).status == 400


def test_register_rejects_model_of_different_width(point_server):
    narrow_model = topclass.Model(topclass.Kernel("rbf"), [[1.0, 2.0]], [1.0])
    assert point_server.send_request("PUT", "api/models/m", narrow_model.to_json()).error == (
        400,
        "bad_model",
    )
    assert point_server.get("api/models").json == {"models": []}
