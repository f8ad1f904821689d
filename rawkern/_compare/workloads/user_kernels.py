"""Users' own kernels: `rk.jit` against Triton on inputs of 1 GiB, and the host time of `rk.kernel`."""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import rawkern as rk
from rawkern._compare.harness import timer
from rawkern._compare.harness.workload import Trial, Workload, relative_error, tolerance_for
from rawkern._compare.workloads import jit_examples
from rawkern._compare.workloads.fused import softmax
from rawkern._compare.workloads.norm import layer_norm
from rawkern._core.dtypes import BFLOAT16, FLOAT32, DType
from rawkern._core.spec import Shape

LAUNCHES = 1000
_TRITON_WARPS = (4, 8, 16)


def _add(examples: Any, x: Any, y: Any, out: Any, **options: int) -> None:
    examples.add[(rk.cdiv(len(x), 1024),)](x, y, out, len(x), BLOCK=1024, **options)


def _softmax(examples: Any, x: Any, out: Any, **options: int) -> None:
    rows, n = x.shape
    examples.softmax[(rows,)](x, out, n, BLOCK=rk.next_power_of_2(n), **options)


def _layer_norm(examples: Any, x: Any, weight: Any, bias: Any, out: Any, **options: int) -> None:
    rows, n = x.shape
    examples.layer_norm[(rows,)](x, weight, bias, out, n, 1e-5, BLOCK=rk.next_power_of_2(n // 2), **options)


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
            tried = {
                str(it): functools.partial(launch, triton.examples, *theirs, num_warps=it)
                for it in _TRITON_WARPS
            }
            times = timer.race(tried, "device")
            calls["Triton"] = tried[min(times, key=times.__getitem__)]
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
    shapes = [(2**16, 8192), (8192,), (8192,)]
    yield _block_workload(
        "jit-layer-norm", BFLOAT16, shapes, [(3, 8192), *shapes[1:]], _layer_norm, layer_norm
    )
    yield Workload("kernel-1000-launches", _launches, tolerance_for(FLOAT32), "Numba's launch", "host")
