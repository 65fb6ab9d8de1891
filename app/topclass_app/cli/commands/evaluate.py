"""Implements `topclass evaluate`, which compares the approximate strategies with the exact ranking."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from topclass import limits
from topclass.errors import InputError
from topclass_app.cli.help import define_command
from topclass_app.cli.options.common import OutputFile, json_option, location_argument, make_ids_file_option
from topclass_app.cli.options.connection import Connector, add_connection_options
from topclass_app.cli.options.model import model_argument, resolve_model
from topclass_app.cli.options.query import (
    STRATEGY_CHOICE,
    collect_query,
    filter_options,
    make_conditions_option,
    s_option,
)
from topclass_app.cli.runtime import run_in_event_loop
from topclass_app.cli.terminal.output import print_json, print_notice, print_table
from topclass_app.cli.terminal.progress import show_progress
from topclass_app.reporting import Reporter

if TYPE_CHECKING:
    from topclass.files.id_lists import IdEntry
    from topclass.query.results import Result
    from topclass_app.collection.protocol import Collection


@define_command(
    "evaluate photos cat.json", "evaluate photos cat.json -k 100 -k 1000 --label animal=cat --plot cat.png"
)
@location_argument
@model_argument
@click.option(
    "-k",
    "k_values",
    type=int,
    multiple=True,
    help="The number of results. Repeatable.  [default: 10, 20, 50, 100, 200]",
)
@click.option(
    "--strategy",
    "strategies",
    type=STRATEGY_CHOICE,
    multiple=True,
    help="Repeatable.  [default: all that apply to the model]",
)
@s_option
@make_conditions_option(
    "--label", "label_filter", help="For precision: the condition that relevant rows match."
)
@make_ids_file_option("--relevant", help="For precision: the relevant ids, one per line.")
@filter_options
@click.option(
    "--plot", "plot_path", type=OutputFile(".png", ".svg", ".pdf"), metavar="FILE", help="Draw the curves."
)
@json_option
@add_connection_options
@collect_query
@run_in_event_loop
async def evaluate_strategies(
    location: str,
    model_name: str,
    class_label: Any,
    k_values: Sequence[int],
    strategies: Sequence[str],
    label_filter: dict[str, Any] | None,
    relevant: list[IdEntry] | None,
    plot_path: Path | None,
    as_json: bool,
    query: dict[str, Any],
    connector: Connector,
) -> None:
    """Measure recall and position error against the exact ranking.

    Recall is the share of the true top k that a strategy finds. Position error is how far its results lie
    from their true ranks, on average, as a share of the collection. Given labels, precision is the share
    of its results that are relevant; --exclude-from keeps the training examples out of that.
    """
    from topclass import evaluation
    from topclass.data.validation import validate_count
    from topclass_app.services.id_matching import match_ids

    if label_filter and relevant is not None:
        raise click.UsageError("Give either --label or --relevant.")
    k_values = sorted({validate_count("k", k, limits.MAX_K) for k in k_values or evaluation.DEFAULT_KS})
    with show_progress("Scoring every row") as reporter:
        async with connector.open_collection(location) as collection:
            model = await resolve_model(collection, model_name, class_label)
            exact_result = await collection.top_k(model, limits.MAX_K, strategy="exact", **query)
            if not exact_result:
                raise InputError(f"{location} has no rows to rank; add some, or loosen --where")
            results = await _run_searches(
                collection, model, exact_result, strategies, k_values, query, reporter
            )
            relevant_ids = None
            if relevant is not None:
                matches = await match_ids(collection, relevant)
                matches.require_any("--relevant")
                relevant_ids = set(matches.ids)
            if label_filter:
                reporter.begin_stage("Reading the labels")
                relevant_ids = await _find_matching_ids(
                    collection, model, label_filter, list(results.values())
                )
    row_count = max(exact_result.work.rows, len(exact_result))
    metrics: dict[str, list[dict[str, Any]]] = {}
    for (strategy, k), result in results.items():
        (row,) = evaluation.evaluate(result, exact_result, row_count, [k], relevant_ids)
        row |= {"ran": result.work.strategy, "rescored": result.work.rescored}
        metrics.setdefault(strategy, []).append(row)
    if plot_path:
        from topclass.plots import plot_evaluation

        plot_evaluation(metrics, plot_path)
    if as_json:
        print_json({"count": row_count, "strategies": metrics})
    else:
        _print_metrics(metrics, with_precision=relevant_ids is not None)


async def _run_searches(
    collection: Collection,
    model: Any,
    exact_result: Result,
    strategies: Sequence[str],
    k_values: Sequence[int],
    query: dict[str, Any],
    reporter: Reporter,
) -> dict[tuple[str, int], Result]:
    """Return the result by (strategy, k). Each k is searched separately, as the budget depends on k."""
    from topclass.query.results import Result

    results = {}
    for strategy in dict.fromkeys(strategies or STRATEGY_CHOICE.choices):
        reporter.begin_stage(f"Searching with {strategy}", len(k_values))
        search_options: dict[str, Any] = query | {"strategy": strategy}
        try:
            for k in k_values:
                if strategy == "exact":
                    results[strategy, k] = Result(
                        exact_result.ids[:k], exact_result.scores[:k], work=exact_result.work
                    )
                else:
                    results[strategy, k] = await collection.top_k(model, k, **search_options)
                reporter.advance_progress(1)
        except InputError as error:
            if strategies or strategy != "neighbours":
                raise
            print_notice(f"Skipping neighbours: {error}")
    return results


async def _find_matching_ids(
    collection: Collection, model: Any, where: dict[str, Any], results: list[Result]
) -> set[str]:
    """Return the ids that match `where`, down to the lowest score that any strategy returned."""
    min_score = min((float(result.scores[-1]) for result in results if result), default=0.0)
    return {id_ async for page in collection.export(model, min_score, where=where) for id_ in page.ids}


def _format_metric(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec)


def _print_metrics(metrics: dict[str, list[dict[str, Any]]], *, with_precision: bool) -> None:
    headers = [
        "strategy",
        "k",
        "recall",
        "position error",
        *(["precision"] if with_precision else []),
        "rescored",
    ]
    lines = [
        [
            strategy if row["ran"] == strategy else f"{strategy} (ran as {row['ran']})",
            row["k"],
            _format_metric(row["recall"], ".3f"),
            (">= " if row["beyond"] else "") + _format_metric(row["position_error"], ".2g"),
            *([_format_metric(row.get("precision"), ".3f")] if with_precision else []),
            f"{row['rescored']:,}",
        ]
        for strategy, rows in metrics.items()
        for row in rows
    ]
    print_table(headers, lines, numeric_columns=range(1, len(headers)))
