"""SciPy's special functions. With its Array API switch on, SciPy looks for them here."""

import typing as _typing

from rawkern._api import missing as _missing
from rawkern._api.nn.activations import sigmoid as expit
from rawkern._api.numpy.elementwise import erf, erfc, ndtr
from rawkern._api.numpy.ufunc_names import cbrt, exp2, expm1, log1p

__all__ = ["cbrt", "erf", "erfc", "exp2", "expit", "expm1", "log1p", "ndtr"]

if not _typing.TYPE_CHECKING:  # a checker would take it to mean that every name exists
    __getattr__ = _missing.attribute_hook(__name__, "scipy.special")
