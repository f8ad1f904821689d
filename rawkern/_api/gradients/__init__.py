"""Reverse-mode gradients: the tape, a rule for each op, and the public transforms."""
