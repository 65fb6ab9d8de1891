"""Tests which packages the command line imports."""

import subprocess
import sys


def get_imported_modules(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "topclass_app", *arguments.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {text.rpartition("|")[2].strip() for text in log.splitlines()}


def test_help_imports_no_slow_packages():
    modules = get_imported_modules("--help")
    assert "click" in modules and not modules & {"numpy", "numba", "asyncio", "rich", "aiokafka", "PIL"}


def test_top_on_directory_imports_only_search_dependencies(line_index):
    modules = get_imported_modules("top line rising.json")
    assert "numpy" in modules and not modules & {
        "sklearn",
        "PIL",
        "pyarrow",
        "aiokafka",
        "faust",
        "aiohttp",
        "rich",
    }
