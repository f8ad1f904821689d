"""Factorisations and solves. Each takes one batch axis, and matrices that are not empty."""

from collections.abc import Callable
from typing import Any

from rawkern._ops.op import Op
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import plan_interleaved
from rawkern._plan.linalg.cholesky import plan_cholesky
from rawkern._plan.linalg.householder import plan_form_q, plan_householder, plan_reflected
from rawkern._plan.linalg.jacobi import plan_jacobi
from rawkern._plan.linalg.lu import plan_lu, plan_solve, plan_swapped
from rawkern._plan.linalg.triangular import plan_solve_triangular


def _op(name: str, planner: Callable[..., Any]) -> Op:
    """An op whose last setting says, for each operand, whether it comes as its real and imaginary part."""

    def plan_whole(plan: PlanBuilder, *given: Any) -> Any:
        rest = iter(given[:-1])
        views = [plan_interleaved(plan, next(rest), next(rest)) if it else next(rest) for it in given[-1]]
        return planner(plan, *views, *rest)

    return Op(name, plan_whole, takes_complex=True, takes_parts=True)


LU = _op("lu_factor", plan_lu)
SOLVE = _op("solve", plan_solve)
SWAPPED = _op("swap_rows", plan_swapped)
SOLVE_TRIANGULAR = _op("solve_triangular", plan_solve_triangular)
CHOLESKY = _op("cholesky", plan_cholesky)
HOUSEHOLDER = _op("householder", plan_householder)
REFLECTED = _op("reflect", plan_reflected)
FORM_Q = _op("form_q", plan_form_q)
JACOBI = _op("jacobi", plan_jacobi)
