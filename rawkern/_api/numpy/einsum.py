"""Einstein summation, as views, reductions and matrix products.

The subscripts and the operands' layouts decide every step. So they are read once, into nested functions that
make only the calls which are needed.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
import re
import string
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from rawkern._api.interop.copying import copyto
from rawkern._api.numpy.creation import as_arrays
from rawkern._api.numpy.elementwise import in_c_order
from rawkern._api.numpy.matmul import converted, matmul
from rawkern._api.numpy.views import permute_dims, reshape
from rawkern._api.operands import as_out
from rawkern._array import Array
from rawkern._core.dtypes import DType, as_dtype, result_type
from rawkern._core.spec import ArraySpec, Shape, broadcast_shapes, check_out_shape
from rawkern._dispatch import call, view
from rawkern._graph.trace import tracing
from rawkern._ops.reduce import DOTS
from rawkern._ops.views import DIAGONAL
from rawkern._plan.layout import memory_order
from rawkern.typing import DeviceArray, DTypeLike, Operand

_FIRST_BROADCAST = 0x100  # the labels from here on stand for the axes under "...", last first
_MAX_FACTORS = 4  # in one reduction, whose threads hold several loads of each

Step: TypeAlias = Callable[[Sequence[Array]], Array]  # computes an array from einsum's operands


class _Factor(NamedTuple):
    make: Step
    labels: str  # one for each axis, all different


def _then(step: Step, function: Callable[..., Array], *settings: Any) -> Step:
    return lambda operands: function(step(operands), *settings)


def _expanded(term: str, count: int) -> str:
    return term.replace("...", "".join(chr(_FIRST_BROADCAST + at) for at in reversed(range(count))))


def _parse(subscripts: str, arrays: Sequence[ArraySpec]) -> tuple[list[str], str]:
    """Parse the subscripts into the labels of each operand, and those of the result."""
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    if not all(re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", term) for term in (*terms, wanted)):
        raise ValueError(f"{subscripts!r} is not a list of letters for each operand, such as 'ij,jk->ik'")
    if len(terms) != len(arrays):
        raise ValueError(f"{subscripts!r} names {len(terms)} operands, and there are {len(arrays)}")
    spare = [x.ndim - len(term.replace("...", "")) for term, x in zip(terms, arrays, strict=True)]
    for term, count, x in zip(terms, spare, arrays, strict=True):
        if count < 0 or (count and "..." not in term):
            raise ValueError(f"the subscripts {term!r} do not fit an operand of shape {x.shape}")
    if not arrow:
        wanted = "..." + "".join(sorted(it for it in string.ascii_letters if given.count(it) == 1))
    letters = wanted.replace("...", "")
    if len({*letters}) < len(letters) or not {*letters} <= {*given} or (max(spare) and "..." not in wanted):
        raise ValueError(
            f"the result of {subscripts!r} must name axes of its operands, once each, and keep any '...'"
        )
    return list(map(_expanded, terms, spare)), _expanded(wanted, max(spare))


def _extents(subscripts: str, terms: Sequence[str], arrays: Sequence[ArraySpec]) -> dict[str, int]:
    extents: dict[str, int] = {}
    for labels, x in zip(terms, arrays, strict=True):
        for label, extent in zip(labels, x.shape, strict=True):
            if len({extent, extents.setdefault(label, extent)} - {1}) > 1:
                raise ValueError(
                    f"shapes {' '.join(str(it.shape) for it in arrays)} do not fit {subscripts!r}"
                )
            (extents[label],) = broadcast_shapes((extent,), (extents[label],))
    return extents


def _axes_by_label(x: ArraySpec, labels: str, extents: dict[str, int]) -> dict[str, Shape]:
    """An operand's axes, but for those that are broadcast. A repeated label has several."""
    if len({*zip(labels, x.shape, strict=True)}) > len({*labels}):
        raise ValueError(f"a repeated subscript needs equal extents, and the shape is {x.shape}")
    axes = [axis for axis, label in enumerate(labels) if x.shape[axis] == extents[label]]
    return {labels[first]: tuple(axis for axis in axes if labels[axis] == labels[first]) for first in axes}


