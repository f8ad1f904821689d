"""One pure planner for each family of kernels. A planner sees layouts and alignment, never addresses."""
