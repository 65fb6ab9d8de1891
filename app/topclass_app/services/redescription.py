"""Copies a collection of images while describing each image again, with another describer.

It needs no checkpoint to resume: a row that the target already has, with the same attributes, is skipped.
"""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from topclass.data.rows import Rows
from topclass.describe import Describer
from topclass.describe.threads import map_in_batches
from topclass.errors import InputError
from topclass_app.background import prefetch_items
from topclass_app.collection.protocol import Collection, add_rows
from topclass_app.reporting import Reporter
from topclass_app.services.image_paths import find_image_file
from topclass_app.services.paging import iter_row_pages
from topclass_app.services.uploads import copy_uploads, get_upload_directory

_NO_IMAGE = (
    "its image is missing or has changed; run topclass add or topclass relocate on the source, or give "
    "--images DIR, and copy again"
)


@dataclass
class RedescriptionStats:
    """Counts rows by outcome. The field names are JSON output of `topclass copy --describer`."""

    copied: int = 0
    copied_earlier: int = 0
    concepts: int = 0
    problems: list[dict[str, str]] = field(default_factory=list)


async def redescribe_collection(
    source: Collection,
    target: Collection,
    describer: Describer,
    image_directory: Path | None,
    reporter: Reporter,
) -> RedescriptionStats:
    """Copy the rows of `source`, with new vectors, and its concepts. A row without an image is reported.

    Args:
        source: The collection to read.
        target: The collection to write.
        describer: The describer of `target`.
        image_directory: The directory against which ids are resolved, if any.
        reporter: Receives progress, in rows, and warnings.

    Raises:
        InputError: The describer's weights are unavailable.
    """
    stats = RedescriptionStats()
    upload_directory = get_upload_directory(source)

    def describe_row(row: Rows) -> Rows | dict[str, str]:
        try:
            if not (
                image := find_image_file(row.ids[0], row.attributes[0], image_directory, upload_directory)
            ):
                raise InputError(_NO_IMAGE)
            decoded = image.decode(describer.min_side_px)
        except InputError as error:
            return {"path": row.ids[0], "reason": str(error)}
        return Rows(row.ids, describer.describe_image(decoded)[np.newaxis], row.attributes)

    await asyncio.to_thread(describer.load)
    reporter.begin_stage("Describing images", (await source.status())["count"])
    async with aclosing(iter_row_pages(source)) as pages:
        async for page in pages:
            await asyncio.to_thread(copy_uploads, page.ids, source, target)
            pending_rows = await _split_uncopied_rows(page, target)
            stats.copied_earlier += len(page) - len(pending_rows)
            reporter.advance_progress(len(page) - len(pending_rows))
            results = map_in_batches(describe_row, pending_rows, describer.batch_size)
            async with aclosing(prefetch_items(results)) as batches:
                async for batch in batches:
                    await _store_batch(batch, target, stats, reporter)
    stats.concepts = await source.concepts.copy_concepts(target.concepts)
    if model_names := await source.models():
        reporter.report_warning(
            f"Not copied, since they score the old descriptors: the models {', '.join(model_names):.400}"
        )
    return stats


async def _split_uncopied_rows(rows: Rows, target: Collection) -> list[Rows]:
    """Return, one by one, the `rows` that `target` lacks or holds with other attributes."""
    copied = await target.find(rows.ids)
    copied_attributes = dict(zip(copied.ids, copied.attributes, strict=True))
    return [
        rows.select_rows([index])
        for index, id_ in enumerate(rows.ids)
        if copied_attributes.get(id_) != rows.attributes[index]
    ]


async def _store_batch(
    batch: tuple[Rows | dict[str, str], ...],
    target: Collection,
    stats: RedescriptionStats,
    reporter: Reporter,
) -> None:
    if rows := [item for item in batch if isinstance(item, Rows)]:
        await add_rows(target, Rows.concatenate(rows))
        stats.copied += len(rows)
    for problem in batch:
        if isinstance(problem, dict):
            stats.problems.append(problem)
            reporter.report_file_warning(problem["path"], problem["reason"])
    reporter.advance_progress(len(batch))
