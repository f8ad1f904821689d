"""y = epilogue(x convolved with w, extras) for halves in many narrow groups, on tensor cores from sm_80 on.

Algorithm: a direct convolution from a shared tile with its halo, with the filters held in registers.

A block owns a slab of 64 channels, and takes tiles of TILE_H x TILE_W results in turn. A warp owns 16 of the
slab's filters, as two octets. For 16 pixels at a time, it multiplies each tap's channels by an octet's
weights. So x moves once, with the halos from L2, and y once. Groups of under 8 channels share an octet, as a
block-diagonal matrix. Assumes as many filters as channels in a group, a power of two up to 32; a multiple of
16 channels in all; and that channels lie in aligned vectors, of 8 in x and 2 in w.
"""

from typing import Any

from numba import cuda

from rawkern.numba_src.conv.image import make_is_below
from rawkern.numba_src.conv.patches import make_store_pixel
from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    carve,
    device,
    float32,
    int32,
    registers,
    select,
    shared_address,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.cp_async import copy_async, copy_commit, copy_wait
from rawkern.numba_src.lib.epilogue import EpilogueParams, make_finish
from rawkern.numba_src.lib.llvm.threads import shuffle_xor
from rawkern.numba_src.lib.mma import MMA_M, load_matrices, make_mma, make_mma_one_chunk
from rawkern.numba_src.lib.pdl import await_earlier_kernels
from rawkern.numba_src.lib.tiles import place_tile, split

THREADS, SLAB = 128, 64
PITCH = 2 * SLAB + 16  # a pixel's bytes, padded to spread over the banks


