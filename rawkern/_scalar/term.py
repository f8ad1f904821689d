"""Term: a typed node in a graph under construction, with no promotion between types."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, FLOAT32, HALVES, INT32, INT64, UINT32, UINT64, DType, compute_dtype
from rawkern._scalar.graph import Graph, Node, to_word
from rawkern._scalar.primitives import PRIMITIVES


class Builder:
    """Collects nodes, each distinct one once."""

    def __init__(self) -> None:
        self.nodes: dict[Node, int] = {}

    def add(self, op: str, dtype: DType, args: tuple[int, ...] = (), value: int = 0) -> "Term":
        node = Node(op, compute_dtype(dtype), args, value)
        return Term(self, self.nodes.setdefault(node, len(self.nodes)), dtype)

    def constant(self, value: Any, dtype: DType) -> "Term":
        return self.add("constant", dtype, value=to_word(value, dtype))


@dataclass(frozen=True, eq=False)
class Term:
    """Operators take a Term of the same type or a Python number. Integer arithmetic wraps around."""

    builder: Builder
    index: int
    dtype: DType

    @property
    def is_float(self) -> bool:
        return dtypes.is_float(self.dtype)

    @property
    def is_signed(self) -> bool:
        return self.dtype.kind == "i"

    def like(self, value: Any) -> "Term":
        """`value` as a Term of this type. A constant beside a half type keeps float32's precision."""
        if isinstance(value, Term):
            return value
        return Term(self.builder, self.builder.constant(value, compute_dtype(self.dtype)).index, self.dtype)

    def apply(self, op: str, *others: Any) -> "Term":
        operands = (self, *map(self.like, others))
        dtype = BOOL if PRIMITIVES[op].result == "bool" else operands[-1].dtype
        return self.builder.add(op, dtype, tuple(operand.index for operand in operands))

    def polynomial(self, coefficients: Sequence[float]) -> "Term":
        """A polynomial in this term, by Horner's rule. The constant comes first."""
        result = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = result.apply("fma", self, coefficient)
        return result

    def select(self, if_true: Any, if_false: Any) -> Any:
        if isinstance(if_true, Pair):
            return Pair(*map(self.select, if_true.parts, if_false.parts))
        typed = if_true if isinstance(if_true, Term) else if_false
        return self.apply("select", typed.like(if_true), typed.like(if_false))

    def to(self, dtype: DType) -> "Term":
        """Convert, without rounding to a half type: that is left to the store."""
        if dtype.kind == "c":
            real = self.to(dtypes.part_of(dtype))
            return Pair(real, real.like(0))  # type: ignore[return-value]
        if dtype == BOOL and self.dtype != BOOL:
            return self.apply("not_equal", 0)
        if compute_dtype(dtype) == compute_dtype(self.dtype):
            return Term(self.builder, self.index, dtype)
        if self.is_float and dtype.kind in "iu" and dtype not in (INT32, INT64, UINT64):
            return self.to(INT64 if dtype == UINT32 else INT32).to(dtype)  # so that it wraps, as in NumPy
        return self.builder.add("convert", dtype, (self.index,))

    def astype(self, dtype: DType) -> "Term":
        if dtype not in HALVES:
            return self.to(dtype)
        # float64 rounds straight to float16, as going through float32 would round twice.
        direct = (self.dtype, dtype) == (dtypes.FLOAT64, dtypes.FLOAT16)
        return self.builder.add(f"round_to_{dtype}", dtype, ((self if direct else self.to(FLOAT32)).index,))

    def widened(self) -> "Term":
        """An integer as the unsigned type that its arithmetic runs in."""
        return self.to(UINT64 if self.dtype.itemsize == 8 else UINT32)

    def arithmetic(self, op: str, other: Any) -> "Term":
        if self.is_float:
            return self.apply(op, other)
        return self.widened().apply(op, self.like(other).widened()).to(self.dtype)

    def compare(self, op: str, other: Any) -> "Term":
        if self.dtype == BOOL:
            return self.widened().apply(op, self.like(other).widened())
        return self.apply(op, other)

    def equals(self, other: Any) -> "Term":
        return self.compare("equal", other)

    def differs(self, other: Any) -> "Term":
        return self.compare("not_equal", other)

    def __add__(self, other: Any) -> "Term":
        return self.arithmetic("add", other)

    def __sub__(self, other: Any) -> "Term":
        return self.arithmetic("subtract", other)

    def __mul__(self, other: Any) -> "Term":
        return self.arithmetic("multiply", other)

    def __truediv__(self, other: Any) -> "Term":
        return self.apply("divide", other)

    def __neg__(self) -> "Term":
        return self.apply("negate") if self.is_float else self.like(0) - self

    def __abs__(self) -> "Term":
        if self.is_float:
            return self.apply("fabs")
        return (self < 0).select(-self, self) if self.is_signed else self

    def __and__(self, other: Any) -> "Term":
        return self.apply("and", other)

    def __or__(self, other: Any) -> "Term":
        return self.apply("or", other)

    def __xor__(self, other: Any) -> "Term":
        return self.apply("xor", other)

    def __invert__(self) -> "Term":
        return self ^ ~self.dtype.type(0)

    def __lt__(self, other: Any) -> "Term":
        return self.compare("less", other)

    def __le__(self, other: Any) -> "Term":
        return self.compare("less_equal", other)

    def __gt__(self, other: Any) -> "Term":
        return self.like(other) < self

    def __ge__(self, other: Any) -> "Term":
        return self.like(other) <= self


