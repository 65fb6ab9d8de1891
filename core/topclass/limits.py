"""Defines every limit on input. Each is above real use, and input that exceeds it is rejected early."""

from topclass.errors import LimitError

MAX_WIDTH = 16_384
MAX_MAGNITUDE = 1e15  # sums of squares then stay finite in float32
MAX_K = 10_000
MAX_BATCH_MODELS = 10_000
MAX_S = 10_000
MAX_POSITIONS = 64
MAX_AMP = 100
MAX_ID_BYTES = 2_048
MAX_ATTRIBUTE_BYTES = 65_536
MAX_NESTING = 16
MAX_CONDITIONS = 64
MAX_FILTER_VALUES = 100_000
MAX_EXCLUDE = 1_000_000
MAX_SUPPORT_VECTORS = 100_000
MAX_MODEL_VALUES = 32_000_000  # support vectors times width
MAX_MODEL_BYTES = 768 * 2**20
MAX_HYPERPLANES = 64
MAX_TRANSFORMS = 16
MAX_DISTANCE_PARTS = 64
MAX_SHARD_ROWS = 2_000_000_000
MAX_EXAMPLES = 10_000  # training allocates several square matrices of this order
MAX_IMAGE_PIXELS = 160_000_000  # above a 150-megapixel camera, below the point where Pillow refuses
MAX_TAR_MEMBER_BYTES = 2**30  # of a file in a WebDataset shard, which is read into memory
MAX_TEXT_CHARS = 1_000  # of a text query
MAX_LINE_CHARS = 2**21  # of a descriptor file: the widest vector in full precision, with its attributes
MAX_COLUMNS = MAX_WIDTH + 1_024  # of a table: the widest vector and its attributes
MAX_ID_LIST_BYTES = 2**30
MAX_ID_LIST_ROWS = 10_000_000
MAX_BODY_BYTES = 64 * 2**20  # of an HTTP request, uploads included
MAX_BODY_CONTAINERS = 1_000_000  # lists and objects in one JSON body: each costs far more than its two bytes
MAX_BODY_VALUES = 6_000_000  # numbers and strings in one JSON body
MAX_REQUEST_ROWS = 10_000  # added, read or deleted by one HTTP request
MAX_CONCEPT_NAME_BYTES = 200
MAX_LABELS = 100_000  # of one concept
MAX_CONCEPT_EXAMPLES = 1_000  # labelled vectors from outside the collection
MAX_THUMBNAIL_BYTES = 200_000  # of such an example
MAX_SUGGESTIONS = 1_000
MAX_AUDIT_SIZE = 2_000
MAX_EXPORT_CONCEPTS = 1_000  # in one HTTP request
MAX_MARKS = 5_000  # labels in one training round of the web page


def require_at_most(quantity: str, value: float, limit: float, remedy: str) -> None:
    """Raise a `LimitError` that names `quantity` and `remedy` if `value` exceeds `limit`."""
    if value > limit:
        raise LimitError(f"{quantity} is {value:,}, over the limit of {limit:,}; {remedy}")
