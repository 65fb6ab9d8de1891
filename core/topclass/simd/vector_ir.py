"""Emitters of LLVM IR for vector arithmetic, used by this package's intrinsics.

All vectors are 64 bytes long, and LLVM splits them to fit the processor. The integer multiply-add
instructions are named explicitly on x86 and have portable equivalents elsewhere.
"""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import types

from topclass.jit.numba_internals import cgutils, get_cpu_features

_CPU_FEATURES = get_cpu_features()
HAS_AVX512 = "+avx512bw" in _CPU_FEATURES
_HAS_AVX2 = "+avx2" in _CPU_FEATURES
# VNNI accumulates byte products in int32. Without it they accumulate in int16, and the operands are
# limited so that the sum of two products fits.
HAS_VNNI = HAS_AVX512 and "+avx512vnni" in _CPU_FEATURES
MAX_UNSIGNED_BYTE = 255 if HAS_VNNI else 181
MAX_SIGNED_BYTE = 127 if HAS_VNNI else 90
LANES = 16
I32 = ir.IntType(32)
I64 = ir.IntType(64)
INTS = ir.VectorType(I32, LANES)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
_SHORTS = ir.VectorType(ir.IntType(16), 2 * LANES)
_BYTES = ir.VectorType(ir.IntType(8), 4 * LANES)
# Polynomials for 2^t on [-0.5, 0.5], highest order first, with errors of 3e-6 and 1e-4.
_EXP2_POLYNOMIAL = (0.00957004127, 0.0559178698, 0.240247464, 0.693121814, 0.999999261)
_LOW_PRECISION_EXP2_POLYNOMIAL = (0.0550891058, 0.242607064, 0.693276448, 0.999928763)
_MIN_EXPONENT = -86.0  # Keeps later products out of the slow denormal range.


