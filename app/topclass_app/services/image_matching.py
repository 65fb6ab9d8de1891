"""Recognises files whose contents a collection has already described: moved, renamed or touched ones.

Only a file whose size equals that of a stored image is read. A row moves to another path only if its own
path no longer has its contents, so a copy of a file becomes a row of its own.
"""

import asyncio
import os
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import aclosing, suppress
from itertools import batched
from pathlib import Path

import numpy as np

from topclass.data.rows import Attributes
from topclass.data.validation import validate_attributes
from topclass.describe import get_file_signature
from topclass.describe.image_files import read_file_attributes
from topclass.describe.images import decode_image
from topclass.describe.threads import map_in_batches
from topclass.errors import InputError
from topclass.models.kernels import Kernel
from topclass.models.model import Model
from topclass_app.background import prefetch_items
from topclass_app.collection.protocol import Collection
from topclass_app.reporting import Reporter
from topclass_app.services.image_paths import FILE_SIGNATURE_ATTRIBUTES, has_file_signature
from topclass_app.services.missing_files import is_image_missing
from topclass_app.services.row_moves import RowMove

_SIZES_PER_QUERY = 10_000
_READ_BATCH_SIZE = 64
_MIN_DECODE_PX = 64

# Identifies contents: their hash or, for a row that has none, the file's name, size and modification time.
type _ContentKey = str | tuple[str, int, int]


async def match_stored_images(
    collection: Collection, paths_by_id: Mapping[str, Path], reporter: Reporter
) -> list[RowMove]:
    """Return a move, with current file attributes, for each of the files whose contents a row describes.

    Args:
        collection: The collection to search.
        paths_by_id: Files that have no row, or whose row is outdated.
        reporter: Receives progress, in files.
    """
    reporter.begin_stage("Finding moved files")
    sizes_by_id = await asyncio.to_thread(
        lambda: {id_: get_file_signature(path).get("size_bytes") for id_, path in paths_by_id.items()}
    )
    stored = await _find_rows_by_size(collection, set(filter(None, sizes_by_id.values())))
    stored_sizes = {attributes["size_bytes"] for attributes in stored.values()}
    unhashed_sizes = {row["size_bytes"] for row in stored.values() if "content_hash" not in row}
    ids = [id_ for id_, size_bytes in sizes_by_id.items() if size_bytes in stored_sizes]

    def read_attributes(id_: str) -> tuple[str, Attributes | None]:
        # A row without a hash also lacks the attributes that come from decoding.
        return id_, _read_attributes(paths_by_id[id_], decode=sizes_by_id[id_] in unhashed_sizes)

    reporter.begin_stage("Comparing contents", len(ids))
    files: dict[str, Attributes] = {}
    async with aclosing(prefetch_items(map_in_batches(read_attributes, ids, _READ_BATCH_SIZE))) as batches:
        async for batch in batches:
            files |= {id_: attributes for id_, attributes in batch if attributes}
            reporter.advance_progress(len(batch))
    # A file that was not read has another size than any row, whereas an unreadable one may be unchanged.
    unreadable_ids = set(ids) - files.keys()
    changed_ids = {id_ for id_, size_bytes in sizes_by_id.items() if size_bytes is not None} - unreadable_ids
    return await asyncio.to_thread(_pair_files_with_rows, files, stored, changed_ids)


async def _find_rows_by_size(collection: Collection, sizes: set[int]) -> dict[str, Attributes]:
    """Return the signature and hash, by id, of each indexed file that has one of these `sizes` in bytes."""
    constant_model = Model(Kernel("linear"), np.zeros((1, (await collection.status())["width"])), [1.0])
    stored: dict[str, Attributes] = {}
    for batch in batched(sizes, _SIZES_PER_QUERY, strict=False):
        async for page in collection.export(
            constant_model,
            None,
            where={"size_bytes": list(batch)},
            include=[*FILE_SIGNATURE_ATTRIBUTES, "content_hash"],
        ):
            rows = zip(page.ids, page.attributes or (), strict=True)
            stored |= {id_: attributes for id_, attributes in rows if has_file_signature(id_, attributes)}
    return stored


def _read_attributes(path: Path, *, decode: bool) -> Attributes | None:
    """Return None for an unreadable file, which is reported when it is described."""
    with suppress(InputError):
        attributes = read_file_attributes(path)
        return validate_attributes(
            attributes | (decode_image(path, _MIN_DECODE_PX).attributes if decode else {})
        )
    return None


def _pair_files_with_rows(
    files: dict[str, Attributes], stored: dict[str, Attributes], changed_ids: set[str]
) -> list[RowMove]:
    """Pair each file with at most one row that has its contents, preferring the row with its own id."""
    moves = {
        id_: RowMove(id_, id_, attributes)
        for id_, attributes in files.items()
        if id_ in stored and _get_content_keys(id_, stored[id_])[0] in _get_content_keys(id_, attributes)
    }
    file_counts = Counter(key for id_, file in files.items() for key in _get_content_keys(id_, file))
    row_counts = Counter(key for id_, row in stored.items() for key in _get_content_keys(id_, row))
    vacated_ids: dict[_ContentKey, list[str]] = defaultdict(list)
    for id_ in sorted(stored.keys() - moves.keys(), reverse=True):
        key = _get_content_keys(id_, stored[id_])[0]
        # Different images may share a name and a signature, so only a hash may match several.
        is_reliable = isinstance(key, str) or file_counts[key] == row_counts[key] == 1
        if file_counts[key] and is_reliable and (id_ in changed_ids or is_image_missing(id_)):
            vacated_ids[key].append(id_)
    # Identical files pair up in the order of their paths, which renaming their parent directory preserves.
    for id_ in sorted(files.keys() - moves.keys()):
        if old_ids := next(filter(None, map(vacated_ids.get, _get_content_keys(id_, files[id_]))), None):
            moves[id_] = RowMove(old_ids.pop(), id_, files[id_])
    return list(moves.values())


def _get_content_keys(id_: str, attributes: Attributes) -> list[_ContentKey]:
    """Return the keys of a file or a row, the most reliable first."""
    signature_key = (os.path.basename(id_), attributes["size_bytes"], attributes["modified_us"])
    return [attributes["content_hash"], signature_key] if "content_hash" in attributes else [signature_key]
