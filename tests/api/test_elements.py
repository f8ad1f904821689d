"""Single elements and 0-d arrays: as indices, as views, in swaps and in lists."""

import random

import numpy as np
import pytest
from support import refused

import rawkern as rk

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_a_0d_integer_index_is_an_integer():
    x = rk.asarray([[1, 2], [5, 6], [3, 4]])
    best = x[:, 0].argmax()
    x[best][1] = -5
    x[best + 1, :1] = 0
    assert x.tolist() == [[1, 2], [5, -5], [0, 4]]
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        x[best + 2]


def test_one_element_by_a_0d_index_keeps_its_value():
    x = rk.asarray([1, 7, 3])
    i, j = x.argmax(), x.argmin()
    x[i], x[j] = x[j], x[i]
    assert x.tolist() == [7, 1, 3]


def test_a_0d_index_is_refused_where_the_host_cannot_read_it():
    x, at = rk.ones((3, 2)), rk.asarray(1)
    for function in (lambda x: x[at], lambda x: x[x[:, 0].argmax()]):
        with refused(rk.TraceError, "rk.take"):
            rk.fuse(function, strict=True)(x)
    for function in (lambda: x[at], lambda: x.__setitem__(at, 0)):
        with pytest.raises(RuntimeError, match="indices that lie on the device"):
            rk.capture(function)


def test_einsum_gives_a_diagonal_that_can_be_written():
    x = rk.zeros((2, 2))
    np.einsum("ii->i", x)[...] = 7
    assert x.tolist() == [[7, 0], [0, 7]]


@pytest.mark.parametrize(
    "program",
    [
        "x[0], x[2] = x[2], x[0]",
        "x[0], x[1], x[2] = x[1], x[2], x[0]",
        "x[0], y[0] = y[0], x[0]",
        "x[0], x[2] = -x[2], x[0]",
        "m[0, 1], m[1][0] = m[1, 0], m[0][1]",
        "t = x[0]; x[:-1] = x[1:]; x[-1] = t",
        "t = x[2]; x[::-2] = 0; x[2] = t",
        "random.Random(0).shuffle(x)",
    ],
)
def test_a_swap_that_loses_a_value_warns(program):
    arrays = {"x": rk.arange(5), "y": rk.arange(5, 9), "m": rk.arange(4).reshape(2, 2)}
    with pytest.warns(RuntimeWarning, match=r"\.copy\(\)") as caught:
        exec(program, {"random": random, **arrays})
    assert caught[0].filename in ("<string>", random.__file__)


@pytest.mark.parametrize(
    "program",
    [
        "x[0], x[2] = x[2].copy(), x[0].copy()",
        "x[1], x[1] = x[1], x[1]",
        "x[0] = x[1]; x[1] = x[0]; x[2] = x[0]",
        "x[0], x[1] = x[1], x[0] + x[1]",
        "x[0] += 1; x[0] += x[0]; x[1] = x[0]",
        "t = x[1]; x[::2] = 9; x[0] = t; x[2] = t",
        "t = x[0, ...]; x[0] = 9; x[1] = t",
        "x[[0, 2]] = x[2], x[0]",
        "x[:2] = x[1], x[0]",
        "m[0], m[1] = m[1], m[0]",
    ],
)
def test_what_numpy_does_alike_does_not_warn(program):
    hosts = {"x": np.arange(5), "m": np.arange(4).reshape(2, 2)}
    arrays = {name: rk.asarray(it) for name, it in hosts.items()}
    exec(program, dict(hosts))
    exec(program, dict(arrays))
    assert [it.tolist() for it in arrays.values()] == [it.tolist() for it in hosts.values()]


def test_watching_an_element_is_no_swap():
    x, history = rk.arange(5), rk.arange(2)
    probe = x[1]
    for step in range(2):
        x[:] = 7 + step
        history[step] = probe
    assert history.tolist() == [7, 8]


def test_lists_may_hold_device_scalars():
    x = rk.asarray([1, 2], rk.float32)
    mixed = rk.array([2.0, x.sum()])
    assert (mixed.dtype, mixed.tolist()) == (np.float64, [2, 3])
    assert rk.asarray([[0, 1], (2, x[0])], rk.float32).tolist() == [[0, 1], [2, 1]]
    assert rk.fuse(lambda x, n: rk.array([n, x[1]]))(x, 4.0).tolist() == [4, 2]
    assert x[[0, x.argmax()]].tolist() == [1, 2]


def test_round_of_an_element():
    x = rk.asarray([2.5, 1.26])
    assert (round(x[0]), type(round(x[0])), float(round(x[1], 1))) == (2, int, 1.3)
    with refused(TypeError, "rk.round"):
        round(x)
