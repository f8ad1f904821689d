"""An in-place broadcast sum, `a += b` for a matrix and a row, as a user would write it in each language."""

from typing import Any

import rawkern as rk
import rawkern.numba_src  # (patches NumPy for Numba's own launches)

# isort: split
from numba import cuda

SOURCE = """
__global__ void add_row(float* a, const float* b, int rows, int columns) {
    const int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
    if (i < rows && j < columns) a[(long long)i * columns + j] += b[j];
}
"""


@cuda.jit
def add_row(a: Any, b: Any) -> None:
    j, i = cuda.grid(2)
    if i < a.shape[0] and j < a.shape[1]:
        a[i, j] += b[j]


in_c, in_numba = rk.kernel(SOURCE, "add_row"), rk.kernel(add_row)
