"""`for i in unrolled(n)`, the twin of C's `#pragma unroll`."""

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
    _tag_back_edges(builder)
    slots = [builder.gep(values[0], [I32(0), I32(field)]) for field in range(2)]
    index, count = map(builder.load, slots)
    builder.store(builder.add(index, I32(1), flags=["nsw"]), slots[0])
    pair = context.make_helper(builder, signature.return_type)
    pair.first, pair.second = index, builder.icmp_signed("<", index, count)
    return pair._getvalue()


def _tag_back_edges(builder: ir.IRBuilder) -> None:
    """LLVM reads the hint off the jumps back to this block, which Numba has yet to emit."""
    module, header, jump = builder.module, builder.block, builder.branch
    hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.full")])
    loop = module.add_metadata([ir.MetaDataString(module, f"loop {len(module.metadata)}")])
    loop.operands = (loop, hint)  # a loop's identity is a node that refers to itself

    def tagging_jump(target: ir.Block) -> ir.Instruction:
        instruction = jump(target)
        if target is header:
            instruction.set_metadata("llvm.loop", loop)
        return instruction

    builder.branch = tagging_jump
