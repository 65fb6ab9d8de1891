"""Convert a source record to a record of the descriptors topic. This does no I/O, and is thread-safe."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from topclass import limits as core_limits
from topclass.data.validation import validate_id
from topclass.describe import THUMBNAIL_ATTRIBUTE, Describer, encode_thumbnail, get_image_path
from topclass.describe.images import decode_image
from topclass.errors import InputError
from topclass_streams import limits
from topclass_streams.ingestion import fields as field_codecs
from topclass_streams.ingestion.fields import Fields
from topclass_streams.ingestion.schema_registry import Schemas
from topclass_streams.kafka.record_batch import Record, UnreadableRecord
from topclass_streams.messages.dead_letter import Rejection
from topclass_streams.messages.descriptor import Descriptor, encode_descriptor

_DESCRIBER_FIELD = "describer"
_RENAMED_FIELD_PREFIX = "source_"
_THUMBNAIL_MIN_SIDE_PX = 256
# With an id that is a path, this attribute would let the web server show that file.
_FILE_SIGNATURE_ATTRIBUTE = "modified_us"


@dataclass(frozen=True)
class FieldMapping:
    """The dotted names of the fields that do not become attributes.

    Attributes:
        id_field: The id. By default the record's key is the id.
        vector_field: The vector. By default the image is described.
        image_field: The image file's bytes. By default there is no image, or the whole value is one.
        ignored_fields: Fields to omit, with any that are nested in them.
    """

    id_field: str | None = None
    vector_field: str | None = None
    image_field: str | None = None
    ignored_fields: Sequence[str] = ()


class ConvertedRecord(NamedTuple):
    """A record for the descriptors topic, whose vector and attributes are not validated yet."""

    key: bytes
    value: bytes | None
    source: Record


class RecordConverter:
    """Applies `mapping` to records. `describer` is required unless `mapping` has a vector field."""

    def __init__(self, mapping: FieldMapping, describer: Describer | None = None) -> None:
        self._mapping = mapping
        self._describer = describer
        paths = [mapping.id_field, mapping.vector_field, mapping.image_field]
        self._parent_paths = field_codecs.list_parent_paths(filter(None, paths))
        self._ignored_prefixes = tuple(f"{name}." for name in mapping.ignored_fields)
        self.decodes_images = describer is not None or mapping.image_field is not None
        self.batch_size = describer.batch_size if describer else 128

    def convert_records(
        self, records: Sequence[Record], schemas: Schemas
    ) -> list[ConvertedRecord | Rejection]:
        outcomes: list[ConvertedRecord | Rejection] = []
        for record in records:
            try:
                outcomes.append(self._convert_record(record, schemas))
            except InputError as error:
                outcomes.append(Rejection(record, error.with_traceback(None)))
            except RecursionError, OverflowError, UnicodeEncodeError:
                reason = "a field is too deeply nested, too large an integer or not Unicode; correct it"
                outcomes.append(Rejection(record, InputError(reason)))
        return outcomes

    def _convert_record(self, record: Record, schemas: Schemas) -> ConvertedRecord:
        mapping = self._mapping
        if type(record) is UnreadableRecord:
            raise record.error
        value = record.value
        if value is None:
            return ConvertedRecord(self._read_key(record, schemas).encode(), None, record)
        core_limits.require_at_most("the size in bytes", len(value), limits.MAX_RECEIVED_BYTES, "send less")
        if self._describer is not None and field_codecs.is_image_file(value):
            id_ = self._read_key(record, schemas)
            return ConvertedRecord(id_.encode(), self._encode_row(id_, None, value, {}), record)
        fields = field_codecs.flatten_fields(field_codecs.decode_value(value, schemas), self._parent_paths)
        if mapping.id_field is None:
            id_ = self._read_key(record, schemas)
        else:
            id_value = field_codecs.convert_to_json(_pop_field(fields, mapping.id_field, "--id-field"))
            id_ = validate_id(id_value, f"the field {mapping.id_field!r}")
        vector = None
        if mapping.vector_field is not None:
            vector_value = _pop_field(fields, mapping.vector_field, "--vector-field")
            vector = field_codecs.convert_to_vector(vector_value, mapping.vector_field)
        return ConvertedRecord(
            id_.encode(), self._encode_row(id_, vector, self._pop_image(fields), fields), record
        )

    def _read_key(self, record: Record, schemas: Schemas) -> str:
        id_value = field_codecs.decode_key(record.key, schemas, self._mapping.id_field)
        return validate_id(field_codecs.convert_to_json(id_value), "the key")

    def _pop_image(self, fields: Fields) -> bytes | None:
        """Return the image file, which is optional if the record has a vector."""
        name = self._mapping.image_field
        if name is None and self._describer is not None:
            raise InputError(
                f"the value is no image file; pass --vector-field or --image-field ({_list_fields(fields)})"
            )
        if name is None or (self._describer is None and fields.get(name) is None):
            return None
        value = _pop_field(fields, name, "--image-field")
        if not (image_file := field_codecs.convert_to_bytes(value)):
            raise InputError(
                f"the field {name!r} holds {value!r:.60}, not an image; send a file's bytes or base64, "
                "since no URL is fetched"
            )
        return image_file

    def _encode_row(self, id_: str, vector: bytes | None, image_file: bytes | None, fields: Fields) -> bytes:
        if self._ignored_prefixes:
            fields = {
                name: value
                for name, value in fields.items()
                if not f"{name}.".startswith(self._ignored_prefixes)
            }
        describer_name = None if vector is None else fields.pop(_DESCRIBER_FIELD, None)
        attributes = field_codecs.convert_to_json(fields)
        if _FILE_SIGNATURE_ATTRIBUTE in attributes and get_image_path(id_) is not None:
            _rename_attribute(attributes, _FILE_SIGNATURE_ATTRIBUTE)
        if THUMBNAIL_ATTRIBUTE in attributes:
            _rename_attribute(attributes, THUMBNAIL_ATTRIBUTE)
        if image_file is not None:
            describer = self._describer
            min_side_px = describer.min_side_px if describer else _THUMBNAIL_MIN_SIDE_PX
            image, image_attributes = decode_image(io.BytesIO(image_file), min_side_px)
            attributes = image_attributes | attributes | {THUMBNAIL_ATTRIBUTE: encode_thumbnail(image)}
            if describer is not None:
                vector = describer.describe_image(image).astype("<f4").tobytes()
                describer_name = describer.name
        assert vector is not None, "a record has a vector, or an image and a describer"
        return encode_descriptor(Descriptor(vector, attributes or None, describer_name))


def _pop_field(fields: Fields, name: str, option: str) -> Any:
    if fields.get(name) is None:
        raise InputError(f"the field {name!r} is missing or null; check {option} ({_list_fields(fields)})")
    return fields.pop(name)


def _list_fields(fields: Fields) -> str:
    return f"the record's fields include {', '.join(fields) or 'nothing else':.300}"


def _rename_attribute(attributes: Fields, name: str) -> None:
    attributes[_RENAMED_FIELD_PREFIX + name] = attributes.pop(name)
