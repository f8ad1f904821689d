"""rk.jit: block programs."""

import math
import re
import subprocess
import types

import numpy as np
import pytest
from cuda.pathfinder import find_nvidia_binary_utility
from support import assert_close, busy, poisoned, refused, sample

import rawkern as rk
import rawkern.language as rl
from rawkern._backends.compiler import compile_kernel
from rawkern._compare.harness import measure
from rawkern._compare.workloads import jit_examples
from rawkern._compare.workloads.fused import softmax
from rawkern._compare.workloads.norm import layer_norm
from rawkern._core import dtypes
from rawkern._jit.lowering.alignment import UNKNOWN, Alignment
from rawkern._jit.lowering.draft import Draft
from rawkern._jit.program import Variable, walk


def program_of(launch):
    with rk.profile() as profile:
        launch()
    return profile.launches[-1]._launch.kernel


@pytest.mark.twins
@pytest.mark.parametrize("workload", measure.select(["jit"]), ids=lambda workload: workload.name)
def test_the_examples_are_right(backend, workload):
    assert workload.prepare(True, {}).error() <= workload.tolerance


@pytest.mark.parametrize(
    "workload", measure.select(["jit-add", "jit-softmax", "jit-layer"]), ids=lambda it: it.name
)
def test_the_examples_move_vectors_and_stay_in_registers(backend, workload):
    binary, path = compile_kernel(program_of(workload.prepare(True, {}).run), backend, 90, "cubin")
    command = [find_nvidia_binary_utility("nvdisasm"), "--print-code", path]
    sass = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    accesses, vectors = set(re.findall(r"\b(?:LDG|STG)[.\w]*", sass)), {"LDG.E.128", "STG.E.128"}
    assert accesses > vectors if workload.name.endswith("odd") else accesses == vectors
    assert binary.registers <= (128 if workload.name == "jit-layer-norm-masked" else 64)
    assert not binary.local_bytes and not re.search(r"\bD(ADD|MUL|FMA)\b", sass)


@pytest.mark.parametrize(("n", "threads"), [(2048, 64), (4080, 64), (4096, 256)])
def test_a_row_of_two_blocks_or_more_gets_more_threads(n, threads):
    x, out = rk.asarray(sample((3, n), "f4")), poisoned((3, n), "f4")
    program = program_of(lambda: jit_examples.layer_norm[3](x, x[0], x[1], out, n, 1e-5, BLOCK=2048)).source
    wide = rk.asnumpy(x).astype(float)
    assert_close(out, layer_norm(wide, wide[0], wide[1]), ulps=8, scale=1)
    assert program.threads == threads


@pytest.mark.parametrize(("n", "threads"), [(640, 64), (2560, 128), (2561, 256), (10240, 512)])
def test_a_row_in_one_block_gets_few_threads_if_they_move_vectors(backend, n, threads):
    x, out = rk.asarray(sample((3, n), rk.bfloat16)), poisoned((3, n), rk.bfloat16)
    program = program_of(lambda: jit_examples.softmax[3](x, out, n, BLOCK=rk.next_power_of_2(n))).source
    assert_close(out, softmax(rk.asnumpy(x).astype(float)), ulps=1)
    assert program.threads == threads


@pytest.mark.twins
def test_halves_divided_by_a_reduction_are_right_at_every_edge(backend):
    @rk.jit
    def divide(x, y, out):
        at = 16 * rl.program_id(0) + rl.arange(0, 16)
        rl.store(out + at, rl.load(x + at) / rl.max(rl.load(y + at)))

    finite = [1e-40, -1e-35, 3, -7, 0.1, 1e35, -3e38, 1, 2e-38, 1e-30, 49]
    edges = np.array([*finite, 0.0, -0.0, np.inf, -np.inf, np.nan], rk.bfloat16)
    x, y, out = np.tile(edges, (16, 1)), np.tile(edges[:, None], 16), poisoned((16, 16), "f4")
    divide[16](rk.asarray(x), rk.asarray(y), out)
    with np.errstate(all="ignore"):
        expected, found = (x.astype(float) / y.astype(float)).astype("f4"), rk.asnumpy(out)
    assert_close(out, expected, ulps=1)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()
    assert (found.diagonal()[: len(finite)] == 1).all()


