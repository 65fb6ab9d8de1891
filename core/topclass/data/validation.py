"""Validates ids, vectors, attributes and numeric options for every interface.

Each `validate_*` function returns the normalised value, or raises an `InputError` that names the cause and
the remedy. A `description` or `name` parameter identifies the value in that message.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from topclass import limits
from topclass.data.rows import Attributes, Id, Rows
from topclass.errors import InputError, LimitError

_SCALAR_TYPES = {str, int, bool, float, type(None)}
_NUMBER_TYPES: Any = (int, float, np.integer, np.floating)


def collect_items(quantity: str, items: Iterable[Any], limit: int, remedy: str) -> list[Any]:
    """Return `items` as a list, or raise `LimitError` after reading no more than `limit` + 1 of them."""
    if isinstance(items, Sized):
        limits.require_at_most(quantity, len(items), limit, remedy)
    collected = (
        np.atleast_1d(items).tolist() if isinstance(items, np.ndarray) else list(islice(items, limit + 1))
    )
    if len(collected) > limit:
        raise LimitError(f"{quantity} is over the limit of {limit:,}; {remedy}")
    return collected


def validate_id(value: object, description: str = "the id") -> str:
    """Return `value` as a non-empty string id. An integer becomes its decimal text."""
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        limits.require_at_most(
            f"the bit length of {description}", int(value).bit_length(), 4096, "use a shorter id"
        )
        value = str(value)
    if not isinstance(value, str):
        raise InputError(f"{description} is a {type(value).__name__}; ids are text or integers")
    if not value:
        raise InputError(f"{description} is empty; give every row an id")
    try:
        size_bytes = len(value.encode())
    except UnicodeEncodeError:
        raise InputError(f"{description}, {value[:80]!r}, is not valid Unicode; rename it") from None
    limits.require_at_most(
        f"the size in bytes of {description}", size_bytes, limits.MAX_ID_BYTES, "use a shorter id"
    )
    return str(value)


def validate_ids(ids: Id | Iterable[Id]) -> list[str]:
    """Return `ids` as a list of strings. A single id is treated as a list of one."""
    if isinstance(ids, np.ndarray):
        ids = ids.tolist()
    values: list[Any] = list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else [ids]
    value_types = set(map(type, values))
    if value_types == {int} and max(map(abs, values)) < 2**64:
        return list(map(str, values))
    if (
        value_types == {str}
        and all(values)
        and max(map(len, values)) <= limits.MAX_ID_BYTES
        and "".join(values).isascii()
    ):
        return values
    return [validate_id(value, f"the id in row {row}") for row, value in enumerate(values)]


def validate_vectors(
    vectors: ArrayLike, width: int | None = None, dtype: DTypeLike = np.float32
) -> np.ndarray:
    """Convert `vectors` to a C-contiguous matrix of finite numbers.

    Args:
        vectors: A dense or sparse matrix, or a single vector.
        width: The required number of columns, if known.
        dtype: The dtype of the result.

    Returns:
        A matrix of shape (rows, width), which may share memory with `vectors`.

    Raises:
        InputError: The shape is wrong, or a value is not a finite number within `limits.MAX_MAGNITUDE`.
    """
    if hasattr(vectors, "toarray"):
        vectors = vectors.toarray()
    try:
        matrix = np.asarray(vectors)
    except ValueError:
        raise _create_matrix_error(vectors, width) from None
    if matrix.dtype.kind not in "fiub":
        raise _create_matrix_error(vectors, width)
    if matrix.ndim in (1, 2) and len(matrix) == 0:
        return np.empty((0, width or matrix.shape[-1]), dtype)
    if matrix.ndim not in (1, 2) or matrix.size == 0:
        raise InputError(f"the vectors have shape {matrix.shape}; pass one row of numbers for each image")
    matrix = np.atleast_2d(matrix)
    limits.require_at_most("the width", matrix.shape[1], limits.MAX_WIDTH, "reduce the vectors, as with PCA")
    if width is not None and matrix.shape[1] != width:
        raise _create_width_error(0, matrix.shape[1], width)
    if not -limits.MAX_MAGNITUDE <= float(matrix.min()) <= float(matrix.max()) <= limits.MAX_MAGNITUDE:
        row, column = np.argwhere(~(np.abs(matrix) <= np.float64(limits.MAX_MAGNITUDE)))[0]
        raise InputError(
            f"row {row} holds {matrix[row, column]} in column {column}; values must be finite (no NaN or "
            f"infinity) and within {limits.MAX_MAGNITUDE:g} of zero, so fix or drop that row"
        )
    return np.require(matrix, dtype, ["C", "A"])


def _create_width_error(row: int, actual_width: int, width: int) -> InputError:
    return InputError(
        f"row {row} has {actual_width} values, but the width is {width}; use one describer for all images"
    )


def _create_matrix_error(vectors: Any, width: int | None) -> InputError:
    """Return an error that names the first row that prevents `vectors` from being a numeric matrix."""
    for row, values in enumerate(vectors if isinstance(vectors, list | tuple) else ()):
        if not isinstance(values, list | tuple | np.ndarray) or not all(
            isinstance(value, float | np.number) or (isinstance(value, int) and abs(value) < 2**63)
            for value in values
        ):
            return InputError(f"row {row} holds something other than numbers; pass a list of numbers per row")
        width = width or len(values)
        if len(values) != width:
            return _create_width_error(row, len(values), width)
    return InputError("the vectors are not a matrix of numbers; pass one row of numbers for each image")


def are_flat_attributes(dicts: list[Any]) -> bool:
    """Return whether `dicts` are valid attributes with only scalar values, which need no conversion.

    This fast path runs no Python bytecode per row.
    """
    if set(map(type, dicts)) != {dict} or max(map(len, dicts)) > limits.MAX_ATTRIBUTE_BYTES:
        return False
    values = list(chain.from_iterable(map(dict.values, dicts)))
    value_types = set(map(type, values))
    if not (value_types <= _SCALAR_TYPES and set(map(type, chain.from_iterable(dicts))) <= {str}):
        return False
    if float in value_types and not all(map(math.isfinite, filter(float.__instancecheck__, values))):
        return False
    try:
        return all(map(limits.MAX_ATTRIBUTE_BYTES.__ge__, map(len, map(msgspec.msgpack.encode, dicts))))
    except OverflowError, UnicodeEncodeError:
        return False


def validate_attributes(attributes: object, description: str = "the attributes") -> Attributes:
    """Return one row's attributes as plain JSON values. NaN, a table's missing value, becomes None."""
    if attributes is None:
        return {}
    if not isinstance(attributes, Mapping):
        raise InputError(f"{description} are a {type(attributes).__name__}; pass one dict for each row")
    converted = _convert_to_json(attributes, description, 1)
    try:
        size_bytes = len(msgspec.msgpack.encode(converted))
    except (OverflowError, UnicodeEncodeError) as error:
        raise InputError(f"{description} cannot be stored ({error}); pass it as valid text") from None
    limits.require_at_most(
        f"the size in bytes of {description}",
        size_bytes,
        limits.MAX_ATTRIBUTE_BYTES,
        "store a link to the data",
    )
    return converted


def _convert_to_json(value: Any, description: str, depth: int) -> Any:
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float | np.floating):
        if math.isinf(value):
            raise InputError(
                f"{description} hold {value}, which JSON cannot carry; use a finite number or None"
            )
        return None if math.isnan(value) else float(value)
    if isinstance(value, np.integer | np.bool_ | np.str_):
        return value.item()
    limits.require_at_most(f"the nesting of {description}", depth, limits.MAX_NESTING, "flatten them")
    if isinstance(value, list | tuple):
        return [_convert_to_json(item, description, depth + 1) for item in value]
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return {str(name): _convert_to_json(item, description, depth + 1) for name, item in value.items()}
    raise InputError(
        f"{description} hold a {type(value).__name__} that is not JSON; use text, numbers, booleans, "
        "None, lists, and dicts with text keys"
    )


def validate_rows(
    ids: Id | Iterable[Id],
    vectors: ArrayLike,
    attributes: Iterable[Mapping[str, Any] | None] | None = None,
    width: int | None = None,
) -> Rows:
    """Return the arguments of `Index.add` as `Rows`, after validating each and comparing their lengths."""
    matrix = validate_vectors(vectors, width)
    # An iterator may be endless, and one id too many is enough to report the mismatch.
    valid_ids = validate_ids(islice(ids, len(matrix) + 1) if isinstance(ids, Iterator) else ids)
    if attributes is None:
        valid_attributes: list[Any] = [{}] * len(valid_ids)
    elif isinstance(attributes, list) and are_flat_attributes(attributes):
        valid_attributes = attributes.copy()
    else:
        is_sequence = isinstance(attributes, Iterable) and not isinstance(attributes, Mapping)
        numbered_attributes = enumerate(
            islice(attributes, len(valid_ids) + 1) if is_sequence else [attributes]
        )
        valid_attributes = [
            validate_attributes(row_attributes, f"the attributes in row {row}")
            for row, row_attributes in numbered_attributes
        ]
    for name, count in (("vectors", len(matrix)), ("dicts of attributes", len(valid_attributes))):
        if count != len(valid_ids):
            raise InputError(
                f"there are {len(valid_ids)} ids but {count} {name}, so row {min(count, len(valid_ids))} is "
                "incomplete; pass one of each for every row"
            )
    return Rows(valid_ids, matrix, valid_attributes)


def validate_count(name: str, value: object, limit: int) -> int:
    """Return `value` as an integer from 1 to `limit`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"{name} is {value!r:.80}; pass a whole number from 1 to {limit:,}")
    limits.require_at_most(name, int(value), limit, "request fewer, or paginate as an export does")
    return int(value)


def validate_seed(seed: object) -> int | None:
    """Return `seed` as an unsigned 64-bit integer, or None, which requests a random seed."""
    if seed is None:
        return None
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**64:
        raise InputError(f"the seed is {seed!r:.80}; pass a whole number from 0 to 2**64 - 1")
    return int(seed)


def validate_number(name: str, value: Any) -> float:
    """Return `value` as a finite float. Booleans are rejected."""
    if isinstance(value, bool) or not isinstance(value, _NUMBER_TYPES) or not abs(value) < 1e308:
        raise InputError(f"{name} is {value!r:.80}; pass a finite number")
    return float(value)
