"""Declares each endpoint once, for both the router and the OpenAPI document."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from topclass_app.web.context import ApiContext
from topclass_app.web.request_body import BodyReader

type EndpointFunction = Callable[..., Awaitable[Any]]


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    """One HTTP operation. `define_endpoint` describes the fields."""

    method: str
    path: str
    operation_id: str
    response: Any
    body: Any
    query: Mapping[str, str]
    function: EndpointFunction


def define_endpoint(
    method: str,
    path: str,
    *,
    operation_id: str,
    response: Any,
    body: Any = None,
    query: Mapping[str, str] | None = None,
) -> Callable[[EndpointFunction], Endpoint]:
    """Return a decorator that turns a coroutine function into an `Endpoint`.

    The function receives the `ApiContext`, the request and, if `body` is set, the decoded body. It returns
    a response, or a value to encode as JSON. Its docstring is its entry in /openapi.json.

    Args:
        method: The HTTP method.
        path: The route, with path parameters in braces.
        operation_id: The OpenAPI operation id. Generated clients depend on it, so it must not change.
        response: The schema of the JSON response, or a tuple of media types.
        body: The schema of the JSON body, `bytes` for a raw body, or None for no body.
        query: The description of each query parameter, by name.
    """
    return lambda function: Endpoint(
        method=method,
        path=path,
        operation_id=operation_id,
        response=response,
        body=body,
        query=query or {},
        function=function,
    )


def create_handler(endpoint: Endpoint, context: ApiContext, body_reader: BodyReader) -> Handler:
    """Return the aiohttp handler that decodes the body, calls `endpoint` and encodes its result."""

    async def handle_request(request: web.Request) -> web.StreamResponse:
        if endpoint.body is None:
            result = await endpoint.function(context, request)
        else:
            async with body_reader.open_body(request, endpoint.body) as body:
                result = await endpoint.function(context, request, body)
        return result if isinstance(result, web.StreamResponse) else create_json_response(result)

    return handle_request


def create_json_response(payload: Any, status: int = 200) -> web.Response:
    """Return a response with `payload` encoded as JSON and the HTTP status `status`."""
    return web.Response(body=msgspec.json.encode(payload), status=status, content_type="application/json")
