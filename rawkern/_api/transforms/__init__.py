"""What turns a user's function or source into launches: `fuse`, `jit`, `kernel` and `map_chunks`."""
