"""`rk.jit`: tracing a block program, and laying its blocks out over threads."""
