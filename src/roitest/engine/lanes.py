"""Vectors of eight float64 values for numba, which LLVM maps onto any processor's registers.

numba's own vectoriser cannot keep a block of sums in registers, and that is where a
convolution's speed lies. Nothing here checks bounds, and the functions exist only in kernels.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, Protocol

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from roitest.arrays import Array, Floats

LANES = 8
HAS_WIDE_REGISTERS = bool(binding.get_host_cpu_features().get("avx512f"))
"""With AVX-512 there are registers for 32 vectors, and elsewhere for at most 8."""


class Flags(Protocol):
    def __or__(self, other: Flags) -> Flags: ...
    def __and__(self, other: Flags) -> Flags: ...


class Lanes(Protocol):
    def __add__(self, other: Lanes) -> Lanes: ...
    def __sub__(self, other: Lanes) -> Lanes: ...
    def __mul__(self, other: Lanes) -> Lanes: ...
    def __truediv__(self, other: Lanes) -> Lanes: ...
    def __ge__(self, other: Lanes) -> Flags: ...


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, element: Any) -> None:
        self.llvm = ir.VectorType(element, LANES)
        super().__init__(name)


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


register_model(_VectorType)(_VectorModel)
_LANES = _VectorType("Lanes", ir.DoubleType())
_FLAGS = _VectorType("Flags", ir.IntType(1))
_INT32 = ir.IntType(32)


def instruction(result: Any, emit: Callable[..., Any], arity: int) -> Any:
    """A numba function whose body is `emit(builder, *arguments)`. Arrays arrive as pointers.

    `result` is its type, or a function from the arguments' types to that.
    """

    def typed(*argument_types: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            unwrapped = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(signature.args, arguments, strict=True)
            ]
            return emit(builder, *unwrapped) or context.get_dummy_value()

        widened = [types.int64 if isinstance(t, types.Integer) else t for t in argument_types]
        kind = result if isinstance(result, types.Type) else result(*argument_types)
        return kind(*widened), generate

    by_arity = {
        1: lambda _, a: typed(a),
        2: lambda _, a, b: typed(a, b),
        3: lambda _, a, b, c: typed(a, b, c),
        4: lambda _, a, b, c, d: typed(a, b, c, d),
    }
    return intrinsic(by_arity[arity])


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    signature = ir.FunctionType(_LANES.llvm, [_LANES.llvm] * len(vectors))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, vectors)


def _element(builder: Any, data: Any, index: Any) -> Any:
    return builder.gep(data, [index])


def _vector_at(builder: Any, data: Any, index: Any) -> Any:
    return builder.bitcast(_element(builder, data, index), _LANES.llvm.as_pointer())


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))


def _store(builder: Any, data: Any, index: Any, vector: Any) -> None:
    builder.store(vector, _vector_at(builder, data, index), align=8)


def _store_some(builder: Any, data: Any, index: Any, vector: Any, count: Any) -> None:
    place = builder.bitcast(_element(builder, data, index), vector.type.as_pointer())
    arguments = [vector, place, _INT32(4), _first_lanes(builder, count)]
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    name = f"llvm.masked.store.v{LANES}{vector.type.element.intrinsic_name}.p0"
    builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _fill_indices(builder: Any, data: Any, index: Any, value: Any, count: Any) -> None:
    _store_some(builder, data, index, _spread(builder, builder.trunc(value, _INT32)), count)


def _load_index(builder: Any, data: Any, index: Any) -> Any:
    return builder.sext(builder.load(_element(builder, data, index)), ir.IntType(64))


def _nonzero_indices(builder: Any, data: Any, index: Any) -> Any:
    vector = ir.VectorType(_INT32, LANES)
    place = builder.bitcast(_element(builder, data, index), vector.as_pointer())
    return builder.icmp_signed("!=", builder.load(place, align=4), vector(None))


def _store_index(builder: Any, data: Any, index: Any, value: Any) -> None:
    builder.store(builder.trunc(value, _INT32), _element(builder, data, index))


def _first_lanes(builder: Any, count: Any) -> Any:
    counting = ir.VectorType(_INT32, LANES)(list(range(LANES)))
    return builder.icmp_signed("<", counting, _spread(builder, builder.trunc(count, _INT32)))


def _bits(builder: Any, flags: Any) -> Any:
    return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))


def _lane_sum(builder: Any, vector: Any) -> Any:
    for apart in (4, 2, 1):
        partners = ir.VectorType(_INT32, LANES)([i ^ apart for i in range(LANES)])
        vector = builder.fadd(vector, builder.shuffle_vector(vector, vector, partners))
    return builder.extract_element(vector, _INT32(0))


def _all_set(builder: Any, flags: Any) -> Any:
    return builder.icmp_unsigned(
        "==", builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(LANES)(-1)
    )


def _operator(symbol: Any, operand: _VectorType, result: _VectorType, emit: Any) -> None:
    compute = instruction(result, emit, 2)

    def choose(a: Any, b: Any) -> Any:
        return (lambda a, b: compute(a, b)) if a == b == operand else None

    choose.__annotations__.clear()  # numba compares this signature with the lambda's
    overload(symbol, jit_options={"forceinline": True, "_nrt": False})(choose)


_operator(operator.add, _LANES, _LANES, ir.IRBuilder.fadd)
_operator(operator.sub, _LANES, _LANES, ir.IRBuilder.fsub)
_operator(operator.mul, _LANES, _LANES, ir.IRBuilder.fmul)
_operator(operator.truediv, _LANES, _LANES, ir.IRBuilder.fdiv)
_operator(operator.ge, _LANES, _FLAGS, lambda b, x, y: b.fcmp_ordered(">=", x, y))
_operator(operator.or_, _FLAGS, _FLAGS, ir.IRBuilder.or_)
_operator(operator.and_, _FLAGS, _FLAGS, ir.IRBuilder.and_)

spread: Callable[[float], Lanes] = instruction(_LANES, _spread, 1)
load: Callable[[Floats, int], Lanes] = instruction(
    _LANES, lambda b, data, i: b.load(_vector_at(b, data, i), align=8), 2
)
load_spread: Callable[[Floats, int], Lanes] = instruction(
    _LANES, lambda b, data, i: _spread(b, b.load(_element(b, data, i))), 2
)
load_index: Callable[[Array, int], int] = instruction(types.int64, _load_index, 2)
nonzero_indices: Callable[[Array, int], Flags] = instruction(_FLAGS, _nonzero_indices, 2)
store_index: Callable[[Array, int, int], None] = instruction(types.none, _store_index, 3)
store: Callable[[Floats, int, Lanes], None] = instruction(types.none, _store, 3)
store_some: Callable[[Floats, int, Lanes, int], None] = instruction(types.none, _store_some, 4)
"""Only so many of the first lanes."""
fill_indices: Callable[[Array, int, int, int], None] = instruction(types.none, _fill_indices, 4)
"""Store one index so many times, up to `LANES`."""
lane: Callable[[Lanes, int], float] = instruction(types.float64, ir.IRBuilder.extract_element, 2)
magnitude: Callable[[Lanes], Lanes] = instruction(_LANES, lambda b, x: _call(b, "fabs", x), 1)
multiply_add: Callable[[Lanes, Lanes, Lanes], Lanes] = instruction(
    _LANES, lambda b, x, y, z: _call(b, "fmuladd", x, y, z), 3
)
larger: Callable[[Lanes, Lanes], Lanes] = instruction(
    _LANES, lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y), 2
)
"""The second argument wherever either is NaN."""
where: Callable[[Flags, Lanes, Lanes], Lanes] = instruction(_LANES, ir.IRBuilder.select, 3)
all_set: Callable[[Flags], bool] = instruction(types.boolean, _all_set, 1)
first_lanes: Callable[[int], Flags] = instruction(_FLAGS, _first_lanes, 1)
"""Set for so many."""
lane_sum: Callable[[Lanes], float] = instruction(types.float64, _lane_sum, 1)
bits: Callable[[Flags], int] = instruction(types.int64, _bits, 1)
"""Bit i is lane i's flag."""
lowest_bit: Callable[[int], int] = instruction(
    types.int64, lambda b, x: b.cttz(x, ir.IntType(1)(1)), 1
)
"""The number of the lowest bit that is set. There must be one."""
count_bits: Callable[[int], int] = instruction(types.int64, ir.IRBuilder.ctpop, 1)
pointer: Callable[[Array], Array] = instruction(
    lambda array: types.CPointer(array.dtype), lambda _, data: data, 1
)
"""An array that can only be indexed. It is passed in one register, where an array takes seven."""
shifted: Callable[[Array, int], Array] = instruction(
    lambda data, _: data, lambda b, data, i: b.gep(data, [i]), 2
)
"""A `pointer` to so many elements later."""
