"""Serve a worker's HTTP endpoints: /health, /ready and /metrics."""

import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from topclass_streams.http_server import run_http_server
from topclass_streams.worker.context import WorkerContext
from topclass_streams.worker.shard_manager import ShardManager

logger = logging.getLogger(__name__)
_MAX_SILENCE_S = 30.0  # The settings and the descriptors are read at least every second.


@asynccontextmanager
async def run_health_server(
    context: WorkerContext, shard_manager: ShardManager, host: str, port: int
) -> AsyncIterator[None]:
    """Listen for the duration of the block. An unavailable port raises InputError."""

    async def get_health(request: web.Request) -> web.Response:
        progress_times = [context.settings_store.refreshed_at, *context.relay_progress_times.values()]
        is_connected = time.monotonic() - min(progress_times) <= _MAX_SILENCE_S
        is_healthy = bool(shard_manager.owners) and is_connected
        is_ready = is_healthy and shard_manager.is_current()
        shards = [
            {
                "shard": shard_id,
                "standby": shard_id in shard_manager.standby_shards,
                **replica.get_replication_status(),
            }
            for shard_id, replica in sorted(shard_manager.replicas.items())
        ]
        return web.json_response(
            {"worker": context.worker_name, "healthy": is_healthy, "ready": is_ready, "shards": shards},
            status=200 if (is_ready if request.path == "/ready" else is_healthy) else 503,
        )

    async def get_metrics(_: web.Request) -> web.Response:
        metrics = context.metrics
        for gauge in (metrics.shard_lag, metrics.shard_rows, metrics.shard_current):
            gauge.clear()
        for shard_id, replica in shard_manager.replicas.items():
            metrics.shard_lag.labels(shard_id).set(replica.get_replication_status()["lag"] or 0)
            metrics.shard_rows.labels(shard_id).set(replica.row_count)
            metrics.shard_current.labels(shard_id).set(replica.is_current)
        return web.Response(
            body=generate_latest(metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    app = web.Application()
    app.add_routes(
        [web.get("/health", get_health), web.get("/ready", get_health), web.get("/metrics", get_metrics)]
    )
    async with run_http_server(app, host, port, "--http-port", shutdown_timeout=1) as bound_port:
        logger.info("health and metrics are at http://%s:%d/health and /metrics", host, bound_port)
        yield
