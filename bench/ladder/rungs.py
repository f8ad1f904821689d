"""Each ladder's data, and how its rungs are launched and checked."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

import rawkern as rk
from bench.ladder import matmul, transpose
from rawkern._compare.harness.workload import Call, Trial, relative_error, tolerance_for
from rawkern._compare.workloads.user_kernels import attention_data, attention_trial, matmul_trial
from rawkern._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from rawkern._runtime.devices import get_device

_TF32_ARCH = 80
_CHECKED_STRIDE = 61  # between the rows of a large result that are checked: it meets every place in a tile


class Rung(NamedTuple):
    name: str
    trial: Trial
    tolerance: float


def _twins(
    module: ModuleType, name: str, geometry: Any, arrays: tuple[Any, ...], sizes: tuple[int, ...]
) -> Call:
    """Launches the current back end's kernel. Numba's arrays know their sizes, and C's pointers do not."""
    source = Path(__file__).with_name(f"{module.__name__.rpartition('.')[2]}.cu").read_text("utf-8")
    in_c, in_numba = rk.kernel(source, name)[geometry], rk.kernel(getattr(module, name))[geometry]
    return lambda: in_c(*arrays, *sizes) if rk.get_options()["backend"] == "cuda" else in_numba(*arrays)


def _checker(out: rk.Array, rows: slice, reference: np.ndarray) -> Callable[[Call], Callable[[], float]]:
    def error_of(run: Call) -> Callable[[], float]:
        def error() -> float:
            with rk.options(backend="cuda"):  # which compiles these copies sooner
                out[...] = np.nan
            run()
            with rk.options(backend="cuda"):
                return relative_error(rk.asnumpy(out[rows]), reference)

        return error

    return error_of


def _checked_rows(small: bool) -> slice:
    return slice(None, None, -1 if small else -_CHECKED_STRIDE)


def transpose_rungs(small: bool) -> tuple[str, list[Rung]]:
    m, n = (64, 96) if small else (8192, 8192)
    host, rows = np.random.default_rng(0).random((m, n), np.float32), _checked_rows(small)
    x, out = rk.asarray(host), rk.empty((n, m), FLOAT32)
    error_of = _checker(out, rows, host.T[rows].astype(FLOAT64))
    geometry = (n // transpose.TILE, m // transpose.TILE), (transpose.TILE, transpose.ROWS)
    runs = {
        name: _twins(transpose, name, geometry, (x, out), (m, n))
        for name in ("naive", "coalesced", "shared_tiles")
    }
    runs["rawkern"] = lambda: rk.copyto(out, x.T)
    rungs = [Rung(name, Trial(run, error_of(run), nbytes=2 * x.nbytes), 0) for name, run in runs.items()]
    return f"transpose of {m} × {n}, float32", rungs


def matmul_rungs(small: bool) -> tuple[str, list[Rung]]:
    m, n, k = (128, 256, 64) if small else (2048, 2048, 2048)
    generator, rows = np.random.default_rng(0), _checked_rows(small)
    first, second = (generator.standard_normal(shape, np.float32) for shape in ((m, k), (k, n)))
    a, b, c = rk.asarray(first), rk.asarray(second), rk.empty((m, n), FLOAT32)
    error_of = _checker(c, rows, first[rows].astype(FLOAT64) @ second.astype(FLOAT64))
    narrow = (n // matmul.TILE, m // matmul.TILE), (matmul.TILE, matmul.TILE)
    wide = (n // matmul.WIDE, m // matmul.WIDE), matmul.THREADS
    geometries: dict[str, Any] = {
        "naive": narrow,
        "coalesced": narrow,
        "shared_tiles": narrow,
        "register_tiles": wide,
    }
    if get_device().info.arch >= _TF32_ARCH:
        geometries["tensor_cores"] = wide
    runs = {name: _twins(matmul, name, it, (a, b, c), (n, k)) for name, it in geometries.items()}

    def own() -> None:
        with rk.options(precision="tf32"):
            rk.matmul(a, b, out=c)

    rungs = []
    for name, run in (runs | {"rawkern": own}).items():
        trial = Trial(run, error_of(run), nbytes=a.nbytes + b.nbytes + c.nbytes, flops=2 * m * n * k)
        # tf32 keeps as many bits as float16.
        rungs.append(
            Rung(name, trial, tolerance_for(FLOAT16 if name in ("tensor_cores", "rawkern") else FLOAT32))
        )
    rungs.append(Rung("bfloat16_tiles", matmul_trial(m, n, k, {}), tolerance_for(BFLOAT16)))
    return (
        f"matmul of {m} × {n} × {k}: float32, tf32 from the tensor cores on, and last bfloat16 with a ReLU",
        rungs,
    )


def attention_rungs(small: bool) -> tuple[str, list[Rung]]:
    heads, n, size = (1, 200, 128) if small else (16, 4096, 128)
    hidden = rk.asarray(np.where(np.tri(n), 0, -np.inf).astype(BFLOAT16))
    q, k, v, rows, reference = attention_data(heads, n, size)
    tiles = attention_trial(heads, n, size, {})

    def rung(name: str, run: Call) -> Rung:
        trial = dataclasses.replace(
            tiles, run=run, error=lambda: relative_error(rk.asnumpy(run()[-1, rows]), reference())
        )
        return Rung(name, trial, tolerance_for(BFLOAT16))

    rungs = [
        rung("arrays", lambda: rk.nn.softmax(q @ k.mT * size**-0.5 + hidden) @ v),
        Rung("tiles", tiles, tolerance_for(BFLOAT16)),
        rung("rawkern", lambda: rk.nn.attention(q[None], k[None], v[None], causal=True)[0]),
    ]
    return f"causal attention of {heads} heads of {n} × {size}, bfloat16", rungs


LADDERS = {"transpose": transpose_rungs, "matmul": matmul_rungs, "attention": attention_rungs}
