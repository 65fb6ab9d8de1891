"""Evaluates a condition on the values of one attribute, held as arrays.

A value is a number or a term: text, a boolean, or an integer that float64 cannot represent. Terms are
dictionary-encoded, so each distinct one is compared once. A list contributes each of its items.
"""

import math
from array import array
from collections.abc import Sequence
from itertools import chain, compress, count, islice
from typing import Any

import msgspec
import numpy as np

from topclass.errors import InputError
from topclass.query.filters import COMPARISONS, Bounds, Condition, Scalar
from topclass.query.timestamps import parse_iso_prefix, parse_timestamp

_SAMPLE_BYTES = 256  # of row numbers, which nearly always suffice to show that a column has a live row


class ColumnChunk(msgspec.Struct, array_like=True):
    """One attribute's values in some rows. The field order is part of the stored format.

    Rows and codes are little-endian int32, numbers are float64, and codes are indices into `terms`.
    `unindexed_rows` have a value that the chunk omits. It is None in format 1, which did not list them.
    """

    number_rows: bytes
    numbers: bytes
    term_rows: bytes
    term_codes: bytes
    terms: list[Any]
    unindexed_rows: bytes | None = None


def has_value(value: Any) -> bool:
    """Return whether an attribute counts as present, which null and an empty list do not."""
    return value is not None and value != []


def _is_number(value: Any) -> bool:
    """Return whether `value` is a number that float64 represents exactly. Any other scalar is a term."""
    return type(value) is not bool and not isinstance(value, str) and (float(value) == value)


