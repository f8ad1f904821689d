"""Checking a draw. Worker processes do it, and they cannot import from a package's `__main__`."""

from typing import Any

import cupy
import numpy as np

import rawkern as rk
from bench.everyday.draws import Draw, bind

BACKENDS = ("cuda", "numba")


def shared_with(library: Any, operands: dict[str, Any]) -> dict[str, Any]:
    share = rk.asnumpy if library is np else library.from_dlpack
    return {name: share(it) if type(it) is rk.Array else it for name, it in operands.items()}


def _outcome(draw: Draw, xp: Any) -> list[Any]:
    """The results of a call on new operands, and then those that it may have stored in."""
    operands = draw.operands() if xp is rk else shared_with(xp, draw.operands())
    found = bind(draw.call.numpy, xp, operands)()
    results = list(found) if isinstance(found, tuple | list) else [found]
    stored = [operands.get("a", operands.get("x"))] * (found is None)
    return [cupy.asarray(it) for it in (*results, *stored) if it is not None]


def check(draw: Draw) -> str:
    """Why a call is wrong, if it is. This also leaves its kernels in the disk caches.

    CuPy is the quick judge. It rounds differently in places, so NumPy has the last word.
    """
    try:
        for backend in BACKENDS:
            with rk.options(backend=backend):
                found = _outcome(draw, rk)
            if not any(_all_agree(found, _outcome(draw, xp)) for xp in (cupy, np)):
                return f"{backend} differs from CuPy and NumPy"
    except Exception as error:
        return repr(error)
    finally:
        cupy.get_default_memory_pool().free_all_blocks()
    return ""


def _all_agree(found: list[Any], right: list[Any]) -> bool:
    return len(found) == len(right) and all(map(_agree, found, right))


def _agree(found: Any, right: Any) -> bool:
    if found.shape != right.shape:
        return False
    exact = right.dtype.kind in "biu"
    tolerance = 0 if exact else 30 * float(rk.finfo(right.dtype).eps) ** 0.75
    wide = [it.astype(it.dtype if exact else "D").ravel() for it in (found, right)]
    return bool((wide[0] == wide[1]).all() if exact else cupy.allclose(*wide, tolerance, tolerance))