def get_array_arguments(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return the array structures among an intrinsic's arguments, in order."""
    return [
        context.make_array(argument_type)(context, builder, argument)
        for argument_type, argument in zip(signature.args, arguments, strict=True)
        if isinstance(argument_type, types.Array)
    ]


def emit_call(builder: Any, name: str, result_type: Any, *operands: Any) -> Any:
    """Call the LLVM intrinsic `name`."""
    signature = ir.FunctionType(result_type, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _emit_elementwise(builder: Any, name: str, *operands: Any) -> Any:
    operand_type = operands[0].type
    if isinstance(operand_type, ir.VectorType):
        suffix = f"v{operand_type.count}{operand_type.element.intrinsic_name}"
    else:
        suffix = operand_type.intrinsic_name
    return emit_call(builder, f"llvm.{name}.{suffix}", operand_type, *operands)


def emit_shuffle(builder: Any, left: Any, right: Any, lanes: Iterable[int]) -> Any:
    """Select `lanes` from the concatenation of `left` and `right`."""
    lanes = list(lanes)
    return builder.shuffle_vector(left, right, ir.VectorType(I32, len(lanes))(lanes))


def emit_broadcast(builder: Any, value: Any, vector_type: Any) -> Any:
    """Copy a scalar to every lane."""
    vector = builder.insert_element(vector_type(ir.Undefined), value, I32(0))
    return emit_shuffle(builder, vector, vector, [0] * vector_type.count)


def emit_load(builder: Any, data: Any, index: Any, vector_type: Any) -> Any:
    """Load a vector from `data[index:]`."""
    return builder.load(builder.bitcast(builder.gep(data, [index]), vector_type.as_pointer()), align=4)


def emit_store(builder: Any, value: Any, data: Any, index: Any) -> None:
    """Store a vector at `data[index:]`."""
    builder.store(value, builder.bitcast(builder.gep(data, [index]), value.type.as_pointer()), align=4)


def emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    """Take the elementwise maximum, or `right` where either operand is NaN."""
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def emit_absolute(builder: Any, value: Any) -> Any:
    """Take the elementwise absolute value."""
    return _emit_elementwise(builder, "fabs", value)


def _emit_x86(builder: Any, avx512_name: str, avx2_name: str, result_type: Any, left: Any, right: Any) -> Any:
    """Apply one AVX-512 instruction, or its AVX2 equivalent to each half."""
    if HAS_AVX512:
        return emit_call(builder, f"llvm.x86.avx512.{avx512_name}.512", result_type, left, right)
    half_count = left.type.count // 2
    half_type = ir.VectorType(result_type.element, result_type.count // 2)
    halves = (
        [emit_shuffle(builder, side, side, range(start, start + half_count)) for side in (left, right)]
        for start in (0, half_count)
    )
    low, high = (emit_call(builder, f"llvm.x86.avx2.{avx2_name}", half_type, *half) for half in halves)
    return emit_shuffle(builder, low, high, range(result_type.count))


def _add_adjacent_lanes(builder: Any, products: Any) -> Any:
    count = products.type.count
    return builder.add(*(emit_shuffle(builder, products, products, range(i, count, 2)) for i in (0, 1)))


def add_int16_products(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """Add to each int32 lane of `total` the dot product of the two int16 in that lane of each operand."""
    left, right = (builder.bitcast(side, _SHORTS) for side in (left, right))
    if _HAS_AVX2:
        return builder.add(total, _emit_x86(builder, "pmaddw.d", "pmadd.wd", INTS, left, right))
    products = builder.mul(*(builder.sext(side, ir.VectorType(I32, 2 * LANES)) for side in (left, right)))
    return builder.add(total, _add_adjacent_lanes(builder, products))


def add_int16_minima(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """Add to each int32 lane of `total` the two elementwise int16 minima in that lane."""
    minima = _emit_elementwise(builder, "smin", *(builder.bitcast(side, _SHORTS) for side in (left, right)))
    return add_int16_products(builder, total, minima, _SHORTS(1))


def add_int8_products(builder: Any, total: Any, signed: Any, unsigned: Any) -> Any:
    """Add to each lane of `total` the dot product of the four bytes in that lane of each operand.

    Without VNNI, each int16 half of a lane takes two of the products and may wrap around.
    """
    signed, unsigned = (builder.bitcast(side, _BYTES) for side in (signed, unsigned))
    if HAS_VNNI:
        return emit_call(builder, "llvm.x86.avx512.vpdpbusd.512", INTS, total, unsigned, signed)
    if _HAS_AVX2:
        pair_sums = _emit_x86(builder, "pmaddubs.w", "pmadd.ub.sw", _SHORTS, unsigned, signed)
    else:
        extended_type = ir.VectorType(_SHORTS.element, 4 * LANES)
        products = builder.mul(builder.zext(unsigned, extended_type), builder.sext(signed, extended_type))
        pair_sums = _add_adjacent_lanes(builder, products)
    return builder.bitcast(builder.add(builder.bitcast(total, _SHORTS), pair_sums), INTS)


def finalize_int8_sums(builder: Any, total: Any) -> Any:
    """Convert an accumulator of `add_int8_products` to one int32 per lane."""
    return total if HAS_VNNI else add_int16_products(builder, INTS(None), total, _SHORTS(1))


def add_products(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """Compute `total + left * right` in floating point."""
    return _emit_elementwise(builder, "fmuladd", left, right, total)


def add_squared_differences(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """Compute `total + (left - right) ** 2` in floating point."""
    difference = builder.fsub(left, right)
    return add_products(builder, total, difference, difference)


def add_absolute_differences(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """Compute `total + abs(left - right)` in floating point."""
    return builder.fadd(total, emit_absolute(builder, builder.fsub(left, right)))


def emit_exp2(builder: Any, exponent: Any, max_exponent: float, low_precision: bool = False) -> Any:
    """Compute 2^exponent for a float32 scalar or vector, with `exponent` clamped to [-86, max_exponent]."""
    is_vector = exponent.type == FLOATS
    float_type = FLOATS if is_vector else ir.FloatType()
    int_type = INTS if is_vector else I32
    exponent = emit_maximum(builder, exponent, float_type(_MIN_EXPONENT))
    limit = float_type(max_exponent)
    exponent = builder.select(builder.fcmp_ordered("<", exponent, limit), exponent, limit)
    rounded = _emit_elementwise(builder, "rint", exponent)
    fraction = builder.fsub(exponent, rounded)
    leading, *coefficients = _LOW_PRECISION_EXP2_POLYNOMIAL if low_precision else _EXP2_POLYNOMIAL
    mantissa = float_type(leading)
    for coefficient in coefficients:
        mantissa = add_products(builder, float_type(coefficient), mantissa, fraction)
    if HAS_AVX512 and is_vector:  # One instruction replaces the three below.
        all_lanes = ir.IntType(LANES)(-1)
        current_rounding_mode = I32(4)
        name = "llvm.x86.avx512.mask.scalef.ps.512"
        return emit_call(builder, name, FLOATS, mantissa, rounded, mantissa, all_lanes, current_rounding_mode)
    exponent_bits = builder.shl(builder.fptosi(rounded, int_type), int_type(23))
    return builder.bitcast(builder.add(builder.bitcast(mantissa, int_type), exponent_bits), float_type)
