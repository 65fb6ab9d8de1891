"""Parse a request on the queries topic into an `Envelope`, which says how to reply, and an `Operation`.

To add an operation, add its entry to `OPERATION_SPECS` here and to `HANDLERS` in `worker.query.operations`.
A new argument also needs a field in `Operation` and an entry in `_ARGUMENT_VALIDATORS`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from topclass import limits as core_limits
from topclass.data.validation import (
    validate_count,
    validate_id,
    validate_ids,
    validate_seed,
    validate_vectors,
)
from topclass.errors import InputError
from topclass.query.filters import Condition, parse_where
from topclass.query.options import Query
from topclass.storage.model_registry import validate_model_name
from topclass_streams import limits
from topclass_streams.messages.chunking import DIGEST_PATTERN
from topclass_streams.messages.serialization import Payload, decode_message, decode_vector, is_binary

DEFAULT_TIMEOUT_S = 60.0
RequestId = (
    Annotated[str, msgspec.Meta(min_length=1, max_length=limits.MAX_REQUEST_ID_LENGTH)]
    | Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
)
_NonNegativeInt = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_Digest = Annotated[str, msgspec.Meta(pattern=f"^{DIGEST_PATTERN.pattern}$")]
_MAX_MODEL_REFERENCE_BYTES = 1024  # A longer "model" field is an inline model, not a name or a digest.


@dataclass(frozen=True)
class OperationSpec:
    """The arguments of one `op`, and how a worker routes it."""

    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    query_defaults: Mapping[str, Any] | None = None  # If set, all other fields are options of a `Query`.
    routes_by_ids: bool = False  # It visits only the shards of `ids`.
    allows_partial: bool = True
    reports_status: bool = False  # It describes the shards, ready or not, instead of reading their rows.
    # A relay waits for it, and a shard becomes current only after the relay, so it must not wait for that.
    serves_relay: bool = False


OPERATION_SPECS = {
    "top_k": OperationSpec(required=("model",), query_defaults={}),
    "nearest": OperationSpec(required=("vector",), query_defaults={"k": 10}),
    "get": OperationSpec(required=("ids",), routes_by_ids=True, allows_partial=False),
    "find": OperationSpec(required=("ids",), routes_by_ids=True),
    "sample": OperationSpec(optional=("n", "seed")),
    "page": OperationSpec(optional=("n", "after")),
    "count": OperationSpec(optional=("where",)),
    "page_versions": OperationSpec(optional=("where", "n", "after"), allows_partial=False),
    "lookup_rows": OperationSpec(required=("ids",), routes_by_ids=True, serves_relay=True),
    "lookup_versions": OperationSpec(required=("ids",), routes_by_ids=True, serves_relay=True),
    "status": OperationSpec(reports_status=True),
}


class Envelope(msgspec.Struct):
    """The fields of a request that are common to all operations."""

    id: RequestId
    timeout_s: Annotated[float, msgspec.Meta(gt=0, le=limits.MAX_TIMEOUT_S)] | None = None
    offset: _NonNegativeInt | dict[str, _NonNegativeInt] | Literal["latest"] | None = None
    allow_partial: bool | None = None
    allow_chunks: bool | None = msgspec.field(default=None, name="parts")
    reply_partition: _NonNegativeInt | None = None
    is_resent: bool | None = msgspec.field(default=None, name="resent")
    # The digest of a blob that contains the operation, if that is too large for one message.
    body_digest: _Digest | None = msgspec.field(default=None, name="body")


class _IdOnly(msgspec.Struct):
    id: RequestId


_ENVELOPE_FIELDS = frozenset(Envelope.__struct_encode_fields__)


@dataclass(frozen=True)
class Operation:
    """The `op` of a request, with its validated arguments."""

    name: str
    query: Query = field(default_factory=Query)
    model: memoryview | str | None = None  # A serialized model, or a registered name or a digest.
    vector: np.ndarray | None = None
    ids: list[str] = field(default_factory=list)
    n: int = 1000
    seed: int | None = None
    after: str | None = None
    where: tuple[Condition, ...] = ()

    @property
    def spec(self) -> OperationSpec:
        return OPERATION_SPECS[self.name]

    def estimate_reply_cost(self) -> int:
        """Return the approximate cost of merging and encoding the reply, in results without attributes."""
        is_search = self.spec.query_defaults is not None
        return self.query.k if is_search and not self.query.include else core_limits.MAX_K


def parse_envelope(message: bytes) -> Envelope:
    core_limits.require_at_most(
        "the request's size in bytes", len(message), limits.MAX_RECEIVED_BYTES, "send the model by its hash"
    )
    return decode_message(message, Envelope, "the request")


def recover_request_id(message: bytes, key: bytes | None) -> str | int | None:
    """Return the id for the reply to an invalid request: its "id" field, or else its record's key."""
    try:
        return decode_message(message, _IdOnly, "the request").id
    except InputError:
        return key[: limits.MAX_REQUEST_ID_LENGTH].decode(errors="replace") if key else None


