"""rk.jit: blocks of two dimensions, products and tensor descriptors."""

import re
import subprocess

import numpy as np
import pytest
from cuda.pathfinder import find_nvidia_binary_utility
from support import assert_close, on_the_simulator, poisoned, posing_as, refused, sample

import rawkern as rk
import rawkern.language as rl
from rawkern._backends.compiler import compile_kernel
from rawkern._compare.harness import measure
from rawkern._compare.workloads.jit_examples import causal_attention
from rawkern._jit.program import walk


def launched(launch):
    with rk.profile() as profile:
        launch()
    return profile.launches[-1]._launch.kernel


def ops_of(kernel):
    """The kinds of statement in a kernel, with each dot as its method."""
    return {it.product.method if it.product else it.op for it in walk(kernel.source.statements)}


def sass_of(kernel, backend):
    binary, path = compile_kernel(kernel, backend, 90, "cubin")
    assert not binary.local_bytes and "serialized" not in binary.log
    command = [find_nvidia_binary_utility("nvdisasm"), "--print-code", path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def places(rows, columns):
    return rl.arange(0, rows)[:, None] * columns + rl.arange(0, columns)


@rk.jit
def matmul(a, b, out, m, n, k, a_strides: rl.constexpr, b_strides: rl.constexpr, TILE: rl.constexpr):
    BM, BN, BK = TILE
    rows, columns = rl.program_id(0) * BM + rl.arange(0, BM), rl.program_id(1) * BN + rl.arange(0, BN)
    along = rl.arange(0, BK)
    a += (rows % m)[:, None] * a_strides[0] + along[None, :] * a_strides[1]
    b += along[:, None] * b_strides[0] + (columns % n)[None, :] * b_strides[1]
    acc = 0
    for start in range(0, k, BK):
        acc += rl.dot(rl.load(a, mask=along < k - start), rl.load(b, mask=along[:, None] < k - start))
        a += BK * a_strides[1]
        b += BK * b_strides[0]
    rl.store(out + rows[:, None] * n + columns, acc, mask=(rows < m)[:, None] & (columns < n))


def multiply(a, b, dtype, tile, orders="CC", **options):
    """The product, and its kernel."""
    (m, k), n = a.shape, b.shape[1]
    a, b = (
        rk.asarray(x) if order == "C" else rk.asarray(x.T.copy()).T
        for x, order in zip((a, b), orders, strict=True)
    )
    strides, out = [tuple(it // x.itemsize for it in x.strides) for x in (a, b)], poisoned((m, n), dtype)
    run = matmul[rk.cdiv(m, tile[0]), rk.cdiv(n, tile[1])]
    return out, launched(lambda: run(a, b, out, m, n, k, *strides, tile, **options))


def product_cases():
    cases = [
        (90, "bfloat16", (128, 64, 64), "CC", "wgmma"),
        (90, "f2", (64, 32, 16), "FF", "wgmma"),
        (90, "i1", (64, 64, 32), "CF", "wgmma"),
        (90, "u1", (64, 32, 64), "FC", "wgmma"),
        (90, "f8", (32, 32, 16), "CC", "mma"),
        (90, "f4", (64, 64, 16), "CC", "fma"),
        (90, "f2", (4, 8, 2), "CC", "fma"),
        (80, "bfloat16", (64, 64, 32), "FC", "mma"),
        (80, "i1", (32, 64, 32), "CC", "mma"),
        (80, "f8", (32, 16, 8), "FF", "mma"),
        (75, "f2", (32, 32, 32), "CF", "fma"),
        (75, "i1", (32, 16, 16), "CC", "fma"),
    ]
    for orders in ("CC", "CF", "FC", "FF"):
        for tile in ((64, 16, 16), (64, 256, 32), (256, 32, 128), (128, 256, 64)):
            cases.append(pytest.param(90, "f2", tile, orders, "wgmma", marks=pytest.mark.sweep))
    return cases


@pytest.mark.twins(orders="FC")
@pytest.mark.twins(dtype="f8", arch=90)
@pytest.mark.twins(dtype="f4")
@pytest.mark.parametrize(("arch", "dtype", "tile", "orders", "method"), product_cases())
def test_a_product_by_pointer_tiles(backend, arch, dtype, tile, orders, method):
    m, n, k = (144, 80, 208) if tile[0] > 4 else (9, 10, 11)
    a, b = sample((m, k), dtype), sample((k, n), dtype, seed=1)
    if dtype in ("i1", "u1"):
        a, b = a * 27, b * 27
    with posing_as(arch):
        out, kernel = multiply(a, b, {"i1": "i4", "u1": "i4", "f8": "f8"}.get(dtype, "f4"), tile, orders)
    assert_close(out, a.astype(float) @ b.astype(float), ulps=16, scale=k**0.5)
    (dot,) = (it for it in walk(kernel.source.statements) if it.op == "dot")
    assert kernel.source.nodes[dot.terms[0]].op == "input"  # the sum has joined the product
    assert method in ops_of(kernel) and ("copy" in ops_of(kernel)) == (arch >= 80 and tile[0] > 4)


@pytest.mark.twins
@pytest.mark.parametrize("is_kept", [False, True])
def test_tma_rounds_only_the_tiles_that_serve_nothing_but_a_tf32_product(backend, is_kept):
    @rk.jit
    def product(a, b, out, is_kept):
        left, right = (rl.make_tensor_descriptor(x, [64, 64], [64, 1], [64, 64]).load([0, 0]) for x in (a, b))
        rl.store(out + places(64, 64), rl.dot(left, right.T, left if is_kept else None, "tf32"))

    a, b, out = sample((64, 64)), sample((64, 64), seed=1), poisoned((64, 64), "f4")
    with posing_as(90):
        kernel = launched(lambda: product[1](rk.asarray(a), rk.asarray(b), out, is_kept))
    left, right = (x.astype("f2").astype(float) for x in (a, b))  # which has as many bits
    assert np.median(abs(rk.asnumpy(out) - left @ right.T - is_kept * a)) < 1e-5
    assert ("mma" if is_kept else "wgmma") in ops_of(kernel)


@pytest.mark.twins(arch=80)
@pytest.mark.parametrize("arch", [90, 80])
def test_a_float32_product_follows_the_precision_option(backend, arch):
    a, b = sample((64, 64)), sample((64, 32), seed=1)
    a[0, 0], a[1, 1], a[2, 2], b[0, 1] = np.inf, np.nan, np.finfo("f4").max, 0
    b[2] = 0.25
    with np.errstate(invalid="ignore"):
        expected = a.astype(float) @ b.astype(float)
    errors = {}
    for precision in ("ieee", "tf32x3", "tf32"):
        with posing_as(arch), rk.options(precision=precision):
            found = rk.asnumpy(multiply(a, b, "f4", (64, 32, 32))[0])
        np.testing.assert_array_equal(found[:2], expected[:2])
        assert precision == "tf32" or np.allclose(found[2], expected[2], 1e-6)
        errors[precision] = np.linalg.norm(found[3:] - expected[3:]) / np.linalg.norm(expected[3:])
    assert max(errors["ieee"], errors["tf32x3"]) < 1e-6 and 1e-4 < errors["tf32"] < 4e-4


@pytest.mark.parametrize(
    "workload", measure.select(["jit-matmul-4096", "jit-attention"]), ids=lambda it: it.name
)
@pytest.mark.twins
def test_the_examples_keep_the_tensor_cores_busy(backend, workload):
    kernel = launched(workload.prepare(True, {}).run)
    sass = sass_of(kernel, backend)
    assert {"HGMMA", "UTMALDG", "STG.E.128"} <= set(re.findall(r"HGMMA|UTMALDG|STG[.\w]*", sass))
    assert "LDG." not in sass.replace("UTMALDG", "") and max(it.stages for it in kernel.source.rings) >= 3


@pytest.mark.parametrize("arch", [80, 75])
def test_attention_on_older_cards(arch):
    q, k, v = (sample((1, 100, 32), "f2", seed) for seed in range(3))
    out = poisoned(q.shape, "f2")
    with posing_as(arch):
        causal_attention[2, 1](*map(rk.asarray, (q, k, v)), out, 100, 0.2, 32, 64, 32)
    weights = np.tri(100) * np.exp(0.2 * q[0].astype(float) @ k[0].astype(float).T)
    assert_close(out[0], weights / weights.sum(1, keepdims=True) @ v[0].astype(float), scale=1)


@rk.jit
def folds(x, out, shape: rl.constexpr, axis: rl.constexpr, flips: rl.constexpr):
    tile = rl.load(x + places(*shape[::-1])).T if flips else rl.load(x + places(*shape))
    results = [fold(tile, axis, keep_dims=True) for fold in (rl.sum, rl.max, rl.min, rl.argmax, rl.argmin)]
    for result in [*results, *([] if axis is None else [tile.cumsum(axis), rl.cumprod(tile > -2, axis)])]:
        rl.store(out + places(*shape), result)
        out += tile.size


@pytest.mark.twins(shape=(32, 64))
@pytest.mark.parametrize(
    ("shape", "axis", "flips", "dtype", "num_warps"),
    [
        ((32, 64), 0, False, "f4", None),
        ((4, 512), 1, False, "f2", 2),
        ((64, 8), -1, True, "i1", 4),
        ((2, 4), 0, True, "f8", 8),
        ((16, 32), None, True, "u4", None),
        ((1, 2048), 1, False, "i8", None),
    ],
)
def test_reductions_and_scans_along_an_axis(backend, shape, axis, flips, dtype, num_warps):
    x, out = sample(shape, dtype), rk.zeros((7, *shape))
    if x.dtype.kind == "f":
        x[1, 3] = np.nan
    folds[1](rk.asarray(x.T.copy() if flips else x), out, shape, axis, flips, num_warps=num_warps)
    wide = x.astype(float)
    expected = [fold(wide, axis, keepdims=True) for fold in (np.sum, np.max, np.min, np.argmax, np.argmin)]
    expected += [0, 0] if axis is None else [wide.cumsum(axis), np.cumprod(wide > -2, axis)]
    np.testing.assert_allclose(rk.asnumpy(out), np.broadcast_arrays(*expected, wide)[:7], 1e-5, 1e-4)


@pytest.mark.twins
def test_a_transpose_reads_and_writes_vectors(backend):
    @rk.jit
    def transpose(x, out, n):
        rows, columns = (rl.program_id(it) * 64 + rl.arange(0, 64) for it in (0, 1))
        tile = rl.load((x + rows * n)[:, None] + columns, mask=(rows < n)[:, None] & (columns < n))
        rl.store(out + columns[:, None] * n + rows, rl.trans(tile), mask=(columns < n)[:, None] & (rows < n))

    x, out = sample((80, 80), "f2"), poisoned((80, 80), "f2")
    kernel = launched(lambda: transpose[2, 2](rk.asarray(x), out, 80))
    assert_close(out, x.T, ulps=0)
    assert set(re.findall(r"\b(?:LDG|STG)[.\w]*", sass_of(kernel, backend))) == {"LDG.E.128", "STG.E.128"}


@rk.jit
def window(x, out, skip, rows, columns, stride, top, left, block: rl.constexpr):
    source = rl.make_tensor_descriptor(x + skip, [rows, columns], [stride, 1], block)
    rl.make_tensor_descriptor(out, block, [block[1], 1], block).store([0, 0], source.load([top, left]))


@pytest.mark.parametrize(
    ("dtype", "block", "numbers", "by_tma"),
    [
        ("f2", (16, 128), (0, 20, 99, 104, 9, 16), True),
        ("f4", (512, 4), (64, 300, 12, 12, -5, 4), True),
        ("u1", (8, 32), (16, 20, 40, 48, 15, -16), True),
        ("f8", (8, 8), (0, 20, 40, 40, 2**40, 0), True),
        ("f2", (16, 32), (0, 20, 99, 104, 9, 3), False),
        ("f2", (16, 32), (3, 20, 99, 104, 9, 0), False),
        ("f2", (16, 32), (0, 20, 99, 99, 9, 80), False),
        ("f4", (16, 32), (0, 0, 16, 16, 0, 0), False),
        ("f4", (16, 32), (320, 20, 16, -16, 5, 0), False),
    ],
)
def test_a_descriptor_loads_zeros_outside_its_tensor(backend, dtype, block, numbers, by_tma):
    (skip, rows, columns, stride, top, left), x, out = numbers, sample(2**17, dtype), poisoned(block, dtype)
    with posing_as(90):
        kernel = launched(lambda: window[1](rk.asarray(x), out, *numbers, block))
    i, j = top + np.arange(block[0])[:, None], left + np.arange(block[1])
    inside = (i >= 0) & (i < rows) & (j >= 0) & (j < columns)
    assert_close(out, np.where(inside, x[(skip + i * stride + j) * inside], 0), ulps=0)
    assert ("box" in ops_of(kernel)) == by_tma


def test_a_descriptor_that_starts_within_a_small_array_does_without_tma():
    x, out = sample(512, "f2"), poisoned((16, 16), "f2")
    assert "box" not in ops_of(
        launched(lambda: window[1](rk.asarray(x), out, 256, 8, 16, 16, 0, 0, (16, 16)))
    )
    assert_close(out, np.pad(x[256:384], (0, 128)).reshape(16, 16), ulps=0)


@on_the_simulator
def test_a_tensor_map_that_starts_ahead_of_its_array_stops_the_kernel():
    with posing_as(90), pytest.raises(rk.sim.SimulationError, match="trap"):
        window[1](rk.zeros(2**17, "f2"), rk.zeros(64, "f2"), -64, 20, 16, 32, 2, 8, (8, 8))


def test_a_descriptor_of_a_vector_or_with_extents_from_the_device(backend):
    @rk.jit
    def shift(x, out, sizes):
        n = rl.load(sizes)
        row = rl.make_tensor_descriptor(x, [n], [2], [16]).load([-3])
        rl.make_tensor_descriptor(out, [2, n], [16, 1], [4, 16]).store([1, 2], row)

    out, expected = rk.zeros((3, 16)), np.zeros((3, 16))
    shift[1](rk.arange(1.0, 33), out, rk.asarray([10]))
    expected[1, 5:10] = [1, 3, 5, 7, 9]
    assert_close(out, expected)


@pytest.mark.parametrize("described", [False, True])
@pytest.mark.parametrize("is_apart", [False, True], ids=["one argument", "two"])
def test_a_load_waits_for_the_last_turns_store(backend, described, is_apart):
    @rk.jit
    def powers(x, out, step, turns):
        factor = rl.load(step + places(64, 64))
        for turn in range(turns):
            if described:
                last = rl.make_tensor_descriptor(x, [384, 64], [64, 1], [64, 64]).load([64 * turn, 0])
            else:
                last = rl.load(x + 4096 * turn + places(64, 64))
            rl.store((out if is_apart else x) + 4096 * (turn + 1) + places(64, 64), rl.dot(last, factor))

    step, x = np.roll(np.eye(64, dtype="f2"), 1, 1), rk.asarray(sample((6, 64, 64), "f2"))
    powers[1](x, x, rk.asarray(step), 5)
    assert_close(x, np.stack([np.roll(rk.asnumpy(x[0]), it, 1) for it in range(6)]), ulps=0)


def test_a_mask_may_come_from_an_accumulator(backend):
    @rk.jit
    def positive(a, out, turns):
        acc = rl.zeros((64, 64), rl.int32)
        for turn in range(turns):
            tile = rl.load(a + 4096 * turn + places(64, 64))
            acc = rl.dot(tile, tile.T, acc)
        rl.store(out + places(64, 64), acc, mask=acc > 0)

    a, out = sample((3, 64, 64), "i1"), rk.zeros((64, 64), rk.int32)
    positive[1](rk.asarray(a), out, 3)
    assert_close(out, np.einsum("tik,tjk->ij", a.astype(int), a).clip(0))


def test_a_pointers_dtype_is_its_elements(backend):
    @rk.jit
    def convert(x, out):
        assert x.dtype == x.dtype.element_ty == x.type.element_ty == rl.float16 != out.dtype
        assert x.dtype.itemsize == 2 and np.issubdtype(x.dtype, np.floating) and np.dtype("f2") == x.dtype
        rl.store(out, rl.full((), 0.1, rl.float32).to(x.dtype) + rl.zeros((), out.dtype))

    out = rk.zeros(1)
    convert[1](rk.zeros(1, "f2"), out)
    assert float(out[0]) == float(np.float16(0.1))


def test_tiles_past_the_card_are_refused_at_the_users_line():
    a, line = sample((256, 256), "f2"), r"test_tiles.py:\d+: "
    with (
        posing_as(90),
        pytest.raises(rk.TraceError, match=rf"{line}.*needs 262144 bytes of registers.* is \d+.*\n.*rl.dot"),
    ):
        multiply(a, a, "f4", (256, 256, 64))
    with (
        posing_as(90),
        pytest.raises(rk.TraceError, match=rf"{line}.*need 245760 bytes of shared memory.*232448.*5 stages"),
    ):
        multiply(a, a, "f4", (128, 256, 64), num_stages=5)
    with (
        posing_as(75),
        pytest.raises(rk.TraceError, match=rf"{line}.*need 131072 bytes of shared memory.*65536"),
    ):
        multiply(a, a, "f4", (128, 128, 256))


def _tile(x, rows, columns):
    return rl.load(x + places(rows, columns))


@pytest.mark.parametrize(
    ("function", "match"),
    [
        (lambda x: rl.dot(_tile(x, 4, 8), _tile(x, 4, 8)), r"\(M, K\) and \(K, N\), not \(4, 8\)"),
        (lambda x: rl.dot(rl.arange(0, 4), _tile(x, 4, 8)), r"\(M, K\) and \(K, N\)"),
        (lambda x: rl.dot(places(4, 4), places(4, 4)), "8-bit integers of one dtype, not int32"),
        (lambda x: rl.dot(*[_tile(x, 4, 4)] * 3), "accumulator .* float32"),
        (lambda x: rl.dot(*[_tile(x, 4, 4)] * 2, input_precision="fast"), "input_precision"),
        (lambda x: _tile(x, 4, 8) + rl.arange(0, 4), "do not combine"),
        (lambda x: rl.sum(_tile(x, 4, 8), 2), "two axes"),
        (lambda x: np.cumsum(_tile(x, 4, 8)), "needs its axis"),
        (lambda x: rl.trans(rl.arange(0, 4)), "two dimensions"),
        (lambda x: rl.broadcast_to(rl.arange(0, 4), (4, 8)), "does not broadcast"),
        (lambda x: rl.store(x + rl.arange(0, 8), _tile(x, 4, 8)), "one address"),
        (lambda x: rl.store(x + places(1024, 1024), 0), "bytes of registers"),
        (lambda x: rl.make_tensor_descriptor(x + rl.arange(0, 4), [4], [1], [4]), "one pointer"),
        (lambda x: rl.make_tensor_descriptor(x, [4, 4], [1], [4, 4]), "one or two integers"),
        (lambda x: rl.make_tensor_descriptor(x, [4, 4], [4, 1], [4, 3]), "power of two"),
        (lambda x: rl.make_tensor_descriptor(x, [4, 4], [4, 1], [4, 4]).load([0.5, 0]), "2 integer scalars"),
        (lambda x: rl.static_assert(x.dtype == rl.float32, "floats only"), "floats only"),
    ],
)
def test_errors_point_at_the_line(function, match):
    x = rk.zeros(64, rk.float16)
    with refused(rk.TraceError, rf"(?=.*test_tiles.py:\d+).*{match}"):
        rk.jit(function)[1](x)
