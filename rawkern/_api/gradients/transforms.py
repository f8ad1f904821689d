"""`rk.grad` and its kin, with JAX's signatures."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from rawkern._api import pickling
from rawkern._api.gradients.cells import is_inexact, laid_out
from rawkern._api.gradients.regions import Region
from rawkern._api.gradients.rules import Rule, Step, apply, load_rules, or_zeros
from rawkern._api.gradients.tape import Tape
from rawkern._api.numpy.creation import ones
from rawkern._api.operands import as_operand, is_device_array
from rawkern._api.transforms.programs import Programs
from rawkern._api.transforms.user_function import FusedFunction
from rawkern._array import Array
from rawkern._core import tree
from rawkern._graph.numbers import NUMBERS
from rawkern._graph.trace import GraphTrace, active_tape, is_scalar, tracing
from rawkern._ops.elementwise import FILL
from rawkern._python.guards import Wrapper
from rawkern._runtime.devices import get_device
from rawkern._scalar.trace import TraceError

_Tree = TypeVar("_Tree")
# `rk.grad(f)(x)` makes a new function on each call, and must not plan anew.
_programs = Programs()


def _fused(function: Callable[..., Any]) -> FusedFunction:
    fused = FusedFunction(function)
    fused._programs = _programs
    return fused


def _run_open(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function under a trace: the caller's, or a new one."""
    return function(*args) if tracing() else _fused(function)._run_python(args, {}, None)


def _flatten(value: Any) -> tuple[list[Any], tree.Structure]:
    leaves: list[Any] = []
    return leaves, tree.flatten(value, leaves)


def _copy(x: Array) -> Array:
    return x.copy("K")


def _mapped(function: Callable[[Array], Any], value: Any) -> Any:
    """A tree with the function applied to its arrays."""
    leaves, structure = _flatten(value)
    return tree.unflatten(structure, (function(it) if isinstance(it, Array) else it for it in leaves))


def _refuse_hidden(what: str, leaves: Sequence[Any], matters: Callable[[Array], bool]) -> None:
    """An array inside an object that is no tree would be passed over, and its gradient would be wrong."""
    for leaf in leaves:
        if any(map(matters, tree.hidden_in([leaf], Array))):
            raise TypeError(
                f"{what} holds an array inside a {type(leaf).__name__}, which rawkern cannot take apart: "
                "use tuples, lists, dicts and dataclasses"
            )


@contextlib.contextmanager
def _pinned() -> Iterator[GraphTrace]:
    """The trace, which must then go on to the end: a tape sees nothing that runs plainly."""
    trace = tracing()
    if trace is None:
        raise TraceError("a gradient cannot be taken inside an elementwise function or a kernel")
    trace.differentiations += 1
    try:
        yield trace
    finally:
        trace.differentiations -= 1


class _Pass:
    """A forward pass, from which gradients can be pulled back."""

    def __init__(self, function: Callable[..., Any], primals: Sequence[Any], has_aux: bool) -> None:
        load_rules()
        self.tape, (leaves, self._structure) = Tape(), _flatten(tuple(primals))
        self.device = get_device()
        copies = [None if it is None else _copy_of_primal(it) for it in leaves]
        self._cells = [None if it is None else self.tape.new_cell(it, True) for it in copies]
        with _pinned() as trace, self.tape.recording(trace):
            returned = function(*tree.unflatten(self._structure, iter(copies)))
        if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
            raise TypeError(f"with has_aux, the function must return a pair, not {type(returned).__name__}")
        self.aux: Any
        value, self.aux = returned if has_aux else (returned, None)
        leaves, self._returned = _flatten(value)
        _refuse_hidden("the function's result", leaves, self.tape.follows)
        leaves = [as_operand(it) if isinstance(it, NUMBERS) or is_device_array(it) else it for it in leaves]
        self._places = [self.tape.place_of(it) if isinstance(it, Array) else None for it in leaves]
        self.value = tree.unflatten(self._returned, iter(leaves))

    def pull_back(self, cotangents: Any, is_last: bool) -> tuple[Any, ...]:
        given = list(tree.flatten_like(self._returned, cotangents, "the cotangent", spread_none=True))
        pairs = [
            (it, as_operand(g)) for it, g in zip(self._places, given, strict=True) if it and g is not None
        ]
        for place, g in pairs:
            if g.shape != place.spec.shape or g.dtype.kind == "c" != place.spec.dtype.kind:
                raise ValueError(
                    f"a cotangent of {g.dtype} and shape {g.shape} does not fit a result of "
                    f"{place.spec.dtype} and shape {place.spec.shape}"
                )
        with _pinned():
            try:
                for place, g in pairs:
                    if place.cell.is_active:
                        place.add(g)
                self.tape.run_backward(is_last=is_last)
                found = (it and laid_out(or_zeros(it.take(), it.spec), it.spec) for it in self._cells)
                return tree.unflatten(self._structure, found)
            finally:
                self.tape.drop_gradients()


