"""Endpoints that derive suggestions, estimates, audits and models from a concept's labels."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, TypedDict

from aiohttp import web
from msgspec import Meta, field

from topclass import limits
from topclass.concepts.estimation import Estimate
from topclass.data.validation import validate_count
from topclass_app.web.context import ApiContext
from topclass_app.web.routing import define_endpoint
from topclass_app.web.schemas import Filter, Ids, ImageUrl, MinPrecision, RequestBody, ResultCount, SavedModel

_PATH = "/api/concepts/{name}"


class SuggestionRequest(RequestBody, kw_only=True):
    """Which rows may be suggested."""

    k: ResultCount = 20
    where: Filter = None
    exclude: Ids = field(default_factory=list)


class ConceptTopRequest(SuggestionRequest, kw_only=True):
    """Which rows may be ranked."""

    k: ResultCount = 100


class EstimateRequest(RequestBody, kw_only=True):
    """The export to estimate."""

    min_precision: MinPrecision = None
    where: Filter = None


class PreviewRequest(EstimateRequest, kw_only=True):
    """The export to preview, and the number of rows on each side of its threshold."""

    k: ResultCount = 12


class AuditRequest(RequestBody, kw_only=True):
    """The size of a new audit, and the filter of the exports that it applies to."""

    n: ResultCount = 100
    where: Filter = None


class ConceptRow(TypedDict):
    """An unlabelled row."""

    id: str
    score: Annotated[float | None, Meta(description="The probability that the row matches.")]
    label: bool | None
    attributes: dict[str, Any]
    picture: ImageUrl


class ConceptRows(TypedDict):
    """Unlabelled rows."""

    results: list[ConceptRow]


class AuditRows(ConceptRows):
    """The rows of an audit that still lack a label. They have no scores, which would bias the labels."""

    size: int
    labelled_count: int


class Preview(TypedDict):
    """An export's estimate, and the unlabelled rows on each side of its threshold, best first."""

    estimate: Estimate
    above: list[ConceptRow]
    below: list[ConceptRow]


@define_endpoint(
    "POST", f"{_PATH}/suggestions", operation_id="suggest", response=ConceptRows, body=SuggestionRequest
)
async def suggest_rows(context: ApiContext, request: web.Request, body: SuggestionRequest) -> dict[str, Any]:
    """Return the rows to label next. Without a text or a positive they are arbitrary, and have no scores."""
    concept = await context.open_concept(request)
    result = await concept.suggest_rows(body.k, where=body.where, exclude=body.exclude)
    return {"results": await _describe_rows(context, result)}


@define_endpoint(
    "POST", f"{_PATH}/top", operation_id="concept_top", response=ConceptRows, body=ConceptTopRequest
)
async def rank_rows(context: ApiContext, request: web.Request, body: ConceptTopRequest) -> dict[str, Any]:
    """Return the unlabelled rows that most probably match."""
    concept = await context.open_concept(request)
    result = await concept.rank_rows(body.k, where=body.where, exclude=body.exclude)
    return {"results": await _describe_rows(context, result)}


@define_endpoint(
    "POST", f"{_PATH}/estimate", operation_id="estimate", response=Estimate, body=EstimateRequest
)
async def estimate_matches(context: ApiContext, request: web.Request, body: EstimateRequest) -> Estimate:
    """Estimate the number of matches, and the precision and recall of the export."""
    concept = await context.open_concept(request)
    return await concept.estimate_matches(body.min_precision, where=body.where)


@define_endpoint("POST", f"{_PATH}/preview", operation_id="preview", response=Preview, body=PreviewRequest)
async def preview_export(context: ApiContext, request: web.Request, body: PreviewRequest) -> dict[str, Any]:
    """Return the estimate, and the rows on each side of the export's threshold."""
    count = validate_count("k", body.k, limits.MAX_K)
    concept = await context.open_concept(request)
    selection = await concept.select_matches(body.min_precision, where=body.where)
    above, below = await selection.find_boundary_rows(count)
    return {
        "estimate": selection.estimate,
        "above": await _describe_rows(context, above),
        "below": await _describe_rows(context, below),
    }


@define_endpoint("POST", f"{_PATH}/audit", operation_id="audit", response=AuditRows, body=AuditRequest)
async def sample_audit(context: ApiContext, request: web.Request, body: AuditRequest) -> dict[str, Any]:
    """Resume an unfinished audit, or else draw a new one. Label all its rows to finish it."""
    concept = await context.open_concept(request)
    ids = await concept.sample_audit_ids(body.n, where=body.where)
    audit = (await concept.read_state()).audit
    size = len(audit.ids) if audit and ids else 0
    results = await _describe_rows(context, [(id_, math.nan) for id_ in ids])
    return {"results": results, "size": size, "labelled_count": size - len(ids)}


@define_endpoint("GET", f"{_PATH}/model", operation_id="concept_model", response=SavedModel)
async def train_model(context: ApiContext, request: web.Request) -> dict[str, Any]:
    """Return a model of the concept's labels. Its zero is the threshold with the best expected F1."""
    return (await (await context.open_concept(request)).train_model()).to_json()


async def _describe_rows(context: ApiContext, scores: Iterable[tuple[str, float]]) -> list[dict[str, Any]]:
    """Return a `ConceptRow` for each id and score. A NaN is encoded as null."""
    scores_by_id = dict(scores)
    rows = await context.collection.find(list(scores_by_id))
    return await context.images.attach_urls(
        [
            {"id": id_, "score": scores_by_id[id_], "label": None, "attributes": attributes}
            for id_, attributes in zip(rows.ids, rows.attributes, strict=True)
        ]
    )
