"""Histograms put every element in NumPy's bin, also those on an edge or next to one."""

import numpy as np
import pytest
from support import sample

import rawkern as rk


@pytest.mark.twins(dtype=np.float32, bins=256, limits=None)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32])
@pytest.mark.parametrize(
    ("bins", "limits"), [(256, None), (1, None), (77, (-1.3, 20.1)), (10, (100, 101)), (40, (0, 40))]
)
def test_elements_at_the_edges(backend, dtype, bins, limits):
    data = (9 * sample(3001, float)).astype(dtype)
    edges = np.histogram_bin_edges(data, bins, limits).astype(dtype)
    inner = edges[1:-1] if limits is None else edges
    beside = [np.nextafter(inner, dtype(it)) for it in (-999, 999) if dtype != np.int32]
    outliers = [np.array([np.nan, np.inf, -np.inf], dtype)] if limits and dtype != np.int32 else []
    data = np.concatenate([data, edges, *beside, *outliers])
    for weights in (None, sample(data.size, float)):
        given = None if weights is None else rk.asarray(weights)
        counts, found = rk.histogram(rk.asarray(data), bins, limits, weights=given)
        np.testing.assert_array_equal(
            rk.asnumpy(found), np.histogram_bin_edges(data, bins, limits), strict=True
        )
        expected, _ = np.histogram(data, rk.asnumpy(found), weights=weights)
        rk.testing.assert_allclose(counts, expected, 0, 1e-10, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
@pytest.mark.parametrize(("bins", "limits"), [(256, None), (100, (0, 1)), (30, (-0.3, 7.7))])
def test_equal_bins_take_no_search(dtype, bins, limits):
    x = rk.asarray(abs(9 * sample(500, float)).astype(dtype))
    with rk.profile() as profile:
        rk.histogram(x, bins, limits)
    assert [it.name for it in profile.launches if it.name in ("histogram", "search_sorted")] == ["histogram"]
