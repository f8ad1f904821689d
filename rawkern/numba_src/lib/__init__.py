"""What the Numba kernels share. Each module has its twin in cuda_src/lib, but for `atomic` and `llvm`."""
