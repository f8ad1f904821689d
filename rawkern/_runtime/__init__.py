"""Devices, stream ordering and launching: all that is the same for both back ends."""
