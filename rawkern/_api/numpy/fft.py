"""Discrete Fourier transforms. One over several axes is a transform along each of them in turn."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from rawkern._api.numpy.chirps import chirp_for
from rawkern._api.numpy.creation import arange
from rawkern._api.numpy.inspection import Device
from rawkern._api.numpy.rearranging import pad, roll
from rawkern._api.numpy.views import part_along
from rawkern._api.operands import as_operand, as_out, stored_in
from rawkern._api.transforms.operation import pick, scalar_function
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import FLOAT64, DType
from rawkern._core.memo import Memo
from rawkern._core.spec import ArraySpec, Shape, as_axis, as_integers, check_out_shape
from rawkern._dispatch import call
from rawkern._graph.trace import tracing
from rawkern._ops.fft import FFT, HARTLEY, UNFOLD
from rawkern._plan.fft.plan import Kind, Transform, complex_dtype
from rawkern._plan.fft.tiling import is_smooth
from rawkern._plan.fft.unfolding import needs_unfolding
from rawkern._runtime.devices import get_device
from rawkern.typing import DeviceArray, DTypeLike, Integers, Operand, Real

Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None
Lengths: TypeAlias = Sequence[int] | None

_is_smooth = functools.lru_cache(maxsize=1024)(is_smooth)
_checked = Memo(1024)


def _check(
    x: ArraySpec, kind: Kind, inverse: bool, lengths: Sequence[int | None], axes: Shape, norm: Norm
) -> tuple[list[Transform], Shape, DType]:
    """The transforms in the order that they run, and the shape and dtype of the result."""
    if norm not in (None, "backward", "ortho", "forward"):
        raise ValueError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    if len(lengths) != len(axes):
        raise ValueError(f"s and axes must have the same length, not {len(lengths)} and {len(axes)}")
    if kind == "r2c":
        dtypes.refuse_complex("a transform of real input", [x.dtype])
    if kind != "c2c" and not axes:
        raise IndexError("a real transform needs at least one axis")
    transforms, dtype = [], complex_dtype(x.dtype)
    for at, (length, given) in enumerate(zip(lengths, axes, strict=True)):
        axis, own = as_axis(given, x.ndim), kind if at == len(axes) - 1 else "c2c"
        if length is None:
            length = 2 * (x.shape[axis] - 1) if own == "c2r" else x.shape[axis]
        if length < 1:
            raise ValueError(f"Invalid number of FFT data points ({length}): a transform needs at least 1")
        is_scaled = (norm == "forward") != inverse
        scale = 1 / math.sqrt(length) if norm == "ortho" else 1 / length if is_scaled else 1.0
        transforms.append(Transform(own, length, axis, inverse, scale, dtype))
    # NumPy's order only shows where an axis is repeated. Otherwise an inverse starts on the axis that a
    # forward transform ends on, so that a fused function can join the two.
    if kind != "c2r" and not (kind == "c2c" and inverse and _are_distinct(transforms)):
        transforms.reverse()
    transforms[:-1] = [it._replace(is_inner=True) for it in transforms[:-1]]
    shape = list(x.shape)
    for transform in transforms:
        shape[transform.axis] = transform.given
    return transforms, tuple(shape), dtypes.part_of(dtype) if kind == "c2r" else dtype


def _are_distinct(transforms: Sequence[Transform]) -> bool:
    return len({it.axis for it in transforms}) == len(transforms)


def _is_unfolded(x: ArraySpec, transform: Transform) -> bool:
    """A fused function keeps the plain transform, which can take in the work around it."""
    return not tracing() and needs_unfolding(x, transform, get_device(x.device).info.shared_bytes)


def _transform(
    x: Array, kind: Kind, inverse: bool, lengths: tuple[int | None, ...], axes: Shape, norm: Norm, out: Any
) -> Array:
    key = (x._spec, kind, inverse, lengths, axes, norm if isinstance(norm, str | None) else repr(norm))
    transforms, shape, dtype = _checked.get(key) or _checked.keep(key, _check(*key))
    target = as_out(out)
    if target is not None:
        check_out_shape(target.shape, shape)
        dtypes.check_same_kind(dtype, target.dtype)
    if not transforms:
        return stored_in(target, x)
    if not x._spec.size:  # a kernel pads with zeros only after a first element
        x = pad(x, [(0, int(own < min(wanted, 1))) for own, wanted in zip(x.shape, shape, strict=True)])
    for later in transforms[1:]:  # cut first, so that no step is larger than the result
        if later.taken < x.shape[later.axis] and _are_distinct(transforms):
            x = part_along(x, later.axis, slice(later.taken))
    for it in transforms:
        if it.kind == "c2r" and transforms[1:] and _is_unfolded(x._spec, it):
            # The rebinding frees the half spectrum, before the second call takes its scratch.
            x = call(UNFOLD, (x,), it, out=target if target is not None and target.dtype == dtype else None)
            call(HARTLEY, (x,), it)
            return x if x is target else stored_in(target, x)
        tables = (
            () if _is_smooth(it.length) else (chirp_for(it.length, it.dtype, x._spec.device, (x._spec, it)),)
        )
        x = call(FFT, (x, *tables), it, out=target if it is transforms[-1] else None)
    return x


def _along_one(a: Any, kind: Kind, inverse: bool, n: Any, axis: Any, norm: Norm, out: Any) -> Array:
    lengths = (None if n is None else operator.index(n),)
    return _transform(as_operand(a), kind, inverse, lengths, (operator.index(axis),), norm, out)


def _along_several(a: Any, kind: Kind, inverse: bool, s: Any, axes: Any, norm: Norm, out: Any) -> Array:
    x = as_operand(a)
    axes = tuple(range(-(x.ndim if s is None else len(s)), 0) if axes is None else map(operator.index, axes))
    lengths = [it if it is None else operator.index(it) for it in ([None] * len(axes) if s is None else s)]
    for at, (length, axis) in enumerate(zip(lengths, axes, strict=False)):
        if length == -1:
            lengths[at] = x.shape[as_axis(axis, x.ndim)]
    return _transform(x, kind, inverse, tuple(lengths), axes, norm, out)


def fft(
    a: Operand, n: int | None = None, axis: int = -1, norm: Norm = None, out: DeviceArray | None = None
) -> Array:
    """Compute the discrete Fourier transform along one axis.

    Single precision and half types give complex64, and all others complex128.

    Args:
        a: the array, which is left as it is.
        n: the length, which may be any. The axis is cut to it, or padded with zeros.
        axis: the axis to transform.
        norm: which direction divides by `n`: "backward" by default, "forward", or both by its root, "ortho".
        out: an array of the result's shape to store it in.

    Example:
        >>> abs(rk.fft.fft(rk.asarray([1.0, 0.0, -1.0, 0.0])))
        Array([0., 2., 0., 2.])
    """
    return _along_one(a, "c2c", False, n, axis, norm, out)


def ifft(
    a: Operand, n: int | None = None, axis: int = -1, norm: Norm = None, out: DeviceArray | None = None
) -> Array:
    """Compute the inverse of `fft`. See `rk.fft.fft` for the arguments."""
    return _along_one(a, "c2c", True, n, axis, norm, out)


def rfft(
    a: Operand, n: int | None = None, axis: int = -1, norm: Norm = None, out: DeviceArray | None = None
) -> Array:
    """Transform real numbers, and keep the `n // 2 + 1` frequencies from 0 up. See `rk.fft.fft`."""
    return _along_one(a, "r2c", False, n, axis, norm, out)


def irfft(
    a: Operand, n: int | None = None, axis: int = -1, norm: Norm = None, out: DeviceArray | None = None
) -> Array:
    """Compute the inverse of `rfft`. `n` is the result's length, by default `2 * (m - 1)` for `m` inputs.

    The imaginary parts at frequency 0 and at Nyquist's are ignored. See `rk.fft.fft` for the other arguments.
    """
    return _along_one(a, "c2r", True, n, axis, norm, out)


def hfft(
    a: Operand, n: int | None = None, axis: int = -1, norm: Norm = None, out: DeviceArray | None = None
) -> Array:
    """Compute the real spectrum of a Hermitian signal, from half of it. See `rk.fft.irfft`."""
    return _along_one(a, "c2r", False, n, axis, norm, out)


def ihfft(
    a: Operand, n: int | None = None, axis: int = -1, norm: Norm = None, out: DeviceArray | None = None
) -> Array:
    """Compute the inverse of `hfft`. See `rk.fft.fft` for the arguments."""
    return _along_one(a, "r2c", True, n, axis, norm, out)


def fftn(
    a: Operand, s: Lengths = None, axes: Lengths = None, norm: Norm = None, out: DeviceArray | None = None
) -> Array:
    """Compute `fft` along several axes.

    Args:
        a: the array, which is left as it is.
        s: a length for each of the axes, where -1 is the axis's own.
        axes: by default all of them or, with `s`, the last `len(s)`.
        norm: as for `fft`.
        out: an array of the result's shape to store it in.
    """
    return _along_several(a, "c2c", False, s, axes, norm, out)


def ifftn(
    a: Operand, s: Lengths = None, axes: Lengths = None, norm: Norm = None, out: DeviceArray | None = None
) -> Array:
    """Compute the inverse of `fftn`. See `rk.fft.fftn` for the arguments."""
    return _along_several(a, "c2c", True, s, axes, norm, out)


def rfftn(
    a: Operand, s: Lengths = None, axes: Lengths = None, norm: Norm = None, out: DeviceArray | None = None
) -> Array:
    """Compute `rfft` along the last of `axes`, and `fft` along the others. See `rk.fft.fftn`."""
    return _along_several(a, "r2c", False, s, axes, norm, out)


def irfftn(
    a: Operand, s: Lengths = None, axes: Lengths = None, norm: Norm = None, out: DeviceArray | None = None
) -> Array:
    """Compute the inverse of `rfftn`. An odd last length needs `s`, the result's. See `rk.fft.fftn`."""
    return _along_several(a, "c2r", True, s, axes, norm, out)


