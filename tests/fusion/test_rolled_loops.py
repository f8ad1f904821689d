"""Loops in a fused function: rolled into one kernel, replayed as a graph, or run turn by turn."""

import math
import signal
import types
from unittest import mock

import numpy as np
import pytest
from fusion.whole_programs import TEAMS, as_numpy_does, assert_same, from_text, on_device, on_team, uploaded
from support import sample

import rawkern as rk
from rawkern._backends import cache
from rawkern._loops import program

U, V, A = sample(40, float), sample(40, float, 1), sample((12, 12), float, 2) + 12 * np.eye(12)
KEYS = np.random.default_rng(0).permutation(40)


def relax(u, v, steps):
    for _ in range(steps):
        v[1:-1] = 0.5 * (u[2:] + u[:-2])
        u, v = v, u
    return u


def factor(a):
    for k in range(len(a) - 1):
        pivot = k + int(np.argmax(np.abs(a[k:, k])))
        a[k], a[pivot] = a[pivot].copy(), a[k].copy()
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


def conjugate_gradients(a, b):
    a, x, r = a @ a.T, np.zeros(12), b[:12].copy()
    p, turns = r.copy(), 0
    while np.linalg.norm(r) > 1e-13 and turns < 99:
        step = (r @ r) / (p @ (a @ p))
        earlier = r @ r
        x += step * p
        r -= step * (a @ p)
        p = r + (r @ r) / earlier * p
        turns += 1
    return x, turns > 5


def insertion_sort(keys):
    moves = 0
    for i in range(1, len(keys)):
        key, j = keys[i], i - 1
        while j >= 0 and keys[j] > key:
            keys[j + 1] = keys[j]
            j -= 1
            moves += 1
        keys[j + 1] = key
    return moves


def recurrences(a):
    for j in range(1, 12):
        a[:, j] += 0.5 * a[:, j - 1]


def newton(u, steps):
    x = np.abs(u) + 1
    for _ in range(steps):
        x = 0.5 * (x + np.abs(u) / x)
    return x


def totals(u, v):
    total, best, count = 0.0, -1.0, 0
    for x, y in zip(u, v, strict=True):
        total += x * y
        best = np.maximum(best, x)
        if x > y:
            count += 1
    return total, best, count


def ragged_sums(u, keys):
    ends, sums = np.cumsum(keys[:12] % 4), np.zeros(12)
    for i in range(1, 12):
        sums[i] = u[keys[ends[i - 1] : ends[i]]].sum()
    return sums


def escapes(u, v):
    c, z, counts = u + 1j * v, np.zeros(40, complex), np.zeros(40, int)
    for n in range(12):
        inside = abs(z) < 2
        counts[inside] = n
        z[inside] = z[inside] ** 2 + c[inside]
    return counts, z


def clamp(x, limit=1.0):
    if x > limit:
        return limit
    return x if x > -limit else -limit


def searches(u, v):
    found = -1
    for i, x in enumerate(u):
        if i % 3 == 0:
            continue
        v[i] = clamp(x) * math.sqrt(i)
        if x < -1:
            found = i
            break
    return found


def joins(a):
    for t in range(9):
        wide = np.pad(a, 1, "reflect")
        a[:] = 0.3 * (np.roll(a, t, 1) + wide[2:, 1:-1] + np.vstack([a[1:], a[:1]]).T)
        a[t] = np.triu(a).mean(0) + a.std(1) + a.reshape(4, 36)[1, :12] + np.stack([a[0], a[1]]).max(0)


def waves(u, v):
    for _ in range(9):
        following = 2 * u - v + 0.1 * np.diff(np.concatenate([u[:1], u]))
        following[0] = 0
        u, v = following, u
    return u, v


def alternates(u):
    value = u[0]
    for _ in range(9):
        value = 3 - value
        u[1] += 1
    return value + u


def first_above(row, limit):
    for j, x in enumerate(row):
        if x > limit:
            return j
    return -1


def returns_early(a, u):
    for i in range(12):
        for j in range(i):
            if a[i, j] > 2:
                return u * i + j
            if a[i, j] < -1:
                break
        else:
            u[i] = first_above(a[i], u[i])
    return u


def scatters(u, keys):
    for k in range(10):
        u[keys[k : k + 5]] += k


