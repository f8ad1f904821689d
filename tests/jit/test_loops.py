"""A loop in a block program gives what Python would give, or raises at the user's line."""

import functools
import inspect
import random
import types

import numpy as np
import pytest
from support import refused

import rawkern as rk
import rawkern.language as rl
from rawkern._jit.program import walk

TAPS, WINDOW = tuple(range(1, 20)), np.arange(3.0)


def from_an_iterator(x, n):
    taps, total = iter(TAPS), 0
    for _ in range(n):
        total += next(taps)
    return total


def from_a_generator(x, n):
    def taps():
        yield from (1, 1, 1, 1, *TAPS)

    source, total = taps(), 0
    for _ in range(n):
        total += next(source)
    return total


def from_a_list(x, n):
    waiting, total = list(TAPS), 0
    for _ in range(n):
        total += waiting.pop()
    return total + len(waiting)


def from_a_helpers_state(x, n):
    count = 0

    def advance():
        nonlocal count
        count += 1
        return count

    total = 0
    for _ in range(n):
        total += advance()
    return total


def from_an_object(x, n):
    state, noise = types.SimpleNamespace(total=0), random.Random(0)
    for _ in range(n):
        state.total += noise.randrange(100)
    return state.total


def by_the_counter(x, n):
    total, first = 0, True
    for i in range(n):
        total += TAPS[i] * {3: 10}.get(i, 1) + (i in {2, 4}) + i.bit_length() + (100 if first else 0)
        first = False
    return total


def with_a_tuple(x, n):
    pair = (0, 1)
    for _ in range(n):
        pair = (pair[1], pair[0] + pair[1])
    return pair[0]


def powers(x, n):
    product = 1
    for _ in range(n):
        product *= 100
    return product


def large_products(x, n):
    total, factorial = 0, 1
    for i in range(n):
        total += i * 10**9 + (1 << 4 * i) + isinstance(i, int) + (i > 2) + (i > 3)
        factorial *= i + 1
    return total + factorial


def doubles(x, n):
    time = 0.0
    for i in range(n):
        time += 0.1 + 0.5**i * WINDOW.size / (i + 1)
    return (
        int(time * 1e12)
        if isinstance(time, float) and not hasattr(time, "to")
        else (time * 1e12).to(rl.int64)
    )


def weak_beside_a_block(x, n):
    total = x * 0
    for i in range(n):
        total = total * 1_000_003 + i  # which wraps, as an int32
    return total


def nested(x, n):
    def scaled():
        return 2 * hashed

    hashed: int = 1
    steps = triangle = 0
    for i in range(n):
        for j in range(n, i, -1):
            steps += 1
            triangle += steps + j
            if TAPS[0]:
                continue
            steps = 0
        hashed = (scaled() * hashed + 7 * i) % 1_000_000_007
    else:
        steps += 1
    return hashed + triangle + steps


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    def apply(self, value, settings):
        return value * self.factor + settings.shift


SCALER, SETTINGS, TABLE = Scaler(3), types.SimpleNamespace(shift=2), list(range(300))


@functools.cache
def square(value):
    return value * value


def through_objects(x, n):
    total = 0
    for _ in range(n):
        total += SCALER.apply(x, SETTINGS) * square(3) + TABLE[7] + hasattr(x, "dtype")
    return total


TURN_BY_TURN = [
    from_an_iterator,
    from_a_generator,
    from_a_list,
    from_an_object,
    by_the_counter,
    with_a_tuple,
]
ROLLED = [powers, large_products, doubles, weak_beside_a_block, nested, through_objects]


def run(function, n, *, constant, source=True):
    """What the kernel stores, and whether it has a loop."""
    if not source:
        exec(inspect.getsource(function), names := dict(globals()))
        function = names[function.__name__]
    inner, out = rk.jit(function), rk.zeros(1, rk.int64)
    kernel = rk.jit(lambda x, out, count: rl.store(out, inner(rl.load(x), n if constant else count)))
    with rk.profile() as profile:
        kernel[1](rk.asarray([3], rk.int32), out, n)
    statements = profile.launches[-1]._launch.kernel.source.statements
    return int(out), any(it.op == "loop" for it in walk(statements))


def expected(function, n):
    with np.errstate(over="ignore"):
        return int(function(np.int32(3), n))


@pytest.mark.parametrize("function", [*TURN_BY_TURN, *ROLLED, from_a_helpers_state])
def test_a_range_that_is_known_when_compiling(function):
    assert run(function, 9, constant=True) == (expected(function, 9), function not in TURN_BY_TURN)


@pytest.mark.parametrize(
    "function", [from_an_iterator, from_a_generator, from_a_helpers_state, from_an_object, *ROLLED]
)
def test_a_kernel_with_no_source(function):
    assert run(function, 9, constant=True, source=False)[0] == expected(function, 9)


@pytest.mark.parametrize("source", [True, False])
@pytest.mark.parametrize("function", ROLLED)
def test_run_time_bounds(backend, function, source):
    assert [run(function, n, constant=False, source=source)[0] for n in (9, 0)] == [
        expected(function, n) for n in (9, 0)
    ]


@pytest.mark.parametrize("source", [True, False])
@pytest.mark.parametrize("function", TURN_BY_TURN)
def test_a_body_that_cannot_be_rolled_says_so(function, source):
    with pytest.raises(rk.TraceError, match=r"(test_loops.py|<string>):\d+"):
        run(function, 9, constant=False, source=source)


