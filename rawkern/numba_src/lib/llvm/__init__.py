"""All that touches llvmlite or Numba's extension API, which numba-cuda's successor replaces."""
