"""What loops and branches share: a body's variables, and how one is held where two paths meet."""

from collections.abc import Sequence
from types import CellType, MethodType
from typing import Any, NamedTuple

import numpy as np

from rawkern._core.dtypes import BOOL, INT32, INT64, UINT64, DType
from rawkern._core.spec import Shape
from rawkern._jit.program import Variable
from rawkern._jit.python_numbers import DTYPES, Number, is_proved, is_wide, number_of, python_type
from rawkern._jit.tiles import tensor_descriptor
from rawkern._jit.values import Block, BlockTrace, Pointer, PointerType, is_integer, number_in, shape_of
from rawkern._python.guards import BodyGuards, cell_value
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import Traced, Tracer, on_host

_UNSET = object()


class Cells:
    """The variables that some bodies can reach, by name."""

    def __init__(self, bodies: Sequence[Any], guards: BodyGuards) -> None:
        self._cells: dict[str, CellType] = {}
        for body in bodies:
            self._cells.update(zip(body.__code__.co_freevars, body.__closure__ or (), strict=True))
        for name, cell in guards.cells:  # which the functions that they call set
            if not any(cell is it for it in self._cells.values()):
                self._cells[f"{name} ({len(self._cells)})" if name in self._cells else name] = cell

    def read(self) -> dict[str, Any]:
        values = {name: cell_value(cell, _UNSET) for name, cell in self._cells.items()}
        return {name: value for name, value in values.items() if value is not _UNSET}

    def write(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            self._cells[name].cell_contents = value

    def restore(self, values: dict[str, Any]) -> None:
        """Leave no variables but these."""
        self.write(values)
        for name in self.read().keys() - values.keys():
            del self._cells[name].cell_contents


class Lost:
    """Stands for a Python object that a loop or a branch changes."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *args: Any) -> Any:
        raise TraceError(
            f"a loop or a branch cannot carry {self._name}: only numbers, blocks, and pointers into one "
            "array, each in a plain variable that has a value on every path"
        )

    __getattr__ = __getitem__ = __iter__ = __bool__ = __call__ = __add__ = __radd__ = __eq__ = _refuse


def out_of_reach(trace: BlockTrace, name: str, like: Any) -> Any:
    """A stand-in for a variable that changes but cannot be held. Any use of it raises."""
    block = Block(trace, trace.variable(Variable("computed", INT32)), ())
    trace.visible.discard(len(trace.variables) - 1)
    return block if isinstance(like, Traced | int | float) else Lost(name)


def is_traced(value: Any) -> bool:
    return isinstance(value, Traced | Pointer | PointerType | Lost | tensor_descriptor)


def truth_of(trace: BlockTrace, value: Any) -> Block:
    """The condition of a branch or a `while`."""
    if trace.can_unroll and (number := number_of(value)) and number.is_proved:
        raise TraceError("a loop that can run turn by turn decides this when compiling")
    if not isinstance(value, Tracer):
        value = on_host(bool, bool, value)
    if (block := trace.block(value)).size > 1:
        raise TraceError("a condition is a scalar, not a block: use a mask or rl.where, or reduce it first")
    return Block(trace, block.term.to(BOOL), ())


def is_same(a: Any, b: Any) -> bool:
    if isinstance(a, Tracer) and isinstance(b, Tracer):
        return all(
            (
                a.term.index == b.term.index,
                a.dtype == b.dtype,
                a.shape == b.shape,
                number_of(a) == number_of(b),
            )
        )
    return _identity(a) == _identity(b)


def _identity(value: Any) -> Any:
    """A number or a string counts by its value, and anything else by its identity."""
    if isinstance(value, float | str) or type(value) is int:
        return type(value), value if type(value) is int else repr(value)
    return (id(value.__self__), id(value.__func__)) if type(value) is MethodType else id(value)


class Kind(NamedTuple):
    """How a loop or a branch holds a variable."""

    dtype: DType
    shape: Shape
    number: Number | None = None  # if it stays a Python number. Its slot is not used.


def are_alike(*values: Any) -> bool:
    """Whether all are numbers and blocks, or all are pointers into one array."""
    if len({value.array if isinstance(value, Pointer) else None for value in values}) > 1:
        return False
    return all(isinstance(number_in(it), Traced | int | float | np.number | np.bool_) for it in values)


def joined_kind(trace: BlockTrace, old: Any, new: Any, bounds: Sequence[Any] = ()) -> Kind | None:
    """The kind that holds both of two values that are alike. `bounds` are those of the loop, if any."""
    old, new = number_in(old), number_in(new)
    if len({shape_of(old), shape_of(new)} - {(), (1,)}) > 1:
        return None
    kinds = python_type(old), python_type(new)
    if all(kinds):
        kind = next(it for it in (float, int, bool) if it in kinds)
        # Over any number of turns, a sum may grow as a product does.
        wide = is_wide(old, new) or (kind is int and not is_proved(*bounds))
        return Kind(DTYPES[kind], (), Number(kind, -1, is_proved(old, new, *bounds), wide))
    if kinds[0] is float and new.dtype in (INT64, UINT64):
        raise TraceError(
            f"a loop or a branch cannot carry a float that turns into {new.dtype}: start from an int"
        )
    # A Python number takes the dtype of the block that replaces it.
    weak = kinds[0](0) if kinds[0] and number_of(old) else old
    if kinds[0] is int and not is_proved(old) and is_integer(new):  # unless the host cannot see that it fits
        weak = np.int64(0) if is_wide(old) else np.int32(0)
    return Kind(trace.dtype_of(weak, new), shape_of(old, new))
