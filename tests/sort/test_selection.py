"""Medians, quantiles and partitions of a long line, which sort only a part of it."""

import numpy as np
import pytest
from support import sample

import rawkern as rk
from rawkern._api.numpy import selection

COUNT = 6000
VALUES = sample(COUNT, float)
LINES = {
    "random": VALUES,
    "sorted": np.sort(VALUES)[:-1],
    "ties": VALUES.round().astype(np.int8),
    "a NaN": np.where(np.arange(COUNT) == 77, np.nan, VALUES),
    "mostly NaN": np.where(VALUES < 1, np.nan, VALUES),
    "infinities": np.where(abs(VALUES) > 2.5, VALUES * np.inf, VALUES),
    "a sample that misleads": np.where(np.arange(COUNT) % 7 == 0, VALUES + 99, VALUES),
}


@pytest.fixture(autouse=True)
def _short_lines_count_as_long(monkeypatch):
    monkeypatch.setattr(selection, "MIN_COUNT", 1000)
    monkeypatch.setattr(selection, "SAMPLE", COUNT // 7)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", LINES)
def test_ranks_are_numpys(name):
    host = LINES[name]
    x = rk.asarray(host)
    rk.testing.assert_array_equal(rk.median(x[None], 1), np.median(host[None], 1), strict=True)
    for shares, method in (([0.1, 0.777], "linear"), ([0, 0.001, 1], "higher")):
        expected = np.quantile(host, shares, method=method)
        rk.testing.assert_allclose(rk.quantile(x, shares, method=method), expected, 1e-14, strict=True)
    for place in (3, COUNT // 3, -1):
        found, ordered = rk.asnumpy(rk.partition(x, place)), np.sort(host)
        np.testing.assert_array_equal(
            [*np.sort(found[:place]), found[place]], [*ordered[:place], ordered[place]]
        )
        np.testing.assert_array_equal(np.sort(found), ordered)


def test_only_a_part_is_sorted_unless_the_sample_misleads():
    found = selection.middle(rk.asarray(VALUES), 3000, 3002)
    assert found.values.size < COUNT / 4
    assert selection.middle(rk.asarray(LINES["a sample that misleads"]), 3000, 3002) is None


def test_a_graph_and_a_fused_function_do_not_wait():
    x = rk.asarray(VALUES)
    for found in (rk.capture(rk.median, x)(), rk.fuse(rk.median)(x), rk.capture(rk.percentile, x, [50])()[0]):
        assert float(found) == pytest.approx(np.median(VALUES), 1e-14)
