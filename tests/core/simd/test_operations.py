"""SIMD products, selection and elementary functions, against NumPy references."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from support.compiled import wrap_internal

from topclass.simd import blocks, quantization, selection, vector_ir
from topclass.simd.instructions import compute_fast_log


@pytest.mark.parametrize("is_int8", [False, True])
@pytest.mark.parametrize("shape", [(1, 1, 1), (19, 40, 10), (8, 33, 97)])
def test_multiply_packed_matches_matmul(shape, is_int8):
    left, right = (
        np.random.default_rng(count).normal(size=(count, shape[2])).astype("f4") for count in shape[:2]
    )
    packed, row_terms = wrap_internal(quantization.quantize_rows)(
        left, 0, shape[2], vector_ir.MAX_SIGNED_BYTE if is_int8 else 0
    )
    row_terms["addend"] = 0
    operands = [quantization.quantize_panels(right, 0, shape[2], np.ones(len(right) * is_int8, "f4"))]
    if vector_ir.HAS_VNNI or not is_int8:
        operands.append(
            wrap_internal(quantization.quantize_transposed_panels)(
                right.T.copy(), 0, len(right), shape[2], is_int8
            )
        )
    for panels, terms in operands:
        terms[1] = 0
        out = np.empty((len(left), terms.shape[1]), "f4")
        wrap_internal(blocks.multiply_packed)(
            packed, panels, (row_terms, terms, terms), out, is_int8, blocks.AFFINE
        )
        error = np.sqrt(shape[2]) * (0.15 if is_int8 else 1e-3)
        np.testing.assert_allclose(out[:, : len(right)], left @ right.T, atol=error)


def test_joint_threshold_admits_top_n_and_ties():
    rng = np.random.default_rng(0)
    for scale in (1e-40, 1, 1e30):
        values = np.append(scale * rng.integers(-40, 40, 200), [np.inf, -np.inf]).astype(np.float32)
        for n in (1, 2, 50, 101, 201, 500):
            threshold = wrap_internal(selection.find_joint_threshold)(values[:70], values[70:], n, 0)
            indices = wrap_internal(selection.find_at_least)(values, np.float32(threshold))
            np.testing.assert_array_equal(indices, np.flatnonzero(values >= np.sort(values)[max(-n, -201)]))


def test_fast_log_matches_numpy():
    values = np.logspace(-30, 30, 500, dtype=np.float32)
    np.testing.assert_allclose(
        [wrap_internal(compute_fast_log)(value) for value in values], np.log(values), atol=1e-5
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the other forms are those of x86 processors")
@pytest.mark.parametrize("features", ["+avx2,+fma", ""])
def test_multiply_packed_without_avx512_does_not_overflow(features):
    code = """if True:
    import itertools, numpy as np
    from topclass.jit.numba_internals import compile_entry
    from topclass.simd import blocks, quantization, selection, vector_ir
    find_at_least = compile_entry(lambda *arguments: selection.find_at_least(*arguments), None)
    quantize_rows = compile_entry(lambda *arguments: quantization.quantize_rows(*arguments), None)
    multiply = compile_entry(lambda *arguments: blocks.multiply_packed(*arguments), None)
    assert not vector_ir.HAS_AVX512
    rng = np.random.default_rng(0)
    values = rng.normal(size=5003).astype("f4")
    assert find_at_least(values, np.float32(0)).tolist() == np.flatnonzero(values > 0).tolist()
    for width, is_int8 in itertools.product([*range(1, 130), 511, 2048, 16384], (False, True)):
        even = np.ones(width)
        features = np.arange(width)
        rows = [even, np.sign(rng.normal(size=width)), features % 4 < 2, features < 2, rng.normal(size=width)]
        rows = np.float32([sign * scale * row for row in rows for sign in (1, -1) for scale in (1, 1e-17)])
        packed, row_terms = quantize_rows(rows, 0, width, vector_ir.MAX_SIGNED_BYTE * is_int8)
        weights = rng.normal(size=len(rows) * is_int8).astype("f4")
        panels, terms = quantization.quantize_panels(rows, 0, width, weights)
        row_terms["addend"] = terms[1] = 0
        out = np.empty((len(rows), terms.shape[1]), "f4")
        lengths = np.linalg.norm(rows, axis=1)
        multiply(packed, panels, (row_terms, terms, terms), out, is_int8, blocks.AFFINE)
        error = np.sqrt(width) * (0.02 if is_int8 else 1e-4) / 3 + 0.02 * is_int8  # relative to the norms
        assert (abs(out[:, : len(rows)] - rows @ rows.T) <= error * np.outer(lengths, lengths)).all(), width
    """
    environment = os.environ | {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