@pytest.mark.parametrize("constant", [True, False])
def test_an_int_past_64_bits_is_refused(constant):
    with pytest.raises(
        rk.TraceError, match=rf"^test_loops.py:{powers.__code__.co_firstlineno + 3}: .*fit int64"
    ):
        run(powers, 10, constant=constant)


def test_long_loops_stay_rolled_and_are_proved():
    assert run(nested, 300, constant=False) == (expected(nested, 300), True)


def _adds_large_ints(x, n):
    for i in range(n):
        rl.store(x, rl.load(x) + i * 10**9)


def _adds_to_bytes(x, n):
    for i in range(n):
        rl.store(x, rl.load(x).to(rl.uint8) * i)


def _doubles_up_to_a_loaded_bound(x, n):
    power = 1
    for _ in range(rl.load(x)):
        power *= 2
    rl.store(x, power % 7)


@pytest.mark.parametrize(
    ("function", "match"),
    [
        (_adds_large_ints, "fit int32"),
        (_adds_to_bytes, "block of uint8"),
        (_doubles_up_to_a_loaded_bound, "fit int64"),
    ],
)
def test_an_int_that_may_not_fit_is_refused(function, match):
    x = rk.zeros(1, rk.int32)
    with refused(rk.TraceError, rf"test_loops.py:\d+: .*{match}"):
        rk.jit(function)[1](x, 9)


def test_a_counter_does_not_wrap_at_the_end_of_its_type():
    @rk.jit
    def count(bounds, out):
        turns = 0
        for _ in range(rl.load(bounds), rl.load(bounds + 1), 1000):
            turns += 1
        rl.store(out, turns)

    out = rk.zeros(1, rk.int64)
    count[1](rk.asarray([2**31 - 2500, 2**31 - 1], rk.int32), out)
    assert int(out) == 3


def test_an_edited_file_is_not_taken_for_the_source(tmp_path):
    path, out = tmp_path / "edited.py", rk.zeros(1, rk.int64)
    text = "def f(out, n):\n    s = 0\n    for _ in range(n):\n        s += 1\n    rl.store(out, s)\n"
    exec(compile(text, str(path), "exec"), names := {"rl": rl})
    path.write_text(text.replace("+= 1", "+= 2"))
    rk.jit(names["f"])[1](out, 9)
    assert int(out) == 9


def _by_none(x, n):
    started, total = None, 0
    for _ in range(n):
        total += 100 if started is None else x
        started = True
    return total


def _by_identity(x, n):
    first, total = True, 0
    for _ in range(n):
        total += 100 if first is True else x
        first = False
    return total


def _by_class(x, n):
    total = 0
    for _ in range(n):
        total = x + (100 if isinstance(total, int) else total)
    return total


def _by_type(x, n):
    total = 0
    for i in range(n):
        total += 1 if type(i) is int else 100
    return total


def _float_then_int64(x, n):
    last = 0.5
    for _ in range(n):
        last = x * np.int64(2**60) + 1
    return last


@pytest.mark.parametrize("function", [_by_none, _by_identity, _by_class, _by_type, _float_then_int64])
def test_what_a_stand_in_would_hide_runs_turn_by_turn(function):
    assert run(function, 9, constant=True) == (expected(function, 9), False)
    with pytest.raises(rk.TraceError, match=r"test_loops.py:\d+"):
        run(function, 9, constant=False)


def _narrow_then_counted(x, n):
    last = x.to(rl.uint8)
    for i in range(n):
        last = i * 10**9
    return last


def _scalar_then_block(x, n):
    weights, total = 1, 0
    for _ in range(n):
        total += rl.sum(weights)
        weights = rl.arange(0, 4)
    return total


def _scalar_then_scanned(x, n):
    weights, total = 1, rl.zeros([4], rl.int64)
    for _ in range(n):
        total += rl.cumsum(weights)
        weights = rl.arange(0, 4)
    return rl.sum(total)


def _leftovers(x, n):
    total = 0
    for i in range(n):
        at = i + rl.arange(0, 4)
        total += rl.sum(at)
    for i in range(n):
        for j in range(1024):
            at = x + j.to(rl.int32)
            total += at + i.to(rl.int32)
    return total


def _loaded_bounds(x, n):
    total, turns, start = 0, 0, x.to(rl.int64) + 2**40
    for t in range(start, start + 2):
        for j in range(x):
            turns += 1
            total += rl.max(t * 4 + rl.arange(0, 4)) + rl.max(j * 10**10 + rl.arange(0, 4))
    return total + turns


def _bits_and_masks(x, n):
    total = 0
    for i in range(n):
        total += rl.where(~(i == 0), (x.to(rl.uint8) >> i) & 1, 5).to(rl.int32)
    return total


def _in_a_comprehension(x, n):
    return sum([1 for _ in range(2) for _ in range(n)])


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (_narrow_then_counted, 8 * 10**9),
        (_scalar_then_block, 1 + 8 * 6),
        (_scalar_then_scanned, 4 + 8 * 10),
        (_leftovers, 4 * 36 + 9 * 6 + sum(3 + i + j for i in range(9) for j in range(1024))),
        (_loaded_bounds, sum((2**40 + t) * 4 + j * 10**10 + 7 for t in (3, 4) for j in range(3))),
        (_bits_and_masks, 5 + 1),
        (_in_a_comprehension, 18),
    ],
)
def test_kinds_of_value_in_a_loop(backend, function, value):
    assert run(function, 9, constant=True)[0] == value
