"""`bincount`, against NumPy."""

import numpy as np
import pytest
from support import assert_close, kernels_run, posing_as, sample

import rawkern as rk
from rawkern._core import dtypes


def drawn(count, bins, dtype=np.int64):
    return np.random.default_rng(0).integers(0, bins, count).astype(dtype)


def check(host, weights=None, view=np.s_[:], minlength=0):
    """The weights are whole numbers, so that every order of summing gives the same bits."""
    ours = None if weights is None else rk.asarray(weights)[view]
    found, names = kernels_run(rk.bincount, rk.asarray(host)[view], ours, minlength)
    theirs = None if weights is None else weights[view].astype(float)
    expected = np.bincount(host[view].astype(np.int64), theirs, minlength)
    assert_close(found, expected, dtype=np.int64 if weights is None else float, ulps=0)
    return names


@pytest.mark.twins(weighted=True, bins=5)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("bins", "kernel"), [(1, "histogram"), (5, "histogram"), (7001, "histogram"), (10**5, "indexed_copy")]
)
def test_bins_are_summed_in_shared_memory_if_they_fit(backend, weighted, bins, kernel):
    weights = sample(20_001, np.int8).astype(float) if weighted else None
    with posing_as(75):
        assert check(drawn(20_001, bins), weights)[-1] == kernel


@pytest.mark.twins(view=np.s_[::-3])
@pytest.mark.parametrize("view", [np.s_[1:], np.s_[::-3], np.s_[:1], np.s_[:0]], ids=str)
def test_views(backend, view):
    check(drawn(999, 9), sample(999, np.int8).astype(float), view, minlength=12)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_every_dtype(backend, dtype):
    if dtype.kind in "biu":
        check(drawn(70_003, 128, dtype))
    check(drawn(70_003, 3, np.int16), sample(70_003, np.uint8).astype(dtype))


def test_a_huge_minlength_keeps_the_bins_in_shared_memory():
    assert check(drawn(99, 256, np.uint8), minlength=10**5)[-1] == "histogram"


def test_weights_that_are_not_finite():
    found = rk.bincount(rk.asarray([0, 1, 1, 3]), rk.asarray([np.nan, np.inf, 1, 5e-324]))
    np.testing.assert_array_equal(rk.asnumpy(found), [np.nan, np.inf, 0, 5e-324])


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_a_negative_number_is_refused(dtype):
    with pytest.raises(ValueError, match="there is -128"):
        rk.bincount(rk.asarray([127, -1, -128], dtype))


@pytest.mark.gpu
def test_a_count_past_32_bits(backend):
    x = rk.zeros(2**32 + 21, rk.uint8)
    x[-3:] = 2
    assert rk.bincount(x).tolist() == [2**32 + 18, 0, 3]
