"""NumPy's linear algebra, which is the Array API's `linalg` extension too, and SciPy's solvers for factors.

For `eig` and `eigvals`, hand an array to CuPy with `rk.ascupy`, which copies nothing.
"""

import typing as _typing

from numpy.linalg import LinAlgError

from rawkern._api import missing as _missing
from rawkern._api.numpy.linalg.factored import cho_factor, cho_solve, lu_factor, lu_solve, solve_triangular
from rawkern._api.numpy.linalg.least_squares import lstsq, matrix_rank, pinv
from rawkern._api.numpy.linalg.norms import cond, matrix_norm, norm, vector_norm
from rawkern._api.numpy.linalg.orthogonal import QRResult, qr
from rawkern._api.numpy.linalg.products import cross, diagonal, multi_dot, outer, trace
from rawkern._api.numpy.linalg.solvers import (
    SlogdetResult,
    cholesky,
    det,
    inv,
    matrix_power,
    slogdet,
    solve,
    tensorinv,
    tensorsolve,
)
from rawkern._api.numpy.linalg.spectral import EighResult, SVDResult, eigh, eigvalsh, svd, svdvals
from rawkern._api.numpy.matmul import matmul
from rawkern._api.numpy.products import tensordot, vecdot
from rawkern._api.numpy.views import matrix_transpose

__all__ = [
    "EighResult", "LinAlgError", "QRResult", "SVDResult", "SlogdetResult", "cho_factor", "cho_solve",
    "cholesky", "cond", "cross", "det", "diagonal", "eigh", "eigvalsh", "inv", "lstsq", "lu_factor",
    "lu_solve", "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "multi_dot",
    "norm", "outer", "pinv", "qr", "slogdet", "solve", "solve_triangular", "svd", "svdvals",
    "tensordot", "tensorinv", "tensorsolve", "trace", "vecdot", "vector_norm",
]  # fmt: skip

if not _typing.TYPE_CHECKING:  # a checker would take it to mean that every name exists
    __getattr__ = _missing.attribute_hook(__name__, "numpy.linalg")
