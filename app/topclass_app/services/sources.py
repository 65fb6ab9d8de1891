"""Converts sources to rows. A source is a descriptor file, an image, a directory of images or an id."""

import os
from collections.abc import Sequence
from contextlib import aclosing
from functools import cache
from pathlib import Path
from typing import Any

from topclass import limits
from topclass.data.rows import Rows
from topclass.data.validation import validate_ids
from topclass.describe import DEFAULT, IMAGE_SUFFIXES, find_images, image_id
from topclass.errors import InputError, LimitError, NotFoundError
from topclass.files import read_rows
from topclass.files.datasets import is_dataset
from topclass.files.pipes import STANDARD_INPUT
from topclass_app.background import prefetch_items
from topclass_app.collection.protocol import Collection
from topclass_app.reporting import Reporter
from topclass_app.services.image_rows import (
    describe_images,
    find_stored_rows,
    is_valid_id,
    select_unchanged_rows,
)


def is_descriptor_file(path: str | Path) -> bool:
    """Return whether `path` is a file that is not an image, a directory of shards, or standard input."""
    if Path(path) == STANDARD_INPUT:
        return True
    image_suffixes = {*IMAGE_SUFFIXES, ".tar"}
    if os.path.isdir(path):
        return is_dataset(Path(path), image_suffixes)
    return os.path.exists(path) and Path(path).suffix.lower() not in image_suffixes


async def resolve_ids(collection: Collection, names: Sequence[str]) -> dict[str, str]:
    """Map each of `names`, an id or the relative path of an image, to its id in `collection`.

    Returns:
        The ids by name, without the names that match no row.

    Raises:
        InputError: A name is not a valid id.
    """
    ids_by_name: dict[str, str] = {}
    for start in range(0, len(names), limits.MAX_K):
        batch = validate_ids(names[start : start + limits.MAX_K])
        ids_by_name |= {id_: id_ for id_ in (await collection.find(batch)).ids}
        if relative_paths := [name for name in batch if name not in ids_by_name and not os.path.isabs(name)]:
            names_by_id = {id_: name for name in relative_paths if is_valid_id(id_ := image_id(name))}
            ids_by_name |= {names_by_id[id_]: id_ for id_ in (await collection.find(list(names_by_id))).ids}
    return ids_by_name


class ExampleReader:
    """Reads sources as rows that are comparable with those of a collection.

    Args:
        collection: The collection in which ids and indexed images are looked up, if any.
        describer: The describer for other images. Without a collection, None selects the default one.
        reporter: Receives progress, and a warning for each image counted in `skipped_count`.
        max_examples: The limit on the rows of one descriptor file, and on the images of one call.
        vector_columns: The collection's vector columns. Without them, the first file that has any sets them.
        **file_options: Options for `read_rows`.
    """

    def __init__(
        self,
        collection: Collection | None,
        describer: str | None,
        reporter: Reporter,
        max_examples: int = limits.MAX_EXAMPLES,
        vector_columns: Sequence[str] | None = None,
        **file_options: Any,
    ) -> None:
        self._collection = collection
        self._reporter = reporter
        self._file_options = {"on_notice": cache(reporter.report_warning), **file_options}
        self.vector_columns = vector_columns
        self._max_examples = max_examples
        self.describer = describer
        self.skipped_count = 0

    async def read_sources(self, sources: Sequence[str]) -> Rows:
        """Return the rows of `sources`. A name that is both an id and a file is read as the id.

        Raises:
            NotFoundError: A source is neither a path nor an id.
            LimitError: There are more than `max_examples` examples.
            InputError: A source cannot be converted, or the vector widths differ.
        """
        sources = list(dict.fromkeys(sources))
        batches = []
        ids_by_name = {}
        if self._collection is not None:
            names = [name for name in sources if is_valid_id(name) and not os.path.isdir(name)]
            ids_by_name = await resolve_ids(self._collection, names)
            batches.append(await self._collection.find(ids_by_name.values()))
        paths = [name for name in sources if name not in ids_by_name]
        if missing_paths := [path for path in paths if not os.path.exists(path)]:
            remedy = "to give ids, name their collection with --from"
            if self._collection is not None:
                remedy = "nor is it an id in the collection, so check the spelling"
            raise NotFoundError(f"there is no file or directory {missing_paths[0]!r:.200}; {remedy}")
        batches += [
            await self._read_descriptor_file(Path(path)) for path in paths if is_descriptor_file(path)
        ]
        if image_sources := [path for path in paths if not is_descriptor_file(path)]:
            batches.append(await self._read_images(image_sources))
        return _concatenate_rows(batches)

    async def _read_descriptor_file(self, path: Path) -> Rows:
        batches = []
        row_count = 0
        file_rows = read_rows(path, expected_columns=self.vector_columns, **self._file_options)
        async with aclosing(prefetch_items(file_rows)) as reader:
            async for rows in reader:
                self.vector_columns = self.vector_columns or rows.vector_columns
                batches.append(rows)
                row_count += len(rows)
                self._validate_example_count(row_count, path)
        return _concatenate_rows(batches)

    def _validate_example_count(self, example_count: int, source: str | Path) -> None:
        if example_count > self._max_examples:
            raise LimitError(f"{source} has too many examples; give at most {self._max_examples:,}")

    async def _read_images(self, sources: Sequence[str]) -> Rows:
        paths_by_id: dict[str, Path] = {}
        for source in sources:
            if not (source_paths := {image_id(path): path for path in find_images(Path(source))}):
                raise InputError(
                    f"{source} contains no images; give a directory of images, or a descriptor file"
                )
            paths_by_id |= source_paths
            self._validate_example_count(len(paths_by_id), source)
        batches = []
        if self._collection is None:
            self.describer = self.describer or DEFAULT
        else:
            stored_rows = await find_stored_rows(self._collection, paths_by_id)
            # Without a describer, even an outdated row is the only descriptor available for its image.
            reusable_rows = select_unchanged_rows(stored_rows) if self.describer else stored_rows
            batches.append(reusable_rows)
            for id_ in reusable_rows.ids:
                del paths_by_id[id_]
        if not paths_by_id:
            return _concatenate_rows(batches)
        if self.describer is None:
            raise InputError(
                f"the collection has no describer, so {min(paths_by_id)} cannot be described as its rows "
                "were; give ids or descriptor files"
            )
        new_batches = describe_images(
            list(paths_by_id.values()), self.describer, self._reporter, self._skip_image
        )
        return _concatenate_rows(batches + [rows async for rows in new_batches])

    def _skip_image(self, path: Path, reason: str) -> None:
        self._reporter.report_file_warning(path, reason)
        self.skipped_count += 1


def _concatenate_rows(batches: Sequence[Rows]) -> Rows:
    batches = [rows for rows in batches if rows]
    if len(widths := {rows.vectors.shape[1] for rows in batches}) > 1:
        raise InputError(f"the examples have different widths, {sorted(widths)}; use one describer for all")
    return Rows.concatenate(batches) if batches else Rows.create_empty(None)
