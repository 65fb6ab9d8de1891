"""The key that invalidates a compiled function's cached machine code.

Numba checks only the file that defines a function, although the machine code also contains its callees and
the global constants that it reads. The key therefore covers every source file that the function's module
imports, directly or transitively, from `topclass` or from its own top-level package.
"""

import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from xxhash import xxh3_64_hexdigest

_CORE_DIRECTORY = str(Path(__file__).parents[1])  # Paths are strings here, which are much faster.
# Matches absolute imports at module level. Parsing each file with `ast` would slow every process's start.
_IMPORT = re.compile(r"\n(?:import ([\w.]+)|from ([\w.]+) import (\([^)]*\)|.*))")


@cache
def _read_source(path: str) -> str:
    return Path(path).read_text(encoding="utf-8")


def _iter_imported_names(source: str) -> Iterator[str]:
    for module, parent, members in _IMPORT.findall("\n" + source):
        yield module or parent
        yield from (f"{parent}.{member}" for member in re.findall(r"\w+", members))


@cache
def _find_module_file(name: str, packages: tuple[str, ...]) -> str | None:
    for package in packages:
        if name.partition(".")[0] == os.path.basename(package):
            stem = os.path.join(os.path.dirname(package), *name.split("."))
            return next(filter(os.path.isfile, (f"{stem}.py", f"{stem}/__init__.py")), None)
    return None


@cache
def _find_imported_files(path: str, packages: tuple[str, ...]) -> set[str]:
    names = _iter_imported_names(_read_source(path))
    return {file for name in names if (file := _find_module_file(name, packages))}


def find_source_files(module_name: str) -> list[str]:
    """Return the sorted paths of an imported module's source file and of its transitive imports."""
    path = sys.modules[module_name].__file__ or ""
    top_level = sys.modules.get(module_name.partition(".")[0])
    packages = tuple(dict.fromkeys((_CORE_DIRECTORY, *getattr(top_level, "__path__", ()))))
    files = {path}
    pending = [path]
    while pending:
        new_files = _find_imported_files(pending.pop(), packages) - files
        files |= new_files
        pending += new_files
    return sorted(files)


@cache
def compute_cache_key(module_name: str) -> str:
    """Return a hash of the source files on which the compiled functions of a module can depend."""
    return xxh3_64_hexdigest("".join(map(_read_source, find_source_files(module_name))).encode())
