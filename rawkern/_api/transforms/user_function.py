"""`rk.fuse`: a user's function, whose Python is skipped only while it is known to be closed."""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from types import EllipsisType
from typing import Any, NoReturn, overload

import numpy as np

from rawkern._api import pickling
from rawkern._api.interop import exchange
from rawkern._api.operands import as_operand, is_device_array
from rawkern._api.transforms.explain import Explanation, Log
from rawkern._api.transforms.fused import Arguments, Fused, Replay, adopted
from rawkern._api.transforms.loop_hooks import with_loop_hooks
from rawkern._api.transforms.open_call import OpenCall, Reuse, run_placed
from rawkern._api.transforms.results import Outs, Results, is_flat
from rawkern._array import Array
from rawkern._core import tree
from rawkern._graph.numbers import NUMBERS, HostProgram
from rawkern._graph.settings import NoKey, container_key, setting_key
from rawkern._graph.trace import GraphTrace, NeedsMemory
from rawkern._python.guards import IMMUTABLE, Guards, Wrapper
from rawkern._scalar.program import user_line
from rawkern._scalar.trace import TraceError

# Finding out whether a function is closed costs more than running its Python. So the next calls that miss do
# not ask, after it has proved open, or has been traced this often only to find a program that it had already.
MAX_MISSES, UNASKED_CALLS = 8, 256


