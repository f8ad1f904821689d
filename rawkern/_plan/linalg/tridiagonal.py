"""The reduction of Hermitian matrices to real tridiagonal form, by panels of Householder reflectors."""

from typing import NamedTuple

from rawkern._core.dtypes import INT32, part_of
from rawkern._core.plan import View
from rawkern._plan.builder import PlanBuilder, cdiv, next_power_of_two, struct, writes
from rawkern._plan.linalg.blocks import (
    block,
    number_constants,
    subtract_product,
    working_copy,
    workspace,
    writes_parts,
)

PANEL = 32  # a column for each lane of a warp
MIN_THREADS, MAX_THREADS = 128, 1024
MIN_BLOCK_ROWS = 8
BYTES_IN_FLIGHT = 64  # the loads that a thread starts before it waits


class Tridiagonal(NamedTuple):
    """A = Q T Q^H. Q leaves the first row alone, and is the product of the reflectors on the others."""

    diagonal: View  # (batch, n)
    off_diagonal: View  # the same shape, with the last of each row unset
    reflectors: View  # (batch, n - 1, n - 1), with ones on the diagonal and zeros above it
    tau: View  # (batch, n - 1)


def tridiagonalise(plan: PlanBuilder, source: View, counter: View) -> Tridiagonal:
    """`source` has both triangles, and entries of at most about 1. `counter` is for the grid's barrier."""
    (batch, n, _), dtype, real = source.shape, source.dtype, part_of(source.dtype)
    a = working_copy(plan, source)
    left, right = workspace(plan, (batch, n, 2 * PANEL), dtype), workspace(plan, (batch, 2 * PANEL, n), dtype)
    diagonal, off_diagonal, tau = (plan.allocate((batch, n), it) for it in (real, real, dtype))
    members = max(min(plan.device.sm_count // batch, n // MIN_BLOCK_ROWS), 1)
    # A full block leaves too few registers for complex128.
    most_threads = MAX_THREADS // 2 if dtype.itemsize == 16 else MAX_THREADS
    constants = {"MAX_THREADS": most_threads, "UNROLL": BYTES_IN_FLIGHT // dtype.itemsize}
    arrays = {
        "a": a,
        "left": left,
        "right": right,
        "column": workspace(plan, (batch, n), dtype),
        "dots": plan.allocate((batch, 2 * PANEL + 1 + n), dtype),
        "shares": plan.allocate((batch, members), real),
        "diagonal": diagonal,
        "off_diagonal": off_diagonal,
        "tau": tau,
    }
    for first in range(0, n - 1, PANEL):
        width = min(PANEL, n - 1 - first)
        plan.launch(
            "tridiagonal_panel",
            number_constants(dtype) | constants,
            {
                "arrays": {name: writes_parts(view) for name, view in arrays.items()},
                "counter": writes(counter),
                "panel": struct(INT32, n=n, pitch=a.strides[1], first=first, width=width, members=members),
            },
            grid=batch * members,
            threads=min(max(next_power_of_two(n), MIN_THREADS), most_threads),
            work=cdiv(batch * width * (n - first) ** 2, 16),
            is_cooperative=members > 1,
        )
        if first + width < n - 1:
            rest = slice(first + width, None)
            subtract_product(plan, block(a, rest, rest), block(left, rest), block(right, columns=rest))
    return Tridiagonal(
        diagonal, off_diagonal, block(a, slice(1, None), slice(n - 1)), block(tau, columns=slice(n - 1))
    )
