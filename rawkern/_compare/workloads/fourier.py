"""The workloads of Fourier transforms, beside CuPy's, which are cuFFT's.

A name has the lengths that are transformed. `fft-rows-…` are batches of 256 MiB.
"""

import functools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import rawkern as rk
from rawkern._compare.harness.workload import SHORT_NAMES, Trial, Workload, relative_error, tolerance_for
from rawkern._core.dtypes import FLOAT32, FLOAT64, DType
from rawkern._core.spec import Shape
from rawkern._plan.fft.tiling import smooth_lengths

_ROWS = {
    "rows": (*(2**it for it in range(6, 14)), 100, 210, 343, 1000, 1920, 3000, 3125, 5040, 6561, 8000),
    "primes": (17, 37, 127, 257, 509, 1009, 1531, 2053, 3001, 3989),
}
_WHOLES = ((2**20,), (2**22,), (2**24,), (2**26,), (4096, 4096), (1080, 1920), (256,) * 3, (400,) * 3)
_BATCH_BYTES, _CHECKED_ROWS, _CHECKED_RESULTS = 2**28, 16, 2**18


def _draw(shape: Shape, dtype: DType, is_complex: bool = True, seed: int = 0) -> rk.Array:
    parts = rk.random.default_rng(seed).standard_normal((*shape[:-1], shape[-1] << is_complex), dtype)
    return parts.view(np.result_type(dtype, 1j)) if is_complex else parts


def _wide(x: rk.Array) -> np.ndarray:
    return rk.asnumpy(x).astype(np.result_type(x.dtype, FLOAT64))


def _error(found: rk.Array, reference: np.ndarray) -> float:
    hosts = (np.ascontiguousarray(it) for it in (_wide(found), reference))
    return relative_error(*(it.view(FLOAT64) for it in hosts))


def _trial(
    function: Callable[..., Any],
    inputs: Sequence[rk.Array],
    installed: Mapping[str, Any],
    reference: Callable[[], np.ndarray],
    checked: slice,
    ours: Callable[..., Any] | None = None,
) -> Trial:
    """`function` is NumPy source. `reference` gives the `checked` part of its result."""
    run, reference = functools.partial(ours or function, *inputs), functools.cache(reference)
    calls = {"CuPy": functools.partial(function, *map(rk.ascupy, inputs))} if "cuFFT" in installed else {}

    def error_of(call: Callable[[], Any]) -> Callable[[], float]:
        return lambda: _error(rk.asarray(call())[checked], reference())

    nbytes = sum(it.nbytes for it in (*inputs, run()))
    return Trial(run, error_of(run), calls, nbytes, 0, {name: error_of(it) for name, it in calls.items()})


def _filter(x: Any, gains: Any) -> Any:
    return np.fft.ifft(np.fft.fft(x) * gains)