def _arranged(factor: _Factor, groups: Sequence[str], extents: dict[str, int]) -> Step:
    """A factor with one axis for each group of its labels. An empty group gives an extent of 1."""
    step, labels = factor.make, "".join(groups)
    if labels != factor.labels:
        step = _then(step, permute_dims, tuple(map(factor.labels.index, labels)))
    if any(len(group) != 1 for group in groups):
        step = _then(step, reshape, tuple(math.prod(extents[it] for it in group) for group in groups))
    return step


def _summed(factor: _Factor, needed: str) -> _Factor:
    axes = tuple(axis for axis, label in enumerate(factor.labels) if label not in needed)
    if not axes:
        return factor
    kept = "".join(filter(needed.__contains__, factor.labels))
    return _Factor(_then(factor.make, lambda x: x.sum(axes, x.dtype)), kept)


def _dots(factors: Sequence[_Factor], labels: str, needed: str, extents: dict[str, int]) -> _Factor:
    """Multiply factors whose labels are all among `labels`, and sum over those not needed, in one pass."""
    kept, inner = ("".join(it for it in labels if (it in needed) == keeps) for keeps in (True, False))

    def broadcasting(factor: _Factor) -> Step:
        groups = (it if it in factor.labels else "" for it in kept + inner)
        return _arranged(factor, list(itertools.dropwhile(operator.not_, groups)), extents)

    steps, count = list(map(broadcasting, factors)), len(inner)

    def make(operands: Sequence[Array]) -> Array:
        arrays = [step(operands) for step in steps]
        if count and not (arrays[0].dtype.kind == "c" and tracing()):
            return call(DOTS, arrays, count)
        terms = functools.reduce(operator.mul, arrays)
        return terms.sum(tuple(range(-count, 0))) if count else terms

    return _Factor(make, kept)


def _contracted(a: _Factor, b: _Factor, needed: str, extents: dict[str, int]) -> _Factor:
    a, b = _summed(a, needed + b.labels), _summed(b, needed + a.labels)
    batch, inner = (
        "".join(it for it in a.labels if it in b.labels and (it in needed) == kept) for kept in (True, False)
    )
    rows, columns = ("".join(it for it in own.labels if it not in batch + inner) for own in (a, b))
    labels = batch + rows + columns
    if not inner or not rows + columns:
        return _dots([a, b], labels + inner, needed, extents)
    # With no batch, matmul takes a vector as it is.
    down, across = ([it] if it or batch else [] for it in (rows, columns))
    left = _arranged(a, [*batch, *down, inner], extents)
    right = _arranged(b, [*batch, inner, *across], extents)

    def make(operands: Sequence[Array]) -> Array:
        return matmul(left(operands), right(operands))

    if all(len(it) == 1 for it in down + across):
        return _Factor(make, labels)
    return _Factor(_then(make, reshape, tuple(extents[it] for it in labels)), labels)


def _join(factors: list[_Factor], wanted: str, extents: dict[str, int]) -> _Factor:
    """Multiply all the factors. Labels that are not wanted may be left."""

    def needed(pair: tuple[int, int]) -> str:
        return wanted + "".join(it.labels for at, it in enumerate(factors) if at not in pair)

    def size(pair: tuple[int, int]) -> int:
        return math.prod(
            extents[it] for it in {*factors[pair[0]].labels, *factors[pair[1]].labels} & {*needed(pair)}
        )

    while len(factors) > 1:
        widest = max((it.labels for it in factors), key=len)
        if 2 < len(factors) <= _MAX_FACTORS and all({*it.labels} <= {*widest} for it in factors):
            return _dots(factors, widest, wanted, extents)
        pair = min(itertools.combinations(range(len(factors)), 2), key=size)
        joined = _contracted(factors[pair[0]], factors[pair[1]], needed(pair), extents)
        factors = [joined, *(it for at, it in enumerate(factors) if at not in pair)]
    return factors[0]


