"""The planners of sorting and top-k."""
