"""Reduces up to PANEL columns of each Hermitian matrix to real tridiagonal form.

Algorithm: Householder reflectors with delayed updates, as in LAPACK's latrd, at two barriers for each column.

Column j's reflector is I - tau v v^H. With w = tau A v - |tau|^2 (v^H A v) v / 2, it turns A into
A - v w^H - w v^H. The panel puts that off, and gathers `left` = [V W] and `right` = [W V]^H, whose product
the caller subtracts. The column is (alpha, tail) below the diagonal, and v = (1, scale * tail). So the
products with the tail need not wait for its norm, which is one of them. Each v replaces its column of A, with
zeros above it.

`members` blocks share a matrix, and a warp owns a row in both phases. Each column reads both triangles of the
trailing matrix, so a whole reduction moves n^3 / 3 Numbers. Assumes dense rows, entries of at most about 1,
and a cooperative launch if `members` is more than 1. `column` carries over from one panel to the next.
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
    quotient,
    registers,
    select,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, WARP_BITS
from rawkern.numba_src.lib.grid_barrier import sync_blocks
from rawkern.numba_src.lib.llvm.threads import shuffle_xor
from rawkern.numba_src.lib.number import Value, arithmetic_of

PANEL = WARP
# `dots` has the tail's products with the rows of `right`, with itself, and with the rows of A.
OWN_DOT, ROW_DOTS = 2 * PANEL, 2 * PANEL + 1


@device
def sum_warp(value: Value) -> Value:
    for step in unrolled(WARP_BITS):
        value = value + shuffle_xor(value, 1 << step)
    return value


def build(*, Real: Type, COMPLEX: bool, MAX_THREADS: int, UNROLL: int) -> Kernel:
    arithmetic, STEP = arithmetic_of(Real, COMPLEX), UNROLL * WARP
    Number, TINY, numbers = arithmetic.Number, arithmetic.TINY, arithmetic.numbers
    scaled, squared, ratio, root = arithmetic.scaled, arithmetic.squared, arithmetic.ratio, arithmetic.root

    @device
    def dot_tail(row: Pointer, column: Pointer, start: int, n: int, conjugates: bool) -> Value:
        """The sum of row[c] * column[c] from `start` to n. The loads keep to whole lines, UNROLL at a time.

        Every other column goes backwards, and so begins with what the last one left in the L2 cache.
        """
        aligned = int32(start & -WARP)
        turns = quotient(int32, n - aligned + STEP - 1, STEP)
        total, turn = Number(0), int32(0)
        entries, factors = registers(Number, UNROLL), registers(Number, UNROLL)
        while turn < turns:
            first = int32(
                aligned + select(start & 1, turns - 1 - turn, turn) * STEP + (cuda.threadIdx.x & (WARP - 1))
            )
            for k in unrolled(UNROLL):
                c = int32(first + k * WARP)
                is_inside = ((k > 0) | (c >= start)) & (c < n)
                entries[k] = advance(row, first)[k * WARP] if is_inside else Number(0)
                factors[k] = advance(column, first)[k * WARP] if is_inside else Number(0)
            for k in unrolled(UNROLL):
                total += select(conjugates, entries[k].conjugate(), entries[k]) * factors[k]
            turn = int32(turn + 1)
        return sum_warp(total)

    @device
    def make_reflector(alpha: Value, squares: float) -> tuple[float, Value, Value]:
        """The beta, tau and scale that take (alpha, tail) to (beta, 0).

        A tail too small to square is negligible beside the matrix, and is dropped.
        """
        if squares + alpha.imag * alpha.imag < Real(TINY):
            return alpha.real, Number(0), Number(0)
        norm = root(squares + squared(alpha))
        beta = norm if alpha.real < Real(0) else -norm
        pivot = alpha - Number(beta)
        return (
            beta,
            scaled(pivot, ratio(Real(-1), beta)),
            scaled(pivot.conjugate(), ratio(Real(1), squared(pivot))),
        )

    @cuda.jit(launch_bounds=(MAX_THREADS, 1))
    def tridiagonal_panel(arrays: Group, counter: Pointer, panel: Group) -> None:
        warp_shares = carve(cuda.shared.array(WARP, Real), 0, Real)
        n, lane, own_warps = panel.n, int32(cuda.threadIdx.x & (WARP - 1)), cuda.blockDim.x >> WARP_BITS
        warps, matrix = int32(own_warps * panel.members), quotient(int32, cuda.blockIdx.x, panel.members)
        member = int32(cuda.blockIdx.x - matrix * panel.members)
        warp = int32((cuda.threadIdx.x >> WARP_BITS) * panel.members + member)
        blocks = select(panel.members > 1, cuda.gridDim.x, 1)
        pitch, origin = panel.pitch, int64(matrix) * n
        a = advance(numbers(arrays.a), origin * pitch)
        left = advance(numbers(arrays.left), origin * (2 * PANEL))
        right = advance(numbers(arrays.right), matrix * pitch * (2 * PANEL))
        column = advance(numbers(arrays.column), matrix * pitch)
        dots = advance(numbers(arrays.dots), matrix * (ROW_DOTS + n))

        # Load the first column of all.
        if panel.first == 0:
            i = int32(warp * WARP + lane)
            while i < n:
                column[i] = a[i * pitch]
                i = int32(i + warps * WARP)
            if warp == 0 and lane == 0:
                arrays.diagonal[origin] = a[0].real
            sync_blocks(counter, blocks)

        done = int32(0)
        while done < panel.width:
            j = int32(panel.first + done)
            head, rows = int32(j + 1), int32(n - j - 1)

            # Multiply the tail by the rows of A, by those of `right` so far, and by itself. Each block adds
            # up its share of tail^H A tail.
            share, task = Real(0), warp
            while task <= int32(rows + 2 * done):
                extra, i = int32(task - rows), int32(head + task)
                slot, is_own = select(extra < done, extra, extra - done + PANEL), extra == 2 * done
                row = (
                    advance(a, i * pitch) if extra < 0 else column if is_own else advance(right, slot * pitch)
                )
                dot = dot_tail(row, column, int32(head + 1), n, is_own)
                if extra < 0 and task > 0:
                    share += (column[i].conjugate() * dot).real
                if lane == 0:
                    dots[ROW_DOTS + i if extra < 0 else OWN_DOT if is_own else slot] = dot
                task = int32(task + warps)
            if lane == 0:
                warp_shares[cuda.threadIdx.x >> WARP_BITS] = share
            cuda.syncthreads()
            if cuda.threadIdx.x < WARP:
                share = sum_warp(warp_shares[lane] if lane < own_warps else Real(0))
                if lane == 0:
                    arrays.shares[cuda.blockIdx.x] = share
            sync_blocks(counter, blocks)

            if warp < rows:
                # Each warp works out the reflector, and w's first entry. A lane holds one earlier column of V
                # and W.
                holds = lane < done
                w_dot = dots[lane] if holds else Number(0)
                v_dot = dots[PANEL + lane] if holds else Number(0)
                v_head = left[head * (2 * PANEL) + lane] if holds else Number(0)
                w_head = left[head * (2 * PANEL) + PANEL + lane] if holds else Number(0)
                form, other = Real(-2) * (v_dot.conjugate() * w_dot).real, lane
                while other < panel.members:
                    form += arrays.shares[matrix * panel.members + other]
                    other = int32(other + WARP)
                beta, tau, scale = make_reflector(column[head], dots[OWN_DOT].real)
                corner = a[head * pitch + head].real - Real(2) * sum_warp((v_head * w_head.conjugate()).real)
                cross = scale * (dots[ROW_DOTS + head] - sum_warp(v_head * w_dot + w_head * v_dot))
                form = corner + Real(2) * cross.real + squared(scale) * sum_warp(form)  # v^H A v
                shift = Real(-0.5) * squared(tau) * form
                w_first = tau * (Number(corner) + cross) + Number(shift)

                # Finish v and w, and bring the next column up to date.
                i = int32(head + warp)
                while i < n:
                    v_row = left[i * (2 * PANEL) + lane] if holds else Number(0)
                    w_row = left[i * (2 * PANEL) + PANEL + lane] if holds else Number(0)
                    v = Number(1) if i == head else scale * column[i]
                    entry = a[i * pitch + head] - sum_warp(
                        v_row * w_head.conjugate() + w_row * v_head.conjugate()
                    )
                    dot = dots[ROW_DOTS + i] - sum_warp(v_row * w_dot + w_row * v_dot)
                    w = w_first if i == head else tau * (entry + scale * dot) + scaled(v, shift)
                    following = entry - v * w_first.conjugate() - w
                    if lane == 0:
                        left[i * (2 * PANEL) + done], left[i * (2 * PANEL) + PANEL + done] = v, w
                        right[done * pitch + i], right[(PANEL + done) * pitch + i] = (
                            w.conjugate(),
                            v.conjugate(),
                        )
                        a[i * pitch + j], a[j * pitch + i] = v, Number(0)
                        if i > head:
                            column[i] = following
                        else:
                            arrays.diagonal[origin + head], arrays.off_diagonal[origin + j] = (
                                following.real,
                                beta,
                            )
                            numbers(arrays.tau)[origin + j], a[j * pitch + j] = tau, Number(0)
                    i = int32(i + warps)
            sync_blocks(counter, blocks)
            done = int32(done + 1)

    return tridiagonal_panel
