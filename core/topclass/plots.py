"""Plots the results of `evaluate`. It requires matplotlib, which the `plots` extra installs."""

import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from topclass.atomic import write_atomically
from topclass.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Curves = Mapping[str, Sequence[Mapping[str, Any]]]
MEASURES = {"recall": "recall", "position_error": "error on position", "precision": "precision"}


def plot_evaluation(rows_by_strategy: Curves, path: str | os.PathLike[str]) -> None:
    """Save a figure with one panel for each measure against k, and one line for each strategy.

    Args:
        rows_by_strategy: The result of `evaluate` for each strategy's name.
        path: The output file. Its suffix, .png, .svg or .pdf, selects the format.

    Raises:
        InputError: There are no rows, matplotlib is missing, or `path` is unsupported or unwritable.
    """
    field_names = {name for rows in rows_by_strategy.values() for row in rows for name in row}
    measures = [name for name in MEASURES if name in field_names]
    if not measures:
        raise InputError("there is nothing to plot; evaluate at least one k")
    figure = create_figure(1, len(measures))
    for axes, measure in zip(figure.axes, measures, strict=True):
        draw_curves(axes, rows_by_strategy, "k", measure)
    figure.axes[0].legend(frameon=False)
    save_figure(figure, path)


def create_figure(row_count: int, column_count: int, **subplot_options: Any) -> Figure:
    """Return a figure with a grid of axes. Raises InputError if matplotlib is missing."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise InputError("plots need matplotlib; install it with: pip install 'topclass[plots]'") from None
    figure = Figure(figsize=(3.4 * column_count, 2.7 * row_count), dpi=100, layout="constrained")
    figure.subplots(row_count, column_count, **subplot_options)
    return figure


def draw_curves(axes: Axes, curves: Curves, x_field: str, measure: str) -> None:
    """Plot `measure` against `x_field` for each curve. Triangles mark values that are lower bounds."""
    for curve_index, (name, rows) in enumerate(curves.items()):
        points = [row for row in rows if row.get(measure) is not None]
        (line,) = axes.plot(
            [row[x_field] for row in points],
            [row[measure] for row in points],
            marker=".",
            linestyle=("-", "--", ":", "-.")[curve_index % 4],  # lines often coincide
            label=name.replace("$", r"\$"),
        )
        if lower_bounds := [row for row in points if measure == "position_error" and row["beyond"]]:
            axes.plot(
                [row[x_field] for row in lower_bounds],
                [row[measure] for row in lower_bounds],
                "^",
                color=line.get_color(),
            )
            axes.set_title("\N{BLACK UP-POINTING TRIANGLE} at least", loc="right", fontsize="small")
    axes.set(xlabel=x_field, ylabel=MEASURES[measure])
    if measure != "position_error":
        axes.set_ylim(0, 1.04)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def save_figure(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write `figure` atomically. Raises InputError if `path` is unsupported or unwritable."""
    file_format = Path(path).suffix.lower().lstrip(".")
    buffer = io.BytesIO()
    if file_format not in ("png", "svg", "pdf"):
        raise InputError(f"cannot infer the plot format of {path}; use the suffix .png, .svg or .pdf")
    figure.savefig(buffer, format=file_format)
    try:
        write_atomically(Path(path), buffer.getvalue())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another path") from None
