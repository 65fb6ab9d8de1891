"""Formats help pages: general options, then specialised options under their own headings, then examples."""

from collections.abc import Callable
from typing import Any

import click

from topclass_app.cli.options.files import FILE_FLAGS

_VARIADIC_FLAGS = ("--positive", "--negative", "--remove")
_DEFAULT_HEADING = "Options"
_FLAG_PREFIXES_BY_HEADING = {
    "Reading descriptor files": tuple(flag.partition("/")[0] for flag in FILE_FLAGS),
    "Kafka": ("--shards", "--replication", "--no-wait", "--allow-partial", "--timeout", "--sasl", "--tls"),
}


class Command(click.Command):
    """A command whose help groups its options under headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {
            heading: [] for heading in (_DEFAULT_HEADING, *_FLAG_PREFIXES_BY_HEADING)
        }
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                sections[_get_heading(parameter.opts[0])].append(record)
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


class ExampleCommand(Command):
    """Lets one --positive, --negative or --remove take several sources, such as those of a shell glob."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        expanded: list[str] = []
        for argument in args:
            if len(expanded) > 1 and expanded[-2] in _VARIADIC_FLAGS and not argument.startswith("-"):
                expanded.append(expanded[-2])
            expanded.append(argument)
        return super().parse_args(ctx, expanded)


def _get_heading(flag: str) -> str:
    matches = (
        heading for heading, prefixes in _FLAG_PREFIXES_BY_HEADING.items() if flag.startswith(prefixes)
    )
    return next(matches, _DEFAULT_HEADING)


def format_examples(*examples: str) -> str:
    """Return an epilog that lists `examples`, marked so that click does not rewrap it."""
    return "\b\nExamples:\n" + "\n".join(f"  topclass {example}" for example in examples)


def define_command(*examples: str, cls: type[Command] = Command) -> Callable[[Callable[..., Any]], Command]:
    """Return a decorator that turns a function into a command.

    Args:
        *examples: Command lines for the help, without `topclass`. Their first word is the command's name.
        cls: The command class.
    """
    return click.command(examples[0].split()[0], cls=cls, epilog=format_examples(*examples))
