"""The decorators that compile a function with Numba.

Every mode lets LLVM reorder floating-point sums but preserves NaN and infinity. Division by zero follows
NumPy and does not raise.
"""

from collections.abc import Callable
from typing import Any

from numba.core import event
from numba.extending import intrinsic

from topclass.jit.cache_key import compute_cache_key
from topclass.jit.listener import CompilationListener
from topclass.jit.numba_internals import compile_entry, compile_without_wrappers, extend_cache_key

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp", "nsz", "afn"}}

event.register("numba:compile", CompilationListener())


def jit_entry(function: Callable[..., Any], *, nogil: bool = True) -> Any:
    """Compile a function that Python calls. Its machine code is cached on disk, and it releases the GIL."""
    dispatcher = compile_entry(function, jit_internal(function), cache=True, nogil=nogil, **_OPTIONS)
    extend_cache_key(dispatcher, compute_cache_key(function.__module__))
    return dispatcher


def jit_entry_with_gil(function: Callable[..., Any]) -> Any:
    """Compile a short `jit_entry` that holds the GIL, which is slow to reacquire beside a busy thread."""
    return jit_entry(function, nogil=False)


def jit_internal(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled functions call. A call from Python raises TypeError."""
    return compile_without_wrappers(function, defer_optimization=True, **_OPTIONS)


def jit_inline(function: Callable[..., Any]) -> Any:
    """Compile a small function that is inlined into its callers. A call from Python raises TypeError."""
    return compile_without_wrappers(function, defer_optimization=False, forceinline=True, **_OPTIONS)


def define_intrinsic(resolve_signature: Callable[..., Any]) -> Any:
    """Apply Numba's `intrinsic`, whose own annotation counts the typing context as an argument."""
    return intrinsic(resolve_signature)
