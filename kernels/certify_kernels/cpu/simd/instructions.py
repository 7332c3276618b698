"""The few machine instructions that LLVM does not reliably find by itself, and tests for their presence."""

from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from .vectors import Vector, instruction, pick_lanes

_PAIR_PRODUCTS = {32: "llvm.x86.avx2.pmadd.wd", 64: "llvm.x86.avx512.pmaddw.d.512"}
_BYTE_GAP_SUMS = {32: "llvm.x86.avx2.psad.bw", 64: "llvm.x86.avx512.psad.bw.512"}


def register_bytes() -> int:
    """Return the width of the x86 integer vectors that Numba compiles for, or 0 for portable code."""
    return 64 if _target_has("avx512bw") else 32 if _target_has("avx2") else 0


def multiplies_bytes() -> bool:
    """Return whether the target has AVX-512 VNNI, which adds products of bytes in 32 bits."""
    return register_bytes() == 64 and _target_has("avx512vnni")


def has_narrow_products() -> bool:
    """Return whether the target is AVX2, which multiplies bytes too, but adds the products in 16 bits."""
    return register_bytes() == 32


@cache
def _target_has(feature: str) -> bool:
    _triple, _processor, features = cpu_target.target_context.codegen().magic_tuple()
    return f"+{feature}" in features.split(",")


@instruction
def lowest_bit(typing: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of a uint64 that is not zero."""
    return types.int64(types.uint64), lambda context, builder, _, values: builder.cttz(
        values[0], cgutils.true_bit
    )


@instruction
def count_bits(typing: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, _, values: builder.ctpop(values[0])


@instruction
def permuted(typing: Any, vector: Any, order: Any) -> Any:
    """Permute eight 32-bit lanes, so that lane i gets lane `order[i]`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = values[0]
        if register_bytes():
            kind = ir.FunctionType(result.type, [result.type] * 2)
            return builder.call(
                cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.permd"), values
            )
        for lane in map(ir.IntType(32), range(8)):
            value = builder.extract_element(values[0], builder.extract_element(values[1], lane))
            result = builder.insert_element(result, value, lane)
        return result

    return (vector(vector, order), emit) if vector == order else None


@instruction
def pair_products(typing: Any, first: Any, second: Any) -> Any:
    """Read both vectors as int16, multiply them, and add each two neighbours into an int32."""
    result = Vector(types.int32, first.lanes * first.dtype.bitwidth // 32)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _pair_products(builder, *(_reinterpreted(builder, v, 16, 2 * result.lanes) for v in values))

    return (result(first, second), emit) if first == second else None


@instruction
def add_byte_products(typing: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add four products of a uint8 and an int8 to each 32-bit lane. This needs `multiplies_bytes()`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _by_registers(builder, "llvm.x86.avx512.vpdpbusd.512", values, 32)

    return (sums(sums, unsigned, signed), emit) if sums == unsigned == signed else None


@instruction
def add_narrow_products(typing: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add two products of a uint8 and an int8 to each 16-bit half. This needs `has_narrow_products()`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        factors = [_reinterpreted(builder, value, 8, 4 * sums.lanes) for value in values[1:]]
        products = _by_registers(builder, "llvm.x86.avx2.pmadd.ub.sw", factors, 16)
        return builder.bitcast(
            builder.add(builder.bitcast(values[0], products.type), products), values[0].type
        )

    return (sums(sums, unsigned, signed), emit) if sums == unsigned == signed else None


@instruction
def square_sums(typing: Any, vector: Any) -> Any:
    """Square the uint8 or int16 lanes, and add the squares from each four bytes into an int32."""
    result = Vector(types.int32, vector.lanes * vector.dtype.bitwidth // 32)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = _reinterpreted(builder, values[0], 16, 2 * result.lanes)
        if vector.dtype == types.int16:
            return _pair_products(builder, words, words)
        # A mask and a shift widen bytes faster than a shuffle does.
        mask, shift = (ir.Constant(words.type, [number] * words.type.count) for number in (255, 8))
        even, odd = builder.and_(words, mask), builder.lshr(words, shift)
        return builder.add(_pair_products(builder, even, even), _pair_products(builder, odd, odd))

    return result(vector), emit


@instruction
def byte_gap_sums(typing: Any, first: Any, second: Any) -> Any:
    """Read both vectors as uint8, and add each eight neighbouring absolute differences into an int64."""
    result = Vector(types.int64, first.lanes * first.dtype.bitwidth // 64)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b = (_reinterpreted(builder, value, 8, 8 * result.lanes) for value in values)
        if register_bytes():
            return _by_registers(builder, _BYTE_GAP_SUMS[register_bytes()], (a, b), 64)
        gaps = builder.select(builder.icmp_unsigned(">", a, b), builder.sub(a, b), builder.sub(b, a))
        sums = _sums_of_neighbours(
            builder, builder.zext(gaps, ir.VectorType(ir.IntType(16), a.type.count)), 8
        )
        return builder.zext(sums, context.get_value_type(result))

    return (result(first, second), emit) if first == second else None


def _pair_products(builder: Any, first: Any, second: Any) -> Any:
    if register_bytes():
        return _by_registers(builder, _PAIR_PRODUCTS[register_bytes()], (first, second), 32)
    wide = ir.VectorType(ir.IntType(32), first.type.count)
    return _sums_of_neighbours(builder, builder.mul(builder.sext(first, wide), builder.sext(second, wide)), 2)


def _reinterpreted(builder: Any, vector: Any, bits: int, lanes: int) -> Any:
    return builder.bitcast(vector, ir.VectorType(ir.IntType(bits), lanes))


def _by_registers(builder: Any, name: str, vectors: Any, result_bits: int) -> Any:
    """Call an x86 intrinsic on each register's worth of the vectors, and join the results."""
    first = vectors[0]
    lanes = 8 * register_bytes() // first.type.element.width
    operand = ir.VectorType(first.type.element, lanes)
    result = ir.VectorType(ir.IntType(result_bits), 8 * register_bytes() // result_bits)
    kind = ir.FunctionType(result, [operand] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    parts = [
        builder.call(function, [pick_lanes(builder, v, range(start, start + lanes)) for v in vectors])
        for start in range(0, first.type.count, lanes)
    ]
    while len(parts) > 1:
        both = range(2 * parts[0].type.count)
        parts = [
            pick_lanes(builder, low, both, high) for low, high in zip(parts[::2], parts[1::2], strict=True)
        ]
    return parts[0]


def _sums_of_neighbours(builder: Any, vector: Any, run: int) -> Any:
    for _ in range(run.bit_length() - 1):
        vector = builder.add(
            *(pick_lanes(builder, vector, range(odd, vector.type.count, 2)) for odd in (0, 1))
        )
    return vector