@dataclass(frozen=True, eq=False)
class Pair:
    """A complex number. It stands where a Term may, but no node of a graph is complex."""

    real: Term
    imag: Term
    is_float = True

    @property
    def parts(self) -> tuple[Term, Term]:
        return self.real, self.imag

    @property
    def dtype(self) -> DType:
        return dtypes.as_dtype(f"c{2 * self.real.dtype.itemsize}")

    def like(self, value: complex) -> "Pair":
        return Pair(self.real.like(value.real), self.real.like(value.imag))

    def to(self, dtype: DType) -> Any:
        """A real type gets the real part, as in NumPy."""
        if dtype.kind == "c":
            return Pair(*(part.to(dtypes.part_of(dtype)) for part in self.parts))
        return self.real.to(BOOL) | self.imag.to(BOOL) if dtype == BOOL else self.real.to(dtype)

    def astype(self, dtype: DType) -> Any:
        return self.real.astype(dtype) if dtype in HALVES else self.to(dtype)

    def equals(self, other: "Pair") -> Term:
        return self.real.equals(other.real) & self.imag.equals(other.imag)

    def __add__(self, other: "Pair") -> "Pair":
        return Pair(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "Pair") -> "Pair":
        return Pair(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: "Pair") -> "Pair":
        return Pair(
            self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real
        )

    def __neg__(self) -> "Pair":
        return Pair(-self.real, -self.imag)


def build_graph(dtypes: Sequence[DType], function: Callable[[Builder, list[Term]], Sequence[Term]]) -> Graph:
    """The graph of a function of its builder and of one Term for each dtype."""
    builder = Builder()
    values = [builder.add("input", dtype, value=k) for k, dtype in enumerate(dtypes)]
    outputs = tuple(term.index for term in function(builder, values))
    nodes = tuple(builder.nodes)
    return Graph(tuple(node.dtype for node in nodes[: len(values)]), nodes, outputs)


def scalar_graph(function: Callable[[list[Term]], Sequence[Term]], dtypes: Sequence[DType]) -> Graph:
    """The graph of a function of one Term for each dtype."""
    return build_graph(dtypes, lambda _, values: function(values))


def replay(builder: Builder, graph: Graph, values: Sequence[Term], words: Sequence[int] = ()) -> list[Term]:
    """The results of `graph` on `values`, as part of another graph. `words` renumber its scalars."""
    terms: list[Term] = []
    for op, dtype, args, value in graph.nodes:
        operands = tuple(terms[arg].index for arg in args)
        value = words[value] if op == "scalar" and words else value
        terms.append(values[value] if op == "input" else builder.add(op, dtype, operands, value))
    return [terms[output] for output in graph.outputs]
