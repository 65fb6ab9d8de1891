"""Runs commands: process settings, the event loop, signals, error messages and exit codes."""

import atexit
import functools
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from topclass.errors import TopclassError
from topclass_app.cli.terminal.output import escape_controls, print_notice, redirect_to_devnull

if TYPE_CHECKING:
    import asyncio

EXIT_FAILURE = 1
EXIT_PARTIAL_SUCCESS = 3
EXIT_SIGNAL_BASE = 128  # Shells report termination by a signal as this plus the signal number.
_EXIT_CODE_KEY = "topclass.exit_code"
_SHOW_CURSOR = b"\x1b[?25h\n"
_STDERR_DESCRIPTOR = 2


class CommandGroup(click.Group):
    """A group that reports expected errors as messages. Only a bug produces a traceback."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Run as the process's entry point, which permits changing process-wide settings."""
        # NumPy and SciPy each start BLAS threads, which by default spin for 2**28 cycles after any work.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")
        # The event loop competes with busy threads for the GIL, and by default waits 5 ms each time.
        sys.setswitchinterval(0.0005)
        # A batch allocates tens of thousands of temporary objects, which by default trigger full GC passes.
        gc.set_threshold(200_000, 5, 50)
        # Collecting Numba's and scikit-learn's objects at exit would take a fifth of a short command's time.
        atexit.register(gc.freeze)
        return super().__call__(*arguments, **options)

    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        with _translate_errors():
            return super().make_context(*arguments, **options)
        raise click.exceptions.Exit(0)  # Reached only if stdout was closed while the help was printed.

    def invoke(self, ctx: click.Context) -> Any:
        with _translate_errors():
            super().invoke(ctx)
        ctx.exit(ctx.meta.get(_EXIT_CODE_KEY, 0))

    def list_commands(self, ctx: click.Context) -> list[str]:
        """Return the command names in registration order."""
        return list(self.commands)


def set_exit_code(exit_code: int) -> None:
    """Set the code with which the process exits once the command returns or finds stdout closed."""
    click.get_current_context().meta[_EXIT_CODE_KEY] = exit_code


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert expected exceptions to click's, and suppress a broken pipe."""
    try:
        yield
    except BrokenPipeError:
        redirect_to_devnull(sys.stdout)
    except KeyboardInterrupt:
        print_notice("Interrupted.")
        raise click.exceptions.Exit(EXIT_SIGNAL_BASE + signal.SIGINT) from None
    except click.UsageError as error:
        if not isinstance(error, click.exceptions.NoArgsIsHelpError):
            error.message = escape_controls(error.message)  # It may quote a file name from a shell glob.
        raise
    except (TopclassError, UnicodeEncodeError) as error:
        raise click.ClickException(escape_controls(str(error))) from None
    except OSError as error:
        try:
            sys.stdout.flush()
        except OSError:
            redirect_to_devnull(sys.stdout)
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
        raise click.ClickException(escape_controls(message)) from None


def run_in_event_loop[T](callback: Callable[..., Coroutine[Any, Any, T]]) -> Callable[..., T]:
    """Return a synchronous wrapper of the async `callback`.

    SIGINT or SIGTERM cancels the callback, and a second signal exits the process immediately.
    """

    @functools.wraps(callback)
    def run_callback(*arguments: Any, **options: Any) -> T:
        import asyncio

        runner = asyncio.Runner()
        task = runner.get_loop().create_task(callback(*arguments, **options))
        handler = _CancellationHandler(task)
        try:
            # Closing the runner waits for its threads, so the handler must stay installed until then.
            with handle_signals(handler), runner:
                return runner.get_loop().run_until_complete(task)
        except BaseException:
            if not handler.exit_code:
                raise
            print_notice("Interrupted.")
            raise click.exceptions.Exit(handler.exit_code) from None
        finally:
            handler.hint_timer.cancel()

    return run_callback


class _CancellationHandler:
    """Cancels a task on the first signal and exits on the second. `exit_code` is 0 before the first."""

    def __init__(self, task: asyncio.Task[Any]) -> None:
        self._task = task
        self._context = click.get_current_context()
        self.exit_code = 0
        self.hint_timer = threading.Timer(
            1, print_notice, ["Finishing the current step; press Ctrl-C again to exit immediately."]
        )

    def __call__(self, signal_number: int, _frame: object) -> None:
        if self.exit_code:  # Exiting is safe, because every acknowledged write is already durable.
            if os.isatty(_STDERR_DESCRIPTOR):
                os.write(_STDERR_DESCRIPTOR, _SHOW_CURSOR)
            self._context.close()
            os._exit(EXIT_SIGNAL_BASE + signal_number)
        self.exit_code = EXIT_SIGNAL_BASE + signal_number
        if sys.stderr.isatty():
            self.hint_timer.start()
        if self._task.cancel():
            self._task.get_loop().call_soon_threadsafe(lambda: None)  # Wakes the event loop.


@contextmanager
def handle_signals(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Install `handler` for SIGINT and SIGTERM for the duration of the context."""
    previous_handlers = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, previous_handler)
