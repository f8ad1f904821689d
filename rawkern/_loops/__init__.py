"""The loop compiler: from the source of a Python loop over arrays to one kernel."""
