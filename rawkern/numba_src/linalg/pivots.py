"""The search for a pivot: the largest magnitude, and of equal ones the first. NaN never beats a number."""

from rawkern.numba_src.lib.base import Group, device
from rawkern.numba_src.lib.block_reduce import make_combine_row


@device
def better(a: Group, b: Group) -> Group:
    """A candidate is a magnitude, and where it is."""
    return b if b[0] > a[0] or (b[0] == a[0] and b[1] < a[1]) else a


best_of = make_combine_row(better, 1)
