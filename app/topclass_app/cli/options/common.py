"""Provides general-purpose options, and the helpers from which other options are built."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from topclass import limits
from topclass.errors import InputError

if TYPE_CHECKING:
    from topclass.files.id_lists import IdEntry

type Callback = Callable[..., Any]
type Decorator = Callable[[Callback], Callback]

DIRECTORY = click.Path(file_okay=False, path_type=Path)


def combine_decorators(*decorators: Decorator) -> Decorator:
    """Return one decorator that applies `decorators`, so that the help lists their options in this order."""

    def apply_decorators(callback: Callback) -> Callback:
        for decorator in reversed(decorators):
            callback = decorator(callback)
        return callback

    return apply_decorators


def drop_unset_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return `options` without the entries whose value is None."""
    return {name: value for name, value in options.items() if value is not None}


class OutputFile(click.Path):
    """A writable file path with one of `suffixes`, if any. It is validated before the command does work."""

    def __init__(self, *suffixes: str) -> None:
        super().__init__(dir_okay=False, writable=True, readable=False, path_type=Path)
        self._suffixes = suffixes

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = Path(os.fsdecode(super().convert(value, param, ctx)))
        if not path.name:
            self.fail("the file name is empty", param, ctx)
        if self._suffixes and path.suffix.lower() not in self._suffixes:
            self.fail(f"the file name must end in {' or '.join(self._suffixes)}", param, ctx)
        if not path.parent.is_dir():
            self.fail(f"there is no directory {str(path.parent)!r}; create it first", param, ctx)
        if not path.exists() and not os.access(path.parent, os.W_OK):
            self.fail(f"the directory {str(path.parent)!r} is not writable; choose another", param, ctx)
        return path


def parse_json(text: str) -> Any:
    """Return the value that `text` encodes; raise `click.BadParameter` if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"the value is not JSON ({error})") from None


def _read_ids(
    _context: click.Context, _parameter: click.Parameter, file: BinaryIO | None
) -> list[IdEntry] | None:
    if file is None:
        return None
    from topclass.files.id_lists import parse_id_list

    try:
        return parse_id_list(file.read(limits.MAX_ID_LIST_BYTES + 1))
    except InputError as error:
        raise click.BadParameter(str(error)) from None


def make_ids_file_option(*names: str, help: str) -> Decorator:
    """Return an option that takes an id list and passes its entries, or None if it is not given."""
    return click.option(*names, type=click.File("rb"), callback=_read_ids, metavar="FILE", help=help)


location_argument = click.argument("location", metavar="WHERE")
kafka_url_argument = click.argument("url", metavar="kafka://HOST:PORT/NAME")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
images_option = click.option(
    "--images",
    "image_directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="The directory that contains the images, if ids are relative paths.",
)
