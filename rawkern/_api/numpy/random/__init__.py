"""What is behind `rk.random`."""