def fft2(
    a: Operand, s: Lengths = None, axes: Lengths = (-2, -1), norm: Norm = None, out: DeviceArray | None = None
) -> Array:
    """Compute `fftn`, by default along the last two axes. See `rk.fft.fftn` for the arguments."""
    return _along_several(a, "c2c", False, s, axes, norm, out)


def ifft2(
    a: Operand, s: Lengths = None, axes: Lengths = (-2, -1), norm: Norm = None, out: DeviceArray | None = None
) -> Array:
    """Compute `ifftn`, by default along the last two axes. See `rk.fft.fftn` for the arguments."""
    return _along_several(a, "c2c", True, s, axes, norm, out)


def rfft2(
    a: Operand, s: Lengths = None, axes: Lengths = (-2, -1), norm: Norm = None, out: DeviceArray | None = None
) -> Array:
    """Compute `rfftn`, by default along the last two axes. See `rk.fft.fftn` for the arguments."""
    return _along_several(a, "r2c", False, s, axes, norm, out)


def irfft2(
    a: Operand, s: Lengths = None, axes: Lengths = (-2, -1), norm: Norm = None, out: DeviceArray | None = None
) -> Array:
    """Compute `irfftn`, by default along the last two axes. See `rk.fft.fftn` for the arguments."""
    return _along_several(a, "c2r", True, s, axes, norm, out)


