"""xarray and einops give on our arrays what they give on NumPy's."""

import einops
import numpy as np
import pytest
import xarray
from support import sample

import rawkern as rk
import rawkern.einops

HOST = sample((6, 8), float)
XARRAY = """
    d.sum("x"); d.mean(); d.var("x", ddof=1); d.min("x"); d.median("x"); d.count("x"); d.argmax("y")
    d.cumsum("x"); d.quantile(0.3, "x"); d.groupby("group").mean(); d.coarsen(x=2).mean(); d.shift(x=1)
    d.rolling(x=3).mean(); d.rolling(y=3, center=True, min_periods=1).sum(); d.rolling(y=3).std()
"""


@pytest.mark.parametrize(
    "text", [it.strip() for line in XARRAY.strip().splitlines() for it in line.split(";")]
)
def test_xarray(text):
    host = np.where(np.eye(6, 8), np.nan, HOST)
    found, expected = (
        eval(text, {"d": xarray.DataArray(data, {"group": ("x", [0, 1, 0, 1, 2, 2])}, ("x", "y"))}).data
        for data in (rk.asarray(host), host)
    )
    assert type(found) is rk.Array
    rk.testing.assert_allclose(found, expected, 1e-12, 1e-12)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: einops.rearrange(x, "(a b) c -> b (c a)", a=2),
        lambda x: einops.rearrange([x, x], "n a c -> a (n c)"),
        lambda x: einops.reduce(x, "a (b c) -> b", "mean", c=2),
        lambda x: einops.repeat(x, "a b -> a r b", r=3),
        lambda x: einops.einsum(x, x, "a b, c b -> a c"),
        lambda x: einops.pack([x, x[:, 0]], "a *")[0],
    ],
)
def test_einops_plain_and_fused(call):
    for function in (call, rk.fuse(call)):
        found = function(rk.asarray(HOST))
        assert type(found) is rawkern.Array
        rk.testing.assert_allclose(found, call(HOST), 1e-12, 1e-12)
