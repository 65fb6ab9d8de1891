"""Endpoints that rank rows by a model, by text or by distance."""

from typing import Any

from aiohttp import web

from topclass_app.web.context import ApiContext
from topclass_app.web.routing import define_endpoint
from topclass_app.web.schemas import ModelOrName, Ranking, ResultCount, SearchRequest, Vector


class TopRequest(SearchRequest, kw_only=True):
    """A top-k search by a model's score."""

    model: ModelOrName


class TextRequest(SearchRequest, kw_only=True):
    """A search of images by a phrase."""

    text: str


class NearestRequest(SearchRequest, kw_only=True):
    """A nearest-neighbour search."""

    vector: Vector
    k: ResultCount = 10


@define_endpoint("POST", "/api/top", operation_id="top", response=Ranking, body=TopRequest)
async def search_top_k(context: ApiContext, request: web.Request, body: TopRequest) -> dict[str, Any]:
    """Return the k rows that a model scores highest."""
    options = body.parse_options()
    model = body.model if isinstance(body.model, str) else await context.feedback.resolve_model(body.model)
    return (await context.collection.top_k(model, **options)).to_json()


@define_endpoint("POST", "/api/text", operation_id="text", response=Ranking, body=TextRequest)
async def search_text(context: ApiContext, request: web.Request, body: TextRequest) -> dict[str, Any]:
    """Return the k images that best match a phrase. Their scores are cosine similarities.

    With `"include": true`, each result also has its image's URL.
    """
    ranking = (await context.collection.search_text(body.text, **body.parse_options())).to_json()
    if body.include is True:
        await context.images.attach_urls(ranking["results"])
    return ranking


@define_endpoint("POST", "/api/nearest", operation_id="nearest", response=Ranking, body=NearestRequest)
async def search_nearest(context: ApiContext, request: web.Request, body: NearestRequest) -> dict[str, Any]:
    """Return the k rows nearest to a vector. Their scores are distances."""
    # `parse_options` omits a k that equals the default of `top_k`, but `nearest` has another default.
    options = {"k": body.k} | body.parse_options()
    return (await context.collection.nearest(body.vector, **options)).to_json()
