"""Tests the OpenAPI document."""

from jsonschema import validate as validate_json
from openapi_spec_validator import validate as validate_openapi

from topclass.query.options import OPTIONS


def test_openapi_document_is_valid_and_matches_actual_responses(image_server, discs):
    document = image_server.get("openapi.json").json
    validate_openapi(document)
    assert set(OPTIONS) < set(document["components"]["schemas"]["TopRequest"]["properties"])
    marks = {"positives": discs.ids[:2]}
    model = image_server.call_api("api/train", **marks)
    with open(discs.ids[0], "rb") as file:
        image = file.read()
    for method, path, body in (
        ("get", "/health", None),
        ("get", "/api/status", None),
        ("get", "/api/models", None),
        ("post", "/api/top", {"model": model, "include": True}),
        ("post", "/api/nearest", {"vector": discs.vectors[0].tolist()}),
        ("post", "/api/round", {"marks": marks, "include": True}),
        ("post", "/api/sample", {"n": 3}),
        ("post", "/api/rows/find", {"ids": discs.ids[:1], "vectors": True}),
        ("post", "/api/export/links", {"marks": marks}),
        ("post", "/api/describe", image),
        ("post", "/api/images", image),
        ("post", "/api/rows/delete", {"ids": ["none"]}),
    ):
        operation = document["paths"][path][method]
        response = image_server.send_request(method.upper(), path, body)
        assert response.status == 200, path
        checks = [(response.json, operation["responses"]["200"])]
        if isinstance(body, dict):
            checks.append((body, operation["requestBody"]))
        for value, specification in checks:
            schema = specification["content"]["application/json"]["schema"]
            validate_json(value, schema | {"components": document["components"]})


def test_operation_ids_are_unique_and_include_released_ids(point_server):
    paths = point_server.get("openapi.json").json["paths"]
    operation_ids = [operation["operationId"] for path in paths.values() for operation in path.values()]
    assert len(operation_ids) == len(set(operation_ids))
    assert set(operation_ids) >= {
        *("health", "status", "top", "nearest", "round", "train", "export", "export_link", "linked_export"),
        *("sample", "find", "add", "delete", "add_image", "describe", "picture"),
        *("models", "model", "register", "register_file"),
    }
