"""Judging a gradient by central differences in float64."""

import numpy as np
from support import sample

import rawkern as rk


def like(x, seed):
    """Random host numbers of an array's shape, complex if it is."""
    real, imag = (sample(x.shape, float, 2 * seed + part + 100) for part in range(2))
    return real + 1j * imag if x.dtype.kind == "c" else real


def weighted_sum(results):
    """One real number that depends on every finite element of a tree."""
    arrays = [it for it in rk.tree.leaves(results) if isinstance(it, rk.Array) and it.dtype.kind in "fc"]
    terms = (
        (rk.where(rk.isfinite(x), x, 0) * rk.asarray(like(x, at))).real.sum() for at, x in enumerate(arrays)
    )
    return sum(terms, rk.zeros(()))


def assert_gradient(function, *hosts, step=1e-6, tolerance=1e-6, order=1):
    """`function` returns any tree. Its slope along one random direction is that of its differences."""
    every = tuple(range(len(hosts)))
    for _ in range(order - 1):
        function = rk.grad(lambda *given, inner=function: weighted_sum(inner(*given)), every)

    def loss(*given):
        return weighted_sum(function(*given))

    directions = [like(it, 50 + at) for at, it in enumerate(hosts)]
    moved = ([rk.asarray(x + by * d) for x, d in zip(hosts, directions, strict=True)] for by in (step, -step))
    ahead, behind = (float(loss(*it)) for it in moved)
    given = [*map(rk.asarray, hosts)]
    value, gradients = rk.value_and_grad(loss, every)(*given)
    slope = 0
    for x, host, g, direction in zip(given, hosts, gradients, directions, strict=True):
        assert (g.shape, g.dtype) == (x.shape, x.dtype)
        np.testing.assert_array_equal(rk.asnumpy(x), host)
        slope += np.vdot(rk.asnumpy(g)[host == host], direction[host == host]).real
    np.testing.assert_allclose(float(value), (ahead + behind) / 2, tolerance, tolerance)
    np.testing.assert_allclose(slope, (ahead - behind) / (2 * step), tolerance, tolerance * (1 + abs(ahead)))
