"""The `activation` of a product or a convolution, as a setting that its planner can be cached by."""

import contextlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import DType
from rawkern._core.memo import Memo
from rawkern._core.spec import array_spec
from rawkern._graph.settings import NoKey, setting_key
from rawkern._python.guards import Guards
from rawkern._scalar.functions import ACTIVATIONS
from rawkern._scalar.graph import Graph
from rawkern._scalar.program import trace_function
from rawkern._scalar.term import Term, replay
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import Tracer

_closed = Memo(256)


@dataclass(frozen=True)
class _Traced:
    """A user's function as its scalar graph, so that two which compute the same are equal."""

    graph: Graph
    dtype: DType
    function: Callable[[Any], Any] = field(compare=False)  # which a gradient runs on arrays

    def __call__(self, x: Tracer) -> Tracer:
        (result,) = replay(x.trace, self.graph, [x.term])
        return Tracer(x.trace, Term(x.trace, result.index, self.dtype), x.shape)


def as_activation(
    activation: str | Callable[[Any], Any] | None, *operands: Array
) -> Callable[[Any], Any] | None:
    """Check an activation, and trace it if it is a function.

    `operands` are those of the product, whose promoted dtype the activation gets.
    """
    if activation is None:
        return None
    if isinstance(activation, str):
        if activation not in ACTIVATIONS:
            raise ValueError(f"unknown activation {activation!r}: the names are {', '.join(ACTIVATIONS)}")
        return ACTIVATIONS[activation]
    if not callable(activation):
        raise TypeError(f"an activation must be a name or an elementwise function, not {activation!r}")
    key = (_identity(activation), *[x.dtype for x in operands])
    guards, traced, _ = _closed.get(key, (None, None, None))
    if not (guards and guards.hold()):
        guards, traced = Guards(activation, guards_contents=True), _trace(activation, operands)
        if not guards.reason and guards.hold():
            _closed.keep(key, (guards, traced, activation))  # which keeps its id taken
    return traced


def _identity(function: Any) -> Hashable:
    """A lambda that is written in the call is a new object each time, but may be the same function."""
    if type(function) is FunctionType and not vars(function):
        with contextlib.suppress(NoKey, ValueError):  # a variable of the closure may have no value
            cells = [cell.cell_contents for cell in function.__closure__ or ()]
            held = setting_key((cells, function.__defaults__, function.__kwdefaults__), [])
            return id(function.__code__), id(function.__globals__), held
    return id(function)


def _trace(function: Callable[[Any], Any], operands: tuple[Array, ...]) -> _Traced:
    dtypes.refuse_complex("this function", (x.dtype for x in operands))
    dtype = dtypes.result_type(*(x.dtype for x in operands[:2]))
    program = trace_function(
        function, [array_spec((), dtypes.result_type(dtype, *(x.dtype for x in operands[2:])))]
    )
    if program.returns_tuple:
        raise TraceError(f"an activation must return one array, not a sequence of {len(program.results)}")
    graph, _, words = program.graph([0], [program.results[0].dtype])
    if words:
        raise TraceError("an activation cannot give rawkern's functions numbers alone here: use NumPy's")
    return _Traced(graph, program.results[0].dtype, function)
