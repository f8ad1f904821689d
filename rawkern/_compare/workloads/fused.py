"""The workloads of `rk.fuse`. Each is NumPy source, which CuPy runs as it is and PyTorch compiles."""

import functools
import importlib
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import rawkern as rk
from rawkern._compare.harness.workload import (
    SHORT_NAMES,
    Call,
    Trial,
    Workload,
    relative_error,
    tolerance_for,
)
from rawkern._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from rawkern._core.spec import Shape


def softmax(x: Any, axis: int = -1, xp: Any = np) -> Any:
    powers = xp.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * weight + bias


def residual_norm(x: Any, residual: Any, weight: Any, xp: Any = np) -> Any:
    total = x + residual
    return total, total / xp.sqrt((total * total).mean(-1)[:, None] + 1e-6) * weight


def black_scholes(spot: Any, strike: Any, years: Any, xp: Any = np, erf: Any = rk.erf) -> Any:
    rate, volatility = 0.02, 0.3
    spread, discounted = volatility * xp.sqrt(years), strike * xp.exp(-rate * years)
    d1 = (xp.log(spot / strike) + (rate + 0.5 * volatility**2) * years) / spread
    above, exercised = (0.5 + 0.5 * erf(d * math.sqrt(0.5)) for d in (d1, d1 - spread))
    return spot * above - discounted * exercised, discounted * (1 - exercised) - spot * (1 - above)


def jacobi(u: Any, xp: Any = np) -> Any:
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def nearest_centroid(points: Any, centroids: Any, xp: Any = np) -> Any:
    return ((points[:, None] - centroids) ** 2).sum(-1).argmin(1)


def forces(places: Any, masses: Any, xp: Any = np) -> Any:
    apart = places - places[:, None]
    return (apart * (masses * ((apart * apart).sum(-1) + 0.01) ** -1.5)[..., None]).sum(1)


def bias_gelu(x: Any, w: Any, bias: Any, xp: Any = np) -> Any:
    y = x @ w + bias
    return 0.5 * y * (1 + xp.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3)))


def two_results(x: Any, w: Any, bias: Any) -> Any:
    """A layer's values before and after its activation, as training keeps them."""
    y = x @ w + bias
    return y, np.maximum(y, 0)


def _two_launches(x: Any, w: Any, bias: Any) -> Any:
    y = rk.nn.linear(x, w, bias)
    return y, rk.nn.relu(y)


def _peers(
    function: Callable[..., Any], inputs: Sequence[rk.Array], installed: Mapping[str, Any]
) -> dict[str, Call]:
    def bound(run: Callable[..., Any], xp: Any, erf: Any) -> Call:
        keywords = {"erf": erf} if function is black_scholes else {}
        return functools.partial(run, *map(xp.from_dlpack, inputs), xp=xp, **keywords)

    calls = {}
    if cupy := installed.get("CuPy"):
        calls["CuPy"] = bound(function, cupy, importlib.import_module("cupyx.scipy.special").erf)
    if torch := installed.get("PyTorch"):
        calls["torch.compile"] = bound(torch.compile(function, dynamic=False), torch, torch.erf)
    return calls


