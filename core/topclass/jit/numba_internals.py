"""Every use of a name that Numba keeps private. Check this module when Numba is upgraded."""

from collections.abc import Callable
from graphlib import TopologicalSorter
from typing import Any, NoReturn

from llvmlite import binding as llvm
from numba import njit, types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime import rtsys

__all__ = ["cgutils", "compile_entry", "compile_without_wrappers", "extend_cache_key", "get_cpu_features"]


def get_cpu_features() -> list[str]:
    """Return the LLVM features, such as "+avx2", for which Numba generates code."""
    return cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def extend_cache_key(dispatcher: Any, key: str) -> None:
    """Make `dispatcher` ignore machine code that was cached under another `key`.

    The key joins the version, which Numba compares first. Numba compares its own source stamp only after it
    has loaded the cached signatures, and that fails if they name a type that an upgrade has removed.
    """
    dispatcher._cache.__class__ = _EntryCache
    index_file = dispatcher._cache._cache_file
    index_file._version = (index_file._version, key)


class _Library(JITCodeLibrary):
    """Code without a pass over each function, which the passes over the whole module would repeat."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class _DeferredLibrary(_Library):
    """Code that is linked and optimized only as part of an entry function.

    Numba would link and optimize it again at every call level.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.callees: list[JITCodeLibrary] = []

    def add_linking_library(self, library: JITCodeLibrary) -> None:
        self.callees.append(library)

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage.name == "external":
                function.linkage = "linkonce_odr"  # Dropped below, so that no machine code is generated.
        self._shared_module = self._final_module.clone()
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, self._codegen._pass_builder())


class _EntryLibrary(_Library):
    """Code that links all that it calls, directly or through a `_DeferredLibrary`."""

    def finalize(self) -> None:
        callees: dict[JITCodeLibrary, list[JITCodeLibrary]] = {}
        pending = list(self._linking_libraries)
        while pending:
            if (library := pending.pop()) not in callees:
                library._ensure_finalized()
                callees[library] = library.callees if isinstance(library, _DeferredLibrary) else []
                pending += callees[library]
        # The linker takes only the functions that are already referenced, so callers come first.
        self._linking_libraries = list(TopologicalSorter(callees).static_order())[::-1]
        super().finalize()

    def serialize_using_object_code(self) -> Any:
        """Cache a stub in place of the bitcode, which is slow to load and which no caller links."""
        names = [function.name for function in self.get_defined_functions() if "cpython" in function.name]
        stub = llvm.parse_assembly("".join(f'define void @"{name}"() {{ ret void }}' for name in names))
        return self.name, "object", (self._get_compiled_object(), stub.as_bitcode())


class _EntryCache(FunctionCache):
    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Load machine code without importing the compiler's implementations, which takes 0.3 s."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)


def _create_compiler_class(library_class: type[JITCodeLibrary]) -> type[Compiler]:
    class LibraryCompiler(Compiler):
        def __init__(self, typing_context: Any, target_context: Any, _: Any, *arguments: Any) -> None:
            library = library_class(target_context.codegen(), library_class.__name__)
            library.enable_object_caching()
            super().__init__(typing_context, target_context, library, *arguments)

    return LibraryCompiler


_DEFERRED_COMPILER = _create_compiler_class(_DeferredLibrary)
_ENTRY_COMPILER = _create_compiler_class(_EntryLibrary)


class _InternalDispatcher(CPUDispatcher):
    """A function without a Python wrapper, which Numba would call through a null pointer."""

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(
            f"{self.py_func.__module__}.{self.py_func.__name__} has no Python entry point; "
            "call it from a compiled function, or decorate it with jit_entry"
        )

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """Ignore the values of constant arguments, for each of which Numba would compile a copy."""
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)


class _EntryDispatcher(CPUDispatcher):
    """A function that Python calls, and that compiled callers replace with `internal_dispatcher`."""

    internal_dispatcher: Any

    @property
    def _numba_type_(self) -> Any:
        return self.internal_dispatcher._numba_type_

    def _compilation_chain_init_hook(self) -> None:
        """Do not search the installed packages for Numba extensions. A compilation does so itself."""


def compile_entry(function: Callable[..., Any], internal_dispatcher: Any, **options: Any) -> Any:
    """Apply `numba.njit(**options)` for Python callers. Compiled callers get `internal_dispatcher`."""
    dispatcher: Any = njit(pipeline_class=_ENTRY_COMPILER, **options)(function)
    dispatcher.__class__ = _EntryDispatcher
    dispatcher.internal_dispatcher = internal_dispatcher
    return dispatcher


def compile_without_wrappers(
    function: Callable[..., Any], *, defer_optimization: bool, **options: Any
) -> Any:
    """Apply `numba.njit(**options)` to a function that only compiled functions may call."""
    options["pipeline_class"] = _DEFERRED_COMPILER if defer_optimization else _ENTRY_COMPILER
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    dispatcher: Any = njit(**options)(function)
    dispatcher.__class__ = _InternalDispatcher
    return dispatcher
