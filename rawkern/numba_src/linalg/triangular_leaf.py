"""For each lower triangle t of a batch, with up to ROWS * 32 rows: b = inverse(t) @ b, in place.

Algorithm: forward substitution. An upper triangle comes as a view that is flipped both ways.

A block holds t in shared memory, and a warp owns COLUMNS columns of b. A lane holds ROWS rows of those in
registers, and each solved row is passed on by a shuffle, so that only the load needs a barrier. The batch
lies along y and z. b is read once and written once. Nothing above the diagonal counts. With DIVIDES,
`diagonal` is that of t. Otherwise it has the reciprocals or, if `extents.is_unit`, does not count.
"""

from numba import cuda

from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    carve,
    device,
    int32,
    int64,
    registers,
    select,
    strided,
    uint8,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, WARP_BITS
from rawkern.numba_src.lib.llvm.threads import shuffle_xor
from rawkern.numba_src.lib.number import Value, arithmetic_of
from rawkern.numba_src.lib.pdl import await_earlier_kernels
from rawkern.numba_src.linalg.divisor import Divisor, make_division


def build(*, Real: Type, COMPLEX: bool, ROWS: int, COLUMNS: int, DIVIDES: bool, THREADS: int) -> Kernel:
    arithmetic, (divisor_of, over) = arithmetic_of(Real, COMPLEX), make_division(Real, COMPLEX)
    Number, numbers, ORDER, HELD = arithmetic.Number, arithmetic.numbers, ROWS * WARP, ROWS * COLUMNS
    PITCH, LOADS, LINES, ORDER_BITS = (
        ORDER + 1,
        ORDER * ORDER // THREADS,
        THREADS // ORDER,
        ORDER.bit_length() - 1,
    )

    @device
    def solved(value: Value, given: Value, divisor: Divisor) -> Value:
        return over(value, divisor) if DIVIDES else value * given

    @cuda.jit(launch_bounds=THREADS)
    def triangular_leaf(
        t: Pointer,
        diagonal: Pointer,
        b: Pointer,
        steps_t: Group,
        steps_diagonal: Group,
        steps_b: Group,
        extents: Group,
    ) -> None:
        triangle = carve(cuda.shared.array(0, uint8, alignment=16), 0, Number)
        n, thread, lane = int32(extents.rows), cuda.threadIdx.x, int32(cuda.threadIdx.x & (WARP - 1))
        matrix = int64(cuda.blockIdx.z) * cuda.gridDim.y + cuda.blockIdx.y
        first = (int64(cuda.blockIdx.x) * (THREADS // WARP) + (thread >> WARP_BITS)) * COLUMNS
        await_earlier_kernels()
        if matrix >= extents.batch:
            return

        # Load. Neighbouring threads go along the rows of t or, if it is turned, down its columns.
        source = advance(numbers(t), matrix * steps_t.matrix)
        own = advance(numbers(b), matrix * steps_b.matrix + lane * steps_b.row + first * steps_b.column)
        along, across = int32(thread & (ORDER - 1)), int32(thread >> ORDER_BITS)
        entries, x, given = registers(Number, LOADS), registers(Number, HELD), registers(Number, ROWS)
        for i in unrolled(LOADS):
            line = int32(across + i * LINES)
            row, column = select(extents.is_turned, along, line), select(extents.is_turned, line, along)
            entries[i] = (
                source[row * steps_t.row + column * steps_t.column] if column < row < n else Number(0)
            )
        for r in unrolled(ROWS):
            row, given[r] = int32(r * WARP + lane), Number(1)
            if row < n and not extents.is_unit:
                given[r] = numbers(diagonal)[matrix * steps_diagonal.matrix + row * steps_diagonal.row]
            for c in unrolled(COLUMNS):
                is_inside = row < n and first + c < extents.count
                x[r * COLUMNS + c] = (
                    own[r * WARP * steps_b.row + c * steps_b.column] if is_inside else Number(0)
                )
        for i in unrolled(LOADS):
            line = int32(across + i * LINES)
            triangle[int32(select(extents.is_turned, along * PITCH + line, line * PITCH + along))] = entries[
                i
            ]
        cuda.syncthreads()
        if first >= extents.count:
            return

        # Substitute, a warp's height of rows at a time, and store those.
        for r in unrolled(ROWS):
            divisor = divisor_of(given[r])
            for k in strided(0, min(WARP, n - r * WARP), 1):
                for c in unrolled(COLUMNS):
                    known = shuffle_xor(solved(x[r * COLUMNS + c], given[r], divisor), lane ^ k)
                    for later in unrolled(ROWS):
                        at, entry = (
                            later * COLUMNS + c,
                            triangle[int32((later * WARP + lane) * PITCH + r * WARP + k)],
                        )
                        x[at] = select(
                            (later > r) | ((later == r) & (lane > k)), x[at] - entry * known, x[at]
                        )
            for c in unrolled(COLUMNS):
                if r * WARP + lane < n and first + c < extents.count:
                    own[r * WARP * steps_b.row + c * steps_b.column] = solved(
                        x[r * COLUMNS + c], given[r], divisor
                    )

    return triangular_leaf
