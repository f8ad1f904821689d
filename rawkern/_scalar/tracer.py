"""Stand-ins for one element of an array and for numbers, which record what a function does with them."""

import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, INT8, DType, Promotable
from rawkern._core.spec import Shape, broadcast_shapes
from rawkern._scalar.complex_ufuncs import COMPLEX_UFUNCS
from rawkern._scalar.powers import POWERS, power_shortcut
from rawkern._scalar.term import Pair, Term
from rawkern._scalar.trace import Constant, HostValue, Trace, TraceError
from rawkern._scalar.ufuncs import COMPARISONS, UFUNCS

# Python's operators by the name of their method, and the ufunc behind each.
ARITHMETIC_OPERATORS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "pow": "power",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "divmod": "divmod",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}
COMPARISON_OPERATORS = dict(zip(("eq", "ne", "lt", "le", "gt", "ge"), COMPARISONS, strict=True))
UNARY_OPERATORS = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}
UFUNC_OF_OPERATOR = ARITHMETIC_OPERATORS | COMPARISON_OPERATORS | UNARY_OPERATORS

# The NumPy functions that can be traced, and ufuncs by name, such as "add.reduce". Other modules add them.
TRACED_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}
TRACED_UFUNCS: dict[str, Callable[..., Any]] = {}
NO_BRANCH = "a traced function cannot branch on a value: write rk.where(condition, a, b)"
NO_ROUND = "Python's round cannot be traced: write np.round"
NO_NUMPY_ARRAY = "a traced value is no NumPy array: use it as it is, or write rk.asarray for np.asarray"
NO_VALUE = "a traced value has no value on the host: use NumPy's functions in place of math's"
_FOREIGN = "a traced value was kept from another call of a fused function"


# NumPy has these as ufuncs of their own, where its other aliases are one object.
_SAME_AS = {"degrees": "rad2deg", "radians": "deg2rad"}


def ufunc_name(ufunc: Any, method: str) -> str:
    """Name one of NumPy's or SciPy's own ufuncs, as "add" or "add.reduce". A namesake gets no such name."""
    name = ufunc.__name__
    called = name if method == "__call__" else f"{name}.{method}"
    if vars(np).get(name) is ufunc:
        return _SAME_AS.get(called, called)
    # SciPy's cannot exist before it is imported. With its Array API switch on, it wraps them.
    special = getattr(sys.modules.get("scipy.special"), name, None)
    is_scipys = getattr(special, "__wrapped__", special) is ufunc
    return called if is_scipys else f"{called} of another library"


