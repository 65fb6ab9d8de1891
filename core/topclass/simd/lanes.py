"""Sixteen float32 values as one Numba value, for loops whose arithmetic must stay in registers.

`+`, `-`, `*` and `abs` apply to each lane, and a float32 operand is broadcast. Array indices are flat and
unchecked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from topclass.jit.compiler import define_intrinsic
from topclass.jit.numba_internals import cgutils
from topclass.simd import vector_ir
from topclass.simd.vector_ir import (
    FLOATS,
    HAS_AVX512,
    I32,
    I64,
    INTS,
    LANES,
    emit_broadcast,
    emit_call,
    emit_load,
    emit_store,
    get_array_arguments,
)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


lanes_type = _LanesType()
register_model(_LanesType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, FLOATS))
_LANE_INDICES = INTS(list(range(LANES)))
# Row b lists the positions of the set bits of byte b, followed by those of its clear bits.
_SET_BIT_POSITIONS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, stable=True).astype(np.uint8)
_OPERAND_TYPES = ((lanes_type, lanes_type), (lanes_type, types.float32), (types.float32, lanes_type))


def _broadcast_scalars(builder: Any, values: Any) -> list[Any]:
    return [value if value.type == FLOATS else emit_broadcast(builder, value, FLOATS) for value in values]


def _register_binary_operator(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    type_callable(function)(
        lambda _: lambda left, right: lanes_type if (left, right) in _OPERAND_TYPES else None
    )
    for operand_types in _OPERAND_TYPES:
        lower_builtin(function, *operand_types)(
            lambda _, builder, __, arguments: emit(builder, *_broadcast_scalars(builder, arguments))
        )


def _register_unary_operator(function: Callable[..., Any], emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda value: lanes_type if value == lanes_type else None)
    lower_builtin(function, lanes_type)(lambda _, builder, __, arguments: emit(builder, *arguments))


_register_binary_operator(operator.add, ir.IRBuilder.fadd)
_register_binary_operator(operator.sub, ir.IRBuilder.fsub)
_register_binary_operator(operator.mul, ir.IRBuilder.fmul)
_register_unary_operator(operator.neg, ir.IRBuilder.fneg)
_register_unary_operator(abs, vector_ir.emit_absolute)


@define_intrinsic
def select_greater(_: Any, left: Any, right: Any, if_greater: Any, otherwise: Any) -> Any:
    """Return `if_greater if left > right else otherwise` in each lane."""

    def generate_ir(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        left, right, if_greater, otherwise = _broadcast_scalars(builder, arguments)
        return builder.select(builder.fcmp_ordered(">", left, right), if_greater, otherwise)

    operands = (left, right, if_greater, otherwise)
    operand_types = (operand if operand == lanes_type else types.float32 for operand in operands)
    return lanes_type(*operand_types), generate_ir


@define_intrinsic
def mask_lanes(_: Any, mask: Any, values: Any) -> Any:
    """Replace with -inf the lanes whose bit in the uint16 `mask` is clear."""

    def generate_ir(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        mask, values = arguments
        is_set = builder.bitcast(mask, ir.VectorType(ir.IntType(1), LANES))
        return builder.select(is_set, values, FLOATS(-math.inf))

    return lanes_type(types.uint16, lanes_type), generate_ir


@define_intrinsic
def store_indices_at_least(
    _: Any, values: Any, threshold: Any, first_index: Any, out: Any, start: Any
) -> Any:
    """Store `first_index + lane` for each lane that is at least `threshold`, and return their count.

    All sixteen int32 of `out[start : start + 16]` may be overwritten.
    """

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, threshold, first_index, _, start = arguments
        (out,) = get_array_arguments(context, builder, signature, arguments)
        is_selected = builder.fcmp_ordered(">=", *_broadcast_scalars(builder, (values, threshold)))
        mask = builder.zext(builder.bitcast(is_selected, ir.IntType(LANES)), I64)
        if HAS_AVX512:
            indices = builder.add(emit_broadcast(builder, first_index, INTS), _LANE_INDICES)
            name = "llvm.experimental.vector.compress.v16i32"
            compressed = emit_call(builder, name, INTS, indices, is_selected, INTS(ir.Undefined))
            emit_store(builder, compressed, out.data, start)
            return builder.ctpop(mask)
        table_type = types.Array(types.uint8, 2, "C")
        table = context.make_array(table_type)(
            context, builder, context.make_constant_array(builder, table_type, _SET_BIT_POSITIONS)
        )
        half_type = ir.VectorType(I32, 8)
        count = I64(0)
        for lane in (0, 8):
            byte = builder.and_(builder.lshr(mask, I64(lane)), I64(255))
            positions = emit_load(
                builder, table.data, builder.mul(byte, I64(8)), ir.VectorType(ir.IntType(8), 8)
            )
            base = emit_broadcast(builder, builder.add(first_index, I32(lane)), half_type)
            indices = builder.add(base, builder.zext(positions, half_type))
            emit_store(builder, indices, out.data, builder.add(start, count))
            count = builder.add(count, builder.ctpop(byte))
        return count

    return types.int64(lanes_type, types.float32, types.int32, out, types.intp), generate_ir


@define_intrinsic
def unpack_bfloat16(_: Any, words: Any) -> Any:
    """Return the upper and the lower bfloat16 of each lane."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], INTS)
        upper = builder.bitcast(builder.and_(bits, INTS(-0x10000)), FLOATS)
        lower = builder.bitcast(builder.shl(bits, INTS(16)), FLOATS)
        return context.make_tuple(builder, signature.return_type, [upper, lower])

    return types.UniTuple(lanes_type, 2)(lanes_type), generate_ir


