"""Running a Python function on tracers, to get the scalar graphs of its results."""

import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from rawkern._core.dtypes import FLOAT32, DType
from rawkern._core.spec import ArraySpec
from rawkern._ir import functions  # noqa: F401  (registers the NumPy functions that can be traced)
from rawkern._ir.graph import Graph, prune, to_word
from rawkern._ir.tracer import Trace, Traced, TraceError, Tracer, Weak, as_tracer, trace_of

MAX_NODES = 20_000
active_trace: ContextVar[Trace | None] = ContextVar("rawkern_trace", default=None)


@dataclass(frozen=True)
class Static:
    """An argument that is part of the program: a string, a bool, None or the like."""

    text: str  # the value's repr, which keeps (1,), (1.0,) and (True,) apart
    value: Any


@dataclass(frozen=True)
class Program:
    """A traced function. Its inputs are the array arguments, in order."""

    trace: Trace
    results: tuple[Tracer, ...]
    returns_tuple: bool

    def graph(self, results: Sequence[int], dtypes: Sequence[DType]) -> tuple[Graph, list[int], list[int]]:
        """The graph of some results, as stored in `dtypes`, and the inputs and scalars that it reads."""
        stored = []
        for position, dtype in zip(results, dtypes, strict=True):
            term = self.results[position].term
            stored.append((term if term.dtype == dtype else term.astype(term.dtype).astype(dtype)).index)
        nodes = list(self.trace.nodes)
        for position, dtype in enumerate(dtypes):
            last = nodes[stored[position]]
            if last.op == f"round_to_{dtype}" and nodes[last.args[0]].dtype == FLOAT32:
                stored[position] = last.args[0]  # the store rounds anyway
        return prune(nodes, stored)

    def words(self, arguments: Sequence[Any]) -> list[int]:
        """The run-time scalars of one call."""
        scalars = self.trace.scalars
        return [to_word(value(arguments), dtype) for value, dtype in scalars] if scalars else []


def trace_function(function: Callable[..., Any], kinds: Sequence[Any]) -> Program:
    """Trace with one argument for each kind: an ArraySpec, `int`, `float`, a scalar's dtype or a Static."""
    trace = Trace()
    arguments: list[Any] = []
    inputs: list[tuple[Tracer, Any]] = []
    for position, kind in enumerate(kinds):
        if isinstance(kind, ArraySpec):
            term = trace.add("input", kind.dtype, value=len(inputs))
            arguments.append(Tracer(trace, term, kind.shape))
            inputs.append((arguments[-1], term))
        elif isinstance(kind, Static):
            arguments.append(kind.value)
        elif isinstance(kind, type):
            arguments.append(Weak(trace, kind, operator.itemgetter(position)))
        else:
            arguments.append(Tracer(trace, trace.scalar(operator.itemgetter(position), kind), ()))
    token = active_trace.set(trace)
    try:
        returned = function(*arguments)
    finally:
        active_trace.reset(token)
    if any(tracer.term is not term for tracer, term in inputs):
        raise TraceError("a fused function cannot change its arguments: write x = x + y, and store with out=")
    if len(trace.nodes) > MAX_NODES:
        raise TraceError(f"a fused function has at most {MAX_NODES} operations, not {len(trace.nodes)}")
    returns_tuple = isinstance(returned, tuple | list)
    results = list(returned) if returns_tuple else [returned]
    if not results or any(result is None for result in results):
        raise TraceError("a fused function must return an array, or a tuple of arrays")
    trace_of([Weak(trace, int, len), *(result for result in results if isinstance(result, Traced))])
    return Program(trace, tuple(as_tracer(trace, result) for result in results), returns_tuple)
