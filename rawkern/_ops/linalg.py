"""Factorisations and solves. Each takes one batch axis, and matrices that are not empty."""

from rawkern._ops.op import Op
from rawkern._plan.linalg.cholesky import plan_cholesky
from rawkern._plan.linalg.eigh import plan_eigh
from rawkern._plan.linalg.householder import plan_form_q, plan_householder, plan_reflected
from rawkern._plan.linalg.jacobi import plan_jacobi
from rawkern._plan.linalg.lu import plan_lu, plan_solve, plan_swapped
from rawkern._plan.linalg.small_qr import plan_small_qr
from rawkern._plan.linalg.triangular import plan_solve_triangular

LU = Op("lu_factor", plan_lu, takes_complex=True)
SOLVE = Op("solve", plan_solve, takes_complex=True)
SWAPPED = Op("swap_rows", plan_swapped, takes_complex=True)
SOLVE_TRIANGULAR = Op("solve_triangular", plan_solve_triangular, takes_complex=True)
CHOLESKY = Op("cholesky", plan_cholesky, takes_complex=True)
SMALL_QR = Op("qr", plan_small_qr, takes_complex=True)
HOUSEHOLDER = Op("householder", plan_householder, takes_complex=True)
REFLECTED = Op("reflect", plan_reflected, takes_complex=True)
FORM_Q = Op("form_q", plan_form_q, takes_complex=True)
JACOBI = Op("jacobi", plan_jacobi, takes_complex=True)
EIGH = Op("eigh", plan_eigh, takes_complex=True)
