"""What a block program's Python works on while it is traced: blocks, pointers, and their trace."""

import contextlib
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from rawkern._core import dtypes
from rawkern._core.dtypes import FLOAT32, INT64, DType
from rawkern._core.spec import Shape
from rawkern._jit import python_numbers
from rawkern._jit.formulas import Formulas, Read
from rawkern._jit.intervals import Intervals
from rawkern._jit.layout import SCALAR, Plane, size_of
from rawkern._jit.program import Descriptor, Statement, Variable
from rawkern._scalar.functions import divide_by_shared
from rawkern._scalar.program import active_trace, is_user_file
from rawkern._scalar.term import Term
from rawkern._scalar.trace import Constant, HostValue, Trace, TraceError
from rawkern._scalar.tracer import (
    ARITHMETIC_OPERATORS,
    COMPARISON_OPERATORS,
    UNARY_OPERATORS,
    Traced,
    Tracer,
    Weak,
    as_term,
    host_value,
    kind_of,
)

_ESCAPED = (
    "this uses a value from inside a loop or a branch, which does not carry it out: give it a plain "
    "variable of its own beforehand, outside any list, tuple or object, and keep its length"
)
_ALWAYS = Constant(True)


class Unfit(TraceError):
    """A kernel cannot run with these constants, though it may with others."""


class BlockTrace(Trace, Formulas):
    """The record of a block program: its statements, and the formulas between them."""

    def __init__(self, index: DType, real: DType) -> None:
        super().__init__()
        self.tracer_type = Block
        self.index, self.real = index, real  # what a Python int and a float become on the device
        self.variables: list[Variable] = []
        self.statements: list[Statement] = []  # of the innermost open loop or branch
        self.descriptors: list[Descriptor] = []
        self.visible: set[int] = set()  # the variables that have a value at this point
        self.intervals = Intervals()
        self.open_loops: list[str] = []  # where each starts
        self.function: Any = None  # the one that is running
        self.can_unroll = False  # whether the innermost open loop would run turn by turn if its body raised
        self._scalars: dict[tuple[int, DType], tuple[HostValue, Term, set[HostValue]]] = {}
        self._is_reached: HostValue = _ALWAYS  # false for a launch that the host knows not to get here
        self._reductions: set[int] = set()  # the variables that hold their results

    def add(self, op: str, dtype: DType, args: tuple[int, ...] = (), value: int = 0) -> Term:
        """After a reduction, halves take faster forms, or a softmax's arithmetic would outlast its loads."""
        if (
            op in ("exp", "divide")
            and dtype in dtypes.HALVES
            and self._reductions & self.variables_of(args[-1])
        ):
            if op == "exp":
                op = "fast_exp"
            elif self._largest_read(args[1]) < self._largest_read(args[0]):
                return divide_by_shared(*(Term(self, arg, FLOAT32) for arg in args)).to(dtype)
        return super().add(op, dtype, args, value)

    def _largest_read(self, term: int) -> int:
        return max((size_of(self.variables[it].shape) for it in self.variables_of(term)), default=1)

    def operate(self, method: str, operands: Sequence[Any]) -> Any:
        return python_numbers.operate(self, method, operands)

    def weakened(self, operands: Sequence[Any], name: str = "") -> Sequence[Any]:
        return python_numbers.weakened(self, operands, name)

    def scalar(self, value: HostValue, dtype: DType) -> Term:
        """One word for all uses of a number, so that equal formulas are one."""
        if (id(value), dtype) not in self._scalars:
            uses: set[HostValue] = set()
            is_plain = isinstance(value, Constant) or dtype not in dtypes.INTEGERS
            word = super().scalar(value if is_plain else _fitting(value, dtype, uses), dtype)
            self._scalars[id(value), dtype] = value, word, uses
        _, word, uses = self._scalars[id(value), dtype]
        uses.add(self._is_reached)
        return word

    def step(self, function: Callable[..., Any], operands: list[HostValue]) -> HostValue:
        """Arithmetic that fails where the launch does not get, as `n // d` under `if d`, gives 0."""

        def tried(is_reached: bool, *given: Any) -> Any:
            try:
                return function(*given)
            except (ArithmeticError, TypeError, ValueError):
                if is_reached:
                    raise
                return 0

        return super().step(tried, [self._is_reached, *operands])

    @contextlib.contextmanager
    def only_if(self, test: Callable[..., Any], *operands: Any) -> Iterator[None]:
        """Trace what runs only if `test(*operands)` holds. The host can tell if it has all the operands."""
        outer = self._is_reached
        if known := python_numbers.on_the_host(*operands):
            given = [outer, *map(host_value, known)]
            self._is_reached = self.step(lambda is_reached, *values: is_reached and test(*values), given)
        try:
            yield
        finally:
            self._is_reached = outer

    def variable(self, variable: Variable) -> Term:
        """Add a variable. One that is not computed has the same value everywhere, and is added once."""
        if variable.kind == "computed" or variable not in self.variables:
            self.variables.append(variable)
            number = len(self.variables) - 1
        else:
            number = self.variables.index(variable)
        self.visible.add(number)
        return self.input(Read(number), variable.dtype)

    def transposed(self, term: Term) -> Term:
        blocks = (it for it in self.reads(term.index) if self.variables[it.variable].shape != SCALAR)
        (index,) = self.redirected([term.index], {it: it._replace(flipped=not it.flipped) for it in blocks})
        return Term(self, index, term.dtype)

    def reaches(self, value: Any, visible: set[int]) -> bool:
        """Whether `value` can be computed where these variables are set."""
        return not isinstance(value, Tracer) or self._can_compute(value.term, visible)

    def _can_compute(self, term: Term, visible: set[int]) -> bool:
        if term.builder is not self:
            raise TraceError("a traced value was kept from another kernel")
        return all(self.variables[it].kind != "computed" for it in self.variables_of(term.index) - visible)

    def statement(self, op: str, terms: Sequence[Term], shape: Shape = (), **fields: Any) -> Statement:
        if not all(self._can_compute(term, self.visible) for term in terms):
            raise TraceError(_ESCAPED)
        frames = traceback.walk_stack(None)
        lines = (f"{it.f_code.co_filename}:{at}" for it, at in frames if is_user_file(it.f_code.co_filename))
        return Statement(op, tuple(it.index for it in terms), plane_of(shape), line=next(lines, ""), **fields)

    def emit(self, op: str, terms: Sequence[Term], shape: Shape = (), **fields: Any) -> None:
        self.statements.append(self.statement(op, terms, shape, **fields))

    def compute(
        self,
        op: str,
        terms: Sequence[Term],
        shape: Shape,
        dtype: DType,
        to: Plane | None = None,
        **fields: Any,
    ) -> Term:
        """Add a statement that sets a new variable, of its own shape or of the plane `to`."""
        self.emit(op, terms, shape, target=len(self.variables), **fields)
        if op == "reduce":
            self._reductions.add(len(self.variables))
        return self.variable(Variable("computed", dtype, to or plane_of(shape)))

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


