"""A block's TILE_M x TILE_N tile of a product by mma.sync, wherever its operands come from.

A warp owns WARP_M x WARP_N of the tile. All threads fill a ring of STAGES by cp.async, 128 bytes of k to a
stage. float32 values are rounded to tf32 in registers or, with two PLANES (tf32x3), `split_tf32` makes a
high and a low part of each. If the sums are float64, they are widened to that instead, and lose nothing.
"""

from typing import NamedTuple

from numba import cuda
from numba.cuda import libdevice

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Pointer,
    Type,
    advance,
    carve,
    device,
    float32,
    float64,
    from_bits,
    int32,
    registers,
    reused,
    shared_address,
    size_of,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.cp_async import copy_commit, copy_wait
from rawkern.numba_src.lib.mma import MMA_M, MMA_N, fragment_type, make_mma, mma_k, round_to_tf32
from rawkern.numba_src.lib.staged import Staged
from rawkern.numba_src.lib.tiles import split


class StagedProduct(NamedTuple):
    multiply_stages: Function
    pair_in_tile: Function
    ACCUMULATORS: int


@reused
def make_multiply_slice(
    T: Type, Sum: Type, split_tf32: Function, DOWN: int, ACROSS: int, PLANES: int
) -> Function:
    mma, HELD_A, HELD = make_mma(float64 if Sum == float64 else T), 4 * DOWN, 4 * DOWN + 2 * ACROSS

    @device
    def multiply(acc: Pointer, held: Pointer) -> None:
        for at in unrolled(DOWN * ACROSS):
            of_a, of_b = at // ACROSS * 4, HELD_A + at % ACROSS * 2
            mma(advance(acc, 4 * at), advance(held, of_a), advance(held, of_b))

    @device
    def multiply_widened(acc: Pointer, held: Pointer) -> None:
        wide = registers(float64, HELD)
        for i in unrolled(HELD):
            wide[i] = from_bits(float32, held[i])
        multiply(acc, wide)

    @device
    def multiply_rounded(acc: Pointer, held: Pointer) -> None:
        for i in unrolled(HELD):
            held[i] = round_to_tf32(from_bits(float32, held[i]))
        multiply(acc, held)

    @device
    def multiply_planes(acc: Pointer, held: Pointer) -> None:
        low, terms = registers(int32, HELD), registers(float32, 4)
        for i in unrolled(HELD):
            parts = split_tf32((from_bits(float32, held[i]),), ())
            held[i], low[i] = libdevice.float_as_int(parts[0]), round_to_tf32(parts[1])
        for at in unrolled(DOWN * ACROSS):
            of_a, of_b = at // ACROSS * 4, HELD_A + at % ACROSS * 2
            # The tensor cores truncate as they accumulate, so they start from zero, small terms first.
            for i in unrolled(4):
                terms[i] = 0
            mma(terms, advance(low, of_a), advance(held, of_b))
            mma(terms, advance(held, of_a), advance(low, of_b))
            mma(terms, advance(held, of_a), advance(held, of_b))
            for i in unrolled(4):
                acc[4 * at + i] += terms[i]

    if float32 != T:
        return multiply
    return multiply_widened if Sum == float64 else multiply_planes if PLANES > 1 else multiply_rounded


@reused
def make_staged_product(
    fetch: Function,
    staged: tuple[Staged, Staged],
    split_tf32: Function,
    T: Type,
    Sum: Type,
    Index: Type,
    TILE_N: int,
    WARP_M: int,
    WARP_N: int,
    STAGES: int,
    PLANES: int,
) -> StagedProduct:
    """`fetch(stage, depth, sources)` starts the copies of a's part of a stage and then b's.

    `depth` values of k are left. Past the end, that is 0 or less, and it must read nothing. It returns its
    `sources` for the next call.
    """
    (start_a, gather_a, BYTES_A), (start_b, gather_b, BYTES_B) = (
        (it.start, it.gather, it.BYTES) for it in staged
    )
    Fragment, WARPS_N, TILE_K, MMA_K = fragment_type(T), TILE_N // WARP_N, 128 // size_of(T), mma_k(T)
    SLICES, STAGE_BYTES = TILE_K // MMA_K, BYTES_A + BYTES_B
    # A warp's mmas, and a thread's fragments for one slice of k.
    DOWN, ACROSS = WARP_M // MMA_M, WARP_N // MMA_N
    HELD_A, HELD = 4 * DOWN, 4 * DOWN + 2 * ACROSS
    ACCUMULATORS, HELD_TWICE = 4 * DOWN * ACROSS, 2 * HELD
    assert STAGES > 1
    multiply_slice = make_multiply_slice(T, Sum, split_tf32, DOWN, ACROSS, PLANES)

    @device
    def warp_corner() -> tuple[int, int]:
        y, x = split(cuda.threadIdx.x >> 5, WARPS_N)
        return int32(y * WARP_M), int32(x * WARP_N)

    @device
    def pair_in_tile(pair: int) -> tuple[int, int]:
        """The row and column in the tile of this thread's acc[2 * pair]."""
        (y, x), lane = warp_corner(), cuda.threadIdx.x & 31
        row = y + pair // 2 // ACROSS * MMA_M + pair % 2 * 8 + (lane >> 2)
        return int32(row), int32(x + pair // 2 % ACROSS * MMA_N + (lane & 3) * 2)

    @device
    def gather(held: Pointer, memory: Pointer, own: Group, stage: int, slice: int) -> None:
        gather_a(advance(held, slice % 2 * HELD), memory, int32(stage + own[0]), slice * MMA_K)
        gather_b(advance(held, slice % 2 * HELD + HELD_A), memory, int32(stage + own[1]), slice * MMA_K)

    @device
    def multiply_stages(acc: Pointer, memory: Pointer, K: int, sources: Group) -> None:
        # Start on every stage, and wait for the first.
        shared, (y, x) = shared_address(carve(memory, 0, uint8)), warp_corner()
        for i in range(STAGES):
            if Index(K - i * TILE_K) > 0:
                sources = fetch(int32(shared + i * STAGE_BYTES), Index(K - i * TILE_K), sources)
            copy_commit()
        own, held = (start_a(y), int32(BYTES_A + start_b(x))), registers(Fragment, HELD_TWICE)
        for i in unrolled(ACCUMULATORS):
            acc[i] = 0
        copy_wait(STAGES - 1)
        cuda.syncthreads()
        gather(held, memory, own, int32(0), int32(0))

        # Multiply. Each slice is read one step early, so a stage is free from the barrier before its last.
        stage, depth = int32(0), K
        while depth > 0:
            spent = stage
            for slice in unrolled(SLICES):
                if slice == SLICES - 1:
                    copy_wait(STAGES - 2)
                    cuda.syncthreads()
                    stage = int32(stage + STAGE_BYTES) if stage < (STAGES - 1) * STAGE_BYTES else int32(0)
                gather(held, memory, own, stage, int32((slice + 1) % SLICES))
                if slice == SLICES - 1:
                    sources = fetch(int32(shared + spent), Index(depth - STAGES * TILE_K), sources)
                    copy_commit()
                multiply_slice(acc, advance(held, slice % 2 * HELD))
            depth = Index(depth - TILE_K)
        copy_wait(0)

    return StagedProduct(multiply_stages, pair_in_tile, ACCUMULATORS)
