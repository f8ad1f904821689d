"""Loops that count in int32: `unrolled`, the twin of C's `#pragma unroll`, and `strided`."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import types
from numba.cuda.extending import lower_builtin, models, register_model

from rawkern.numba_src.lib.llvm.builtin import I32, Code, Definition, Type, Value, builtin

_STATE = ir.ArrayType(I32, 2)  # the next index, and the count


class _Unrolled(types.SimpleIteratorType):
    pass


_UNROLLED = _Unrolled("unrolled", types.int32)


@register_model(_Unrolled)
class _UnrolledModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Type) -> None:
        super().__init__(manager, kind, _STATE.as_pointer())


@builtin
def unrolled(count: Type) -> Definition:
    """`range(count)` in int32, unrolled in full. `count` must fold to a constant."""

    def emit(code: Code, stop: Value) -> Value:
        with code.builder.goto_entry_block():
            state = code.builder.alloca(_STATE)
        start = code.builder.insert_value(_STATE([0, 0]), code.cast(stop, count, types.int32), 1)
        code.builder.store(start, state)
        return state

    return _UNROLLED, emit


@lower_builtin("getiter", _Unrolled)
def _getiter(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[Value]) -> Value:
    return values[0]


@lower_builtin("iternext", _Unrolled)
def _iternext(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[Value]) -> Value:
    slots = [builder.gep(values[0], [I32(0), I32(field)]) for field in range(2)]
    index, count = map(builder.load, slots)
    _add_latch(builder, index, slots[0])
    pair = context.make_helper(builder, signature.return_type)
    pair.first, pair.second = index, builder.icmp_signed("<", index, count)
    return pair._getvalue()


def _add_latch(builder: ir.IRBuilder, index: Value, slot: Value) -> None:
    """Send the jumps back to this block, which Numba has yet to emit, through one block with the hint.

    The index steps there, as LLVM may merge an empty block away together with its hint.
    """
    module, header, jump, fork = builder.module, builder.block, builder.branch, builder.cbranch
    # A long loop's jumps land one block earlier, on the prefix of Python's FOR_ITER.
    lone = (block for block in builder.function.blocks if len(block.instructions) == 1)
    entries = [header, *(block for block in lone if header in block.instructions[0].operands)]
    hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.full")])
    loop = module.add_metadata([ir.MetaDataString(module, f"loop {len(module.metadata)}")])
    loop.operands = (loop, hint)  # a loop's identity is a node that refers to itself
    latch = ir.IRBuilder(builder.append_basic_block("latch"))
    latch.store(latch.add(index, I32(1), flags=["nsw"]), slot)
    latch.branch(header).set_metadata("llvm.loop", loop)

    def routed(target: ir.Block) -> ir.Block:
        return latch.block if target in entries else target

    builder.branch = lambda target: jump(routed(target))
    builder.cbranch = lambda test, if_true, if_false: fork(test, routed(if_true), routed(if_false))


_STRIDED_STATE = ir.ArrayType(I32, 3)  # the next index, the stop and the step


class _Strided(types.SimpleIteratorType):
    pass


@register_model(_Strided)
class _StridedModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Type) -> None:
        super().__init__(manager, kind, _STRIDED_STATE.as_pointer())


@builtin
def strided(start: Type, stop: Type, step: Type) -> Definition:
    """`range` in int32, for a positive step. Numba's own starts with a division, to count its turns."""

    def emit(code: Code, *given: Value) -> Value:
        with code.builder.goto_entry_block():
            state = code.builder.alloca(_STRIDED_STATE)
        for at, (value, kind) in enumerate(zip(given, (start, stop, step), strict=True)):
            code.builder.store(
                code.cast(value, kind, types.int32), code.builder.gep(state, [I32(0), I32(at)])
            )
        return state

    return _Strided("strided", types.int32), emit


lower_builtin("getiter", _Strided)(_getiter)


@lower_builtin("iternext", _Strided)
def _next_strided(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[Value]) -> Value:
    slots = [builder.gep(values[0], [I32(0), I32(field)]) for field in range(3)]
    index, stop, step = map(builder.load, slots)
    builder.store(builder.add(index, step, flags=["nsw"]), slots[0])
    pair = context.make_helper(builder, signature.return_type)
    pair.first, pair.second = index, builder.icmp_signed("<", index, stop)
    return pair._getvalue()