PROGRAMS = {
    relax: (U, V, 9),
    factor: (A - 12 * np.eye(12),),
    conjugate_gradients: (A, U),
    insertion_sort: (KEYS,),
    recurrences: (A,),
    newton: (U, 20),
    totals: (U, V),
    ragged_sums: (U, KEYS),
    escapes: (U, V),
    searches: (U, V),
    joins: (A,),
    waves: (U, V),
    alternates: (U,),
    returns_early: (A, U),
    scatters: (U, KEYS),
}


def loops_of(function, *args):
    return [it.partition(": ")[2] for it in rk.fuse(on_device(function)).explain(*uploaded(args)).loops]


@pytest.mark.twins(function=totals)
@pytest.mark.twins(function=ragged_sums)
@pytest.mark.parametrize("function", PROGRAMS)
def test_a_loop_is_one_kernel(backend, function):
    assert as_numpy_does(function, *PROGRAMS[function], strict=True).count("loop_program") == 1


@pytest.mark.twins(function=factor, team="cooperative")
@pytest.mark.twins(function=relax, team="cluster")
@pytest.mark.parametrize("team", TEAMS)
@pytest.mark.parametrize(
    "function",
    [it if it in (relax, factor) else pytest.param(it, marks=pytest.mark.sweep) for it in PROGRAMS],
)
def test_any_team_can_run_a_loop(backend, function, team):
    with on_team(team):
        assert "loop_program" in as_numpy_does(function, *PROGRAMS[function])


@pytest.mark.parametrize("function", PROGRAMS)
def test_independent_turns_and_columns_run_in_parallel(function):
    (how,) = loops_of(function, *PROGRAMS[function])
    assert ("in parallel" in how) == (function in (recurrences, newton, totals, ragged_sums, escapes))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8, np.uint32, np.complex64])
def test_arithmetic_has_numpys_types(dtype):
    def function(u, k):
        for i in range(1, len(u)):
            u[i] = u[i - 1] * 3 + u[i] - k + i % 2
            u[:i] += u[i]

    as_numpy_does(function, sample(9, np.uint8).astype(dtype) * (np.dtype(dtype).kind in "iu"), 1)


@pytest.mark.parametrize("scale", [0.1, 9])
def test_a_loop_may_return_or_run_to_its_end(scale):
    assert as_numpy_does(returns_early, A * scale, U).count("loop_program") == 1


def test_a_variable_that_only_some_turns_set():
    def function(u, limit):
        for i in range(len(u)):
            if u[i] > limit:
                last, scaled = i, u * u[i]
        return scaled + last

    fused = rk.fuse(function)
    assert "loop_program" in as_numpy_does(function, U, 1.0, fused=fused)
    with pytest.raises(UnboundLocalError):
        fused(rk.asarray(U), 9.0)


def test_a_new_count_compiles_nothing():
    def records(u, history, outer, inner):
        for t in range(outer):
            for _ in range(inner):
                u[1:] += u[:-1] * 0.01
            history[t] = u.sum()

    fused = rk.fuse(on_device(records))
    as_numpy_does(records, U, np.zeros(3), 3, 2, fused=fused)
    with mock.patch.object(cache, "fetch", side_effect=AssertionError("it compiled")):
        for outer, inner in ((20, 5), (1, 0), (0, 3), (7, 1)):
            assert (
                as_numpy_does(records, U, np.zeros(max(outer, 2)), outer, inner, fused=fused)
                == ["loop_program"][:outer]
            )


def test_layouts_and_bounds_that_change_stop_compiling():
    def function(a, n):
        for i in range(1, 4):
            a[i, :n] += a[i - 1, :n] + a[-1, -1]

    fused = rk.fuse(on_device(function))
    for n in (2, 3):
        as_numpy_does(function, A[: 6 + n, : 7 + n].copy(), n, fused=fused)
    with mock.patch.object(cache, "fetch", side_effect=AssertionError("it compiled")):
        as_numpy_does(function, A[:11, :11].copy(), 5, fused=fused)
    as_numpy_does(function, A[:11, :11].copy(), -2, fused=fused)


