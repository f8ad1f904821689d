"""The memory-bound workloads. A full-size input is 1 GiB."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import rawkern as rk
from rawkern._compare.harness.workload import SHORT_NAMES, Workload, array_workload
from rawkern._compare.workloads.fused import softmax
from rawkern._core.dtypes import BFLOAT16, FLOAT32, DType
from rawkern._core.spec import Shape


def _both(function: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return {"CuPy": function, "PyTorch": function}


def _add_in_place(a: Any, b: Any) -> Any:
    a += b
    return a


@rk.fuse
def _root(x: Any) -> Any:
    return np.sqrt(x + 1)


def addition(name: str, dtype: DType, full: Shape, small: Shape) -> Workload:
    return array_workload(
        name,
        dtype,
        [full] * 2,
        [small] * 2,
        lambda a, b: a + b,
        np.add,
        _both(lambda _, a, b: a + b),
        slices=(0, 0, 0),
        flops_each=1,
    )


def _elementwise(dtype: DType) -> Iterator[Workload]:
    full, small, tag = (2**16 // dtype.itemsize, 2**14), (96, 520), SHORT_NAMES[dtype]
    yield addition(f"add-{tag}", dtype, full, small)
    yield array_workload(
        f"add-column-{tag}",
        dtype,
        [full, (full[0], 1)],
        [small, (small[0], 1)],
        _add_in_place,
        np.add,
        _both(lambda _, a, b: _add_in_place(a, b)),
        slices=(0, 0, 0),
        flops_each=1,
    )
    yield array_workload(
        f"fused-sqrt-{tag}",
        dtype,
        [full],
        [small],
        _root,
        lambda x: np.sqrt(x + 1),
        _both(lambda module, x: module.sqrt(x + 1)),
        slices=(0, 0),
        flops_each=2,
        positive=True,
    )
    yield array_workload(
        f"transpose-{tag}",
        dtype,
        [full],
        [small],
        lambda x: rk.ascontiguousarray(x.T),
        np.transpose,
        {"CuPy": lambda cupy, x: cupy.ascontiguousarray(x.T), "PyTorch": lambda _, x: x.T.contiguous()},
        slices=(0, 1),
    )


def reduction(name: str, function: str, full: Shape, small: Shape, axis: int) -> Workload:
    def reduce(x: Any) -> Any:
        return getattr(x, function)(axis)

    kept = 1 if axis == 0 else 0
    return array_workload(
        name,
        FLOAT32,
        [full],
        [small],
        reduce,
        reduce,
        _both(lambda _, x: reduce(x)),
        slices=(kept, 0),
        flops_each=int(function == "sum"),
    )


def _softmax(length: int, dtype: DType) -> Workload:
    full, small = (2**30 // dtype.itemsize // length, length), (max(2**15 // length, 2), length)
    peers = {"CuPy": lambda cupy, x: softmax(x, xp=cupy), "PyTorch": lambda torch, x: torch.softmax(x, -1)}
    name = f"softmax-{length}-{SHORT_NAMES[dtype]}"
    return array_workload(name, dtype, [full], [small], rk.nn.softmax, softmax, peers, slices=(0, 0))


def workloads() -> Iterator[Workload]:
    for dtype in (FLOAT32, BFLOAT16):
        yield from _elementwise(dtype)
    for function in ("sum", "var", "argmax"):
        for axis in (0, 1):
            yield reduction(f"{function}-axis{axis}", function, (2**14, 2**14), (200, 520), axis)
    for axis in (0, 1):
        yield reduction(f"sum-narrow-axis{axis}", "sum", (2**26, 4), (2**14, 4), axis)
    yield reduction("sum-middle", "sum", (256, 1024, 1024), (6, 100, 128), 1)
    for length in (128, 1000, 4096, 32768, 50257, 131072):
        yield _softmax(length, FLOAT32)
    for length in (128, 4096, 131072):
        yield _softmax(length, BFLOAT16)