@scalar_function
def _frequency(k: Any, first_negative: Any, n: Any, unit: Any) -> Any:
    return pick(k < first_negative, k, k - n) * unit


def _frequencies(n: Any, is_real: bool, d: Any, device: Any, dtype: Any) -> Array:
    if not hasattr(n, "__index__"):
        raise ValueError(f"n must be an integer, not {n!r}")
    n, dtype = operator.index(n), FLOAT64 if dtype is None else dtypes.as_dtype(dtype)
    if not dtypes.is_float(dtype):
        raise TypeError(f"frequencies need a real floating-point dtype, not {dtype}")
    if n < 0:
        raise ValueError(f"n cannot be negative, and is {n}")
    unit, count = 1.0 / (n * d), n // 2 + 1 if is_real else n
    found = _frequency(
        arange(count, dtype=np.float64, device=device), count if is_real else (n + 1) // 2, n, unit
    )
    return found.astype(dtype, copy=False)


def fftfreq(n: int, d: Real = 1.0, device: Device | None = None, *, dtype: DTypeLike | None = None) -> Array:
    """Make the frequencies of `fft`'s results, for `n` samples that are `d` apart.

    They lie on `device`, and `dtype` is float64 by default.

    Example:
        >>> rk.fft.fftfreq(4, 0.25)
        Array([ 0.,  1., -2., -1.])
    """
    return _frequencies(n, False, d, device, dtype)


def rfftfreq(n: int, d: Real = 1.0, device: Device | None = None, *, dtype: DTypeLike | None = None) -> Array:
    """Make the frequencies of `rfft`'s results, for `n` samples that are `d` apart. See `rk.fft.fftfreq`."""
    return _frequencies(n, True, d, device, dtype)


def _shift(a: Any, axes: Any, sign: int) -> Array:
    x = as_operand(a)
    chosen = tuple(range(x.ndim)) if axes is None else as_integers(axes)
    return roll(x, [sign * (x.shape[as_axis(it, x.ndim)] // 2) for it in chosen], chosen)


def fftshift(x: Operand, axes: Integers | None = None) -> Array:
    """Move frequency 0 to the middle of some `axes` of `x`, by default of all."""
    return _shift(x, axes, 1)


def ifftshift(x: Operand, axes: Integers | None = None) -> Array:
    """Undo `fftshift` of `x` along `axes`. The two differ for odd lengths."""
    return _shift(x, axes, -1)
