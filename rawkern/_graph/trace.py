"""Recording array operations in place of running them."""

import functools
import operator
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn, cast

import numpy as np

from rawkern._array import Array
from rawkern._core.memo import Memo
from rawkern._core.options import current_scope
from rawkern._core.spec import ArraySpec
from rawkern._graph.graph import ArrayGraph, nodes_of
from rawkern._graph.numbers import NUMBERS, HostNumber, fix, number_type, peek
from rawkern._ops.elementwise import FILL, STORE
from rawkern._ops.op import Call, Kind, Op, Settings, infer
from rawkern._ops.views import REINTERPRET, SLICE
from rawkern._runtime.devices import get_device
from rawkern._scalar.program import active_trace, run_traced, user_line
from rawkern._scalar.trace import MAX_NODES, TraceError, too_long
from rawkern._scalar.tracer import NO_BRANCH, NO_NUMPY_ARRAY, NO_VALUE

NO_MEMORY = "a function that needs the array's memory cannot be traced: call it outside"
MAX_EFFECTS = 256  # in one record
# The trace of the open call that is running, even where its work is not being recorded.
open_trace: ContextVar["GraphTrace | None"] = ContextVar("rawkern_open_trace", default=None)
_calls = Memo(2 * MAX_NODES)
_new, _ref = object.__new__, weakref.ref


class Tracer(Array):
    """An array that a fused function has asked for, and that has no memory yet.

    One that outlives the function, or whose memory is needed before that, turns into a plain Array.
    """

    __slots__ = cast(Any, ())
    # The slots that will hold the memory say, until then, which trace made it and as which node.
    _trace: "GraphTrace" = vars(Array)["_buffer"]
    _node: int = vars(Array)["_address"]

    @property
    def _buffer(self) -> Any:  # type: ignore[override]
        return self._in_memory(NO_MEMORY)._buffer

    @property
    def _address(self) -> int:  # type: ignore[override]
        return self._in_memory(NO_MEMORY)._address

    def _in_memory(self, problem: str, *, waits: bool = False) -> Array:
        """Itself, as a plain Array."""
        if self._trace is not active_trace.get():
            raise stray_tracer()
        self._trace.flush(problem, waits=waits)
        return self

    def __bool__(self) -> bool:
        return bool(self._in_memory(NO_BRANCH, waits=True))

    def __float__(self) -> float:
        return float(self._in_memory(NO_VALUE, waits=True))

    def __int__(self) -> int:
        return int(self._in_memory(NO_VALUE, waits=True))

    def __index__(self) -> int:
        return operator.index(self._in_memory(NO_VALUE, waits=True))

    def __complex__(self) -> complex:
        return complex(self._in_memory(NO_VALUE, waits=True))

    def __array__(self, *args: Any, **keywords: Any) -> NoReturn:
        raise TraceError(NO_NUMPY_ARRAY) if self._trace is active_trace.get() else stray_tracer()

    def become(self, array: Array) -> None:
        """Turn into a plain Array that shows the same memory as `array`."""
        self.__class__ = Array  # type: ignore[assignment]
        self._buffer, self._address = array._buffer, array._address  # type: ignore[misc]
        if self._spec.writeable:
            self._spec = array._spec


class NeedsMemory(BaseException):
    """Ends a closed trace, which launches nothing, so that its function runs as an open one.

    It is no Exception, which the function might catch.
    """


def stray_tracer() -> TraceError:
    return TraceError(
        "a traced value has no elements yet: it was used outside its fused function, on another thread, "
        "or after that function raised an error"
    )


def tracing() -> "GraphTrace | None":
    """The trace of the fused function that is running, if one is."""
    trace = active_trace.get()
    return trace if type(trace) is GraphTrace else None


def active_tape() -> Any:
    """The tape of the function that is being differentiated, if one is."""
    trace = active_trace.get()
    return trace.tape if type(trace) is GraphTrace else None


def is_differentiated(*values: Any) -> bool:
    """Whether a gradient is being taken through one of them."""
    tape = active_tape()
    return bool(tape) and any(it.is_active(x) for it in tape.chain() for x in values)


