"""The JIT decorators and their cache key."""

import subprocess
import sys
from pathlib import Path

import pytest
from support.compiled import wrap_internal

from topclass.jit.cache_key import find_source_files
from topclass.jit.compiler import jit_inline, jit_internal
from topclass.search.guided import probe_loop

IMPORTS = "import collections\nfrom topclass.jit.compiler import jit_entry\n"


def run_python(code, directory, **options):
    return subprocess.check_output(
        [sys.executable, "-B", "-c", code], cwd=directory, text=True, **options
    ).strip()


@pytest.mark.parametrize("decorator", [jit_internal, jit_inline])
def test_internal_function_called_from_python_raises_type_error(decorator):
    @decorator
    def add_one(value):
        return value + 1

    assert wrap_internal(add_one)(1) == 2
    with pytest.raises(TypeError, match="add_one has no Python entry point"):
        add_one(1)


def test_cache_that_names_removed_type_is_ignored(tmp_path):
    function = "@jit_entry\ndef get_first(record):\n    return record[0]\n"
    for name in ("Old", "New"):
        (tmp_path / "module.py").write_text(
            f"{IMPORTS}{name} = collections.namedtuple('{name}', 'x')\n{function}"
        )
        assert run_python(f"import module; print(module.get_first(module.{name}(7)))", tmp_path) == "7"


def test_cache_is_invalidated_by_change_in_transitive_import(tmp_path):
    package = tmp_path / "package"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "middle.py").write_text("from package import (\n    leaf,\n)\nVALUE = leaf.VALUE\n")
    function = "@jit_entry\ndef get_value():\n    return VALUE\n"
    (package / "top.py").write_text(f"{IMPORTS}from package.middle import VALUE\n{function}")
    code = "from package.top import get_value; print(get_value(), len(get_value.stats.cache_hits))"
    for value, expected in ((1, "1 0"), (1, "1 1"), (2, "2 0")):
        (package / "leaf.py").write_text(f"VALUE = {value}\n")
        assert run_python(code, tmp_path) == expected


def test_compilation_is_announced_once_and_restores_garbage_collection(tmp_path):
    code = (
        "import gc, logging, sys, numpy\n"
        "from topclass.jit import listener\n"
        "from topclass.simd.blocks import pack_panels\n"
        "logging.basicConfig(stream=sys.stdout)\n"
        "listener._SILENT_S = 0\n"
        "pack_panels(numpy.ones((1, 1)))\n"
        "print(gc.isenabled())"
    )
    environment = {"NUMBA_CACHE_DIR": str(tmp_path)}
    message, is_collecting = run_python(code, tmp_path, env=environment).splitlines()
    assert "compiling" in message and is_collecting == "True"
    assert run_python(code, tmp_path, env=environment) == "True"


def test_source_files_include_imports_and_exclude_importers():
    names = {Path(path).name for path in find_source_files(probe_loop.__name__)}
    assert {"probe_loop.py", "parameters.py", "vector_ir.py", "residual_codec.py"} <= names
    assert "planner.py" not in names
