"""Numbers among a closed function's arguments, which may change from call to call with no new trace."""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rawkern._core.dtypes import as_dtype
from rawkern._scalar.trace import MAX_NODES, too_long
from rawkern._scalar.tracer import ARITHMETIC_OPERATORS, COMPARISON_OPERATORS, UNARY_OPERATORS

NUMBERS = (int, float, complex, np.generic)


def number_type(number: Any) -> type:
    """What a number brings to promotion: `int`, `float`, `complex`, or one of NumPy's scalar types."""
    if isinstance(number, np.generic):
        return as_dtype(number.dtype).type
    if isinstance(number, bool):
        return np.bool_
    return int if isinstance(number, int) else float if isinstance(number, float) else complex


def exact_value(number: Any) -> Hashable:
    """A key that keeps 0.0 and -0.0 apart, and under which a NaN equals itself."""
    if isinstance(number, int):
        return number
    return number.hex() if isinstance(number, float) else np.asarray(number).tobytes()


class _Step(NamedTuple):
    slot: int
    function: Callable[..., Any]
    operands: list[int]
    kind: type  # of its result


class HostProgram:
    """The arithmetic that a function does on its number arguments, to be done again for other values.

    Each number has a slot in a table, which starts with the arguments.
    """

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.table, self.steps = list(arguments), list[_Step]()
        self.fixed: set[int] = set()  # the arguments whose very values the function's Python has seen
        self.arguments = [HostNumber(self, at, frozenset([at])) for at in range(len(arguments))]

    def slot_of(self, number: Any) -> int:
        if type(number) is HostNumber:
            return number._slot
        self.table.append(number)
        return len(self.table) - 1

    def step(self, function: Callable[..., Any], operands: Sequence[Any]) -> Any:
        """`function(*operands)`, as a HostNumber."""
        if len(self.steps) > MAX_NODES:
            raise too_long()
        slots = list(map(self.slot_of, operands))
        sources = frozenset[int]().union(*(it._sources for it in operands if type(it) is HostNumber))
        result = None
        try:
            result = function(*(self.table[slot] for slot in slots))
        finally:
            if not isinstance(result, NUMBERS):  # several results, or an error that the function may catch
                self.fixed |= sources
        if not isinstance(result, NUMBERS):
            return result
        self.steps.append(_Step(self.slot_of(result), function, slots, type(result)))
        return HostNumber(self, self.steps[-1].slot, sources)

    def replay(self, wanted: Sequence[Any]) -> Callable[[list[Any]], list[Any] | None] | None:
        """A function from other arguments to the `wanted` numbers, or None if those are the arguments.

        It gives None where a step fails or changes its type, as `2 ** n` does: only the Python knows what
        happens then.
        """
        slots, steps = list(map(self.slot_of, wanted)), self.steps
        rest = self.table[len(self.arguments) :]
        if not rest and slots == list(range(len(self.arguments))):
            return None

        def replay(arguments: list[Any]) -> list[Any] | None:
            table = arguments + rest
            try:
                for slot, function, operands, kind in steps:
                    table[slot] = result = function(*[table[at] for at in operands])
                    if type(result) is not kind:
                        return None
            except (ArithmeticError, ValueError):
                return None
            return [table[slot] for slot in slots]

        return replay


class HostNumber:
    """Stands for a number that depends on the arguments. Arithmetic on it is recorded.

    Any other use gets its present value, and ties the trace to the arguments that it came from.
    """

    __slots__ = ("_program", "_slot", "_sources")

    def __init__(self, program: HostProgram, slot: int, sources: frozenset[int]) -> None:
        self._program, self._slot, self._sources = program, slot, sources

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` says what it would of the number."""
        return type(peek(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(peek(self), name)
        return found if name in ("dtype", "shape", "ndim", "size") else getattr(fix(self), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(fix(self), dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if any(hasattr(kind, "_spec") for kind in types):
            return NotImplemented  # the array's turn
        return function._implementation(*fix(args), **{key: fix(it) for key, it in keywords.items()})

    __iter__ = None  # which `__getitem__` would otherwise provide

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        if method == "__call__" and not keywords and all(isinstance(it, NUMBERS) for it in operands):
            return self._program.step(ufunc, operands)
        if any(hasattr(it, "_spec") for it in operands):
            return NotImplemented  # the array's turn
        return getattr(ufunc, method)(*map(fix, operands), **{key: fix(it) for key, it in keywords.items()})


def peek(number: Any) -> Any:
    """A number's present value, on which nothing that outlives this call may depend."""
    return number._program.table[number._slot] if type(number) is HostNumber else number


def fix(value: Any) -> Any:
    """`value`, or a tuple of such, with plain numbers. The trace then holds for those values alone."""
    if type(value) is HostNumber:
        value._program.fixed |= value._sources
        return peek(value)
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(fix, value))
    return value


def _install_operators() -> None:
    def recorded(function: Callable[..., Any], order: int) -> Callable[..., Any]:
        def method(*operands: Any) -> Any:
            if all(isinstance(it, NUMBERS) for it in operands):
                return operands[0]._program.step(function, operands[::order])
            return NotImplemented

        return method

    def by_value(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *operands: function(*map(fix, operands))

    for name in ARITHMETIC_OPERATORS | COMPARISON_OPERATORS | UNARY_OPERATORS:
        function: Any = {"divmod": divmod, "pow": pow}.get(name) or getattr(operator, f"__{name}__")
        setattr(HostNumber, f"__{name}__", recorded(function, 1))
        if name in ARITHMETIC_OPERATORS:
            setattr(HostNumber, f"__r{name}__", recorded(function, -1))
    conversions = (
        bool,
        int,
        float,
        complex,
        str,
        repr,
        format,
        hash,
        round,
        math.floor,
        math.ceil,
        math.trunc,
    )
    for function in (*conversions, operator.index, operator.getitem):
        setattr(HostNumber, f"__{function.__name__}__", by_value(function))


_install_operators()
