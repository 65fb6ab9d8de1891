"""Declares the options for a collection's settings: the vectors, the index and the topics."""

from typing import Any

import click

from topclass.errors import InputError
from topclass_app.cli.options.common import combine_decorators, parse_json


def _parse_metric(_context: click.Context, _parameter: click.Parameter, text: str | None) -> Any:
    return parse_json(text) if text and text.lstrip().startswith("{") else text


metric_option = click.option(
    "--metric", metavar="NAME", callback=_parse_metric, help="l2, l1, cosine, cophir, or a distance as JSON."
)
describer_option = click.option(
    "--describer", metavar="NAME", help="The image feature extractor. A collection uses only one."
)
positions_option = click.option(
    "--positions", type=int, metavar="N", help="Index each row under its N nearest references.  [default: 1]"
)
standbys_option = click.option(
    "--standbys",
    type=int,
    metavar="N",
    help="Keep N warm copies of each shard on other workers. Also changes an existing collection.",
)
topic_options = combine_decorators(
    click.option("--shards", type=click.IntRange(1), metavar="N", help="The number of shards.  [default: 4]"),
    click.option(
        "--replication",
        type=click.IntRange(1),
        metavar="N",
        help="Replicas of each topic.  [default: 3, or as many as there are brokers]",
    ),
)
settings_options = combine_decorators(
    click.option(
        "--width", type=click.IntRange(1), metavar="D", help="Values per vector.  [default: as the first row]"
    ),
    describer_option,
    metric_option,
    topic_options,
)


def apply_describer(
    settings: dict[str, Any], describer_name: str, *, is_new_collection: bool
) -> dict[str, Any]:
    """Return `settings` with the describer's name and width and, for a new collection, its default metric.

    Raises:
        InputError: The describer is unknown, or its width differs from `settings["width"]`.
    """
    from topclass.describe import get_describer

    describer = get_describer(describer_name)
    if settings["width"] not in (None, describer.width):
        raise InputError(f"the describer {describer_name} produces {describer.width} values; omit --width")
    metric = settings["metric"] or (describer.metric if is_new_collection else None)
    return settings | {"describer": describer.name, "width": describer.width, "metric": metric}
