"""Transpose and matmul, improved one step at a time, in CUDA C and in Numba."""

import rawkern.numba_src  # noqa: F401  (patches NumPy for Numba)
