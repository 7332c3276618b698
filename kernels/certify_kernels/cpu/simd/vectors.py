"""Fixed-width vectors for Numba, as LLVM's own vector types, which every processor can run.

A vector is a value in registers. Operands have equal types, integers wrap, and no address is checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

LINE = 64
"""This is the number of bytes in a cache line, and in the widest register."""


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Allocate an array that starts on a cache line. NumPy's do not, and a load across two costs double."""
    return _aligned(np.zeros, shape, dtype)


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    return _aligned(np.empty, shape, dtype)


def _aligned(allocate: Callable[..., NDArray[Any]], shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    memory = allocate(math.prod(shape) * np.dtype(dtype).itemsize + LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % LINE)


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def instruction(define: Callable[..., Any]) -> Callable[..., Any]:
    """Define an intrinsic. `define` takes the argument types, and returns a signature and a code emitter."""
    return intrinsic(prefer_literal=True)(define)  # type: ignore[no-any-return]


def pick_lanes(builder: Any, vector: Any, lanes: Any, second: Any = None) -> Any:
    order = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, vector if second is None else second, order)


def _address(context: Any, builder: Any, signature: Any, values: Any, vector: Vector) -> Any:
    table_type = signature.args[0]
    table = context.make_array(table_type)(context, builder, values[0])
    place = [context.cast(builder, values[axis], signature.args[axis], types.intp) for axis in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, table_type, table, place)
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


@instruction
def load(typing: Any, table: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Load `table[row, column:column + lanes]`, for a constant number of lanes."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(table.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, vector), align=1)

    return vector(table, row, column, lanes), emit


@instruction
def store(typing: Any, table: Any, row: Any, column: Any, vector: Any) -> Any:
    if vector.dtype != table.dtype:
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _address(context, builder, signature, values, vector), align=1)

    return types.void(table, row, column, vector), emit


@instruction
def prefetch(typing: Any, table: Any, row: Any, column: Any) -> Any:
    """Start to load the cache line of `table[row, column]`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, flag = _address(context, builder, signature, values, Vector(types.uint8, 1)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(3), flag(1)])  # To read, into every cache, as data.

    return types.void(table, row, column), emit


@instruction
def splat(typing: Any, value: Any, like: Any) -> Any:
    """Make a vector of the type of `like`, with `value` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _splat(builder, context.cast(builder, values[0], value, like.dtype), values[1].type)

    return like(value, like), emit


def _splat(builder: Any, element: Any, kind: Any) -> Any:
    first = builder.insert_element(kind(ir.Undefined), element, ir.IntType(32)(0))
    return pick_lanes(builder, first, [0] * kind.count)


@instruction
def convert(typing: Any, vector: Any, dtype: Any) -> Any:
    """Convert each lane to the NumPy type `dtype`. A float becomes an integer by truncation, and must fit."""
    old, new = vector.dtype, getattr(dtype, "instance_type", None) or dtype.dtype
    result = Vector(new, vector.lanes)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if old == new:
            return values[0]
        if isinstance(old, types.Float) and isinstance(new, types.Float):
            change = builder.fpext if new.bitwidth > old.bitwidth else builder.fptrunc
        elif isinstance(old, types.Float):
            change = builder.fptosi
        elif isinstance(new, types.Float):
            change = builder.sitofp if old.signed else builder.uitofp
        elif new.bitwidth < old.bitwidth:
            change = builder.trunc
        else:
            change = builder.sext if old.signed else builder.zext
        return change(values[0], context.get_value_type(result))

    return result(vector, dtype), emit


@instruction
def n_lanes(typing: Any, vector: Any) -> Any:
    """Return the number of lanes as a compile-time constant, which an array's `itemsize` is not."""
    return types.int64(vector), lambda context, *_: context.get_constant(types.int64, vector.lanes)


@instruction
def item_bytes(typing: Any, table: Any) -> Any:
    """Return an array's `itemsize` as a compile-time constant."""
    size = table.dtype.bitwidth // 8
    return types.int64(table), lambda context, *_: context.get_constant(types.int64, size)


@instruction
def as_bytes(typing: Any, vector: Any) -> Any:
    result = Vector(types.uint8, vector.lanes * vector.dtype.bitwidth // 8)
    return result(vector), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(result)
    )


@instruction
def absolute(typing: Any, value: Any) -> Any:
    """Return the absolute value of a float, or of each lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, lanes = values[0].type, f"v{value.lanes}" if isinstance(value, Vector) else ""
        name = f"llvm.fabs.{lanes}f{getattr(value, 'dtype', value).bitwidth}"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind]), name), values
        )

    return value(value), emit


@instruction
def multiply_add(typing: Any, first: Any, second: Any, third: Any) -> Any:
    """Return `first * second + third`, rounded once or twice, whichever is faster. The rule never uses it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(builder.fmul(*values[:2], flags=["contract"]), values[2], flags=["contract"])

    return (first(first, second, third), emit) if first == second == third else None


