"""Functions of arrays as few kernels. An eager `add` is the smallest of them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rawkern._api import pickling
from rawkern._api.interop import exchange
from rawkern._api.operands import NUMBERS, as_operand, as_out
from rawkern._api.transforms.explain import Explanation, explain
from rawkern._array import Array, may_overlap
from rawkern._core.dtypes import BOOL, as_dtype
from rawkern._core.memo import Memo
from rawkern._core.options import current_options
from rawkern._core.spec import ArraySpec
from rawkern._dispatch import bind, call, start_plan
from rawkern._fusion.lowering import ArrayTrace
from rawkern._fusion.planner import FusedPlanner
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import plan_copy
from rawkern._runtime.devices import get_device
from rawkern._scalar.program import Program, Static, active_trace, refuse_out, trace_function, tracing
from rawkern._scalar.surroundings import Watch
from rawkern._scalar.trace import TraceError
from rawkern._scalar.tracer import Traced, Weak, host_value


class Prepared(NamedTuple):
    run: Callable[..., Any]
    program: Program
    captured: list[Array]
    # For each input and out: whether they are safe as one view, with each element read before it is written.
    in_place: dict[tuple[int, int], bool]


class Fused:
    """A function of arrays and numbers, traced once for each combination of layouts and types."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._calls = Memo(1024)
        self._fixed: tuple[int, ...] = ()  # the positions of numbers that are settings, such as an axis

    def __call__(self, *args: Any, out: Any = None, **keywords: Any) -> Any:
        values = [*args, *keywords.values()] if keywords else args
        kinds: list[Any] = []
        arrays: list[Array] = []
        if active_trace.get() and (
            tracing()
            or any(isinstance(it, Traced) for it in values)
            or all(_on_device(it) is None for it in values)
        ):
            return self._inline(args, keywords, out)
        for value in values:
            kind = type(value)
            if kind is Array:
                arrays.append(value)
                kinds.append(value._spec)
            elif kind is int or kind is float:
                kinds.append(kind)
            else:
                kinds.append(self._kind(value, arrays))
        key = (current_options(), *kinds, *keywords)
        if not arrays:
            key += (get_device(),)
        if out is None:
            prepared = self._find(key, values) or self._prepare(key, values, kinds, keywords, ())
            return prepared.run(*arrays, *prepared.captured, prepared.program.trace.words(values))

        outs = _as_outs(out)
        specs = tuple(None if each is None else each._spec for each in outs)
        prepared = self._find((key, specs), values) or self._prepare(
            (key, specs), values, kinds, keywords, specs
        )
        arrays += prepared.captured
        if _collide(prepared, arrays, outs):
            results = self(*args, **keywords)
            made = []
            for target, result in zip(
                outs, results if isinstance(results, tuple) else (results,), strict=True
            ):
                if target is None:
                    made.append(result)
                else:
                    call(plan_copy, (target, result))
        else:
            given = [each for each in outs if each is not None]
            made = list(prepared.run(*arrays, *given, prepared.program.trace.words(values)))
        filled = tuple(made.pop(0) if each is None else each for each in outs)
        return filled if prepared.program.returns_tuple else filled[0]

    def _full_key(self, key: Any, values: Sequence[Any]) -> Any:
        return key, *(
            repr(values[at]) for at in self._fixed if at < len(values) and isinstance(values[at], NUMBERS)
        )

    def _find(self, key: Any, values: Sequence[Any]) -> Prepared | None:
        return self._calls.get(self._full_key(key, values) if self._fixed else key)

    def _kind(self, value: Any, arrays: list[Array]) -> Any:
        """What tracing needs to know of an argument that is no Array, int or float."""
        if isinstance(value, Traced):
            raise TraceError("a traced value is valid only inside its fused function")
        if isinstance(value, np.generic) and not isinstance(value, str):
            return as_dtype(value.dtype)
        if isinstance(value, complex):
            return complex
        if isinstance(value, int | float) and not isinstance(value, bool):
            return int if isinstance(value, int) else float
        if isinstance(value, np.ndarray | list | Array) or (
            not isinstance(value, type) and exchange.is_on_device(value)
        ):
            arrays.append(as_operand(value))
            return arrays[-1]._spec
        try:
            hash(value)
        except TypeError:
            raise TypeError(
                f"an argument must be an array, a number or a hashable constant, not {type(value).__name__}: "
                "pass what it holds one by one"
            ) from None
        return Static(repr(value), value)

    def _inline(self, args: Sequence[Any], keywords: dict[str, Any], out: Any) -> Any:
        """Called from another fused function, this one becomes part of it."""
        trace = active_trace.get()
        assert trace is not None
        if out is not None:
            refuse_out()
        args, keywords = (
            list(map(trace.adopt, args)),
            {name: trace.adopt(it) for name, it in keywords.items()},
        )
        if not any(isinstance(value, Traced) for value in (*args, *keywords.values())):
            args = [
                Weak(trace, type(it), host_value(it)) if type(it) in (int, float, complex) else it
                for it in args
            ]
        return self._function(*args, **keywords)

    def _plan(
        self, values: Sequence[Any], kinds: list[Any], names: Any, outs: Sequence[ArraySpec | None]
    ) -> tuple[Program, ArrayTrace, PlanBuilder, FusedPlanner]:
        def flat(*values: Any) -> Any:
            positional = len(values) - len(names)
            return self._function(*values[:positional], **dict(zip(names, values[positional:], strict=True)))

        given = [it for it in (*kinds, *outs) if isinstance(it, ArraySpec)]
        numbers = [value if isinstance(value, NUMBERS) else None for value in values]
        trace = ArrayTrace(numbers, _on_device, start_plan(given).device)
        program = trace_function(flat, kinds, trace)
        if outs and len(outs) != len(program.results):
            raise ValueError(f"out has {len(outs)} arrays, but there are {len(program.results)} results")
        outs = outs or [None] * len(program.results)
        results = trace.finish(program.results, outs)
        builder = start_plan([*(view.spec for view in trace.operands), *filter(None, outs)])
        targets = iter(builder.operands[len(trace.operands) :])
        return (
            program,
            trace,
            builder,
            FusedPlanner(builder, trace, results, [next(targets) if out else None for out in outs]),
        )

    def _prepare(
        self, key: Any, values: Sequence[Any], kinds: list[Any], names: Any, outs: Sequence[ArraySpec | None]
    ) -> Prepared:
        program, trace, builder, planner = self._plan(values, kinds, names, outs)
        in_place = {
            (k, position): planner.is_safe_in_place(source, position)
            for k, source in enumerate(trace.operands)
            for position, target in enumerate(outs)
            if target is not None
        }
        run = bind(builder, builder.finish(planner.allocated), program.returns_tuple or bool(outs))
        if not trace.fixed.issubset(self._fixed):
            self._fixed = tuple(trace.fixed.union(self._fixed))
            self._calls.clear()
        key = self._full_key(key, values) if self._fixed else key
        return self._calls.keep(key, Prepared(run, program, trace.captured, in_place))


