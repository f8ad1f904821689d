"""Stores, waits and joins in a fused function, outside its loops."""

import math
import pickle

import numpy as np
import pytest
from fusion.whole_programs import as_numpy_does, assert_same, on_device, uploaded
from support import assert_close, kernels_run, refused, sample

import rawkern as rk

X, Y, M = sample(12, float), sample(12, float, 1), sample((5, 6), float, 2)


def relaxes(u, v):
    u[1:-1] = 0.5 * (v[2:] + v[:-2])


def shifts_itself(u, v):
    u[1:] += u[:-1]
    u[:] = u[::-1]


def reads_before_a_store(u, v):
    before, first = u * 2, u[0]
    u[:3] = 7
    return before + u, first


def fills_what_it_made(u, v):
    made = np.empty((3, 12))
    made[0], made[1], made[2] = u, v, 1
    row = made[1]
    made *= 2
    return made, row + 1


def swaps_elements(u, v):
    u[0], u[5] = u[5], u[0]
    total = earlier = v.sum()
    total += 1
    return total, earlier


def stores_by_masks_and_indices(u, v):
    u[v > 0] = 3
    v[[0, 2]] = u[:2]
    np.add.at(v, [1, 1], 1.0)
    np.multiply(u, v, out=u)


def views_the_bits(u, v):
    doubled = u * 2
    bits = doubled.view(np.int64)
    bits &= 2**63 - 1
    return doubled, v.view(np.uint32) >> 1


CLOSED = [relaxes, shifts_itself, reads_before_a_store, fills_what_it_made, swaps_elements, views_the_bits]


@pytest.mark.twins(function=relaxes)
@pytest.mark.parametrize("function", [*CLOSED, stores_by_masks_and_indices])
def test_stores_do_what_numpys_do(backend, function):
    fused = rk.fuse(on_device(function), strict=True)
    for seed in range(2):
        as_numpy_does(function, X + seed, Y, fused=fused)
    assert function not in CLOSED or not fused.explain(*uploaded([X, Y])).python_reason


@pytest.mark.parametrize("function", CLOSED)
def test_arguments_may_overlap(function):
    fused = rk.fuse(on_device(function))
    fused(*uploaded([X, Y]))
    for first in (0, 2):
        memory = sample(14, float)
        ours = rk.asarray(memory)
        assert_same(
            [fused(ours[:12], ours[first:][:12]), ours], [function(memory[:12], memory[first:][:12]), memory]
        )


def test_a_store_takes_its_work_in_and_a_result_is_not_copied():
    def padded(u):
        made = np.empty(14)
        made[1:-1] = u * 2 + 1
        return made

    assert len(as_numpy_does(relaxes, X, Y)) == 1
    assert len(kernels_run(rk.fuse(on_device(padded)), rk.asarray(X))[1]) == 1


def branches(u, v):
    u += 1
    if u.sum() > 0:
        v[:] = math.exp(u[0])
    return u[u > v].sum() + v[u.argmax()], np.unique(np.round(u))


def test_the_host_may_wait_and_explain_says_where():
    fused, line = rk.fuse(on_device(branches)), branches.__code__.co_firstlineno
    for u in (X, X - 5):
        as_numpy_does(branches, u, Y, fused=fused)
    given = uploaded([X, Y])
    assert fused.explain(*given).waits == [f"test_pieces.py:{line + it}" for it in (2, 3, 4)]
    assert_same(given, [X, Y], 0)
    with refused(rk.TraceError, f"test_pieces.py:{line + 2}: .*branch"):
        pickle.loads(pickle.dumps(rk.fuse(strict=True)(branches)))(*given)


def test_the_stores_before_an_error_are_made():
    def fails(u):
        u[0] = 5
        u[99] = 6

    u = rk.zeros(3)
    with pytest.raises(IndexError, match="99"):
        rk.fuse(fails)(u)
    assert u.tolist() == [5, 0, 0]


def test_draws_go_on_from_call_to_call():
    def noisy(u, generator):
        u += generator.random(12)
        return u * generator.normal(size=12)

    ours, plain, fused = rk.random.default_rng(3), rk.random.default_rng(3), rk.fuse(noisy, strict=True)
    fused.explain(rk.asarray(X), ours)
    for _ in range(2):
        assert_close(fused(rk.asarray(X), ours), rk.asnumpy(noisy(rk.asarray(X), plain)), ulps=0)


def test_a_kernel_of_the_users_sees_what_came_before():
    twice = rk.kernel('extern "C" __global__ void twice(double* x) { x[threadIdx.x] *= 2; }', "twice")

    def function(u):
        made = u + 1
        earlier = made * 3
        twice[1, 12](made)
        return made + earlier

    assert_close(rk.fuse(function)(rk.asarray(X)), (X + 1) * 5, ulps=2)


def test_pieces_that_never_come_again_are_not_planned():
    def shrinks(u):
        while len(u):
            u = (u * 1.0)[u > u.min()]
        return u

    fused = rk.fuse(shrinks)
    fused(rk.arange(60.0))
    assert fused._programs.planned < 40


def test_a_shape_can_be_set():
    def flattens(m):
        made = m + 1
        made.shape = -1
        return made

    as_numpy_does(flattens, M)
    with pytest.raises(AttributeError, match="reshape"):
        rk.asarray(M).T.shape = -1
    with pytest.raises(ValueError, match="cannot reshape"):
        rk.asarray(M).shape = 7


def _padded_stencil(mode, **keywords):
    def function(m, k):
        wide = np.pad(m, ((1, 2), (2, 1)), mode, **keywords)
        return wide[3:, 3:] - k * wide[:-3, :-3]

    return function


JOINS = {
    "roll": lambda m, k: k * (np.roll(m, 1, 0) + np.roll(m, -1, 0) + np.roll(m, (2, 7), (0, 1)) - 3 * m),
    "flat roll": lambda m, k: np.roll(m, 4) * m,
    "stack": lambda m, k: np.stack([m, m[::-1]], 1) * k,
    "concatenate": lambda m, k: np.abs(np.concatenate([m[:1], m, m[2:]]).T),
    "constant": _padded_stencil("constant", constant_values=((1, 2), (3, 4.5))),
    **{mode: _padded_stencil(mode) for mode in ("edge", "wrap", "reflect", "symmetric")},
}


@pytest.mark.twins(name="constant")
@pytest.mark.parametrize("name", JOINS)
def test_joins_fuse_into_their_consumers(backend, name):
    for dtype in (np.float32, np.int16)[: 1 + (name == "roll")]:
        assert as_numpy_does(JOINS[name], (M * 9).astype(dtype), 0.5) == ["loop_program"]
