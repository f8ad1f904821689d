"""Running a Python function on tracers, to get the scalar graphs of its results."""

import numbers
import operator
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from rawkern._core.dtypes import FLOAT32, DType
from rawkern._core.spec import ArraySpec
from rawkern._scalar import functions  # noqa: F401  (registers the NumPy functions that can be traced)
from rawkern._scalar.graph import Graph, Node, prune
from rawkern._scalar.term import Term
from rawkern._scalar.trace import Trace, TraceError
from rawkern._scalar.tracer import Traced, Tracer, Weak, as_term, as_tracer, refuse_foreign

_LIBRARIES = tuple(f"{folder}/" for folder in (Path(__file__).parents[1], Path(np.__file__).parent))
active_trace: ContextVar[Trace | None] = ContextVar("rawkern_trace", default=None)


def tracing() -> Any:
    """The trace of the fused function that is running, if one is."""
    trace = active_trace.get()
    return trace if trace and trace.takes_arrays else None


def refuse_out() -> NoReturn:
    raise TraceError("a traced function cannot store into an array: return the value, and call it with out=")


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
        terms = [_converted(self.results[at].term, dtype) for at, dtype in zip(results, dtypes, strict=True)]
        nodes = list(self.trace.nodes)
        return prune(nodes, [stored_as(term, term.dtype, nodes) for term in terms])


def _converted(term: Term, dtype: DType) -> Term:
    return term if term.dtype == dtype else term.astype(term.dtype).astype(dtype)


def stored_as(term: Term, dtype: DType, nodes: Sequence[Node]) -> int:
    """The node to store in an array of `dtype`, which rounds anyway. `nodes` grows with the term's graph."""
    index = _converted(term, dtype).index
    last = nodes[index]
    return last.args[0] if last.op == f"round_to_{dtype}" and nodes[last.args[0]].dtype == FLOAT32 else index


def is_user_file(filename: str) -> bool:
    """Whether code lies outside rawkern and NumPy, so that a message may point at it."""
    return not filename.startswith(_LIBRARIES)


def user_line(frames: Iterable[tuple[FrameType, int]] | None = None) -> str:
    """The first of `frames` that is the user's. By default they are the callers."""
    for frame, number in traceback.walk_stack(None) if frames is None else frames:
        if is_user_file(frame.f_code.co_filename):
            return f"{Path(frame.f_code.co_filename).name}:{number}"
    return ""


def trace_function(function: Callable[..., Any], kinds: Sequence[Any], trace: Trace | None = None) -> Program:
    """Trace with one argument for each kind: an ArraySpec, `int`, `float`, a scalar's dtype or a Static."""
    trace = trace or Trace()
    arguments: list[Any] = []
    inputs = 0
    for position, kind in enumerate(kinds):
        if isinstance(kind, ArraySpec):
            arguments.append(Tracer(trace, trace.argument(kind, inputs), kind.shape))
            arguments[-1].is_given, inputs = True, inputs + 1
        elif isinstance(kind, Static):
            arguments.append(kind.value)
        elif isinstance(kind, type):
            arguments.append(Weak(trace, kind, operator.itemgetter(position), frozenset([position])))
        else:
            number = Weak(trace, float, operator.itemgetter(position), frozenset([position]))
            arguments.append(Tracer(trace, as_term(trace, number, kind), ()))
            arguments[-1].number = number
    token = active_trace.set(trace)
    try:
        returned = function(*arguments)
    except TraceError as error:
        line = user_line(reversed(list(traceback.walk_tb(error.__traceback__))))
        error.args = (f"{line}: {error}" if line and not str(error).startswith(line) else str(error),)
        raise
    finally:
        active_trace.reset(token)
    returns_tuple = isinstance(returned, tuple | list)
    results = [trace.adopt(result) for result in (returned if returns_tuple else [returned])]
    if not results or not all(
        isinstance(it, Traced | numbers.Number) or hasattr(it, "shape") for it in results
    ):
        raise TraceError("a fused function must return an array, or a tuple of arrays")
    refuse_foreign(trace, results)
    return Program(trace, tuple(as_tracer(trace, result) for result in results), returns_tuple)
