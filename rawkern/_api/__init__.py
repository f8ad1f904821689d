"""The public functions: signatures, docstrings and operators."""
