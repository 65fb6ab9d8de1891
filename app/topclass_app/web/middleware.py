"""Origin and identity checks, security headers and error responses, applied to every path.

The server has no authentication: any client that reaches the port may use it. A browser, however, sends
requests on behalf of any site that its user visits, so two kinds are rejected: those with a Host header that
the operator did not allow (DNS rebinding), and cross-site requests.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from topclass.errors import TopclassError
from topclass_app.web.routing import create_json_response

_HTTP_STATUS_BY_ERROR_CODE = {
    "bad_input": 400,
    "bad_model": 400,
    "forbidden": 403,
    "not_found": 404,
    "conflict": 409,
    "audit_required": 409,
    "wrong_collection": 409,
    "too_large": 413,
}
_COLLECTION_ID_HEADER = "Topclass-Collection-Id"
_LOOPBACK_HOSTS = frozenset({"localhost", "127.0.0.1", "::1"})
_logger = logging.getLogger(__name__)


class ForbiddenError(TopclassError):
    """The request has an unknown Host header, or comes from another site."""

    code = "forbidden"


class WrongCollectionError(TopclassError):
    """The request is meant for a collection other than the one that is served."""

    code = "wrong_collection"


def create_identity_middleware(collection_id: str) -> Middleware:
    """Return middleware that raises `WrongCollectionError` if a request's header names another collection.

    An open page outlives its server, and the next server on that port may have another collection.
    """

    @web.middleware
    async def check_identity(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.headers.get(_COLLECTION_ID_HEADER, collection_id) != collection_id:
            raise WrongCollectionError(
                f"the server now has a different collection from the one in {_COLLECTION_ID_HEADER}; "
                "reload the page, or read collection_id from /api/status"
            )
        return await handler(request)

    return check_identity


def create_origin_middleware(allowed_hosts: Sequence[str]) -> Middleware:
    """Return middleware that raises `ForbiddenError` for unknown hosts and cross-site requests.

    Args:
        allowed_hosts: Host names to accept besides loopback and the socket's address. Ports are ignored.
    """
    host_names = _LOOPBACK_HOSTS | {_parse_host_name(host) or host for host in allowed_hosts}

    @web.middleware
    async def check_origin(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "")
        local_address = request.get_extra_info("sockname", ("localhost",))[0]
        if not host or _parse_host_name(host) not in {*host_names, local_address}:
            raise ForbiddenError(f"the Host header {host!r:.80} is not allowed; add it with --allow-host")
        is_navigation = request.path == "/" and request.headers.get("Sec-Fetch-Dest") == "document"
        if _is_cross_site(request, host) and not is_navigation:
            raise ForbiddenError("cross-site requests are not allowed; use this server's page, or a script")
        return await handler(request)

    return check_origin


def _parse_host_name(authority: str) -> str | None:
    """Return the host of `authority` without its port, which tunnels change, or None if it is malformed."""
    try:
        return urlsplit(f"//{authority}").hostname if not set(authority) & set("@/?#") else None
    except ValueError:
        return None


def _is_cross_site(request: web.Request, host: str) -> bool:
    if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
        return True
    origin = request.headers.get("Origin")
    return origin is not None and origin.lower() not in (f"http://{host.lower()}", f"https://{host.lower()}")


def create_security_header_hook(
    *, allow_remote_images: bool
) -> Callable[[web.Request, web.StreamResponse], Awaitable[None]]:
    """Return an `on_response_prepare` hook that adds security headers and disables caching by default.

    Args:
        allow_remote_images: Whether the content security policy lets the page load http and https images.
    """
    policy = (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; img-src 'self' data:"
    )
    headers = {
        "Content-Security-Policy": policy + (" http: https:" if allow_remote_images else ""),
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cross-Origin-Resource-Policy": "same-origin",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
        "Server": "topclass",
    }

    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(headers)
        response.headers.setdefault("Cache-Control", "no-store")

    return add_headers


@web.middleware
async def convert_errors_to_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Return the response of `handler`, or a JSON error response if it raises."""
    try:
        return await handler(request)
    except TopclassError as error:
        return _create_error_response(_HTTP_STATUS_BY_ERROR_CODE.get(error.code, 503), error.code, str(error))
    except web.HTTPNotFound:
        return _create_error_response(404, "not_found", "no route matches this path; see /openapi.json")
    except web.HTTPMethodNotAllowed as error:
        methods = error.headers["Allow"]
        response = _create_error_response(405, "bad_input", f"this path accepts {methods}; see /openapi.json")
        response.headers["Allow"] = methods
        return response
    except ConnectionError:
        raise
    except Exception:
        _logger.exception("%s %r failed", request.method, request.path)
        return _create_error_response(500, "internal", "internal server error; the server log has the cause")


def _create_error_response(status: int, code: str, message: str) -> web.Response:
    # `message` may quote a header whose bytes are not valid UTF-8.
    message = message.encode(errors="replace").decode()
    return create_json_response({"error": {"code": code, "message": message}}, status)
