import json

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from support.schema_registry import run_schema_registry

from topclass.errors import InputError
from topclass_streams import BrokerError
from topclass_streams.ingestion.schema_registry import (
    CREDENTIALS_VARIABLE,
    SchemaRegistry,
    decode_framed,
    get_schema_id,
)

PAGE_SCHEMA = {"type": "record", "name": "Page", "fields": [{"name": "url", "type": "string"}]}


async def test_referenced_schemas_are_fetched_through_an_outage(monkeypatch):
    monkeypatch.setenv(CREDENTIALS_VARIABLE, "user:secret")
    async with run_schema_registry() as server:
        await server.serialize("page", json.dumps(PAGE_SCHEMA), [{"url": "a"}])
        schema = Schema(
            json.dumps({"type": "record", "name": "Image", "fields": [{"name": "page", "type": "Page"}]}),
            references=[SchemaReference("Page", "page-value", 1)],
        )
        (message,) = await server.serialize("crawl", schema, [{"page": {"url": "a"}}])
        server.failure_statuses = [503, 429]
        schemas = await SchemaRegistry(server.url).fetch_schemas([get_schema_id(message)])
    assert decode_framed(message, schemas) == {"page": {"url": "a"}}
    assert server.authorization == "Basic dXNlcjpzZWNyZXQ="
    with pytest.raises(InputError, match="does not match the schema with id 2"):
        decode_framed(message[:-1], schemas)


async def test_schema_types_other_than_avro():
    async with run_schema_registry() as server:
        server.schemas = [{"schema": "{}", "schemaType": name} for name in ("JSON", "PROTOBUF", "AVRO")]
        schemas = await SchemaRegistry(server.url).fetch_schemas([1, 2, 3, 4])
    assert decode_framed(b'\0\0\0\0\1{"a": 1}', schemas) == {"a": 1}
    for schema_id, reason in {2: "type is PROTOBUF", 3: "not valid Avro", 4: "has no schemas/ids/4"}.items():
        with pytest.raises(InputError, match=reason):
            decode_framed(schema_id.to_bytes(5), schemas)


@pytest.mark.parametrize("status", [401, 404])
async def test_refusal_or_wrong_url_stops_ingestion_instead_of_rejecting_records(status):
    async with run_schema_registry() as server:
        server.failure_statuses = [status]
        with pytest.raises(BrokerError, match=f"HTTP status {status}"):
            await SchemaRegistry(server.url).fetch_schemas([1])


@pytest.mark.parametrize("url", ["localhost:8081", "http://user:secret@localhost", "http://localhost:x"])
def test_invalid_url_is_refused_without_printing_a_password(url):
    with pytest.raises(InputError) as raised:
        SchemaRegistry(url)
    assert "secret" not in str(raised.value)