@pytest.mark.parametrize("dtype", [rk.float32, rk.float64])
def test_wider_floats_divided_by_a_reduction_are_correctly_rounded(dtype):
    @rk.jit
    def divide(x, out):
        row = rl.load(x + rl.arange(0, 1024))
        rl.store(out + rl.arange(0, 1024), row / rl.max(row))

    x = (sample(1024, dtype) * np.finfo(dtype).tiny).astype(dtype)
    x[0], out = 3, poisoned(1024, dtype)
    divide[1](rk.asarray(x), out)
    assert (rk.asnumpy(out) == x / x[0]).all()


@pytest.mark.parametrize(("n", "skip", "dtype"), [(781, 0, "f4"), (1, 0, "f8"), (48, 1, "f2"), (48, 2, "f4")])
def test_the_examples_on_awkward_rows(backend, n, skip, dtype):
    x = rk.asarray(sample(3 * n + skip, dtype))[skip:].reshape(3, n)
    wide, out = rk.asnumpy(x).astype(float), poisoned((4, n), dtype)
    jit_examples.softmax[3](x, out, n, BLOCK=rk.next_power_of_2(n))
    assert_close(out[:3], np.exp(wide) / np.exp(wide).sum(1, keepdims=True), ulps=8)
    jit_examples.layer_norm[3](x, x[0], x[1], out, n, 1e-5, BLOCK=32)
    assert_close(out[:3], layer_norm(wide, wide[0], wide[1]), ulps=8, scale=1)
    assert np.isnan(rk.asnumpy(out[3])).all()


@rk.jit
def gather(x, out, n, start, stride, offsets: rl.constexpr, keep: rl.constexpr):
    at = rl.arange(0, 512)
    rl.store(out + at, rl.load(x + offsets(at, start, stride), mask=keep(at, n), other=at), mask=at != 5)


OFFSETS = {
    "strided": lambda at, start, stride: start + at * stride,
    "reversed": lambda at, start, stride: 528 + start - at,
    "halved": lambda at, start, stride: at + start // 16,
    "chosen": lambda at, start, stride: np.where(at < start, at, at + 4),
    "wrapped": lambda at, start, stride: (at + start).astype(np.uint8),
}
MASKS = {"<": lambda at, n: at < n, "<=": lambda at, n: at <= n, ">": lambda at, n: (at > n) | (n - at > 30)}


@pytest.mark.parametrize(
    ("offsets", "keep", "n", "start", "stride"),
    [
        *(("strided", keep, 96, 16, 1) for keep in MASKS),
        *(("strided", "<", 99, *rest) for rest in ((16, 1), (3, 1), (16, 2), (16, 0))),
        *((name, "<", 2**40, 16, 1) for name in OFFSETS),
        ("chosen", "<", 512, 18, 1),
    ],
)
def test_vectors_are_used_only_where_they_are_right(backend, offsets, keep, n, start, stride):
    x, out, at = sample(1100), poisoned(512, "f4"), np.arange(512)
    gather[1](rk.asarray(x), out, n, start, stride, OFFSETS[offsets], MASKS[keep])
    expected = np.where(MASKS[keep](at, n), x[OFFSETS[offsets](at, start, stride)], at)
    assert_close(out, np.where(at == 5, np.nan, expected), ulps=0)


@rk.jit
def reductions(x, out, BLOCK: rl.constexpr):
    block = rl.load(x + rl.arange(0, BLOCK))
    for at, result in enumerate(
        (block.sum(), np.max(block), rl.min(block, 0), rl.argmax(block), block.argmin())
    ):
        rl.store(out + at, result)


