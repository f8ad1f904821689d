"""The planners of gathers, scatters and searches."""
