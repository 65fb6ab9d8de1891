"""The sequence of queries that makes up an export."""

from collections.abc import Mapping
from typing import Any

from topclass import limits
from topclass.query.options import Query
from topclass.query.results import Result

GUIDED_EXPORT_RECALL = 0.999


class ExportPager:
    """Holds the options of an export's next page.

    Args:
        options: Query options. The strategy is `exact` unless they ask for `guided`.
        min_score: The lowest score to export, or None.

    Attributes:
        next_options: The options of the next page, or None after the last.

    Raises:
        InputError: An option is invalid.
    """

    def __init__(self, options: Mapping[str, Any], min_score: float | None) -> None:
        query = Query.parse({**options, "k": limits.MAX_K, "min_score": min_score})
        overrides: dict[str, Any] = {"strategy": "exact"}
        if options.get("strategy") == "guided":
            overrides = {"target_recall": options.get("target_recall") or GUIDED_EXPORT_RECALL}
        self.next_options: dict[str, Any] | None = query.to_json() | overrides
        self._rescored_count = 0

    def advance_cursor(self, page: Result) -> None:
        """Move past `page`, which is the result of `next_options`."""
        if self.next_options is None or len(page) < limits.MAX_K:
            self.next_options = None
            return
        self.next_options = self.next_options | {"after": page.cursor}
        # A guided page rescores the rows of all earlier pages again, whereas `exact` scores each row once.
        self._rescored_count += page.work.rescored
        if self._rescored_count >= page.work.rows:
            self.next_options["strategy"] = "exact"