def test_what_a_loop_reads_from_outside_may_change():
    settings, u = types.SimpleNamespace(rate=2.0, rule=lambda x: x + 1, arrays={"w": rk.ones(3)}), rk.zeros(3)

    @rk.fuse
    def function(u):
        for i in range(3):
            u[i] = settings.rule(settings.arrays["w"][i]) * settings.rate

    function(u)
    assert u.tolist() == [4] * 3
    settings.rate, settings.arrays["w"] = 3.0, rk.full(3, 2.0)
    function(u)
    assert u.tolist() == [9] * 3
    settings.rule = lambda x: x - 1
    function(u)
    assert u.tolist() == [3] * 3


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("u[i + 35] = u[i + 34]", IndexError, "index 40 is out of bounds for axis 0 with size 40"),
        ("u[0] += u[keys[i] + i // 5 * 99]", IndexError, "out of bounds"),
        ("u[:9] += u[keys[:9] - i // 5 * 99]", IndexError, "out of bounds"),
        ("u[keys[:9] + i // 5 * 99] = u[0] + 1", IndexError, "out of bounds"),
        ("u[0] = u[0] * 2 + 1 / (i - 5)", ZeroDivisionError, "by zero"),
        ("u[0] = u[0] * 2 + u[i:5].max()", ValueError, "empty"),
    ],
)
@pytest.mark.parametrize("team", ["block", "cooperative"])
def test_an_error_leaves_what_the_plain_loop_leaves(line, error, message, team):
    function, plain = from_text(f"def f(u, keys):\n for i in range(9):\n  {line}"), U.copy()
    memory, fused = rk.asarray(np.pad(U, 99)), rk.fuse(function)
    with pytest.raises(error):
        function(plain, KEYS)
    with on_team(team), pytest.raises(error, match=f">:3: .*{message}"):
        fused(memory[99:-99], rk.asarray(KEYS))
    assert_same(memory, np.pad(plain, 99))
    as_numpy_does(relax, U, V, 3)


def sorts(u, v, steps):
    total = 0.0
    for _ in range(steps):
        v[:] = np.sort(u)[::-1]
        u = np.cumsum(v) / 40 + 1
        total += u[0]
    return u, total


@pytest.mark.parametrize(("function", "steps"), [(sorts, 65), (relax, 67), (sorts, 5)])
def test_a_body_of_large_kernels_is_replayed(function, steps):
    with mock.patch.object(program, "LARGE", 8), rk.profile() as profile:
        rk._dispatch.clear()
        assert "loop_program" not in as_numpy_does(function, U, V, steps, strict=True)
        assert len(profile.replays) == (steps - 12) // 12 * (steps > 60)
        assert ("replayed graph" in loops_of(function, U, V, steps)[0]) == (steps > 60)
    rk._dispatch.clear()


def keeps_a_list(u):
    kept = []
    for i in range(20):
        u[i] += i
        kept.append(u.sum())
    return kept[3], kept[-1]


def changes_the_callers_array_once(u):
    for _ in range(9):
        u[0] += 1
        u = u * 2
    return u


def leaves_a_view(a):
    for i in range(9):
        row = a[i]
    row += 1


def leaves_a_part(u):
    z = u * 1j
    for _ in range(9):
        part = z.imag
        u += part
    part += 1
    return z


@pytest.mark.parametrize(
    "function", [keeps_a_list, changes_the_callers_array_once, leaves_a_view, leaves_a_part]
)
def test_a_loop_that_cannot_be_rolled_runs_turn_by_turn(function):
    assert "loop_program" not in as_numpy_does(function, A if function is leaves_a_view else U)
    assert loops_of(function, A if function is leaves_a_view else U)[0].startswith("turn by turn, as")


def test_a_function_with_no_source_runs_turn_by_turn():
    exec("def f(u):\n for i in range(300):\n  u[i % 40] += u[i % 7]", names := {})
    as_numpy_does(names["f"], U)


def test_a_rolled_loop_can_be_captured():
    u, v = uploaded([U, V])
    fused = rk.fuse(recurrences)
    graph = rk.capture(fused, a := rk.asarray(A))
    graph()
    recurrences(plain := A.copy())
    assert_same(a, plain)
    assert_same(rk.capture(rk.fuse(relax), u, v, 5)(), relax(U.copy(), V.copy(), 5))


def relax_while(u, v, steps):
    while steps > 0:
        v[1:-1] = 0.5 * (u[2:] + u[:-2])
        u, v, steps = v, u, steps - 1
    return u


@pytest.mark.parametrize(
    ("function", "size"),
    [(relax_while, 4), *(pytest.param(relax, it, marks=pytest.mark.gpu) for it in (40, 10**6, 2**25))],
)
def test_ctrl_c_ends_a_long_loop(backend, function, size):
    fused, u, v = rk.fuse(function), rk.ones(size), rk.ones(size)
    fused(u, v, 2)
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(KeyboardInterrupt):
        fused(u, v, 10**9)
    signal.signal(signal.SIGALRM, earlier)
    assert float(fused(u, v, 3).sum()) == size
