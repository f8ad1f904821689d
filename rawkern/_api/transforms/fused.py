"""Closed functions of arrays, which are traced once for each combination of layouts and types.

rawkern's own composite functions are of this kind.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rawkern._api.operands import as_operand, is_device_array
from rawkern._api.transforms.open_call import OpenCall, run_placed
from rawkern._api.transforms.programs import PiecedProgram, Program, Programs
from rawkern._api.transforms.results import Outs, Results
from rawkern._array import Array
from rawkern._core import tree
from rawkern._core.dtypes import check_same_kind
from rawkern._core.memo import Memo
from rawkern._core.options import current_scope
from rawkern._core.spec import broadcast_shapes
from rawkern._graph.numbers import HostNumber, HostProgram, exact_value, number_type
from rawkern._graph.settings import NoKey
from rawkern._graph.trace import GraphTrace, Tracer, stray_tracer, tracing
from rawkern._python.guards import Guards
from rawkern._runtime.devices import get_device
from rawkern._scalar.program import active_trace
from rawkern._scalar.trace import Trace, TraceError
from rawkern._scalar.tracer import Traced, Weak, host_value

AS_THEY_ARE = frozenset({Tracer, Array, HostNumber, int, float, bool, str, dict, list, tuple, type(None)})


class Replay(NamedTuple):
    """All that a repeated call needs, in place of the function's Python."""

    run: Callable[..., Any] | None  # the program's, if what that returns is the function's result
    program: Program | PiecedProgram
    captured: list[Array]  # the inputs that come after the arguments
    # From the arguments' numbers to the graph's and then those of the result. None if they are the same.
    numbers: Callable[[list[Any]], list[Any] | None] | None
    words: list[int] | None  # the run-time scalars, if no argument changes them
    results: Results
    guards: Guards | None


class Arguments(NamedTuple):
    """The arrays and the numbers of a call, in order, and the functions and classes among its settings."""

    arrays: list[Array]
    numbers: list[Any]
    to_guard: list[Any]


