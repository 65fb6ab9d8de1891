"""The stored form of a concept: one record for each label, so that concurrent writers do not conflict.

    concept            {"format": 1}
    text               a `TextQuery`
    label:ID           true or false
    example:KEY        an `Example`
    audit              an `Audit`
    model:DIGEST:N     chunk N of the audited model

Values are JSON, except for the chunks. A concept exists while it has any record, and accepts changes while it
has the first one, its header.
"""

import hashlib
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import msgspec

from topclass import limits
from topclass.concepts.backend import Records
from topclass.errors import InputError, StoreError
from topclass.models.model import Model

FORMAT = 1
HEADER_KEY = "concept"
TEXT_KEY = "text"
AUDIT_KEY = "audit"
LABEL_PREFIX = "label:"
EXAMPLE_PREFIX = "example:"
MODEL_PREFIX = "model:"
_CHUNK_BYTES = 2**19  # below Kafka's default limit on a message


class _Header(msgspec.Struct):
    format: int


HEADER = msgspec.json.encode(_Header(FORMAT))


class TextQuery(msgspec.Struct, frozen=True):
    """A description of the concept, with its vector under the collection's describer."""

    text: str
    vector: list[float]


class Example(msgspec.Struct, frozen=True):
    """A labelled vector that is not a row of the collection, with an optional JPEG to show for it."""

    vector: list[float]
    is_positive: bool
    thumbnail: bytes | None = None


class Audit(msgspec.Struct, frozen=True):
    """A random sample by rank under a fixed model.

    Attributes:
        ids: The sampled rows.
        model_digest: Identifies the chunks of the model.
        where: The filter under which the rows were ranked.
        row_count: The number of rows in the collection when the sample was drawn.
        positive_count: The number of positive labels and examples at that time.
        negative_count: The number of negative ones.
    """

    ids: list[str]
    model_digest: str
    where: dict[str, Any] | None
    row_count: int
    positive_count: int
    negative_count: int


@dataclass(frozen=True)
class ConceptSummary:
    """A concept's name, text and counts. The label counts include labels on deleted rows."""

    name: str
    text: str | None
    positive_count: int
    negative_count: int
    example_count: int


class ConceptState:
    """The decoded records of one concept.

    Raises:
        StoreError: A record is malformed, or has a newer format.
    """

    def __init__(self, name: str, records: Records) -> None:
        self.name = name
        self.records = records
        if (header := self._decode_record(HEADER_KEY, _Header)) and header.format > FORMAT:
            raise StoreError(f"the concept {name!r} has format {header.format}; upgrade topclass")
        self.text_query = self._decode_record(TEXT_KEY, TextQuery)
        self.audit = self._decode_record(AUDIT_KEY, Audit)
        self.labels = self._decode_records(LABEL_PREFIX, bool)
        self.examples = self._decode_records(EXAMPLE_PREFIX, Example)

    def get_summary(self) -> ConceptSummary:
        positive_count = sum(self.labels.values())
        return ConceptSummary(
            name=self.name,
            text=None if self.text_query is None else self.text_query.text,
            positive_count=positive_count,
            negative_count=len(self.labels) - positive_count,
            example_count=len(self.examples),
        )

    def get_audit_keys(self) -> list[str]:
        return [key for key in self.records if key == AUDIT_KEY or key.startswith(MODEL_PREFIX)]

    def load_audited_model(self, audit: Audit) -> Model:
        prefix = f"{MODEL_PREFIX}{audit.model_digest}:"
        packed = b"".join(self.records[key] for key in sorted(self.records) if key.startswith(prefix))
        return Model.from_json(msgspec.msgpack.decode(packed))

    def _decode_records[T](self, prefix: str, schema: type[T]) -> dict[str, T]:
        return {
            key.removeprefix(prefix): value
            for key in self.records
            if key.startswith(prefix) and (value := self._decode_record(key, schema)) is not None
        }

    def _decode_record[T](self, key: str, schema: type[T]) -> T | None:
        try:
            return msgspec.json.decode(self.records[key], type=schema) if key in self.records else None
        except msgspec.DecodeError as error:
            raise StoreError(
                f"the record {key!r:.200} of the concept {self.name!r} is malformed ({error}); "
                "write it again, or restore a backup"
            ) from None


def encode_audit(audit: Audit, model: Model) -> dict[str, bytes]:
    """Return the records of `audit`. Its own comes last, so that a reader of it finds the whole model."""
    chunks = {
        f"{MODEL_PREFIX}{audit.model_digest}:{index:04}": model.packed[start : start + _CHUNK_BYTES]
        for index, start in enumerate(range(0, len(model.packed), _CHUNK_BYTES))
    }
    return chunks | {AUDIT_KEY: msgspec.json.encode(audit)}


def get_concept_model_name(name: str) -> str:
    """Return the name under which a standing query registers the model of the concept `name`."""
    name = validate_concept_name(name)
    stem = re.sub(r"[^\w .-]", "_", name)[:40]
    return (
        f"concept {name}"
        if stem == name
        else f"concept {stem} {hashlib.sha256(name.encode()).hexdigest()[:8]}"
    )


def validate_concept_name(name: object) -> str:
    """Return `name` in Unicode normal form C. A valid name is also a valid directory name.

    Raises:
        InputError: `name` is not a valid concept name.
    """
    if isinstance(name, str) and name == name.strip() and not name.startswith("."):
        normalised = unicodedata.normalize("NFC", name)
        has_invalid_character = any(
            character in "/\\" or unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
            for character in normalised
        )
        if not has_invalid_character and 0 < len(normalised.encode()) <= limits.MAX_CONCEPT_NAME_BYTES:
            return normalised
    raise InputError(
        f"{name!r:.80} is not a valid concept name; use 1 to {limits.MAX_CONCEPT_NAME_BYTES} bytes of text "
        "without slashes, control characters, a leading dot or surrounding spaces"
    )
