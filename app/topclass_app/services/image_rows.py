"""Converts image files to rows, by looking up stored rows or by describing the images."""

from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing
from pathlib import Path

from topclass.data.rows import Rows
from topclass.data.validation import validate_id
from topclass.describe import describe_files, get_image_path, is_file_unchanged
from topclass.errors import InputError
from topclass_app.background import prefetch_items
from topclass_app.collection.protocol import Collection
from topclass_app.reporting import Reporter


def is_valid_id(text: str) -> bool:
    """Return whether `text` can be the id of a row."""
    try:
        validate_id(text)
    except InputError:
        return False
    return True


async def find_stored_rows(collection: Collection, paths: Iterable[str]) -> Rows:
    """Return the rows whose ids are `paths`. Invalid ids are skipped; `describe_images` reports them."""
    return await collection.find([path for path in paths if is_valid_id(path)])


def select_unchanged_rows(rows: Rows) -> Rows:
    """Return the rows whose image files still match their stored file signatures."""
    return rows.select_rows(
        [
            index
            for index, id_ in enumerate(rows.ids)
            if is_file_unchanged(get_image_path(id_) or id_, rows.attributes[index])
        ]
    )


async def describe_images(
    paths: Sequence[Path], describer: str, reporter: Reporter, on_error: Callable[[Path, str], None]
) -> AsyncGenerator[Rows]:
    """Yield the rows of image files in batches.

    Args:
        paths: The image files.
        describer: The name of the describer.
        reporter: Receives progress, in files.
        on_error: Called with the path and the reason for each file that cannot be described.
    """
    reporter.begin_stage("Describing images", len(paths))
    async with aclosing(prefetch_items(describe_files(paths, describer))) as batches:
        async for rows, failures in batches:
            for failure in failures:
                on_error(failure.path, failure.reason)
            yield rows
            reporter.advance_progress(len(rows) + len(failures))
