"""Users' own kernels: `rk.jit` against Triton, and the host time of `rk.kernel`."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import rawkern as rk
from rawkern._compare.harness import timer
from rawkern._compare.harness.workload import Call, Trial, Workload, relative_error, tolerance_for
from rawkern._compare.references import attention
from rawkern._compare.workloads import jit_examples
from rawkern._compare.workloads.fused import softmax
from rawkern._compare.workloads.norm import layer_norm
from rawkern._core.dtypes import BFLOAT16, FLOAT32, DType
from rawkern._core.spec import Shape

LAUNCHES = 1000
_TRITON_WARPS = (4, 8, 16)
_CHECKED_ROWS = 64
# The tile programs' constants, and warps for Triton. rawkern gets the first tiles, and Triton the fastest.
_MATMUL_TILES = [
    ({"BM": rows, "BN": columns, "BK": 64}, warps)
    for rows, columns, warps in ((128, 256, 8), (256, 128, 8), (128, 128, 4))
]
_ATTENTION_TILES = [
    ({"BM": rows, "BN": columns}, warps)
    for rows, columns, warps in ((128, 128, 8), (128, 64, 8), (64, 128, 4), (64, 64, 4))
]
_TRITON_STAGES = (2, 3, 4)


def _add(examples: Any, x: Any, y: Any, out: Any, **options: int) -> None:
    examples.add[(rk.cdiv(len(x), 1024),)](x, y, out, len(x), BLOCK=1024, **options)


def _softmax(examples: Any, x: Any, out: Any, **options: int) -> None:
    rows, n = x.shape
    examples.softmax[(rows,)](x, out, n, BLOCK=rk.next_power_of_2(n), **options)


def _layer_norm(examples: Any, x: Any, weight: Any, bias: Any, out: Any, **options: int) -> None:
    rows, n = x.shape
    examples.layer_norm[(rows,)](x, weight, bias, out, n, 1e-5, BLOCK=rk.next_power_of_2(n // 2), **options)


def _matmul(examples: Any, a: Any, b: Any, out: Any, **options: int) -> None:
    (m, k), n = a.shape, b.shape[1]
    examples.matmul_relu[(rk.cdiv(m, options["BM"]) * rk.cdiv(n, options["BN"]),)](
        a, b, out, m, n, k, **options
    )


def _attention(examples: Any, q: Any, k: Any, v: Any, out: Any, **options: int) -> None:
    heads, n, size = q.shape
    examples.causal_attention[(rk.cdiv(n, options["BM"]), heads)](
        q, k, v, out, n, size**-0.5, D=size, **options
    )


def _fastest(
    launch: Callable[..., None], triton: Any, arrays: Sequence[Any], choices: Iterable[dict[str, int]]
) -> Call:
    tried = {}
    for options in choices:
        call = functools.partial(launch, triton.examples, *arrays, **options)
        with contextlib.suppress(triton.too_large):
            call()
            tried[str(options)] = call
    times = timer.race(tried, "device")
    return tried[min(times, key=times.__getitem__)]


def _tile_trial(
    launch: Callable[..., None],
    tiles: Sequence[tuple[dict[str, int], int]],
    arrays: Sequence[rk.Array],
    checked: Any,
    reference: Callable[[], np.ndarray],
    flops: int,
    peers: Mapping[str, Any],
) -> Trial:
    """The last array is the result, and `reference` gives its part `checked`."""
    out, run = arrays[-1], functools.partial(launch, jit_examples, *arrays, **tiles[0][0])

    def error(call: Call = run) -> float:
        out[...] = np.nan
        call()
        return relative_error(rk.asnumpy(out[checked]), reference())

    calls = {}
    if triton := peers.get("Triton"):
        choices = (
            tile | {"num_warps": warps, "num_stages": it} for tile, warps in tiles for it in _TRITON_STAGES
        )
        calls["Triton"] = _fastest(launch, triton, [triton.from_dlpack(x) for x in arrays], choices)
    errors = {name: functools.partial(error, call) for name, call in calls.items()}
    return Trial(run, error, calls, sum(x.nbytes for x in arrays), flops, errors)


def matmul_trial(m: int, n: int, k: int, peers: Mapping[str, Any]) -> Trial:
    generator, rows = rk.random.default_rng(0), np.s_[:: -(m // _CHECKED_ROWS | 1)]
    a, b = (generator.standard_normal(shape, BFLOAT16) for shape in ((m, k), (k, n)))

    @functools.cache
    def reference() -> np.ndarray:
        return np.maximum(rk.asnumpy(a[rows]).astype(float) @ rk.asnumpy(b).astype(float), 0)

    trial = _tile_trial(
        _matmul, _MATMUL_TILES, (a, b, rk.empty((m, n), BFLOAT16)), rows, reference, 2 * m * n * k, peers
    )
    if cublas := peers.get("cuBLAS"):  # which leaves out the ReLU
        call = functools.partial(cublas.matmul, cublas.from_dlpack(a), cublas.from_dlpack(b))
        return dataclasses.replace(trial, peers={"cuBLAS": call, **trial.peers})
    return trial


def attention_data(heads: int, n: int, size: int) -> tuple[Any, ...]:
    """q, k and v; the rows of the last head that are checked; and a function for their float64 result."""
    generator, rows = rk.random.default_rng(0), np.s_[:: -(n // _CHECKED_ROWS | 1)]
    q, k, v = (generator.standard_normal((heads, n, size), BFLOAT16) for _ in range(3))

    @functools.cache
    def reference() -> np.ndarray:
        queries, keys, values = (rk.asnumpy(x[-1]).astype(float) for x in (q, k, v))
        return attention.head(queries[rows], keys, values, None, np.arange(n)[rows], 0, 0, causal=True)[0]

    return q, k, v, rows, reference


def attention_trial(heads: int, n: int, size: int, peers: Mapping[str, Any]) -> Trial:
    q, k, v, rows, reference = attention_data(heads, n, size)
    arrays = q, k, v, rk.empty_like(q)
    return _tile_trial(_attention, _ATTENTION_TILES, arrays, (-1, rows), reference, 2 * q.size * n, peers)


def _tile_workload(
    name: str, trial: Callable[..., Trial], sizes: Shape, small_sizes: Shape, ceiling: str
) -> Workload:
    return Workload(
        name,
        lambda small, peers: trial(*(small_sizes if small else sizes), peers),
        tolerance_for(BFLOAT16),
        ceiling,
    )


def _block_workload(
    name: str,
    dtype: DType,
    shapes: Sequence[Shape],
    small_shapes: Sequence[Shape],
    launch: Callable[..., None],
    reference: Callable[..., np.ndarray],
) -> Workload:
    """Triton gets the fastest of a few thread counts, and rawkern its own choice."""

    def prepare(small: bool, peers: Mapping[str, Any]) -> Trial:
        generator = rk.random.default_rng(0)
        inputs = [generator.standard_normal(shape, dtype) for shape in (small_shapes if small else shapes)]
        out, checked = rk.empty_like(inputs[0]), np.s_[:: -1 if small else -127]
        run = functools.partial(launch, jit_examples, *inputs, out)

        def error() -> float:
            out[...] = np.nan
            run()
            wide = [rk.asnumpy(x[checked] if x.shape == out.shape else x).astype(float) for x in inputs]
            return relative_error(rk.asnumpy(out[checked]), reference(*wide))

        calls = {}
        if triton := peers.get("Triton"):
            theirs = [triton.from_dlpack(x) for x in (*inputs, out)]
            calls["Triton"] = _fastest(launch, triton, theirs, [{"num_warps": it} for it in _TRITON_WARPS])
        return Trial(run, error, calls, sum(x.nbytes for x in (*inputs, out)))

    return Workload(name, prepare, tolerance_for(dtype))


def _launches(small: bool, peers: Mapping[str, Any]) -> Trial:
    """Time the launches of a user's kernel, on CuPy arrays where there is a GPU."""
    from rawkern._compare.workloads import kernel_examples as examples

    generator, geometry = rk.random.default_rng(0), ((1, 4), (32, 8))
    a, b = (generator.random(shape, FLOAT32) for shape in ((32, 32), (32,)))
    if "CuPy" in peers:
        a, b = (rk.ascupy(x).copy() for x in (a, b))

    def run(count: int = 2 if small else LAUNCHES) -> None:
        is_c = rk.get_options()["backend"] == "cuda"
        kernel, arguments = (examples.in_c, (a, b, *a.shape)) if is_c else (examples.in_numba, (a, b))
        for _ in range(count):
            kernel[geometry](*arguments)

    def error() -> float:
        reference = rk.asnumpy(a).astype(float) + rk.asnumpy(b)
        run(1)
        return relative_error(rk.asnumpy(a), reference)

    def own() -> None:
        with warnings.catch_warnings(action="ignore"):  # of so small a grid
            for _ in range(LAUNCHES):
                examples.add_row[geometry](a, b)

    return Trial(run, error, {"Numba's launch": own} if "CuPy" in peers else {})


