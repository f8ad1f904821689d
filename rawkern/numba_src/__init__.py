"""The Numba kernels, one to a file, under the same names as their twins in cuda_src.

Private: they are here to be read, and any release may change them. Each module's `build` takes the
compile-time constants and returns a `@cuda.jit` kernel.
"""

import numpy as np

__all__: list[str] = []

# numba-cuda 0.30 refers to this alias, which NumPy 2.5 removed.
vars(np).setdefault("row_stack", np.vstack)
