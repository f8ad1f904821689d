"""The planners of elementwise functions and copies."""
