"""Parameters of one dtype with their state, and the launches over them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from rawkern._api.numpy.creation import empty, zeros
from rawkern._array import Array, make_array
from rawkern._core.dtypes import HALVES, DType, compute_dtype
from rawkern._core.memo import Memo
from rawkern._core.options import current_options
from rawkern._core.spec import ArraySpec, Shape, array_spec, dense_strides, same_strides
from rawkern._dispatch import bind, device_of, start_plan
from rawkern._plan.optim.plan import line_starts, plan_update
from rawkern._plan.optim.rules import Rule

_runs = Memo(64)


def run_many(planner: Callable[..., Any], arrays: Sequence[Array], *settings: Hashable) -> Any:
    """Run `planner(plan, views, *settings)`. It plans for exact shapes, since a model's do not change."""
    specs = [x._spec for x in arrays]
    key = (planner, current_options(), *settings, *specs)
    run = _runs.get(key)
    if run is None:
        builder = start_plan(specs)
        result = planner(builder, builder.operands, *settings)
        run = _runs.keep(key, bind(device_of(specs), builder.finish([result] if result else []), False))
    return run(*arrays)


def _dense_order(spec: ArraySpec) -> Shape:
    """Strides without gaps that have the axes in the order of the array's own."""
    return dense_strides(spec.shape, sorted(range(spec.ndim), key=lambda axis: -abs(spec.strides[axis])))


def _laid_out(x: Array, strides: Shape, dtype: DType) -> Array:
    """`x`, or a copy of it if it has another dtype or layout."""
    spec = x._spec
    if spec.dtype == dtype and (spec.strides == strides or same_strides(spec.shape, spec.strides, strides)):
        return x
    copy = _shown(empty(spec.size, dtype), 0, spec.shape, strides)
    copy[...] = x
    return copy


def _shown(base: Array, start: int, shape: Shape, strides: Shape) -> Array:
    address = base._address + start * base.itemsize
    spec = array_spec(shape, base.dtype, strides, address=address, device=base._spec.device)
    return make_array(spec, base._buffer, address)


class Group:
    """`places` says which of the optimizer's parameters these are. They are on the current device.

    `lines` has a row for each moment, and then one for the masters of halves. Each parameter has a stretch of
    every row, in its own order of axes.
    """

    def __init__(self, places: list[int], weights: list[Array], moments: int) -> None:
        self.places, self._weights, self._moments = places, weights, moments
        self._dtype, self._real = weights[0].dtype, compute_dtype(weights[0].dtype)
        self._strides = [_dense_order(x._spec) for x in weights]
        *self._starts, length = line_starts([x.size for x in weights], self._real)
        self.lines = zeros((moments + (self._dtype in HALVES), length), self._real)
        for master, weight in zip(self.row(moments), weights, strict=True) if self._dtype in HALVES else ():
            master[...] = weight

    def row(self, index: int) -> list[Array]:
        """One kind of state, as a view for each parameter."""
        first, layouts = (
            index * self.lines.shape[1],
            zip(self._starts, self._weights, self._strides, strict=True),
        )
        return [_shown(self.lines, first + start, x.shape, strides) for start, x, strides in layouts]

    def gradients_of(self, given: Sequence[Array]) -> list[Array]:
        """Its share of all the gradients, as the kernels need them: of one dtype, in the weights' orders."""
        own = [given[at] for at in self.places]
        dtype = self._dtype if all(x._spec.dtype == self._dtype for x in own) else self._real
        return [_laid_out(x, strides, dtype) for x, strides in zip(own, self._strides, strict=True)]

    def update(self, rule: Rule, factors: Array, gradients: list[Array]) -> None:
        dense = [_laid_out(x, it, self._dtype) for x, it in zip(self._weights, self._strides, strict=True)]
        run_many(plan_update, [factors, self.lines, *dense, *gradients], rule, self._moments)
        for weight, updated in zip(self._weights, dense, strict=True):
            if updated is not weight:
                weight[...] = updated
