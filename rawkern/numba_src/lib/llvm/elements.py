"""Element types, and the conversions between an element's bits and its value in registers."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.cuda import cgutils, types
from numba.cuda.extending import models, register_model

from rawkern.numba_src.lib.llvm.builtin import (
    F32,
    F64,
    I8,
    I16,
    I32,
    Code,
    Definition,
    Type,
    Value,
    builtin,
    named_type,
)


class Half(types.Type):
    """float16 or bfloat16 in memory. Numba's own half types call into C++, so these stand in."""

    bitwidth = 16


@register_model(Half)
class _HalfModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Type) -> None:
        super().__init__(manager, kind, I16)


float16, bfloat16 = Half("f16"), Half("bf16")


def element_type(dtype: np.dtype[Any]) -> Type:
    special = {"float16": float16, "bfloat16": bfloat16, "bool": types.boolean}
    return special.get(dtype.name) or getattr(types, dtype.name)


def compute_type(element: Type) -> Type:
    """The type that holds an element in registers."""
    return types.float32 if isinstance(element, Half) else element


def size_of(element: Type) -> int:
    return 1 if element == types.boolean else element.bitwidth // 8


def widen(code: Code, element: Type, bits: Value) -> Value:
    builder = code.builder
    if element == float16:
        return code.asm("cvt.f32.f16 $0, $1;", "=f,h", F32, [bits], pure=True)
    if element == bfloat16:
        return builder.bitcast(builder.shl(builder.zext(bits, I32), I32(16)), F32)
    if element == types.boolean:
        return builder.icmp_unsigned("!=", bits, I8(0))
    return builder.bitcast(bits, code.context.get_value_type(element))


def narrow(code: Code, element: Type, value: Value) -> Value:
    if isinstance(element, Half):
        return code.builder.trunc(narrow_pair(code, element, value, F32(0)), I16)
    if element == types.boolean:
        return code.builder.zext(value, I8)
    return code.builder.bitcast(value, ir.IntType(element.bitwidth))


def narrow_pair(code: Code, element: Half, low: Value, high: Value) -> Value:
    """Two float32 values rounded into one word: a single instruction from sm_80 on."""
    builder = code.builder
    with builder.if_else(builder.icmp_signed(">=", architecture(code), I32(800))) as (paired, apart):
        with paired:
            fast = code.asm(f"cvt.rn.{element}x2.f32 $0, $2, $1;", "=r,f,f", I32, [low, high], pure=True)
            fast_block = builder.block
        with apart:
            halves = [_narrow_on_turing(code, element, value) for value in (low, high)]
            slow, slow_block = builder.or_(halves[0], builder.shl(halves[1], I32(16))), builder.block
    word = builder.phi(I32)
    word.add_incoming(fast, fast_block)
    word.add_incoming(slow, slow_block)
    return word


def _narrow_on_turing(code: Code, element: Half, value: Value) -> Value:
    builder = code.builder
    if element == float16:
        return builder.zext(code.asm("cvt.rn.f16.f32 $0, $1;", "=h,f", I16, [value], pure=True), I32)
    bits = builder.bitcast(value, I32)
    to_even = builder.add(builder.and_(builder.lshr(bits, I32(16)), I32(1)), I32(0x7FFF))
    rounded = builder.lshr(builder.add(bits, to_even), I32(16))
    return builder.select(builder.fcmp_unordered("uno", value, value), I32(0x7FFF), rounded)


def architecture(code: Code) -> Value:
    """C's __CUDA_ARCH__. NVVM drops a branch on it before it looks at the instructions there."""
    module = code.builder.module
    reflect = cgutils.get_or_insert_function(
        module, ir.FunctionType(I32, [I8.as_pointer()]), "__nvvm_reflect"
    )
    return code.builder.call(
        reflect, [code.context.insert_string_const_addrspace(code.builder, "__CUDA_ARCH")]
    )


@builtin
def round_to_float16(value: Type) -> Definition:
    def emit(code: Code, wide: Value) -> Value:
        source = "f64 $0, $1;", "=h,d"
        text, constraints = source if wide.type == F64 else ("f32 $0, $1;", "=h,f")
        return widen(code, float16, code.asm("cvt.rn.f16." + text, constraints, I16, [wide], pure=True))

    return types.float32, emit


@builtin
def round_to_bfloat16(value: Type) -> Definition:
    return types.float32, lambda code, wide: widen(code, bfloat16, narrow(code, bfloat16, wide))


@builtin
def pack_halves(element: Type, low: Type, high: Type) -> Definition:
    """Two float32 values as one 32-bit word of a half type."""
    return types.int32, lambda code, _, first, second: narrow_pair(code, named_type(element), first, second)


@builtin
def from_bits(target: Type, word: Type) -> Definition:
    """The low bits of an integer, read as `target`."""
    element = named_type(target)

    def emit(code: Code, _: Value, value: Value) -> Value:
        wide = code.cast(value, word, types.int64)
        return widen(code, element, code.builder.trunc(wide, ir.IntType(8 * size_of(element))))

    return compute_type(element), emit


@builtin
def to_bits(value: Type) -> Definition:
    """A number's bits, as the low ones of an int64."""
    return types.int64, lambda code, held: code.builder.zext(narrow(code, value, held), ir.IntType(64))


@builtin
def select(condition: Type, if_true: Type, if_false: Type) -> Definition:
    """`if_true if condition else if_false`, with no branch, in the type of `if_true`."""
    result = types.unliteral(if_true)

    def emit(code: Code, test: Value, first: Value, second: Value) -> Value:
        chosen = code.cast(first, if_true, result), code.cast(second, if_false, result)
        return code.builder.select(code.cast(test, condition, types.boolean), *chosen)

    return result, emit


@builtin
def quotient(integer: Type, dividend: Type, divisor: Type) -> Definition:
    """Divide two numbers that are not negative, as `integer`. Numba's `//` branches on a divisor of 0."""
    kind = named_type(integer)

    def emit(code: Code, _: Value, a: Value, b: Value) -> Value:
        return code.builder.udiv(code.cast(a, dividend, kind), code.cast(b, divisor, kind))

    return kind, emit