def _is_c_ordered(steps: Sequence[dict[str, int]], wanted: str, extents: dict[str, int]) -> bool:
    """Whether NumPy's result is in C order. It lays that out as the operands lie, by their `steps`."""
    labels = [*wanted, *sorted(extents.keys() - {*wanted})]
    strides = [tuple(own.get(label, 0) for label in labels) for own in steps]
    order = memory_order(tuple(extents[it] for it in labels), strides)
    kept = [at for at in order if at < len(wanted) and extents[labels[at]] > 1]
    return kept == sorted(kept)


@functools.lru_cache(maxsize=1024)
def _prepare(subscripts: str, dtype: DType | None, out: ArraySpec | None, *arrays: ArraySpec) -> Step:
    terms, wanted = _parse(subscripts, arrays)
    extents = _extents(subscripts, terms, arrays)
    if out is not None:
        check_out_shape(out.shape, tuple(extents[it] for it in wanted))
    if dtype is None:
        dtype = result_type(*(it.dtype for it in (*arrays, out) if it is not None))
    factors, steps = [], []
    for at, (x, term) in enumerate(zip(arrays, terms, strict=True)):
        axes = _axes_by_label(x, term, extents)
        step: Step = operator.itemgetter(at)
        if x.dtype != dtype:
            step = _then(step, converted, dtype)
        if len(axes) < x.ndim or len(arrays) == 1:  # the result is never the operand itself
            step = _then(step, functools.partial(view, DIAGONAL), tuple(axes.values()), True)
        factors.append(_Factor(step, "".join(axes)))
        steps.append({label: sum(x.strides[axis] for axis in group) for label, group in axes.items()})
    step = _arranged(_summed(_join(factors, wanted, extents), wanted), wanted, extents)
    is_view = len(factors) == 1 and {*factors[0].labels} == {*wanted}
    if out is None and not is_view and _is_c_ordered(steps, wanted, extents):
        return _then(step, in_c_order)
    return step


def _from_lists(given: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and the operands of a call that has a list of numbers after each operand."""
    letters: dict[Any, str] = {**dict(enumerate(string.ascii_uppercase + string.ascii_lowercase)), ...: "..."}
    lists, pairs = (*given[1::2], *given[-1:] * (len(given) % 2)), len(given) // 2
    if not pairs or not all(isinstance(it, list | tuple) for it in lists):
        raise TypeError("einsum takes its subscripts as a string, or as a list after each operand")
    if not all(axis in letters for it in lists for axis in it):
        raise ValueError(f"the subscripts must be integers from 0 to 51, or an ellipsis: {lists}")
    spelled = ["".join(letters[axis] for axis in it) for it in lists]
    return "->".join([",".join(spelled[:pairs]), *spelled[pairs:]]), given[: 2 * pairs : 2]


def einsum(
    subscripts: str | Operand,
    *operands: Operand,
    out: DeviceArray | None = None,
    dtype: DTypeLike | None = None,
    optimize: object = False,
) -> Array:
    """Sum products of elements, as Einstein's notation describes them.

    Operands are joined in pairs by `matmul`, the pair with the smallest result first, or else multiplied and
    summed in one pass. One operand with no axis to sum gives a view, as in NumPy.

    Args:
        subscripts: a letter for each axis of each operand, and of the result after "->". Or else each
            operand is followed by a list of numbers for its axes, and the result's list comes last.
        operands: arrays or numbers.
        out: an array to store the result in.
        dtype: the operands are converted to it first.
        optimize: it changes nothing, as the order of the pairs is always chosen.

    Example:
        >>> x = rk.asarray([[1.0, 2.0], [3.0, 4.0]])
        >>> rk.einsum("ij,jk->ik", x, x).tolist()
        [[7.0, 10.0], [15.0, 22.0]]
    """
    if not isinstance(subscripts, str):
        subscripts, operands = _from_lists((subscripts, *operands))
    arrays, target = as_arrays(operands), as_out(out)
    settings = None if dtype is None else as_dtype(dtype), None if target is None else target._spec
    result = _prepare(subscripts, *settings, *[x._spec for x in arrays])(arrays)
    if target is None:
        return result
    copyto(target, result)
    return target
