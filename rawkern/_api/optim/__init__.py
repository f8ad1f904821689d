"""The optimizers of `rk.optim`."""
