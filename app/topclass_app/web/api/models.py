"""Endpoints that list, read and register named models."""

import asyncio
from contextlib import suppress
from pathlib import PurePath
from typing import Any, TypedDict

from aiohttp import web

from topclass.errors import ConflictError, NotFoundError
from topclass.model_io.loader import parse_model
from topclass.models.model import Model
from topclass.storage.model_registry import derive_model_name, validate_model_name
from topclass_app.collection.protocol import Collection
from topclass_app.web.context import ApiContext
from topclass_app.web.request_body import check_decoded_size
from topclass_app.web.routing import define_endpoint
from topclass_app.web.schemas import FILE_NAME_QUERY, SavedModel

_MAX_DERIVED_NAME_LENGTH = 50


class ModelNames(TypedDict):
    """The names of the registered models."""

    models: list[str]


class ModelName(TypedDict):
    """The name under which a model was registered."""

    name: str


@define_endpoint("GET", "/api/models", operation_id="models", response=ModelNames)
async def list_models(context: ApiContext, request: web.Request) -> ModelNames:
    """Return the names of the registered models."""
    return {"models": await context.collection.models()}


@define_endpoint("GET", "/api/models/{name}", operation_id="model", response=SavedModel)
async def get_model(context: ApiContext, request: web.Request) -> dict[str, Any]:
    """Return a registered model."""
    return (await context.collection.model(validate_model_name(request.match_info["name"]))).to_json()


@define_endpoint("POST", "/api/models/{name}", operation_id="create_model", response=ModelName, body=bytes)
async def create_model(context: ApiContext, request: web.Request, body: bytes) -> ModelName:
    """Register the model file in the body under a new name. A name that is in use is a conflict."""
    name = validate_model_name(request.match_info["name"])
    model = await _parse_compatible_model(context.collection, body, name)
    async with context.model_name_lock:
        # Unlike a search of the list of names, this also works where the file system ignores case.
        with suppress(NotFoundError):
            await context.collection.model(name)
            raise ConflictError(
                f"there is already a model {name!r}; choose another name, or replace it with PUT"
            )
        await context.collection.register(name, model)
    return {"name": name}


@define_endpoint("PUT", "/api/models/{name}", operation_id="register", response=ModelName, body=bytes)
async def register_model(context: ApiContext, request: web.Request, body: bytes) -> ModelName:
    """Register the model file in the body (JSON or LIBSVM), replacing any model of that name."""
    name = validate_model_name(request.match_info["name"])
    await context.collection.register(name, await _parse_compatible_model(context.collection, body, name))
    return {"name": name}


@define_endpoint(
    "POST", "/api/models", operation_id="register_file", response=ModelName, body=bytes, query=FILE_NAME_QUERY
)
async def register_model_file(context: ApiContext, request: web.Request, body: bytes) -> ModelName:
    """Register the model file in the body under a name derived from its file name. No model is replaced."""
    name = derive_model_name(PurePath(request.query.get("name", "")).stem, _MAX_DERIVED_NAME_LENGTH)
    model = await _parse_compatible_model(context.collection, body, name)
    async with context.model_name_lock:
        with suppress(NotFoundError):
            if (await context.collection.model(name)).digest != model.digest:
                name = f"{name}-{model.digest[:8]}"
        await context.collection.register(name, model)
    return {"name": name}


async def _parse_compatible_model(collection: Collection, contents: bytes, name: str) -> Model:
    check_decoded_size(contents)
    status = await collection.status()
    model = await asyncio.to_thread(parse_model, contents, name, width=status["width"])
    model.validate_compatibility(status["width"], status["describer"])
    return model
