"""Endpoints that manage concepts and their labels."""

import base64
from dataclasses import asdict
from typing import Annotated, Any, TypedDict

from aiohttp import web
from msgspec import UNSET, Meta, UnsetType, field

from topclass.concepts.concept import validate_labels
from topclass.concepts.state import ConceptSummary, validate_concept_name
from topclass.errors import InputError
from topclass_app.web.context import ApiContext
from topclass_app.web.routing import define_endpoint
from topclass_app.web.schemas import Ids, RequestBody, Vector

_PATH = "/api/concepts/{name}"
_JPEG_URL_PREFIX = "data:image/jpeg;base64,"

Thumbnail = Annotated[str | None, Meta(description="A small JPEG, as a data URL.")]


class NewConcept(RequestBody):
    """A concept to create."""

    name: str
    text: str | None = None


class ConceptChanges(RequestBody):
    """A new name, a new text, or both. A text of null removes the text."""

    name: str | UnsetType = UNSET
    text: str | UnsetType | None = UNSET


class LabelChanges(RequestBody):
    """Labels to store and to remove."""

    positives: Ids = field(default_factory=list)
    negatives: Ids = field(default_factory=list)
    remove: Ids = field(default_factory=list)
    allow_missing: Annotated[bool, Meta(description="Accept ids that are not in the collection.")] = False


class NewExample(RequestBody):
    """An image from outside the collection, as /api/describe returns it."""

    vector: Vector
    label: bool = True
    picture: Thumbnail = None


class ExampleKey(TypedDict):
    """Identifies an example of a concept."""

    key: str


class StoredExample(ExampleKey):
    """An example of a concept."""

    label: bool
    picture: Thumbnail


class ConceptList(TypedDict):
    """The concepts, in order of name."""

    concepts: list[ConceptSummary]


class ConceptName(TypedDict):
    """The name of a concept."""

    name: str


class ConceptDetails(ConceptName):
    """A concept's counts, labels and examples, oldest first."""

    text: str | None
    positive_count: int
    negative_count: int
    example_count: int
    positives: list[str]
    negatives: list[str]
    missing: Annotated[list[str], Meta(description="Labelled ids that are not in the collection.")]
    examples: list[StoredExample]


@define_endpoint("GET", "/api/concepts", operation_id="list_concepts", response=ConceptList)
async def list_concepts(context: ApiContext, request: web.Request) -> ConceptList:
    """List the concepts, with their counts."""
    return {"concepts": await context.collection.list_concepts()}


@define_endpoint(
    "POST", "/api/concepts", operation_id="create_concept", response=ConceptSummary, body=NewConcept
)
async def create_concept(context: ApiContext, request: web.Request, body: NewConcept) -> ConceptSummary:
    """Create a concept. A name that is in use is a conflict."""
    await context.collection.concepts.require_unused_name(body.name)
    concept = await context.collection.concepts.open_concept(body.name, text=body.text)
    return await concept.get_summary()


@define_endpoint("GET", _PATH, operation_id="get_concept", response=ConceptDetails)
async def get_concept(context: ApiContext, request: web.Request) -> dict[str, Any]:
    """Return a concept's labels and examples."""
    concept = await context.open_concept(request)
    examples = [
        {
            "key": key,
            "label": example.is_positive,
            "picture": _JPEG_URL_PREFIX + base64.b64encode(example.thumbnail).decode()
            if example.thumbnail
            else None,
        }
        for key, example in (await concept.get_examples()).items()
    ]
    return asdict(await concept.get_summary()) | vars(await concept.get_labels()) | {"examples": examples}


@define_endpoint("PATCH", _PATH, operation_id="update_concept", response=ConceptSummary, body=ConceptChanges)
async def update_concept(context: ApiContext, request: web.Request, body: ConceptChanges) -> ConceptSummary:
    """Rename a concept, or change its text. A name that is in use is a conflict."""
    concept = await context.open_concept(request)
    name = concept.name if body.name is UNSET else validate_concept_name(body.name)
    if name != concept.name:
        await context.collection.concepts.require_unused_name(name)
    if body.text is not UNSET:
        await concept.set_text(body.text)
    await context.collection.rename_concept(concept.name, name)
    return await (await context.collection.open_concept(name, create=False)).get_summary()


@define_endpoint("DELETE", _PATH, operation_id="delete_concept", response=ConceptName)
async def delete_concept(context: ApiContext, request: web.Request) -> ConceptName:
    """Delete a concept and its labels. The rows stay."""
    await context.collection.delete_concept(request.match_info["name"])
    return {"name": request.match_info["name"]}


@define_endpoint(
    "POST", f"{_PATH}/labels", operation_id="update_labels", response=ConceptSummary, body=LabelChanges
)
async def update_labels(context: ApiContext, request: web.Request, body: LabelChanges) -> ConceptSummary:
    """Store and remove labels. They are durable on return, and an invalid request changes none."""
    concept = await context.open_concept(request)
    labels = validate_labels(body.positives, body.negatives)
    removed_ids = validate_labels(body.remove, ())
    if conflicting_ids := labels.keys() & removed_ids.keys():
        raise InputError(f"id {min(conflicting_ids)!r:.80} is both labelled and removed; list it once")
    await concept.add_labels(body.positives, body.negatives, allow_missing=body.allow_missing)
    await concept.remove_labels(body.remove)
    return await concept.get_summary()


@define_endpoint("GET", f"{_PATH}/labels.csv", operation_id="export_labels", response=("text/csv",))
async def export_labels(context: ApiContext, request: web.Request) -> web.Response:
    """Download the labels as CSV, with the columns id and label."""
    text = await (await context.open_concept(request)).export_labels()
    headers = {"Content-Disposition": 'attachment; filename="labels.csv"'}
    return web.Response(text=text, content_type="text/csv", headers=headers)


@define_endpoint(
    "POST", f"{_PATH}/labels.csv", operation_id="import_labels", response=ConceptSummary, body=bytes
)
async def import_labels(context: ApiContext, request: web.Request, body: bytes) -> ConceptSummary:
    """Add the labels of the CSV file in the body. Labels of ids that are not in the collection are kept."""
    concept = await context.open_concept(request)
    await concept.import_labels(bytes(body))
    return await concept.get_summary()


@define_endpoint(
    "POST", f"{_PATH}/examples", operation_id="add_example", response=ExampleKey, body=NewExample
)
async def add_example(context: ApiContext, request: web.Request, body: NewExample) -> ExampleKey:
    """Label an image that is not in the collection."""
    concept = await context.open_concept(request)
    thumbnail = None
    if body.picture is not None:
        try:
            thumbnail = base64.b64decode(body.picture.removeprefix(_JPEG_URL_PREFIX), validate=True)
        except ValueError:
            raise InputError("picture is not a JPEG data URL; pass the one from /api/describe") from None
    return {"key": await concept.add_example(body.vector, body.label, thumbnail)}


@define_endpoint("DELETE", _PATH + "/examples/{key}", operation_id="remove_example", response=ConceptSummary)
async def remove_example(context: ApiContext, request: web.Request) -> ConceptSummary:
    """Remove an example."""
    concept = await context.open_concept(request)
    await concept.remove_example(request.match_info["key"])
    return await concept.get_summary()
