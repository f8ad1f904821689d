"""What the tests of matrix products share."""

import contextlib
import itertools
from unittest import mock

import numpy as np
from support import assert_close, eps, kernels_run, poisoned, sample

import rawkern as rk
from rawkern import _dispatch
from rawkern._core import dtypes
from rawkern._plan.matmul import mma as matmul_mma
from rawkern._plan.matmul import tiled as matmul_tiled
from rawkern._plan.matmul import wgmma as matmul_wgmma

FLIPS = list(itertools.product([False, True], repeat=2))


def wide(x):
    return rk.asnumpy(x).astype(np.float64)


def operand(shape, dtype=np.float32, seed=0, *, flipped=False):
    """Random matrices on the device, in column-major order if `flipped`."""
    if flipped:
        return rk.matrix_transpose(operand((*shape[:-2], shape[-1], shape[-2]), dtype, seed))
    return rk.asarray(sample(shape, dtype, seed))


def assert_product(found, a, b, finish=lambda product: product, ulps=1):
    """Within the final rounding, and a few roundings of the sums at the size of their terms."""
    x, y = wide(a), wide(b)
    terms = np.max(np.abs(x) @ np.abs(y), initial=0)
    scale = 4 * terms * eps(dtypes.compute_dtype(found.dtype)) / eps(found.dtype)
    assert_close(found, finish(x @ y), ulps=ulps, scale=scale)


def check(a, b, kernel=None):
    """Multiply into a poisoned `out`, and return the kernels that ran."""
    dtype = dtypes.result_type(a.dtype, b.dtype)
    out = poisoned((wide(a) @ wide(b)).shape, dtype)
    found, names = kernels_run(rk.matmul, a, b, out=out)
    assert found is out
    assert kernel is None or names == [kernel]
    if dtypes.is_float(dtype):
        assert_product(found, a, b)
    else:
        assert_close(found, rk.asnumpy(a) @ rk.asnumpy(b), dtype=dtype)
    return names


@contextlib.contextmanager
def forced(tiling):
    """Leaves a planner one tiling to choose from."""
    (module,) = (it for it in (matmul_mma, matmul_tiled, matmul_wgmma) if isinstance(tiling, it.Tiling))
    with mock.patch.object(module, "TILINGS", dict.fromkeys(module.TILINGS, (tiling,))):
        _dispatch.clear()
        try:
            yield
        finally:
            _dispatch.clear()


def tiling_id(tiling):
    return "-".join(map(str, tiling[:-1])) if isinstance(tiling, tuple) else None