def workloads() -> Iterator[Workload]:
    # Neither length is a multiple of the block, and the odd one is none of a vector either.
    for name, short in (("jit-add", 1008), ("jit-add-odd", 1001)):
        yield _block_workload(name, FLOAT32, [(2**28 - short,)] * 2, [(4096 - short,)] * 2, _add, np.add)
    yield _block_workload("jit-softmax", FLOAT32, [(2**16, 4096)], [(3, 4096)], _softmax, softmax)
    # Over a third of each block is masked.
    yield _block_workload("jit-softmax-masked", BFLOAT16, [(2**18, 2560)], [(3, 2560)], _softmax, softmax)
    for name, n in (("jit-layer-norm", 8192), ("jit-layer-norm-masked", 5120)):
        shapes, small_shapes = ([(rows, n), (n,), (n,)] for rows in (2**16, 3))
        yield _block_workload(name, BFLOAT16, shapes, small_shapes, _layer_norm, layer_norm)
    for size in (4096, 8192, 4000, 4160, 4104, 5000):
        yield _tile_workload(f"jit-matmul-{size}-bf16", matmul_trial, (size,) * 3, (136, 272, 336), "cuBLAS")
    yield _tile_workload(
        "jit-attention-128-8k-causal-bf16", attention_trial, (32, 8192, 128), (3, 200, 128), "Triton"
    )
    yield Workload("kernel-1000-launches", _launches, tolerance_for(FLOAT32), "Numba's launch", "host")