def _fitting(value: HostValue, dtype: DType, uses: set[HostValue]) -> HostValue:
    """A number as an integer of `dtype`. It need not fit if the launch gets to none of its `uses`."""

    def converted(arguments: Sequence[Any]) -> Any:
        try:
            return dtype.type(value(arguments))
        except (OverflowError, ValueError):
            if any(is_reached(arguments) for is_reached in uses):
                raise
            return 0

    return converted


def current_trace() -> BlockTrace:
    trace = active_trace.get()
    if not isinstance(trace, BlockTrace):
        raise TypeError("rawkern.language works only inside a function that rk.jit launches")
    return trace


def number_in(value: Any) -> Any:
    return value.offset if isinstance(value, Pointer) else value


def joined_shape(*shapes: Shape) -> Shape | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def shape_of(*values: Any) -> Shape:
    shapes = {it.shape for it in map(number_in, values) if isinstance(it, Tracer)} - {()}
    shape = joined_shape(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
    if shape is None:
        raise TraceError(f"blocks of shapes {' and '.join(map(str, sorted(shapes)))} do not combine")
    return shape


def plane_of(shape: Shape) -> Plane:
    return (1, 1, *shape)[-2:]  # type: ignore[return-value]


def is_integer(value: Any) -> bool:
    if not isinstance(value, Traced | int | np.generic):
        return False
    kind = kind_of(value)
    return kind is int or (isinstance(kind, np.dtype) and kind in dtypes.INTEGERS)


class Block(Tracer):
    """A scalar, or a block of one or two dimensions. It never changes: `x += y` is `x = x + y`."""

    if TYPE_CHECKING:  # `_install_operators` adds the operators

        def _any(self, other: Any = ...) -> "Block": ...

        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __neg__ = _any
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __and__ = __or__ = __xor__ = __invert__ = _any
        __lt__ = __le__ = __gt__ = __ge__ = __lshift__ = __rshift__ = _any

        def sum(self, axis: int | None = None, keep_dims: bool = False) -> "Block": ...

    def to(self, dtype: Any, bitcast: bool = False) -> Any:
        """Convert to `dtype` or, with `bitcast`, read the same bits as one of that size."""
        return (
            Block(self.trace, _bitcast(self.term, dtypes.as_dtype(dtype)), self.shape)
            if bitcast
            else self.astype(dtype)
        )

    @property
    def T(self) -> "Block":
        if self.ndim < 2:
            return self
        return Block(self.trace, current_trace().transposed(self.term), self.shape[::-1])

    def __getitem__(self, index: Any) -> "Block":  # type: ignore[override]
        items = index if type(index) is tuple else (index,)
        is_new = [it is None for it in items] + [False] * (self.ndim - sum(it is not None for it in items))
        if not all(
            it is None or (type(it) is slice and it.start is it.stop is it.step is None) for it in items
        ):
            raise TraceError(
                "a block takes only : and None as indices: pick elements with rl.where and rl.sum"
            )
        if len(is_new) > 2 or is_new.count(False) > self.ndim:
            raise TraceError(f"a block has at most two dimensions, and this one has {self.ndim} to index")
        extents = iter(self.shape)
        term = current_trace().transposed(self.term) if is_new == [False, True] else self.term
        return Block(self.trace, term, tuple(1 if it else next(extents) for it in is_new))

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if function.__name__ in vars(Block):  # the reductions and the like, which `operations` adds
            return getattr(Block, function.__name__)(*args, **keywords)
        return super().__array_function__(function, types, args, keywords)

    def refuse(self, what: str) -> NoReturn:
        raise TraceError(
            f"{what} does not work on a block: use elementwise functions and those of rawkern.language"
        )


def _bitcast(term: Term, dtype: DType) -> Term:
    old, add = term.dtype, term.builder.add
    if old.itemsize != dtype.itemsize or dtypes.BOOL in (old, dtype) or dtype.kind == "c":
        raise TraceError(f"a bit cast is between real numbers of one size, not from {old} to {dtype}")
    unsigned = dtypes.unsigned(dtype.itemsize)
    bits = add(f"bits_of_{old}", unsigned, (term.index,)) if term.is_float else term.to(unsigned)
    return add(f"{dtype}_of_bits", dtype, (bits.index,)) if dtypes.is_float(dtype) else bits.to(dtype)


def _noted_remainder(result: Any, dividend: Any, divisor: Any) -> Any:
    """Keep the operands of `block % int` beside its formula, since offsets that wrap so are still vectors."""
    if not (result.size > 1 and is_integer(result) and (isinstance(divisor, Weak) or type(divisor) is int)):
        return result
    trace, dtype = result.trace, result.dtype
    operands = (result.term, dividend.term.to(dtype), as_term(trace, divisor, dtype))
    return Block(trace, trace.add("remainder", dtype, tuple(it.index for it in operands)), result.shape)


def _install_operators() -> None:
    def checked(name: str) -> Callable[..., Any]:
        def method(*operands: Any) -> Any:
            if isinstance(operands[-1], Pointer):
                return NotImplemented
            shape_of(*operands)
            result = getattr(Traced, name)(*operands)
            return _noted_remainder(result, *operands) if name == "__mod__" else result

        return method

    for name in ARITHMETIC_OPERATORS | COMPARISON_OPERATORS | UNARY_OPERATORS:
        setattr(Block, f"__{name}__", checked(f"__{name}__"))
    for name in ARITHMETIC_OPERATORS:
        setattr(Block, f"__r{name}__", checked(f"__r{name}__"))


_install_operators()


@dataclass(frozen=True, eq=False, repr=False)
class PointerType:
    """A pointer's `dtype`. It stands for its elements' dtype, and has that one's attributes."""

    dtype: DType

    @property
    def element_ty(self) -> DType:
        return self.dtype

    def __getattr__(self, name: str) -> Any:
        return getattr(self.dtype, name)

    def __eq__(self, other: Any) -> bool:
        return self.dtype == other

    def __ne__(self, other: Any) -> bool:
        return self.dtype != other

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __repr__(self) -> str:
        return str(self.dtype)


class Pointer:
    """One address or a block of them: an array argument's first element, plus offsets in elements."""

    __array_ufunc__ = None

    def __init__(self, array: int, dtype: DType, offset: Block) -> None:
        self.array, self.element, self.offset = array, dtype, offset
        self.dtype = self.type = PointerType(dtype)

    def __getitem__(self, index: Any) -> "Pointer":
        if not any(it is None for it in (index if type(index) is tuple else (index,))):
            self.refuse()
        return Pointer(self.array, self.element, self.offset[index])

    def __add__(self, step: Any) -> "Pointer":
        if not is_integer(step):
            found = step.kind.__name__ if isinstance(step, Weak) else getattr(step, "dtype", None)
            found = type(step).__name__ if found is None or isinstance(step, Pointer) else found
            raise TraceError(f"a pointer moves by integers, not by {found}: use // or .to(rl.int32)")
        trace = self.offset.trace
        moved = self.offset.term + as_term(trace, step, INT64)
        return Pointer(self.array, self.element, Block(trace, moved, shape_of(self, step)))

    __radd__ = __add__

    def __sub__(self, step: Any) -> "Pointer":
        if is_integer(step) and isinstance(step, Block | np.integer):  # an unsigned one has no negative
            step = step.astype(INT64)
        return self + -step

    def refuse(self, *args: Any) -> NoReturn:
        raise TraceError(
            "an array is a bare pointer inside a kernel: write rl.load(x + offsets) and "
            "rl.store(x + offsets, values), and pass its sizes as arguments"
        )

    __setitem__ = __mul__ = __rmul__ = __truediv__ = __neg__ = __bool__ = __len__ = refuse
    shape = strides = size = property(refuse)
