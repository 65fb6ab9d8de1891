"""Implements `read_rows`: selects a reader, then assigns ids and validates rows alike for all formats."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from topclass import limits
from topclass.data.rows import Rows
from topclass.data.validation import validate_attributes, validate_count, validate_id, validate_rows
from topclass.errors import InputError
from topclass.files.blocks import Block, ReadOptions, RowErrors, create_width_error, get_rows_per_block
from topclass.files.datasets import PARQUET_SUFFIXES, find_metadata_file, is_metadata_file, list_shards
from topclass.files.pipes import STANDARD_INPUT, is_unnamed_pipe, spool_pipe
from topclass.files.text import COMPRESSIONS, read_lines

_BINARY_READERS = {".npy": "arrays", ".npz": "arrays", ".fvecs": "vecs", ".bvecs": "vecs", ".ivecs": "vecs"}
_BINARY_READERS |= dict.fromkeys(PARQUET_SUFFIXES, "parquet")
_TEXT_READERS = {".csv": "tables", ".tsv": "tables", ".tab": "tables", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_TEXT_READERS |= {".json": "jsonl", ".libsvm": "libsvm", ".svm": "libsvm", ".svmlight": "libsvm"}


@dataclass(frozen=True)
class FileRows(Rows):
    """Rows from a file. `vector_columns` names the vector's values if each has its own named column."""

    vector_columns: tuple[str, ...] | None = None


def read_rows(path: str | os.PathLike[str], **options: Any) -> Iterator[FileRows]:
    """Read a descriptor file, a directory of shards or standard input in validated batches.

    Args:
        path: A file, whose suffix selects the format; a directory; or - for standard input.
        **options: The fields of `ReadOptions`, such as `id_column`.

    Yields:
        Non-empty batches of rows, in file order.

    Raises:
        InputError: The input is unreadable or ambiguous, or has an invalid row and `on_bad_row` is not
            set. Earlier batches have been yielded by then.
    """
    read_options = ReadOptions(**options)
    source = Path(path)
    name = "standard input" if source == STANDARD_INPUT else os.fspath(path)
    with _prefix_errors(name):
        shard_paths = list_shards(source) if source != STANDARD_INPUT and source.is_dir() else []
        if shard_paths and read_options.ids_file:
            raise InputError("it is a directory; pass --ids-file with a single file")
    has_rows = False
    for shard_name in list(map(str, shard_paths)) or [name]:
        with _prefix_errors(shard_name):
            for rows in _read_source(Path(shard_name) if shard_paths else source, shard_name, read_options):
                if not has_rows:  # later shards must match the first
                    expected_columns = read_options.expected_columns or rows.vector_columns
                    read_options = replace(
                        read_options, width=rows.vectors.shape[1], expected_columns=expected_columns
                    )
                has_rows = True
                yield rows
    if not has_rows:
        raise InputError(f"{name}: it holds no rows that can be read; pass a file of vectors")


@contextmanager
def _prefix_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"{name}: {error}") from None
    except OSError as error:
        raise InputError(
            f"{error.filename or name} cannot be read ({error.strerror or error}); check the path"
        ) from None


def _read_source(path: Path, name: str, options: ReadOptions) -> Iterator[FileRows]:
    if is_unnamed_pipe(path):
        with spool_pipe(path) as (copy_path, content_hash):
            yield from _iter_rows(copy_path, name, options, id_prefix=f"stdin@{content_hash[:12]}#")
    else:
        yield from _iter_rows(path, name, options)


def _iter_rows(path: Path, name: str, options: ReadOptions, id_prefix: str = "") -> Iterator[FileRows]:
    width = None if options.width is None else validate_count("--width", options.width, limits.MAX_WIDTH)
    external_ids = _iter_file_ids(Path(options.ids_file), options.encoding) if options.ids_file else None
    read_blocks = import_module(f"topclass.files.{_detect_format(path, options)}").read_blocks
    if options.ids_file:
        _validate_ids_file(read_blocks(path, options), Path(options.ids_file), options.encoding)
    rows_read = 0
    has_rows = False
    for block in read_blocks(path, options):
        row_count, block_width = block.vectors.shape
        get_rows_per_block(block_width)
        errors = block.errors
        if width not in (None, block_width):
            width_errors = {
                row: create_width_error(_format_location(block, row, rows_read), block_width, width)
                for row in range(row_count)
                if row not in errors
            }
            if width_errors and not has_rows:  # the file is of another kind, so skipping would not help
                raise width_errors[min(width_errors)]
            errors = errors | width_errors
        if block.ids is not None:
            ids = block.ids
        elif external_ids:
            ids = list(islice(external_ids, row_count))
        else:
            id_prefix = id_prefix or _compute_id_prefix(path, options, block.vectors[0])
            ids = [f"{id_prefix}{row}" for row in range(rows_read, rows_read + row_count)]
        rows, errors = _validate_block(block, ids, rows_read, errors)
        for row in sorted(errors):
            if options.on_bad_row is None:
                raise type(errors[row])(f"{errors[row]} (`add --skip-bad-rows` omits such rows)")
            options.on_bad_row(f"{name}: {errors[row]}")
        if rows:
            width = block_width
            has_rows = True
            yield FileRows(rows.ids, rows.vectors, rows.attributes, block.vector_columns)
        rows_read += row_count


