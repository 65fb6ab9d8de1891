"""Reads and decodes request bodies, with limits on each body and on their total memory.

A body that exceeds a size in `_MAX_BODIES_BY_SIZE_BYTES` acquires that size's semaphore. It holds the
semaphore until its request is handled, because the decoded value lives that long. While it waits, reading
pauses, and TCP flow control keeps the rest of the body at the sender.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import msgspec
from aiohttp import web

from topclass import limits
from topclass.errors import InputError, LimitError
from topclass_streams import UnavailableError

_MAX_INLINE_DECODE_BYTES = 2**16  # a smaller body decodes faster than a thread handoff
_MAX_BODIES_BY_SIZE_BYTES = {2**16: 32, 2**21: 3}  # size: maximum count of larger bodies held at once
_ACQUIRE_TIMEOUT_S = 60.0
_READ_TIMEOUT_S = 30.0
_LIMIT_REMEDY = "send less at a time"
_FILE_LIMIT_REMEDY = "send a smaller file, or use this one from the command line, as with topclass add"


class BodyReader:
    """Reads the request bodies of one server."""

    def __init__(self) -> None:
        self._semaphores = {
            size_bytes: asyncio.Semaphore(count) for size_bytes, count in _MAX_BODIES_BY_SIZE_BYTES.items()
        }

    @asynccontextmanager
    async def open_body(self, request: web.Request, schema: Any) -> AsyncIterator[Any]:
        """Yield the body of `request`, and count it against the memory limit until the context exits.

        Args:
            request: The request to read.
            schema: The type to decode JSON to, or `bytes` for the raw body.

        Raises:
            InputError: The body is compressed, stalls, or is not JSON that matches `schema`.
            LimitError: The body is too large or nested too deeply.
            UnavailableError: Other large bodies held the semaphore until the timeout.
        """
        # A cross-origin request with this content type needs a CORS preflight, which this server rejects.
        if schema is not bytes and request.content_type != "application/json":
            raise InputError("the body's content type is not JSON; send Content-Type: application/json")
        if request.headers.get("Content-Encoding", "identity") != "identity":
            raise InputError("the body is compressed; send it without Content-Encoding")
        async with AsyncExitStack() as held_semaphores:
            body = await self._read_body(request, held_semaphores, is_file=schema is bytes)
            if schema is not bytes:
                if len(body) < _MAX_INLINE_DECODE_BYTES:
                    body = _decode_json(body, schema)
                else:
                    body = await asyncio.to_thread(_decode_json, body, schema)
            yield body

    async def _read_body(
        self, request: web.Request, held_semaphores: AsyncExitStack, *, is_file: bool
    ) -> bytes:
        _check_size(request.content_length or 0, is_file)
        chunks = []
        size_bytes = 0
        while chunk := await _read_chunk(request):
            previous_size_bytes = size_bytes
            size_bytes += len(chunk)
            _check_size(size_bytes, is_file)
            for threshold_bytes, semaphore in self._semaphores.items():
                if previous_size_bytes <= threshold_bytes < size_bytes:
                    await _acquire_semaphore(semaphore, held_semaphores)
            chunks.append(chunk)
        return b"".join(chunks)


async def _read_chunk(request: web.Request) -> bytes:
    try:
        async with asyncio.timeout(_READ_TIMEOUT_S):
            return await request.content.readany()
    except TimeoutError:
        raise InputError(
            f"reading the body timed out after {_READ_TIMEOUT_S:g} seconds without data; send it again"
        ) from None


async def _acquire_semaphore(semaphore: asyncio.Semaphore, held_semaphores: AsyncExitStack) -> None:
    try:
        async with asyncio.timeout(_ACQUIRE_TIMEOUT_S):
            await held_semaphores.enter_async_context(semaphore)
    except TimeoutError:
        raise UnavailableError("the server is busy with other large requests; retry later") from None


def _check_size(size_bytes: int, is_file: bool) -> None:
    subject, remedy = ("file", _FILE_LIMIT_REMEDY) if is_file else ("body", _LIMIT_REMEDY)
    limits.require_at_most(f"the size in bytes of the {subject}", size_bytes, limits.MAX_BODY_BYTES, remedy)


def check_decoded_size(contents: bytes) -> None:
    """Bound the memory that decoding the JSON `contents` needs, by counting its delimiters.

    A short JSON value takes tens of times its encoded size as a Python object.

    Raises:
        LimitError: `contents` has too many containers or values.
    """
    for description, delimiters, limit in (
        ("lists and objects", b"[{", limits.MAX_BODY_CONTAINERS),
        ("values", b",", limits.MAX_BODY_VALUES),
    ):
        if len(contents) > limit:
            count = sum(map(contents.count, delimiters))
            limits.require_at_most(f"the count of {description} in the body", count, limit, _LIMIT_REMEDY)


def _decode_json(contents: bytes, schema: Any) -> Any:
    check_decoded_size(contents)
    try:
        return msgspec.json.decode(contents, type=schema)
    except RecursionError:
        raise LimitError(f"the body is nested too deeply; use at most {limits.MAX_NESTING} levels") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"the body is invalid ({error!s:.200}); see /openapi.json") from None
