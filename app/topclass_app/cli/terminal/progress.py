"""Shows a progress bar on stderr, only on a terminal and only after a short delay."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from topclass_app.cli.terminal.output import escape_controls, print_notice
from topclass_app.reporting import Reporter

if TYPE_CHECKING:
    from rich.progress import Progress

_DISPLAY_DELAY_S = 0.4


class _WarningReporter(Reporter):
    def report_warning(self, message: str) -> None:
        print_notice(message)


class _ProgressBarReporter(_WarningReporter):
    def __init__(self, display: Progress) -> None:
        self._display = display
        self._completed = 0
        self._total: int | None = None

    def begin_stage(self, description: str, total: int | None = None) -> None:
        for task_id in self._display.task_ids:
            self._display.remove_task(task_id)
        self._completed = 0
        self._total = total
        self._task_id = self._display.add_task(escape_controls(description), total=total, count="")

    def advance_progress(self, step_count: int) -> None:
        self.set_progress(self._completed + step_count, self._total)

    def set_progress(self, completed: int, total: int | None) -> None:
        self._completed = completed
        self._total = total
        count_text = f"{completed:,}" if total is None else f"{completed:,} of {total:,}"
        self._display.update(self._task_id, completed=completed, total=total)
        (task,) = self._display.tasks
        if task.speed:
            count_text += f", {task.speed:,.1f}/s"
        if task.time_remaining:
            count_text += f", {timedelta(seconds=task.time_remaining)} left"
        self._display.update(self._task_id, count=count_text)


@contextmanager
def show_progress(description: str, *, enabled: bool = True) -> Iterator[Reporter]:
    """Yield a reporter that prints warnings and, if `enabled`, draws a bar that starts with `description`."""
    if not (enabled and sys.stderr.isatty()):
        yield _WarningReporter()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    display = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[count]}"),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    reporter = _ProgressBarReporter(display)
    reporter.begin_stage(description)
    timer = threading.Timer(_DISPLAY_DELAY_S, display.start)
    timer.start()
    try:
        yield reporter
    finally:
        timer.cancel()
        timer.join()
        if display.live.is_started:
            display.stop()
