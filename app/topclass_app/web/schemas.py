"""The JSON schemas that several parts of the API share.

Class and field names are published in /openapi.json, so they must not change. A field that the library
validates is typed `Any`, with its JSON schema in an annotation, so that invalid input gets the same error
message through every interface.
"""

from typing import Annotated, Any, Literal, NotRequired, TypedDict

from msgspec import Meta, Struct

from topclass import limits
from topclass.data.validation import validate_ids
from topclass.learning import LEARNERS
from topclass.query.options import OPTIONS, ORDERS, STRATEGIES, Query


def describe_field(description: str, **json_schema: Any) -> Meta:
    """Return an annotation that documents a field with `json_schema`, which msgspec does not enforce."""
    return Meta(description=description, extra_json_schema=json_schema)


def validate_request_ids(ids: list[str | int]) -> list[str]:
    """Return the row ids of one request as strings.

    Raises:
        InputError: An id is invalid.
        LimitError: There are more than `limits.MAX_REQUEST_ROWS` ids, or an id is too long.
    """
    limits.require_at_most(
        "the count of rows", len(ids), limits.MAX_REQUEST_ROWS, "send them in several requests"
    )
    return validate_ids(ids)


FILE_NAME_QUERY = {"name": "The file's name."}

Ids = Annotated[list[str | int], Meta(description="Ids; an integer means its decimal text.")]
Vector = Annotated[list[float], Meta(description="One descriptor.")]
Vectors = Annotated[list[Vector], Meta(description="Descriptors of images outside the collection.")]
ModelOrName = Annotated[
    Any, describe_field("A saved model's JSON, or a registered name.", type=["object", "string", "null"])
]
SavedModel = Annotated[dict[str, Any], Meta(description="A model, as `topclass.load_model` reads it.")]
ImageUrl = Annotated[str | None, Meta(description="The image's URL, absolute or relative to the page.")]
RowCount = Annotated[
    int | None,
    Meta(
        description="The number of rows, or null if the write is stored but not yet known to be searchable."
    ),
]
ResultCount = Annotated[
    Any, describe_field("The number of results.", type="integer", minimum=1, maximum=limits.MAX_K)
]
Filter = Annotated[
    Any,
    describe_field('A filter, such as {"site": ["a", "b"], "year": {"gte": 2000}}.', type=["object", "null"]),
]
MinPrecision = Annotated[
    float | None, Meta(description="The precision to reach with 90% confidence. It needs a finished audit.")
]


class RequestBody(Struct, forbid_unknown_fields=True, kw_only=True):
    """The base of all JSON request bodies. Unknown fields are rejected."""


class SelectionRequest(RequestBody, kw_only=True):
    """The query options that searches and exports share."""

    where: Filter = None
    exclude: Ids = []
    min_score: Annotated[Any, describe_field("Exclude lower scores.", type=["number", "null"])] = None
    include: Annotated[
        Any,
        describe_field("Attributes to return: true for all, or names.", type=["boolean", "array", "string"]),
    ] = False
    order: Annotated[
        Any, describe_field("uncertain: nearest the decision boundary first.", enum=list(ORDERS))
    ] = "best"
    after: Annotated[
        Any, describe_field("The last score and id of the previous page.", type=["array", "null"], maxItems=2)
    ] = None

    def parse_options(self) -> dict[str, Any]:
        """Validate the query options, and return them as keyword arguments for `top_k`.

        Raises:
            InputError: An option is invalid.
        """
        return Query.parse({name: getattr(self, name, None) for name in OPTIONS}).to_json()


class SearchRequest(SelectionRequest, kw_only=True):
    """The query options of a top-k search."""

    k: ResultCount = Query.k
    strategy: Annotated[Any, describe_field("The search strategy.", enum=list(STRATEGIES))] = Query.strategy
    s: Annotated[Any, describe_field("Neighbours per support vector.", type="integer", minimum=1)] = Query.s
    ks: Annotated[Any, describe_field("References per support vector.", type="integer", minimum=1)] = Query.ks
    mpd: Annotated[Any, describe_field("Maximum position difference.", type="integer", minimum=1)] = Query.mpd
    amp: Annotated[Any, describe_field("Reranked rows per neighbour.", type="integer", minimum=1)] = Query.amp
    target_recall: Annotated[
        Any,
        describe_field(
            "The expected fraction of the true results at which guided stops.",
            type="number",
            exclusiveMinimum=0,
            maximum=1,
        ),
    ] = Query.target_recall


class Marks(RequestBody, kw_only=True):
    """The labels to train on. With `model` and no examples, the classifier is that model itself."""

    positives: Ids = []
    negatives: Ids = []
    positive_vectors: Vectors = []
    negative_vectors: Vectors = []
    model: ModelOrName = None
    learner: Annotated[
        Any, describe_field("The training algorithm; null for that of concepts.", enum=[*LEARNERS, None])
    ] = None


class ExportRequest(SelectionRequest, kw_only=True):
    """An export. Exactly one of `concepts`, `model` and `marks` is required."""

    model: ModelOrName = None
    marks: Marks | None = None
    concepts: Annotated[
        list[str], Meta(description="Names of concepts.", max_length=limits.MAX_EXPORT_CONCEPTS)
    ] = []
    min_precision: MinPrecision = None
    collapse_duplicates: bool = False
    min_score: Annotated[
        Any, describe_field("Exclude lower scores; null for no threshold.", type=["number", "null"])
    ] = 0.0
    format: Literal["csv", "jsonl", "parquet"] = "csv"
    strategy: Annotated[
        Any, describe_field("guided is faster, and may miss a few rows.", enum=["exact", "guided", None])
    ] = None
    target_recall: Annotated[
        Any,
        describe_field("For guided; null for 0.999.", type=["number", "null"], exclusiveMinimum=0, maximum=1),
    ] = None

    def parse_options(self) -> dict[str, Any]:
        """Return the options for `export`, whose default strategy and recall differ from those of `top_k`."""
        overrides = {"strategy": self.strategy, "target_recall": self.target_recall}
        return super().parse_options() | {name: value for name, value in overrides.items() if value}


class Row(TypedDict):
    """A row of the collection."""

    id: str
    attributes: dict[str, Any]
    picture: ImageUrl
    vector: NotRequired[list[float]]


class Count(TypedDict):
    """The size of the collection after a write."""

    count: RowCount


class Hit(TypedDict):
    """One search result."""

    id: str
    score: float
    attributes: NotRequired[dict[str, Any]]
    picture: NotRequired[ImageUrl]


class Ranking(TypedDict):
    """The results of a search, and statistics of the work that it did."""

    results: list[Hit]
    work: dict[str, Any]
    unknown_attributes: NotRequired[list[str]]


class Problem(TypedDict):
    """An error's stable code and its message."""

    code: str
    message: str


class Failure(TypedDict):
    """The body of every error response."""

    error: Problem