def _rows(length: int, dtype: DType, filtered: bool, small: bool, installed: Mapping[str, Any]) -> Trial:
    rows, length = (9, 48) if small else (_BATCH_BYTES // (2 * dtype.itemsize * length), length)
    x, *gains = _draw((rows, length), dtype), *[_draw((length,), dtype, seed=1)] * filtered
    function: Callable[..., Any] = _filter if filtered else np.fft.fft
    checked = np.s_[:: -rk.cdiv(rows, _CHECKED_ROWS)]
    ours = rk.fuse(function) if filtered else None
    return _trial(
        function,
        [x, *gains],
        installed,
        lambda: function(_wide(x[checked]), *map(_wide, gains)),
        checked,
        ours,
    )


def _some_frequencies(x: rk.Array, step: int) -> np.ndarray:
    """`fftn(x)[step - 1 :: step]`, by one step of Cooley and Tukey's and a transform that much shorter."""
    count, ones = len(x) // step, (1,) * (x.ndim - 1)
    folded = sum(_wide(x[at * count :][:count]) * np.exp(2j * np.pi * at / step) for at in range(step))
    turns = np.arange(count).reshape(-1, *ones) * (step - 1) / len(x)
    return np.fft.fftn(folded * np.exp(-2j * np.pi * turns))


def _whole(shape: Shape, dtype: DType, is_complex: bool, small: bool, installed: Mapping[str, Any]) -> Trial:
    shape = (48,) * min(len(shape), 2) if small else shape
    x, step = (
        _draw(shape, dtype, is_complex),
        math.gcd(shape[0], max(math.prod(shape) // _CHECKED_RESULTS, 2)),
    )
    kept = shape[-1] if is_complex else shape[-1] // 2 + 1

    def reference() -> np.ndarray:
        return _some_frequencies(x, step)[..., : kept if shape[1:] else kept // step]

    function = np.fft.fftn if is_complex else np.fft.rfftn
    return _trial(function, [x], installed, reference, np.s_[step - 1 :: step])


def _advection(spectrum: Any, kx: Any, ky: Any, inverse_squares: Any, gain: Any) -> Any:
    stream, shape = spectrum * inverse_squares, (len(spectrum),) * 2
    u, v = np.fft.irfft2(1j * ky * stream, shape), np.fft.irfft2(-1j * kx * stream, shape)
    dx, dy = np.fft.irfft2(1j * kx * spectrum, shape), np.fft.irfft2(1j * ky * spectrum, shape)
    return -gain * np.fft.rfft2(u * dx + v * dy)


def flow_step(spectrum: Any, kx: Any, ky: Any, inverse_squares: Any, gain: Any, decay: Any) -> Any:
    """The step of examples/flow.py."""
    first = _advection(spectrum, kx, ky, inverse_squares, gain)
    second = _advection(decay * (spectrum + first), kx, ky, inverse_squares, gain)
    return decay * (spectrum + 0.5 * first) + 0.5 * second


def _repeated(step: Callable[..., Any], count: int, *inputs: Any) -> Any:
    for _ in range(count - 1):
        step(*inputs)
    return step(*inputs)


def _flow(dtype: DType, steps: int, small: bool, installed: Mapping[str, Any]) -> Trial:
    """The vorticity is noise, so that the products weigh as much in the result as the state does."""
    size = 8 if small else 2048
    kx, ky = np.fft.rfftfreq(size, 1 / size), np.fft.fftfreq(size, 1 / size)[:, None]
    squares, is_kept = kx**2 + ky**2, np.maximum(kx, abs(ky)) < size / 3
    fields = kx, ky, (squares > 0) / np.maximum(squares, 1), 0.25 * is_kept, np.exp(-squares / size**2)
    spectrum = rk.fft.rfft2(_draw((size, size), dtype, False)) * rk.asarray(is_kept)
    inputs = [spectrum, *(rk.asarray(it, dtype) for it in fields)]
    theirs, ours = (functools.partial(_repeated, it, steps) for it in (flow_step, rk.fuse(flow_step)))
    return _trial(theirs, inputs, installed, lambda: flow_step(*map(_wide, inputs)), np.s_[:], ours)


def _first_call(small: bool, installed: Mapping[str, Any]) -> Trial:
    """Time the first call at a length. Each run has another, and a gain that misses the disk cache."""
    x, lengths = _draw((9, 8192), FLOAT32), smooth_lengths(1000, 8192)
    random.Random(0).shuffle(lengths)

    def run(length: int = 0) -> rk.Array:
        gain = 1.0 if length else random.random()
        return rk.fuse(lambda x: rk.fft.fft(x) * gain)(x[:, : length or lengths.pop()])

    return Trial(functools.partial(run, 48 * small), lambda: _error(run(48), np.fft.fft(_wide(x[:, :48]))))


def workloads() -> Iterator[Workload]:
    for dtype in (FLOAT32, FLOAT64):

        def workload(
            name: str, prepare: Any, *settings: Any, dtype: DType = dtype, clock: str = "device"
        ) -> Workload:
            full_name = f"fft-{name}-{SHORT_NAMES[dtype]}"
            return Workload(
                full_name, functools.partial(prepare, *settings), tolerance_for(dtype), "CuPy", clock
            )

        for kind, lengths in _ROWS.items():
            yield from (workload(f"{kind}-{length}", _rows, length, dtype, False) for length in lengths)
        for kind in ("complex", "real"):
            for shape in _WHOLES:
                name = f"{kind}-{'x'.join(map(str, shape))}"
                yield workload(name, _whole, shape, dtype, kind == "complex", clock="queued")
        yield workload("filter-4096", _rows, 4096, dtype, True)
        for steps in (1, 10):
            yield workload(f"flow-2048-x{steps}", _flow, dtype, steps, clock="host")
    yield Workload("fft-first-call", _first_call, tolerance_for(FLOAT32), "", "host")
