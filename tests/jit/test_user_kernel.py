"""rk.kernel: users' CUDA C and Numba."""

import gc
import types
import weakref

import numpy as np
import pytest
from numba import cuda
from support import assert_close, busy, refused, sample

import rawkern as rk
from rawkern._backends.fingerprint import Fingerprint
from rawkern._compare.workloads import kernel_examples
from rawkern._core.plan import Access

GEOMETRY = ((2, 3), (32, 8))


@pytest.fixture(params=["cuda", "numba"])
def add_row(request):
    if request.param == "cuda":
        return lambda a, b: kernel_examples.in_c[GEOMETRY](a, b, *a.shape)
    return kernel_examples.in_numba[GEOMETRY]


def operands():
    a, b = sample((20, 50)), sample(50, seed=1)
    return rk.asarray(a), rk.asarray(b), a.astype(float), b.astype(float)


def test_the_broadcast_sum_is_profiled_under_its_own_language(add_row, backend, request):
    a, b, wide_a, wide_b = operands()
    with rk.profile() as profile:
        add_row(a, b)
    (launch,) = profile.launches
    language = request.node.callspec.params["add_row"]
    assert (launch.name, launch.backend, launch.grid, launch.threads) == ("add_row", language, (2, 3, 1), 256)
    assert_close(a, wide_a + wide_b)


def test_streams_are_ordered_and_graphs_replay(add_row):
    a, b, wide_a, wide_b = operands()
    first, second = rk.Stream(), rk.Stream()
    graph = rk.capture(add_row, a, b)
    for turn in range(8):
        with (first, second)[turn % 2]:
            busy()
            add_row(a, b) if turn % 3 else graph()
    with first:
        assert_close(a, wide_a + 8 * wide_b, ulps=8, scale=4)


def test_numba_takes_any_view():
    a, b, wide_a, wide_b = operands()
    kernel_examples.in_numba[GEOMETRY](a[::-2, 1:], rk.broadcast_to(b[0], (49,)))
    wide_a[::-2, 1:] += wide_b[0]
    assert_close(a, wide_a)
    with refused(rk.CompileError, r"(?s)readonly.*a\[i, j\] \+= b\[j\]"):
        kernel_examples.in_numba[GEOMETRY](rk.broadcast_to(b, (2, 50)), b)


EVERY_TYPE = """
#include <cuda_fp16.h>
enum Mode { OFF, ON };
namespace mine {
template <class T> __global__ void all(T* __restrict__ out, const __half* half, const float4* four,
        void* none, unsigned char small, long long big, size_t size, float real, bool flag, Mode mode) {
    extern __shared__ T values[];
    const T given[] = {T(*half), four->w, T(!none), T(small), T(big), T(size), real, T(flag), T(mode)};
    const int t = threadIdx.x + 3 * threadIdx.z;
    values[t] = given[t];
    __syncthreads();
    out[t] = values[8 - t];
}
}"""
every_type = rk.kernel(EVERY_TYPE, "mine::all<double>")


def typed_arguments(**changes):
    arrays = {"out": rk.zeros(9), "half": rk.ones(1, rk.float16), "four": rk.arange(4, dtype=rk.float32)}
    numbers = {"small": 255, "big": -(2**40), "size": 2**63, "real": 7, "flag": True, "mode": np.int8(1)}
    return list((arrays | {"none": None} | numbers | changes).values())


def test_c_parameters_of_every_type():
    out, *others = typed_arguments()
    with rk.profile() as profile:
        every_type[1, (3, 1, 3), 72](out, *others)
    assert out.tolist()[::-1] == [1, 3, 1, 255, -(2**40), 2**63, 7, 1, 1]
    accesses = [it for (it,) in profile.launches[0]._launch.arguments if isinstance(it, Access)]
    assert [it.writes for it in accesses] == [True, False, False]


@pytest.mark.parametrize(
    ("changes", "error", "match"),
    [
        (lambda: {"extra": 1}, TypeError, "takes 10 arguments, not 11"),
        (
            lambda: {"out": rk.zeros(9, rk.float32)},
            TypeError,
            "argument 1 .* array of float64, not .* float32",
        ),
        (lambda: {"out": rk.zeros(18)[::2]}, ValueError, "bare pointer.*ascontiguousarray"),
        (lambda: {"out": rk.zeros((3, 3)).T}, ValueError, "bare pointer"),
        (lambda: {"out": rk.broadcast_to(rk.zeros(9), (1, 9))}, ValueError, "read-only"),
        (lambda: {"out": np.zeros(9)}, TypeError, "rk.asarray"),
        (lambda: {"out": [0.0] * 9}, TypeError, "not a list"),
        (lambda: {"out": 0}, TypeError, "must be an array of float64, not int"),
        (lambda: {"four": rk.zeros(5, rk.float32)[1:]}, ValueError, "aligned to 16 bytes"),
        (lambda: {"small": 256}, OverflowError, "argument 5 .* uint8, which cannot hold 256"),
        (lambda: {"size": -1}, OverflowError, "cannot hold -1"),
        (lambda: {"big": 1.0}, TypeError, "must be an integer"),
        (lambda: {"real": "1"}, TypeError, "must be a number"),
        (lambda: {"real": rk.zeros(())}, TypeError, "must be a number"),
    ],
)
def test_arguments_are_checked_against_the_signature(changes, error, match):
    arguments = typed_arguments(**changes())
    with refused(error, match):
        every_type[1, (3, 1, 3), 72](*arguments)


