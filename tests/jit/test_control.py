"""rk.jit: run-time `if` and `while`, atomics, random numbers and bit casts."""

import ast

import numpy as np
import pytest
from support import assert_close, poisoned, refused, sample

import rawkern as rk
import rawkern.language as rl
from rawkern._jit.program import walk
from rawkern._runtime.devices import get_device


def ladder(x, n):
    if x < 0:
        result = -x
    elif x < n and not x % 2:
        result = 100
    elif x == 7 or (n > 5 and x > 20):
        result = x * n
    else:
        result = x + 1 if x > 3 else n
    return result


def returns_early(x, n):
    if x > n:
        if x % 2:
            return 1
        x = x // 2
    total = x
    for i in range(n):
        if i % 3 == 0:
            continue
        total += i
    return total


def collatz(x, n):
    steps, x = 0, abs(x) + 1
    while x != 1 and steps < 10 * n:
        if x % 2:
            x, steps = 3 * x + 1, steps + 1
            continue
        x //= 2
        steps += 1
    else:
        steps += 1000
    return steps


def starts_when_compiling(x, n):
    power, count = 1, 0
    while count < 2 or power < x:
        power, count = power * 2 + x * 0, count + 1
    return power + count


def swaps(x, n):
    def larger_first():
        nonlocal a, b
        a, b = b, a

    a, b, scale = x, n + x * 0, 1
    if a < b:
        larger_first()
        scale = 10**10
    low, high = (a, b) if n > 4 else (b, a)
    return (low - 2 * high) * (scale > 5) + scale % 7


@pytest.mark.twins(function=collatz)
@pytest.mark.parametrize("function", [ladder, returns_early, collatz, starts_when_compiling, swaps])
def test_branches_and_while_give_what_python_gives(backend, function):
    inner = rk.jit(function)
    kernel = rk.jit(
        lambda x, out, n: rl.store(out + rl.program_id(0), inner(rl.load(x + rl.program_id(0)), n))
    )
    x, out = np.arange(-3, 29, dtype=np.int32), rk.empty(32, rk.int64)
    for n in (3, 9):
        kernel[32](rk.asarray(x), out, n)
        assert out.tolist() == [function(it, n) for it in x]