def build(
    *,
    Input: Type,
    Outputs: Group,
    Index: Type,
    CHANNELS: int,
    TILE_H: int,
    TILE_W: int,
    TAPS_H: int,
    TAPS_W: int,
    STRIDE_H: int,
    STRIDE_W: int,
    DILATION_H: int,
    DILATION_W: int,
    WIDTH_C: int,
    BLOCKS_PER_SM: int,
    **epilogue: Any,
) -> Kernel:
    HALO_H = (TILE_H - 1) * STRIDE_H + (TAPS_H - 1) * DILATION_H + 1
    HALO_W = (TILE_W - 1) * STRIDE_W + (TAPS_W - 1) * DILATION_W + 1
    # A row of the halo is padded too, so that the banks run on from a tile's last pixel in one row to its
    # first in the next.
    ROW_PITCH = HALO_W * PITCH + (TILE_W - HALO_W) % 8 * 16
    # A load brings 16 channels of 16 pixels. An octet meets both halves of that, or only its own.
    PER_TAP, MEETS = (CHANNELS + 15) // 16, 2 if CHANNELS > 8 else 1
    LOADS = TAPS_H * TAPS_W * PER_TAP
    WEIGHTS = LOADS * 2 * MEETS
    is_below, mma = make_is_below(Index), make_mma(Input) if MEETS > 1 else make_mma_one_chunk(Input)
    store_pixel = make_store_pixel(make_finish(Index, WIDTH_C, **epilogue), Outputs, Index, WIDTH_C, 4)

    @device
    def load_weights(weights: Pointer, w: Pointer, strides: Group) -> None:
        """This lane's weights, for the warp's 16 filters at `w`, which counts pairs of channels."""
        filter, pair = (cuda.threadIdx.x & 31) >> 2, (cuda.threadIdx.x & 3) * 2
        on_diagonal = CHANNELS >= 8 or pair // CHANNELS == filter // CHANNELS
        w = advance(w, Index(filter * strides.filter + pair % CHANNELS // 2))
        for i in unrolled(WEIGHTS):
            tap, part = divmod(i // (2 * MEETS), PER_TAP)
            offset = i // MEETS % 2 * 8 * strides.filter + part * 8 + i % MEETS * 4
            offset += tap // TAPS_W * strides.row + tap % TAPS_W * strides.column
            weights[i] = int32(w[Index(offset)]) if on_diagonal else int32(0)

    @device
    def fetch_halo(
        shared: int, x: Pointer, wanted: bool, top: int, left: int, image: Group, strides: Group
    ) -> None:
        """Start to copy the slab's part of the pixels from (top, left) on.

        `x` is at this thread's channels, if `wanted`.
        """
        at = int32(cuda.threadIdx.x >> 3)
        while at < HALO_H * HALO_W:
            down, across = split(at, HALO_W)
            row, column = Index(top + down), Index(left + across)
            inside = wanted & is_below(row, image.height) & is_below(column, image.width)
            offset = select(inside, Index(row * strides.row + column * strides.column), 0)
            target = shared + down * ROW_PITCH + across * PITCH + (cuda.threadIdx.x & 7) * 16
            copy_async(target, advance(x, offset), select(inside, 16, 0))
            at = int32(at + THREADS // 8)
        copy_commit()

    @device
    def multiply(acc: Pointer, weights: Pointer, corner: int, kept: bool) -> None:
        """Sum the windows of 16 pixels, of which each lane names one by its `corner`.

        Unless `kept`, a lane reads zeros.
        """
        words = registers(int32, 4)
        for i in unrolled(8):
            acc[i] = 0
        for at in unrolled(LOADS):
            tap = at // PER_TAP
            skipped = tap // TAPS_W * DILATION_H * ROW_PITCH + tap % TAPS_W * DILATION_W * PITCH
            load_matrices(words, int32(corner + skipped + at % PER_TAP * 32), False)
            for i in unrolled(4):
                words[i] = select(kept, words[i], 0)
            for octet in unrolled(2):
                own = advance(weights, (2 * at + octet) * MEETS)
                mma(advance(acc, 4 * octet), advance(words, 0 if MEETS > 1 else 2 * octet), own)

    @device
    def keep_groups_apart(acc: Pointer, weights: Pointer, corner: int) -> None:
        """A zero off the diagonal makes NaN of another group's infinity or NaN.

        Then each group is summed again, by itself.
        """
        spoilt, alone, group = False, registers(float32, 8), int32(0)
        for i in unrolled(8):
            spoilt |= acc[i] != acc[i]
        if not cuda.any_sync(-1, spoilt):
            return
        while group < 8 // CHANNELS:
            kept = (cuda.threadIdx.x & 3) * 2 // CHANNELS == group
            multiply(alone, weights, corner, kept)
            for i in unrolled(8):
                acc[i] = select(kept, alone[i], acc[i])
            group = int32(group + 1)

    @cuda.jit(launch_bounds=(THREADS, BLOCKS_PER_SM))
    def conv_grouped(
        x: Pointer,
        w: Pointer,
        y: Group,
        extras: Group,
        extra_calc: Group,
        extra_steps: Group,
        scalars: Group,
        pixels: Group,
        tiling: Group,
        extents: Group,
        image: Group,
        steps: Group,
        strides_x: Group,
        strides_w: Group,
        results: Group,
        tile_count: int,
    ) -> None:
        """`tiling` counts the tiles of one image, and `results` its results."""
        shared = shared_address(carve(cuda.shared.array(0, uint8, alignment=128), 0, uint8))
        (warp, lane), N = split(cuda.threadIdx.x, 32), extents.filters
        copied = Index(cuda.blockIdx.x * SLAB + (lane & 7) * 8)
        first_filter = Index(cuda.blockIdx.x * SLAB + warp * 16)
        params = EpilogueParams(extras, extra_calc, extra_steps, scalars, 0, 0, extents.pixels, N)
        own_channels = int32(shared + warp // PER_TAP * PER_TAP * 32 + (lane >> 4) * 16)
        weights, acc, run = registers(int32, WEIGHTS), registers(float32, 8), registers(float32, 4)
        await_earlier_kernels()
        load_weights(
            weights, advance(w, Index(min(first_filter, Index(N - 16)) * strides_w.filter)), strides_w
        )

        index, odd = int32(cuda.blockIdx.y), lane & 1 == 1
        while index < tile_count:
            # Bring in the tile.
            tile = place_tile(index, tiling)
            top, left = Index(tile.row * TILE_H), Index(tile.column * TILE_W)
            own_x = advance(x, Index(tile.batch * strides_x.image + min(copied, Index(N - 8))))
            halo = Index(top * STRIDE_H - image.top_padding), Index(left * STRIDE_W - image.left_padding)
            cuda.syncthreads()
            fetch_halo(shared, own_x, copied < N, halo[0], halo[1], image, strides_x)
            copy_wait(0)
            cuda.syncthreads()

            first = int32(0)
            while first < TILE_H * TILE_W and first_filter < N:
                # Multiply.
                down, across = split(min(int32(first + (lane & 15)), int32(TILE_H * TILE_W - 1)), TILE_W)
                corner = int32(own_channels + down * STRIDE_H * ROW_PITCH + across * STRIDE_W * PITCH)
                multiply(acc, weights, corner, True)
                if CHANNELS < 8:
                    keep_groups_apart(acc, weights, corner)

                # Finish and store. Neighbouring lanes trade, so that each has four filters of one octet.
                for h in unrolled(2):
                    for i in unrolled(2):
                        low, high = acc[2 * h + i], acc[4 + 2 * h + i]
                        theirs = shuffle_xor(select(odd, low, high), 1)
                        run[i], run[2 + i] = select(odd, theirs, low), select(odd, high, theirs)
                    down, across = split(first + 8 * h + (lane >> 2), TILE_W)
                    row, column = Index(top + down), Index(left + across)
                    if down < TILE_H and row < results.rows and column < results.columns:
                        pixel = Index((tile.batch * results.rows + row) * results.columns + column)
                        filter = Index(first_filter + (lane & 1) * 8 + (lane & 2) * 2)
                        store_pixel(y, params, run, pixel, filter, pixels, steps.y_filter)
                first = int32(first + MMA_M)
            index = int32(index + cuda.gridDim.y)

    return conv_grouped
