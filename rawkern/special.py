"""SciPy's special functions. With its Array API switch on, SciPy looks for them here."""

import typing as _typing

from rawkern._api import missing as _missing
from rawkern._api.nn.activations import sigmoid as expit
from rawkern._api.numpy.elementwise import erf, erfc, ndtr
from rawkern._api.numpy.special import (
    beta,
    betainc,
    betaincc,
    betaln,
    binom,
    chdtr,
    chdtrc,
    entr,
    erfcinv,
    erfcx,
    erfinv,
    fdtr,
    fdtrc,
    gamma,
    gammainc,
    gammaincc,
    gammaln,
    gammasgn,
    i0,
    i0e,
    i1,
    i1e,
    j0,
    j1,
    k0,
    k0e,
    k1,
    k1e,
    kl_div,
    log_expit,
    log_ndtr,
    log_softmax,
    logit,
    logsumexp,
    ndtri,
    psi,
    rel_entr,
    rgamma,
    softmax,
    stdtr,
    stdtrit,
    xlog1py,
    xlogy,
    y0,
    y1,
)
from rawkern._api.numpy.special import psi as digamma
from rawkern._api.numpy.ufunc_names import cbrt, exp2, expm1, log1p

__all__ = [
    "beta", "betainc", "betaincc", "betaln", "binom", "cbrt", "chdtr", "chdtrc", "digamma", "entr", "erf",
    "erfc", "erfcinv", "erfcx", "erfinv", "exp2", "expit", "expm1", "fdtr", "fdtrc", "gamma", "gammainc",
    "gammaincc", "gammaln", "gammasgn", "i0", "i0e", "i1", "i1e", "j0", "j1", "k0", "k0e", "k1", "k1e",
    "kl_div", "log1p", "log_expit", "log_ndtr", "log_softmax", "logit", "logsumexp", "ndtr", "ndtri", "psi",
    "rel_entr", "rgamma", "softmax", "stdtr", "stdtrit", "xlog1py", "xlogy", "y0", "y1",
]  # fmt: skip

if not _typing.TYPE_CHECKING:  # a checker would take it to mean that every name exists
    __getattr__ = _missing.attribute_hook(__name__, "scipy.special")
