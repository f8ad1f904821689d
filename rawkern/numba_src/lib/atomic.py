"""Atomic operations on global memory."""

from rawkern.numba_src.lib.base import Function, Type, float32, float64, ptx, reused, size_of


@reused
def make_atomic_add(Element: Type) -> Function:
    """`atomic_add(pointer, value)` returns the old value, for a type of 32 or 64 bits."""
    integer = ("u32", "r") if size_of(Element) == 4 else ("u64", "l")
    kind, letter = {float32: ("f32", "f"), float64: ("f64", "d")}.get(Element, integer)
    return ptx(f"atom.global.add.{kind} $result, [$at], $value;", returns=letter, at="l", value=letter)
