"""What a block program's Python works on while it is traced: blocks, pointers, and their trace."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from rawkern._core import dtypes
from rawkern._core.dtypes import INT64, DType
from rawkern._core.spec import Shape
from rawkern._jit import python_numbers
from rawkern._jit.intervals import Intervals
from rawkern._jit.program import Formula, Statement, Variable
from rawkern._scalar.graph import prune
from rawkern._scalar.program import active_trace
from rawkern._scalar.term import Term
from rawkern._scalar.trace import Trace, TraceError
from rawkern._scalar.tracer import (
    ARITHMETIC_OPERATORS,
    COMPARISON_OPERATORS,
    UNARY_OPERATORS,
    Traced,
    Tracer,
    Weak,
    as_term,
    kind_of,
)

_ESCAPED = (
    "this uses a value from inside a loop that the loop does not carry: give it a plain variable of "
    "its own before the loop, outside any list, tuple or object, and keep its length"
)


class BlockTrace(Trace):
    """The record of a block program: its statements, and the scalar graph between them.

    Each input of the graph is one of `variables`.
    """

    def __init__(self, index: DType, real: DType) -> None:
        super().__init__()
        self.tracer_type = Block
        self.index, self.real = index, real  # what a Python int and a float become on the device
        self.variables: list[Variable] = []
        self.statements: list[Statement] = []  # of the innermost open loop
        self.visible: set[int] = set()  # the variables that have a value at this point
        self.intervals = Intervals()
        self.open_loops: list[str] = []  # where each starts

    def operate(self, method: str, operands: Sequence[Any]) -> Any:
        return python_numbers.operate(self, method, operands)

    def weakened(self, operands: Sequence[Any], name: str = "") -> Sequence[Any]:
        return python_numbers.weakened(self, operands, name)

    def variable(self, variable: Variable) -> Term:
        """Add a variable. One that is not computed has the same value everywhere, and is added once."""
        if variable.kind == "computed" or variable not in self.variables:
            self.variables.append(variable)
            number = len(self.variables) - 1
        else:
            number = self.variables.index(variable)
        self.visible.add(number)
        return self.add("input", variable.dtype, value=number)

    def formula(self, terms: Sequence[Term]) -> Formula:
        if any(term.builder is not self for term in terms):
            raise TraceError("a traced value was kept from another kernel")
        formula = Formula.of(list(self.nodes), [term.index for term in terms], range(len(self.variables)))
        if not self._are_set(formula.variables, self.visible):
            raise TraceError(_ESCAPED)
        return formula

    def reaches(self, value: Any, visible: set[int]) -> bool:
        """Whether `value` can be computed where these variables are set."""
        if not isinstance(value, Tracer):
            return True
        return self._are_set(prune(list(self.nodes), [value.term.index])[1], visible)

    def _are_set(self, variables: Sequence[int], visible: set[int]) -> bool:
        return all(it in visible or self.variables[it].kind != "computed" for it in variables)

    def emit(
        self, op: Any, terms: Sequence[Term], length: int, results: Sequence[Variable] = (), **fields: Any
    ) -> list[Term]:
        """Add a statement, and return the new variables that it sets."""
        formula, first = self.formula(terms), len(self.variables)
        made = [self.variable(result) for result in results]
        fields.setdefault("targets", tuple(range(first, len(self.variables))))
        self.statements.append(Statement(op, formula, length, **fields))
        return made

    def check_loops_ended(self, but: str | None = None) -> None:
        if self.open_loops and self.open_loops[-1] is not but:
            raise TraceError(f"the loop at {self.open_loops[-1]} ends with break or return: mask its work")

    def dtype_of(self, *values: Any) -> DType:
        kinds = [kind_of(value) for value in values]
        if all(isinstance(kind, type) for kind in kinds):
            return self.real if float in kinds else self.index
        return dtypes.result_type(*kinds)

    def block(self, value: Any) -> "Block":
        """A number or any traced value, as a Block."""
        return Block(self, as_term(self, value, self.dtype_of(value)), shape_of(value))


def current_trace() -> BlockTrace:
    trace = active_trace.get()
    if not isinstance(trace, BlockTrace):
        raise TypeError("rawkern.language works only inside a function that rk.jit launches")
    return trace


def number_in(value: Any) -> Any:
    return value.offset if isinstance(value, Pointer) else value


def shape_of(*values: Any) -> Shape:
    shapes = {it.shape for it in map(number_in, values) if isinstance(it, Tracer)}
    if len(shapes - {(), (1,)}) > 1:
        raise TraceError(f"blocks of shapes {' and '.join(map(str, sorted(shapes - {()})))} do not combine")
    return max(shapes, default=())


def length_of(shape: Shape) -> int:
    return shape[0] if shape else 1


def is_integer(value: Any) -> bool:
    if not isinstance(value, Traced | int | np.generic):
        return False
    kind = kind_of(value)
    return kind is int or (isinstance(kind, np.dtype) and kind in dtypes.INTEGERS)


class Block(Tracer):
    """A scalar or a one-dimensional block. It never changes: `x += y` is `x = x + y`."""

    if TYPE_CHECKING:  # `_install_operators` adds the operators

        def _any(self, other: Any = ...) -> "Block": ...

        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __neg__ = _any
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __and__ = __or__ = __xor__ = __invert__ = _any
        __lt__ = __le__ = __gt__ = __ge__ = __lshift__ = __rshift__ = _any

    def to(self, dtype: Any) -> Any:
        return self.astype(dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if function.__name__ in vars(Block):  # the reductions, which `operations` adds
            return getattr(Block, function.__name__)(*args, **keywords)
        return super().__array_function__(function, types, args, keywords)

    def refuse(self, what: str) -> NoReturn:
        raise TraceError(
            f"{what} does not work on a block, which has one dimension: use elementwise functions and "
            "those of rawkern.language"
        )


def _install_operators() -> None:
    def checked(name: str) -> Callable[..., Any]:
        def method(*operands: Any) -> Any:
            if isinstance(operands[-1], Pointer):
                return NotImplemented
            shape_of(*operands)
            return getattr(Traced, name)(*operands)

        return method

    for name in ARITHMETIC_OPERATORS | COMPARISON_OPERATORS | UNARY_OPERATORS:
        setattr(Block, f"__{name}__", checked(f"__{name}__"))
    for name in ARITHMETIC_OPERATORS:
        setattr(Block, f"__r{name}__", checked(f"__r{name}__"))


_install_operators()


class Pointer:
    """One address or a block of them: an array argument's first element, plus offsets in elements."""

    __array_ufunc__ = None

    def __init__(self, array: int, dtype: DType, offset: Block) -> None:
        self.array, self.dtype, self.offset = array, dtype, offset

    def __add__(self, step: Any) -> "Pointer":
        if not is_integer(step):
            found = step.kind.__name__ if isinstance(step, Weak) else getattr(step, "dtype", None)
            found = type(step).__name__ if found is None or isinstance(step, Pointer) else found
            raise TraceError(f"a pointer moves by integers, not by {found}: use // or .to(rl.int32)")
        trace = self.offset.trace
        moved = self.offset.term + as_term(trace, step, INT64)
        return Pointer(self.array, self.dtype, Block(trace, moved, shape_of(self, step)))

    __radd__ = __add__

    def __sub__(self, step: Any) -> "Pointer":
        return self + (-step.to(INT64) if isinstance(step, Block) and is_integer(step) else -step)

    def refuse(self, *args: Any) -> NoReturn:
        raise TraceError(
            "an array is a bare pointer inside a kernel: write rl.load(x + offsets) and "
            "rl.store(x + offsets, values), and pass its sizes as arguments"
        )

    __getitem__ = __setitem__ = __mul__ = __rmul__ = __truediv__ = __neg__ = __bool__ = __len__ = refuse
    shape = strides = size = property(refuse)
