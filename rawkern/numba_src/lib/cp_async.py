"""Copies from global to shared memory that pass no register and run in the background (sm_80)."""

from rawkern.numba_src.lib.base import Function, ptx, reused


@reused
def make_copy_async(BYTES: int) -> Function:
    """Fill 4, 8 or 16 aligned bytes with the first `valid` bytes of `source`, and then zeros."""
    cache = "cg" if BYTES == 16 else "ca"  # only 16 can pass by L1
    text = f"cp.async.{cache}.shared.global.L2::128B [$target], [$source], {BYTES}, $valid;"
    return ptx(text, target="r", source="l", valid="r")


copy_async = make_copy_async(16)
# Makes a group of this thread's copies since the last commit.
copy_commit = ptx("cp.async.commit_group;")
# Waits for all but this thread's last `pending` groups. Other threads see the data after a barrier.
copy_wait = ptx("cp.async.wait_group $pending;", pending="n")
