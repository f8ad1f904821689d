"""The matrix products, each against cuBLAS. Names give M x N x K, and end in "t" where b is transposed."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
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
from rawkern._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType
from rawkern._core.plan import View
from rawkern._core.spec import Shape
from rawkern._dispatch import call
from rawkern._ops.op import Op
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.matmul.plan import plan_matmul

_SMALL = (72, 56, 136)
_UNCACHED_BYTES = 2**27  # smaller operands take turns with others like them, so that L2 never holds them
_SHORT_FLOPS = 10**11  # a smaller job may take the device less time than its launch takes the host
_CHECKED = 64  # about so many rows, columns and matrices are checked


def _plan_without_wgmma(plan: PlanBuilder, a: View, b: View) -> View:
    plan.device = replace(plan.device, arch=min(plan.device.arch, 89))
    return plan_matmul(plan, a, b)


_MATMUL_BY_MMA = Op("matmul", _plan_without_wgmma)


def _gelu_tanh(x: np.ndarray) -> np.ndarray:
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def _spaced(extent: int) -> slice:
    """Counted from the last, at an odd step, which meets every place in a tile."""
    return slice(None, None, -(extent // _CHECKED | 1))


@dataclass(frozen=True)
class Product:
    """Shapes are any batch axis, and then M, N and K."""

    dtype: DType
    shape: Shape
    small: Shape = _SMALL
    transposed: bool = False
    precision: str = "ieee"
    reduced: bool = False  # reduced_precision_reduction
    fused: bool = False  # with a bias and gelu_tanh
    mma: bool = False  # planned as for a card without wgmma
    cached: bool = False  # every call takes the same operands, which L2 may then hold

    def workload(self) -> Workload:
        size = "x".join(map(str, self.shape[:1] if len(set(self.shape)) == 1 else self.shape))
        kind = "linear-gelu" if self.fused else "matmul-mma" if self.mma else "matmul"
        tag = SHORT_NAMES[self.dtype] if self.precision == "ieee" else self.precision
        return Workload(
            f"{kind}-{size}{'t' * self.transposed}-{tag}{'-reduced' * self.reduced}",
            self.prepare,
            tolerance_for(FLOAT16 if self.precision == "tf32" else self.dtype),
            "cuBLASLt" if self.fused else "cuBLAS",
            "queued" if 2 * math.prod(self.shape) < _SHORT_FLOPS else "device",
        )

    def ours(self, a: Any, b: Any, *bias: Any) -> Any:
        if self.fused:
            return rk.nn.linear(a, b, *bias, activation="gelu_tanh")
        if self.precision == "ieee" and not self.reduced:
            return call(_MATMUL_BY_MMA, (a, b)) if self.mma else a @ b
        with rk.options(precision=self.precision, reduced_precision_reduction=self.reduced):
            return a @ b

    def peers(self) -> dict[str, Callable[..., Any]]:
        if self.fused:
            return {"cuBLASLt": lambda library, *operands: library.gelu_linear(*operands)}
        if self.precision == "tf32":
            return {"cuBLAS": lambda cublas, a, b: cublas.matmul(a, b, tf32=True)}
        return {"cuBLAS": lambda cublas, a, b: cublas.matmul(a, b), "PyTorch": lambda _, a, b: a @ b}

    def error(self, a: Any, b: Any, *bias: Any) -> float:
        found = self.ours(a, b, *bias)
        *batch, rows, columns = map(_spaced, found.shape)
        x, y = (rk.asnumpy(it).astype(FLOAT64) for it in (a[(*batch, rows)], b[(*batch, ..., columns)]))
        expected = _gelu_tanh(x @ y + rk.asnumpy(bias[0])[columns].astype(FLOAT64)) if bias else x @ y
        return relative_error(rk.asnumpy(found[(*batch, rows, columns)]), expected)

    def prepare(self, small: bool, installed: Mapping[str, Any]) -> Trial:
        *batch, m, n, k = shape = self.small if small else self.shape
        generator = rk.random.default_rng(0)

        def draw() -> list[Any]:
            shapes = [(*batch, m, k), (*batch, n, k) if self.transposed else (*batch, k, n), (n,)]
            a, b, bias = (generator.standard_normal(it, self.dtype) for it in shapes)
            return [a, b.mT if self.transposed else b, *[bias] * self.fused]

        first = draw()
        read = sum(x.nbytes for x in first)
        sets = [first, *(draw() for _ in range(0 if small or self.cached else (_UNCACHED_BYTES - 1) // read))]
        turns = itertools.cycle(range(len(sets)))

        def peer_call(library: Any, function: Callable[..., Any]) -> Call:
            theirs = [[library.from_dlpack(x) for x in each] for each in sets]
            return lambda: function(library, *theirs[next(turns)])

        return Trial(
            lambda: self.ours(*sets[next(turns)]),
            lambda: self.error(*first),
            {name: peer_call(installed[name], it) for name, it in self.peers().items() if name in installed},
            read + math.prod(shape) // k * self.dtype.itemsize,
            2 * math.prod(shape),
        )


def _products() -> Iterator[Product]:
    cubes = [(size,) * 3 for size in (1024, 2048, 4096, 8192)]
    layers = [(8192, n, k) for k, n in ((768, 3072), (3072, 768), (4096, 14336), (14336, 4096))]
    for shape, transposed in itertools.product(cubes + layers, (False, True)):
        yield Product(BFLOAT16, shape, transposed=transposed)
    for shape in cubes[2:]:
        yield Product(FLOAT16, shape)
    yield Product(FLOAT32, (10240,) * 3, precision="tf32")
    yield Product(FLOAT32, (10240,) * 3)
    for precision in ("ieee", "tf32", "tf32x3"):
        yield Product(FLOAT32, cubes[3], precision=precision)
    yield Product(FLOAT64, cubes[3])
    yield Product(BFLOAT16, (16384, 4096, 1024), fused=True)
    yield Product(BFLOAT16, (1, 14336, 4096), (1, 136, 264))
    yield Product(BFLOAT16, (16, 14336, 4096))
    for depth, reduced in itertools.product((2**12, 2**15, 2**18, 2**20), (False, True)):
        yield Product(BFLOAT16, (128, 128, depth), reduced=reduced)
    yield Product(BFLOAT16, (512, 256, 256, 256), (2, 40, 56, 136))
    yield Product(BFLOAT16, (4095, 4097, 4099), (72, 56, 139))
    yield Product(BFLOAT16, cubes[2], mma=True)


def workloads() -> Iterator[Workload]:
    return (product.workload() for product in _products())
