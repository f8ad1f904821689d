"""Checking and timing workloads against their peers."""
