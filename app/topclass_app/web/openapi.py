"""Builds the OpenAPI document from the same declarations as the routes."""

import inspect
import re
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

import msgspec

from topclass_app.web.routing import Endpoint
from topclass_app.web.schemas import Failure

_ERROR_DESCRIPTION = (
    "400 bad_input or bad_model; 403 forbidden; 404 not_found; "
    "409 conflict, audit_required or wrong_collection; 413 too_large; "
    "503 when the store, the broker or the workers fail, or the server is busy."
)


def build_openapi_document(endpoints: Iterable[Endpoint]) -> dict[str, Any]:
    """Return the OpenAPI 3.1 document that describes `endpoints`."""
    schemas: dict[str, Any] = {}

    def describe_content(content_type: Any) -> dict[str, Any]:
        """Return the content map for a body or response type, and add its components to `schemas`."""
        if content_type is bytes:
            return {"application/octet-stream": {}}
        if isinstance(content_type, tuple):
            return {media_type: {} for media_type in content_type}
        (schema,), components = msgspec.json.schema_components(
            [content_type], ref_template="#/components/schemas/{name}"
        )
        schemas.update(components)
        return {"application/json": {"schema": schema}}

    paths: dict[str, dict[str, Any]] = {}
    error_response = {"description": _ERROR_DESCRIPTION, "content": describe_content(Failure)}
    for endpoint in endpoints:
        summary, _, description = (inspect.getdoc(endpoint.function) or "").partition("\n\n")
        operation = {
            "operationId": endpoint.operation_id,
            "summary": summary,
            "description": description,
            "parameters": _describe_parameters(endpoint),
            "responses": {
                "200": {"description": "Success.", "content": describe_content(endpoint.response)},
                "default": error_response,
            },
        }
        if endpoint.body is not None:
            operation["requestBody"] = {"required": True, "content": describe_content(endpoint.body)}
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "topclass", "version": version("topclass")},
        "paths": paths,
        "components": {"schemas": schemas},
    }


def _describe_parameters(endpoint: Endpoint) -> list[dict[str, Any]]:
    parameters: list[dict[str, Any]] = [
        *({"name": name, "in": "path", "required": True} for name in re.findall(r"{(\w+)}", endpoint.path)),
        *({"name": name, "in": "query", "description": text} for name, text in endpoint.query.items()),
    ]
    return [parameter | {"schema": {"type": "string"}} for parameter in parameters]
