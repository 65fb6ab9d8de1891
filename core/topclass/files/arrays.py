"""Reads .npy and .npz files block by block, because `numpy.load` loads or maps the entire array."""

import io
import lzma
import math
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from topclass import limits
from topclass.data.column_names import format_names, normalize_name
from topclass.errors import InputError
from topclass.files.blocks import BLOCK_VALUES, Block, ReadOptions, get_rows_per_block
from topclass.files.column_roles import (
    VECTOR_NAMES,
    decode_text,
    find_id_column,
    gather_attributes,
    select_columns,
    validate_column_count,
)


class _ArrayReader:
    """Reads one array in .npy format sequentially, and never unpickles."""

    def __init__(self, file: IO[bytes], size_bytes: int, name: str = "the array") -> None:
        self.file = file
        self.name = name
        head = io.BytesIO(file.read(2**14))  # bounds the header length, which NumPy does not
        try:
            is_version_1 = npy.read_magic(head) == (1, 0)
            header = (npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0)(head)
        except ValueError, TypeError, SyntaxError, tokenize.TokenError, RecursionError, MemoryError:
            raise InputError(f"{name} is not in NumPy's format; write it with numpy.save") from None
        self.shape, self.is_fortran_order, self.dtype = header
        self.data_offset = file.seek(head.tell())
        data_bytes = math.prod(self.shape) * self.dtype.itemsize
        if min(self.shape, default=0) < 0 or (
            not self.dtype.hasobject and self.data_offset + data_bytes > size_bytes
        ):
            raise InputError(f"{name} is too short for its shape, {self.shape}; save or copy it again")

    def require_dtype(self, kinds: str, remedy: str) -> None:
        if self.dtype.kind not in kinds or not self.dtype.itemsize:
            description = "pickled objects, which are unsafe to load" if self.dtype.hasobject else self.dtype
            raise InputError(f"{self.name} holds {description!s:.80}; {remedy}")

    def read_items(self, count: int) -> np.ndarray:
        values = np.empty(count, self.dtype)
        if self.file.readinto(values.view(np.uint8)) < values.nbytes:  # type: ignore[attr-defined]
            raise InputError(f"{self.name} is truncated; save or copy it again")
        return values

    def read_values(self, count: int, options: ReadOptions) -> list[Any]:
        values = self.read_items(count)
        if self.dtype.kind == "U" and values.view(f"{self.dtype.byteorder}u4").max() > 0x10FFFF:
            raise InputError(f"{self.name} holds invalid Unicode; save it again")
        if self.dtype.kind == "S":
            return [decode_text(value, self.name, options) for value in values.tolist()]
        return (values.astype(str) if self.dtype.kind == "M" else values).tolist()

    def iter_matrices(self, max_rows: int = BLOCK_VALUES) -> Iterator[np.ndarray]:
        self.require_dtype("fiub", "save a plain matrix of numbers, as with numpy.stack(rows)")
        total_rows, *trailing_shape = self.shape if len(self.shape) > 1 else (1, *self.shape)
        # Pooling layers leave axes of length one, as in (rows, 512, 1, 1).
        if not trailing_shape or sum(length != 1 for length in trailing_shape) > 1:
            raise InputError(f"{self.name} has shape {self.shape}; reshape it to one row for each image")
        if not math.prod(self.shape):
            return
        width = math.prod(trailing_shape)
        block_rows = min(get_rows_per_block(width), max_rows)
        for first_row in range(0, total_rows, block_rows):
            row_count = min(block_rows, total_rows - first_row)
            if not self.is_fortran_order:
                yield self.read_items(row_count * width).reshape(row_count, width)
                continue
            columns = np.empty((width, row_count), self.dtype)
            for column in range(width):
                self.file.seek(self.data_offset + (column * total_rows + first_row) * self.dtype.itemsize)
                columns[column] = self.read_items(row_count)
            yield columns.T


def count_matrix_rows(path: Path) -> int:
    """Return the length of the first axis of the .npy file `path`."""
    with path.open("rb") as file:
        return (*_ArrayReader(file, path.stat().st_size).shape, 0)[0]


def read_blocks(path: Path, options: ReadOptions) -> Iterator[Block]:
    if path.suffix.lower() == ".npy":
        options.reject_column_options()
        with path.open("rb") as file:
            yield from map(Block, _ArrayReader(file, path.stat().st_size).iter_matrices())
        return
    try:
        with ExitStack() as stack:
            yield from _read_archive(stack.enter_context(zipfile.ZipFile(path)), options, stack)
    except (
        zipfile.BadZipFile,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        RuntimeError,
        UnicodeDecodeError,
    ) as error:
        raise InputError(f"it is not a valid .npz file ({error}); write it again with numpy.savez") from None


def _read_archive(archive: zipfile.ZipFile, options: ReadOptions, stack: ExitStack) -> Iterator[Block]:
    members = {
        member.filename[:-4]: member for member in archive.infolist() if member.filename.endswith(".npy")
    }
    validate_column_count(len(members), "the archive")
    arrays = {
        name: _ArrayReader(
            stack.enter_context(archive.open(member)), member.file_size, f"the array {name!r:.40}"
        )
        for name, member in members.items()
    }
    matrix = arrays.pop(_find_matrix_name(arrays, options))
    if matrix.is_fortran_order:  # each seek in a zip member would read it again from the start
        temporary_copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(matrix.file, temporary_copy)
        matrix.file = temporary_copy
        matrix.data_offset = 0
    names = list(arrays)
    index = find_id_column(names, options, ("id", "ids"))
    ids = None if index is None else arrays.pop(names[index])
    if options.attribute_columns:
        names = list(arrays)
        attribute_names = [
            names[index] for index in select_columns(options.attribute_columns, names, "--attribute-columns")
        ]
    else:
        attribute_names = [name for name, array in arrays.items() if array.shape == matrix.shape[:1]]
    metadata_arrays = [arrays[name] for name in attribute_names] + ([ids] if ids else [])
    for array in metadata_arrays:
        array.require_dtype("fiubUSM", "save it as numbers or text, as with .astype(str)")
        if array.shape not in (matrix.shape[:1], (*matrix.shape[:1], 1)) or len(matrix.shape) < 2:
            raise InputError(
                f"{array.name} has shape {array.shape}, but {matrix.name} has {matrix.shape}; "
                "give one value for each row"
            )
    row_bytes = sum(array.dtype.itemsize for array in metadata_arrays)
    limit_bytes = 4 * (limits.MAX_ID_BYTES + limits.MAX_ATTRIBUTE_BYTES)  # 4 bytes per character
    limits.require_at_most("the size of a row's id and attributes", row_bytes, limit_bytes, "shorten them")
    for vectors in matrix.iter_matrices(4 * BLOCK_VALUES // (row_bytes + 1)):
        row_count = len(vectors)
        attributes = gather_attributes(
            {name: arrays[name].read_values(row_count, options) for name in attribute_names}
        )
        yield Block(vectors, ids.read_values(row_count, options) if ids else None, attributes)


def _find_matrix_name(arrays: dict[str, _ArrayReader], options: ReadOptions) -> str:
    if requested_name := options.array or options.vector_columns:
        matches = [name for name in arrays if name == requested_name]
    else:
        matches = [name for name, array in arrays.items() if len(array.shape) > 1]
        matches = [name for name in matches if normalize_name(name) in VECTOR_NAMES] or matches
    if len(matches) != 1:
        raise InputError(f"pass --array with the name of the vectors; its arrays are {format_names(arrays)}")
    return matches[0]
