"""All that touches llvmlite or Numba's extension API, kept apart because numba-cuda's successor has another."""
