"""The passes over the array graph: rounding, epilogues, shared memory, and never losing to the plain call."""

import numpy as np
import pytest
from hypothesis import given, settings
from support import assert_close, kernels_run, poisoned, posing_as, sample
from test_fusion import PROGRAMS, build_program, check, repeated, samples

import rawkern as rk
from rawkern._compare.references.attention import attention
from rawkern._compare.references.conv import conv2d
from rawkern._fusion.costs import bytes_moved
from rawkern._graph.trace import GraphTrace
from rawkern._scalar.program import run_traced

F16, BF16, F32 = rk.float16, rk.bfloat16, rk.float32
GEMM, MAP = "gemm_tiled", "map_strided"


def test_tracing_only_records_and_keeps_the_names():
    trace, x = GraphTrace(), rk.empty((4, 4))
    with rk.profile() as profile:
        run_traced(trace, lambda: rk.nn.gelu(x.T[1:].reshape(3, 2, 2) + 1).sum(0) @ x[:2], (), {})
    names = [entry[0].op.name for entry in trace.record if type(entry) is tuple]
    assert names == ["transpose", "slice", "reshape", "add", "gelu", "reduce", "slice", "matmul"]
    assert not profile.launches


# ---- Rounding ----


def test_a_comparison_sees_rounded_values():
    x = rk.asarray([1, 2], F16)
    largest = (x / 3).max()
    assert int(rk.fuse(lambda x: (x / 3 == largest).sum())(x)) == 1


def _jumps(x, y):
    z = (x / 3).T.T * y + x**3
    return z > y, np.floor(z * 64), (z * 99).astype(np.int32), z * 7 % 1, np.isinf(z * 6e4), np.round(z, 1)


@pytest.mark.parametrize("dtype", [F16, F32, pytest.param(BF16, marks=pytest.mark.sweep)])
def test_every_jump_is_where_it_is_in_the_plain_call(dtype):
    x, y = (rk.asarray(sample(2048, dtype, seed)) for seed in range(2))
    for fused, plain in zip(rk.fuse(_jumps)(x, y), _jumps(x, y), strict=True):
        assert fused.tolist() == plain.tolist()


# ---- Epilogues ----


def _attend(x, w, b):
    q, k, v = (x @ w + b).reshape(1, 16, 3, 2, 8).transpose(2, 0, 3, 1, 4)
    return rk.nn.attention(q, k, v) if isinstance(x, rk.Array) else attention(q, k, v, q)[0].astype(x.dtype)


def test_an_epilogue_survives_views_that_attention_reads():
    assert check(_attend, *samples((1, 16, 8), (8, 48), (48,)), ulps=64) == [GEMM, "attention_tiled"]


def _both(x, w, b):
    u = x @ w + b
    return u, np.tanh(u)


def _saved_for_later(x, w, b):
    u = x @ w + b
    return u, np.tanh(u) @ w


def _used_by_a_kernel(x, w, b):
    u = x @ w + b
    return u @ np.tanh(u)


EPILOGUES = {
    "split results": (lambda x, w, b: tuple(np.split(x @ w + b, 3, 1)), [GEMM]),
    "reshaped result": (lambda x, w, b: (x @ w + b).reshape(3, 4, 12).swapaxes(0, 1), [GEMM]),
    "work after a reshape": (lambda x, w, b: (x @ w).reshape(12, 3, 4) + b.reshape(3, 4), [GEMM]),
    "work after a transpose": (lambda x, w, b: (x @ w).T + b[:, None], [GEMM]),
    "two results": (_both, [GEMM]),
    "one for a later product": (_saved_for_later, [GEMM, GEMM]),
    "both for a later product": (_used_by_a_kernel, [GEMM, GEMM]),
    "the product and its work": (lambda x, w, b: (u := x @ w) @ (u + b), [GEMM, GEMM]),
    "a second that must wait": (lambda x, w, b: (u := x @ w) * (u @ w)[::-1], [GEMM, GEMM, MAP]),
    "three results": (lambda x, w, b: (u := x @ w, u + b, u * b), [GEMM, MAP]),
}


@pytest.mark.parametrize("name", EPILOGUES)
def test_epilogues(name):
    function, launches = EPILOGUES[name]
    with posing_as(90):
        assert check(function, *samples((12, 12), (12, 12), (12,)), ulps=16) == launches


def test_two_results_on_tensor_cores_and_into_outs(backend):
    hosts = samples((130, 64), (64, 72), (72,), dtype=BF16)
    outs = poisoned((130, 72), BF16), poisoned((130, 72), BF16)
    with posing_as(90):
        _, names = kernels_run(rk.fuse(_both), *map(rk.asarray, hosts), out=outs)
    assert names == ["gemm_wgmma"]
    for found, expected in zip(outs, _both(*(host.astype(float) for host in hosts)), strict=True):
        assert_close(found, expected, ulps=1, scale=1)


