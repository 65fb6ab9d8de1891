"""Declares the options that override how descriptor files are parsed."""

import functools
from pathlib import Path
from typing import Any

import click

from topclass_app.cli.options.common import Callback, combine_decorators, drop_unset_options

FILE_FLAGS: dict[str, dict[str, Any]] = {
    "--id-column": {"metavar": "NAME", "help": "The column, array or key of the ids.  [default: id]"},
    "--vector-columns": {
        "metavar": "LIST",
        "help": "Such as a,b,c or 'f*' or f0..f95.  [default: detected]",
    },
    "--attribute-columns": {"metavar": "LIST", "help": "Numeric columns to keep out of the vector."},
    "--ids-file": {
        "metavar": "FILE",
        "type": click.Path(exists=True, dir_okay=False, path_type=Path),
        "help": "One id per line, for a single file that has none.",
    },
    "--array": {"metavar": "NAME", "help": "The matrix in an .npz."},
    "--separator": {"metavar": "CHAR", "help": "Between a table's columns; also tab or space."},
    "--decimal": {"type": click.Choice([".", ","]), "help": "A table's decimal mark."},
    "--header/--no-header": {"default": None, "help": "Whether a table's first line names its columns."},
    "--encoding": {"metavar": "NAME", "help": "Of a text file.  [default: utf-8]"},
    "--zero-based": {"is_flag": True, "default": None, "help": "LIBSVM indices count from 0."},
}


def add_file_options(callback: Callback) -> Callback:
    """Add `FILE_FLAGS` to `callback`, which receives those that are set as `file_options` for `read_rows`."""

    @functools.wraps(callback)
    def call_with_file_options(**parameters: Any) -> Any:
        file_options = {name: parameters.pop(name) for name in map(_get_parameter_name, FILE_FLAGS)}
        return callback(file_options=drop_unset_options(file_options), **parameters)

    options = (click.option(flag, **settings) for flag, settings in FILE_FLAGS.items())
    return combine_decorators(*options)(call_with_file_options)


def validate_ids_file(file_options: dict[str, Any], file_count: int) -> None:
    """Raise `click.UsageError` if --ids-file is set and `file_count` is not 1."""
    if "ids_file" in file_options and file_count != 1:
        raise click.UsageError("--ids-file requires exactly one descriptor file.")


def _get_parameter_name(flag: str) -> str:
    return flag.removeprefix("--").partition("/")[0].replace("-", "_")