class Fused:
    """A function of arrays, numbers and hashable settings, as few kernels. Its Python must be closed."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._calls, self._programs = Memo(1024), Programs()
        self._fixed: tuple[int, ...] = ()  # which of the numbers the Python has needed, as it does an axis
        self._opaque: set[type] = set()  # the types of arguments that have had no key, such as that of `self`

    def __call__(self, *args: Any, out: Any = None, **keywords: Any) -> Any:
        values = (*args, *keywords.values()) if keywords else args
        trace = active_trace.get()
        if trace is not None and (type(trace) is GraphTrace or are_scalars(values)):
            return self._inline(trace, args, keywords, out)
        key: list[Any] = [current_scope.get().options]
        arrays: list[Array] = []
        numbers: list[Any] = []
        to_guard: list[Any] = []
        for value in values:
            kind = type(value)
            if kind is Array:
                arrays.append(value)
                key.append(value._spec)
            elif kind is float or kind is int:
                numbers.append(value)
                key.append(kind)
            elif kind not in self._opaque and (
                part := self._try_describe(value, (arrays, numbers, to_guard))
            ):
                key.append(part)
            else:
                return self._run_python(args, keywords, out)
        if keywords:
            key += keywords
        if not arrays:
            key.append(get_device())
        outs = None
        if out is not None:
            outs = Outs(out)
            key.append(outs.key)

        replay = self._calls.get(self._with_fixed(key, numbers) if self._fixed else tuple(key))
        if replay is None or (replay.guards and not replay.guards.hold()):
            replay = self._prepare(key, args, keywords, Arguments(arrays, numbers, to_guard), outs)
            if replay is None:
                return self._run_python(args, keywords, out)
        run, program, captured, derive, words, results, _ = replay
        if run and words is not None:
            return run(*arrays, *captured, words)
        derived = derive(numbers) if derive else numbers
        if derived is None:
            return self._run_python(args, keywords, out)
        if run:
            return run(*arrays, *captured, program.words(derived))
        made = program(
            arrays + captured, derived, [outs.arrays[at] for at in results.out_order] if outs else []
        )
        return results.tree(made, derived[len(derived) - len(results.others) :])

    def _with_fixed(self, key: list[Any], numbers: list[Any]) -> Hashable:
        return *key, *[exact_value(numbers[at]) for at in self._fixed if at < len(numbers)]

    def _try_describe(self, value: Any, found: tuple[list[Any], ...]) -> Hashable | None:
        try:
            return self._describe(value, Arguments(*found))
        except NoKey:
            if tree.contents(value) is None:
                self._opaque.add(type(value))
            return None

    def _describe(self, value: Any, found: Arguments) -> Hashable:
        """Add an argument to `found`, and return what a trace depends on."""
        if isinstance(value, (Tracer, Traced)):
            raise stray_tracer()
        if _is_number(value):
            found.numbers.append(value)
            return number_type(value)
        if isinstance(value, np.ndarray) or is_device_array(value):
            found.arrays.append(as_operand(value))
            return found.arrays[-1]._spec
        return self._describe_other(value, found)

    def _describe_other(self, value: Any, found: Arguments) -> Hashable:
        return repr(value), value  # the text keeps (1,), (1.0,) and (True,) apart

    def _stand_in(self, value: Any, trace: GraphTrace, host: Any) -> Any:
        """What the Python gets for an argument. `host` yields a HostNumber for each number."""
        if is_device_array(value):
            return trace.argument(as_operand(value))
        return next(host) if _is_number(value) else value

    def _prepare(
        self,
        key: list[Any],
        args: Sequence[Any],
        keywords: dict[str, Any],
        found: Arguments,
        outs: Outs | None,
    ) -> Replay | None:
        """Trace a call and keep its Replay. None means that its Python must run on the real arguments."""
        return self._keep(key, found, self._trace(args, keywords, found, outs), None)

    def _trace(
        self,
        args: Sequence[Any],
        keywords: dict[str, Any],
        found: Arguments,
        outs: Outs | None,
        *,
        explains: bool = False,
    ) -> tuple[GraphTrace, HostProgram, Results]:
        trace, host = GraphTrace(has_host_numbers=True, keeps_lines=explains), HostProgram(found.numbers)
        self._arm(trace)
        numbers = iter(host.arguments)
        given = [self._stand_in(value, trace, numbers) for value in (*args, *keywords.values())]
        returned = self._run_on(
            trace, given[: len(args)], dict(zip(keywords, given[len(args) :], strict=True))
        )
        return trace, host, Results(trace, returned, outs)

    def _arm(self, trace: GraphTrace) -> None:
        """Say what a closed trace does where it cannot go on. By default it raises."""

    def _run_on(self, trace: GraphTrace, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        return run_placed(trace, self._function, args, keywords)

    def _keep(
        self,
        key: list[Any],
        found: Arguments,
        traced: tuple[GraphTrace, HostProgram, Results],
        guards: Guards | None,
    ) -> Replay:
        trace, host, results = traced
        program = self._programs.find(
            trace, results.nodes, results.out_specs, (), [found.numbers[at] for at in host.fixed]
        )
        derive = host.replay([*trace.numbers, *results.others])
        varies = host.steps or any(type(number) is HostNumber for number in trace.numbers)
        is_direct = program.is_direct and results.is_plain and not results.out_order
        if not host.fixed.issubset(self._fixed):
            self._fixed = tuple(host.fixed.union(self._fixed))
            self._calls.clear()
        captured, words = trace.inputs[len(found.arrays) :], None if varies else program.words(trace.numbers)
        replay = Replay(program.run if is_direct else None, program, captured, derive, words, results, guards)
        return self._calls.keep(self._with_fixed(key, found.numbers), replay)

    def _run_python(self, args: Sequence[Any], keywords: dict[str, Any], out: Any) -> Any:
        """Run the Python on the real arguments, and then the program that its record needs."""
        outs, (args, keywords) = None if out is None else Outs(out), adopted(args, keywords)
        return OpenCall(self._programs, GraphTrace()).run(self._function, args, keywords, outs)

    def _inline(self, trace: Any, args: Sequence[Any], keywords: dict[str, Any], out: Any) -> Any:
        """Called from a traced function, this one becomes part of it."""
        if type(trace) is not GraphTrace:
            return self._function(*_as_scalars(trace, args, keywords, out), **keywords)
        args, keywords = adopted(args, keywords)
        start, flushes = len(trace.record), trace.flushes
        returned = self._run_inline(trace, args, keywords)
        trace.units.append(range(start if flushes == trace.flushes else 0, len(trace.record)))
        return returned if out is None else _store(returned, out)

    def _run_inline(self, trace: GraphTrace, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        return self._function(*args, **keywords)


def _is_number(value: Any) -> bool:
    """Whether an argument is a run-time number. A bool is not, nor is an enum's member."""
    return type(value) in (int, float, complex) or (
        isinstance(value, np.generic) and not isinstance(value, str)
    )


def are_scalars(values: Sequence[Any]) -> bool:
    """Whether a call from a block program or an activation is part of that, and not one on whole arrays."""
    return any(isinstance(it, Traced) for it in values) or not any(map(is_device_array, values))


def _as_scalars(trace: Trace, args: Sequence[Any], keywords: dict[str, Any], out: Any) -> Sequence[Any]:
    if out is not None:
        raise TraceError("a traced function cannot store into an array: return the value")
    if any(isinstance(value, Traced) for value in (*args, *keywords.values())):
        return args
    return [Weak(trace, type(it), host_value(it)) if type(it) in (int, float, complex) else it for it in args]


def _adopt(value: Any) -> Any:
    """Another library's device array as an Array, and a 0-d NumPy array as its number."""
    if isinstance(value, np.ndarray):
        return value if value.ndim else value[()]
    return as_operand(value) if is_device_array(value) else value


def adopted(args: Sequence[Any], keywords: dict[str, Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    if not AS_THEY_ARE.issuperset(map(type, args)):
        args = list(map(_adopt, args))
    return args, {name: _adopt(it) for name, it in keywords.items()} if keywords else keywords


def _store(returned: Any, out: Any) -> Any:
    """`out=` inside a fused function."""
    leaves: list[Any] = []
    structure, outs = tree.flatten(returned, leaves), Outs(out)
    for at, place in enumerate(outs.places(structure)):
        if place is not None and (target := outs.arrays[place]) is not None:
            if broadcast_shapes(leaves[at].shape, target.shape) != target.shape:
                raise ValueError(
                    f"out has shape {target.shape}, which cannot hold a result of shape {leaves[at].shape}"
                )
            check_same_kind(leaves[at].dtype, target.dtype)
            if trace := tracing():
                trace.store(target, leaves[at])
            else:  # the call has gone on plainly
                target[...] = leaves[at]
            leaves[at] = target
    return tree.unflatten(structure, iter(leaves))
