"""The plan for the eigenproblem of Hermitian matrices."""

from rawkern._core.dtypes import INT64, part_of
from rawkern._core.plan import View
from rawkern._core.sizes import pinned
from rawkern._plan.builder import PlanBuilder, writes
from rawkern._plan.elementwise.maps import plan_converted, plan_fill
from rawkern._plan.linalg.blocks import block, fixed, writes_parts
from rawkern._plan.linalg.divide_and_conquer import tridiagonal_eigh
from rawkern._plan.linalg.householder import reflect
from rawkern._plan.linalg.teams import choose_lanes, fits_a_tile, launch_teams
from rawkern._plan.linalg.tridiagonal import tridiagonalise
from rawkern._plan.matmul.product import reads_parts

MAX_TEAM_ORDER = 64
MAX_ORDER = 2**24  # the kernels count a matrix's panel in 32 bits,
MAX_ROWS = 2**28  # and the rows of the whole batch


def plan_eigh(plan: PlanBuilder, a: View, vectors: bool) -> tuple[View, ...]:
    """The ascending eigenvalues and, if wanted, the eigenvectors in columns.

    `a` has the shape (batch, n, n). It has both triangles, is finite, and is scaled so
    that its largest entry is about 1.
    """
    n = pinned(a.shape[-1])
    # A tile has the matrix and six vectors.
    if n <= MAX_TEAM_ORDER and fits_a_tile(plan.device, numbers := n * ((n | 1) + 6), a.dtype):
        return _launch_teams(plan, a, vectors, numbers)
    return plan_large_eigh(plan, a, vectors)


def plan_large_eigh(plan: PlanBuilder, a: View, vectors: bool) -> tuple[View, ...]:
    """`plan_eigh` by panels, for two rows or more."""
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


def _launch_teams(plan: PlanBuilder, a: View, vectors: bool, numbers: int) -> tuple[View, ...]:
    batch, n = a.shape[0], pinned(a.shape[-1])
    values, v = plan.allocate((batch, n), part_of(a.dtype)), plan.allocate((batch, n * vectors, n), a.dtype)
    launch_teams(
        plan,
        "eigh_team",
        {"a": reads_parts(a), "values": writes(values), "v": writes_parts(v)},
        {"a": (a, n | 1, 1)},
        {"rows": n, "pitch": n | 1, "vectors": int(vectors)},
        numbers=numbers,
        lanes=choose_lanes(plan, batch, numbers, a.dtype, n),
        work=8 * n**3,
    )
    return (values, v) if vectors else (values,)
