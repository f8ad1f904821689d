"""The matrix products, each against cuBLAS. Names give M x N x K, and end in "t" where b is transposed."""

import functools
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
    array_workload,
    relative_error,
    tolerance_for,
)
from rawkern._core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, DType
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
    for dtype in (FLOAT32, FLOAT64):
        yield from (Product(dtype, (size,) * 3) for size in (500, 768, 832, 1001, 1500, 2048, 3000, 4096))
        yield Product(dtype, (8192, 32, 32, 32), (3, 32, 32, 32))
    yield Product(BFLOAT16, (16384, 4096, 1024), fused=True)
    yield Product(BFLOAT16, (1, 14336, 4096), (1, 136, 264))
    yield Product(BFLOAT16, (16, 14336, 4096))
    for depth, reduced in itertools.product((2**12, 2**15, 2**18, 2**20), (False, True)):
        yield Product(BFLOAT16, (128, 128, depth), reduced=reduced)
    yield Product(BFLOAT16, (512, 256, 256, 256), (2, 40, 56, 136))
    yield Product(BFLOAT16, (4095, 4097, 4099), (72, 56, 139))
    yield Product(BFLOAT16, cubes[2], mma=True)


def _trial(
    operands: list[Any], installed: Mapping[str, Any], ours: Callable[..., Any], **peers: Callable[..., Any]
) -> Trial:
    """Of a product of two matrices. A peer takes its module, and its own arrays."""
    (a, b), result = operands, ours(*operands)
    rows, columns = map(_spaced, result.shape)

    def error() -> float:
        wide = np.result_type(a.dtype, FLOAT64)
        expected = rk.asnumpy(a[rows]).astype(wide) @ rk.asnumpy(b[:, columns]).astype(wide)
        found = rk.asnumpy(ours(a, b)[rows, columns])
        return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))

    calls: dict[str, Call] = {
        name: functools.partial(function, installed[name], *map(installed[name].from_dlpack, operands))
        for name, function in peers.items()
        if name in installed
    }
    flops = (8 if a.dtype.kind == "c" else 2) * a.size * b.shape[1]
    return Trial(lambda: ours(a, b), error, calls, a.nbytes + b.nbytes + result.nbytes, flops)


def _by_operator(_: Any, a: Any, b: Any) -> Any:
    return a @ b


def _of_bytes(size: int, transposed: bool) -> Workload:
    def prepare(small: bool, installed: Mapping[str, Any]) -> Trial:
        a, b = rk.random.default_rng(0).integers(-128, 128, (2, *[80 if small else size] * 2)).astype(INT8)
        ours = functools.partial(rk.matmul, dtype=INT32)
        return _trial(
            [a, b.T if transposed else b], installed, ours, PyTorch=lambda it, *two: it._int_mm(*two)
        )

    return Workload(f"matmul-{size}{'t' * transposed}-int8", prepare, tolerance_for(FLOAT64), "PyTorch")


def _of_byte_weights(rows: int, transposed: bool) -> Workload:
    """bfloat16 rows against int8 weights, beside the same weights in bfloat16. L2 never holds either."""

    def prepare(small: bool, installed: Mapping[str, Any]) -> Trial:
        columns, depth = (256, 144) if small else (14336, 4096)
        generator, shape = rk.random.default_rng(0), (columns, depth) if transposed else (depth, columns)
        x, drawn = (
            generator.standard_normal((rows, depth), BFLOAT16),
            generator.integers(-128, 128, (3, *shape), INT8),
        )
        weights = drawn.mT if transposed else drawn
        trial, turns = _trial([x, weights[0]], installed, rk.matmul), itertools.cycle(list(weights))
        calls: dict[str, Call] = {}
        if cublas := installed.get("cuBLAS"):
            theirs = cublas.from_dlpack(x)
            wide = itertools.cycle([cublas.from_dlpack(it.astype(BFLOAT16)) for it in weights])
            calls["cuBLAS"] = lambda: cublas.matmul(theirs, next(wide))
        return replace(trial, run=lambda: x @ next(turns), peers=calls)

    name = f"matmul-{rows}x14336x4096{'t' * transposed}-int8-weights"
    return Workload(name, prepare, tolerance_for(BFLOAT16), "cuBLAS", "queued")


def _of_complex(name: str, part: DType, columns: int) -> Workload:
    def prepare(small: bool, installed: Mapping[str, Any]) -> Trial:
        size, draw = 48 if small else 4096, rk.random.default_rng(0).standard_normal
        operands = [draw(it, part) + 1j * draw(it, part) for it in ((size, size), (size, min(columns, size)))]
        return _trial(operands, installed, rk.matmul, CuPy=_by_operator, PyTorch=_by_operator)

    return Workload(name, prepare, tolerance_for(part), "CuPy")


def _symmetric(size: int) -> Workload:
    """Its operations are counted as for the whole product."""

    def prepare(small: bool, installed: Mapping[str, Any]) -> Trial:
        a = rk.random.default_rng(0).standard_normal((72 if small else size,) * 2)
        return _trial([a.T, a], installed, rk.matmul, CuPy=_by_operator, PyTorch=_by_operator)

    return Workload(f"matmul-symmetric-{size}-f64", prepare, tolerance_for(FLOAT64), "CuPy")


def _row_dots(name: str, subscripts: str, shapes: list[Shape]) -> Workload:
    return array_workload(
        name,
        FLOAT32,
        shapes,
        [(100, *shape[1:]) for shape in shapes],
        functools.partial(rk.einsum, subscripts),
        functools.partial(np.einsum, subscripts),
        dict.fromkeys(("CuPy", "PyTorch"), lambda module, *operands: module.einsum(subscripts, *operands)),
        slices=[0] * (len(shapes) + 1),
    )


def workloads() -> Iterator[Workload]:
    yield from (product.workload() for product in _products())
    yield from (_of_bytes(8192, transposed) for transposed in (False, True))
    yield from itertools.starmap(_of_byte_weights, itertools.product((8, 32, 64), (False, True)))
    yield _of_complex("matmul-complex-4096-f32", FLOAT32, 4096)
    yield _of_complex("matmul-complex-4096-f64", FLOAT64, 4096)
    yield _of_complex("matmul-complex-4096x1x4096-f64", FLOAT64, 1)
    yield _symmetric(4096)
    yield _row_dots("matmul-einsum-rows-f32", "ij,ij->i", [(2**22, 16)] * 2)
    yield _row_dots("matmul-einsum-forms-f32", "bi,bij,bj->b", [(2**22, 4), (2**22, 4, 4), (2**22, 4)])
