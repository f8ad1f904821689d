"""The functions of `rawkern.linalg`."""
