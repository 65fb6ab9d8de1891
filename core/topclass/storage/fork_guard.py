"""Detects a forked child process, in which RocksDB cannot write.

RocksDB starts one pool of background threads for the whole process. A child inherits the pool without its
threads, so a flush of any database, even a new one, would wait forever.
"""

import ctypes
import os
import weakref

from topclass.errors import StoreError

_opener_pid: int | None = None  # the process that first opened a database
_writers: weakref.WeakSet[object] = weakref.WeakSet()


def record_open() -> None:
    """Record that a database is being opened, which starts RocksDB's threads."""
    global _opener_pid
    _opener_pid = _opener_pid or os.getpid()


def is_forked_child() -> bool:
    """Return whether this process was forked from one that had opened a database."""
    return _opener_pid not in (None, os.getpid())


def require_unforked_process() -> None:
    """Raise `StoreError` in a process that was forked from one that had opened a database."""
    if is_forked_child():
        raise StoreError(
            "this process was forked after an index was opened, so it can only read; write from the parent "
            'process, or start children with multiprocessing.get_context("spawn")'
        )


def retain_after_fork(writer: object) -> None:
    """Keep a forked child from destroying `writer`, which would flush and unlock the parent's files."""
    _writers.add(writer)


def _disable_cleanup() -> None:
    """Keep this child's exit from closing the parent's databases and from joining its threads."""
    for writer in _writers:
        # Unlike a module variable, this reference outlives interpreter shutdown.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(writer))
    if is_forked_child() and hasattr(libc := ctypes.CDLL(None), "on_exit"):
        # The pool's C++ destructor would crash. This handler runs before it, once Python has finalized.
        libc.on_exit(libc._exit, None)


os.register_at_fork(after_in_child=_disable_cleanup)
