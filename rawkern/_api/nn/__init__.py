"""The functions of `rk.nn`."""