bounded = rk.kernel('extern "C" __global__ void __launch_bounds__(64) idle() {}', "idle")


@pytest.mark.parametrize(
    ("geometry", "error", "match"),
    [
        (4, TypeError, r"k\[grid, block\]"),
        ((1, 1, 0, 0), TypeError, "current stream"),
        ((2.0, 1), TypeError, "grid must be one to three integers"),
        ((1, (1, 1, 1, 1)), TypeError, "block must be one to three"),
        ((-1, 1), ValueError, "a grid has from 0"),
        (((1, 65536), 1), ValueError, "a grid has from 0"),
        ((1, 0), ValueError, "1 to 1024 threads"),
        ((1, (64, 32)), ValueError, "1 to 1024 threads"),
        ((1, 128), ValueError, "allow 64 threads"),
        ((1, 1, -1), ValueError, "negative"),
        ((1, 1, 2**20), ValueError, "dynamic shared memory"),
    ],
)
def test_bad_geometry(geometry, error, match):
    with refused(error, match):
        bounded[geometry]()


def test_an_empty_grid_launches_nothing():
    with rk.profile() as profile:
        bounded[0, 1]()
        bounded[1, 1]()
    assert len(profile.launches) == 1


@pytest.mark.parametrize(
    ("source", "name", "error", "match"),
    [
        ("__global__ void f() {\n  oops = 1;\n}", "f", rk.CompileError, r"(?s)\(2\): error.*oops = 1;"),
        ("__global__ void f() {}", "g", rk.CompileError, "g does not name one __global__ function"),
        ("__global__ void f(int2 pair) {}", "f", TypeError, "is a struct"),
        ("__global__ void f() {}", None, TypeError, "needs the name"),
        ('#include "/mine.h"', "f", ValueError, "cache would not see"),
        (lambda: None, None, TypeError, "@cuda.jit function, not function"),
        (cuda.jit(device=True)(lambda: 1), None, TypeError, "device function"),
        (cuda.jit(debug=True, opt=False)(lambda: None), None, ValueError, "debug"),
    ],
)
def test_bad_kernels(source, name, error, match):
    with refused(error, match):
        rk.kernel(source, name)[1, 1](1)


SCALE = 2
helpers = types.ModuleType("helpers")


@cuda.jit(device=True)
def scaled(x):
    return x * SCALE


def make_total(offset):
    @cuda.jit
    def total(x, out, weight):
        tile, t = cuda.shared.array(32, np.float32), cuda.threadIdx.x
        tile[t] = helpers.scaled(x[cuda.grid(1)])
        cuda.syncthreads()
        cuda.atomic.add(out, 0, tile[31 - t] * weight + offset)

    return total


def test_the_cache_sees_closures_and_the_globals_of_device_functions(monkeypatch):
    helpers.scaled, x = scaled, rk.arange(64, dtype=rk.float32)
    for scale, offset in ((2, 0), (3, 0), (3, 1)):
        monkeypatch.setitem(globals(), "SCALE", scale)
        out = rk.zeros(1)
        rk.kernel(make_total(offset))[2, 32](x, out, 0.5)
        assert float(out[0]) == 1008 * scale + 64 * offset


def test_a_fingerprint_is_stable_unless_something_is_opaque():
    helpers.scaled, table = scaled, np.arange(3000)

    def digest(offset):
        return Fingerprint(make_total(offset)).digest

    assert digest(table) == digest(table.copy())
    assert len({*map(digest, (1, 1.0, True, table, np.where(table == 1500, 0, table), digest, digest))}) == 7


def test_bad_numba_arguments():
    a = rk.zeros((2, 2))
    with refused(TypeError, "takes 2 arguments, not 1"):
        kernel_examples.in_numba[1, 1](a)
    with refused(TypeError, "argument b of add_row must be an array or a real number, not str"):
        kernel_examples.in_numba[1, 1](a, "b")
    with refused(TypeError, r"add_row\[grid, block\]"):
        kernel_examples.in_numba(a, a)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [rk.float16, rk.bfloat16, rk.int16, rk.float64])
def test_numba_on_other_dtypes(dtype):
    a, b = sample((20, 50), dtype), sample(50, dtype, 1)
    found = rk.asarray(a)
    kernel_examples.in_numba[GEOMETRY](found, rk.asarray(b))
    assert_close(found, a.astype(float) + b.astype(float))


@pytest.mark.gpu
def test_declared_signatures_convert_and_refuse():
    @cuda.jit("void(float32[::1], float32)")
    def fill(a, value):
        a[cuda.grid(1)] = value

    a = rk.zeros(8, rk.float32)
    rk.kernel(fill)[1, 8](a, 3)
    assert a.tolist() == [3] * 8
    with refused(TypeError, "argument a of fill must be an array"):
        rk.kernel(fill)[1, 4](a[::2], 3)


@pytest.mark.gpu
def test_cupy_arrays_are_taken_and_let_go(add_row):
    cupy = pytest.importorskip("cupy")
    *_, wide_a, wide_b = operands()
    a, b = (cupy.asarray(x, "f") for x in (wide_a, wide_b))
    add_row(a, b)
    add_row(a, b)
    assert_close(a, wide_a + 2 * wide_b, ulps=2, scale=4)
    gone = weakref.ref(a)
    del a
    rk.synchronize()  # reading it on the host kept it for as long as that work was queued
    gc.collect()  # a Numba compile leaves cycles that hold its callers' frames
    assert gone() is None
