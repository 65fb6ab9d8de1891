"""Prints results to stdout and notices to stderr.

Ids, attributes and file names are untrusted, so their control characters are always escaped.
"""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import click

# C0 and C1 controls, line separators, bidirectional overrides, and surrogates from undecodable file names.
_CONTROL_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Return `text` on one line, with each control character replaced by an escape such as \\x1b."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def print_line(text: str = "") -> None:
    """Print `text` to stdout as one line."""
    click.echo(escape_controls(text))


def print_json(payload: Any) -> None:
    """Print `payload` to stdout as one line of JSON."""
    click.echo(json.dumps(payload))


def print_outcome(as_json: bool, payload: dict[str, Any], summary: str) -> None:
    """Print `payload` if `as_json` is set, and `summary` otherwise."""
    if as_json:
        print_json(payload)
    else:
        print_line(summary)


def print_notice(message: str) -> None:
    """Print a warning or status `message` to stderr, ignoring a closed pipe."""
    try:
        print(escape_controls(message), file=sys.stderr, flush=True)
    except BrokenPipeError:
        redirect_to_devnull(sys.stderr)


def redirect_to_devnull(stream: TextIO) -> None:
    """Discard further output to an unwritable `stream`, so that the flush at exit does not fail."""
    with open(os.devnull, "w") as devnull:
        os.dup2(devnull.fileno(), stream.fileno())


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun` in the singular or plural, as in "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_cell(value: Any) -> str:
    """Return "-" for None, the escaped text for a string, and JSON for any other `value`."""
    if value is None:
        return "-"
    return escape_controls(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def print_tsv(rows: Iterable[Iterable[Any]]) -> None:
    """Print `rows` as tab-separated lines."""
    click.echo("".join("\t".join(map(format_cell, row)) + "\n" for row in rows), nl=False)


def print_table(
    headers: Sequence[str], rows: Iterable[Iterable[Any]], *, numeric_columns: Iterable[int] = ()
) -> None:
    """Print `rows` in aligned columns, right-aligning those whose indices are in `numeric_columns`."""
    lines = [list(map(format_cell, row)) for row in (headers, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    right_aligned = set(numeric_columns)
    for line_index, line in enumerate(lines):
        cells = (
            text.rjust(widths[column]) if column in right_aligned else text.ljust(widths[column])
            for column, text in enumerate(line)
        )
        click.secho("  ".join(cells).rstrip(), bold=line_index == 0 or None)
