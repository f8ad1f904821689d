"""Padding, rolling and triangles, against NumPy."""

import numpy as np
import pytest
from support import kernels_run, sample

import rawkern as rk

HOST = sample((3, 5, 8))
VIEWS = {"dense": lambda x: x, "Fortran": lambda x: x.T, "gaps": lambda x: x.swapaxes(1, 2)[::-1, 1::2]}
LAYOUTS = pytest.mark.parametrize("view", VIEWS)


def check(function, host=HOST, view="dense", launches=1):
    found, names = kernels_run(function, VIEWS[view](rk.asarray(host)))
    expected = function(VIEWS[view](host))
    assert (found.shape, found.dtype, len(names)) == (expected.shape, expected.dtype, launches)
    assert rk.asnumpy(found).tobytes() == expected.tobytes()
    assert found._spec.contiguous >= expected.flags.c_contiguous


@LAYOUTS
@pytest.mark.twins(view="dense", mode="symmetric", widths=((0, 7), (2, 1), (0, 0)))
@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect", "symmetric"])
@pytest.mark.parametrize("widths", [1, ((0, 7), (2, 1), (0, 0))], ids=str)
def test_padding(backend, view, mode, widths):
    check(lambda x: np.pad(x, widths, mode), view=view)


@pytest.mark.parametrize("mode", ["wrap", "reflect", "symmetric"])
def test_borders_about_as_wide_as_the_array(mode):
    for extent, before, after in np.ndindex(3, 5, 5):
        widths = (before, after + 1)
        check(lambda x, widths=widths: np.pad(x, widths, mode), HOST[0, 0, : extent + 1])


@LAYOUTS
@pytest.mark.twins(view="dense", dtype=np.float16)
@pytest.mark.parametrize("dtype", [bool, np.float16, np.int64])
def test_a_later_axis_gets_the_corners(backend, view, dtype):
    values = ((1, -2), (0, 4), (5.5, 6))
    check(lambda x: np.pad(x, (1, 2), constant_values=values), (9 * HOST).astype(dtype), view)


def test_padding_nothing():
    check(lambda x: np.pad(x, 2, constant_values=7), HOST[:, :0])
    check(lambda x: np.pad(x, ((1, 1), (0, 0), (0, 0))), HOST[:, :0], launches=0)


@pytest.mark.parametrize(
    ("function", "launches"),
    [
        (lambda z: np.pad(z, 2), 1),
        (lambda z: np.pad(z, 1, constant_values=(1, 2j)), 3),
        (lambda z: np.pad(z, 1, "reflect"), 1),
        (lambda z: np.roll(z, 3, -1), 1),
        (lambda z: np.tril(z, 1), 1),
    ],
)
def test_complex_numbers_plain_and_fused(function, launches):
    host = HOST + 1j * HOST[::-1]
    check(function, host, launches=launches)
    assert rk.fuse(function)(rk.asarray(host)).tolist() == function(host).tolist()


@LAYOUTS
@pytest.mark.parametrize(
    ("shift", "axis"), [(7, 0), (-1, 2), ((1, 2, -9), (0, -1, 0)), (2, (0, 1)), ((1, 3), 1)]
)
def test_rolling(view, shift, axis):
    check(lambda x: np.roll(x, shift, axis), view=view)


def test_a_large_array_in_another_order_is_transposed_first():
    check(lambda x: np.roll(x[:, :4], 1, 1), sample((2, 600, 500)), "gaps", launches=2)


@LAYOUTS
@pytest.mark.twins(view="dense", k=-1)
@pytest.mark.parametrize("k", [-9, -1, 0, 2, 9])
def test_triangles(backend, view, k):
    check(lambda x: np.triu(x, k), view=view)
    check(lambda x: np.tril(x, k), view=view)
    check(lambda x: np.triu(x[0, 0], k), view=view)


def test_a_fused_function_follows_its_numbers():
    def function(x, shift, value):
        return np.triu(np.pad(np.roll(x * 2, shift, 1), shift, constant_values=value), shift) + 1

    fused = rk.fuse(function)
    for numbers in ((1, 0.5), (1, -3.0), (2, -3.0)):
        assert fused(rk.asarray(HOST), *numbers).tolist() == function(HOST, *numbers).tolist()


@pytest.mark.gpu
def test_a_border_past_31_bits(backend):
    x = rk.zeros(2**31 - 5, rk.uint8)
    x[-3:] = [1, 2, 3]
    assert rk.pad(x, (9, 2), "reflect")[-5:].tolist() == [1, 2, 3, 2, 1]
    assert rk.roll(x, 2)[:3].tolist() == [2, 3, 0]


def test_diag_is_one_launch():
    v = sample(9, np.float64)
    v[3] = np.nan
    found, names = kernels_run(rk.diag, rk.asarray(v)[::-1])
    assert len(names) == 1
    np.testing.assert_array_equal(rk.asnumpy(found), np.diag(v[::-1]))


def test_zero_fills_both_parts_of_a_complex_view():
    z, expected = rk.full((5, 6), 1 + 2j), np.full((5, 6), 1 + 2j)
    z[::2, 1::2] = expected[::2, 1::2] = 0
    np.testing.assert_array_equal(rk.asnumpy(z), expected)
