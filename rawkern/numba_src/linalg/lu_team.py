"""For each small matrix of a batch: p @ a = l @ u or, given columns b, the solution of a @ x = b.

Algorithm: Crout's LU factorisation with partial pivoting, then back substitution. b lies to the right of a,
so the factorisation is its forward substitution too.

A team (see team.py) owns a matrix. Its lanes share the rows for a column of l, and the columns for a row of
u. Each operand is read once and the result written once. `info` gets the number, from 1, of the first pivot
that is zero, or else 0. Such a matrix has NaN as its solution. With no columns of b, `result` gets l and u,
and `pivots` the row that each row was swapped with.
"""

from numba import cuda
from numba.cuda import types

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
    strided,
    uint8,
)
from rawkern.numba_src.lib.block_reduce import WARP, make_combine_row
from rawkern.numba_src.lib.number import arithmetic_of
from rawkern.numba_src.linalg.team import DIVIDES, make_teamwork, sync_team


@device
def better(a: Group, b: Group) -> Group:
    """Of two magnitudes with their rows, the larger or else the first. NaN is never chosen over a number."""
    return b if b[0] > a[0] or (b[0] == a[0] and b[1] < a[1]) else a


best_of = make_combine_row(better, 1)


def build(*, Real: Type, COMPLEX: bool, Index: Type, RANK: int, MAX_THREADS: int) -> Kernel:
    own, Candidate = arithmetic_of(Real, COMPLEX), types.Tuple([Real, int32])
    magnitude, divided = own.magnitude, own.divided
    join_team, copy_in, copy_out, fill_with_nan, substitute, dot = make_teamwork(Real, COMPLEX, Index, RANK)
    SLOT_WORDS = 2 * WARP

    @cuda.jit(launch_bounds=MAX_THREADS)
    def lu_team(
        a: Pointer,
        b: Pointer,
        result: Pointer,
        pivots: Pointer,
        info: Pointer,
        calc_a: Group,
        calc_b: Group,
        calc_result: Group,
        teams: Group,
        extents: Group,
    ) -> None:
        team = join_team(cuda.shared.array(0, uint8, alignment=16), teams)
        slots = carve(cuda.shared.array(SLOT_WORDS, int64), 0, Candidate)
        m, n, count, pitch, tile = extents.rows, extents.columns, extents.count, extents.pitch, team.tile
        steps = min(m, n)
        copy_in(team, int32(0), a, calc_a)
        if count:
            copy_in(team, n, b, calc_b)
        cuda.syncthreads()

        failed = int32(0)
        for k in strided(0, steps, 1):
            # Bring column k up to date, and find its pivot.
            best, own_row = (Real(-1), k), advance(tile, int32(k * pitch))
            for row in strided(k + team.lane, m, team.lanes):
                entries = advance(tile, int32(row * pitch))
                entries[k] -= dot(entries, advance(tile, k), pitch, k)
                best = better(best, (magnitude(entries[k]), row))
            size, chosen = best_of(best, slots, team.lanes)
            sync_team(team)
            if size == Real(0) and not failed:
                failed = int32(k + 1)
            if not count and team.is_live and team.lane == 0:
                pivots[team.matrix * steps + k] = chosen

            # Swap the rows.
            for column in strided(team.lane, n + count, team.lanes):
                at = int32(chosen * pitch + column)
                tile[at], own_row[column] = own_row[column], tile[at]
            sync_team(team)

            # Finish row k of u and column k of l.
            for column in strided(k + 1 + team.lane, n + count, team.lanes):
                own_row[column] -= dot(own_row, advance(tile, column), pitch, k)
            if size != Real(0):
                for row in strided(k + 1 + team.lane, m, team.lanes):
                    at = int32(row * pitch + k)
                    tile[at] = divided(tile[at], own_row[k])
            sync_team(team)

        # Substitute from the last row up, and store.
        if count:
            corner = advance(tile, int32((n - 1) * (pitch + 1)))
            substitute(team, corner, advance(corner, 1), -pitch, -1, n, count, extents.across_bits, DIVIDES)
            if failed:
                fill_with_nan(team, advance(tile, n), pitch, n, count)
        if team.is_live and team.lane == 0:
            info[team.matrix] = failed
        copy_out(team, n if count else int32(0), result, calc_result)

    return lu_team
