"""A ring of shared-memory stages that a producer thread fills by TMA and consumer warps empty.

Each stage has a "full" and an "empty" barrier. In a cluster a producer also writes to the other
blocks' stages, so a stage is empty only once the consumers of every block have released it.
A position counts from 0 through two laps of the ring: that gives both a stage and a parity.
"""

from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.lib.base import device, int32, ptx, uint32
from rawkern.numba_src.lib.mbarrier import (
    BARRIER_BYTES,
    barrier_arrive,
    barrier_arrive_at,
    barrier_expect,
    barrier_init,
    barrier_wait,
    fence_barrier_init,
)

_cluster_arrive, _cluster_wait = ptx("barrier.cluster.arrive.relaxed;"), ptx("barrier.cluster.wait;")


class Pipeline(NamedTuple):
    barriers: int  # the shared address of 2 * stages barriers
    stages: int
    cluster: int


@device
def stage_at(ring: Pipeline, position: int) -> int:
    return position if position < ring.stages else int32(position - ring.stages)


@device
def next_position(ring: Pipeline, position: int) -> int:
    following = int32(position + 1)
    return following if following < 2 * ring.stages else int32(0)


@device
def full_barrier(ring: Pipeline, position: int) -> int:
    return int32(ring.barriers + stage_at(ring, position) * BARRIER_BYTES)


@device
def empty_barrier(ring: Pipeline, position: int) -> int:
    return int32(full_barrier(ring, position) + ring.stages * BARRIER_BYTES)


@device
def open_pipeline(ring: Pipeline, consumer_warps: int) -> None:
    """Set up the pipeline's barriers. Every thread of the cluster calls this once."""
    if cuda.threadIdx.x == 0:
        for stage in range(ring.stages):
            barrier_init(full_barrier(ring, int32(stage)), 1)
            barrier_init(empty_barrier(ring, int32(stage)), consumer_warps * ring.cluster)
        fence_barrier_init()
    if ring.cluster > 1:
        _cluster_arrive()
        _cluster_wait()
    else:
        cuda.syncthreads()


# ---- The producer's side ----


@device
def wait_empty(ring: Pipeline, position: int) -> None:
    barrier_wait(empty_barrier(ring, position), position < ring.stages)


@device
def acquire_stage(ring: Pipeline, position: int, byte_count: int) -> int:
    """Claim a stage for that many bytes of copies, from whichever block. Returns the barrier to signal."""
    wait_empty(ring, position)
    barrier_expect(full_barrier(ring, position), byte_count)
    return full_barrier(ring, position)


@device
def close_pipeline(ring: Pipeline, position: int) -> None:
    """Keep the block alive for as long as other blocks may arrive at its barriers."""
    if ring.cluster == 1:
        return
    for _ in range(ring.stages):
        wait_empty(ring, position)
        position = next_position(ring, position)


# ---- The consumers' side: whole warps call these ----


@device
def wait_full(ring: Pipeline, position: int) -> None:
    barrier_wait(full_barrier(ring, position), position >= ring.stages)


@device
def release_stage(ring: Pipeline, position: int) -> None:
    lane = int32(cuda.threadIdx.x & 31)
    if lane >= ring.cluster:
        return
    if ring.cluster > 1:
        barrier_arrive_at(empty_barrier(ring, position), lane)
    else:
        barrier_arrive(empty_barrier(ring, position))


@device
def skip_stages(ring: Pipeline, position: int, count: int) -> int:
    """The position after `count` stages that other consumers take."""
    return int32(uint32(position + count) % uint32(2 * ring.stages))


# Named barriers, by which consumers take turns or meet: `count` threads in all must sync or arrive.
sync_at = ptx("bar.sync $barrier, $count;", barrier="r", count="r")
arrive_at = ptx("bar.arrive $barrier, $count;", barrier="r", count="r")
