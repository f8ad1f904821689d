"""SciPy and scikit-learn, with their Array API switch on, take and return rawkern's arrays."""

import pytest
from support import run_python

PROGRAM = """
import numpy as np, scipy.special, scipy.stats, sklearn, sklearn.preprocessing
from support import assert_close, kernels_run, sample

sklearn.set_config(array_api_dispatch=True)
host = sample((20, 8))
for function in (
    lambda x: scipy.special.softmax(x, axis=1),
    scipy.stats.zscore,
    sklearn.preprocessing.MinMaxScaler().fit_transform,
):
    found, kernels = kernels_run(function, rk.asarray(host))
    assert type(found) is rk.Array and kernels
    assert_close(found, function(host.astype(np.float64)), dtype=np.float32, ulps=4, scale=1)
    print("right")
"""


@pytest.mark.twins
def test_softmax_zscore_and_min_max_scaler(backend):
    """SciPy reads its switch when it is imported, so this takes a process of its own."""
    assert run_python(PROGRAM, SCIPY_ARRAY_API="1", RAWKERN_BACKEND=backend).stdout.split() == ["right"] * 3


SPECIAL = """
import sys
assert "scipy" not in sys.modules
import numpy as np, scipy.special
from support import assert_close, sample

host = abs(sample((4, 4), np.float64))
x, identity = rk.asarray(host), rk.eye(4)
for name in ("cbrt", "digamma", "erf", "erfc", "exp2", "expit", "expm1", "log1p", "ndtr"):
    function = getattr(scipy.special, name)
    for found in (function(x), rk.fuse(lambda x: function(x))(x)):
        assert_close(found, function(host), ulps=8, scale=1 if name == "digamma" else 0)
for found in (scipy.special.chdtrc(3, x), rk.fuse(lambda x: scipy.special.chdtrc(3, x))(x)):
    assert_close(found, scipy.special.chdtrc(3, host), ulps=200)
assert_close(rk.nn.linear(x, identity, activation=scipy.special.erf), scipy.special.erf(host), ulps=8)
print("right")
"""


@pytest.mark.parametrize("switch", ["", "1"])
def test_scipys_special_functions(switch):
    assert run_python(SPECIAL, SCIPY_ARRAY_API=switch).stdout.split() == ["right"]


TRANSFORMS = """
import numpy as np, scipy.fft, scipy.signal
from support import assert_close, kernels_run, sample

def check(function, *hosts):
    found, kernels = kernels_run(function, *map(rk.asarray, hosts))
    expected = function(*(it.astype(np.result_type(it, float)) for it in hosts))
    assert type(found) is rk.Array and found.real.dtype == np.float32
    np.testing.assert_allclose(rk.asnumpy(found), expected, atol=1e-6 * abs(expected).max())
    return kernels

x, taps = sample((12, 12)), sample((5, 5), seed=1)
for name in "fft ifft rfft irfft hfft ihfft fftn ifftn rfftn irfftn fft2 ifft2 rfft2 irfft2".split():
    assert "fft_stockham" in check(getattr(scipy.fft, name), x), name
check(scipy.fft.fftshift, x)
assert type(scipy.fft.rfftfreq(12, xp=rk)) is rk.Array
for mode in ("full", "same", "valid"):
    assert "fft_stockham" in check(lambda a, b: scipy.signal.fftconvolve(a, b, mode), x, taps)
check(lambda a, b: scipy.signal.fftconvolve(a, b, axes=1), x * (1 + 1j), taps[:1])
print("right")
"""


def test_scipys_transforms_and_fftconvolve():
    assert run_python(TRANSFORMS, SCIPY_ARRAY_API="1").stdout.split() == ["right"]


ESTIMATORS = """
import numpy as np, sklearn
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from support import assert_close, kernels_run, sample

sklearn.set_config(array_api_dispatch=True)
labels = np.arange(60) % 3
x = sample((60, 7), float) * np.arange(1, 8) + labels[:, None] * np.arange(7) % 4
for function in (
    lambda x, y: PCA(3, svd_solver="full").fit_transform(x),
    lambda x, y: PCA(3, svd_solver="covariance_eigh").fit_transform(x),
    lambda x, y: Ridge(solver="svd").fit(x, y).predict(x),
    lambda x, y: LinearDiscriminantAnalysis().fit(x, y).predict_proba(x),
):
    found, kernels = kernels_run(function, rk.asarray(x), rk.asarray(labels))
    assert type(found) is rk.Array and {"jacobi_team", "eigh_team"} & set(kernels)
    assert_close(found, function(x, labels), ulps=500, scale=1)
print("right")
"""


def test_pca_ridge_and_discriminant_analysis():
    assert run_python(ESTIMATORS, SCIPY_ARRAY_API="1").stdout.split() == ["right"]
