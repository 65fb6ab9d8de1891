"""A loopback server with the parts of the schema registry's documented REST API that Avro clients use."""

import asyncio
from contextlib import asynccontextmanager

from aiohttp import web
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from topclass_streams.http_server import run_http_server


class FakeSchemaRegistry:
    def __init__(self):
        self.url = None
        self.schemas = []
        self.latest_by_subject = {}
        self.failure_statuses = []  # The next reads get these.
        self.authorization = None  # The header of the last read.

    async def register_schema(self, request):
        schema = await request.json()
        self.schemas.append(schema)
        identity = {"id": len(self.schemas), "subject": request.match_info["subject"], "version": 1}
        self.latest_by_subject[identity["subject"]] = schema | identity
        return web.json_response(schema | identity)

    async def get_schema(self, request):
        self.authorization = request.headers.get("Authorization")
        if self.failure_statuses:
            return web.Response(status=self.failure_statuses.pop(0))
        if not 1 <= (schema_id := int(request.match_info["id"])) <= len(self.schemas):
            return web.json_response({"error_code": 40403, "message": "Schema not found"}, status=404)
        return web.json_response(self.schemas[schema_id - 1])

    async def get_version(self, request):
        return web.json_response(self.latest_by_subject[request.match_info["subject"]])

    async def serialize(self, topic, schema, payloads, field=MessageField.VALUE):
        """Return `payloads` as confluent-kafka's serializer frames them, after it registers `schema`."""

        def serialize_payloads():
            settings = {"subject.name.strategy.type": "TOPIC"}
            serializer = AvroSerializer(SchemaRegistryClient({"url": self.url}), schema, conf=settings)
            return [serializer(payload, SerializationContext(topic, field)) for payload in payloads]

        return await asyncio.to_thread(serialize_payloads)


@asynccontextmanager
async def run_schema_registry():
    registry = FakeSchemaRegistry()
    app = web.Application()
    app.add_routes(
        [
            web.post("/subjects/{subject}/versions", registry.register_schema),
            web.get("/subjects/{subject}/versions/{version}", registry.get_version),
            web.get("/schemas/ids/{id}", registry.get_schema),
        ]
    )
    async with run_http_server(app, "127.0.0.1", 0, "port") as port:
        registry.url = f"http://127.0.0.1:{port}"
        yield registry
