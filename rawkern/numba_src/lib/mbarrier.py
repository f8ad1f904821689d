"""Barriers in shared memory that count arrivals and bytes (sm_90). Each is known by its shared address.

A phase ends when the expected threads have arrived and the announced bytes have landed.
"""

from rawkern.numba_src.lib.base import device, ptx

BARRIER_BYTES = 8

barrier_init = ptx("mbarrier.init.shared::cta.b64 [$barrier], $arrivals;", barrier="r", arrivals="r")
# Makes new barriers visible to TMA and the cluster. A block or cluster barrier must follow.
fence_barrier_init = ptx("fence.mbarrier_init.release.cluster;")
barrier_arrive = ptx("mbarrier.arrive.shared::cta.b64 _, [$barrier];", barrier="r")
# Arrives, and announces bytes that TMA will deliver.
barrier_expect = ptx(
    "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$barrier], $count;", barrier="r", count="r"
)

_map_to_rank = ptx(
    "mapa.shared::cluster.u32 $result, $own, $rank;", returns="r", pure=True, own="r", rank="r"
)
_arrive_remote = ptx("mbarrier.arrive.shared::cluster.b64 _, [$barrier];", barrier="r")
_try_wait = ptx(
    "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [$barrier], $parity;"
    " selp.b32 $result, 1, 0, p; }",
    returns="r",
    barrier="r",
    parity="r",
)


@device
def barrier_arrive_at(barrier: int, rank: int) -> None:
    """Arrive at the same barrier in the cluster's block of that rank."""
    _arrive_remote(_map_to_rank(barrier, rank))


@device
def barrier_wait(barrier: int, parity: int) -> None:
    """Wait for the end of the phase of that parity. On a new barrier, parity 1 has already ended."""
    while True:
        if _try_wait(barrier, parity):
            return
