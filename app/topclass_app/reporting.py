"""Defines how services report progress and warnings, independently of any display."""

from pathlib import Path


class Reporter:
    """Receives progress and warnings. This base class discards them."""

    def begin_stage(self, description: str, total: int | None = None) -> None:
        """Start a stage of `total` steps, or of an unknown number if `total` is None."""

    def advance_progress(self, step_count: int) -> None:
        """Record that `step_count` more steps of the current stage are complete."""

    def set_progress(self, completed: int, total: int) -> None:
        """Record that `completed` of the current stage's `total` steps are complete."""

    def report_warning(self, message: str) -> None:
        """Report a problem that does not stop the operation."""

    def report_file_warning(self, path: Path | str, reason: str) -> None:
        """Report `reason`, prefixed with `path` unless it contains the path already."""
        self.report_warning(reason if str(path) in reason else f"{path}: {reason}")
