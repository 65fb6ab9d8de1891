"""Sends the demo's rows through a crawler's topic, ingestion and a standing query."""

import asyncio
from collections.abc import AsyncIterator, Callable

import msgspec

from topclass.data.rows import Rows
from topclass.models.model import Model
from topclass_streams import Client, FieldMapping, Ingester, connect
from topclass_streams.background import cancel_tasks
from topclass_streams.ingestion.source import SOURCE_ROLE, IngestionAddress, create_source_topic
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.batch_builder import partition_by_key
from topclass_streams.kafka.batch_producer import BatchProducer
from topclass_streams.messages.serialization import Payload

_TOPIC = "crawl"
_MODEL_NAME = "digit"
_MAPPING = FieldMapping(id_field="page.file", vector_field="embedding")
_POLL_INTERVAL_S = 0.1


async def ingest_crawl(url: str, rows: Rows, model: Model, on_message: Callable[[str], None]) -> None:
    """Ingest `rows` into the empty collection at `url`, with `model` as a standing query."""
    async with connect(url) as client:
        await client.register(_MODEL_NAME, model)
        matches = await client.watch(_MODEL_NAME)
        await _publish_rows(IngestionAddress.from_collection(CollectionAddress.parse(url), _TOPIC), rows)
        on_message(f"A crawler wrote {len(rows):,} JSON records to its own topic, {_TOPIC}. Reading them as:")
        on_message(
            f"  topclass ingest {url} --from-topic {_TOPIC} --id-field {_MAPPING.id_field} "
            f"--vector-field {_MAPPING.vector_field}"
        )
        ingestion = asyncio.create_task(Ingester(url, _TOPIC, _MAPPING).run())
        first_match = asyncio.create_task(_wait_for_rows(client, len(rows), matches))
        try:
            await asyncio.wait([ingestion, first_match], return_when=asyncio.FIRST_COMPLETED)
            if ingestion.done():
                ingestion.result()
            match = await first_match
        finally:
            await cancel_tasks(ingestion, first_match)
        on_message(f"A standing query's first match was {match['id']}, with a score of {match['score']:.2f}.")


async def _publish_rows(address: IngestionAddress, rows: Rows) -> None:
    values = [
        msgspec.json.encode({"page": {"file": id_}, "embedding": vector.tolist(), **attributes})
        for id_, vector, attributes in zip(rows.ids, rows.vectors, rows.attributes, strict=True)
    ]
    await create_source_topic(address)
    async with BatchProducer(address) as producer:
        await producer.write_batches(
            partition_by_key(SOURCE_ROLE, list(map(str.encode, rows.ids)), values, 1)
        )


async def _wait_for_rows(client: Client, row_count: int, matches: AsyncIterator[Payload]) -> Payload:
    """Wait until `row_count` rows are searchable, and return the first match."""
    while (await client.status())["count"] < row_count:
        await asyncio.sleep(_POLL_INTERVAL_S)
    return await anext(matches)
