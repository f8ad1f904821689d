"""NumPy's elementwise functions as expressions, by the formulas that every other kernel uses."""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from rawkern._core.dtypes import HALVES, INT64, DType, compute_dtype, is_float, part_of
from rawkern._loops.expressions import Expr, constant, make
from rawkern._ops.elementwise import ASTYPE, UFUNCS
from rawkern._ops.op import Op
from rawkern._scalar.graph import Graph, prune
from rawkern._scalar.term import Pair
from rawkern._scalar.trace import Trace
from rawkern._scalar.tracer import Tracer

Parts: TypeAlias = tuple[Expr, ...]  # of a number: two if it is complex
# An operand's dtype, or the number itself with its text, which keeps 1, 1.0 and True apart.
Typed: TypeAlias = DType | tuple[Any, str]


@functools.lru_cache(maxsize=1024)
def _traced(
    op: Op, operands: tuple[Typed, ...], settings: tuple[Hashable, ...]
) -> tuple[DType, Graph, list[int]]:
    """The result's dtype, its graph, and which parts of the operands that reads."""
    trace, given, count = Trace(), list[Any](), 0
    for it in operands:
        if isinstance(it, tuple):
            given.append(it[0])
            continue
        terms = [trace.add("input", part_of(it), (), count + part) for part in range(1 + (it.kind == "c"))]
        given.append(Tracer(trace, Pair(*terms) if terms[1:] else terms[0], ()))
        count += len(terms)
    assert op.formula
    result = op.formula(*given, *settings)
    if not isinstance(result, Tracer):
        raise TypeError(f"{op.name} has several results")
    result = result.astype(result.dtype)  # which rounds a half type
    nodes = list(trace.nodes)
    if op.name in ("multiply", "square") and is_float(result.dtype):  # it must not fuse with a later add
        nodes = [it._replace(op=f"{it.dtype}_product") if it.op == "multiply" else it for it in nodes]
    graph, inputs, _ = prune(nodes, [it.index for it in result.terms])
    return result.dtype, graph, inputs


def result_dtype(op: Op, operands: Sequence[Typed], settings: tuple[Hashable, ...]) -> DType:
    return _traced(op, tuple(operands), settings)[0]


def applied(
    op: Op, operands: Sequence[Typed], settings: tuple[Hashable, ...], parts: Sequence[Expr]
) -> Parts:
    """An op's result, from the parts of those operands that are given by their dtypes."""
    dtype, graph, inputs = _traced(op, tuple(operands), settings)
    args = tuple(parts[at] for at in inputs)
    if op.name in ("add", "subtract") and dtype.kind == "c" and set(operands) == {dtype}:
        return tuple(ufunc(op.name, parts[at], parts[2 + at]) for at in range(2))
    is_plain = dtype not in HALVES and dtype.kind != "c"
    is_reversed = op.name == "subtract" and isinstance(operands[0], tuple)  # its first argument is taken away
    name = op.name if is_plain and not is_reversed else ""
    return tuple(
        args[graph.nodes[node].value]
        if graph.nodes[node].op == "input"
        else make("call", graph.nodes[node].dtype, args, (name, graph, at))
        for at, node in enumerate(graph.outputs)
    )


def graph_of(name: str, dtype: DType) -> Graph:
    """That of a ufunc of two numbers."""
    return _traced(UFUNCS[name], (dtype, dtype), (None,))[1]


def ufunc(name: str, *operands: Expr) -> Expr:
    """A ufunc of real numbers."""
    return applied(UFUNCS[name], [it.dtype for it in operands], (None,), operands)[0]


def cast(parts: Parts, source: DType, target: DType) -> Parts:
    return parts if source == target else applied(ASTYPE, [source], (target, "K"), parts)


def rounded(value: Expr, dtype: DType) -> Expr:
    """A part of a number, as it is once an array of `dtype` has held it."""
    return cast((value,), compute_dtype(dtype), dtype)[0] if dtype in HALVES else value


def identity(op: str, dtype: DType) -> Expr:
    """The number that a fold by `op` leaves unchanged."""
    if op in ("add", "multiply"):
        return constant(1 if op == "multiply" else -0.0 if is_float(dtype) else 0, dtype)
    low, high = (-math.inf, math.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    value = low if op == "maximum" else high
    return make("constant", INT64, (), int(value)) if dtype == INT64 else constant(value, dtype)
