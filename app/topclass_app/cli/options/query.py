"""Declares the search options and converts them to the keyword arguments of `top_k`."""

import functools
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from topclass_app.cli.options.common import (
    Callback,
    Decorator,
    combine_decorators,
    drop_unset_options,
    make_ids_file_option,
    parse_json,
)

STRATEGY_CHOICE = click.Choice(["guided", "neighbours", "exact"])
_CONDITION_PATTERN = re.compile(r"([^<>=!]+)(>=|<=|!=|==?|>|<)(.*)", re.DOTALL)
_MISSING_PATTERN = re.compile(r"([^<>=!]+) is (not )?missing")
_NUMBER_PATTERN = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][+-]?\d{1,2})?", re.ASCII)
_RANGE_OPERATORS = {">": "gt", ">=": "gte", "<": "lt", "<=": "lte"}
_PASS_THROUGH_OPTIONS = (
    "k",
    "strategy",
    "s",
    "ks",
    "mpd",
    "amp",
    "target_recall",
    "where",
    "min_score",
    "order",
    "after",
)


def parse_conditions(conditions: Sequence[str]) -> dict[str, Any] | None:
    """Convert command-line conditions to a `where` filter.

    Args:
        conditions: Each is like `site=a`, `site!=a`, `year>=2000` or `site is missing`, or is a JSON
            object. Several equalities on one attribute match any of their values.

    Returns:
        The filter, or None if there are no conditions.

    Raises:
        click.BadParameter: A condition is malformed, or repeats a range operator with another value.
    """
    where: dict[str, Any] = {}
    for condition in conditions:
        if condition.lstrip().startswith("{"):
            for name, predicate in parse_json(condition).items():
                operands = predicate if isinstance(predicate, dict) and predicate else {"in": predicate}
                for operator, value in operands.items():
                    _add_condition(where, name, operator, value)
        elif match := _CONDITION_PATTERN.fullmatch(condition):
            name, operator, text = (group.strip() for group in match.groups())
            value = parse_scalar(text)
            if operator in _RANGE_OPERATORS:
                _add_condition(where, name, _RANGE_OPERATORS[operator], value)
            else:
                # A shell does not distinguish the number 7 from the string "7", so both match.
                values = [text] if value is text else [value, text]
                _add_condition(where, name, "ne" if operator == "!=" else "in", values)
        elif match := _MISSING_PATTERN.fullmatch(condition.strip()):
            _add_condition(where, match[1].strip(), "missing", not match[2])
        else:
            raise click.BadParameter(
                f"{condition!r} is not a condition; write site=a, site!=a, 'year>=2000', 'site is missing' "
                "or a JSON object"
            )
    return where or None


def parse_scalar(text: str) -> Any:
    """Return the number or boolean that `text` spells, or else `text` itself."""
    return parse_json(text) if _NUMBER_PATTERN.fullmatch(text) or text in ("true", "false") else text


def _add_condition(where: dict[str, Any], name: str, operator: str, value: Any) -> None:
    operands = where.setdefault(name, {})
    if operator in ("in", "ne"):
        operands.setdefault(operator, []).extend(value if isinstance(value, list) else [value])
    elif operands.setdefault(operator, value) != value:
        raise click.BadParameter(
            f"{name!r} has two bounds with the operator {operator!r}; keep the tighter one"
        )


def make_conditions_option(*names: str, help: str) -> Decorator:
    """Return a repeatable option that passes its conditions as a `where` filter."""
    return click.option(
        *names,
        multiple=True,
        metavar="CONDITION",
        callback=lambda _context, _parameter, conditions: parse_conditions(conditions),
        help=help,
    )


def make_k_option(default: int) -> Decorator:
    """Return the -k option with this default."""
    return click.option("-k", default=default, show_default=True, help="The number of results, up to 10,000.")


s_option = click.option("-s", type=int, help="neighbours: candidates per support vector.  [default: 100]")
footrule_options = combine_decorators(
    click.option("--ks", type=int, help="neighbours, with positions: references per support vector."),
    click.option("--mpd", type=int, help="neighbours, with positions: the maximum position difference."),
    click.option("--amp", type=int, help="neighbours, with positions: rerank this many times -s rows."),
)
strategy_option = click.option("--strategy", type=STRATEGY_CHOICE, help="How to search.  [default: guided]")
target_recall_option = click.option(
    "--target-recall",
    type=float,
    metavar="FRACTION",
    help="guided: search until this fraction of the true results is expected.  [default: 0.99]",
)
order_option = click.option(
    "--order",
    type=click.Choice(["best", "uncertain"]),
    help="Highest score first, or nearest the decision boundary first.  [default: best]",
)
after_option = click.option(
    "--after",
    type=(float, str),
    metavar="SCORE ID",
    help="Continue after the last result of an earlier page.",
)
allow_partial_option = click.option(
    "--allow-partial", is_flag=True, help="Accept a result that lacks some shards; it is marked as partial."
)
where_option = make_conditions_option(
    "--where",
    help="Only rows with site=a, site!=a, 'year>=2000', 'site is missing' or a JSON object. Repeatable.",
)
filter_options = combine_decorators(
    where_option,
    click.option("--exclude", multiple=True, metavar="ID", help="Exclude this id. Repeatable."),
    make_ids_file_option("--exclude-from", help="Exclude the ids in this list or export; - is stdin."),
)
include_options = combine_decorators(
    click.option("--include", multiple=True, metavar="NAME", help="Show this attribute. Repeatable."),
    click.option("--include-all", is_flag=True, help="Show every attribute."),
)


def collect_query(callback: Callback) -> Callback:
    """Pass the search options that `callback` declares to it as one validated dict, `query`.

    The command must declare `location_argument`, `filter_options` and `add_connection_options`.
    """

    @functools.wraps(callback)
    def call_with_query(**parameters: Any) -> Any:
        from topclass.query.options import Query
        from topclass_app.collection.factory import is_kafka_url

        query = {name: parameters.pop(name, None) for name in _PASS_THROUGH_OPTIONS}
        if query["min_score"] == -math.inf:
            query["min_score"] = None
        query["exclude"] = expand_relative_paths(list(parameters.pop("exclude"))) or None
        attribute_names = parameters.pop("include", ())
        query["include"] = parameters.pop("include_all", False) or list(attribute_names) or None
        Query.parse(query)
        if parameters.pop("allow_partial", False) and is_kafka_url(parameters["location"]):
            query["allow_partial"] = True
        query = drop_unset_options(query)
        if entries := parameters.pop("exclude_from"):
            from topclass_app.cli.options.exclusions import ExcludingConnector

            parameters["connector"] = ExcludingConnector(
                **vars(parameters["connector"]), entries=entries, query=query
            )
        return callback(query=query, **parameters)

    return call_with_query


def expand_relative_paths(names: list[str]) -> list[str]:
    """Return `names`, followed by the image id of each name that is the relative path of a file."""
    if not (paths := [name for name in names if not os.path.isabs(name) and os.path.isfile(name)]):
        return names
    from topclass.describe import image_id

    return names + [image_id(Path(path)) for path in paths]
