"""Streams exports, and stores the jobs that download links refer to.

An export that fails after its first chunk aborts the connection, so a partial file never looks complete.
"""

import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from aiohttp import web
from cachetools import FIFOCache

from topclass.errors import InputError, NotFoundError
from topclass.query.options import Query
from topclass.query.results import Result, merge_results
from topclass_app.collection.protocol import Collection
from topclass_app.services.export import Export, prepare_concept_export, prepare_model_export
from topclass_app.services.export_encoding import encode_export
from topclass_app.web.feedback import FeedbackService, TrainingResult
from topclass_app.web.schemas import ExportRequest

MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/jsonl", "parquet": "application/vnd.apache.parquet"}
_MAX_LINKS = 16


@dataclass(frozen=True)
class ExportJob:
    """A validated export, and its `format`, which is a key of `MEDIA_TYPES`."""

    export: Export
    format: str


class ExportService:
    """Prepares and streams the exports of one collection."""

    def __init__(self, collection: Collection, feedback: FeedbackService) -> None:
        self._collection = collection
        self._feedback = feedback
        self._jobs_by_token: FIFOCache[str, ExportJob] = FIFOCache(_MAX_LINKS)

    async def prepare_job(self, request: ExportRequest) -> ExportJob:
        """Validate `request`, load or train its classifier, and return the job.

        Raises:
            InputError: An option is invalid, or `request` does not have exactly one classifier.
        """
        return ExportJob(await self._prepare_export(request), request.format)

    async def _prepare_export(self, request: ExportRequest) -> Export:
        options = request.parse_options()
        collapse = request.collapse_duplicates
        if (request.model is not None) + (request.marks is not None) + bool(request.concepts) != 1:
            raise InputError("an export needs one classifier; pass either model or marks, or else concepts")
        if request.concepts:
            if options.get("min_score") == 0:  # the default
                del options["min_score"]
            return await prepare_concept_export(
                self._collection, request.concepts, request.min_precision, options, collapse
            )
        if request.min_precision is not None:
            raise InputError("min_precision applies only to concepts; pass min_score instead")
        if request.marks is None:
            model = await self._feedback.resolve_model(request.model)
            return await prepare_model_export(self._collection, model, options, collapse)
        training = await self._feedback.train_on_labels(request.marks)
        options["exclude"] = [*options.get("exclude", ()), *training.negatives.ids]
        ranking = await prepare_model_export(self._collection, training.model, options, collapse)
        positives = _select_low_scoring_positives(training, Query.parse(options))

        async def iter_pages() -> AsyncIterator[Result]:
            async for page in ranking.iter_pages():
                yield page
            if positives:
                yield positives

        return replace(ranking, iter_pages=iter_pages)

    def register_job(self, job: ExportJob) -> str:
        """Store `job`, and return the random token that retrieves it. The oldest job may be evicted."""
        token = secrets.token_urlsafe(16)
        self._jobs_by_token[token] = job
        return token

    def get_job(self, token: str) -> ExportJob:
        """Return the job registered under `token`.

        Raises:
            NotFoundError: `token` is unknown, or its job was evicted.
        """
        if token not in self._jobs_by_token:
            raise NotFoundError("this link has expired; export again")
        return self._jobs_by_token[token]

    async def stream_job(self, request: web.Request, job: ExportJob) -> web.StreamResponse:
        """Write the rows of `job` as the chunked response to `request`, and return that response."""
        chunks = encode_export(
            job.export.iter_pages(), job.format, job.export.include, job.export.page_fields
        )
        # Read the first chunk before sending headers, so that an invalid search gets an error response.
        first_chunk = await anext(chunks, b"")
        response = web.StreamResponse()
        response.content_type = MEDIA_TYPES[job.format]
        response.charset = None if job.format == "parquet" else "utf-8"
        response.headers["Content-Disposition"] = f'attachment; filename="results.{job.format}"'
        await response.prepare(request)
        try:
            await response.write(first_chunk)
            async for chunk in chunks:
                await response.write(chunk)
        except Exception:
            # The status is already sent, so only an aborted connection can signal an incomplete file.
            if request.transport is not None:
                request.transport.abort()
            raise
        await response.write_eof()
        return response


def _select_low_scoring_positives(training: TrainingResult, query: Query) -> Result | None:
    """Return the rows labelled positive that `query.min_score` would exclude.

    A label takes precedence over the classifier's score. A filter or a cursor takes precedence over both.
    """
    positives = training.positives
    if query.min_score is None or query.where or query.after or not positives:
        return None
    excluded_ids = set(query.exclude)
    scores = training.model.decision_function(positives.vectors)
    indices = [
        index
        for index, id_ in enumerate(positives.ids)
        if scores[index] < query.min_score and id_ not in excluded_ids
    ]
    attributes = [query.select_attributes(positives.attributes[index]) for index in indices]
    unsorted = Result([positives.ids[index] for index in indices], scores[indices], attributes)
    return merge_results([unsorted], Query(k=len(indices), include=query.include, order=query.order))
