"""Reads .fvecs, .bvecs and .ivecs: each row is a little-endian int32 width followed by its values."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from topclass.errors import InputError
from topclass.files.blocks import Block, ReadOptions, create_width_error, get_rows_per_block

_DTYPE_BY_SUFFIX = {".fvecs": "<f4", ".bvecs": "u1", ".ivecs": "<i4"}


def read_blocks(path: Path, options: ReadOptions) -> Iterator[Block]:
    options.reject_column_options()
    with path.open("rb") as file:
        if not (head := file.peek(4)[:4]):
            return
        width = int.from_bytes(head, "little", signed=True)
        block_rows = get_rows_per_block(width)
        record_dtype = np.dtype(
            [("width", "<i4"), ("vector", _DTYPE_BY_SUFFIX[path.suffix.lower()], (width,))]
        )
        row_count = 0
        while data := file.read(block_rows * record_dtype.itemsize):
            rows = np.frombuffer(data, record_dtype, len(data) // record_dtype.itemsize)
            if (invalid_indices := np.flatnonzero(rows["width"] != width)).size:
                raise create_width_error(
                    f"row {row_count + invalid_indices[0]}", int(rows["width"][invalid_indices[0]]), width
                )
            row_count += len(rows)
            if len(data) % record_dtype.itemsize:
                raise InputError(f"row {row_count} is truncated; copy the file again, or check its suffix")
            yield Block(rows["vector"].copy())