def parse_operation(message: bytes) -> Operation:
    """Validate a request's operation. An inline model stays serialized, since it may be cached.

    Raises:
        InputError: The op is unknown, or an argument is missing, unexpected or invalid.
    """
    fields = _decode_operation_fields(message)
    name = fields.pop("op", "top_k")
    if not isinstance(name, str) or name not in OPERATION_SPECS:
        raise InputError(f"there is no op {name!r:.80}; choose from {', '.join(OPERATION_SPECS)}")
    spec = OPERATION_SPECS[name]
    for argument in spec.required:
        if argument not in fields:
            raise InputError(f'a {name} request needs "{argument}"; add it')
    arguments = {key: fields.pop(key) for key in spec.required + spec.optional if key in fields}
    if spec.query_defaults is not None:
        return Operation(
            name, Query.parse({**spec.query_defaults, **fields}), **validate_arguments(arguments)
        )
    if fields:
        raise InputError(f"a {name} request takes no {next(iter(fields))!r:.80}; leave it out")
    return Operation(name, **validate_arguments(arguments))


def validate_arguments(arguments: Payload) -> Payload:
    """Return the validated arguments of an operation, without those that are None."""
    return {name: _ARGUMENT_VALIDATORS[name](value) for name, value in arguments.items() if value is not None}


def _decode_operation_fields(message: bytes) -> Payload:
    """Decode the non-null fields outside the envelope. An inline model becomes a memoryview."""
    binary = is_binary(message)
    fields: Payload = {}
    for name, raw in decode_message(message, dict[str, msgspec.Raw], "the request").items():
        if name == "model" and len(raw) > _MAX_MODEL_REFERENCE_BYTES:
            fields[name] = memoryview(raw)
        elif name not in _ENVELOPE_FIELDS:
            value = decode_message(raw, object, f"{name!r:.80}", binary)
            if value is not None:
                fields[name] = memoryview(raw) if name == "model" and not isinstance(value, str) else value
    return fields


def validate_query_vector(vector: Any) -> np.ndarray:
    vectors = validate_vectors(decode_vector(vector))
    if len(vectors) != 1:
        raise InputError(f"there are {len(vectors)} vectors; pass one")
    return vectors[0]


def _validate_model_argument(model: memoryview | str) -> memoryview | str:
    if isinstance(model, str) and not DIGEST_PATTERN.fullmatch(model):
        return validate_model_name(model)
    return model


def _validate_id_list(ids: Any) -> list[str]:
    if not isinstance(ids, list):
        raise InputError(f"ids is a {type(ids).__name__}; pass a list")
    core_limits.require_at_most("the count of ids", len(ids), core_limits.MAX_K, "send several requests")
    return validate_ids(ids)


_ARGUMENT_VALIDATORS: dict[str, Callable[[Any], Any]] = {
    "model": _validate_model_argument,
    "vector": validate_query_vector,
    "ids": _validate_id_list,
    "n": lambda n: validate_count("n", n, core_limits.MAX_K),
    "seed": validate_seed,
    "where": parse_where,
    "after": lambda after: validate_id(after, "after"),
}
