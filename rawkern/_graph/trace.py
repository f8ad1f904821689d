"""Recording array operations in place of running them."""

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

import numpy as np

from rawkern._array import Array
from rawkern._core.memo import Memo
from rawkern._core.options import current_scope
from rawkern._core.spec import ArraySpec
from rawkern._graph.numbers import NUMBERS, HostNumber, fix, number_type, peek
from rawkern._ops.elementwise import FILL
from rawkern._ops.op import Call, Kind, Op, Settings, infer
from rawkern._runtime.devices import get_device
from rawkern._scalar.program import active_trace, user_line
from rawkern._scalar.trace import MAX_NODES, TraceError, too_long
from rawkern._scalar.tracer import ARITHMETIC_OPERATORS, NO_BRANCH, NO_NUMPY_ARRAY, NO_ROUND, NO_VALUE

_RETURN_IT = "return the value and call it with out=array[part]"
NO_PART_STORE = (
    "a traced function cannot change part of an array, or one that has views: "
    f"choose values with rk.where, or {_RETURN_IT}"
)
_calls = Memo(2 * MAX_NODES)
_new, _ref = object.__new__, weakref.ref


class Tracer(Array):
    """An array that a fused function has asked for, and that has no memory yet.

    One that outlives the function gets its memory then, and turns into a plain Array.
    """

    __slots__ = cast(Any, ())
    # The slots that will hold the memory say, until then, which trace made it and as which node.
    _trace: "GraphTrace" = vars(Array)["_buffer"]
    _node: int = vars(Array)["_address"]

    @property
    def _buffer(self) -> Any:  # type: ignore[override]
        self._refuse("a function that needs the array's memory cannot be traced: call it outside")

    _address = _buffer

    def _refuse(self, problem: str) -> NoReturn:
        raise TraceError(problem) if self._trace is active_trace.get() else stray_tracer()

    def __bool__(self) -> NoReturn:
        self._refuse(NO_BRANCH)

    def __float__(self) -> NoReturn:
        self._refuse(NO_VALUE)

    __int__ = __index__ = __complex__ = __float__

    def __round__(self, digits: Any = None) -> NoReturn:
        self._refuse(NO_ROUND)

    def __array__(self, *args: Any, **keywords: Any) -> NoReturn:
        self._refuse(NO_NUMPY_ARRAY)

    def become(self, array: Array) -> None:
        """Turn into a plain Array that shows the same memory as `array`."""
        self.__class__ = Array  # type: ignore[assignment]
        self._spec, self._buffer, self._address = array._spec, array._buffer, array._address  # type: ignore[misc]


def _in_place(name: str) -> Callable[[Tracer, Any], Any]:
    def method(self: Tracer, other: Any) -> Any:
        """Update an array in place. Where NumPy has a scalar, which never changes, give a new value."""
        entry = self._trace.record[self._node]
        is_scalar = not self.shape and type(entry) is tuple and entry[0].op is not FILL
        return (getattr(operator, f"__{name}__") if is_scalar else getattr(Array, f"__i{name}__"))(
            self, other
        )

    return method


for _name in ARITHMETIC_OPERATORS.keys() - {"divmod"}:
    setattr(Tracer, f"__i{_name}__", _in_place(_name))


def stray_tracer() -> TraceError:
    return TraceError(
        "a traced value has no elements yet: it was used outside its fused function, on another thread, "
        "or after that function raised an error"
    )


def tracing() -> "GraphTrace | None":
    """The trace of the fused function that is running, if one is."""
    trace = active_trace.get()
    return trace if type(trace) is GraphTrace else None


def refuse_in_trace(problem: str) -> None:
    """Called before anything that a graph cannot hold."""
    if type(active_trace.get()) is GraphTrace:
        raise TraceError(problem)


def refuse_store() -> None:
    """Called before a write to an array that has memory."""
    refuse_in_trace(
        "a traced function cannot change its arguments or any array that it captures or uploads: "
        f"write x = x + y, or {_RETURN_IT}"
    )


