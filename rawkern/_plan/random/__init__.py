"""The planners of random fills."""
