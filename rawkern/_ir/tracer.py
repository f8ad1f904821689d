"""Stand-ins for arrays and Python scalars, which record what a function does with them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, INT8, DType, Promotable
from rawkern._core.spec import Shape, broadcast_shapes
from rawkern._ir.term import Builder, Term
from rawkern._ir.ufuncs import COMPARISONS, UFUNCS

# Python's operators by the name of their method, and the ufunc behind each.
ARITHMETIC_OPERATORS = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"},
    **{"floordiv": "floor_divide", "mod": "remainder", "divmod": "divmod"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    **{"lshift": "left_shift", "rshift": "right_shift"},
}
COMPARISON_OPERATORS = dict(zip(("eq", "ne", "lt", "le", "gt", "ge"), COMPARISONS, strict=True))
UNARY_OPERATORS = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}

# Reads one number out of a call's arguments.
HostValue = Callable[[Sequence[Any]], Any]
# The NumPy functions, other than ufuncs, that can be traced. `functions` fills it in.
TRACED_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}


class TraceError(TypeError):
    """A fused function did something that one elementwise kernel cannot do."""


class Trace(Builder):
    """A graph under construction, and how to work out its run-time scalars on each call."""

    def __init__(self) -> None:
        super().__init__()
        self.scalars: list[tuple[HostValue, DType]] = []

    def scalar(self, value: HostValue, dtype: DType) -> Term:
        self.scalars.append((value, dtype))
        return self.add("scalar", dtype, value=len(self.scalars) - 1)


class Traced:
    """What the two kinds of stand-in share."""

    trace: Trace

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **keywords: Any) -> Any:
        if method != "__call__" or keywords or ufunc.__name__ not in UFUNCS:
            call = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
            self.refuse(f"numpy.{call}" + (f" with {', '.join(keywords)}=" if keywords else ""))
        return apply_ufunc(ufunc.__name__, *operands)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if function not in TRACED_FUNCTIONS:
            self.refuse(f"numpy.{function.__name__}")
        return TRACED_FUNCTIONS[function](*args, **keywords)

    def refuse(self, what: str) -> NoReturn:
        raise TraceError(f"{what} cannot be fused: rk.fuse takes elementwise work, so do this outside it")

    def __bool__(self) -> NoReturn:
        raise TraceError("a fused function cannot branch on a value: write rk.where(condition, a, b)")

    def __float__(self) -> NoReturn:
        raise TraceError(
            "a fused function's arguments have no Python value: use NumPy's functions in place of "
            "math's, and close over a number that must be known while tracing"
        )

    __int__ = __index__ = __float__

    def __array__(self, *args: Any, **keywords: Any) -> NoReturn:
        self.refuse("converting to a NumPy array")


class Tracer(Traced):
    """An array, as seen from one of its elements."""

    def __init__(self, trace: Trace, term: Term, shape: Shape) -> None:
        self.trace, self.term, self.shape = trace, term, shape
        self.dtype, self.ndim = term.dtype, len(shape)

    def astype(self, dtype: Any, *, copy: bool = True) -> "Tracer":
        return Tracer(self.trace, self.term.astype(dtypes.as_dtype(dtype)), self.shape)

    def copy(self) -> "Tracer":
        return Tracer(self.trace, self.term, self.shape)

    def __getitem__(self, index: Any) -> NoReturn:
        self.refuse("indexing")

    def __getattr__(self, name: str) -> Any:
        if name in ("clip", "round"):
            return lambda *args, **keywords: getattr(np, name)(self, *args, **keywords)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            self.refuse(f"Array.{name}")
        raise AttributeError(name)


class Weak(Traced):
    """A Python int or float argument. Its arithmetic stays on the host, and is redone on each call."""

    def __init__(self, trace: Trace, kind: type, value: HostValue) -> None:
        self.trace, self.kind, self.value = trace, kind, value


def trace_of(operands: Sequence[Any]) -> Trace:
    traces = {id(operand.trace): operand.trace for operand in operands if isinstance(operand, Traced)}
    if len(traces) != 1:
        raise TraceError("a traced value was kept from another call of a fused function")
    return traces.popitem()[1]


def kind_of(operand: Any) -> Promotable:
    """What an operand brings to promotion."""
    if isinstance(operand, Weak):
        return operand.kind
    if isinstance(operand, Tracer | np.generic):
        return dtypes.as_dtype(operand.dtype)
    for python_type, kind in ((bool, BOOL), (int, int), (float, float)):
        if isinstance(operand, python_type):
            return kind
    if hasattr(operand, "shape"):
        raise TraceError("a fused function cannot capture an array: pass it as an argument")
    raise TypeError(f"an operand must be an array or a real number, not {type(operand).__name__}")


def host_value(operand: Any) -> HostValue:
    return operand.value if isinstance(operand, Weak) else lambda arguments: operand


def as_term(trace: Trace, operand: Any, dtype: DType) -> Term:
    if isinstance(operand, Tracer):
        return operand.term.to(dtype)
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
    values = [host_value(operand) for operand in operands]
    return Weak(trace_of(operands), kind, lambda arguments: function(*(value(arguments) for value in values)))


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
    terms = [as_term(trace, operand, dtype) for operand, dtype in zip(operands, signature, strict=True)]
    found = UFUNCS[name](*terms)
    if isinstance(found, tuple):
        return tuple(Tracer(trace, term, shape) for term in found)
    return Tracer(trace, found, shape)


def power_shortcut(dtype: DType, exponent: Any) -> str | None:
    """The exact ufunc that NumPy's `**` uses in place of `power`, if there is one."""
    if type(exponent) not in (int, float):
        return None
    if dtypes.is_float(dtype):
        return {2: "square", 0.5: "sqrt", -1: "reciprocal", 1: "positive"}.get(exponent)
    if exponent == 0.5 and dtype.itemsize >= 4:  # narrower integers have a narrower root than power
        return "sqrt"
    return "square" if exponent == 2 and type(exponent) is int else None


def _operate(method: str, *operands: Any) -> Any:
    kinds = [kind_of(operand) for operand in operands]
    if method in ARITHMETIC_OPERATORS | UNARY_OPERATORS and all(isinstance(kind, type) for kind in kinds):
        return _python_arithmetic(method, operands)
    if method == "pow" and isinstance(operands[0], Tracer):
        shortcut = power_shortcut(operands[0].dtype, operands[1])
        if shortcut:
            return apply_ufunc(shortcut, operands[0])
    return apply_ufunc((ARITHMETIC_OPERATORS | COMPARISON_OPERATORS | UNARY_OPERATORS)[method], *operands)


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

    def in_place(method: str) -> Callable[..., Any]:
        def update(self: Tracer, other: Any) -> Tracer:
            result = _operate(method, self, other)
            dtypes.check_same_kind(result.dtype, self.dtype)
            if result.shape != self.shape:
                raise ValueError(
                    f"an operand of shape {self.shape} cannot hold a result of shape {result.shape}"
                )
            self.term = result.term.to(self.dtype)
            return self

        return update

    for method in ARITHMETIC_OPERATORS | COMPARISON_OPERATORS | UNARY_OPERATORS:
        setattr(Traced, f"__{method}__", forward(method))
    for method in ARITHMETIC_OPERATORS:
        setattr(Traced, f"__r{method}__", reflected(method))
        setattr(Tracer, f"__i{method}__", in_place(method))


_install_operators()
