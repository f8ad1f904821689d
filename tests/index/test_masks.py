"""Selecting by a mask, against NumPy."""

import numpy as np
import pytest
from support import assert_close, kernels_run, sample

import rawkern as rk
from rawkern._core import dtypes

TILE = 1024


def assert_same(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert rk.asnumpy(found).tobytes() == expected.tobytes()


def check(host, mask, view=np.s_[...], order="C"):
    """Read, find and store through one view of an array and of its mask."""
    expected = host.copy(order)
    whole = rk.asarray(expected)
    x, ours, mask = whole[view], rk.asarray(mask.copy(order))[view], mask[view]
    assert_same(x[ours], host[view][mask])
    assert_same(rk.flatnonzero(ours), np.flatnonzero(mask))
    for found, indices in zip(rk.nonzero(ours), np.nonzero(mask), strict=True):
        assert_same(found, indices)
    values = sample(mask.sum(), host.dtype, 3)
    x[ours], expected[view][mask] = rk.asarray(values), values
    assert_same(whole, expected)


@pytest.mark.twins(size=9 * TILE + 33, share=0.5)
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 1])
@pytest.mark.parametrize("size", [0, 1, TILE - 1, 4 * TILE, 9 * TILE + 33])
def test_sizes_and_densities(backend, size, share):
    check(sample(size), np.random.default_rng(1).random(size) < share)


@pytest.mark.twins(view=np.s_[::-1, ::-1], order="C")
@pytest.mark.parametrize(
    ("view", "order"), [(np.s_[1:], "C"), (np.s_[::-2, None, 3:], "F"), (np.s_[::-1, ::-1], "C")], ids=str
)
def test_views(backend, view, order):
    check(sample((41, 67)), sample((41, 67), bool, 1), view, order)


@pytest.mark.parametrize(
    "dtype",
    [
        it if it.name in ("float32", "complex64") else pytest.param(it, marks=pytest.mark.sweep)
        for it in (*dtypes.ALL, *dtypes.COMPLEX)
    ],
)
def test_every_dtype_as_elements_and_as_a_mask(backend, dtype):
    host = (sample(2 * TILE + 9, np.uint8) // 4).astype(dtype)
    if dtype.kind not in "biu":
        host[:3] = -0.0, np.nan, 1j if dtype.kind == "c" else np.inf
    check(host, sample(host.shape, bool, 1))
    for first in (0, 1, 2, 4, 8) if dtype.itemsize == 1 else (0,):
        assert_same(rk.flatnonzero(rk.asarray(host)[first:]), np.flatnonzero(host[first:] != 0))


@pytest.mark.sweep
def test_a_mask_of_more_tiles_than_one_block_scans(backend):
    mask = np.zeros(8200 * TILE + 5, bool)
    mask[::4099] = mask[-1] = True
    assert_same(rk.flatnonzero(rk.asarray(mask)), np.flatnonzero(mask))


@pytest.mark.parametrize("equal_nan", [False, True])
@pytest.mark.parametrize(
    "values", [[], [True], [2, np.nan, -0.0, 2, np.nan, 0.0], [1j, 1, 1j, 1 + 1j]], ids=str
)
def test_unique_marks_the_first_of_each_run(values, equal_nan):
    found = rk.unique(rk.asarray(values), True, True, True, equal_nan=equal_nan)
    for ours, expected in zip(found, np.unique(values, True, True, True, equal_nan=equal_nan), strict=True):
        assert_same(ours, expected)


def test_a_plain_mask_makes_no_indices():
    x = rk.asarray(sample((30, 50)))
    names = kernels_run(x.__getitem__, x > 0)[1]
    assert (names[0], names[-1]) == ("pack_mask", "masked_copy") and "indexed_copy" not in names


@pytest.mark.parametrize(
    "value",
    [
        lambda x: x[-1],
        lambda x: x[None, :1],
        lambda x: x[:1000],
        lambda x: x[::-3],
        lambda x: x[:1000] > 500,
        lambda x: list(range(1000)),
    ],
)
def test_values_broadcast_convert_and_may_overlap(value):
    host = np.arange(3000, dtype=np.float32)
    x, mask = rk.asarray(host), host >= 2000
    x[rk.asarray(mask)], host[mask] = value(x), np.squeeze(value(host.copy()))
    assert_same(x, host)


def test_a_mask_may_be_its_own_target():
    host = sample(3000, bool)
    x, values = rk.asarray(host), sample(host.sum(), bool, 1)
    x[x[::-1]], host[host[::-1].copy()] = rk.asarray(values), values
    assert_same(x, host)


def test_a_store_of_the_wrong_length_changes_nothing():
    x = rk.arange(5)
    with pytest.raises(ValueError, match=r"\(2,\) to shape \(3,\)"):
        x[x > 1] = x[:2]
    with pytest.raises(ValueError, match="read-only"):
        rk.broadcast_to(x, 5)[x > 1] = x[:3]
    assert x.tolist() == [0, 1, 2, 3, 4]


def test_a_count_follows_another_stream_and_is_refused_in_a_capture():
    with rk.Stream():
        x = rk.arange(3000)
        mask = x % 3 == 0
    assert_close(x[mask], np.arange(0, 3000, 3))
    with pytest.raises(RuntimeError, match="counting a mask"):
        rk.capture(x.__getitem__, mask)


@pytest.mark.gpu
def test_a_mask_and_a_count_past_31_bits(backend):
    size = 2**31 + 2**12 + 7
    x, mask = rk.zeros(size, rk.uint8), rk.ones(size, bool)
    x[-2:], mask[5] = 9, False
    assert rk.flatnonzero(x).tolist() == [size - 2, size - 1]
    kept = x[mask]
    assert (kept.size, kept[-3:].tolist()) == (size - 1, [0, 9, 9])
    kept += 1
    x[mask] = kept
    assert (x[4:7].tolist(), x[-3:].tolist()) == ([1, 0, 1], [1, 10, 10])


@pytest.mark.parametrize("shape", [(7,), (30, 41), (3, 1, 50), (0, 3)])
def test_argwhere_stores_its_rows_in_place(shape):
    mask = sample(shape, bool)
    found, names = kernels_run(rk.argwhere, rk.asarray(mask).T)
    assert "join_rows" not in names
    np.testing.assert_array_equal(rk.asnumpy(found), np.argwhere(mask.T))
