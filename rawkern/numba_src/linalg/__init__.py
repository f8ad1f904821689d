"""Factorisations and solvers."""
