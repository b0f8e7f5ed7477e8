"""A vector type for Numba, so that kernels can say what stays in registers. LLVM maps it to the machine's own.

Vectors add, subtract, multiply and divide. `load`, `get` and `store` check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model

# The features that Numba compiles for, and by which it keys its cache.
_FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")  # type: ignore[attr-defined]
INSTRUCTIONS = next((name for name in ("avx512vnni", "avxvnni", "avx2") if f"+{name}" in _FEATURES), "portable")

LANES = 16
PANEL = 64 if INSTRUCTIONS == "avx512vnni" else 16  # columns of a matmul whose sums for four rows fit the registers
MAX_WEIGHT = 63 if INSTRUCTIONS == "avx2" else 127  # AVX2 adds two products in 16 bits: 2 * 255 * 63 just fits


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(name=f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _operation(typed: Callable[..., Any]) -> Any:
    """`typed` takes the arguments' types, and returns a signature and a function that emits the code."""
    return intrinsic(typed)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _shuffled(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes))


def _repeated(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), None)
    return _shuffled(builder, builder.insert_element(empty, value, ir.IntType(32)(0)), empty, [0] * lanes)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, vector: Any) -> Any:
    """Of the element that the first two arguments name: an array, and a tuple of indices."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    indices = zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True)
    offsets = [context.cast(builder, index, kind, types.intp) for index, kind in indices]
    return builder.bitcast(cgutils.get_item_pointer(context, builder, array_type, array, offsets), vector.as_pointer())


def _loader(lanes: int) -> Any:
    def typed(typing: Any, array: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector = context.get_value_type(signature.return_type)
            return builder.load(_address(context, builder, signature, arguments, vector), typ=vector, align=1)

        return Vector(array.dtype, lanes)(array, index), emit

    return _operation(typed)


def _filler(dtype: Any, lanes: int) -> Any:
    def typed(typing: Any, value: Any) -> Any:
        return Vector(dtype, lanes)(dtype), lambda _, builder, __, arguments: _repeated(builder, arguments[0], lanes)

    return _operation(typed)


load, load_panel = _loader(LANES), _loader(PANEL)
full, full_panel, int_panel = _filler(types.float32, LANES), _filler(types.float32, PANEL), _filler(types.int32, PANEL)


@_operation
def get(typing: Any, array: Any, index: Any) -> Any:
    """`array[index]`, without the test for negative indices."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        element = context.get_value_type(array.dtype)
        return builder.load(_address(context, builder, signature, arguments, element), typ=element)

    return array.dtype(array, index), emit


@_operation
def store(typing: Any, array: Any, index: Any, vector: Vector) -> Any:
    """Integers are narrowed to the array's type."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        stored = context.get_value_type(Vector(array.dtype, vector.lanes))
        value = arguments[2] if array.dtype == vector.dtype else builder.trunc(arguments[2], stored)
        builder.store(value, _address(context, builder, signature, arguments, stored), align=1)

    return types.void(array, index, vector), emit


def _elementwise(emit: Callable[..., Any]) -> Any:
    def typed(typing: Any, a: Vector, b: Vector) -> Any:
        return a(a, a), lambda _, builder, __, arguments: emit(builder, *arguments)

    return _operation(typed)


def _define(symbol: Any, instruction: str) -> None:
    """`contract` lets a product and a sum become one instruction."""
    operation = _elementwise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    overload(symbol)(lambda a, b: (lambda a, b: operation(a, b)) if isinstance(a, Vector) else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")

# Where either is NaN, these give the second.
maximum = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
minimum = _elementwise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


def _reduction(combine: Callable[..., Any]) -> Any:
    def typed(typing: Any, vector: Vector) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            [value] = arguments
            while half := value.type.count // 2:
                halves = (_shuffled(builder, value, value, [*range(start, start + half)]) for start in (0, half))
                value = combine(builder, *halves)
            return builder.extract_element(value, ir.IntType(32)(0))

        return vector.dtype(vector), emit

    return _operation(typed)


total = _reduction(lambda builder, a, b: builder.fadd(a, b))
largest = _reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@_operation
def totals(typing: Any, a: Vector, b: Vector, c: Vector, d: Vector) -> Any:
    """The four totals as one vector, in half the instructions. Each round adds the halves of every part."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ab, cd = (_shuffled(builder, x, y, [*range(2 * LANES)]) for x, y in (arguments[:2], arguments[2:]))
        value = _shuffled(builder, ab, cd, [*range(4 * LANES)])
        while half := value.type.count // 8:
            lower = [2 * half * part + lane for part in range(4) for lane in range(half)]
            upper = [lane + half for lane in lower]
            value = builder.fadd(_shuffled(builder, value, value, lower), _shuffled(builder, value, value, upper))
        return value

    return Vector(a.dtype, 4)(a, b, c, d), emit


