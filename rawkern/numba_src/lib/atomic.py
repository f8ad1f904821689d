"""Atomic operations on global and shared memory."""

from rawkern.numba_src.lib.base import (
    Function,
    Type,
    device,
    float32,
    float64,
    ptx,
    reused,
    shared_address,
    size_of,
)


def _spelling(Element: Type) -> tuple[str, str]:
    """The suffix of an addition in PTX, and the letter of its operand."""
    integer = ("u32", "r") if size_of(Element) == 4 else ("u64", "l")
    return {float32: ("f32", "f"), float64: ("f64", "d")}.get(Element, integer)


@reused
def make_atomic_add(Element: Type) -> Function:
    """`atomic_add(pointer, value)` returns the old value, for a type of 32 or 64 bits."""
    kind, letter = _spelling(Element)
    return ptx(f"atom.global.add.{kind} $result, [$at], $value;", returns=letter, at="l", value=letter)


@reused
def make_shared_add(Element: Type) -> Function:
    """`shared_add(pointer, value)` adds to shared memory, and returns nothing."""
    kind, letter = _spelling(Element)
    add = ptx(f"red.shared.add.{kind} [$at], $value;", at="r", value=letter)
    return device(lambda pointer, value: add(shared_address(pointer), value))
