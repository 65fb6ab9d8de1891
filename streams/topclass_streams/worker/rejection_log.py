"""Log rejected records at a bounded rate: the first at once, and then one summary per interval."""

import asyncio
import logging
from collections.abc import Sequence

from topclass_streams.messages.dead_letter import Rejection

logger = logging.getLogger(__name__)
_MAX_REASON_LENGTH = 600


class RejectionLog:
    def __init__(self, interval_s: float = 10.0) -> None:
        self._interval_s = interval_s
        self._pending_count = 0
        self._example = ""
        self._timer: asyncio.TimerHandle | None = None

    def report_rejections(self, rejections: Sequence[Rejection], topic: str, partition: int) -> None:
        """Count `rejections`, which have been written to the rejected topic. Call this on the event loop."""
        if not rejections:
            return
        record, error = rejections[-1]
        self._pending_count += len(rejections)
        self._example = (
            f"{topic}, partition {partition}, offset {record.offset}: {str(error)[:_MAX_REASON_LENGTH]}"
        )
        if self._timer is None:
            self._write_summary()

    def close(self) -> None:
        """Log the pending summary, if any."""
        self._write_summary()
        self._cancel_timer()

    def _write_summary(self) -> None:
        self._cancel_timer()
        if self._pending_count:
            logger.warning(
                "rejected %d record(s), which `topclass rejected` lists; for example %s",
                self._pending_count,
                self._example,
            )
            self._pending_count = 0
            self._timer = asyncio.get_running_loop().call_later(self._interval_s, self._write_summary)

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
