"""Single instructions and short sequences for compiled functions. Array indices are flat and unchecked."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from topclass.jit.compiler import define_intrinsic, jit_internal
from topclass.jit.numba_internals import cgutils
from topclass.simd import vector_ir
from topclass.simd.lanes import lanes_type
from topclass.simd.vector_ir import FLOATS, I32, I64, INTS, LANES, emit_load, get_array_arguments

LOG2_E = 1.4426950408889634


def _emit_prefetch(builder: Any, data: Any, index: Any) -> None:
    address = builder.bitcast(builder.gep(data, [index]), cgutils.voidptr_t)
    vector_ir.emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))


@define_intrinsic
def multiply_two_bit_codes(
    _: Any, codes: Any, tile: Any, first_line: Any, next_tile: Any, weights: Any, row: Any
) -> Any:
    """Return, as lanes, the dot products of `weights[row]` with the 16 rows in `codes[tile, first_line:]`.

    `codes` is (tiles, lines, 16) uint32, with sixteen 2-bit codes per word. `weights` is (rows, 4 * lines
    read) int32, with four int8 per word. A line's four weight words multiply the codes at bits 0, 4, 2 and 6
    of each byte. `codes[next_tile]` is prefetched meanwhile.
    """

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code_array, weight_array = get_array_arguments(context, builder, signature, arguments)
        _, tile, first_line, next_tile, _, row = arguments
        line_count = builder.extract_value(code_array.shape, 1)
        tile_data, next_tile_data = (
            builder.gep(
                code_array.data,
                [builder.mul(builder.add(builder.mul(index, line_count), first_line), I64(LANES))],
            )
            for index in (tile, next_tile)
        )
        row_start = builder.mul(row, builder.extract_value(weight_array.shape, 1))
        weight_data = builder.gep(weight_array.data, [row_start])
        totals = [cgutils.alloca_once_value(builder, INTS(None)) for _ in range(4)]
        with cgutils.for_range(builder, builder.sub(line_count, first_line)) as loop:
            line_start = builder.mul(loop.index, I64(LANES))
            _emit_prefetch(builder, next_tile_data, line_start)
            words = emit_load(builder, tile_data, line_start, INTS)
            for i, (shift, total) in enumerate(zip((0, 4, 2, 6), totals, strict=True)):
                unpacked = builder.and_(builder.lshr(words, INTS(shift)), INTS(0x03030303))
                weight_index = builder.add(builder.mul(loop.index, I64(4)), I64(i))
                weight_word = builder.load(builder.gep(weight_data, [weight_index]))
                weight = vector_ir.emit_broadcast(builder, weight_word, INTS)
                builder.store(
                    vector_ir.add_int8_products(builder, builder.load(total), weight, unpacked), total
                )
        sums = [vector_ir.finalize_int8_sums(builder, builder.load(total)) for total in totals]
        return builder.sitofp(builder.add(builder.add(*sums[:2]), builder.add(*sums[2:])), FLOATS)

    return lanes_type(codes, types.intp, types.intp, types.intp, weights, types.intp), generate_ir


@define_intrinsic
def find_lowest_bit(_: Any, bits: Any) -> Any:
    """Return the position of the lowest set bit of a nonzero int64."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], cgutils.true_bit)


@define_intrinsic
def prefetch_element(_: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line of `array.flat[index]`. An index out of bounds is harmless."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (array,) = get_array_arguments(context, builder, signature, arguments)
        _emit_prefetch(builder, array.data, arguments[1])
        return context.get_dummy_value()

    return types.void(array, types.intp), generate_ir


def _define_bitcast(source_type: Any, result_type: Any) -> Any:
    def generate_ir(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result_type))

    return define_intrinsic(lambda _, value: (result_type(source_type), generate_ir))


# The bits of non-negative floats have the same order as their values.
cast_float32_to_bits = _define_bitcast(types.float32, types.int32)
cast_bits_to_float32 = _define_bitcast(types.int32, types.float32)
cast_bits_to_float64 = _define_bitcast(types.int64, types.float64)


@define_intrinsic
def compute_fast_exp(_: Any, value: Any) -> Any:
    """Return exp of a float32 with a relative error of 3e-6, in a form that vectorizes."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return vector_ir.emit_exp2(builder, builder.fmul(arguments[0], ir.FloatType()(LOG2_E)), 127.0)

    return types.float32(types.float32), generate_ir


@jit_internal
def compute_fast_log(value: np.float32) -> np.float32:
    """Return the natural logarithm of a positive float32 to within 1e-5, in a form that vectorizes."""
    bits = cast_float32_to_bits(value)
    exponent = np.int32((bits - 0x3F3504F3) >> 23)  # Leaves a mantissa in [0.707, 1.414).
    mantissa = cast_bits_to_float32(np.int32(bits - (exponent << 23)))
    t = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    u = t * t
    series = ((np.float32(2 / 7) * u + np.float32(2 / 5)) * u + np.float32(2 / 3)) * u + np.float32(2)
    return np.float32(exponent) * np.float32(0.693147181) + t * series
