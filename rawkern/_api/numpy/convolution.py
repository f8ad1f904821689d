"""Convolution and correlation of vectors, by direct sums or by transforms."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from rawkern._api.numpy.complex_parts import joined
from rawkern._api.numpy.creation import as_arrays, ones_like
from rawkern._api.numpy.products import vecdot
from rawkern._api.numpy.rearranging import pad
from rawkern._api.numpy.shapes import sliding_window_view
from rawkern._api.numpy.views import at_least
from rawkern._api.transforms.fused import Fused
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL
from rawkern._core.spec import ArraySpec, array_spec
from rawkern._dispatch import call
from rawkern._ops.conv import FIR
from rawkern._ops.fft import OVERLAP_SAVE
from rawkern._plan.fft.filtering import is_faster_by_transforms, window_for
from rawkern.typing import Operand

Mode: TypeAlias = Literal["full", "same", "valid"]
Method: TypeAlias = Literal["auto", "direct", "fft"]


@Fused
def _overlapping_sums(windows: Any, is_inside: Any, taps: Any) -> Any:
    """Padding is left out, and not multiplied: an infinite tap would make NaN of it."""
    terms = np.where(is_inside, windows * taps, False)
    return terms.sum(-1, None if dtypes.is_float(terms.dtype) else terms.dtype)


def _by_transforms(signal: Array, taps: Array, like: ArraySpec, odd: str) -> Array:
    """Complex numbers go part by part, so that the real sums can put NaN and infinity in their places."""
    if like.dtype.kind != "c":
        window = window_for(like.size, taps.size)
        return call(OVERLAP_SAVE, (signal, taps), like, odd, window)[: like.size]
    part = array_spec(like.shape, dtypes.part_of(like.dtype), device=like.device)
    xs, ts = ((it.real, it.imag) if it.dtype.kind == "c" else (it,) for it in (signal, taps))
    sums = [_by_transforms(x, t, part, odd) for x in xs for t in ts]
    return joined(sums[0] - sums[3], sums[1] + sums[2]) if sums[2:] else joined(*sums)


def _slide(signal: Array, taps: Array, before: int, after: int, method: Method) -> Array:
    """Sum the products of `taps` with each window of `signal`, which has some padding at its ends."""
    dtype, count = dtypes.result_type(signal.dtype, taps.dtype), signal.size + before + after - taps.size + 1
    like = array_spec((count,), dtype, device=signal._spec.device)
    odd = "before" if before > after else "after"
    is_inexact = dtype.kind == "c" or dtypes.is_float(dtype)
    if method == "fft" and not is_inexact:
        raise TypeError(f"transforms would round these sums of {dtype}: convert to floats, or sum directly")
    if method == "fft" or (method == "auto" and is_inexact and is_faster_by_transforms(count, taps.size)):
        return _by_transforms(signal, taps, like, odd)
    if dtype.kind not in "bc" and count >= taps.size:  # with fewer results, a reduction has more threads
        return call(FIR, (signal, taps), like, odd)
    if not (before or after):
        return vecdot(taps.conj(), sliding_window_view(signal, taps.size))
    padded = (pad(it, (before, after)) for it in (signal, ones_like(signal, BOOL)))
    return _overlapping_sums(*(sliding_window_view(it, taps.size) for it in padded), taps)


def _vectors(a: Any, v: Any, mode: str, method: str) -> tuple[Array, Array, int, int]:
    """Two vectors, and the padding before and after the longer one."""
    x, y = (at_least(it, 1) for it in as_arrays([a, v]))
    if x.ndim != 1 or y.ndim != 1 or not (x.size and y.size):
        raise ValueError(
            f"the operands must be vectors that are not empty, not of shapes {x.shape} and {y.shape}"
        )
    reach = min(x.size, y.size) - 1
    paddings = {"valid": (0, 0), "same": (reach - reach // 2, reach // 2), "full": (reach, reach)}
    if mode not in paddings:
        raise ValueError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    if method not in get_args(Method):
        raise ValueError(f"method must be 'auto', 'direct' or 'fft', not {method!r}")
    return x, y, *paddings[mode]


def convolve(a: Operand, v: Operand, mode: Mode = "full", *, method: Method = "auto") -> Array:
    """Convolve the vectors `a` and `v`.

    Args:
        a, v: the vectors.
        mode: "full" for every overlap, "same" for the longer one's length, or "valid" for whole overlaps.
        method: "direct" sums, "fft", or "auto" for whichever is faster. Transforms take only floats and
            complex numbers. Their error is relative to the largest results nearby, and not to each one.
    """
    x, y, before, after = _vectors(a, v, mode, method)
    longer, shorter = (y, x) if y.size > x.size else (x, y)
    return _slide(longer, shorter[::-1], before, after, method)


def correlate(a: Operand, v: Operand, mode: Mode = "valid", *, method: Method = "auto") -> Array:
    """Slide the conjugate of the vector `v` along `a`, and sum the products. See `rk.convolve`."""
    x, y, before, after = _vectors(a, v, mode, method)
    if y.size > x.size:
        return _slide(y.conj()[::-1], x[::-1], after, before, method)
    return _slide(x, y.conj(), before, after, method)