class Traced:
    """What the two kinds of stand-in share."""

    trace: Trace

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        name = ufunc_name(ufunc, method)
        if name in UFUNCS and not keywords:
            return apply_ufunc(name, *operands)
        if name not in TRACED_UFUNCS or (name in UFUNCS and keywords.keys() != {"dtype"}):
            self.refuse(f"the ufunc {name}" + (f" with {', '.join(keywords)}=" if keywords else ""))
        return TRACED_UFUNCS[name](*operands, **keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if function not in TRACED_FUNCTIONS:
            self.refuse(f"{function.__module__}.{function.__name__}")
        return TRACED_FUNCTIONS[function](*args, **keywords)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        return sys.modules["rawkern"]

    def refuse(self, what: str) -> NoReturn:
        raise TraceError(
            f"{what} cannot be traced here, where only elementwise work is: do it outside the function"
        )

    def __bool__(self) -> bool:
        raise TraceError(NO_BRANCH)

    def __float__(self) -> float:
        raise TraceError(NO_VALUE)

    def __int__(self) -> int:
        raise TraceError(NO_VALUE)

    def __index__(self) -> int:
        raise TraceError(NO_VALUE)

    def __hash__(self) -> int:
        raise TraceError(NO_VALUE)  # or a set or a dict would never find it

    def __round__(self, digits: Any = None) -> NoReturn:
        raise TraceError(NO_ROUND)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TraceError(NO_NUMPY_ARRAY)


class Tracer(Traced):
    """An array, as seen from one of its elements. It never changes: `x += y` is `x = x + y`."""

    def __new__(cls, trace: Trace, term: Any, shape: Shape) -> "Tracer":
        return object.__new__(trace.tracer_type or cls)

    def __init__(self, trace: Trace, term: Any, shape: Shape) -> None:
        self.trace, self.shape = trace, shape
        self.term: Term = term  # or a Pair
        self.dtype, self.ndim, self.size = term.dtype, len(shape), math.prod(shape)
        self.itemsize, self.nbytes = self.dtype.itemsize, self.size * self.dtype.itemsize

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.term.parts if isinstance(self.term, Pair) else (self.term,)

    def astype(self, dtype: Any, order: str = "K", *, copy: bool = True) -> "Tracer":
        dtype = dtypes.as_dtype(dtype)
        return (
            Tracer(self.trace, self.term.astype(dtype), self.shape) if copy or dtype != self.dtype else self
        )

    def copy(self, order: str = "C") -> "Tracer":
        return Tracer(self.trace, self.term, self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d array")
        return self.shape[0]

    def __getitem__(self, index: Any) -> NoReturn:
        self.refuse("indexing")

    def __matmul__(self, other: Any) -> NoReturn:
        self.refuse("a matrix product")

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        self.refuse("a store")

    __rmatmul__ = __matmul__

    def __getattr__(self, name: str) -> Any:
        if name in ("clip", "round", "conj", "conjugate"):
            return lambda *args, **keywords: getattr(np, name)(self, *args, **keywords)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            self.refuse(f"Array.{name}")
        raise AttributeError(name)


class Weak(Traced):
    """A Python number that changes from call to call. Its arithmetic stays on the host."""

    def __init__(self, trace: Trace, kind: type, value: HostValue) -> None:
        self.trace, self.kind, self.value = trace, kind, value


def trace_of(operands: Sequence[Any]) -> Trace:
    traces = {id(operand.trace): operand.trace for operand in operands if isinstance(operand, Traced)}
    if len(traces) != 1:
        raise TraceError(_FOREIGN)
    return traces.popitem()[1]


def refuse_foreign(trace: Trace, operands: Sequence[Any]) -> None:
    """Refuse any stand-in that belongs to another trace."""
    if any(isinstance(operand, Traced) and operand.trace is not trace for operand in operands):
        raise TraceError(_FOREIGN)


def kind_of(operand: Any) -> Promotable:
    """What an operand brings to promotion."""
    if isinstance(operand, Weak):
        return BOOL if operand.kind is bool else operand.kind
    if isinstance(operand, Tracer | np.generic):
        return dtypes.as_dtype(operand.dtype)
    for python_type, kind in ((bool, BOOL), (int, int), (float, float), (complex, complex)):
        if isinstance(operand, python_type):
            return kind
    if hasattr(operand, "shape"):
        if isinstance(operand, np.ndarray):
            raise TraceError(
                f"a NumPy array of shape {operand.shape} is on the host: upload it with rk.asarray"
            )
        raise TraceError("this function cannot capture an array: pass it as an argument, or use rk.fuse")
    raise TypeError(f"an operand must be an array or a number, not {type(operand).__name__}")


def host_value(operand: Any) -> HostValue:
    return operand.value if isinstance(operand, Weak) else Constant(operand)


def as_term(trace: Trace, operand: Any, dtype: DType) -> Term:
    if isinstance(operand, Tracer):
        return operand.term.to(dtype)
    if dtype.kind == "c":
        parts = (on_host(operator.attrgetter(name), float, operand) for name in ("real", "imag"))
        return Pair(*(as_term(trace, part, dtypes.part_of(dtype)) for part in parts))  # type: ignore[return-value]
    if isinstance(operand, complex | np.complexfloating):
        return as_term(trace, operand, dtypes.COMPLEX128).to(dtype)
    return trace.scalar(operand.value, dtype) if isinstance(operand, Weak) else trace.constant(operand, dtype)


def as_tracer(trace: Trace, operand: Any) -> Tracer:
    if isinstance(operand, Tracer):
        return operand
    return Tracer(trace, as_term(trace, operand, dtypes.result_type(kind_of(operand))), ())


def joint_shape(operands: Sequence[Any]) -> Shape:
    return broadcast_shapes(*(operand.shape for operand in operands if isinstance(operand, Tracer)))


def on_host(function: Callable[..., Any], kind: type, *operands: Any) -> Any:
    """`function` of Python numbers: now if all are known, or else on each call."""
    if not any(isinstance(operand, Weak) for operand in operands):
        return function(*operands)
    trace = trace_of(operands)
    return Weak(trace, kind, trace.step(function, list(map(host_value, operands))))


def clamped(number: Any, dtype: DType) -> Any:
    """A Python int, moved into the range of an integer dtype."""
    limits = np.iinfo(dtype)
    low, high = limits.min, limits.max
    return on_host(lambda value: min(max(value, low), high), int, number)


def _compare_with_int(trace: Trace, name: str, operands: Sequence[Any], dtype: DType) -> Term:
    """NumPy compares with a Python int exactly, even one that the array's dtype cannot hold."""
    near = [clamped(operand, dtype) if kind_of(operand) is int else operand for operand in operands]
    excess = [
        on_host(lambda a, b: (a > b) - (a < b), int, operand, nearest) if kind_of(operand) is int else 0
        for operand, nearest in zip(operands, near, strict=True)
    ]
    outside = [as_term(trace, value, INT8) for value in excess]
    inside = [as_term(trace, value, dtype) for value in near]
    compare = COMPARISONS[name]
    return outside[0].equals(outside[1]).select(compare(*inside), compare(*outside))


def _natural(exponent: int) -> int:
    if exponent < 0:
        raise ValueError(f"integers to negative integer powers are not allowed: the exponent is {exponent}")
    return exponent


def apply_ufunc(name: str, *operands: Any) -> Any:
    trace, shape = trace_of(operands), joint_shape(operands)
    operands = tuple(trace.weakened(operands, name))
    kinds = [kind_of(operand) for operand in operands]
    has_int = any(kind is int for kind in kinds)
    if name.startswith("logical_"):
        signature: Sequence[DType] = [BOOL] * len(operands)
    else:
        signature = dtypes.ufunc_signature(getattr(np, name), kinds)[: len(operands)]
    integral = signature[0] in dtypes.INTEGERS
    if name in COMPARISONS and has_int and integral:
        return Tracer(trace, _compare_with_int(trace, name, operands, signature[0]), shape)
    if name == "power" and integral and kinds[1] is int:
        operands = (operands[0], on_host(_natural, int, operands[1]))
    if signature[0].kind == "c":
        if name not in COMPLEX_UFUNCS:
            dtypes.refuse_complex(name, signature)
        pairs = map(functools.partial(as_term, trace), operands, signature)
        return Tracer(trace, COMPLEX_UFUNCS[name](*pairs), shape)
    if name == "power" and not integral and type(operands[1]) in (int, float) and operands[1] in POWERS:
        return Tracer(trace, POWERS[operands[1]](as_term(trace, operands[0], signature[0])), shape)
    terms = [as_term(trace, operand, dtype) for operand, dtype in zip(operands, signature, strict=True)]
    found = UFUNCS[name](*terms)
    if isinstance(found, tuple):
        return tuple(Tracer(trace, term, shape) for term in found)
    return Tracer(trace, found, shape)


def _operate(method: str, *operands: Any) -> Any:
    if (result := trace_of(operands).operate(method, operands)) is not None:
        return result
    are_numbers = all(type(operand) in (Weak, bool, int, float, complex) for operand in operands)
    if are_numbers and method not in COMPARISON_OPERATORS:
        return _python_arithmetic(method, operands)
    if method == "pow" and isinstance(operands[0], Tracer):
        shortcut = power_shortcut(operands[0].dtype, operands[1])
        if shortcut:
            return apply_ufunc(shortcut, operands[0])
    return apply_ufunc(UFUNC_OF_OPERATOR[method], *operands)


def _python_arithmetic(method: str, operands: Sequence[Any]) -> Any:
    if method == "divmod":
        return _python_arithmetic("floordiv", operands), _python_arithmetic("mod", operands)
    function = getattr(operator, f"__{method}__")
    samples = [operand.kind(1) if isinstance(operand, Weak) else operand for operand in operands]
    kind = type(function(*samples))

    def checked(*values: Any) -> Any:
        result = function(*values)
        if type(result) is not kind:  # as in 2 ** -1, whose type depends on a value
            raise TypeError(f"{values[0]} ** {values[1]} is no {kind.__name__}: pass the base as a float")
        return result

    return on_host(checked, kind, *operands)


def _install_operators() -> None:
    def forward(method: str) -> Callable[..., Any]:
        return lambda *operands: _operate(method, *operands)

    def reflected(method: str) -> Callable[..., Any]:
        return lambda self, other: _operate(method, other, self)

    for method in UFUNC_OF_OPERATOR:
        setattr(Traced, f"__{method}__", forward(method))
    for method in ARITHMETIC_OPERATORS:
        setattr(Traced, f"__r{method}__", reflected(method))


_install_operators()
