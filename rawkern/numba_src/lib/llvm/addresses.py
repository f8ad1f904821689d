"""Casts between pointers and the integers that hold their addresses."""

from numba.cuda import types

from rawkern.numba_src.lib.llvm.builtin import I64, Definition, Type, builtin, named_type


@builtin
def address_of(pointer: Type) -> Definition:
    """A pointer as an int64. One that is an int64 already stays as it is."""
    is_pointer = isinstance(pointer, types.CPointer)
    return types.int64, lambda code, value: code.builder.ptrtoint(value, I64) if is_pointer else value


@builtin
def pointer_at(address: Type, element: Type) -> Definition:
    """C's `reinterpret_cast<Element*>(address)`, of an int64."""
    result = types.CPointer(named_type(element))
    return result, lambda code, value, _: code.builder.inttoptr(value, code.context.get_value_type(result))
