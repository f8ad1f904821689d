"""Einstein summation, as views, reductions and matrix products."""

from __future__ import annotations

import itertools
import math
import re
import string
from collections.abc import Sequence
from typing import NamedTuple

from rawkern._api.interop.copying import copyto
from rawkern._api.numpy.creation import as_arrays
from rawkern._api.numpy.elementwise import in_c_order, result_type
from rawkern._api.numpy.matmul import converted, matmul
from rawkern._api.numpy.products import vecdot
from rawkern._api.numpy.views import permute_dims, reshape
from rawkern._api.operands import as_out
from rawkern._array import Array
from rawkern._core.spec import broadcast_shapes, check_out_shape
from rawkern._dispatch import view
from rawkern._ops.views import DIAGONAL
from rawkern._plan.layout import memory_order
from rawkern.typing import DeviceArray, DTypeLike, Operand

_FIRST_BROADCAST = 0x100  # the labels from here on stand for the axes under "...", last first


class _Factor(NamedTuple):
    array: Array
    labels: str  # one for each axis, all different


def _expanded(term: str, count: int) -> str:
    return term.replace("...", "".join(chr(_FIRST_BROADCAST + at) for at in reversed(range(count))))


def _parse(subscripts: str, arrays: Sequence[Array]) -> tuple[list[str], str]:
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


def _factor(x: Array, labels: str, extents: dict[str, int]) -> _Factor:
    """A view with a diagonal for each repeated label, and without the axes that are broadcast."""
    axes = [axis for axis, label in enumerate(labels) if x.shape[axis] == extents[label]]
    if any(
        len({extent for own, extent in zip(labels, x.shape, strict=True) if own == it}) > 1 for it in labels
    ):
        raise ValueError(f"a repeated subscript needs equal extents, and the shape is {x.shape}")
    kept = "".join(dict.fromkeys(labels[axis] for axis in axes))
    groups = tuple(tuple(axis for axis in axes if labels[axis] == label) for label in kept)
    return _Factor(view(DIAGONAL, x, groups, True), kept)


def _summed(factor: _Factor, needed: str) -> _Factor:
    x, labels = factor
    axes = tuple(axis for axis, label in enumerate(labels) if label not in needed)
    return _Factor(x.sum(axes, x.dtype), "".join(filter(needed.__contains__, labels))) if axes else factor


def _contracted(a: _Factor, b: _Factor, needed: str, extents: dict[str, int]) -> _Factor:
    a, b = _summed(a, needed + b.labels), _summed(b, needed + a.labels)
    batch, inner = (
        "".join(it for it in a.labels if it in b.labels and (it in needed) == kept) for kept in (True, False)
    )
    rows, columns = ("".join(it for it in own.labels if it not in batch + inner) for own in (a, b))

    def as_matrices(factor: _Factor, *groups: str) -> Array:
        ordered = permute_dims(factor.array, [factor.labels.index(it) for it in batch + "".join(groups)])
        return reshape(
            ordered,
            [*(extents[it] for it in batch), *(math.prod(extents[it] for it in each) for each in groups)],
        )

    left, right, labels = as_matrices(a, rows, inner), as_matrices(b, inner, columns), batch + rows + columns
    if not inner:
        product = left * right
    elif rows or columns or left.dtype.kind == "c":
        product = matmul(left, right)
    else:
        product = vecdot(left[..., 0, :], right[..., 0])
    return _Factor(reshape(product, [extents[it] for it in labels]), labels)


def _is_c_ordered(factors: Sequence[_Factor], wanted: str, extents: dict[str, int]) -> bool:
    """Whether NumPy's result is in C order. It lays that out as the operands lie."""
    labels = [*wanted, *sorted(extents.keys() - {*wanted})]
    steps = (dict(zip(it.labels, it.array._spec.strides, strict=True)) for it in factors)
    strides = [tuple(own.get(label, 0) for label in labels) for own in steps]
    order = memory_order(tuple(extents[it] for it in labels), strides)
    kept = [at for at in order if at < len(wanted) and extents[labels[at]] > 1]
    return kept == sorted(kept)


def einsum(
    subscripts: str,
    *operands: Operand,
    out: DeviceArray | None = None,
    dtype: DTypeLike | None = None,
    optimize: object = False,
) -> Array:
    """Sum products of elements, as Einstein's notation describes them.

    Operands are joined in pairs by `matmul`, the pair with the smallest result first. Unlike in NumPy, the
    subscripts must be a string. One operand with no axis to sum gives a view, as in NumPy.

    Args:
        subscripts: a letter for each axis of each operand, and of the result after "->".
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
        raise TypeError(f"einsum takes its subscripts as a string, not as {type(subscripts).__name__}")
    arrays, target = as_arrays(operands), as_out(out)
    terms, wanted = _parse(subscripts, arrays)
    extents: dict[str, int] = {}
    for labels, x in zip(terms, arrays, strict=True):
        for label, extent in zip(labels, x.shape, strict=True):
            if len({extent, extents.setdefault(label, extent)} - {1}) > 1:
                raise ValueError(
                    f"shapes {' '.join(str(it.shape) for it in arrays)} do not fit {subscripts!r}"
                )
            (extents[label],) = broadcast_shapes((extent,), (extents[label],))
    if target is not None:
        check_out_shape(target.shape, tuple(extents[it] for it in wanted))
    dtype = result_type(*arrays, *([] if target is None else [target])) if dtype is None else dtype
    factors = [_factor(converted(x, dtype), it, extents) for x, it in zip(arrays, terms, strict=True)]

    is_view = len(factors) == 1 and {*factors[0].labels} == {*wanted}
    needs_c_order = not is_view and _is_c_ordered(factors, wanted, extents)

    def needed(pair: tuple[int, int]) -> str:
        return wanted + "".join(it.labels for at, it in enumerate(factors) if at not in pair)

    def size(pair: tuple[int, int]) -> int:
        return math.prod(
            extents[it] for it in {*factors[pair[0]].labels, *factors[pair[1]].labels} & {*needed(pair)}
        )

    while len(factors) > 1:
        pair = min(itertools.combinations(range(len(factors)), 2), key=size)
        joined = _contracted(factors[pair[0]], factors[pair[1]], needed(pair), extents)
        factors = [joined, *(it for at, it in enumerate(factors) if at not in pair)]
    last = _summed(factors[0], wanted)
    result = permute_dims(last.array, [last.labels.index(it) for it in wanted])
    if target is None:
        return in_c_order(result) if needs_c_order else result
    copyto(target, result)
    return target
