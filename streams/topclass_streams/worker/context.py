"""Hold the resources that the components of one worker share."""

from dataclasses import dataclass, field

from topclass_streams.background import BackgroundTasks
from topclass_streams.kafka.address import CollectionAddress
from topclass_streams.kafka.batch_producer import BatchProducer
from topclass_streams.kafka.connection import Connection
from topclass_streams.metadata.blob_store import BlobStore
from topclass_streams.metadata.model_registry import ModelRegistry
from topclass_streams.metadata.settings import SettingsStore
from topclass_streams.metadata.topics import TopicLayout
from topclass_streams.worker.metrics import Metrics
from topclass_streams.worker.model_cache import ModelCache
from topclass_streams.worker.rejection_log import RejectionLog


@dataclass(frozen=True)
class WorkerContext:
    worker_name: str
    address: CollectionAddress
    layout: TopicLayout
    settings_store: SettingsStore
    connection: Connection
    producer: BatchProducer
    registry: ModelRegistry
    blob_store: BlobStore  # It reads the models topic.
    model_cache: ModelCache
    metrics: Metrics
    background: BackgroundTasks  # An exception in any of its tasks stops the worker.
    rejection_log: RejectionLog = field(default_factory=RejectionLog)
    # The monotonic time at which each running relay last made progress, by partition.
    relay_progress_times: dict[int, float] = field(default_factory=dict)
