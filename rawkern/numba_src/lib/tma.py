"""The tensor memory accelerator (sm_90): one thread moves a box between global and shared memory.

Tensor maps here have three axes, x the fastest. What lies outside the tensor loads as zero and is
not stored. With the 128-byte swizzle a box has rows of 128 bytes and is aligned to 1024.
"""

from typing import Any

from rawkern.numba_src.lib.base import device, int32, ptx

SWIZZLE_BYTES = 128

_BOX: dict[str, Any] = {"map": "l", "x": "r", "y": "r", "z": "r"}
_LOAD = "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"

# Starts to fetch a tensor map, ahead of its first use.
prefetch_map = ptx("prefetch.tensormap [$map];", map="l")
tma_load = ptx(_LOAD + " [$target], [$map, {$x, $y, $z}], [$barrier];", target="r", **_BOX, barrier="r")
# Delivers to the same target and barrier in each block of the cluster that has its bit in `ranks`.
tma_multicast = ptx(
    _LOAD + ".multicast::cluster [$target], [$map, {$x, $y, $z}], [$barrier], $ranks;",
    target="r",
    **_BOX,
    barrier="r",
    ranks="h",
)
# Each thread that wrote shared memory calls this before TMA or the tensor cores read it.
fence_async_proxy = ptx("fence.proxy.async.shared::cta;")
tma_store = ptx(
    "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [$map, {$x, $y, $z}], [$source];",
    **_BOX,
    source="r",
)
tma_commit = ptx("cp.async.bulk.commit_group;")
# Waits until all but this thread's last `pending` groups of stores have read their shared memory.
tma_wait = ptx("cp.async.bulk.wait_group.read $pending;", pending="n")


@device
def swizzled(row: int, chunk: int) -> int:
    """Where the swizzle puts a row's `chunk`th 16 bytes, from the start of the box."""
    return int32(row * SWIZZLE_BYTES + (chunk ^ (row & 7)) * 16)
