"""Implements `topclass demo`, which indexes, trains on and ranks images that need no download."""

import shlex
import signal
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import DIRECTORY
from topclass_app.cli.results import write_contact_sheet
from topclass_app.cli.runtime import handle_signals, run_in_event_loop
from topclass_app.cli.terminal.output import print_line, print_notice
from topclass_app.cli.terminal.progress import show_progress

if TYPE_CHECKING:
    from topclass.data.rows import Rows


_POSITIVE_COUNT = 20
_NEGATIVE_COUNT = 200
_RESULT_COUNT = 50


@define_command("demo", "demo --kafka --digit 8")
@click.option("--kafka", is_flag=True, help="Ingest a crawler's topic, with a temporary broker and worker.")
@click.option(
    "--digit", type=click.IntRange(0, 9), default=3, show_default=True, help="The digit to search for."
)
@click.option(
    "-o",
    "--output",
    "output_directory",
    type=DIRECTORY,
    default="topclass-demo",
    show_default=True,
    metavar="DIR",
    help="The output directory.",
)
def run_demo(kafka: bool, digit: int, output_directory: Path) -> None:
    """Try it on handwritten digits.

    Indexes the 1,797 images that come with scikit-learn, trains a classifier on a few, ranks the rest and
    draws the best on a contact sheet.
    """
    output_directory.mkdir(parents=True, exist_ok=True)
    if not kafka:
        _run_workflow(str(output_directory / "index"), None, digit, output_directory)
        index = shlex.quote(str(output_directory / "index"))
        model = shlex.quote(str(output_directory / "model.json"))
        images = shlex.quote(str(output_directory / "images"))
        print_line()
        print_line("Next, try:")
        print_line(f"  topclass top {index} {model} -k 10 --order uncertain --include digit")
        print_line(f"  topclass serve {index} --images {images}")
        return
    from topclass_streams import LocalBroker

    # Closing the context stops the broker on every exit path, including SIGTERM and a second Ctrl-C.
    context = click.get_current_context()
    context.with_resource(handle_signals(signal.default_int_handler))
    temporary_directory = Path(context.with_resource(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
    broker = LocalBroker(temporary_directory / "kafka", on_message=print_notice)
    context.call_on_close(lambda: broker.stop(kill=True))
    print_line("Starting Kafka and a worker.")
    broker.start()
    _run_workflow(f"kafka://{broker.address}/digits", temporary_directory / "worker", digit, output_directory)


@run_in_event_loop
async def _run_workflow(
    location: str, worker_directory: Path | None, digit: int, output_directory: Path
) -> None:
    from topclass_app.collection.factory import open_collection
    from topclass_app.services.training import train_for_collection

    messages: list[str] = []
    with show_progress("Working (a first run compiles code)"):
        rows = _write_digit_images(output_directory / "images")
        digits = [attributes["digit"] for attributes in rows.attributes]
        positives = _sample_evenly(
            [index for index, label in enumerate(digits) if label == digit], _POSITIVE_COUNT
        )
        negatives = _sample_evenly(
            [index for index, label in enumerate(digits) if label != digit], _NEGATIVE_COUNT
        )
        async with AsyncExitStack() as stack:
            collection = await stack.enter_async_context(open_collection(location, create=True))
            model = await train_for_collection(
                collection, rows.vectors[positives], rows.vectors[negatives], sampled=[]
            )
            if worker_directory is None:
                await collection.add(rows.ids, rows.vectors, rows.attributes)
                await collection.settle()
            else:
                from topclass_app.services.demo_crawl import ingest_crawl
                from topclass_streams import running_worker

                await stack.enter_async_context(running_worker(location, worker_directory))
                await ingest_crawl(location, rows, model, messages.append)
            row_count = (await collection.status())["count"]
            training_ids = [rows.ids[index] for index in positives + negatives]
            result = await collection.top_k(model, _RESULT_COUNT, exclude=training_ids, include=True)
            title = f"The best matches for the digit {digit}"
            await write_contact_sheet(
                collection, result, title, output_directory / "top.png", output_directory / "images"
            )
    model.save(output_directory / "model.json")
    correct_count = sum(attributes.get("digit") == digit for attributes in result.attributes or ())
    for message in messages:
        print_line(message)
    print_line(f"Indexed {row_count:,} handwritten digits in {location}.")
    print_line(f"Trained on {len(positives)} images of the digit {digit} and {len(negatives)} others.")
    print_line(f"Ranked the rest: {correct_count} of the top {len(result)} show that digit.")
    print_line(f"Contact sheet: {output_directory / 'top.png'}")


def _sample_evenly(indices: list[int], count: int) -> list[int]:
    return indices[:: len(indices) // count][:count]


def _write_digit_images(output_directory: Path) -> Rows:
    """Write Alpaydin and Kaynak's digits as PNG files, and return rows with the 64 pixels as vectors."""
    import numpy as np
    from PIL import Image
    from sklearn.datasets import load_digits

    from topclass.data.validation import validate_rows

    digits = load_digits()
    ids = [f"{number:04}.png" for number in range(len(digits.images))]
    output_directory.mkdir(exist_ok=True)
    for id_, pixels in zip(ids, digits.images, strict=True):
        Image.fromarray((255 - np.pad(pixels, 1) * 255 / 16).astype(np.uint8)).save(output_directory / id_)
    return validate_rows(ids, digits.data / 16, [{"digit": digit} for digit in digits.target])
