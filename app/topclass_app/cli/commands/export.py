"""Implements `topclass export`, which writes the matches of concepts or of a model."""

import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import DIRECTORY, OutputFile, images_option, location_argument
from topclass_app.cli.options.concept import min_precision_option
from topclass_app.cli.options.connection import Connector, add_connection_options
from topclass_app.cli.options.model import class_option, resolve_model
from topclass_app.cli.options.query import (
    after_option,
    collect_query,
    filter_options,
    include_options,
    order_option,
)
from topclass_app.cli.results import warn_of_unknown_attributes
from topclass_app.cli.runtime import EXIT_PARTIAL_SUCCESS, run_in_event_loop, set_exit_code
from topclass_app.cli.terminal.output import escape_controls, format_count, print_line, redirect_to_devnull
from topclass_app.cli.terminal.progress import show_progress
from topclass_app.reporting import Reporter

if TYPE_CHECKING:
    from topclass.query.results import Result
    from topclass_app.collection.protocol import Collection
    from topclass_app.services.image_copies import ImageCopier


_FORMATS_BY_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".parquet": "parquet"}


@define_command(
    "export photos --concept cow --min-precision 0.9 -o cows.csv",
    "export photos --concept cow --concept horse --copy-to sorted/ -o tags.parquet",
    "export photos cat.json -o cats.csv --include-all",
    "export photos cat.json --min-score 0.5 --copy-to cats/ -o cats.jsonl",
)
@location_argument
@click.argument("model_name", metavar="[MODEL]", required=False)
@class_option
@click.option(
    "--concept", "concept_names", multiple=True, metavar="CONCEPT", help="Instead of MODEL. Repeatable."
)
@min_precision_option
@click.option("--collapse-duplicates", is_flag=True, help="Keep one row of each group of near duplicates.")
@click.option("--min-score", default=0.0, show_default=True, help="The lowest score to keep; -inf keeps all.")
@click.option(
    "-o", "--output", "output_path", type=OutputFile(), metavar="FILE", help="Write here, not to stdout."
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["csv", "jsonl", "parquet"]),
    help="[default: as FILE ends, or else csv]",
)
@click.option("--json", "output_format", flag_value="jsonl", help="The same as --format jsonl.")
@click.option(
    "--copy-to",
    "copy_directory",
    type=DIRECTORY,
    metavar="DIR",
    help="Copy the images here; with several concepts, to a directory for each.",
)
@images_option
@filter_options
@include_options
@click.option(
    "--strategy",
    type=click.Choice(["exact", "guided"]),
    help="For a MODEL: guided is faster, and may miss a few rows.  [default: exact]",
)
@click.option(
    "--target-recall",
    type=float,
    metavar="FRACTION",
    help="guided: search until this fraction of the rows is expected.  [default: 0.999]",
)
@order_option
@after_option
@add_connection_options
@collect_query
@run_in_event_loop
async def export_ranking(
    location: str,
    model_name: str | None,
    class_label: Any,
    concept_names: Sequence[str],
    min_precision: float | None,
    collapse_duplicates: bool,
    output_path: Path | None,
    output_format: str | None,
    copy_directory: Path | None,
    image_directory: Path | None,
    query: dict[str, Any],
    connector: Connector,
) -> None:
    """Write out the matches of concepts, or of a model.

    A concept's export has every row labelled positive and none labelled negative. A model's has every row
    above --min-score. In CSV, text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    from topclass_app.services.export import prepare_concept_export, prepare_model_export
    from topclass_app.services.export_encoding import encode_export

    if (model_name is None) == (not concept_names):
        raise click.UsageError("Give either MODEL or --concept.")
    if model_name is not None and min_precision is not None:
        raise click.UsageError("--min-precision needs --concept; for a MODEL, give --min-score.")
    if (
        concept_names
        and click.get_current_context().get_parameter_source("min_score") == ParameterSource.DEFAULT
    ):
        del query["min_score"]
    if output_path == Path("-"):
        output_path = None
    output_format = output_format or _FORMATS_BY_SUFFIX.get(
        output_path.suffix.lower() if output_path else "", "csv"
    )
    if output_format == "parquet" and output_path is None and sys.stdout.isatty():
        raise click.UsageError("Parquet is binary; give -o FILE.")
    with show_progress("Exporting", enabled=bool(output_path) or not sys.stdout.isatty()) as reporter:
        async with connector.open_collection(location) as collection:
            if where := query.get("where"):
                warn_of_unknown_attributes((await collection.summarize_filter(where)).unknown_attributes)
            if model_name is None:
                export = await prepare_concept_export(
                    collection, concept_names, min_precision, query, collapse_duplicates
                )
            else:
                model = await resolve_model(collection, model_name, class_label)
                export = await prepare_model_export(collection, model, query, collapse_duplicates)
            processor = _PageProcessor(collection, copy_directory, image_directory, reporter)
            pages = processor.process_pages(export.iter_pages())
            with _open_output(output_path, ignore_broken_pipe=bool(copy_directory)) as write_chunk:
                async for chunk in encode_export(pages, output_format, export.include, export.page_fields):
                    write_chunk(chunk)
    if processor.skipped_count:
        set_exit_code(EXIT_PARTIAL_SUCCESS)
    if output_path and output_path.is_file():
        summary = f"Wrote {format_count(processor.row_count, 'row')} to {output_path}"
        if copy_directory:
            copied_count = processor.row_count - processor.skipped_count
            summary += f" and copied {format_count(copied_count, 'image')} to {copy_directory}"
        print_line(f"{summary}.")


class _PageProcessor:
    """Counts the exported rows and, if `copy_directory` is set, copies their images there."""

    def __init__(
        self,
        collection: Collection,
        copy_directory: Path | None,
        image_directory: Path | None,
        reporter: Reporter,
    ) -> None:
        self._copy_directory = copy_directory
        self._copiers: dict[Path, ImageCopier] = {}
        if copy_directory:
            copy_directory.mkdir(parents=True, exist_ok=True)
        self._collection = collection
        self._image_directory = image_directory
        self._reporter = reporter
        self.row_count = 0
        self.skipped_count = 0

    async def process_pages(self, pages: AsyncIterator[Result]) -> AsyncIterator[Result]:
        import asyncio

        from topclass_app.services.concept_tags import TaggedPage
        from topclass_app.services.image_paths import find_image_files

        async for page in pages:
            self.row_count += len(page)
            if self._copy_directory is None:
                self._reporter.advance_progress(len(page))
            else:
                image_files = await find_image_files(self._collection, page.ids, self._image_directory)
                for index, id_ in enumerate(page.ids):
                    if (image := image_files.get(id_)) and image.is_readable():
                        for tag in page.tags[index] if isinstance(page, TaggedPage) else [""]:
                            copier = self._get_copier(self._copy_directory / tag)
                            await asyncio.to_thread(copier.copy_image, image)
                    else:
                        self.skipped_count += 1
                        self._reporter.report_warning(
                            f"{id_}: not copied, since it names no image that can be read, "
                            "unchanged since it was added or inside --images DIR"
                        )
                    self._reporter.advance_progress(1)
            yield page

    def _get_copier(self, directory: Path) -> ImageCopier:
        from topclass_app.services.image_copies import ImageCopier

        if directory not in self._copiers:
            self._copiers[directory] = ImageCopier(directory)
        return self._copiers[directory]


@contextmanager
def _open_output(path: Path | None, *, ignore_broken_pipe: bool) -> Iterator[Callable[[bytes], object]]:
    """Yield a function that writes bytes to `path`, which is replaced atomically, or to stdout for None."""
    from topclass.atomic import replace_atomically

    def write_to_stdout(chunk: bytes) -> None:
        try:
            if sys.stdout.isatty():
                click.echo(
                    "\n".join(map(escape_controls, chunk.decode().replace("\r\n", "\n").split("\n"))),
                    nl=False,
                )
            else:
                click.echo(chunk, nl=False)
        except BrokenPipeError:
            if not ignore_broken_pipe:
                raise
            redirect_to_devnull(sys.stdout)

    if path is None:
        yield write_to_stdout
        return
    with replace_atomically(path) as file:
        yield file.write
