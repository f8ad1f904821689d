"""The plan for the eigenproblem of Hermitian matrices that are too large to hold on chip."""

from rawkern._core.dtypes import INT64
from rawkern._core.plan import View
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import plan_converted, plan_fill
from rawkern._plan.linalg.blocks import block, fixed
from rawkern._plan.linalg.divide_and_conquer import tridiagonal_eigh
from rawkern._plan.linalg.householder import reflect
from rawkern._plan.linalg.tridiagonal import tridiagonalise

MAX_ORDER = 2**24  # the kernels count a matrix's panel in 32 bits,
MAX_ROWS = 2**28  # and the rows of the whole batch


def plan_eigh(plan: PlanBuilder, a: View, vectors: bool) -> tuple[View, ...]:
    """The ascending eigenvalues and, if wanted, the eigenvectors in columns.

    `a` has the shape (batch, n, n), with n of 2 or more. It has both triangles, is finite, and is scaled so
    that its largest entry is about 1.
    """
    a = fixed(a)
    if a.shape[1] > MAX_ORDER or a.shape[0] * a.shape[1] > MAX_ROWS:
        raise ValueError(f"too many rows for one eigenproblem: the shape is {a.shape}")
    counter = plan.allocate((1,), INT64)
    plan_fill(plan, counter, 0)
    diagonal, off_diagonal, reflectors, tau = tridiagonalise(plan, a, counter)
    values, *real_vectors = tridiagonal_eigh(plan, diagonal, off_diagonal, counter, vectors)
    if not vectors:
        return (values,)
    result = plan_converted(plan, real_vectors[0], a.dtype)
    reflect(plan, reflectors, tau, block(result, slice(1, None)), adjoint=False)
    return values, result
