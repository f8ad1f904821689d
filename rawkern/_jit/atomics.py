"""The atomic functions of `rawkern.language` beside `atomic_add`. Each gives 0 where its mask is false."""

from rawkern._jit.operations import Value, atomic
from rawkern._jit.values import Block, Pointer, current_trace


def atomic_max(pointer: Pointer, val: Value, mask: Value | None = None, sem: str | None = None) -> Block:
    """Raise the elements at `pointer` to at least `val` where `mask` is true, and return what they held.

    `sem` is "relaxed" or "acq_rel", to choose whether it orders the program's other accesses.
    """
    return atomic("max", pointer, [val], mask, sem)


def atomic_min(pointer: Pointer, val: Value, mask: Value | None = None, sem: str | None = None) -> Block:
    """Lower the elements at `pointer` to at most `val` where `mask` is true, and return what they held.

    `sem` is "relaxed" or "acq_rel", to choose whether it orders the program's other accesses.
    """
    return atomic("min", pointer, [val], mask, sem)


def atomic_xchg(pointer: Pointer, val: Value, mask: Value | None = None, sem: str | None = None) -> Block:
    """Put `val` in the elements at `pointer` where `mask` is true, and return what they held.

    `sem` is "relaxed" or "acq_rel", to choose whether it orders the program's other accesses.
    """
    return atomic("xchg", pointer, [val], mask, sem)


def atomic_and(pointer: Pointer, val: Value, mask: Value | None = None, sem: str | None = None) -> Block:
    """Apply bitwise and with `val` at `pointer` where `mask` is true, and return what was there.

    `sem` is "relaxed" or "acq_rel", to choose whether it orders the program's other accesses.
    """
    return atomic("and", pointer, [val], mask, sem)


def atomic_or(pointer: Pointer, val: Value, mask: Value | None = None, sem: str | None = None) -> Block:
    """Apply bitwise or with `val` at `pointer` where `mask` is true, and return what was there.

    `sem` is "relaxed" or "acq_rel", to choose whether it orders the program's other accesses.
    """
    return atomic("or", pointer, [val], mask, sem)


def atomic_xor(pointer: Pointer, val: Value, mask: Value | None = None, sem: str | None = None) -> Block:
    """Apply bitwise xor with `val` at `pointer` where `mask` is true, and return what was there.

    `sem` is "relaxed" or "acq_rel", to choose whether it orders the program's other accesses.
    """
    return atomic("xor", pointer, [val], mask, sem)


def atomic_cas(pointer: Pointer, cmp: Value, val: Value, sem: str | None = None) -> Block:
    """Put `val` in the elements at `pointer` that have the bits of `cmp`, and return what all held.

    `sem` is "relaxed" or "acq_rel", to choose whether it orders the program's other accesses.
    """
    return atomic("cas", pointer, [val, cmp], None, sem)


def debug_barrier() -> None:
    """Finish all of this program's earlier accesses, through any argument, before its later ones."""
    current_trace().emit("barrier", [])
