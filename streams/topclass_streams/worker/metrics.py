"""Define a worker's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_LATENCY_BUCKETS_S = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.descriptors = self._add_counter("descriptors", "Adds and deletes forwarded to the changelog")
        self.rejections = self._add_counter("rejections", "Records sent to the rejected topic", "topic")
        self.applied = self._add_counter("applied", "Adds and deletes applied to this worker's shards")
        self.matches = self._add_counter("matches", "Matches of standing queries")
        self.requests = self._add_counter(
            "requests", "Requests, by outcome: ok, expired or an error code", "outcome"
        )
        self.open_requests = self._add_gauge("open_requests", "Requests received and not yet answered")
        self.relay_lag = self._add_gauge("relay_lag", "Descriptors not yet forwarded", "partition")
        self.shard_lag = self._add_gauge("shard_lag", "Changelog records not yet applied", "shard")
        self.shard_rows = self._add_gauge("shard_rows", "Rows in the shard", "shard")
        self.shard_current = self._add_gauge("shard_current", "1 if the shard answers queries", "shard")
        self.latency = Histogram(
            "topclass_request_seconds",
            "Time from a request's arrival in Kafka to its reply",
            ["op"],
            registry=self.registry,
            buckets=_LATENCY_BUCKETS_S,
        )
        for topic in ("descriptors", "queries"):
            self.rejections.labels(topic)

    def _add_counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"topclass_{name}", description, labels, registry=self.registry)

    def _add_gauge(self, name: str, description: str, *labels: str) -> Gauge:
        return Gauge(f"topclass_{name}", description, labels, registry=self.registry)
