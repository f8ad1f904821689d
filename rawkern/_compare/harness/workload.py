"""What a workload is, and how one is checked against float64."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

import rawkern as rk
from rawkern._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType, is_float
from rawkern._core.spec import Shape

Call = Callable[[], Any]
SHORT_NAMES = {FLOAT64: "f64", FLOAT32: "f32", FLOAT16: "f16", BFLOAT16: "bf16"}
# The most input elements that a check brings to the host.
_CHECKED_ELEMENTS = 2**23


@dataclass(frozen=True)
class Trial:
    """A workload made ready at one size. Its calls use the current back end."""

    run: Call
    error: Callable[[], float]  # runs it once: the distance from the float64 result, over that result's norm
    peers: Mapping[str, Call] = field(default_factory=dict)
    nbytes: int = 0  # what the job must move
    flops: int = 0
    peer_errors: Mapping[str, Callable[[], float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Workload:
    """`prepare(small, peers)` makes the data. `peers` are the installed libraries, by name."""

    name: str
    prepare: Callable[[bool, Mapping[str, Any]], Trial]
    tolerance: float
    ceiling: str = "copy"  # or the name of the peer that sets it
    clock: str = "device"  # one of timer.CLOCKS


def tolerance_for(dtype: DType) -> float:
    """The error allowed: one rounding for a half type, and for wider ones that of a long sum too."""
    return float(ml_dtypes.finfo(dtype).eps) * (1 if dtype.itemsize == 2 else 32)


def relative_error(found: np.ndarray, reference: np.ndarray) -> float:
    """NaN if anything is, so that it never passes. For integers, the share that differ."""
    if found.shape != reference.shape:
        return math.nan
    if not is_float(found.dtype):
        return float(np.mean(found != reference))
    return float(np.linalg.norm(found.astype(FLOAT64) - reference) / np.linalg.norm(reference))


def _sliced(x: Any, axis: int | None, step: int) -> np.ndarray:
    """Every `step`th slice along an axis, counted from the last, on the host."""
    return rk.asnumpy(x if axis is None else x[(slice(None),) * axis + (slice(None, None, -step),)])


def array_workload(
    name: str,
    dtype: DType,
    shapes: Sequence[Shape],
    small_shapes: Sequence[Shape],
    ours: Callable[..., Any],
    reference: Callable[..., Any],
    peers: Mapping[str, Callable[..., Any]],
    *,
    slices: Sequence[int | None],
    flops_each: int = 0,
    positive: bool = False,
) -> Workload:
    """A function of random arrays: normal ones or, if `positive`, uniform ones.

    `reference` takes float64 NumPy arrays, and a peer takes its module and its own arrays. `slices`
    names an axis of each input and of the result along which the work is independent; a large
    result is checked on evenly spaced slices of it. `flops_each` is for each element of the first input,
    and puts the workload on the roofline.
    """

    def prepare(small: bool, installed: Mapping[str, Any]) -> Trial:
        generator = rk.random.default_rng(0)
        draw = generator.random if positive else generator.standard_normal
        inputs = [draw(shape, dtype) for shape in (small_shapes if small else shapes)]
        step = 1 if small else (inputs[0].size // _CHECKED_ELEMENTS) | 1

        def error() -> float:
            wide = [_sliced(x, axis, step).astype(FLOAT64) for x, axis in zip(inputs, slices, strict=False)]
            return relative_error(_sliced(ours(*inputs), slices[-1], step), reference(*wide))

        def peer_call(module: Any, function: Callable[..., Any]) -> Call:
            theirs = [module.from_dlpack(x) for x in inputs]
            return lambda: function(module, *theirs)

        calls = {peer: peer_call(installed[peer], it) for peer, it in peers.items() if peer in installed}
        nbytes = sum(x.nbytes for x in inputs) + ours(*inputs).nbytes
        return Trial(lambda: ours(*inputs), error, calls, nbytes, flops_each * inputs[0].size)

    return Workload(name, prepare, tolerance_for(dtype))
