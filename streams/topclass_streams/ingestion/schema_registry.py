"""Decode keys and values in Confluent's wire format: a zero byte, a four-byte schema id, and the payload.

Schemas are fetched on the event loop, before the records are decoded in threads. A registry that is down
delays ingestion, and never causes a rejection.
"""

import io
import os
from collections.abc import Callable, Iterable
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlsplit

import aiohttp
import cachetools
import fastavro
import msgspec

from topclass.errors import InputError
from topclass_streams.errors import BrokerError
from topclass_streams.kafka.retry import run_with_retries

CREDENTIALS_VARIABLE = "TOPCLASS_SCHEMA_REGISTRY_AUTH"
_HEADER_BYTES = 5
_REQUEST_TIMEOUT_S = 15
_MAX_CACHED_SCHEMAS = 1_000
_SCHEMA_NOT_FOUND_CODES = (40401, 40402, 40403)  # These are for a subject, a version and a schema id.

type PayloadDecoder = Callable[[bytes], Any]
type Schemas = dict[int, PayloadDecoder | str]  # A string is the reason why that schema id is unusable.


class _Reference(msgspec.Struct):
    subject: str
    version: int


class _Response(msgspec.Struct):
    schema: str | None = None
    schema_type: str | None = msgspec.field(name="schemaType", default=None)
    references: list[_Reference] | None = None
    error_code: int | None = None


def is_framed(message: bytes) -> bool:
    """Return whether `message` starts with the header of the wire format."""
    return message[:1] == b"\0" and len(message) >= _HEADER_BYTES


def get_schema_id(message: bytes) -> int:
    return int.from_bytes(message[1:_HEADER_BYTES])


def decode_framed(message: bytes, schemas: Schemas) -> Any:
    """Return the decoded payload. Raises InputError if it is malformed, or its schema is unusable."""
    schema_id = get_schema_id(message)
    decoder = schemas.get(schema_id, "no registry is configured; pass --schema-registry URL")
    if isinstance(decoder, str):
        raise InputError(f"the record is framed with the schema id {schema_id}, but {decoder}")
    try:
        return decoder(message[_HEADER_BYTES:])
    except Exception as error:  # fastavro raises many exception types on malformed input.
        raise InputError(
            f"the record does not match the schema with id {schema_id} ({error!r:.200}); check its producer"
        ) from None


class SchemaRegistry:
    """A client of a schema registry's REST API. An invalid `url` raises InputError."""

    def __init__(self, url: str) -> None:
        if "@" in url:  # The message omits the URL, which may contain a password.
            raise InputError(
                f"the URL must not contain credentials; set {CREDENTIALS_VARIABLE}=USER:PASSWORD"
            )
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise InputError(f"{url!r:.120} is not a schema registry's URL; write http://HOST:PORT")
        self._url = url.rstrip("/")
        self._headers = {}
        if credentials := os.environ.get(CREDENTIALS_VARIABLE):
            username, _, password = credentials.partition(":")
            self._headers["Authorization"] = aiohttp.encode_basic_auth(username, password)
        self._decoders = cachetools.LRUCache[int, PayloadDecoder](_MAX_CACHED_SCHEMAS)

    async def fetch_schemas(self, schema_ids: Iterable[int]) -> Schemas:
        """Return the decoders of `schema_ids`, retrying through any outage.

        Raises:
            BrokerError: The server refuses this client, or is not a schema registry.
        """
        schemas: Schemas = {}
        for schema_id in schema_ids:
            try:
                if schema_id not in self._decoders:
                    self._decoders[schema_id] = await self._fetch_decoder(schema_id)
                schemas[schema_id] = self._decoders[schema_id]
            except InputError as error:
                schemas[schema_id] = str(error)
        return schemas

    async def _fetch_decoder(self, schema_id: int) -> PayloadDecoder:
        response = await self._fetch_with_retries(f"schemas/ids/{schema_id}")
        if response.schema_type == "JSON":
            return msgspec.json.decode
        if response.schema_type not in (None, "AVRO"):
            raise InputError(f"its type is {response.schema_type:.20}; send Avro, JSON or MessagePack")
        schema = await self._parse_avro_schema(response, {}, set())
        return lambda payload: fastavro.schemaless_reader(io.BytesIO(payload), schema, None)

    async def _parse_avro_schema(
        self, response: _Response, named_schemas: dict[str, Any], visited_paths: set[str]
    ) -> Any:
        """Parse the schemas that `response` references into `named_schemas`, and return its own."""
        for reference in response.references or ():
            path = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
            if path not in visited_paths:
                visited_paths.add(path)
                referenced = await self._fetch_with_retries(path)
                await self._parse_avro_schema(referenced, named_schemas, visited_paths)
        try:
            return fastavro.parse_schema(msgspec.json.decode(response.schema or ""), named_schemas)
        except Exception as error:  # fastavro raises many exception types on an invalid schema.
            raise InputError(f"that is not valid Avro ({error!r:.200}); register it again") from None

    async def _fetch_with_retries(self, path: str) -> _Response:
        return await run_with_retries(lambda: self._fetch_once(path), f"read the schema registry {self._url}")

    async def _fetch_once(self, path: str) -> _Response:
        timeout = aiohttp.ClientTimeout(_REQUEST_TIMEOUT_S)
        try:
            async with aiohttp.request(
                "GET", f"{self._url}/{path}", headers=self._headers, timeout=timeout, allow_redirects=False
            ) as reply:
                status = reply.status
                body = await reply.read()
        except aiohttp.ClientError as error:
            raise ConnectionError(str(error)) from None
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status == HTTPStatus.TOO_MANY_REQUESTS:
            raise ConnectionError(f"HTTP status {status}")
        try:
            response = msgspec.json.decode(body, type=_Response)
        except msgspec.MsgspecError:
            response = _Response()
        if response.error_code in _SCHEMA_NOT_FOUND_CODES:
            raise InputError(f"the registry has no {path}; check that the producer uses the same registry")
        if response.schema is None:
            raise BrokerError(
                f"{self._url}/{path} returned HTTP status {status} and no schema; check the registry's URL "
                f"and {CREDENTIALS_VARIABLE}"
            )
        return response