@instruction
def in_lanes(typing: Any, bits: Any, chosen: Any, rest: Any) -> Any:
    """Take lane i from `chosen` where bit i of a uint64 is set, and otherwise from `rest`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        mask = builder.trunc(values[0], ir.IntType(chosen.lanes))
        return builder.select(builder.bitcast(mask, ir.VectorType(ir.IntType(1), chosen.lanes)), *values[1:])

    return (chosen(types.uint64, chosen, rest), emit) if chosen == rest else None


def _compare(builder: Any, dtype: Any, relation: str, first: Any, second: Any) -> Any:
    if isinstance(dtype, types.Float):
        return builder.fcmp_ordered(relation, first, second)
    return (builder.icmp_signed if dtype.signed else builder.icmp_unsigned)(relation, first, second)


def _add(builder: Any, dtype: Any, first: Any, second: Any) -> Any:
    return (builder.fadd if isinstance(dtype, types.Float) else builder.add)(first, second)


def _subtract(builder: Any, dtype: Any, first: Any, second: Any) -> Any:
    return (builder.fsub if isinstance(dtype, types.Float) else builder.sub)(first, second)


def _multiply(builder: Any, dtype: Any, first: Any, second: Any) -> Any:
    return (builder.fmul if isinstance(dtype, types.Float) else builder.mul)(first, second)


def _divide(builder: Any, dtype: Any, first: Any, second: Any) -> Any:
    return builder.fdiv(first, second)


def _larger(builder: Any, dtype: Any, first: Any, second: Any) -> Any:
    return builder.select(_compare(builder, dtype, ">", first, second), first, second)


def _smaller(builder: Any, dtype: Any, first: Any, second: Any) -> Any:
    return builder.select(_compare(builder, dtype, "<", first, second), first, second)


def _lane_by_lane(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Define an operation on two vectors, or on two scalars, which then keep their type."""

    def define(typing: Any, first: Any, second: Any) -> Any:
        if types.unliteral(first) != types.unliteral(second):
            return None
        kind = types.unliteral(first)
        dtype = getattr(kind, "dtype", kind)
        return kind(kind, kind), lambda context, builder, _, values: operation(builder, dtype, *values)

    return instruction(define)


def _folded(builder: Any, operation: Callable[..., Any], dtype: Any, vector: Any, lanes: int) -> Any:
    while (half := vector.type.count // 2) >= lanes:
        vector = operation(
            builder, dtype, *(pick_lanes(builder, vector, range(at, at + half)) for at in (0, half))
        )
    return vector


def _across_lanes(operation: Callable[..., Any]) -> Callable[..., Any]:
    def define(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.extract_element(
                _folded(builder, operation, vector.dtype, values[0], 1), ir.IntType(32)(0)
            )

        return vector.dtype(vector), emit

    return instruction(define)


def _lanes_where(relation: str) -> Callable[..., Any]:
    """Define a comparison whose result is a uint64, with lane i in bit i."""

    def define(typing: Any, first: Any, second: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            holds = _compare(builder, first.dtype, relation, *values)
            return builder.zext(builder.bitcast(holds, ir.IntType(first.lanes)), ir.IntType(64))

        return (types.uint64(first, second), emit) if first == second else None

    return instruction(define)


@instruction
def any_at_most(typing: Any, vector: Any, limit: Any) -> Any:
    """Return 1 if a lane is at most the scalar `limit`, and otherwise 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        least = _folded(builder, _smaller, vector.dtype, values[0], max(vector.lanes // 4, 8))
        limits = _splat(builder, context.cast(builder, values[1], limit, vector.dtype), least.type)
        bits = builder.bitcast(
            _compare(builder, vector.dtype, "<=", least, limits), ir.IntType(least.type.count)
        )
        return builder.zext(builder.icmp_unsigned("!=", bits, bits.type(0)), ir.IntType(64))

    return types.int64(vector, limit), emit


@instruction
def add_in_order(typing: Any, total: Any, vector: Any) -> Any:
    """Add the lanes to a scalar one by one, from the first to the last."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = values[0]
        for lane in map(ir.IntType(32), range(vector.lanes)):
            result = _add(builder, vector.dtype, result, builder.extract_element(values[1], lane))
        return result

    return vector.dtype(vector.dtype, vector), emit


def _define_operator(symbol: Any, operation: Callable[..., Any]) -> None:
    type_callable(symbol)(
        lambda _: lambda first, second: first if isinstance(first, Vector) and first == second else None
    )
    lower_builtin(symbol, Vector, Vector)(
        lambda _, builder, signature, values: operation(builder, signature.return_type.dtype, *values)
    )


_define_operator(operator.add, _add)
_define_operator(operator.sub, _subtract)
_define_operator(operator.mul, _multiply)
_define_operator(operator.truediv, _divide)
_define_operator(operator.rshift, lambda builder, _, first, second: builder.ashr(first, second))
_define_operator(operator.and_, lambda builder, _, first, second: builder.and_(first, second))
larger, smaller = _lane_by_lane(_larger), _lane_by_lane(_smaller)
sum_of_lanes, largest_lane, smallest_lane = (_across_lanes(step) for step in (_add, _larger, _smaller))
lanes_at_most, lanes_equal = _lanes_where("<="), _lanes_where("==")
