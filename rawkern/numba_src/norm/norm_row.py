"""y = (x - mean) / sqrt(variance + eps) * weight + bias along each row. Without CENTRED, the mean is 0.

Algorithm: layer norm or RMS norm in registers, with Chan's parallel variance.

A group of LANES neighbouring threads, or a CLUSTER of blocks, holds a row in registers, so x is read once and
y written once. A lane owns VECTORS vectors, a group's width apart. It finds its own moments, so that the
group synchronises only once. The mean is the row's first element plus an offset, which keeps every digit of
the spread. Assumes that WIDTH divides the rows, and that y, the weight and the bias are contiguous.
"""

import math

from numba import cuda

from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pack,
    Pointer,
    Type,
    advance,
    carve,
    cluster_dims,
    compute_type,
    device,
    int32,
    load,
    make_pack,
    read,
    registers,
    select,
    size_of,
    store,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, make_combine_row, sync_cluster
from rawkern.numba_src.lib.llvm.operands import values_of
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.row import keep_packed


def build(
    *,
    Element: Type,
    Weight: Type,
    Bias: Type,
    Index: Type,
    RANK: int,
    THREADS: int,
    BLOCKS: int,
    LANES: int,
    CLUSTER: int,
    VECTORS: int,
    WIDTH: int,
    CENTRED: bool,
    SCALED: bool,
    SHIFTED: bool,
) -> Kernel:
    Real, Held = compute_type(Element), Pack(Element, WIDTH)
    THREADS_PER_ROW, SLOTS = LANES * CLUSTER, THREADS // WARP * CLUSTER
    Moments = values_of([Real] * 3)  # a count, the mean, and the sum of squares about it
    SLOT_BYTES = SLOTS * 3 * size_of(Real)

    @device
    def merge_moments(a: Group, b: Group) -> Group:
        """Merge the moments of two sets of elements, by Chan's update."""
        if not CENTRED:
            return Real(0), Real(0), a[2] + b[2]
        count, apart = a[0] + b[0], b[1] - a[1]
        moved = apart * (b[0] / max(count, Real(1)))
        return count, a[1] + moved, a[2] + b[2] + apart * (moved * a[0])

    locate, combine_row = make_locate(Index, RANK, 1), make_combine_row(merge_moments, CLUSTER)

    @cuda.jit(launch_bounds=(THREADS, BLOCKS))
    def norm_row(
        x: Pointer,
        weight: Pointer,
        bias: Pointer,
        y: Pointer,
        offset_calc: Group,
        rows: int,
        count: int,
        stride: int,
        eps: float,
    ) -> None:
        cluster_dims(CLUSTER)
        slots = carve(cuda.shared.array(SLOT_BYTES, uint8, alignment=16), 0, Moments)
        first = int32((cuda.blockIdx.x % CLUSTER * LANES + cuda.threadIdx.x % LANES) * WIDTH)
        row = Index(cuda.blockIdx.x // CLUSTER * (THREADS // LANES) + cuda.threadIdx.x // LANES)
        step = Index(1) if WIDTH > 1 else stride

        # Load. A group past the last row has an empty one.
        start, packs, values = registers(Index, 1), registers(Held, VECTORS), registers(Real, WIDTH)
        locate(row, offset_calc, start)
        left = select(row < rows, int32(count - first), 0)
        source = advance(x, Index(start[0] + first * step))
        for v in unrolled(VECTORS):
            if v * THREADS_PER_ROW * WIDTH < left:
                packs[v] = load(source, Index(v * THREADS_PER_ROW * WIDTH * step), WIDTH)
        pivot = read(x, start[0]) if CENTRED and row < rows else Real(0)
        if CLUSTER > 1:
            sync_cluster()

        # The lane's moments.
        own = offset = squares = Real(0)
        if CENTRED:
            for v in unrolled(VECTORS):
                part = Real(0)
                for i in unrolled(WIDTH):
                    part += packs[v][i] - pivot
                if v * THREADS_PER_ROW * WIDTH < left:
                    own, offset = own + Real(WIDTH), offset + part
                packs[v] = keep_packed(packs[v])
            offset /= max(own, Real(1))
        for v in unrolled(VECTORS):
            part = Real(0)
            for i in unrolled(WIDTH):
                part += (packs[v][i] - pivot - offset) * (packs[v][i] - pivot - offset)
            if v * THREADS_PER_ROW * WIDTH < left:
                squares += part

        # The row's moments.
        _, offset, squares = combine_row((own, offset, squares), slots, LANES)
        scale = Real(1) / math.sqrt(squares / Real(count) + eps)
        offset = offset if CENTRED else Real(0)

        # Normalise and store.
        target = advance(y, Index(row * count))
        for v in unrolled(VECTORS):
            at = first + v * THREADS_PER_ROW * WIDTH
            if v * THREADS_PER_ROW * WIDTH >= left:
                return
            held = keep_packed(packs[v])
            for i in unrolled(WIDTH):
                values[i] = (held[i] - pivot - offset) * scale
                if SCALED:
                    values[i] *= Real(load(weight, at, WIDTH)[i])
                if SHIFTED:
                    values[i] += Real(load(bias, at, WIDTH)[i])
            store(target, at, make_pack(Element, values, WIDTH))

    return norm_row