class FusedFunction(Fused, Wrapper):
    """A function that runs as few kernels, from `rk.fuse`."""

    def __init__(self, function: Callable[..., Any], strict: bool = False) -> None:
        super().__init__(function)
        functools.update_wrapper(self, function, updated=())
        self._strict, self._reuse = strict, Reuse()
        self._misses = self._unasked = 0
        self._read_only: Guards | None = None

    def __reduce__(self) -> str | tuple[Any, ...]:
        return pickling.reduce_decorated(self, functools.partial(fuse, strict=True) if self._strict else fuse)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def explain(self, *args: Any, out: Any = None, **keywords: Any) -> Explanation:
        """The launches of a call and why there are several, its rolled loops, and where the host waits.

        The function's Python runs. Kernels run only as far as it needs their values, and the arrays that
        they change are put back.
        """
        log, outs = Log(self._programs), None if out is None else Outs(out)
        try:
            return log.explanation(self._log_closed(log, args, keywords, outs), "")
        except NoKey as error:
            reason = error.args[0]
        given = adopted(args, keywords)
        call = self._open(*given, log)
        with log.undoing():
            call.run(with_loop_hooks(self._function), *given, outs)
        return log.explanation(call.trace, reason)

    def _log_closed(
        self, log: Log, args: Sequence[Any], keywords: dict[str, Any], outs: Outs | None
    ) -> GraphTrace:
        found = Arguments([], [], [])
        for value in (*args, *keywords.values()):
            self._describe(value, found)
        trace, host, results = self._trace_closed(
            self._guards(found), args, keywords, found, outs, explains=True
        )
        log.add(trace, results.nodes, results.out_specs, (), [found.numbers[at] for at in host.fixed])
        return trace

    # ---- Trees ----

    def _describe_other(self, value: Any, found: Arguments) -> Hashable:
        try:
            leaves, structure = _flatten(value)
            if _is_setting(value, leaves, structure):
                return setting_key(value, found.to_guard)
        except RecursionError:
            raise NoKey("an argument holds itself") from None
        key = [structure, *[container_key(*it, found.to_guard) for it in tree.containers(structure)]]
        for leaf in leaves:
            if type(leaf) is Array:
                found.arrays.append(leaf)
                key.append(leaf._spec)
            elif isinstance(leaf, np.ndarray):
                raise NoKey("an argument holds a NumPy array")
            else:
                key.append(self._describe(leaf, found))
        return tuple(key)

    def _stand_in(self, value: Any, trace: GraphTrace, host: Any) -> Any:
        leaves, structure = _flatten(value)
        if structure and _is_setting(value, leaves, structure):
            return value
        return tree.unflatten(structure, iter([Fused._stand_in(self, it, trace, host) for it in leaves]))

    def _run_on(self, trace: GraphTrace, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """The Python gets copies of the containers, so one that it changes must be changed for real."""
        before, structure = _flatten((args, keywords))
        try:
            return run_placed(trace, with_loop_hooks(self._function), args, keywords)
        except NeedsMemory as error:
            raise NoKey(error.args[0]) from None
        except Exception as error:
            # The plain call makes its stores before it raises, and a closed trace would make none.
            if trace.effects and not isinstance(error, TraceError):
                raise NoKey("it raises an error after a store") from None
            raise
        finally:
            after, structure_after = _flatten((args, keywords))
            if structure != structure_after or not all(map(operator.is_, before, after)):
                raise NoKey("it changes a container among its arguments")

    def _run_inline(self, trace: GraphTrace, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Run as part of another fused function. The results are new arrays here too."""
        start, flushes, was_strict = len(trace.record), trace.flushes, trace.strict
        trace.strict |= self._strict
        try:
            leaves, structure = _flatten(with_loop_hooks(self._function)(*args, **keywords))
        finally:
            trace.strict = was_strict
        start *= flushes == trace.flushes
        returned: set[int | None] = {None}  # the nodes whose memory the results so far show

        def owned(leaf: Any) -> Any:
            if isinstance(leaf, NUMBERS) and is_flat(structure):
                return as_operand(leaf)
            if not isinstance(leaf, Array):
                return leaf
            base = trace.maker(leaf, start)
            is_shared = base in returned or not leaf._spec.writeable
            returned.add(base)
            return leaf.copy("K") if is_shared else leaf

        return tree.unflatten(structure, map(owned, leaves))

    # ---- Closed or open ----

    def _arm(self, trace: GraphTrace) -> None:
        trace.runner, trace.strict = _give_up, self._strict

    def _run_python(self, args: Sequence[Any], keywords: dict[str, Any], out: Any) -> Any:
        outs, (args, keywords) = None if out is None else Outs(out), adopted(args, keywords)
        return self._open(args, keywords).run(with_loop_hooks(self._function), args, keywords, outs)

    def _open(self, args: Sequence[Any], keywords: dict[str, Any], log: Log | None = None) -> OpenCall:
        trace = GraphTrace(keeps_lines=bool(log), copies_foreign=not self._only_reads(args, keywords))
        call = OpenCall(self._programs, trace, self._reuse, log)
        trace.runner, trace.strict = call, self._strict
        trace.save = log.save if log else None
        return call

    def _prepare(
        self,
        key: list[Any],
        args: Sequence[Any],
        keywords: dict[str, Any],
        found: Arguments,
        outs: Outs | None,
    ) -> Replay | None:
        self._calls.pop(self._with_fixed(key, found.numbers), None)  # with the arrays that it captured
        if self._unasked:
            self._unasked -= 1
            return None
        guards, planned = self._guards(found), self._programs.planned
        self._read_only = guards if guards.reason and guards.only_reads and not found.to_guard else None
        try:
            replay = self._keep(key, found, self._trace_closed(guards, args, keywords, found, outs), guards)
        except NoKey:
            self._unasked = UNASKED_CALLS
            return None
        self._misses += self._programs.planned == planned
        if self._misses >= MAX_MISSES:
            self._misses, self._unasked = 0, UNASKED_CALLS
        return replay

    def _guards(self, found: Arguments) -> Guards:
        return Guards(
            self._function,
            found.to_guard,
            is_traced=lambda it: type(it) is Array,
            is_foreign=exchange.is_cupy,
        )

    def _trace_closed(
        self,
        guards: Guards,
        args: Sequence[Any],
        keywords: dict[str, Any],
        found: Arguments,
        outs: Outs | None,
        *,
        explains: bool = False,
    ) -> tuple[GraphTrace, HostProgram, Results]:
        """A closed function has no effect but its result, so nothing is lost if this raises NoKey."""
        if guards.reason:
            raise NoKey(guards.reason)
        if guards.compares_identity:  # which stand-ins for the arguments would get wrong
            raise NoKey("it compares objects by identity")
        traced = self._trace(args, keywords, found, outs, explains=explains)
        keys = (key for _, keys in tree.containers(traced[2].structure) for key in keys)
        if not IMMUTABLE.issuperset(map(type, keys)):
            raise NoKey("it returns a dict with a key that is made anew on each call")
        for leaf in traced[2].others:
            if type(leaf) not in IMMUTABLE and not isinstance(leaf, (*NUMBERS, np.dtype)):
                raise NoKey(f"it returns a {type(leaf).__name__}")
        return traced

    def _only_reads(self, args: Sequence[Any], keywords: dict[str, Any]) -> bool:
        """Whether the call is sure to leave other libraries' arrays as they are."""
        if not self._read_only:
            return False
        are_plain = all(type(it) in IMMUTABLE or type(it) is Array for it in (*args, *keywords.values()))
        return are_plain and self._read_only.hold()


def _give_up(trace: GraphTrace, waits: bool) -> NoReturn:
    raise NeedsMemory(f"{user_line()}: {'the host waits' if waits else 'what is recorded must run'} there")


class _Method(functools.partial[Any]):
    """A fused function that is bound to an object."""

    def explain(self, *args: Any, **keywords: Any) -> Explanation:
        return self.func.explain(*self.args, *args, **keywords)  # type: ignore[attr-defined]


def _flatten(value: Any) -> tuple[list[Any], tree.Structure]:
    leaves: list[Any] = []
    return leaves, tree.flatten(value, leaves, Array)


def _is_setting(value: Any, leaves: list[Any], structure: tree.Structure) -> bool:
    """Whether it is no container, or one that is hashable and has no array, list or dict in it."""
    if structure is None:
        return True
    if any(map(is_device_array, leaves)) or any(
        issubclass(it, list | dict) for it, _ in tree.containers(structure)
    ):
        return False
    try:
        hash(value)
    except TypeError:
        return False
    return True


@overload
def fuse(function: Callable[..., Any], *, strict: bool = False) -> FusedFunction: ...
@overload
def fuse(*, strict: bool = False) -> Callable[[Callable[..., Any]], FusedFunction]: ...
def fuse(function: Callable[..., Any] | EllipsisType = ..., *, strict: bool = False) -> Any:
    """Turn a function of arrays into as few kernels as it can be: `fused(*args, out=None)`.

    Write it as for NumPy, with `np.` or `rk.` functions. It may store into arrays, its arguments among them,
    and its loops run on the device. It takes and returns trees: arrays, numbers and None, nested in dicts,
    lists, tuples, named tuples and dataclasses. A call gives what the plain function gives, but for rounding,
    and its results share no memory with its arguments or each other.

    A new value of a number does not recompile. A bool, a string, a dtype or a hashable container with no
    array in it is a setting, and each value gets its own kernels. The function's Python is skipped while
    all that it reads from outside is known to be unchanged, and otherwise runs on each call.
    `fused.explain(*args)` says which, and lists the launches.

    Args:
        function: leave it out to make a decorator, as in `@rk.fuse(strict=True)`.
        strict: raise `rk.TraceError` where the host would have to wait for a value, as for a mask's count.

    Example:
        >>> step = rk.fuse(lambda p, rate: {"w": p["w"] - rate * p["grad"]})
        >>> step({"w": rk.ones(2), "grad": rk.ones(2)}, 0.25)
        {'w': Array([0.75, 0.75])}
    """
    if function is ...:
        return functools.partial(fuse, strict=strict)
    if not callable(function):
        raise TypeError(f"rk.fuse takes a function, not {type(function).__name__}")
    return FusedFunction(function, strict)
