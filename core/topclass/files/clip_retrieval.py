"""Reads one shard of clip-retrieval's layout: vectors from an .npy file, the rest from a Parquet file."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from topclass.data.column_names import normalize_name
from topclass.errors import InputError
from topclass.files import arrays
from topclass.files.blocks import Block, ReadOptions
from topclass.files.column_roles import find_id_column, select_columns
from topclass.files.datasets import find_metadata_file
from topclass.files.parquet import convert_attributes, convert_column, iter_batches, open_parquet

_ID_NAMES = ("id", "image_path", "url", "key")  # in order of preference


def read_blocks(path: Path, options: ReadOptions) -> Iterator[Block]:
    metadata_path = find_metadata_file(path)
    assert metadata_path is not None
    metadata_rows = _iter_metadata(metadata_path, arrays.count_matrix_rows(path), options)
    for block in arrays.read_blocks(path, ReadOptions(vector_columns=options.vector_columns)):
        ids, attributes = map(list, zip(*islice(metadata_rows, len(block.vectors)), strict=True))
        yield Block(block.vectors, None if ids[0] is ... else ids, attributes)


def _iter_metadata(path: Path, row_count: int, options: ReadOptions) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield the id and the attributes of each row. The id is `...` if there is no column of ids."""
    try:
        with open_parquet(path) as file:
            if file.metadata.num_rows != row_count:
                raise InputError(
                    f"there are {file.metadata.num_rows:,} rows for {row_count:,} vectors; copy both again"
                )
            names = file.schema_arrow.names
            default_names = [name for name in _ID_NAMES if name in map(normalize_name, names)]
            id_index = find_id_column(names, options, default_names[:1])
            indices = select_columns(options.attribute_columns, names, "--attribute-columns")
            attribute_names = [names[index] for index in indices or range(len(names)) if index != id_index]
            for batch in iter_batches(file, names):
                ids = (
                    [...] * len(batch)
                    if id_index is None
                    else convert_column(batch, names[id_index], options)
                )
                attributes = convert_attributes(batch, attribute_names, options) or [{}] * len(batch)
                yield from zip(ids, attributes, strict=True)
    except InputError as error:
        raise type(error)(f"in {path}, {error}") from None