def _on_device(value: Any) -> Array | None:
    if isinstance(value, Array) or (not isinstance(value, Traced | type) and exchange.is_on_device(value)):
        return as_operand(value)
    return None


def _as_outs(out: Any) -> list[Array | None]:
    return [as_out(each) for each in (out if isinstance(out, tuple) else (out,))]


def _collide(prepared: Prepared, arrays: Sequence[Array], outs: Sequence[Any]) -> bool:
    """Whether one thread's store could change what another has yet to load."""
    for (k, position), safe in prepared.in_place.items():
        source, target = arrays[k], outs[position]
        if not (safe and source._address == target._address) and may_overlap(source, target):
            return True
    return False


class Operation(Fused):
    """One of rawkern's own elementwise functions. It takes a Python bool as a number, not as a setting."""

    def __init__(self, name: str, function: Callable[..., Any], doc: str) -> None:
        super().__init__(function)
        self.__name__, self.__doc__ = name, doc

    def _kind(self, value: Any, arrays: list[Array]) -> Any:
        return BOOL if isinstance(value, bool) else super()._kind(value, arrays)

    def __repr__(self) -> str:
        return f"<rawkern function {self.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduce_builtin(self)


class UserFunction(Fused):
    """Traces again once something outside that the function names has another value."""

    _traces_again = True

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        functools.update_wrapper(self, function, updated=())
        self._watch = Watch(function)

    def __call__(self, *args: Any, out: Any = None, **keywords: Any) -> Any:
        if self._watch.has_changed((*args, *keywords.values())):
            self._calls.clear()
        return super().__call__(*args, out=out, **keywords)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return pickling.reduce_decorated(self, fuse)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        method = functools.partial(self, instance)
        vars(method)["explain"] = functools.partial(self.explain, instance)
        return method

    def explain(self, *args: Any, out: Any = None, **keywords: Any) -> Explanation:
        """The launches of a call, the bytes that each moves, and why there are several. Nothing runs."""
        values = [*args, *keywords.values()]
        kinds = [self._kind(value, []) for value in values]
        outs = [] if out is None else [None if each is None else each._spec for each in _as_outs(out)]
        *_, builder, planner = self._plan(values, kinds, keywords, outs)
        return explain(builder.finish(planner.allocated), planner.steps)


def fuse(function: Callable[..., Any]) -> UserFunction:
    """Turn a function of arrays into as few kernels as it can be: `fused(*args, out=None)`.

    Write it with operators, methods and `np.` or `rk.` functions. It may return a tuple, and its results are
    new arrays. A new value of an int or float argument does not recompile. Any other argument (a bool, a
    string, a dtype, None) is a setting that the function may branch on. An array that it captures is read on
    every call. Any other global or closure variable is a constant of the kernels, so a new value
    recompiles, and a change inside a list or a dict goes unseen.

    `fused.explain(*args)` lists the launches.
    """
    if not callable(function):
        raise TypeError(f"rk.fuse takes a function, not {type(function).__name__}")
    return UserFunction(function)
