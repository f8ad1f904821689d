"""What the optimizers share: the state, the learning rate, and the course of a step.

A step adds up the gradients' squares if it clips, works out the factors that all elements share, and applies
a rule to each group. The count and the factors live on the device, so the host never waits.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from rawkern._api.interop.files import named_leaves
from rawkern._api.numpy.creation import asarray, empty, zeros
from rawkern._api.operands import as_operand, is_device_array
from rawkern._api.optim.groups import Group, run_many
from rawkern._api.optim.parameters import Parameters
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core.dtypes import FLOAT32, FLOAT64, INT64, DType, is_float
from rawkern._dispatch import device_of
from rawkern._graph.trace import active_tape, untraced
from rawkern._plan.optim.plan import plan_squares
from rawkern._plan.optim.rules import Rule
from rawkern._scalar.trace import TraceError
from rawkern.typing import DeviceArray


def checked(name: str, value: Any, below: float = math.inf) -> float:
    """A hyperparameter, which is at least 0."""
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not 0 <= float(value) < below:
        limit = "finite" if below == math.inf else f"less than {below}"
        raise ValueError(f"{name} must be at least 0 and {limit}, not {value}")
    return float(value)


@Fused
def _advance(
    count: Any, lr: Any, squares: Any, real: DType, limit: Any, factors: Callable[..., Any], *settings: float
) -> Any:
    """The next count, the gradients' norm, the factor that clips them, and the rule's other factors."""
    count = count + 1
    norm = None if squares is None else np.sqrt(squares.sum())
    clip = 1.0 if norm is None else np.minimum(limit / (norm + 1e-6), 1.0)
    return (
        count,
        None if norm is None else norm.astype(real),
        clip,
        *factors(count, lr.astype(FLOAT64), *settings),
    )


_rate = Fused(lambda live, number, array, assigned: np.where(live == number, array, assigned))


class Optimizer:
    """`factors(count, lr, *settings)` gives all the rule's factors but the first, which clips."""

    # Slots, so that assigning to a setting that cannot change raises.
    __slots__ = (
        "_arrays_set",
        "_count",
        "_factors",
        "_groups",
        "_live",
        "_lr",
        "_moments",
        "_own_lr",
        "_params",
        "_rule",
        "_settings",
    )

    def __init__(
        self,
        params: object,
        lr: float | DeviceArray,
        clip_norm: float | None,
        rule: Rule,
        moments: tuple[str, ...],
        factors: Callable[..., Any],
        *settings: float,
    ) -> None:
        if clip_norm is not None and clip_norm != math.inf and not checked("clip_norm", clip_norm):
            raise ValueError("clip_norm must be more than 0, or None not to clip")
        self._rule, self._moments = rule, moments
        self._settings = (None if clip_norm is None else float(clip_norm), factors, *settings)
        untraced(self._allocate, params, lr, 1 + len(factors(np.int64(1), 0.0, *settings)))

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "an optimizer cannot be pickled or copied, as it holds its parameters' addresses. "
            "Save its `state`, and assign that to a new one."
        )

    def _allocate(self, params: object, lr: float | DeviceArray, factors: int) -> None:
        self._params = Parameters(params)
        lr, arrays = self._checked_lr(lr), self._params.arrays
        kinds = {x.dtype: None for x in arrays}
        places = [[at for at, x in enumerate(arrays) if x.dtype == dtype] for dtype in kinds]
        with self._params.device.activate():
            self._groups = [Group(it, [arrays[at] for at in it], len(self._moments)) for it in places]
            self._count, self._own_lr = zeros((), INT64), empty((), FLOAT64)
            self._live = zeros((), INT64)  # which of the arrays that were set is the rate, or 0 for none
            self._factors = empty(factors, FLOAT64 if FLOAT64 in kinds else FLOAT32)
        self._lr, self._arrays_set = None, 0
        self.lr = lr

    @property
    def lr(self) -> Any:
        """The learning rate: a number, or a 0-d device array that each step reads.

        An assigned value is stored on the device, so it reaches a graph that was captured with another.
        """
        return self._lr

    @lr.setter
    def lr(self, value: float | DeviceArray) -> None:
        old, self._lr = self._lr, self._checked_lr(value)
        self._own_lr[...] = self._lr
        if isinstance(self._lr, Array) and self._lr is not old:
            self._arrays_set += 1
        if isinstance(old, Array) or isinstance(self._lr, Array):
            self._live.fill(self._arrays_set if isinstance(self._lr, Array) else 0)

    def _checked_lr(self, lr: Any) -> Any:
        if not is_device_array(lr):
            return checked("lr", lr)
        lr = as_operand(lr)
        if lr.shape or not is_float(lr.dtype):
            raise ValueError(f"lr must be one float, not an array of shape {lr.shape} and dtype {lr.dtype}")
        device_of([lr._spec, self._params.arrays[0]._spec])
        return lr

    @property
    def state(self) -> dict[str, Any]:
        """Views of the count of steps, of each moment, and of the masters, which are None but for halves.

        Assigning a tree like it, or the flat dict that `rk.load_safetensors` gives, copies the values in.
        """
        state: dict[str, Any] = {"step": self._count[...]}
        for row, name in enumerate((*self._moments, "master")):
            views: dict[int, Array] = {}
            for group in (it for it in self._groups if row < len(it.lines)):
                views.update(zip(group.places, group.row(row), strict=True))
            state[name] = self._params.like([views.get(at) for at in range(len(self._params.arrays))])
        return state

    @state.setter
    def state(self, saved: object) -> None:
        own, given = list(named_leaves(self.state, "")), dict(named_leaves(saved, ""))
        names = {name for name, _ in own}
        if len(names) < len(own):
            raise ValueError("the state cannot be restored, as two parameters' keys are equal as text")
        if odd := sorted(names ^ given.keys()):
            fault = "lacks" if odd[0] in names else "has"
            raise ValueError(f"the state is that of another optimizer or model: it {fault} {odd[0]!r}")
        with self._params.device.activate():
            values = [asarray(given[name]) for name, _ in own]
        for (name, x), value in zip(own, values, strict=True):
            device_of([x._spec, value._spec])
            if (value.shape, value.dtype) != (x.shape, x.dtype):
                raise ValueError(
                    f"the state's {name!r} must have shape {x.shape} and dtype {x.dtype}, "
                    f"not {value.shape} and {value.dtype}"
                )
        for (_, x), value in zip(own, values, strict=True):
            x[...] = value

    def step(self, grads: object) -> Array | None:
        """Update the parameters in place, by `grads`, a tree like theirs, which is only read.

        With `clip_norm` it returns the norm that the gradients had, as a 0-d array.
        """
        if active_tape():
            raise TraceError(
                "an optimizer's step has no gradient: call it outside the differentiated function"
            )
        # A fused function's work so far is launched first. `explain` is told of what will change.
        changed = self._count, *self._params.arrays, *(it.lines for it in self._groups)
        return untraced(lambda *_: self._step(grads), *changed)

    def _step(self, grads: object) -> Array | None:
        given, factors, groups = self._params.gradients(grads), self._factors, self._groups
        state = {id(it.lines._buffer) for it in groups}
        with self._params.device.activate():
            given = [
                x.copy("K") if id(x._buffer) in state or self._params.may_overlap(x) else x for x in given
            ]
            shares, squares = [it.gradients_of(given) for it in groups], None
            if self._settings[0] is not None:
                squares = run_many(plan_squares, [x for share in shares for x in share])
            lr = self._own_lr
            if isinstance(self._lr, Array):  # which a graph keeps, and must pass over once it is replaced
                lr = _rate(self._live, self._arrays_set, self._lr, lr)
            outputs = self._count, None, *factors
            norm = _advance(self._count, lr, squares, factors.dtype, *self._settings, out=outputs)[1]
            for group, share in zip(groups, shares, strict=True):
                group.update(self._rule, factors, share)
        return norm
