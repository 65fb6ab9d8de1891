"""Tells the user that Numba is compiling, and keeps the garbage collector from slowing it."""

import gc
import logging
import time

from numba.core import event

logger = logging.getLogger(__name__)
_SILENT_S = 1.5  # One small function compiles in less.


class CompilationListener(event.Listener):
    """Follows the compilation of this package's functions, which Numba starts only on a cache miss.

    Numba holds its compiler lock around these events, so only one thread is here at a time.
    """

    def __init__(self) -> None:
        self._outermost_data: object = None
        self._was_collecting = False
        self._start_s = 0.0
        self._previous_total_s = 0.0
        self._has_announced = False

    def on_start(self, started: event.Event) -> None:
        """Note the start of a function's compilation, which may be nested in another's."""
        if self._outermost_data is None:
            if not started.data["dispatcher"].py_func.__module__.startswith("topclass"):
                return
            self._outermost_data = started.data
            self._start_s = time.monotonic()
            self._was_collecting = gc.isenabled()
            gc.disable()  # The compiler allocates millions of objects, which stay alive until it ends.
        if not self._has_announced and self._previous_total_s + time.monotonic() - self._start_s > _SILENT_S:
            self._has_announced = True
            logger.warning(
                "topclass is compiling its search code for this processor. This happens once after "
                "installing, and can take a minute."
            )

    def on_end(self, ended: event.Event) -> None:
        """Note the end of a function's compilation."""
        if ended.data is self._outermost_data:
            self._outermost_data = None
            self._previous_total_s += time.monotonic() - self._start_s
            if self._was_collecting:
                gc.enable()