def _validate_ids_file(blocks: Iterator[Block], ids_file: Path, encoding: str | None) -> None:
    """Compare the id count with the row count up front, since a mismatch would misalign the ids."""
    if ids_file.exists() and not ids_file.is_file():
        raise InputError(f"{ids_file} is not a regular file; save the ids to one")
    id_count = sum(1 for _ in _iter_file_ids(ids_file, encoding))
    row_count = 0
    for block in blocks:
        if block.ids is not None:
            raise InputError("it already contains ids; leave out --ids-file")
        row_count += len(block.vectors)
    if id_count != row_count:
        raise InputError(
            f"it has {row_count:,} rows, but {ids_file} lists {id_count:,} ids; list one for each row"
        )


def _detect_format(path: Path, options: ReadOptions) -> str:
    """Return the name of the module that reads `path`."""
    path.stat()
    suffix = path.suffix.lower()
    if suffix == ".npy" and not options.ids_file and find_metadata_file(path):
        return "clip_retrieval"
    if suffix in PARQUET_SUFFIXES and not options.vector_columns and is_metadata_file(path):
        raise InputError(f"it holds the metadata of vectors in .npy files; pass {path.absolute().parents[1]}")
    if suffix in _BINARY_READERS:
        return _BINARY_READERS[suffix]
    if suffix in COMPRESSIONS:
        suffix = Path(path.stem).suffix.lower()
        if suffix in _BINARY_READERS:
            raise InputError("only text files are read while compressed; decompress it first")
    if suffix in _TEXT_READERS:
        return _TEXT_READERS[suffix]
    # LIBSVM files have no standard suffix, so detect them by content.
    from topclass.files.libsvm import is_libsvm

    if is_libsvm(path, options):
        return "libsvm"
    if suffix == ".txt":
        return "tables"
    suffixes = ", ".join([*_BINARY_READERS, *_TEXT_READERS])
    raise InputError(f"its format is unknown; save it as one of {suffixes}")


def _iter_file_ids(path: Path, encoding: str | None) -> Iterator[str]:
    try:
        yield from (id_ for _, line in read_lines(path, encoding) if (id_ := line.strip()))
    except InputError as error:
        raise type(error)(f"in {path}, {error}") from None


def _compute_id_prefix(path: Path, options: ReadOptions, first_vector: np.ndarray) -> str:
    """Return the prefix of generated ids. Appending rows keeps it; changing the first vector does not."""
    real_path = path.resolve()
    source_key = os.fsencode(real_path) + b"\0" + os.fsencode(options.array or "")
    tag = xxh3_64_hexdigest(source_key + first_vector.astype("<f8").tobytes())[:12]
    return f"{real_path.name.encode(errors='replace').decode()}@{tag}#"


def _format_location(block: Block, row: int, first_row: int) -> str:
    return f"row {first_row + row}" if block.lines is None else f"line {block.lines[row]}"


def _validate_block(
    block: Block, ids: list[Any], first_row: int, errors: RowErrors
) -> tuple[Rows, RowErrors]:
    """Return the valid rows of `block`, and `errors` extended by those that validation finds."""
    try:
        return _select_valid_rows(block, ids, errors), errors
    except InputError:
        # That error counts rows within the block. Find the rows again to report their locations in the file.
        errors = _find_row_errors(block, ids, first_row) | errors
        return _select_valid_rows(block, ids, errors), errors


def _select_valid_rows(block: Block, ids: list[Any], errors: RowErrors) -> Rows:
    if not errors:
        return validate_rows(ids, block.vectors, block.attributes)
    if not (rows := [row for row in range(len(ids)) if row not in errors]):
        return Rows.create_empty(None)
    attributes = block.attributes and [block.attributes[row] for row in rows]
    return validate_rows([ids[row] for row in rows], block.vectors[rows], attributes)


def _find_row_errors(block: Block, ids: list[Any], first_row: int) -> RowErrors:
    is_invalid = ~(np.abs(block.vectors) <= np.float64(limits.MAX_MAGNITUDE))
    errors = {}
    for row, has_invalid_value in enumerate(is_invalid.any(axis=1).tolist()):
        location = _format_location(block, row, first_row)
        try:
            validate_id("" if ids[row] is None else ids[row], f"the id in {location}")
            if has_invalid_value:
                column = is_invalid[row].argmax()
                raise InputError(
                    f"{location} holds {block.vectors[row, column]} as value {column + 1} of its vector; "
                    f"values must be present, finite and within {limits.MAX_MAGNITUDE:g} of zero, so fix or "
                    "drop that row"
                )
            if block.attributes:
                validate_attributes(block.attributes[row], f"the attributes in {location}")
        except InputError as error:
            errors[row] = error
    return errors
