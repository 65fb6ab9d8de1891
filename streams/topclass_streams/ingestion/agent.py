"""Run the Faust app that shares the source's partitions among processes, and whose agent converts records.

The agent's instances run their jobs on one thread for each core. Faust sends heartbeats from a thread
of its own and has no poll deadline, so a slow job never costs this process its partitions.
"""

import asyncio
import functools
import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import faust
from faust.types import TP, ConsumerMessage

from topclass.describe.threads import get_core_count
from topclass_streams.background import BackgroundTasks
from topclass_streams.ingestion.context import IngestionContext
from topclass_streams.ingestion.partition_pipeline import Outcome, PartitionPipeline
from topclass_streams.ingestion.schema_registry import Schemas
from topclass_streams.kafka.address import CLIENT_ID
from topclass_streams.kafka.record_batch import Record
from topclass_streams.kafka.retry import run_with_retries
from topclass_streams.worker.group.faust_overrides import WorkerApp

_CHECK_INTERVAL_S = 0.5
_AGENTS_PER_CORE = 2  # A thread then finds its next job without waiting for the event loop.
_JOBS_PER_CORE = 4  # In a batch of images.


class _ConversionJob(ConsumerMessage):
    """A Faust message with a few images or many vectors, which share Faust's cost per message."""

    def __init__(
        self, records: Sequence[Record], schemas: Schemas, partition: TP, generation_id: int
    ) -> None:
        offset = records[0].offset
        super().__init__(*partition, offset, 0.0, 0, None, None, None, None, generation_id=generation_id)
        self.records = records
        self.schemas = schemas
        self.outcomes: asyncio.Future[list[Outcome]] = asyncio.get_running_loop().create_future()


class IngestionAgent:
    """A member of the consumer group. The future `failure` receives a partition's permanent error."""

    def __init__(
        self, context: IngestionContext, session_timeout_s: float, failure: asyncio.Future[None]
    ) -> None:
        self._context = context
        self._session_timeout_s = session_timeout_s
        self._pipelines = BackgroundTasks(failure)
        self._executor = ThreadPoolExecutor(get_core_count(), thread_name_prefix="topclass-ingest")

    async def run(self) -> None:
        """Stay in the group until cancelled. If a broker failure crashes Faust, a new app rejoins."""
        try:
            await run_with_retries(self._run_app, "stay in the consumer group")
        finally:
            self._executor.shutdown(wait=False, cancel_futures=True)

    async def _run_app(self) -> None:
        app = self._create_app()
        async with app.run_in_background():
            try:
                while True:
                    await asyncio.sleep(_CHECK_INTERVAL_S)
                    app.raise_failure()
            finally:
                await self._pipelines.close()

    def _create_app(self) -> Any:
        context = self._context
        app: Any = WorkerApp(
            context.group_id,
            context.address,
            self._session_timeout_s,
            on_rebalanced=self._restart_pipelines,
            broker_client_id=CLIENT_ID,
            table_standby_replicas=0,  # This selects Kafka's round-robin assignor.
        )

        async def on_revoked(*_: Any, **__: Any) -> None:
            await self._pipelines.close()

        async def convert_records(stream: faust.StreamT) -> None:
            async for event in stream.events():
                await self._run_job(cast(_ConversionJob, event.message))

        app.on_partitions_revoked.connect(on_revoked)
        topic = app.topic(context.address.source_topic, acks=False, allow_empty=True)
        # Parsing vectors holds the GIL, so more threads would only compete for it.
        concurrency = _AGENTS_PER_CORE * get_core_count() if context.converter.decodes_images else 1
        app.agent(topic, concurrency=concurrency)(convert_records)
        return app

    async def _run_job(self, job: _ConversionJob) -> None:
        if job.outcomes.cancelled():
            return
        convert = self._context.converter.convert_records
        conversion = asyncio.wrap_future(self._executor.submit(convert, job.records, job.schemas))
        await asyncio.wait([conversion])
        if job.outcomes.cancelled():
            return
        if error := conversion.exception():  # Faust would restart the agent, and the job would never end.
            job.outcomes.set_exception(error)
        else:
            job.outcomes.set_result(conversion.result())

    def _restart_pipelines(self, app: Any) -> None:
        """Faust drops jobs only during a rebalance, and each new pipeline starts at the committed offset."""
        for task in self._pipelines.tasks:
            task.cancel()
        for topic_partition in sorted(app.consumer.assignment()):
            convert = functools.partial(self._submit_jobs, app, topic_partition, app.consumer_generation_id)
            self._pipelines.start_task(
                PartitionPipeline(self._context, topic_partition.partition, convert).run()
            )

    async def _submit_jobs(
        self, app: Any, partition: TP, generation_id: int, records: Sequence[Record], schemas: Schemas
    ) -> list[Outcome]:
        """Return the outcomes in the order of `records`, whichever job ends first."""
        job_count = _JOBS_PER_CORE * get_core_count() if self._context.converter.decodes_images else 1
        job_size = max(1, len(records) // job_count)
        jobs = [
            _ConversionJob(batch, schemas, partition, generation_id)
            for batch in itertools.batched(records, job_size, strict=False)
        ]
        try:
            for job in jobs:
                try:
                    await app.consumer.callback(job)
                except KeyError:  # Faust has no route for the partition, since another rebalance has begun.
                    raise asyncio.CancelledError from None
            return [outcome for job in jobs for outcome in await job.outcomes]
        finally:
            for job in jobs:
                job.outcomes.cancel()