@pytest.mark.parametrize(
    ("dtype", "length"),
    [("f4", 1), ("f2", 8), ("i1", 4096), ("?", 64), ("u8", 256)]
    + [pytest.param(dtype, 512, marks=pytest.mark.sweep) for dtype in dtypes.ALL],
)
def test_reductions(backend, dtype, length):
    x, out = sample(length, dtype), rk.empty(5)
    for _ in range(2):
        reductions[1](rk.asarray(x), out, length)
        wide = x.astype(float)
        expected = [wide.sum(), wide.max(), wide.min(), wide.argmax(), wide.argmin()]
        np.testing.assert_allclose(rk.asnumpy(out), expected, 1e-5)
        x[length // 2] = np.nan if dtypes.is_float(x.dtype) else 1


def recurrences(x, start, stop, step, total, lanes):
    """Runs as plain NumPy too."""
    a, b, late, later, decay, block = 0, 1, 0, 0, 1.0, 0
    for i in range(start, stop, step):
        a, b = b, a + b
        later, late = late, 7
        decay *= 0.5
        alias = block
        for j in range(min(i, 3)):
            block = block + (lanes + j) * a
        block = block + total(alias + x) % 5
    return a, later, decay, block


@rk.jit
def run_recurrences(x, out, start, stop, step):
    lanes = rl.arange(0, 128)
    for result in rk.jit(recurrences)(rl.load(x + lanes), start, stop, step, rl.sum, lanes):
        rl.store(out + lanes, result)
        out += 128


@pytest.mark.twins
@pytest.mark.parametrize("bounds", [(2, 9, 2), (9, -3, -3), (5, 5, 2), (7, 2, 2)])
def test_loops_carry_values_as_python_does(backend, bounds):
    x, out = sample(128, np.int32), poisoned((4, 128), "f8")
    run_recurrences[1](rk.asarray(x), out, *bounds)
    expected = recurrences(x, *bounds, np.sum, np.arange(128))
    assert_close(out, np.stack([np.broadcast_to(it, 128) for it in expected]).astype(float), ulps=0)


def test_carried_pointers_lose_the_alignment_that_a_turn_breaks(backend):
    @rk.jit
    def windows(x, out, counts, step):
        at = rl.arange(0, 256)
        source, total, before = x + at, rl.zeros((256,), rl.float32), at
        before += 1
        for _ in range(rl.load(counts)):
            total += rl.load(source)
            source += step
        for _ in range(100):
            total += 1
        rl.store(at + out + 1 - 1, total)

    x, out = sample(300, np.int8).astype("f4"), poisoned(256, "f4")
    for step in (16, 3):
        windows[1](rk.asarray(x), out, rk.asarray([3], rk.uint8), step, num_warps=1)
        assert_close(out, 100.0 + sum(x[k * step :][:256] for k in range(3)), ulps=0)


def test_accesses_through_one_argument_are_ordered(backend):
    @rk.jit
    def shuffle(x, turns):
        at = rl.arange(0, 256)
        for _ in range(turns):
            rl.store(x + at, rl.load(x + (at + 77) % 256) + rl.load(x))
            rl.store(x + 200, rl.load(x + 200) + 1)

    x = rk.arange(256)
    shuffle[1](x, 5)
    expected = np.arange(256)
    for _ in range(5):
        expected = np.roll(expected, -77) + expected[0]
        expected[200] += 1
    assert_close(x, expected)


@pytest.mark.parametrize(
    ("offsets", "has_barrier"),
    [
        (lambda at: at % 256, True),
        (lambda at: at.astype(np.uint8), True),
        (lambda at: at - (at >= 512).astype(np.int32) * 512, True),
        (lambda at: at + 16, False),
    ],
)
def test_a_load_of_an_address_twice_comes_before_both_stores(backend, offsets, has_barrier):
    @rk.jit
    def increment(x, turns):
        pointers = x + offsets(rl.arange(0, 1024))
        for _ in range(turns):
            rl.store(pointers, rl.load(pointers) + 1)
            pointers += 1024

    x, expected = rk.zeros(3072, rk.float32), np.zeros(3072, "f4")
    program = program_of(lambda: increment[1](x, 2)).source
    expected[offsets(np.arange(1024)) + np.array([[0], [1024]])] = 1
    assert_close(x, expected, ulps=0)
    steps = [it.op for it in walk(program.statements) if it.op in ("load", "barrier", "store")]
    assert (steps[steps.index("load") + 1] == "barrier") == has_barrier


def test_unsigned_and_narrow_integers_do_not_wrap_in_a_step_back_or_in_cdiv(backend):
    two = np.uint32(2)

    @rk.jit
    def sixteenths(x, out):
        at = rl.arange(0, 256)
        rl.store(out + 2 + at - two, rl.cdiv(rl.load(x + at), 16))

    sixteenths[1](rk.arange(256, dtype=rk.uint8), out := poisoned(256, "f4"))
    assert out.tolist() == np.ceil(np.arange(256) / 16).tolist()


def test_a_step_of_zero_raises_unless_a_test_guards_it():
    @rk.jit
    def count(out, step, least):
        if step >= least:
            for _ in range(0, 6, step):
                rl.store(out, rl.load(out) + 1)

    out = rk.zeros(1, rk.int32)
    count[1](out, 2, 0)
    count[1](out, 0, 2)
    with refused(rk.TraceError, "must not be zero"):
        count[1](out, 0, 0)
    assert out.tolist() == [3]


@pytest.mark.parametrize("write", [rl.store, rl.atomic_xchg])
@pytest.mark.parametrize(("step", "has_barrier"), [(37, True), (256, False)])
def test_a_later_turn_overwrites_an_earlier_one(backend, write, step, has_barrier):
    @rk.jit
    def windows(x, turns):
        for turn in range(turns):
            write(x + turn * step + rl.arange(0, 256), turn + 1)

    x, expected = rk.zeros(2048, rk.int32), np.zeros(2048, "i4")
    program = program_of(lambda: windows[1](x, 7)).source
    for turn in range(7):
        expected[turn * step :][:256] = turn + 1
    assert_close(x, expected)
    assert any(it.op == "barrier" for it in walk(program.statements)) == has_barrier


def test_an_atomic_sum_whose_result_is_read_follows_earlier_ones(backend):
    @rk.jit
    def mirror(x, out):
        at = rl.arange(0, 1024)
        rl.atomic_add(x + at, at)
        rl.store(out + at, rl.atomic_add(x + 1023 - at, 0))

    mirror[1](rk.zeros(1024, rk.int32), out := rk.empty(1024, rk.int32))
    assert out.tolist() == [*range(1023, -1, -1)]


@pytest.mark.parametrize(("start", "step"), [(0, 1), (1023, -1), (256, 1)])
def test_arguments_that_overlap_are_ordered(backend, start, step):
    @rk.jit
    def move(x, out):
        at = rl.arange(0, 1024)
        rl.store(out + step * at, rl.load(x + at) + 1)

    x, expected = rk.arange(2048), np.arange(2048)
    move[1](x, x.copy()[start:])  # whose kernel must not serve the next call
    move[1](x, x[start:])
    expected[start::step][:1024] = np.arange(1, 1025)
    assert_close(x, expected)


@rk.jit
def histogram(values, bins, counter, tickets, n):
    program = rl.program_id(0) + rl.num_programs(0) * (rl.program_id(1) + 2 * rl.program_id(2))
    at = program * 16 + rl.arange(0, 16)
    rl.atomic_add(bins + rl.load(values + at, mask=at < n), 1, mask=at < n)
    rl.store(tickets + at, rl.atomic_add(counter, 1))


@pytest.mark.twins
@pytest.mark.parametrize(
    "dtype", ["f4", *(pytest.param(it, marks=pytest.mark.sweep) for it in ("i4", "i8", "u4", "u8", "f8"))]
)
def test_atomic_add_on_a_grid_of_three_axes(backend, dtype):
    values, bins, tickets = sample(180, np.uint8), rk.zeros(10, dtype), rk.empty((12, 16), dtype)
    histogram[lambda given: (3, 2, given["n"] // 90)](
        rk.asarray(values), bins, rk.zeros(1, dtype), tickets, 180
    )
    assert bins.tolist() == np.bincount(values).tolist()
    assert sorted(tickets.tolist()) == [[ticket] * 16 for ticket in range(12)]


@rk.jit
def apply(x, out, h, function, dtype=None):
    at = rl.arange(0, 64)
    result = function(rl.load(x + at), h)
    assert dtype is None or result.dtype == dtype
    rl.store(out + at, result)


def test_numpy_and_rawkern_functions_and_promotion(backend):
    def mixed(x, h):
        y = rk.nn.relu(np.tanh(x) * (2 * h))
        z = y
        z += 1
        return rk.where(x > 0, y, rl.sigmoid(x)).to(rl.float32) + rl.rsqrt(z) + np.clip(x, 0, h) + rl.exp(h)

    x, out = sample(64), poisoned(64, "f4")
    wide = x.astype(float)
    for h in (0.25, 1.5):
        apply[1](rk.asarray(x), out, h, mixed, rk.float32)
        y = np.maximum(np.tanh(wide) * 2 * h, 0)
        expected = np.where(x > 0, y, 1 / (1 + np.exp(-wide))) + (y + 1) ** -0.5 + wide.clip(0, h) + np.exp(h)
        assert_close(out, expected, ulps=4)


def test_new_numbers_do_not_recompile_and_new_globals_do():
    scale = 2

    @rk.jit
    def fill(out, value, n):
        rl.store(out + rl.arange(0, 4), value * scale, mask=rl.arange(0, 4) < n)

    out = rk.zeros(4)
    assert program_of(lambda: fill[1](out, 0.0, 2)) == program_of(lambda: fill[1](out, -0.0, 3))
    assert np.signbit(rk.asnumpy(out)).tolist() == [True, True, True, False]
    scale = 3
    fill[1](out, 1.5, 3)
    assert out.tolist() == [4.5, 4.5, 4.5, 0]


@pytest.mark.twins
def test_names_do_not_reach_the_generated_source(backend):
    names = {"rl": rl}
    exec("def f(int, scalars, λ: 'rl.constexpr'): e = rl.arange(0, λ); rl.store(int + e, e + scalars)", names)
    names["f"].__name__, out = '../"*/\n', rk.zeros(2)
    rk.jit(names["f"])[1](out, scalars=np.float32(5), λ=np.int64(2))
    assert out.tolist() == [5, 6]


def test_streams_and_graphs():
    x, (first, second) = rk.ones(3001, rk.float32), (rk.Stream(), rk.Stream())

    def double():
        jit_examples.add[3](x, x, x, 3001, BLOCK=1024)

    graph = rk.capture(double)
    for turn in range(8):
        with (first, second)[turn % 2]:
            busy()
            double() if turn % 3 else graph()
    assert_close(x, np.full(3001, 256.0), ulps=0)


def test_indices_widen_with_the_arguments():
    @rk.jit
    def last(out, stride):
        rl.store(out + rl.program_id(0), rl.program_id(0) * stride)

    out = rk.zeros(4, rk.int64)
    last[4](out, 2**30)
    assert out.tolist()[-1] == 3 * 2**30


@pytest.mark.gpu
def test_more_elements_than_int32_counts(backend):
    x = rk.ones(2**31 + 256, rk.uint8)
    jit_examples.add[rk.cdiv(x.size, 4096)](x, x, x, x.size, BLOCK=4096)
    assert int(x.min()) == int(x.max()) == 2


def breaks(x, n):
    for _ in range(n):
        break


def leaks(x, n):
    for i in range(n):
        value = rl.load(x + i)
    rl.store(x, value)


def changes_a_list(x, n):
    counts = types.SimpleNamespace(seen=[0])
    for _ in range(n):
        counts.seen[0] += 1


def changes_a_tuple(x, n):
    pair = (0, 1)
    for _ in range(n):
        pair = (pair[1], pair[0])


def changes_length(x, n):
    block = rl.arange(0, 4)
    for _ in range(n):
        rl.store(x, block.sum())
        block = rl.arange(0, 8)


@pytest.mark.parametrize(
    ("function", "match"),
    [
        (lambda x, n: n > 2 and rl.store(x, 1), "cannot branch.*rl.where"),
        (lambda x, n: rl.store(x, 1) if 0 < rl.load(x) < n else None, "cannot branch"),
        (lambda x, n: rl.store(x, math.exp(rl.load(x))), "no Python number"),
        (lambda x, n: np.eye(n), "no Python number"),
        (lambda x, n: rk.zeros(n), "no Python number"),
        (lambda x, n: np.full(3, rl.load(x)), "no NumPy array"),
        (lambda x, n: rl.arange(0, n), "rl.constexpr"),
        (lambda x, n: rl.arange(0, 100), "power of two.*next_power_of_2"),
        (lambda x, n: rl.arange(0, 4) + rl.arange(0, 8), "do not combine"),
        (lambda x, n: rl.arange(0, 4)[:, None, None], "at most two dimensions"),
        (lambda x, n: rl.arange(0, 4)[1:], "only : and None"),
        (lambda x, n: np.sort(rl.arange(0, 4)), "does not work on a block"),
        (lambda x, n: rl.zeros((4, 4, 4), rl.int32), "at most two dimensions"),
        (lambda x, n: rl.sum(rl.arange(0, 4), 1), "one axis"),
        (lambda x, n: np.sum(rl.arange(0, 4), 0, np.int8), "keep_dims is True or False"),
        (lambda x, n: rl.arange(2**31 - 4, 2**31 + 4), "passes int32"),
        (lambda x, n: max(n, -5, key=abs), "cannot branch"),
        (lambda x, n: rl.program_id(3), "axes 0, 1 and 2"),
        (lambda x, n: x[0], "rl.load"),
        (lambda x, n: rl.store(x, x), "rl.load"),
        (lambda x, n: x.shape[0], "sizes as arguments"),
        (lambda x, n: x + n / 2, "moves by integers, not by float"),
        (lambda x, n: rl.load(n), "takes a pointer"),
        (lambda x, n: rl.load(x, mask=n), "mask is boolean"),
        (lambda x, n: rl.store(x, rl.arange(0, 4)), "one address"),
        (lambda x, n: rl.atomic_add(x, 1), "not float16"),
        (lambda x, n: list(enumerate(range(n))), "stand alone"),
        (lambda x, n: [i for i in range(n) if x], "stand alone"),
        (lambda x, n: range(n / 2), "integer scalars"),
        (breaks, "break or return"),
        (leaks, "inside a loop"),
        (changes_a_list, "contents of counts"),
        (changes_a_tuple, "cannot carry pair"),
        (changes_length, "keep its length"),
    ],
)
def test_errors_point_at_the_line(function, match):
    x = rk.zeros(8, rk.float16)
    with refused(rk.TraceError, rf"(?=.*test_jit.py:\d+).*{match}"):
        rk.jit(function)[1](x, 3)


def test_a_result_is_uniform_only_if_every_operand_is():
    draft = Draft([Variable("computed", dtypes.FLOAT32, (1, 128))], None)
    block = draft.term(draft.value_of(0))
    assert Alignment(draft, (), 4).of(block.like(2).apply("fma", block, 1).index, 1) == UNKNOWN


def test_bad_launches():
    x, add = rk.zeros(16), jit_examples.add
    for error, match, launch in [
        (TypeError, r"add\[grid\]", lambda: add(x, x, x, 16, 16)),
        (TypeError, "missing a required argument: 'BLOCK'", lambda: add[1](x, x, x, 16)),
        (TypeError, "rk.asarray", lambda: add[1](np.zeros(16), x, x, 16, 16)),
        (TypeError, "not a list", lambda: add[1](x, x, [0.0] * 16, 16, 16)),
        (TypeError, "hashable", lambda: add[1](x, x, x, 16, [16])),
        (TypeError, "grid must be", lambda: add[0.5](x, x, x, 16, 16)),
        (ValueError, "num_warps", lambda: add[1](x, x, x, 16, 16, num_warps=3)),
        (ValueError, "num_warps of 8", lambda: add[1](x, x, x, 16, 2**16, num_warps=1)),
        (ValueError, "read-only", lambda: add[1](x, x, rk.broadcast_to(x, (2, 16)), 16, 16)),
        (rk.TraceError, "returns a value", lambda: rk.jit(lambda x: rl.load(x))[1](x)),
        (TypeError, "only inside", lambda: rl.program_id(0)),
        (TypeError, "Python function", lambda: rk.jit(len)),
    ]:
        with refused(error, match):
            launch()