def encode_dictionary(values: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """Return the int32 index of each value among the distinct values, and the distinct values."""
    codes = dict(zip(dict.fromkeys(values), count()))
    return np.fromiter(map(codes.__getitem__, values), "<i4", len(values)), list(codes)


def _is_oversized(value: Any, max_size: float) -> bool:
    if type(value) is list:
        return len(msgspec.msgpack.encode(value)) > max_size
    return type(value) is str and len(value) > max_size


def encode_chunk(rows: np.ndarray, values: list[Any], max_size: float = math.inf) -> ColumnChunk:
    """Encode the `values` of the int32 `rows`, omitting text and lists of more than `max_size` bytes."""
    value_types = set(map(type, values))
    if value_types <= {int, float, bool} or (value_types == {str} and max(map(len, values)) <= max_size):
        return _encode_items(rows, values, value_types)
    lists = [
        [] if _is_oversized(value, max_size) else value if type(value) is list else [value]
        for value in values
    ]
    items = list(chain.from_iterable(lists))
    chunk = _encode_items(rows.repeat(list(map(len, lists))), items, set(map(type, items)))
    present_rows = rows.compress(list(map(has_value, values)))
    indexed_rows = np.frombuffer(chunk.number_rows + chunk.term_rows, "<i4")
    chunk.unindexed_rows = present_rows[~np.isin(present_rows, indexed_rows)].tobytes()
    return chunk


def _encode_items(rows: np.ndarray, values: list[Any], value_types: set[type]) -> ColumnChunk:
    if value_types == {str} or (value_types <= {int, float} and max(map(abs, values), default=0) < 2**53):
        is_term = np.full(len(values), str in value_types)
        is_number = ~is_term
    else:
        is_scalar = np.array([isinstance(value, str | int | float) for value in values], bool)
        is_number = np.array(
            [scalar and _is_number(value) for scalar, value in zip(is_scalar, values, strict=True)], bool
        )
        is_term = is_scalar & ~is_number
    numbers = np.array(list(compress(values, is_number.tolist())), "<f8")
    codes, terms = encode_dictionary(list(compress(values, is_term.tolist())))
    return ColumnChunk(
        rows[is_number].tobytes(), numbers.tobytes(), rows[is_term].tobytes(), codes.tobytes(), terms, b""
    )


def create_row_mask(rows: np.ndarray, row_count: int) -> np.ndarray:
    """Return the boolean mask of those `rows` that are below `row_count`."""
    mask = np.zeros(row_count + 1, bool)
    # A column may be newer than the snapshot that is being filtered; the extra element absorbs later rows.
    mask[np.minimum(rows, row_count, dtype=np.intp)] = True
    return mask[:-1]


class _Instants:
    """Every reading of the terms that are dates, as parallel arrays."""

    def __init__(self) -> None:
        self._term_count = 0
        self._codes = array("i")
        self._instants = array("q")
        self._prefix_codes: list[int] = []  # terms that only begin with a date, which equal no date

    def parse_new_terms(self, terms: dict[Any, int]) -> None:
        for term, code in islice(terms.items(), self._term_count, None):
            if not isinstance(term, str):
                continue
            readings = parse_timestamp(term)
            if not readings and (readings := parse_iso_prefix(term)):
                self._prefix_codes.append(code)
            for instant in readings:
                self._codes.append(code)
                self._instants.append(instant)
        self._term_count = len(terms)

    def match_terms(self, one_of: list[int] | None, bounds: Bounds) -> tuple[np.ndarray, np.ndarray]:
        """Return the masks of the terms that match in some reading, and of those that fail in some."""
        codes = np.array(self._codes)
        instants = np.array(self._instants)
        matches = np.full(len(codes), True)
        if one_of is not None:
            matches = np.isin(instants, one_of) & ~np.isin(codes, self._prefix_codes)
        for operator_name, bound in bounds:
            matches &= COMPARISONS[operator_name](instants, bound)
        return (
            create_row_mask(codes[matches], self._term_count),
            create_row_mask(codes[~matches], self._term_count),
        )


class Column:
    """One attribute's values. It is not thread-safe."""

    def __init__(self) -> None:
        self._number_rows = bytearray()
        self._numbers = bytearray()
        self._term_rows = bytearray()
        self._term_codes = bytearray()
        self._unindexed_rows = bytearray()
        self._codes: dict[Any, int] = {}
        self._texts: np.ndarray = np.empty(0, np.dtypes.StringDType())
        self._non_text_codes: dict[Any, int] = {}
        self._instants = _Instants()

    def append_chunk(self, chunk: ColumnChunk) -> None:
        self._number_rows += chunk.number_rows
        self._numbers += chunk.numbers
        self._term_rows += chunk.term_rows
        self._unindexed_rows += chunk.unindexed_rows or b""
        codes = [self._codes.setdefault(term, len(self._codes)) for term in chunk.terms]
        self._non_text_codes |= {term: self._codes[term] for term in chunk.terms if not isinstance(term, str)}
        self._term_codes += np.array(codes, "<i4")[np.frombuffer(chunk.term_codes, "<i4")].tobytes()

    def get_unindexed_rows(self) -> np.ndarray:
        """Return the rows whose values the chunks omit. `match_condition` treats them as equal to nothing."""
        return np.frombuffer(bytes(self._unindexed_rows), "<i4")

    def find_present_rows(self, row_count: int) -> np.ndarray:
        """Return the mask of the first `row_count` rows that have a value."""
        rows = b"".join((self._number_rows, self._term_rows, self._unindexed_rows))
        return create_row_mask(np.frombuffer(rows, "<i4"), row_count)

    def has_any_row(self, mask: np.ndarray) -> bool:
        """Return whether any row in `mask` has a value."""
        for stored_rows in (self._number_rows, self._term_rows):
            sample = np.frombuffer(stored_rows, "<i4")[:: len(stored_rows) // _SAMPLE_BYTES + 1]
            if mask[sample[sample < len(mask)]].any():
                return True
        return bool((self.find_present_rows(len(mask)) & mask).any())

    def match_condition(self, condition: Condition, candidates: np.ndarray) -> np.ndarray:
        """Return the mask of the rows in the mask `candidates` that satisfy `condition`.

        Raises:
            InputError: A candidate holds an ambiguous date whose readings give different results.
        """
        if condition.missing is not None:
            candidates = candidates & (self.find_present_rows(len(candidates)) != condition.missing)
        if condition.one_of is not None or condition.bounds:
            candidates = candidates & self._find_rows(condition, candidates)
        if condition.none_of:
            candidates = candidates & ~self._find_rows(
                Condition(condition.name, condition.none_of), candidates
            )
        return candidates

    def _find_rows(self, condition: Condition, candidates: np.ndarray) -> np.ndarray:
        """Return the mask of the rows with an item that is in `condition.one_of` and within its bounds."""
        terms, ambiguous_terms = self._match_terms(condition)
        if ambiguous_terms.any():
            self._reject_ambiguous_dates(condition.name, ambiguous_terms, candidates)
        numbers = np.frombuffer(self._numbers, "<f8")
        number_rows = np.frombuffer(self._number_rows, "<i4").compress(_match_numbers(numbers, condition))
        codes = np.frombuffer(self._term_codes, "<i4")
        is_match = codes == int(terms.argmax()) if np.count_nonzero(terms) == 1 else terms.take(codes)
        term_rows = np.frombuffer(self._term_rows, "<i4").compress(is_match)
        return create_row_mask(np.concatenate([number_rows, term_rows]), len(candidates))

    def _reject_ambiguous_dates(self, name: str, ambiguous_terms: np.ndarray, candidates: np.ndarray) -> None:
        # These are copies: a traceback would keep views alive, and an exported bytearray cannot grow.
        rows = np.frombuffer(bytes(self._term_rows), "<i4")
        codes = np.frombuffer(bytes(self._term_codes), "<i4")
        is_candidate = np.append(candidates, False).take(rows, mode="clip")
        if len(codes := codes[is_candidate & ambiguous_terms[codes]]):
            text = next(islice(self._codes, codes[0], None))
            raise InputError(
                f"the attribute {name!r:.80} holds {text!r}, which may put the day or the month first, and "
                "the filter's result depends on which; store such dates as YYYY-MM-DD"
            )

    def _match_terms(self, condition: Condition) -> tuple[np.ndarray, np.ndarray]:
        """Return the masks of the terms that match in some reading, and of those that also fail in one."""
        matches = np.full(len(self._codes), condition.one_of is None)
        failures = np.zeros_like(matches)
        terms = [value for value in condition.one_of or () if not _is_number(value)]
        if instants := condition.one_of_instants:
            self._instants.parse_new_terms(self._codes)
            matches, failures = self._instants.match_terms(instants, ())
        matches[[self._codes[term] for term in terms if term in self._codes]] = True
        if condition.instant_bounds:
            self._instants.parse_new_terms(self._codes)
            in_bounds, out_of_bounds = self._instants.match_terms(None, condition.instant_bounds)
            matches &= in_bounds
            failures |= out_of_bounds
        elif condition.bounds:
            matches &= self._compare_terms(condition.bounds)
        return matches, matches & failures

    def _compare_terms(self, bounds: Bounds) -> np.ndarray:
        if isinstance(bounds[0][1], str):
            if len(self._texts) < len(self._codes):
                texts = [term if isinstance(term, str) else "" for term in self._codes]
                self._texts = np.array(texts, self._texts.dtype)
            in_bounds = np.all(
                [COMPARISONS[operator_name](self._texts, bound) for operator_name, bound in bounds], axis=0
            )
            in_bounds[list(self._non_text_codes.values())] = False
            return in_bounds
        in_bounds = np.zeros(len(self._codes), bool)
        for term, code in self._non_text_codes.items():
            in_bounds[code] = type(term) is int and all(
                COMPARISONS[operator_name](term, bound) for operator_name, bound in bounds
            )
        return in_bounds


def _match_numbers(numbers: np.ndarray, condition: Condition) -> np.ndarray:
    if condition.one_of is None:
        mask = np.ones(len(numbers), bool)
    else:
        mask = np.isin(numbers, np.array([value for value in condition.one_of if _is_number(value)], float))
    for operator_name, bound in condition.bounds:
        mask &= not isinstance(bound, str) and _compare_numbers(numbers, operator_name, bound)
    return mask


def _compare_numbers(numbers: np.ndarray, operator_name: str, bound: Scalar) -> np.ndarray:
    rounded = float(bound)
    # A number equal to the rounded bound passes exactly if the rounded bound passes the original test.
    operator_name = operator_name[:2] + ("e" if COMPARISONS[operator_name](rounded, bound) else "")
    return COMPARISONS[operator_name](numbers, rounded)


def match_attributes(attributes: Sequence[dict[str, Any]], conditions: Sequence[Condition]) -> np.ndarray:
    """Return the mask of the rows whose `attributes`, which are in memory, satisfy all `conditions`."""
    mask = np.full(len(attributes), True)
    for condition in conditions:
        values = [row_attributes.get(condition.name) for row_attributes in attributes]
        column = Column()
        column.append_chunk(encode_chunk(np.arange(len(values), dtype="<i4"), values))
        mask = column.match_condition(condition, mask)
    return mask
