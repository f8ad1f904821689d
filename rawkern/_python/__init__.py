"""Reading and rewriting users' Python functions, for `rk.fuse` and `rk.jit` alike."""
