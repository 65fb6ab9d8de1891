"""Parses the `where` option: conditions on attributes, all of which a row must satisfy.

    {"site": "a"}   {"site": ["a", "b"]}   {"site": {"ne": "a"}}   {"site": {"missing": true}}
    {"year": {"gte": 2000, "lt": 2010}}

Numbers compare with numbers, dates with dates, and other text with text. A row whose attribute is a list
matches if any item does. A row without a value matches only `ne` and `missing`.
"""

import datetime
import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from topclass import limits
from topclass.data.validation import validate_number
from topclass.errors import InputError
from topclass.query.timestamps import parse_iso_prefix, parse_timestamp, resembles_timestamp

Scalar = str | int | float | bool
Bounds = tuple[tuple[str, Scalar], ...]
COMPARISONS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_OPERATORS = ("in", "ne", *COMPARISONS, "missing")
_ISO_MONTH = re.compile(r"\d{4}-(0[1-9]|1[0-2])")


@dataclass(frozen=True)
class Condition:
    """A validated condition on one attribute.

    Attributes:
        name: The attribute's name.
        one_of: The accepted values, or None to accept any.
        bounds: Pairs of a key of `COMPARISONS` and the value to compare with.
        instant_bounds: The same pairs with instants as values, if the bounds are dates.
        none_of: The rejected values, if any were specified.
        missing: Whether the attribute must lack a value, or None for either.
    """

    name: str
    one_of: tuple[Scalar, ...] | None
    bounds: Bounds = ()
    instant_bounds: Bounds = ()
    none_of: tuple[Scalar, ...] | None = None
    missing: bool | None = None

    @property
    def compares_values(self) -> bool:
        """Whether the condition depends on more than the presence of a value."""
        return self.one_of is not None or bool(self.bounds or self.none_of)

    @property
    def one_of_instants(self) -> list[int]:
        """The instants of the unambiguous dates in `one_of`."""
        readings = (parse_timestamp(value) for value in self.one_of or () if isinstance(value, str))
        return [instants[0] for instants in readings if len(instants) == 1]

    def to_json(self) -> dict[str, Any]:
        """Return the operators and their operands, as `parse_where` accepts them."""
        value_lists = {"in": self.one_of, "ne": self.none_of}
        return (
            dict(self.bounds)
            | {name: list(values) for name, values in value_lists.items() if values is not None}
            | ({} if self.missing is None else {"missing": self.missing})
        )


class FilterSummary(NamedTuple):
    """The number of rows that match a filter, and the attributes in the filter that no row has."""

    row_count: int
    unknown_attributes: list[str]


def intersect_names(name_lists: Iterable[list[str]]) -> list[str]:
    """Return the names that occur in every list. An attribute is unknown only if it is on every shard."""
    first, *others = [*name_lists] or [[]]
    return [name for name in first if all(name in other for other in others)]


def parse_deletion_filter(where: object) -> tuple[Condition, ...]:
    """Return the conditions of `delete_where`, or raise `InputError` if there are none."""
    if not (conditions := parse_where(where)):
        raise InputError(
            "where is empty, which would delete every row; pass a condition, or drop the collection"
        )
    return conditions


def require_known_attributes(summary: FilterSummary) -> None:
    """Raise `InputError` if a deletion selects rows because of an attribute that no row has."""
    if summary.row_count and summary.unknown_attributes:
        raise InputError(
            f"no row has the attribute {summary.unknown_attributes[0]!r:.80}, so its condition matches every "
            "row; correct the name, or remove that condition. Nothing was deleted"
        )


def parse_where(where: object) -> tuple[Condition, ...]:
    """Convert the `where` option to conditions, or raise `InputError` if it is invalid."""
    if where is None:
        return ()
    if not isinstance(where, Mapping):
        raise InputError(f'where is a {type(where).__name__}; pass conditions such as {{"site": "a"}}')
    limits.require_at_most("the count of conditions", len(where), limits.MAX_CONDITIONS, "use fewer")
    return tuple(_parse_condition(name, specification) for name, specification in where.items())


def serialize_conditions(conditions: Iterable[Condition]) -> dict[str, Any]:
    """Return `conditions` as a `where` option that holds only JSON values."""
    return {condition.name: condition.to_json() for condition in conditions}


def _parse_condition(name: Any, specification: Any) -> Condition:
    if not isinstance(_validate_scalar("a name", name), str):
        raise InputError(f"where names the attribute {name!r:.80}; attribute names are text")
    description = f"the condition on {name!r:.80}"
    if not isinstance(specification, Mapping):
        specification = {"in": specification}
    if not specification or specification.keys() - set(_OPERATORS):
        raise InputError(
            f"{description} has the operators {list(specification)!r:.80}; use {', '.join(_OPERATORS)}"
        )
    bounds = tuple(
        (operator_name, _validate_scalar(description, specification[operator_name]))
        for operator_name in COMPARISONS
        if operator_name in specification
    )
    if len({isinstance(bound, str) for _, bound in bounds}) > 1 or any(
        isinstance(bound, bool) for _, bound in bounds
    ):
        raise InputError(f"{description} has mixed-type or boolean bounds; make them all numbers or all text")
    missing = specification.get("missing")
    if "missing" in specification and not isinstance(missing, bool):
        raise InputError(f"in {description}, missing is {missing!r:.80}; pass true or false")
    one_of, none_of = (
        _validate_values(description, specification[key]) if key in specification else None
        for key in ("in", "ne")
    )
    return Condition(name, one_of, bounds, _parse_instant_bounds(description, bounds), none_of, missing)


def _parse_instant_bounds(description: str, bounds: Bounds) -> Bounds:
    """Return `bounds` as instants if any is a date, and otherwise nothing."""
    texts = {operator_name: bound for operator_name, bound in bounds if isinstance(bound, str)}
    if not any(
        parse_timestamp(text) or resembles_timestamp(text) or _ISO_MONTH.fullmatch(text)
        for text in texts.values()
    ):
        return ()
    instant_bounds = []
    for operator_name, text in texts.items():
        instants = parse_timestamp(text) or (() if resembles_timestamp(text) else parse_iso_prefix(text))
        if len(instants) != 1:
            cause = "may put the day or the month first" if instants else "is not a valid date"
            raise InputError(f"{description} has the bound {text!r:.80}, which {cause}; write YYYY-MM-DD")
        instant_bounds.append((operator_name, instants[0]))
    return tuple(instant_bounds)


def _validate_values(description: str, values: Any) -> tuple[Scalar, ...]:
    values = values.tolist() if isinstance(values, np.ndarray) else values
    if not isinstance(values, list | tuple | set | frozenset | range):
        values = [values]
    limits.require_at_most(
        f"the count of values in {description}", len(values), limits.MAX_FILTER_VALUES, "use a range"
    )
    return tuple(_validate_scalar(description, value) for value in values)


def _validate_scalar(description: str, value: Any) -> Scalar:
    if isinstance(value, datetime.date | np.datetime64):
        return str(value)
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bool) or (isinstance(value, int) and -(2**63) <= value < 2**64):
        return value
    if isinstance(value, int | float):
        return validate_number(f"a value in {description}", value)
    if isinstance(value, str) and value.encode(errors="replace").decode() == value:
        return value
    raise InputError(f"in where, {description} holds {value!r:.80}; compare with text, a number or a boolean")
