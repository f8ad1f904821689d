"""For each small matrix a of a batch: a unitary v that makes the columns of w = a @ v orthogonal.

Their lengths, from the largest down, are the singular values.

Algorithm: one-sided Jacobi. A sweep rotates every pair of columns, in the order of a round-robin tournament.

A team (see team.py) owns a matrix, and 2 ** group_bits of its lanes own a pair. A column of w is followed in
the tile by that of v, which has `v_rows` rows: none if only singular values are wanted. Each array moves
once. Assumes that a is finite, with a largest entry near 1, and no wider than it is tall. If the sweeps run
out, the values are NaN.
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
    select,
    strided,
    uint8,
)
from rawkern.numba_src.lib.block_reduce import WARP, make_butterfly, make_combine_row
from rawkern.numba_src.lib.number import Value, add, arithmetic_of
from rawkern.numba_src.linalg.team import make_teamwork, sync_team

MAX_SWEEPS = 128  # ten are usual, but 64 rows of very different sizes take about 70


@device
def add_grams(a: Group, b: Group) -> Group:
    """A pair of columns gives the matrix [[alpha, gamma], [conj(gamma), beta]], to be made diagonal."""
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


def build(*, Real: Type, COMPLEX: bool, Index: Type, RANK: int, MAX_THREADS: int) -> Kernel:
    Number, EPSILON, TINY, numbers, scaled, squared, magnitude, divided, ratio, root, _, not_a_number = (
        arithmetic_of(Real, COMPLEX)
    )
    join_team, copy_in, *_ = make_teamwork(Real, COMPLEX, Index, RANK)
    butterfly, combine_row = make_butterfly(add_grams), make_combine_row(add, 1)

    @device
    def gram_of(x: Pointer, y: Pointer, m: int, first: int, step: int) -> Group:
        alpha, beta, gamma = Real(0), Real(0), Number(0)
        for i in strided(first, m, step):
            alpha, beta, gamma = alpha + squared(x[i]), beta + squared(y[i]), gamma + x[i].conjugate() * y[i]
        return alpha, beta, gamma

    @device
    def rotate(x: Pointer, y: Pointer, rows: int, first: int, step: int, gap: float, gamma: Value) -> None:
        """Rutishauser's form adds a small change to each entry, and so rounds less than cos * x - sin * y."""
        one, phase = Real(1), divided(gamma, Number(magnitude(gamma)))
        length = root(squared(phase)) if COMPLEX else one
        twice, phase = Real(2) * length * magnitude(gamma), scaled(phase, ratio(one, length))
        large = max(abs(gap), twice)
        slope = ratio(min(abs(gap), twice), large)
        tangent = ratio(-twice if gap < Real(0) else twice, abs(gap) + large * root(one + slope * slope))
        secant = root(one + tangent * tangent)
        sine, half = ratio(tangent, secant), ratio(tangent, one + secant)
        for i in strided(first, rows, step):
            p, q = x[i], y[i]
            x[i] = p - scaled(phase.conjugate() * q + scaled(p, half), sine)
            y[i] = q + scaled(phase * p - scaled(q, half), sine)

    @device
    def value_of(x: Pointer, m: int) -> float:
        """A column's length, with no underflow."""
        total, size = Real(0), Real(TINY)
        for i in strided(0, m, 1):
            size = max(size, magnitude(x[i]))
        for i in strided(0, m, 1):
            total += squared(divided(x[i], Number(size)))
        return size * root(total)

    @cuda.jit(launch_bounds=MAX_THREADS)
    def jacobi_team(
        a: Pointer, values: Pointer, w: Pointer, v: Pointer, calc_a: Group, teams: Group, extents: Group
    ) -> None:
        team = join_team(cuda.shared.array(0, uint8, alignment=16), teams)
        slots = carve(cuda.shared.array(WARP, int64), 0, int64)
        m, n, v_rows, pitch, tile = extents.rows, extents.columns, extents.v_rows, extents.pitch, team.tile
        group, groups = int32(1 << extents.group_bits), team.lanes >> extents.group_bits
        place, rows = int32(team.lane & (group - 1)), int32(m + v_rows)
        copy_in(team, int32(0), a, calc_a)
        for column in strided(team.lane, n, team.lanes):
            for row in strided(0, v_rows, 1):
                tile[int32(column * pitch + m + row)] = select(row == column, Number(1), Number(0))
        cuda.syncthreads()

        # Sweep until no pair in the block needs a rotation. With an odd n, column n stands for a round off.
        rounds, pairs, rotated = int32((n - 1) | 1), int32((n + 1) >> 1), int32(1)
        for sweep in strided(0, MAX_SWEEPS, 1):
            if not cuda.syncthreads_or(rotated):
                break
            tolerance = Real(EPSILON) * (Real(1) + Real(sweep) * Real(0.125))
            tolerance, rotated = tolerance * root(Real(m)), int32(0)
            for turn in strided(0, rounds, 1):
                for first in strided(0, pairs, groups):
                    pair = int32(first + (team.lane >> extents.group_bits))
                    ahead, behind = int32(turn + pair), int32(turn - pair)
                    p = select(pair == 0, rounds, ahead - rounds if ahead >= rounds else ahead)
                    plays = team.is_live and pair < pairs and p < n
                    x = advance(tile, int32(p * pitch))
                    y = advance(tile, int32(select(behind >= 0, behind, behind + rounds) * pitch))
                    alpha, beta, gamma = butterfly(gram_of(x, y, select(plays, m, 0), place, group), 1, group)
                    scale = root(alpha) * root(beta)
                    cuda.syncwarp()
                    if magnitude(gamma) > tolerance * scale and min(alpha, beta) > Real(TINY):
                        rotate(x, y, rows, place, group, beta - alpha, gamma)
                        rotated = int32(1)
                sync_team(team)

        # Keep each column's value after its last row.
        for column in strided(team.lane, n, team.lanes):
            x = advance(tile, int32(column * pitch))
            x[rows] = Number(value_of(x, m))
        sync_team(team)
        failed = combine_row(int64(rotated), slots, team.lanes) > 0
        if not team.is_live:
            return

        # Store each column at its rank, which is the count of those that go before it.
        for column in strided(team.lane, n, team.lanes):
            x, rank = advance(tile, int32(column * pitch)), int32(0)
            value = x[rows].real
            for other in strided(0, n, 1):
                theirs = tile[int32(other * pitch + rows)].real
                if theirs > value or (theirs == value and other < column):
                    rank = int32(rank + 1)
            values[team.matrix * n + rank] = not_a_number().real if failed else value
            for row in strided(0, extents.w_rows, 1):
                numbers(w)[(team.matrix * m + row) * n + rank] = x[row]
            for row in strided(0, v_rows, 1):
                numbers(v)[(team.matrix * n + row) * n + rank] = x[m + row]

    return jacobi_team