@_operation
def hadamard(typing: Any, vector: Vector) -> Any:
    """The Walsh-Hadamard transform, without its scale. Of two lanes (a, b), it is (a + b, a - b)."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        [value], lanes = arguments, range(vector.lanes)
        for distance in (1 << bit for bit in range(vector.lanes.bit_length() - 1)):
            signs = ir.Constant(value.type, [-1.0 if lane & distance else 1.0 for lane in lanes])
            partners = _shuffled(builder, value, value, [lane ^ distance for lane in lanes])
            value = _call(builder, f"llvm.fmuladd.v{vector.lanes}f32", value.type, value, signs, partners)
        return value

    return vector(vector), emit


@_operation
def all_at_most(typing: Any, vector: Vector, limit: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.fcmp_ordered("<=", arguments[0], _repeated(builder, arguments[1], vector.lanes))
        bits = ir.IntType(vector.lanes)
        return builder.icmp_signed("==", builder.bitcast(flags, bits), bits(-1))

    return types.boolean(vector, vector.dtype), emit


def _conversion(dtype: Any, emit: Callable[..., Any]) -> Any:
    def typed(typing: Any, vector: Vector) -> Any:
        result = Vector(dtype, vector.lanes)
        return result(vector), lambda context, builder, _, x: emit(builder, x[0], context.get_value_type(result))

    return _operation(typed)


def _nearest(builder: Any, x: Any, ints: Any) -> Any:
    return builder.fptosi(_call(builder, f"llvm.rint.v{ints.count}f32", x.type, x), ints)


def _power_of_two(builder: Any, exponents: Any, floats: Any) -> Any:
    return builder.bitcast(builder.shl(builder.add(exponents, exponents.type(127)), exponents.type(23)), floats)


to_ints = _conversion(types.int32, _nearest)
to_floats = _conversion(types.float32, lambda builder, x, floats: builder.sitofp(x, floats))
power_of_two = _conversion(types.float32, _power_of_two)


@_operation
def dot(typing: Any, sums: Vector, inputs: Any, weights: Vector) -> Any:
    """Adds to each sum the product of four unsigned bytes, packed in `inputs`, and the four signed ones of its lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = 16 if INSTRUCTIONS == "avx512vnni" else 8  # of a register
        repeated, parts = _repeated(builder, arguments[1], lanes), []
        for start in range(0, PANEL, lanes):
            old, bytes_ = (_shuffled(builder, x, x, [*range(start, start + lanes)]) for x in arguments[::2])
            parts.append(_dot_of_register(builder, old, repeated, bytes_))
        while len(parts) > 1:
            both = [*range(2 * parts[0].type.count)]
            parts = [_shuffled(builder, a, b, both) for a, b in zip(parts[::2], parts[1::2], strict=True)]
        return parts[0]

    return sums(sums, types.int32, weights), emit


def _dot_of_register(builder: Any, sums: Any, inputs: Any, weights: Any) -> Any:
    ints = sums.type
    if INSTRUCTIONS.endswith("vnni"):
        return _call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * ints.count}", ints, sums, inputs, weights)
    if INSTRUCTIONS == "avx2":
        bytes_, shorts = ir.VectorType(ir.IntType(8), 32), ir.VectorType(ir.IntType(16), 16)
        factors = builder.bitcast(inputs, bytes_), builder.bitcast(weights, bytes_)
        pairs = _call(builder, "llvm.x86.avx2.pmadd.ub.sw", shorts, *factors)
        return builder.add(sums, _call(builder, "llvm.x86.avx2.pmadd.wd", ints, pairs, shorts(1)))
    for shift in (0, 8, 16, 24):  # each byte goes to the top of its lane, and back down with or without its sign
        unsigned = builder.lshr(builder.shl(inputs, ints(shift)), ints(24))
        signed = builder.ashr(builder.shl(weights, ints(shift)), ints(24))
        sums = builder.add(sums, builder.mul(unsigned, signed))
    return sums
