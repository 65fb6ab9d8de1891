"""Register-blocked matrix products and distance matrices.

The right operand is laid out in panels, with shape (panels, steps, columns). Integer operands are packed in
int32 words by `quantization`. Every output element is summed in the same order, so equal rows give equal
results.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from topclass.jit.compiler import define_intrinsic, jit_entry, jit_internal
from topclass.jit.numba_internals import cgutils
from topclass.simd import vector_ir
from topclass.simd.vector_ir import FLOATS, HAS_AVX512, I64, LANES, emit_broadcast, emit_load, emit_store

BLOCK_ROWS = 8 if HAS_AVX512 else 4
_BLOCK_VECTORS = 2 if HAS_AVX512 else 1
PANEL_WIDTH = LANES * _BLOCK_VECTORS  # Columns in a panel of 4-byte values; float64 panels have half as many.

# Epilogues: what an integer product does with its sums. See `multiply_packed`.
AFFINE, EXP2, SUMMED_EXP2 = range(3)
_MAX_EXPONENT = 1e-30  # A limit of 0 would cost a second instruction, because its sign would matter.

# What dequantizes one row of a left operand.
_ROW_TERM_FIELDS = ["scale", "addend", "byte_sum", "initial_sum"]
ROW_TERMS = np.dtype({"names": _ROW_TERM_FIELDS, "formats": ["f4", "f4", "f4", "i4"]}, align=True)


def _load_row_term(builder: Any, row_terms: Any, row: Any, name: str, vector_type: Any) -> Any:
    """Broadcast the field `name` of `row_terms[row]`."""
    record = builder.bitcast(builder.gep(row_terms.data, [row]), vector_type.element.as_pointer())
    value = builder.load(builder.gep(record, [I64(_ROW_TERM_FIELDS.index(name))]))
    return emit_broadcast(builder, value, vector_type)


def _load_column_pairs(builder: Any, table: Any, columns: list[Any]) -> list[list[Any]]:
    """Load both rows of a (2, columns) float32 table at each of `columns`."""
    width = builder.extract_value(table.shape, 1)
    return [
        [emit_load(builder, table.data, index, FLOATS) for index in (column, builder.add(column, width))]
        for column in columns
    ]


def _define_block(accumulate: Callable[..., Any], epilogue: int | None = None, is_int8: bool = False) -> Any:
    """Define the intrinsic `block(left, first_row, first_step, right, panel, out, terms)`.

    It combines `BLOCK_ROWS` rows of `left[first_row:, first_step : first_step + steps]` with `right[panel]`
    and fills that block of `out`. Rows past the end of `left` repeat its last row, so only the columns of
    `out` need padding. `terms` is None without an `epilogue`, and otherwise as in `multiply_packed`.
    """

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right, out = vector_ir.get_array_arguments(context, builder, signature, arguments)
        _, first_row, first_step, _, panel, _, terms = arguments
        left_type, *_, terms_type = signature.args
        row_count, left_width = cgutils.unpack_tuple(builder, left.shape)
        step_count = builder.extract_value(right.shape, 1)
        lane_count = 512 // left_type.dtype.bitwidth
        vector_type = ir.VectorType(context.get_value_type(left_type.dtype), lane_count)
        panel_width = I64(lane_count * _BLOCK_VECTORS)
        last_row = builder.sub(row_count, I64(1))
        rows = [
            vector_ir.emit_call(builder, "llvm.smin.i64", I64, builder.add(first_row, I64(i)), last_row)
            for i in range(BLOCK_ROWS)
        ]
        row_data = [
            builder.gep(left.data, [builder.add(builder.mul(row, left_width), first_step)]) for row in rows
        ]
        panel_data = builder.gep(right.data, [builder.mul(builder.mul(panel, step_count), panel_width)])
        initial_sums = [vector_type(None)] * BLOCK_ROWS
        if epilogue is not None:
            row_terms, column_terms, weights = (
                context.make_array(array_type)(context, builder, builder.extract_value(terms, i))
                for i, array_type in enumerate(terms_type)
            )
            initial_sums = [
                _load_row_term(builder, row_terms, row, "initial_sum", vector_type) for row in rows
            ]

        accumulators = [
            [cgutils.alloca_once_value(builder, initial) for _ in range(_BLOCK_VECTORS)]
            for initial in initial_sums
        ]
        with cgutils.for_range(builder, step_count) as loop:
            step_data = builder.gep(panel_data, [builder.mul(loop.index, panel_width)])
            right_vectors = [
                emit_load(builder, step_data, I64(j * lane_count), vector_type) for j in range(_BLOCK_VECTORS)
            ]
            for data, totals in zip(row_data, accumulators, strict=True):
                left_vector = emit_broadcast(
                    builder, builder.load(builder.gep(data, [loop.index])), vector_type
                )
                for right_vector, total in zip(right_vectors, totals, strict=True):
                    builder.store(accumulate(builder, builder.load(total), left_vector, right_vector), total)
        columns = [
            builder.add(builder.mul(panel, panel_width), I64(j * lane_count)) for j in range(_BLOCK_VECTORS)
        ]
        results = [[builder.load(total) for total in totals] for totals in accumulators]

        if epilogue is not None:
            column_pairs = _load_column_pairs(builder, column_terms, columns)
            for row, sums in zip(rows, results, strict=True):
                row_scale = _load_row_term(builder, row_terms, row, "scale", FLOATS)
                row_addend = _load_row_term(builder, row_terms, row, "addend", FLOATS)
                for j, (column_scales, column_addends) in enumerate(column_pairs):
                    integer_sum = vector_ir.finalize_int8_sums(builder, sums[j]) if is_int8 else sums[j]
                    product = builder.fmul(builder.sitofp(integer_sum, FLOATS), column_scales)
                    addend = builder.fadd(row_addend, column_addends)
                    sums[j] = vector_ir.add_products(builder, addend, row_scale, product)
                    if epilogue != AFFINE:
                        sums[j] = vector_ir.emit_exp2(builder, sums[j], _MAX_EXPONENT, is_int8)
        if epilogue == SUMMED_EXP2:
            weight_pairs = _load_column_pairs(builder, weights, columns)
            for (i, values), output in itertools.product(enumerate(results), range(2)):
                index = builder.add(builder.mul(first_row, I64(2 * LANES)), I64((2 * i + output) * LANES))
                total = emit_load(builder, out.data, index, FLOATS)
                for value, weight_pair in zip(values, weight_pairs, strict=True):
                    total = vector_ir.add_products(builder, total, value, weight_pair[output])
                emit_store(builder, total, out.data, index)
        else:
            out_width = builder.extract_value(out.shape, 1)
            for row, values in zip(rows, results, strict=True):
                for column, value in zip(columns, values, strict=True):
                    emit_store(builder, value, out.data, builder.add(builder.mul(row, out_width), column))
        return context.get_dummy_value()

    def resolve_signature(
        _: Any, left: Any, first_row: Any, first_step: Any, right: Any, panel: Any, out: Any, terms: Any
    ) -> Any:
        if left.dtype != right.dtype or any(array.layout != "C" for array in (left, right, out)):
            return None
        return types.void(left, types.intp, types.intp, right, types.intp, out, terms), generate_ir

    return define_intrinsic(resolve_signature)


compute_dot_block = _define_block(vector_ir.add_products)
compute_squared_l2_block = _define_block(vector_ir.add_squared_differences)
compute_l1_block = _define_block(vector_ir.add_absolute_differences)
compute_int16_minima_block = _define_block(vector_ir.add_int16_minima, AFFINE)
_multiply_int16 = _define_block(vector_ir.add_int16_products, AFFINE)
_multiply_int16_exp2 = _define_block(vector_ir.add_int16_products, EXP2)
_multiply_int16_summed_exp2 = _define_block(vector_ir.add_int16_products, SUMMED_EXP2)
_multiply_int8 = _define_block(vector_ir.add_int8_products, AFFINE, is_int8=True)
_multiply_int8_exp2 = _define_block(vector_ir.add_int8_products, EXP2, is_int8=True)
_multiply_int8_summed_exp2 = _define_block(vector_ir.add_int8_products, SUMMED_EXP2, is_int8=True)


@jit_internal
def multiply_packed(
    left: np.ndarray,
    right: np.ndarray,
    terms: tuple[np.ndarray, ...],
    out: np.ndarray,
    is_int8: bool,
    epilogue: int,
) -> None:
    """Multiply two quantized matrices and dequantize the result.

    With `terms` = (r, c, w) and s the integer product started from r[i].initial_sum,

        v[i, j] = r[i].scale * c[0, j] * s[i, j] + r[i].addend + c[1, j]

    Args:
        left: (rows, steps) int32 words of two int16 or, if `is_int8`, four int8.
        right: (panels, steps, PANEL_WIDTH) int32 words.
        terms: r is (rows,) ROW_TERMS; c and w are (2, padded columns) float32.
        out: (rows, padded columns) float32; for `SUMMED_EXP2`, (rows padded to BLOCK_ROWS, 2 * LANES).
        epilogue: `AFFINE` stores v. `EXP2` stores min(2^v, 1). `SUMMED_EXP2` adds that value times w[0, j]
            to the first 16 lanes of out[i], and times w[1, j] to the last 16.
    """
    for panel in range(len(right)):
        for row in range(0, len(left), BLOCK_ROWS):
            if is_int8 and epilogue == SUMMED_EXP2:
                _multiply_int8_summed_exp2(left, row, 0, right, panel, out, terms)
            elif is_int8 and epilogue == EXP2:
                _multiply_int8_exp2(left, row, 0, right, panel, out, terms)
            elif is_int8:
                _multiply_int8(left, row, 0, right, panel, out, terms)
            elif epilogue == SUMMED_EXP2:
                _multiply_int16_summed_exp2(left, row, 0, right, panel, out, terms)
            elif epilogue == EXP2:
                _multiply_int16_exp2(left, row, 0, right, panel, out, terms)
            else:
                _multiply_int16(left, row, 0, right, panel, out, terms)


@jit_entry
def pack_panels(columns: np.ndarray) -> np.ndarray:
    """Lay out (n, steps) float64 or int32 as a zero-padded right operand, (panels, steps, panel width)."""
    column_count, step_count = columns.shape
    panel_width = PANEL_WIDTH * 4 // columns.itemsize
    panels = np.empty((-(-column_count // panel_width), step_count, panel_width), columns.dtype)
    for panel in range(len(panels)):
        target = panels[panel]
        source = columns[panel * panel_width : (panel + 1) * panel_width]
        for step in range(step_count):
            for i in range(panel_width):
                target[step, i] = source[i, step] if i < len(source) else 0
    return panels
