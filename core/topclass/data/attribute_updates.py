"""Validates and applies the changes that `update_attributes` makes to a row's attributes."""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from topclass.data.rows import Attributes, Id
from topclass.data.validation import validate_attributes, validate_ids
from topclass.errors import InputError

type AttributeUpdates = Mapping[str, Any] | Iterable[Mapping[str, Any] | None]


def validate_updates(ids: Id | Iterable[Id], attributes: AttributeUpdates) -> dict[str, Attributes]:
    """Return the update of each distinct id, given one dict for all `ids` or one for each.

    Raises:
        InputError: An id or a dict is invalid, or their counts differ.
    """
    valid_ids = validate_ids(ids)
    if isinstance(attributes, Mapping | str) or not isinstance(attributes, Iterable):
        return dict.fromkeys(valid_ids, validate_attributes(attributes))
    dicts = list(islice(attributes, len(valid_ids) + 1))
    if len(dicts) != len(valid_ids):
        raise InputError(
            f"there are {len(valid_ids)} ids but {'more' if len(dicts) > len(valid_ids) else len(dicts)} "
            "dicts of attributes; pass one dict for each id, or a single dict for all"
        )
    updates: dict[str, Attributes] = {}
    for row, (id_, update) in enumerate(zip(valid_ids, dicts, strict=True)):
        updates[id_] = updates.get(id_, {}) | validate_attributes(update, f"the attributes in row {row}")
    return updates


def apply_update(id_: str, attributes: Attributes, update: Attributes) -> Attributes:
    """Return `attributes` with the values in `update`, of which None removes an attribute.

    Raises:
        LimitError: The result exceeds `limits.MAX_ATTRIBUTE_BYTES`.
    """
    merged = {
        name: value
        for name, value in (attributes | update).items()
        if value is not None or name not in update
    }
    return validate_attributes(merged, f"the updated attributes of {id_!r:.200}")
