"""Applying a function of the user's to the elements, lines or axes of an array."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.concatenation import stack
from rawkern._api.numpy.creation import as_arrays, full
from rawkern._api.numpy.rearranging import broadcast_arrays
from rawkern._api.numpy.views import expand_dims, moveaxis, reshape
from rawkern._api.operands import as_operand
from rawkern._api.transforms.operation import Operation
from rawkern._array import Array
from rawkern._core.dtypes import DType, part_of
from rawkern._core.spec import as_axis, as_integers, broadcast_shapes
from rawkern._graph.trace import is_differentiated
from rawkern._ops.op import Op
from rawkern._plan.elementwise.formula import trace_formula
from rawkern._scalar.graph import Graph
from rawkern._scalar.program import run_traced
from rawkern._scalar.term import Pair, Term, replay
from rawkern._scalar.tracer import Tracer, as_tracer, joint_shape, trace_of
from rawkern.typing import DTypeLike, Integers, Operand


@on_operands_gpu
def apply_along_axis(
    func1d: Callable[..., Operand], axis: int, arr: Operand, *args: object, **kwargs: object
) -> Array:
    """Call `func1d(line, *args, **kwargs)` on each line of `arr` along `axis`, one after another."""
    x = as_operand(arr)
    along = as_axis(axis, x.ndim)
    lines = moveaxis(x, along, -1)
    others = lines.shape[:-1]
    if 0 in others:
        raise ValueError(f"an array of shape {x.shape} has no line along axis {along} to apply a function to")
    found = as_arrays([func1d(lines[at], *args, **kwargs) for at in itertools.product(*map(range, others))])
    joined = reshape(stack([it.astype(found[0].dtype, copy=False) for it in found]), others + found[0].shape)
    return moveaxis(
        joined, tuple(range(len(others), joined.ndim)), tuple(range(along, along + found[0].ndim))
    )


def apply_over_axes(func: Callable[[Array, int], Operand], a: Operand, axes: Integers) -> Array:
    """Call `func(a, axis)` for each of `axes` in turn, on the result so far. A dropped axis is put back."""
    x = as_operand(a)
    for axis in as_integers(axes):
        found = as_operand(func(x, as_axis(axis, x.ndim)))
        if found.ndim not in (x.ndim, x.ndim - 1):
            raise ValueError(
                f"the function made shape {found.shape} of shape {x.shape}: it may drop one axis"
            )
        x = found if found.ndim == x.ndim else expand_dims(found, axis)
    return x


@dataclass(frozen=True)
class _Traced:
    """What a function computed when it was called. A fused one is lowered later, when that may differ."""

    graph: Graph
    leaves: tuple[int, ...]  # the graph's inputs, among the real operands and the parts of complex ones
    dtypes: tuple[DType, ...]

    def __call__(self, *elements: Tracer) -> tuple[Tracer, ...]:
        trace, given = trace_of(elements), [term for it in elements for term in it.terms]
        found = iter(replay(trace, self.graph, [given[at] for at in self.leaves]))

        def result(dtype: DType) -> Any:
            if dtype.kind == "c":
                return Pair(result(part_of(dtype)), result(part_of(dtype)))
            return Term(trace, next(found).index, dtype).astype(dtype)

        return tuple(Tracer(trace, result(it), joint_shape(elements)) for it in self.dtypes)


def _trace_now(formula: Callable[..., Any], arrays: Sequence[Array]) -> _Traced:
    traced = trace_formula(formula, [x._spec for x in arrays], (), ())
    words = traced.words(())  # which depend on no argument, and so are constants
    nodes = tuple(
        it._replace(op="constant", value=words[traced.scalars[it.value]]) if it.op == "scalar" else it
        for it in traced.graph.nodes
    )
    dtypes = tuple(it for it in traced.results if it is not None)
    return _Traced(replace(traced.graph, nodes=nodes), tuple(traced.leaves), dtypes)


_run = Operation(Op("vectorize", formula=lambda *given: given[-1](*given[:-1])), traced=None)


def vectorize(
    pyfunc: Callable[..., Any],
    otypes: str | Sequence[DTypeLike] | None = None,
    doc: str | None = None,
    excluded: Iterable[int | str] | None = None,
) -> Callable[..., Any]:
    """Make a function of arrays out of one of numbers. It is traced into one kernel on each call.

    So, unlike with NumPy's, it cannot branch on a value: write `rk.where`. `rk.fuse` is quicker to call.

    Args:
        pyfunc: the function.
        otypes: the dtype of each result.
        doc: the docstring, by default that of `pyfunc`.
        excluded: the positions and names of arguments to pass on as they are.
    """
    plain = set(excluded or ())

    @functools.wraps(pyfunc)
    def on_arrays(*args: Any, **keywords: Any) -> Any:
        given: dict[Any, Any] = dict(enumerate(args)) | keywords
        names = [name for name in given if name not in plain]
        arrays, is_tuple = as_arrays([given[name] for name in names]), False

        if is_differentiated(*arrays):  # the tape must see its operations
            bound = given | dict(zip(names, broadcast_arrays(*arrays), strict=True))
            found = pyfunc(*[bound.pop(at) for at in range(len(args))], **bound)
            shape = broadcast_shapes(*(it.shape for it in arrays))
            each = found if type(found) is tuple else [found]
            kinds: Any = otypes or [None] * len(each)
            made = tuple(
                full(shape, it, kind and np.dtype(kind)) for it, kind in zip(each, kinds, strict=True)
            )
            return made if type(found) is tuple else made[0]

        def formula(*elements: Any) -> Any:
            nonlocal is_tuple
            trace, bound = trace_of(elements), given | dict(zip(names, elements, strict=True))
            found = run_traced(trace, pyfunc, [bound.pop(at) for at in range(len(args))], bound)
            is_tuple = isinstance(found, tuple)
            results = [as_tracer(trace, it) for it in (found if is_tuple else [found])]
            if otypes is not None:
                results = [it.astype(np.dtype(dtype)) for it, dtype in zip(results, otypes, strict=True)]
            return tuple(results)

        made = _run(*arrays, traced=_trace_now(formula, arrays))
        made = made if type(made) is tuple else (made,)
        return made if is_tuple else made[0]

    on_arrays.__doc__ = doc or pyfunc.__doc__
    return on_arrays