class GraphTrace:
    """The record of one run of a function's Python. Two runs with equal records need the same launches.

    `record` has an entry for each node: an input's spec, a number's type, None for an operand left out,
    `(call, *operands)` for a call's first result, and an ellipsis for each further one.
    """

    def __init__(
        self, *, has_host_numbers: bool = False, keeps_lines: bool = False, copies_foreign: bool = False
    ) -> None:
        self.record: list[Any] = []
        self.inputs: list[Array] = []
        self.numbers: list[Any] = []
        self.units: list[range] = []  # the nodes of each fused function that this one has called
        self.lines: dict[int, str] | None = {} if keeps_lines else None
        # The kernels run after the Python, which may have changed another library's array by then.
        self.copies_foreign = copies_foreign
        self._has_host_numbers = has_host_numbers
        self._known: dict[int, int] = {}  # by the id of an input or a number, its node
        self._tracers: dict[int, weakref.ref[Tracer]] = {}  # by node
        self._aliases: dict[int, list[int]] = {}  # by node: the nodes that show its memory, the owner first

    def apply(self, op: Op, operands: Sequence[Any], settings: Settings = ()) -> Any:
        """Record a call, and return its results as tracers."""
        record, options = self.record, current_scope.get().options
        if self._has_host_numbers:
            settings = fix(settings)
        key: list[Any] = [op, options, settings]
        entry: list[Any] = [None]
        for operand in operands:
            if type(operand) is Tracer and operand._trace is self:
                key.append(operand._spec)
                entry.append(operand._node)
            else:
                entry.append(node := self.node_of(operand))
                key.append(record[node])
        entry[0] = call = _calls.get(tuple(key)) or _infer(*key)
        node = len(record)
        if len(self._tracers) > MAX_NODES:
            raise too_long()
        record.append(tuple(entry))
        if self.lines is not None:
            self.lines[node] = user_line()
        if op.layout:
            self._aliases[node] = aliases = self._aliases.setdefault(entry[1], [entry[1]])
            aliases.append(node)
        if not call.returns_tuple:
            return self._tracer(call.results[0], node)
        record += [...] * (len(call.results) - 1)
        return tuple([self._tracer(spec, node + at) for at, spec in enumerate(call.results)])

    def _tracer(self, spec: ArraySpec, node: int) -> Tracer:
        tracer = _new(Tracer)
        tracer._spec, tracer._trace, tracer._node = spec, self, node
        self._tracers[node] = _ref(tracer)
        return tracer

    def argument(self, array: Array) -> Tracer:
        """A tracer that stands for whichever array later calls pass in this one's place."""
        self.inputs.append(array)
        self.record.append(array._spec)
        return self._tracer(array._spec, len(self.record) - 1)

    def node_of(self, operand: Any) -> int:
        """The node of a tracer. An Array, a number or None gets one."""
        kind = type(operand)
        if kind is Tracer:
            if operand._trace is not self:
                raise stray_tracer()
            return operand._node
        node = self._known.get(id(operand))
        if node is not None:
            return node
        node = len(self.record)
        if kind is Array:
            self.inputs.append(operand)
            self.record.append(operand._spec)
        else:
            self.numbers.append(operand)
            self.record.append(kind if kind is float or kind is int else _kind_of(operand))
        if kind is not int:  # small ints are shared by chance, which would make equal runs differ
            self._known[id(operand)] = node
        return node

    def store(self, target: Array, value: Any) -> None:
        """`target[...] = value`, for a tracer that no other array shares its elements with."""
        if type(target) is not Tracer:
            refuse_store()
        assert isinstance(target, Tracer)
        old = self.node_of(target)
        aliases = self._aliases.get(old, [old])
        if self.maker(target) is None:
            refuse_store()
        if any(
            node != old and node in self._tracers and self._tracers[node]() is not None for node in aliases
        ):
            raise TraceError(NO_PART_STORE)
        stored = self.apply(FILL, (value,), (target._spec,))
        del self._tracers[old]
        target._spec, target._node = stored._spec, stored._node
        self._tracers[target._node] = _ref(target)

    def maker(self, x: Array, start: int = 0) -> int | None:
        """The node that made the memory which `x` shows, if that is a call at or after the node `start`."""
        base = self._aliases.get(x._node, [x._node])[0] if type(x) is Tracer else -1
        return base if base >= start and not isinstance(self.record[base], ArraySpec) else None

    def live_tracers(self) -> list[Tracer]:
        """The tracers that something still refers to."""
        return [tracer for ref in self._tracers.values() if (tracer := ref()) is not None]


def _kind_of(operand: Any) -> Kind:
    if type(operand) is HostNumber or isinstance(operand, NUMBERS):
        return number_type(peek(operand))
    if isinstance(operand, np.ndarray):
        raise TraceError(f"a NumPy array of shape {operand.shape} is on the host: upload it with rk.asarray")
    if operand is not None:
        raise TypeError(f"an operand must be an array or a number, not {type(operand).__name__}")
    return None


def _infer(op: Op, options: Any, settings: Settings, *kinds: Kind) -> Call:
    if op.writes:
        raise TraceError(
            "a fused function cannot change an array, as a store or a random draw does: "
            "do that outside it, and pass the result as an argument"
        )
    devices = [kind.device for kind in (*kinds, *settings) if isinstance(kind, ArraySpec)]
    call = infer(op, kinds, settings, options, get_device(*devices[:1]).info)
    return _calls.keep((op, options, settings, *kinds), call)
