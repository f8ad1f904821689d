"""Running a Python function on tracers, to get the scalar graphs of its results."""

import functools
import numbers
import operator
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np

from rawkern._core.dtypes import FLOAT32, DType, as_dtype, part_of
from rawkern._core.spec import ArraySpec
from rawkern._scalar import functions  # noqa: F401  (registers the NumPy functions that can be traced)
from rawkern._scalar.graph import Graph, Node, prune
from rawkern._scalar.term import Pair, Term
from rawkern._scalar.trace import Trace, TraceError
from rawkern._scalar.tracer import Traced, Tracer, Weak, as_term, as_tracer, refuse_foreign

_LIBRARIES = tuple(f"{folder}/" for folder in (Path(__file__).parents[1], Path(np.__file__).parent))
# What records this thread's work in place of running it: a Trace of scalar code, or a GraphTrace of arrays.
active_trace: ContextVar[Any] = ContextVar("rawkern_trace", default=None)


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


def stand_in(trace: Trace, kind: ArraySpec | type | DType, position: int) -> Traced:
    """A tracer for the array that is input `position`, or for the number that is that argument."""
    if isinstance(kind, ArraySpec):
        load = functools.partial(trace.add, "input", part_of(kind.dtype), (), position)
        return Tracer(trace, Pair(load(), load()) if kind.dtype.kind == "c" else load(), kind.shape)
    if kind is int or kind is float or kind is complex:
        return Weak(trace, kind, operator.itemgetter(position))
    return Tracer(
        trace, as_term(trace, Weak(trace, float, operator.itemgetter(position)), as_dtype(kind)), ()
    )


def run_traced(
    trace: Any, function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """Call a function while `trace` is the active one. A TraceError gets the user's line."""
    token = active_trace.set(trace)
    try:
        return function(*args, **keywords)
    except TraceError as error:
        line = user_line(reversed(list(traceback.walk_tb(error.__traceback__))))
        error.args = (f"{line}: {error}" if line and not str(error).startswith(line) else str(error),)
        raise
    finally:
        active_trace.reset(token)


def trace_function(function: Callable[..., Any], kinds: Sequence[ArraySpec | DType]) -> Program:
    """Trace an elementwise function of real arrays, which come first, and of numbers of these dtypes."""
    trace = Trace()
    returned = run_traced(trace, function, [stand_in(trace, kind, at) for at, kind in enumerate(kinds)], {})
    returns_tuple = isinstance(returned, tuple | list)
    results = list(returned) if returns_tuple else [returned]
    if not results or not all(
        isinstance(it, Traced | numbers.Number) or hasattr(it, "shape") for it in results
    ):
        raise TraceError("a traced function must return an array, or a tuple of arrays")
    refuse_foreign(trace, results)
    return Program(trace, tuple(as_tracer(trace, result) for result in results), returns_tuple)
