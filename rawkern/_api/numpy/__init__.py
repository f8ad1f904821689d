"""NumPy's functions, on the device."""