def refuse_gradient(what: str, values: Any, *, may_write: bool = False) -> None:
    """Called before `what`, which uses the arrays in a tree where no tape can follow it."""
    if tape := active_tape():
        tape.refuse(what, values, may_write)


def has_own_rule(function: Callable[..., Any]) -> Callable[..., Any]:
    """Have a tape take a function of the library as one op. Its results must be new arrays."""

    @functools.wraps(function)
    def whole(*operands: Any) -> Any:
        tape = active_tape()
        return tape.call(whole, operands) if tape else function(*operands)

    return whole


def flush_trace(problem: str = NO_MEMORY, *, waits: bool = False) -> None:
    """Called before anything that a graph cannot hold. See `GraphTrace.flush`."""
    if type(trace := active_trace.get()) is GraphTrace:
        trace.flush(problem, waits=waits)


def untraced(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Call a function for real, once the work that has been recorded so far has been launched."""
    refuse_gradient("a function that cannot be traced", (args, keywords), may_write=True)
    return unchecked(function, *args, **keywords)


def unchecked(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """`untraced`, for a function that only counts or finds elements, or after a `refuse_gradient`."""
    if trace := tracing():
        trace.flush()
        for x in (*args, *keywords.values()) if trace.save else ():
            if trace.save and type(x) is Array:
                trace.save(x)
    token = open_trace.set(None)
    try:
        return run_traced(None, function, args, keywords)
    finally:
        open_trace.reset(token)


def is_scalar(x: Array) -> bool:
    """Whether a fused function holds `x` where NumPy has a scalar, which `+=` rebinds and never changes."""
    if type(x) is Tracer:
        entry = x._trace.record[x._node]
        if x.shape or type(entry) is not tuple or entry[0].op is FILL or _shows_element(entry):
            return False
        return x._trace.maker(x) is not None  # or else it is a view of an argument
    trace = open_trace.get()
    return trace is not None and id(x) in trace.scalars


def _shows_element(entry: tuple[Any, ...]) -> bool:
    return entry[0].op is SLICE and ... in entry[0].settings


class GraphTrace:
    """The record of one run of a function's Python. Two runs with equal records need the same launches.

    `record` has an entry for each node: an input's spec, a number's type, None for an operand left out,
    `(call, *operands)` for a call's first result, and an ellipsis for each further one.
    """

    # Launches what is recorded, and is told whether the host then waits. The library's own traces have none.
    runner: Callable[["GraphTrace", bool], None] | None = None
    save: Callable[[Array], None] | None = None  # under `explain`, told of an array that may change
    strict = False  # the host may not wait for a value
    flushes = 0
    # While a function is differentiated, each call and store goes to its tape, which passes it on.
    tape: Any = None
    recorders: tuple[Any, ...] = ()  # the tapes whose functions are running, the outermost first
    differentiations = 0  # the forward and backward passes that are running, and need the trace to go on

    def __init__(
        self, *, has_host_numbers: bool = False, keeps_lines: bool = False, copies_foreign: bool = False
    ) -> None:
        self.lines: dict[int, str] | None = {} if keeps_lines else None
        self.loops: dict[str, str] | None = {} if keeps_lines else None  # by a loop's line, how it runs
        # The kernels run after the Python, which may have changed another library's array by then.
        self.copies_foreign = copies_foreign
        self._has_host_numbers = has_host_numbers
        self.scalars: Any = ()  # by id, the arrays for which `is_scalar` held when they were tracers
        self._clear()

    def _clear(self) -> None:
        self.record: list[Any] = []
        self.inputs: list[Array] = []
        self.numbers: list[Any] = []
        self.units: list[range] = []  # the nodes of each fused function that this one has called
        self.effects: list[int] = []  # the nodes that write, or that show an array's very bytes
        self._known: dict[int, int] = {}  # by the id of an input or a number, its node
        self._tracers: dict[int, weakref.ref[Tracer]] = {}  # by node
        self._aliases: dict[int, list[int]] = {}  # by node: the nodes that show its memory, the owner first

    def flush(self, problem: str = NO_MEMORY, *, waits: bool = False) -> None:
        """Launch what is recorded, and start a new record. Every tracer is then a plain Array.

        `waits` says that the host is about to wait for a value. Where that is not allowed, or no record can
        be launched early, `problem` is raised.
        """
        if self.runner is None or (waits and self.strict):
            raise TraceError(problem)
        launched = self.live_tracers() if self.recorders else ()
        self.runner(self, waits)
        for tape in self.recorders:
            tape.reserve(launched)
        self.flushes += 1
        if self.record:
            self._clear()

    def note_scalar(self, x: Array) -> Array:
        """Have `is_scalar` hold for an array that has memory."""
        self.scalars = self.scalars or weakref.WeakValueDictionary()
        self.scalars[id(x)] = x
        return x

    def apply(self, op: Op, operands: Sequence[Any], settings: Settings = ()) -> Any:
        """Record a call, and return its results as tracers."""
        if self.tape:
            return self.tape.apply(op, operands, fix(settings))
        if len(self._tracers) > MAX_NODES:
            self.flush(too_long().args[0])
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
        record.append(tuple(entry))
        if self.lines is not None:
            self.lines[node] = user_line()
        if op.writes or op is REINTERPRET:
            self.effects.append(node)
            if not call.results:
                return self._after_write([operands[at] for at in op.writes])
        if op.layout:
            self._aliases[node] = aliases = self._aliases.setdefault(entry[1], [entry[1]])
            aliases.append(node)
        if not call.returns_tuple:
            return self._tracer(call.results[0], node)
        record += [...] * (len(call.results) - 1)
        return tuple([self._tracer(spec, node + at) for at, spec in enumerate(call.results)])

    def _after_write(self, targets: list[Array]) -> None:
        """Another library may read its array at any time, so a store in one is launched at once."""
        is_shared = self.copies_foreign and any(type(it) is Array and not it._buffer.sole for it in targets)
        if is_shared or (len(self.effects) > MAX_EFFECTS and self.runner):
            self.flush()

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
        """`target[...] = value`. A tracer whose elements no other array shows just gets a new node."""
        if self.tape:
            self.tape.store(target, value)
            return
        if (
            isinstance(value, Array)
            and value._spec is target._spec
            and self.place(value) == self.place(target)
        ):
            return  # as after `x[1:] += 1`
        stored = self.apply(FILL, (value,), (target._spec,))
        if type(target) is not Tracer or self.maker(target) is None or self._has_aliases(target._node):
            self.apply(STORE, (target, stored))
            return
        del self._tracers[target._node]
        target._spec, target._node = stored._spec, stored._node
        self._tracers[target._node] = _ref(target)

    def _has_aliases(self, own: int) -> bool:
        others = (self._tracers.get(node) for node in self._aliases.get(own, ()) if node != own)
        return any(ref and ref() is not None for ref in others)

    def place(self, x: Array) -> tuple[int | None, int]:
        """The node whose memory `x` shows, and an offset. For a plain Array, None and its address."""
        if type(x) is not Tracer:
            return None, x._address
        node, offset = x._node, 0
        while type(entry := self.record[node]) is tuple and entry[0].op.layout:
            node, offset = entry[1], offset + entry[0].offset
        return node, offset

    def maker(self, x: Array, start: int = 0) -> int | None:
        """The node that made the memory which `x` shows, if that is a call at or after the node `start`."""
        base = self._aliases.get(x._node, [x._node])[0] if type(x) is Tracer else -1
        return base if base >= start and not isinstance(self.record[base], ArraySpec) else None

    def graph(
        self, results: tuple[int, ...], outs: tuple[ArraySpec | None, ...], escaped: tuple[int, ...]
    ) -> ArrayGraph:
        """The record as a graph, with no number compiled in."""
        return ArrayGraph(nodes_of(self.record, self.lines or {}, self.units), results, outs, escaped, {})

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
    devices = [kind.device for kind in (*kinds, *settings) if isinstance(kind, ArraySpec)]
    call = infer(op, kinds, settings, options, get_device(*devices[:1]).info)
    return _calls.keep((op, options, settings, *kinds), call)
