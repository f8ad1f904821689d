"""For each small Hermitian matrix of a batch: the lower triangle l with l @ l.conj().T = a.

Algorithm: the left-looking Cholesky factorisation.

A team (see team.py) owns a matrix, and its lanes share the rows. a is read once and l written once. Only
the lower triangle of a counts, and l gets zeros above it. If a leading minor is not positive definite, l is
NaN and `info` gets its order, or else 0.
"""

from numba import cuda

from rawkern.numba_src.lib.base import Group, Kernel, Pointer, Type, advance, int32, strided, uint8
from rawkern.numba_src.lib.number import arithmetic_of
from rawkern.numba_src.linalg.team import make_teamwork, sync_team


def build(*, Real: Type, COMPLEX: bool, Index: Type, RANK: int, MAX_THREADS: int) -> Kernel:
    own = arithmetic_of(Real, COMPLEX)
    Number, scaled, ratio, root = own.Number, own.scaled, own.ratio, own.root
    join_team, copy_in, copy_out, fill_with_nan, *_ = make_teamwork(Real, COMPLEX, Index, RANK)

    @cuda.jit(launch_bounds=MAX_THREADS)
    def cholesky_team(
        a: Pointer, lower: Pointer, info: Pointer, calc_a: Group, calc_l: Group, teams: Group, extents: Group
    ) -> None:
        team = join_team(cuda.shared.array(0, uint8, alignment=16), teams)
        n, pitch, tile = extents.rows, extents.pitch, team.tile
        copy_in(team, int32(0), a, calc_a)
        cuda.syncthreads()

        failed = int32(0)
        for k in strided(0, n, 1):
            # Bring column k up to date.
            own_row = advance(tile, int32(k * pitch))
            for row in strided(k + team.lane, n, team.lanes):
                total, entries = Number(0), advance(tile, int32(row * pitch))
                for i in strided(0, k, 1):
                    total += entries[i] * own_row[i].conjugate()
                entries[k] -= total
            sync_team(team)

            # Divide it by the pivot's root. The pivot stays as it is until all have read it.
            pivot = own_row[k].real
            factor = ratio(Real(1), root(pivot))
            if not pivot > Real(0) and not failed:
                failed = int32(k + 1)
            for row in strided(k + 1 + team.lane, n, team.lanes):
                at = int32(row * pitch + k)
                tile[at], own_row[row] = scaled(tile[at], factor), Number(0)
            sync_team(team)
            if team.lane == 0:
                own_row[k] = Number(root(pivot))

        # Store.
        sync_team(team)
        if failed:
            fill_with_nan(team, tile, pitch, n, n)
        if team.is_live and team.lane == 0:
            info[team.matrix] = failed
        copy_out(team, int32(0), lower, calc_l)

    return cholesky_team
