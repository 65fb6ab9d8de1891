"""Helpers for testing compiled functions directly."""

import functools

import numpy as np

from topclass.jit.compiler import jit_internal
from topclass.jit.numba_internals import compile_entry
from topclass.mifile.coarse_quantizer import CoarseQuantizer
from topclass.mifile.inverted_lists import InvertedLists


def compile_test_function(function):
    """Compile `function`, which may call `jit_internal` functions, without caching it."""
    return compile_entry(function, jit_internal(function))


@functools.cache
def wrap_internal(function):
    """Return a Python entry point for a `jit_internal` function."""
    return compile_test_function(lambda *arguments: function(*arguments))


def build_inverted_lists(rows):
    """Encode `rows` into 20 lists, starting from zero capacity so that the tiles are reallocated."""
    quantizer = CoarseQuantizer.fit(rows, 20, np.ones(rows.shape[1]), np.random.default_rng(0))
    lists = InvertedLists.create_empty(quantizer, 0)
    for start in range(0, len(rows), 700):
        lists = lists.append_rows(quantizer.encode_rows(rows[start : start + 700]), start)
    return lists
