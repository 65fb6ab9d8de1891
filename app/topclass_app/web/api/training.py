"""Endpoints that train a classifier on the user's labels."""

import time
from typing import Annotated, Any

from aiohttp import web
from msgspec import Meta

from topclass_app.web.context import ApiContext
from topclass_app.web.routing import define_endpoint
from topclass_app.web.schemas import Marks, Ranking, SavedModel, SearchRequest


class RoundRequest(SearchRequest, kw_only=True):
    """One round of relevance feedback."""

    marks: Marks


class RoundReply(Ranking):
    """The ranking of the unlabelled rows."""

    missing: Annotated[list[str], Meta(description="Labelled ids that are not in the collection.")]
    elapsed_ms: float


@define_endpoint("POST", "/api/round", operation_id="round", response=RoundReply, body=RoundRequest)
async def run_round(context: ApiContext, request: web.Request, body: RoundRequest) -> dict[str, Any]:
    """Train on `marks`, and rank the unlabelled rows.

    With `"include": true`, each result also has its image's URL.
    """
    start_s = time.perf_counter()
    result, training = await context.feedback.run_round(body.marks, **body.parse_options())
    payload = result.to_json()
    if body.include is True:
        await context.images.attach_urls(payload["results"])
    return payload | {"missing": training.missing_ids, "elapsed_ms": (time.perf_counter() - start_s) * 1000}


@define_endpoint("POST", "/api/train", operation_id="train", response=SavedModel, body=Marks)
async def train_model(context: ApiContext, request: web.Request, body: Marks) -> dict[str, Any]:
    """Return the model that a round with these labels ranks by."""
    return (await context.feedback.train_on_labels(body)).model.to_json()
