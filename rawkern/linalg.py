"""Norms. For factorisations and solvers, hand an array to CuPy with `rk.ascupy`, which copies nothing."""

import typing as _typing

from rawkern._api import missing as _missing
from rawkern._api.numpy.statistics import norm, vector_norm

__all__ = ["norm", "vector_norm"]

if not _typing.TYPE_CHECKING:  # a checker would take it to mean that every name exists
    __getattr__ = _missing.attribute_hook(__name__, "numpy.linalg")