@define_intrinsic
def compute_exp2(_: Any, exponents: Any) -> Any:
    """Return 2^exponent in each lane, with a relative error of 3e-6."""
    return lanes_type(lanes_type), lambda _, builder, __, values: vector_ir.emit_exp2(
        builder, values[0], 127.0
    )


def _emit_butterfly(builder: Any, combine: Callable[..., Any], vector: Any, strides: tuple[int, ...]) -> Any:
    for stride in strides:
        partners = vector_ir.emit_shuffle(builder, vector, vector, (i ^ stride for i in range(LANES)))
        vector = combine(builder, vector, partners)
    return vector


def _define_reduction(combine: Callable[..., Any]) -> Any:
    def generate_ir(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.extract_element(_emit_butterfly(builder, combine, arguments[0], (8, 4, 2, 1)), I32(0))

    return define_intrinsic(lambda _, values: (types.float32(lanes_type), generate_ir))


def _emit_max_abs(builder: Any, left: Any, right: Any) -> Any:
    """Take the larger magnitude. Comparing the bits makes NaN the largest."""
    magnitudes = (builder.and_(builder.bitcast(side, INTS), INTS(0x7FFFFFFF)) for side in (left, right))
    return builder.bitcast(emit_call(builder, "llvm.smax.v16i32", INTS, *magnitudes), FLOATS)


reduce_max = _define_reduction(vector_ir.emit_maximum)
reduce_max_abs = _define_reduction(_emit_max_abs)
reduce_sum = _define_reduction(ir.IRBuilder.fadd)


@define_intrinsic
def reduce_half_sums(_: Any, values: Any) -> Any:
    """Return the sum of lanes 0 and 1 of every four, and the sum of lanes 2 and 3."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = _emit_butterfly(builder, ir.IRBuilder.fadd, arguments[0], (8, 4, 1))
        half_sums = [builder.extract_element(sums, I32(lane)) for lane in (0, 2)]
        return context.make_tuple(builder, signature.return_type, half_sums)

    return types.UniTuple(types.float32, 2)(lanes_type), generate_ir


@define_intrinsic
def select_max_abs(_: Any, left: Any, right: Any) -> Any:
    """Return the larger magnitude in each lane; NaN is the largest."""
    return lanes_type(lanes_type, lanes_type), lambda _, builder, __, values: _emit_max_abs(builder, *values)


@define_intrinsic
def make_zero_lanes(_: Any) -> Any:
    """Return sixteen zeros."""
    return lanes_type(), lambda *_: FLOATS(0)


@define_intrinsic
def load_lanes(_: Any, source: Any, start: Any) -> Any:
    """Load sixteen 4-byte elements from `source.flat[start:]` as float32."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (source,) = get_array_arguments(context, builder, signature, arguments)
        return emit_load(builder, source.data, arguments[1], FLOATS)

    return lanes_type(source, types.intp), generate_ir


@define_intrinsic
def load_padded(_: Any, source: Any, start: Any, count: Any) -> Any:
    """Load at most `count` float32 from the C-ordered `source.flat[start:]`, padded with zeros."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, start, count = arguments
        (source,) = get_array_arguments(context, builder, signature, arguments)
        result = cgutils.alloca_once(builder, FLOATS)
        with builder.if_else(builder.icmp_signed(">=", count, I64(LANES)), likely=True) as (full, partial):
            with full:
                builder.store(emit_load(builder, source.data, start, FLOATS), result)
            with partial:
                counts = emit_broadcast(builder, builder.trunc(count, I32), INTS)
                mask = builder.icmp_signed("<", _LANE_INDICES, counts)
                address = builder.gep(source.data, [start])
                loaded = emit_call(builder, "llvm.masked.load.v16f32.p0", FLOATS, address, mask, FLOATS(0))
                builder.store(loaded, result)
        return builder.load(result)

    return (lanes_type(source, types.intp, types.intp), generate_ir) if source.layout == "C" else None


@define_intrinsic
def store_rounded(_: Any, target: Any, start: Any, values: Any) -> Any:
    """Round `values`, store them in the integer array `target.flat[start:]`, and return them as float32."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, start, values = arguments
        (target_array,) = get_array_arguments(context, builder, signature, arguments)
        rounded = emit_call(builder, "llvm.rint.v16f32", FLOATS, values)
        vector_type = ir.VectorType(context.get_value_type(target.dtype), LANES)
        emit_store(
            builder, builder.trunc(builder.fptosi(rounded, INTS), vector_type), target_array.data, start
        )
        return rounded

    return lanes_type(target, types.intp, lanes_type), generate_ir


@define_intrinsic
def store_lanes(_: Any, target: Any, start: Any, values: Any) -> Any:
    """Store `values` in the float32 array `target.flat[start:]`."""

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _, start, values = arguments
        (target,) = get_array_arguments(context, builder, signature, arguments)
        emit_store(builder, values, target.data, start)
        return context.get_dummy_value()

    return types.void(target, types.intp, lanes_type), generate_ir
