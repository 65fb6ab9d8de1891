"""Reads LIBSVM text, `label index:value index:value ... # comment`, in which omitted values are zero."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topclass import limits
from topclass.errors import InputError
from topclass.files.blocks import Block, ReadOptions, RowErrors, get_rows_per_block
from topclass.files.number_parsing import parse_number
from topclass.files.text import Line, iter_line_blocks, read_lines

_LIBSVM_PREFIX = re.compile(r"\s*(?:[^\s:]+\s+)?(?:qid:(\S+)\s+)?([0-9]+):[-+.0-9]")
_LABEL_AND_QID = re.compile(r"\s*(?:([^\s:]+)(?:\s+|$))?(?:qid:(\S+)\s*)?")


def is_libsvm(path: Path, options: ReadOptions) -> bool:
    try:
        return any(_LIBSVM_PREFIX.match(text) for _, text in islice(_iter_data_lines(path, options), 5))
    except InputError:
        return False


def read_blocks(path: Path, options: ReadOptions) -> Iterator[Block]:
    options.reject_column_options()
    index_base, width = _scan_index_range(path, options)
    block_rows = get_rows_per_block(width)
    for block in iter_line_blocks(_iter_data_lines(path, options)):
        for start in range(0, len(block), block_rows):  # a short sparse line may expand to a wide row
            lines = block[start : start + block_rows]
            pairs, attributes = zip(*(_split_line(text) for _, text in lines), strict=True)
            errors: RowErrors = {}
            try:
                vectors = _parse_vectors(pairs, index_base, width)
            except ValueError:
                vectors, errors = _parse_each_line(lines, index_base, width)
            yield Block(vectors, None, list(attributes), [line.number for line in lines], errors)


def _iter_data_lines(path: Path, options: ReadOptions) -> Iterator[Line]:
    return (line for line in read_lines(path, options.encoding) if line.text.lstrip()[:1] not in ("", "#"))


def _split_line(text: str) -> tuple[str, dict[str, Any]]:
    """Return the text of the index:value pairs, and the label, qid and comment as attributes."""
    data, _, comment = text.partition("#")
    head = _LABEL_AND_QID.match(data)
    assert head  # every part of the pattern is optional
    attributes: dict[str, Any] = {}
    for name, value in (("label", head[1]), ("qid", head[2])):
        if value:
            number = parse_number(value, ".") if "," not in value else None  # 1,200 is two labels
            attributes[name] = value if number is None else number
    if comment := comment.strip():
        attributes["comment"] = comment
    return data[head.end() :].strip(), attributes


def _scan_index_range(path: Path, options: ReadOptions) -> tuple[int, int]:
    """Return the index base and the width. Indices ascend, so only the ends of each line are read."""
    index_base = int(not options.zero_based)
    max_index = -1
    max_index_line = 0
    for number, text in _iter_data_lines(path, options):
        pairs, _ = _split_line(text)
        if not pairs:
            continue
        if pairs.startswith("0:"):
            index_base = 0
        last_index = pairs[-64:].rsplit(None, 1)[-1].partition(":")[0]
        if last_index.isdecimal() and int(last_index) > max_index:
            max_index = int(last_index)
            max_index_line = number
            limits.require_at_most(
                f"an index in line {max_index_line}", max_index, limits.MAX_WIDTH, "use fewer features"
            )
    if max_index < 0 and not options.width:
        raise InputError("no line ends in index:value; write rows such as 1 3:0.5 7:1.2")
    return index_base, options.width or max_index + 1 - index_base


def _parse_vectors(pairs: tuple[str, ...], index_base: int, width: int) -> np.ndarray:
    """Return the dense matrix. Raises ValueError, as Arrow does, without a line number."""
    vectors = np.zeros((len(pairs), width))
    tokens = pc.utf8_split_whitespace(pa.array([text or None for text in pairs], pa.string()))
    index_value_pairs = pc.split_pattern(tokens.flatten(), ":")
    if (pc.list_value_length(index_value_pairs).to_numpy() != 2).any():
        raise ValueError("a value has no index, or two")
    rows = pc.list_parent_indices(tokens).to_numpy()
    columns = pc.list_element(index_value_pairs, 0).cast(pa.int32()).to_numpy().astype(np.int64) - index_base
    if ((columns < 0) | (columns >= width)).any():
        raise ValueError(
            f"an index is out of order, or outside {index_base} to {width - 1 + index_base}, as --width sets"
        )
    flat_indices = rows * width + columns
    if (np.diff(flat_indices) <= 0).any():
        raise ValueError("its indices do not ascend")
    vectors.ravel()[flat_indices] = pc.list_element(index_value_pairs, 1).cast(pa.float64()).to_numpy()
    return vectors


def _parse_each_line(lines: list[Line], index_base: int, width: int) -> tuple[np.ndarray, RowErrors]:
    """Return the matrix of a block that failed to parse, and the error of each invalid line."""
    vectors = np.zeros((len(lines), width))
    errors = {}
    for row, (number, text) in enumerate(lines):
        pairs, _ = _split_line(text)
        try:
            vectors[row] = _parse_vectors((pairs,), index_base, width)[0]
        except ValueError as error:
            errors[row] = InputError(
                f"line {number} cannot be read ({error!s:.120}); write rows such as 1 3:0.5 7:1.2"
            )
    return vectors, errors
