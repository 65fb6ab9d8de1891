"""Store registered models and standing queries in the compacted registry topic.

Besides the models' chunks (see `blob_store`), the topic has these keys:

    name:NAME     the model's digest
    watch:NAME    a `StandingQuery` on that model, as JSON; a tombstone removes it
"""

import msgspec

from topclass.errors import NotFoundError
from topclass.models.model import Model
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.batch_producer import BatchProducer
from topclass_streams.kafka.record_batch import Record
from topclass_streams.messages.serialization import decode_message, encode_message
from topclass_streams.metadata.blob_store import BlobStore, write_blob


class StandingQuery(msgspec.Struct, frozen=True):
    min_score: float
    # The first offset that can match, for each partition of the descriptors topic.
    start_offsets: list[int] = msgspec.field(name="starts")


def decode_model(contents: bytes | memoryview) -> Model:
    return Model.from_json(decode_message(contents, object, "the model"))


class ModelRegistry:
    """Reads the registry. `digests` and `standing_queries`, by model name, are as of the last `refresh`."""

    def __init__(self, address: CollectionAddress) -> None:
        self.blob_store = BlobStore(address, "registry", self._apply_record)
        self.digests: dict[str, str] = {}
        self.standing_queries: dict[str, StandingQuery] = {}

    async def close(self) -> None:
        await self.blob_store.close()

    async def refresh(self) -> None:
        await self.blob_store.refresh()

    async def fetch_digest(self, name: str) -> str:
        """Return the digest of the model that is now registered as `name`, or raise NotFoundError."""
        await self.refresh()
        if name not in self.digests:
            raise NotFoundError(f"no model is registered as {name!r:.80}; store one with `topclass register`")
        return self.digests[name]

    def _apply_record(self, record: Record) -> None:
        key_type, _, name = (record.key or b"").decode().partition(":")
        if key_type == "name" and record.value:
            self.digests[name] = record.value.decode()
        elif key_type == "watch" and record.value:
            self.standing_queries[name] = decode_message(record.value, StandingQuery, "a standing query")
        elif key_type == "watch":
            self.standing_queries.pop(name, None)


async def register_model(producer: BatchProducer, name: str, model: Model) -> None:
    digest = await write_blob(producer, "registry", model.packed)
    await producer.write_record("registry", f"name:{name}".encode(), digest.encode())


async def write_standing_query(producer: BatchProducer, name: str, query: StandingQuery | None) -> None:
    """Set the standing query on the model `name`. None removes it."""
    value = None if query is None else encode_message(query, binary=False)
    await producer.write_record("registry", f"watch:{name}".encode(), value)
