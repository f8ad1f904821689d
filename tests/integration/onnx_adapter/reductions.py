"""Reductions, scans and TopK."""

import math

import rawkern as rk
from onnx_adapter.shapes import listed


def _reduction(function):
    def reduce(x, axes=None, *, keepdims=1, noop_with_empty_axes=0):
        axes = tuple(listed(axes) or ()) or (() if noop_with_empty_axes else None)
        return function(x, axis=axes, keepdims=bool(keepdims)).astype(x.dtype, copy=False)

    return reduce


def _extreme(function, bound):
    """ONNX gives an empty set the far end of its type."""

    def reduce(x, **where):
        initial = None if x.size else bound > 0 if x.dtype == rk.bool else bound
        return function(x, initial=initial, **where)

    return _reduction(reduce)


def _place(function):
    def find(x, *, axis=0, keepdims=1, select_last_index=0):
        found = function(rk.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - found if select_last_index else found

    return find


def _scan(function):
    def scan(x, axis, *, exclusive=0, reverse=0):
        x = rk.moveaxis(x, int(axis), 0)[:: -1 if reverse else 1]
        found = function(x, axis=0, dtype=x.dtype, include_initial=bool(exclusive))[: len(x)]
        return rk.moveaxis(found[:: -1 if reverse else 1], 0, int(axis))

    return scan


def top_k(x, k, *, axis=-1, largest=1, sorted=1):
    if largest:
        return rk.topk(x, int(k), axis)
    _, places = rk.topk(~x if x.dtype.kind in "iu" else -x, int(k), axis)
    return rk.take_along_axis(x, places, axis), places


OPERATORS = {
    "ReduceSum": _reduction(rk.sum),
    "ReduceProd": _reduction(rk.prod),
    "ReduceMean": _reduction(rk.mean),
    "ReduceMax": _extreme(rk.max, -math.inf),
    "ReduceMin": _extreme(rk.min, math.inf),
    "ReduceL1": _reduction(lambda x, **where: abs(x).sum(**where)),
    "ReduceL2": _reduction(lambda x, **where: rk.sqrt(rk.square(x).sum(**where))),
    "ReduceSumSquare": _reduction(lambda x, **where: rk.square(x).sum(**where)),
    "ReduceLogSum": _reduction(lambda x, **where: rk.log(x.sum(**where))),
    "ReduceLogSumExp": _reduction(rk.nn.logsumexp),
    "ArgMax": _place(rk.argmax),
    "ArgMin": _place(rk.argmin),
    "CumSum": _scan(rk.cumulative_sum),
    "CumProd": _scan(rk.cumulative_prod),
    "TopK": top_k,
}
