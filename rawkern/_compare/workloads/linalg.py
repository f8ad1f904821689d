"""The workloads of factorisations and solvers, beside CuPy's and PyTorch's, which call cuSOLVER.

A name has the shape of the matrices. Each call is the plain one, with its check, on the host's clock.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

import rawkern as rk
from rawkern._compare.harness.workload import SHORT_NAMES, Trial, Workload, tolerance_for
from rawkern._core.dtypes import FLOAT32, FLOAT64, DType
from rawkern._core.spec import Shape

_ORDERS = (3, 4, 8, 16, 32, 48, 64)
_BATCH_ELEMENTS, _MOST_LOOPED = 2**24, 2048  # the peers take the matrices of some batches one by one
_LARGE = {
    "solve": [(it, it) for it in (1024, 2048, 4096, 8192)],
    "cholesky": [(it, it) for it in (1024, 2048, 4096, 8192)],
    "qr": [(2**18, 256), (4096, 4096)],
    "lstsq": [(2**18, 256)],
    "svd": [(2048, 2048), (2**17, 512)],
    "eigh": [(it, it) for it in (1024, 2048, 4096)],
}
_CHECKED_MATRICES = 64
# The slower peer for a batch past 32 rows: by 200 times for `eigh`, and by 2 for `svd`.
_LOOPS_FOR_SECONDS = {"eigh": "PyTorch", "svd": "CuPy"}

# By name: the call, of a module and of `a` and `b`. Then two arrays that must agree, of `a`, `b` and its
# results. `b` has one column, so that checking costs far less than factoring.
_CALLS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "solve": (lambda xp, a, b: xp.linalg.solve(a, b), lambda a, b, x: (a @ x, b)),
    "inv": (lambda xp, a, b: xp.linalg.inv(a), lambda a, b, x: (a @ (x @ b), b)),
    "cholesky": (lambda xp, a, b: xp.linalg.cholesky(a), lambda a, b, c: (c @ (c.mT @ b), a @ b)),
    "qr": (lambda xp, a, b: xp.linalg.qr(a), lambda a, b, q, r: (r.mT @ (q.mT @ b), a.mT @ b)),
    "lstsq": (lambda xp, a, b: xp.linalg.lstsq(a, b)[0], lambda a, b, x: (a.mT @ (a @ x), a.mT @ b)),
    "eigh": (lambda xp, a, b: xp.linalg.eigh(a), lambda a, b, w, v: (v @ (w[..., None] * (v.mT @ b)), a @ b)),
    "svd": (
        lambda xp, a, b: xp.linalg.svd(a, full_matrices=False),
        lambda a, b, u, s, vh: (vh.mT @ (s[..., None] * (u.mT @ b)), a.mT @ b),
    ),
}


def _prepare(name: str, shape: Shape, dtype: DType, small: bool, installed: Mapping[str, Any]) -> Trial:
    shape = (*(5,) * len(shape[:-2]), 6 if shape[-2] == shape[-1] else 40, 6) if small else shape
    (function, sides), draw, n = _CALLS[name], rk.random.default_rng(0).standard_normal, shape[-1]
    a, b = draw(shape, dtype), draw((*shape[:-1], 1), dtype)
    if name in ("cholesky", "eigh"):
        a = a + a.mT
    if name in ("solve", "inv", "cholesky"):  # well conditioned, so that a residual shows an error
        a += rk.eye(n, dtype=dtype) * (4 * n**0.5 + 12)
    if name in ("solve", "inv"):  # and in need of pivoting
        a = rk.roll(a, 1, -2)
    checked = np.s_[:: -rk.cdiv(len(a), _CHECKED_MATRICES)] if a.ndim == 3 else np.s_[:]

    def error_of(call: Callable[[], Any]) -> float:
        results = call()
        arrays = (a, b, *(results if isinstance(results, tuple) else [results]))
        found, expected = sides(*(rk.asnumpy(rk.asarray(it)[checked]).astype(FLOAT64) for it in arrays))
        return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))

    peers = {"CuPy": installed.get("cuSOLVER"), "PyTorch": installed.get("PyTorch")}
    if a.ndim == 3 and n > 32:
        peers.pop(_LOOPS_FOR_SECONDS.get(name, ""), None)
    calls = {
        peer: functools.partial(function, module, *map(module.from_dlpack, (a, b)))
        for peer, module in peers.items()
        if module
    }
    if name == "eigh" and "PyTorch" in calls:
        try:
            calls["PyTorch"]()
        except RuntimeError:  # it asks for half a megabyte for each matrix
            del calls["PyTorch"]
    run, errors = (
        functools.partial(function, rk, a, b),
        {k: functools.partial(error_of, v) for k, v in calls.items()},
    )
    return Trial(run, functools.partial(error_of, run), calls, 2 * a.nbytes, 0, errors)


def workloads() -> Iterator[Workload]:
    def batch(name: str, n: int) -> Shape:
        is_looped = name == "qr" or (name == "svd" and n > 32)
        return _MOST_LOOPED if is_looped else 1 << (_BATCH_ELEMENTS // n**2).bit_length() - 1, n, n

    for dtype in (FLOAT64, FLOAT32):
        for name in _CALLS:
            for shape in (*(batch(name, n) for n in _ORDERS if name != "lstsq"), *_LARGE.get(name, ())):
                full_name = f"linalg-{name}-{'x'.join(map(str, shape))}-{SHORT_NAMES[dtype]}"
                tolerance = tolerance_for(dtype) * shape[-1] ** 0.5  # as rounding errors add up at random
                yield Workload(
                    full_name, functools.partial(_prepare, name, shape, dtype), tolerance, "CuPy", "host"
                )