def _copy_of_primal(leaf: Any) -> Array:
    """`+=` changes the copy of an array, even of a 0-d one, and rebinds that of a number."""
    x = as_operand(leaf)
    if not is_inexact(x.dtype):
        raise TypeError(f"only floating-point and complex arguments have gradients, and one is of {x.dtype}")
    return _copy(x) if x.shape or isinstance(leaf, NUMBERS) or is_scalar(x) else apply(FILL, (x,), x._spec)


class _Gradient(Wrapper):
    def __init__(self, function: Callable[..., Any], argnums: Any, has_aux: bool, with_value: bool) -> None:
        if not callable(function):
            raise TypeError(f"a gradient is taken of a function, not of {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._is_one = not isinstance(argnums, Sequence)
        self._argnums = tuple(map(operator.index, [argnums] if self._is_one else argnums))
        self._has_aux, self._with_value = has_aux, with_value

    def __reduce__(self) -> tuple[Any, ...]:
        """As the public function that it is part of. The `rk.fuse` around that one adds nothing."""
        argnums = self._argnums[0] if self._is_one else self._argnums
        return value_and_grad if self._with_value else grad, (self.__wrapped__, argnums, self._has_aux)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if not all(-len(args) <= it < len(args) for it in self._argnums):
            raise TypeError(f"argnums is {self._argnums}, and the call has {len(args)} positional arguments")
        chosen = [it % len(args) for it in self._argnums]
        if len(set(chosen)) < len(chosen):
            raise ValueError(f"argnums names an argument twice: {self._argnums}")

        def of_chosen(*primals: Any) -> Any:
            given = dict(enumerate(args)) | dict(zip(chosen, primals, strict=True))
            return self.__wrapped__(*given.values(), **keywords)

        forward = _Pass(of_chosen, [args[it] for it in chosen], self._has_aux)
        value = forward.value
        if (
            not isinstance(value, Array)
            or value.shape
            or value.dtype.kind == "c"
            or not is_inexact(value.dtype)
        ):
            found = (
                f"{value.dtype} of shape {value.shape}" if isinstance(value, Array) else type(value).__name__
            )
            raise TypeError(f"a gradient needs a result that is one real floating-point number, not {found}")
        each = forward.pull_back(ones((), value.dtype), True)
        gradients = each[0] if self._is_one else each
        if self._with_value:
            return (value, forward.aux) if self._has_aux else value, gradients
        return (gradients, forward.aux) if self._has_aux else gradients


def grad(fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False) -> FusedFunction:
    """Make the function that gives the gradient of `fn`, by reverse mode. It is fused, as by `rk.fuse`.

    A gradient has the structure, shapes and dtypes of its argument. `fn` gets a copy of that argument, in
    which it may store. For complex numbers, and at ties and kinks, the gradient is PyTorch's.

    Args:
        fn: a function of trees of arrays, which returns one real number.
        argnums: the position of the argument to differentiate by, or several for a tuple of gradients.
        has_aux: `fn` returns a pair, and the result is then the gradient and that pair's second item.

    Example:
        >>> rk.grad(lambda x: (x**2).sum())(rk.asarray([1.0, 3.0]))
        Array([2., 6.])
    """
    return _fused(_Gradient(fn, argnums, has_aux, False))


def value_and_grad(
    fn: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> FusedFunction:
    """Make the function that gives what `fn` returns, and then its gradient. See `rk.grad`."""
    return _fused(_Gradient(fn, argnums, has_aux, True))


def vjp(fun: Callable[..., Any], *primals: object, has_aux: bool = False) -> tuple[Any, ...]:
    """Call `fun(*primals)`, and return its result and the function that pulls a cotangent back through it.

    That function takes a tree like the result, and returns a tuple with a gradient for each of `primals`.
    With `has_aux`, `fun` returns a pair, whose second item is returned third.
    """
    passes: list[_Pass] = []

    def forward(*given: Any) -> Any:
        passes.append(done := _Pass(fun, given, has_aux))
        done.tape.copy_kept()  # the caller may change any array that it can reach before the backward pass
        returned, done.value, done.aux = (done.value, done.aux), None, None
        return _mapped(_copy, returned)

    def pull_back(cotangents: Any) -> tuple[Any, ...]:
        with passes[0].device.activate():  # a cotangent may be a number, which names no GPU
            return tuple(_run_open(lambda it: _mapped(_copy, passes[0].pull_back(it, False)), cotangents))

    value, aux = _run_open(forward, *primals)
    return (value, pull_back, aux) if has_aux else (value, pull_back)


def _detached(tape: Tape, x: Array, copied: Callable[[Array], Array] = _copy) -> Array:
    """A copy that is a constant to one tape, and that no checkpoint makes again."""
    copy = tape.aside(copied, x)
    tape.new_cell(copy, False).region = None
    return copy


def _stopped(x: Array) -> Array:
    tape = active_tape()
    return _detached(tape, x, _stopped) if tape else _copy(x)


def stop_gradient(x: _Tree) -> _Tree:
    """Return a copy of the tree `x`, through which no gradient flows."""
    for tape in active_tape().chain() if active_tape() else ():
        _refuse_hidden("the argument of stop_gradient", _flatten(x)[0], tape.follows)
    return _mapped(_stopped, x)


class custom_vjp:
    """A function with a gradient of its own, which `defvjp` gives it. It may launch your kernels.

    Args:
        fun: the function. It must not store into its arguments.
        nondiff_argnums: the positions of arguments that are settings, and have no gradient.

    Example:
        >>> clipped = rk.custom_vjp(lambda x: x)
        >>> clipped.defvjp(lambda x: (x, None), lambda _, g: (g.clip(-1, 1),))
        >>> rk.grad(lambda x: 5 * clipped(x))(2.0)
        Array(1.)
    """

    def __init__(self, fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, fun, updated=())
        self._function, self._settings = fun, tuple(sorted(map(operator.index, nondiff_argnums)))
        self._passes: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """Define the gradient.

        Args:
            fwd: it takes the function's arguments, and returns its result and a tree of residuals.
            bwd: it takes any settings, the residuals and the result's cotangent. It returns a tuple with a
                gradient, or None, for each other argument.
        """
        self._passes = fwd, bwd

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if keywords:
            bound = inspect.signature(self._function).bind(*args, **keywords)
            bound.apply_defaults()
            if bound.kwargs:
                raise TypeError(f"a custom_vjp takes no arguments that are keywords only: {[*bound.kwargs]}")
            args = bound.args
        return self._call(active_tape(), args)

    def _call(self, tape: Tape | None, args: Sequence[Any]) -> Any:
        leaves, structure = _flatten(tuple(it for at, it in enumerate(args) if at not in self._settings))
        if tape is None:
            return self._function(*args)
        if not (any(map(tape.is_active, leaves)) or any(map(tape.follows, tree.hidden_in(leaves, Array)))):
            return self._call(tape.outer, args)
        if self._passes is None:
            raise TypeError(
                f"{getattr(self, '__name__', 'a custom_vjp')} has no gradient yet: call its defvjp"
            )
        (forward, backward), settings = self._passes, [args[at] for at in self._settings]
        tape.refuse("an argument in nondiff_argnums", settings)
        given = [_detached(tape, it) if tape.is_active(it) else it for it in leaves]
        cells = [tape.place_of(it).cell for it in given if isinstance(it, Array)]
        rest = iter(tree.unflatten(structure, iter(given)))
        stores = sum(it.stores for it in cells)
        value, residuals = forward(
            *(it if at in self._settings else next(rest) for at, it in enumerate(args))
        )
        if sum(it.stores for it in cells) != stores:
            raise TraceError("a custom_vjp cannot store into its arguments: return new arrays")
        (outputs, returned), (kept, held) = _flatten(value), _flatten(residuals)
        _refuse_hidden("the result of a custom_vjp", outputs, lambda it: is_inexact(it.dtype))
        inner = itertools.takewhile(lambda it: it is not tape.outer, active_tape().chain())
        if any(it.is_active(x) for it in inner for x in outputs + kept):
            raise TraceError(
                "a custom_vjp reads a differentiated array that is none of its arguments: pass it in, "
                "alone or in tuples, lists, dicts and dataclasses"
            )
        results = tuple(_detached(tape, it) for it in outputs if isinstance(it, Array))
        sizes = [getattr(it, "shape", None) for it in leaves]
        are_arrays = [isinstance(it, Array) for it in outputs]

        def pull_back(step: Step, gs: tuple[Any, ...]) -> Sequence[Any]:
            # The user's code gets arrays of its own, laid out like the results. A total may be broadcast or
            # shared, and a kept value may be another rule's too.
            filled = (
                apply(FILL, (0 if g is None else g,), it) for g, it in zip(gs, step.result, strict=True)
            )
            cotangent = tree.unflatten(returned, (next(filled) if it else None for it in are_arrays))
            saved = _mapped(_copy, tree.unflatten(held, iter(step.operands[len(sizes) :])))
            found = backward(*settings, saved, cotangent)
            gradients = list(tree.flatten_like(structure, found, "what bwd returns", spread_none=True))
            for g, size, is_wanted in zip(gradients, sizes, step.wanted, strict=False):
                if is_wanted and g is not None and as_operand(g).shape != size:
                    raise ValueError(
                        f"bwd returns a gradient of shape {as_operand(g).shape} for an argument of {size}"
                    )
            # It may return a buffer that its next call fills again.
            return [None if g is None else _copy(as_operand(g)) for g in gradients]

        own = Rule(pull_back, lambda wanted: range(len(sizes), len(wanted)))
        tape.record(None, own, leaves + kept, (), results, list(map(tape.place_of, results)))
        made = iter(results)
        return tree.unflatten(returned, (next(made) if isinstance(it, Array) else it for it in outputs))


class _Checkpoint(Wrapper):
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())

    def __reduce__(self) -> str | tuple[Any, ...]:
        return pickling.reduce_decorated(self, checkpoint)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        tape = active_tape()
        if tape is None or tape.region:
            return self.__wrapped__(*args, **keywords)
        tape.region = region = Region()
        try:
            return self.__wrapped__(*args, **keywords)
        finally:
            tape.region = None
            tape.add_entry(region.replay)


def checkpoint(fun: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function whose values the backward pass computes again, in place of keeping them.

    Only what `fun` reads of older arrays is kept. Outside a gradient, it is `fun`.
    """
    if not callable(fun):
        raise TypeError(f"rk.checkpoint takes a function, not {type(fun).__name__}")
    return _Checkpoint(fun)