def test_a_convolution_stores_two_results():
    x, w = samples((2, 4, 7, 9), (6, 4, 3, 3))
    (u, h), names = kernels_run(
        rk.fuse(lambda x, w: (u := rk.nn.conv2d(x, w), np.tanh(u))), *map(rk.asarray, (x, w))
    )
    expected = conv2d(x.astype(float), w.astype(float))
    assert names == kernels_run(rk.nn.conv2d, *map(rk.asarray, (x, w)))[1]
    assert_close(u, expected, ulps=8, scale=8)
    assert_close(h, np.tanh(expected), ulps=8, scale=8)


# ---- Memory and launches ----


def test_temporaries_share_memory():
    host = sample((12, 12)) / 4
    fused, x = rk.fuse(lambda x: repeated(lambda y: y @ x, 9)(x)), rk.asarray(host)
    assert fused.explain(x).scratch_bytes == x.nbytes
    assert_close(fused(x), np.linalg.matrix_power(host.astype(float), 10), ulps=64, scale=1)


def test_results_have_the_plain_calls_layout():
    def copies(x):
        return rk.ascontiguousarray(x.T), x.T * 2, x.copy("F"), rk.zeros_like(x.T)

    x = rk.empty((3, 4), F32)
    assert [it.strides for it in rk.fuse(copies)(x)] == [it.strides for it in copies(x)]


def test_a_temporary_can_be_changed():
    def update(x):
        y = rk.zeros_like(x)
        np.add(y, x, out=y)
        y[y < 0] = 0
        y *= 2
        return y

    assert check(update, sample(9), reference=lambda x: np.maximum(x, 0) * 2) == [MAP]


def assert_never_loses(function, *arrays):
    explained = rk.fuse(function).explain(*arrays)
    with rk.profile() as profile:
        function(*arrays)
    assert len(explained.launches) <= len(profile.launches)
    assert explained.nbytes <= sum(bytes_moved(it._launch) for it in profile.launches)


def _many_readers(a, b, c):
    total = (a + b) + c
    return [total[k:, : 12 - k].sum(k % 2) for k in range(6)]


def _scanned(a, b, c):
    total = (a + b) + c
    return [(total + np.cumsum(a, k % 2)).sum(k % 2) @ b for k in range(5)]


@pytest.mark.parametrize("function", [_many_readers, _scanned])
def test_fusing_never_moves_more(function):
    hosts = samples(*[(12, 12)] * 3)
    assert_never_loses(function, *map(rk.asarray, hosts))
    check(lambda *arrays: tuple(function(*arrays)), *hosts, ulps=32)


@pytest.mark.sweep
@settings(max_examples=100)
@given(*PROGRAMS)
def test_random_programs_never_lose(inputs, steps, results):
    hosts, _, run = build_program(inputs, steps)
    assert_never_loses(lambda *arrays: [it + it for it in run(*arrays)[-results:]], *map(rk.asarray, hosts))


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x: rk.sort(x), F32),
        (lambda x: np.tanh(x[0]) @ x[1] * x[0], rk.complex64),
        (lambda x: np.vecdot(x * x, np.vecdot(x, x @ x)), rk.complex64),
    ],
)
def test_sorts_and_complex_numbers_do_not_lose(function, dtype):
    x = rk.asarray(sample((8, 8))).astype(dtype) * (1 if dtype == F32 else 1 + 0.5j)
    assert_never_loses(function, x)
    for fused, plain in zip(*(rk.tree.leaves(it(x)) for it in (rk.fuse(function), function)), strict=True):
        np.testing.assert_allclose(rk.asnumpy(fused), rk.asnumpy(plain), rtol=1e-4, atol=1e-4)


def test_a_reduction_computes_what_a_later_product_needs_stored():
    def step(labels, points):
        members = (rk.arange(64)[:, None] == labels).astype(F32)
        counts = members.sum(1, keepdims=True)
        return members @ points / counts

    launches = rk.fuse(step).explain(rk.empty(4096, int), rk.empty((4096, 16), F32)).launches
    assert sum(it.nbytes >= 64 * 4096 * 4 for it in launches) == 2  # one writes it, and the product reads it


def test_a_fused_function_inside_another_rounds_as_it_does_alone():
    inner, x = rk.fuse(lambda x: x / 3 * 3), rk.asarray(np.arange(1, 65) / 7, BF16)

    def count(x):
        return (inner(x) == x).sum(), np.copysign(1, x / 3 * 3 - x).sum()

    assert [float(it) for it in rk.fuse(count)(x)] == [float(it) for it in count(x)]


def test_a_fused_function_inside_another_returns_arrays_of_their_own():
    twice = rk.fuse(lambda x, n: (y := x * 2, y, n))

    def changes_one(x):
        first, second, number = twice(x, 1.5)
        first += 1
        return first, second * number

    x = rk.ones(2, F32)
    assert [(it.tolist(), it.dtype) for it in rk.fuse(changes_one)(x)] == [([3, 3], F32), ([3, 3], float)]


def test_an_array_of_no_dimensions_is_updated_in_place():
    def count(x):
        total = alias = rk.zeros((), np.int32)
        total += (x > 0).sum()
        return alias

    assert_close(rk.fuse(count)(rk.ones(2)), 2, dtype=np.int32)
    assert len(rk.fuse(lambda: rk.eye(4)).explain().launches) == 1
