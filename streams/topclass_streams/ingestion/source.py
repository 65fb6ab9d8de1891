"""Name the source topic, so that the Kafka wrappers can read it like a topic of the collection."""

import re
from dataclasses import dataclass, field

from topclass.errors import InputError
from topclass_streams.kafka import admin
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.connection import Connection
from topclass_streams.metadata.topics import TOPIC_CONFIGS

SOURCE_ROLE = "source"
_TOPIC_PATTERN = re.compile(r"[\w.-]{1,249}", re.ASCII)


@dataclass(frozen=True)
class IngestionAddress(CollectionAddress):
    """A collection's address, in which the role `SOURCE_ROLE` is another topic of the same cluster."""

    source_topic: str = field(kw_only=True)

    @classmethod
    def from_collection(cls, address: CollectionAddress, source_topic: str) -> IngestionAddress:
        """Raise InputError if `source_topic` is not a topic name, or belongs to the collection."""
        if not _TOPIC_PATTERN.fullmatch(source_topic):
            raise InputError(
                f"{source_topic!r:.80} cannot name a topic; pass the name of one on the collection's cluster"
            )
        if source_topic in map(address.get_topic, TOPIC_CONFIGS):
            raise InputError(f"{source_topic} belongs to {address} itself; pass the crawler's topic")
        return cls(address.servers, address.name, address.security, source_topic=source_topic)

    def get_topic(self, role: str) -> str:
        return self.source_topic if role == SOURCE_ROLE else super().get_topic(role)


async def create_source_topic(address: IngestionAddress, partition_count: int = 1) -> None:
    """Create an unreplicated source topic, for a demonstration or a benchmark."""
    async with Connection(address) as connection:
        await admin.create_topics(connection, [admin.TopicSpec(address.source_topic, partition_count, 1, {})])
