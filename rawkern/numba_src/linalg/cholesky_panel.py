"""For each panel of a batch, which is up to WIDTH wide: the Cholesky factor l of its top square.

Below that go the panel's other rows times inverse(l).conj().T.

Algorithm: the right-looking Cholesky factorisation.

A thread holds one row in registers, and shifts it left at each column, so that the loop needs no unrolling.
Every block factors the top square for itself in its first WIDTH threads, so no block waits for another. The
batch lies along y and z. Both arrays have dense columns, so that neighbouring threads touch neighbouring
addresses, and each moves once. Nothing above the diagonal counts, or is stored. The panel starts at row
`first` of a matrix, whose `info` is as in cholesky_team.
"""

from numba import cuda

from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    carve,
    int32,
    int64,
    registers,
    select,
    strided,
    unrolled,
)
from rawkern.numba_src.lib.number import arithmetic_of
from rawkern.numba_src.lib.pdl import await_earlier_kernels


def build(*, Real: Type, COMPLEX: bool, WIDTH: int, THREADS: int) -> Kernel:
    own, TOPS = arithmetic_of(Real, COMPLEX), 2 * WIDTH
    Number, numbers, scaled, inverse_root = own.Number, own.numbers, own.scaled, own.inverse_root

    @cuda.jit(launch_bounds=THREADS)
    def cholesky_panel(a: Pointer, lower: Pointer, info: Pointer, panel: Group) -> None:
        # A column of the top square, from its diagonal down.
        tops = carve(cuda.shared.array(TOPS, Number, alignment=16), 0, Number)
        width, thread = int32(panel.width), cuda.threadIdx.x
        matrix = int64(cuda.blockIdx.z) * cuda.gridDim.y + cuda.blockIdx.y
        row = thread + select(thread < WIDTH, 0, cuda.blockIdx.x * (THREADS - WIDTH))
        await_earlier_kernels()
        if matrix >= panel.batch:
            return

        # Load. A thread past the last row repeats it.
        source = advance(numbers(a), matrix * panel.stride_a + min(row, panel.rows - 1))
        target, rest = advance(numbers(lower), matrix * panel.stride_l + row), registers(Number, WIDTH)
        stores = row < panel.rows and (thread >= WIDTH or cuda.blockIdx.x == 0)
        for j in unrolled(WIDTH):
            rest[j] = source[j * panel.pitch_a] if j < width else Number(0)

        failed = int32(0)
        for k in strided(0, width, 1):
            # Share column k, and divide it by the pivot's root.
            top = advance(tops, (k & 1) * WIDTH)
            if k <= thread < WIDTH:
                top[int32(thread - k)] = rest[0]
            cuda.syncthreads()
            pivot = top[0].real
            scale = inverse_root(pivot)
            if not pivot > Real(0) and not failed:
                failed = int32(panel.first + k + 1)
            entry = scaled(select(thread == k, Number(pivot), rest[0]), scale)
            factor = scaled(entry, scale)
            if stores and thread >= k:
                target[k * panel.pitch_l] = entry

            # Update the later columns. More checks for their end would each make the loads wait.
            for j in unrolled(WIDTH - 1):
                if j + 1 == WIDTH // 2 and j + 1 >= int32(width - k):
                    break
                rest[j] = rest[j + 1] - factor * top[j + 1].conjugate()
        if cuda.blockIdx.x == 0 and thread == 0 and (panel.first == 0 or info[matrix] == 0):
            info[matrix] = failed

    return cholesky_panel
