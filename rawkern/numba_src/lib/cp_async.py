"""Copies from global to shared memory that pass no register and run in the background (sm_80)."""

from rawkern.numba_src.lib.base import ptx

# Fills 16 aligned bytes with the first `valid` bytes of `source`, and then zeros.
copy_async = ptx(
    "cp.async.cg.shared.global.L2::128B [$target], [$source], 16, $valid;", target="r", source="l", valid="r"
)
# Makes a group of this thread's copies since the last commit.
copy_commit = ptx("cp.async.commit_group;")
# Waits for all but this thread's last `pending` groups. Other threads see the data after a barrier.
copy_wait = ptx("cp.async.wait_group $pending;", pending="n")
