"""Define the resources that the partitions of one ingesting process share."""

from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from topclass_streams.ingestion.conversion import RecordConverter
from topclass_streams.ingestion.schema_registry import SchemaRegistry
from topclass_streams.ingestion.source import IngestionAddress
from topclass_streams.metadata.settings import SettingsStore
from topclass_streams.metadata.topics import TopicLayout
from topclass_streams.worker.rejection_log import RejectionLog


class IngestionMetrics:
    def __init__(self) -> None:
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.registry = registry
        self.accepted = Counter("topclass_ingest_accepted", "Adds and deletes committed", registry=registry)
        self.rejected = Counter("topclass_ingest_rejected", "Records rejected", registry=registry)
        self.lag = Gauge(
            "topclass_ingest_lag", "Source offsets not yet read", ["partition"], registry=registry
        )


@dataclass(frozen=True)
class IngestionContext:
    address: IngestionAddress
    group_id: str
    layout: TopicLayout
    settings_store: SettingsStore
    converter: RecordConverter
    schema_registry: SchemaRegistry | None
    metrics: IngestionMetrics
    rejection_log: RejectionLog