@rk.jit
def guarded(out, n, d):
    if d != 0:
        rl.store(out, n // d)
    if not d == 0 and n % d > 0 or n < 0:  # noqa: RUF021, SIM201
        rl.store(out + 1, 1 << d)
    for _ in range(d):
        rl.store(out + 2, n % d)
    rl.store(out + 3, (d - 1) ** 0.5 if d > 0 else rl.load(out + 3) + 1)
    if n < 100:
        rl.store(out + 4, n)
    if n * 1e-60:  # which is 0 in float32
        rl.store(out + 5, 1)
    while d:
        n, d = d, n % d
    rl.store(out + 6, n > 2)


def test_arithmetic_on_arguments_raises_only_on_the_way_that_is_taken():
    for n, d, expected in (400, 0, [0, 0, 0, 1, 0, 1, 1]), (17, 5, [3, 32, 2, 2, 17, 1, 0]):
        guarded[1](out := rk.zeros(7, rk.int8), n, d)
        assert out.tolist() == expected
    with pytest.raises(OverflowError):
        guarded[1](out, 400, 1)
    with pytest.raises(ZeroDivisionError):
        rk.jit(lambda out, n, d: rl.store(out, n // d if n else 0))[1](out, 1, 0)


def test_an_int_that_the_device_bounds_is_not_cut_to_a_narrow_block():
    @rk.jit
    def count(out, turns):
        total, turn, small = 0, 0, rl.load(turns).to(rl.int8)
        while turn < rl.load(turns):
            total, turn = total + 100_000, turn + 1
        rl.store(out + rl.arange(0, 2), rl.arange(0, 2) + total)
        rl.store(out + 2, small if turn < 0 else turn)

    count[1](out := rk.zeros(3, rk.int64), rk.asarray([50_000], rk.int32))
    assert out.tolist() == [5 * 10**9, 5 * 10**9 + 1, 50_000]


def test_a_branch_carries_blocks_and_pointers_and_skips_its_accesses(backend):
    @rk.jit
    def rows(x, out, n):
        row, at = rl.program_id(0), rl.arange(0, 256)
        if row >= n:
            return
        values = 0
        if row > 0 and rl.load(x + (row - 1) * 256) > -100:  # which is out of bounds for row 0
            x += (row - 1) * 256
            values = rl.load(x + at) - rl.max(rl.load(x + at))
        rl.store(out + row * 256 + at, values + rl.load(x + 255 - at))

    x, out = sample((3, 256)), poisoned((4, 256), "f4")
    rows[4](rk.asarray(x), out, 3)
    expected = [x[0, ::-1], *(it - it.max() + it[::-1] for it in x[:2].astype(float)), np.full(256, np.nan)]
    assert_close(out, np.stack(expected), scale=4)


def test_a_branch_on_the_counter_of_a_known_range_is_decided_when_compiling():
    @rk.jit
    def count(out):
        name = "odd"
        for i in range(20):
            if i == 19:
                name = "last"
        rl.store(out, len(name))

    out = rk.zeros(1)
    with rk.profile() as profile:
        count[1](out)
    assert out.tolist() == [4] and [
        it.op for it in walk(profile.launches[0]._launch.kernel.source.statements)
    ] == ["store"]


def test_a_notebooks_cell_has_its_source(tmp_path):
    """A notebook compiles each statement on its own, which gives other code than a module's."""
    path, names, out = tmp_path / "cell.py", {}, rk.zeros(1)
    path.write_text(
        "import rawkern.language as rl\ndef f(out, n):\n    if n > 2:\n        rl.store(out, n)\n"
    )
    for statement in ast.parse(path.read_text()).body:
        exec(compile(ast.Module([statement], []), str(path), "exec"), names)
    for n in (5, 2):
        rk.jit(names["f"])[1](out, n)
    assert out.tolist() == [5]


def on_a_block(x, n):
    if rl.arange(0, 4) < n:
        rl.store(x, 1)


def on_one_path(x, n):
    if n > 2:
        value = rl.load(x)
    rl.store(x, value)


def changes_a_string(x, n):
    name = "a"
    if n > 2:
        name = "bc"
    rl.store(x, name + "d" == "ad")


def leaves_none(x, n):
    found = None
    if n > 2:
        found = rl.load(x)
    rl.store(x, found is None)


def changes_a_list(x, n):
    seen = []
    if n > 2:
        seen.append(1)


def changes_shape(x, n):
    block = rl.load(x)
    if n > 2:
        block = rl.load(x + rl.arange(0, 4))
    rl.store(x, rl.sum(block))


def draws_from_an_iterator(x, n):
    numbers = iter(range(4))
    while rl.load(x) < n:
        rl.store(x, next(numbers))


def breaks(x, n):
    while True:
        if rl.load(x) > n:
            break


def returns_from_a_loop(x, n):
    for i in range(n):
        if rl.load(x + i):
            return


def doubles_without_end(x, n):
    power = 1
    while rl.load(x) > 0:
        power *= 2
    rl.store(x, power % 7)


@pytest.mark.parametrize(
    ("function", "match"),
    [
        (on_a_block, "a condition is a scalar"),
        (on_one_path, "inside a loop or a branch"),
        (changes_a_string, "cannot carry name"),
        (leaves_none, "`is` could not tell"),
        (changes_a_list, "contents of seen"),
        (changes_shape, "keep its length"),
        (draws_from_an_iterator, "cannot stand for every turn"),
        (breaks, "no `break`"),
        (returns_from_a_loop, "no `return` from a loop"),
        (doubles_without_end, "fit int64"),
        (lambda x, n: rl.atomic_or(x, 1), "integers, not float32"),
        (lambda x, n: rl.atomic_max(x, 1, sem="strong"), "sem is"),
        (lambda x, n: rl.load(x).to(rl.int16, bitcast=True), "one size"),
        (lambda x, n: rl.rand(0.5, n), "integer seed"),
        (lambda x, n: rl.range(n, num_stages=n), "known when compiling"),
    ],
)
def test_errors_point_at_the_line(function, match):
    x = rk.zeros(8, rk.float32)
    with refused(rk.TraceError, rf"(?=.*test_control.py:\d+).*{match}"):
        rk.jit(function)[1](x, 3)


UFUNCS = {
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


@rk.jit
def scatter(values, out, functions: rl.constexpr):
    at = rl.program_id(0) * 32 + rl.arange(0, 4)[:, None] * 8 + rl.arange(0, 8)
    for row, function in enumerate(functions):
        function(out + 8 * row + at % 8, rl.load(values + at), mask=at != 9)


@pytest.mark.twins(dtype="f4")
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "u4", "i8", "u8"])
def test_atomics_combine_as_numpys_ufuncs_do(backend, dtype):
    values, names = (
        (sample(96, "f8") * 1000).astype("i8").astype(dtype),
        list(UFUNCS)[: 2 if "f" in dtype else 5],
    )
    start = np.tile(values[:8][::-1], (len(names), 1))
    if "f" in dtype:
        values[20], start[:, 6] = np.nan, np.nan
    out, kept = rk.asarray(start), np.arange(96) != 9
    scatter[3](rk.asarray(values), out, tuple(getattr(rl, f"atomic_{it}") for it in names))
    with np.errstate(invalid="ignore"):
        for row, name in zip(start, names, strict=True):
            UFUNCS[name].at(row, np.arange(96)[kept] % 8, values[kept])
    np.testing.assert_array_equal(rk.asnumpy(out), start)


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_swaps_return_what_was_there(backend, dtype):
    @rk.jit
    def swap(x, out):
        at = rl.arange(0, 8)
        rl.store(out + at, rl.atomic_cas(x + at, 3, -1))
        rl.store(out + 8 + at, rl.atomic_xchg(x + at, at * 2, mask=at < 6))

    x, out = rk.arange(8, dtype=dtype), rk.zeros(16, dtype)
    swap[1](x, out)
    assert out.tolist() == [*range(8), 0, 1, 2, -1, 4, 5, 0, 0] and x.tolist() == [0, 2, 4, 6, 8, 10, 6, 7]


@pytest.mark.twins
def test_a_lock_orders_the_programs_that_take_it(backend):
    @rk.jit
    def accumulate(x, total, lock):
        at = rl.arange(0, 256)
        row = rl.load(x + rl.program_id(0) * 256 + at)
        while rl.atomic_cas(lock, 0, 1) == 1:
            pass
        if rl.load(lock + 1) == 0:
            rl.atomic_xchg(lock + 1, 1)
        else:
            row += rl.load(total + at)
        rl.store(total + at, row)
        rl.atomic_xchg(lock, 0)

    rows = 12 if get_device().simulated else 4000
    x, total, lock = sample((rows, 256), "i4"), poisoned(256, "i4"), rk.zeros(2, rk.int32)
    accumulate[rows](rk.asarray(x), total, lock)
    assert total.tolist() == x.sum(0).tolist() and lock.tolist() == [0, 1]


@pytest.mark.twins
def test_random_numbers_are_philox_by_seed_and_offset(backend):
    @rk.jit
    def draw(out, seed):
        at = rl.program_id(0) * 1024 + rl.arange(0, 1024)
        for row, function in enumerate((rl.randint, rl.rand, rl.randn)):
            rl.store(out + row * 8192 + at, function(seed, at))

    out, other = rk.empty((3, 8192)), rk.empty((3, 8192))
    draw[8](out, 0), draw[8](other, -1)
    words, uniform, normal = rk.asnumpy(out)
    assert words[0] == 0x6627E8D5  # the published answer for a counter and a key of 0
    np.testing.assert_array_equal(uniform, words % 2**32 // 256 / 2**24)
    assert np.abs(np.histogram(uniform, 8, (0, 1))[0] - 1024).max() < 120
    assert abs(normal.mean()) < 0.04 and abs(normal.std() - 1) < 0.03 and abs((normal**4).mean() - 3) < 0.3
    assert abs(np.corrcoef(uniform, rk.asnumpy(other[1]))[0, 1]) < 0.04


@pytest.mark.twins
@pytest.mark.parametrize("dtypes", [("f2", "i2", "bfloat16"), ("f4", "u4", "i4"), ("f8", "i8", "u8")])
def test_bit_casts(backend, dtypes):
    @rk.jit
    def cast(x, *outs):
        value = rl.load(x + rl.arange(0, 64))
        for out in outs:
            value = value.to(out.dtype, bitcast=True)
            rl.store(out + rl.arange(0, 64), value)

    x, outs = sample(64, dtypes[0]), [rk.empty(64, it) for it in (*dtypes[1:], dtypes[0])]
    cast[1](rk.asarray(x), *outs)
    assert {rk.asnumpy(it).tobytes() for it in outs} == {x.tobytes()}