def _workload(
    name: str,
    function: Callable[..., Any],
    dtype: DType,
    shapes: Sequence[Shape],
    small_shapes: Sequence[Shape],
    *,
    checked: int,
    sliced: int = 1,
    own: Callable[..., Any] | None = None,
) -> Workload:
    """The first `checked` rows of the first `sliced` inputs are checked. `own` is our kernel for it."""

    def prepare(small: bool, installed: Mapping[str, Any]) -> Trial:
        generator, fused = rk.random.default_rng(0), rk.fuse(function)
        draw = (
            functools.partial(generator.uniform, 0.5, 2)
            if function in _POSITIVE
            else generator.standard_normal
        )
        inputs = [draw(shape, dtype=dtype) for shape in (small_shapes if small else shapes)]

        def error() -> float:
            hosts = [rk.asnumpy(x[:checked] if k < sliced else x).astype(float) for k, x in enumerate(inputs)]
            pairs = zip(
                *map(_as_tuple, (fused(*inputs), _REFERENCES.get(function, function)(*hosts))), strict=True
            )
            return float(
                np.max([relative_error(rk.asnumpy(ours[: len(wide)]), wide) for ours, wide in pairs])
            )

        peers = {"hand-written": lambda: own(*inputs)} if own else _peers(function, inputs, installed)
        return Trial(lambda: fused(*inputs), error, peers, fused.explain(*inputs).nbytes)

    # A near tie may go to another centroid in float64.
    tolerance = 1e-3 if function is nearest_centroid else tolerance_for(dtype)
    return Workload(f"numpy-{name}", prepare, tolerance, "hand-written" if own else "CuPy")


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _first_forces(places: np.ndarray, masses: np.ndarray) -> np.ndarray:
    apart = places - places[:256, None]
    return np.einsum("ijk,ij->ik", apart, masses / ((apart**2).sum(-1) + 0.01) ** 1.5)


_POSITIVE = (black_scholes, forces)
_REFERENCES: dict[Any, Callable[..., Any]] = {
    black_scholes: functools.partial(black_scholes, erf=np.vectorize(math.erf)),
    forces: _first_forces,
}


def _first_call(small: bool, installed: Mapping[str, Any]) -> Trial:
    """Time the first call of a fused softmax.

    Each run has a constant of its own, and so misses the cache. The compilers have started by then.
    """
    x = rk.random.default_rng(0).standard_normal((9, 256), FLOAT32)

    def run() -> rk.Array:
        shift = 0 if small else random.random()
        return rk.fuse(lambda x: softmax(x + shift if shift else x))(x)

    return Trial(run, lambda: relative_error(rk.asnumpy(run()), softmax(rk.asnumpy(x).astype(float))))


def workloads() -> Iterator[Workload]:
    for dtype in (FLOAT32, BFLOAT16):
        for length in (1024, 4096, 32768):
            shapes = [(2**30 // dtype.itemsize // length, length), (length,), (length,)]
            small, name = [(9, 256), (256,), (256,)], f"{length}-{SHORT_NAMES[dtype]}"
            yield _workload(
                f"softmax-{name}", softmax, dtype, shapes[:1], small[:1], checked=64, own=rk.nn.softmax
            )
            yield _workload(
                f"layer-norm-{name}", layer_norm, dtype, shapes, small, checked=64, own=rk.nn.layer_norm
            )
    yield _workload(
        "black-scholes", black_scholes, FLOAT32, [(2**26,)] * 3, [(999,)] * 3, checked=2**14, sliced=3
    )
    yield _workload("jacobi", jacobi, FLOAT32, [(16384, 16384)], [(34, 34)], checked=130)
    shapes, small = [(2**19, 16), (64, 16)], [(200, 16), (9, 16)]
    yield _workload("nearest-centroid", nearest_centroid, FLOAT32, shapes, small, checked=2**13)
    yield _workload("forces", forces, FLOAT32, [(2**13, 3), (2**13,)], [(30, 3), (30,)], checked=0, sliced=0)
    shapes, small = [(2**15, 4096), (2**15, 4096), (4096,)], [(9, 256), (9, 256), (256,)]
    yield _workload("residual-norm", residual_norm, FLOAT32, shapes, small, checked=64, sliced=2)
    shapes, small = [(16384, 1024), (1024, 4096), (4096,)], [(64, 64), (64, 64), (64,)]
    yield _workload("bias-gelu", bias_gelu, FLOAT16, shapes, small, checked=256)
    yield _workload("two-results", two_results, FLOAT16, shapes, small, checked=256, own=_two_launches)
    yield Workload("numpy-first-call", _first_call, tolerance_for(FLOAT32), "", "host")
