"""For each small lower triangle t of a batch: b = inverse(t) @ b, in place.

Algorithm: forward substitution. An upper triangle comes as a view that is flipped both ways.

A team (see team.py) owns a triangle and some columns of b, which it reads once and writes once. Nothing above
the diagonal counts. `extents.diagonal` says what stands on it: t's own entries, ones, or the inverses of
`reciprocals`.
"""

from numba import cuda

from rawkern.numba_src.lib.base import Group, Kernel, Pointer, Type, advance, int32, uint8
from rawkern.numba_src.linalg.team import MULTIPLIES, make_teamwork


def build(*, Real: Type, COMPLEX: bool, Index: Type, RANK: int, MAX_THREADS: int) -> Kernel:
    join_team, copy_in, copy_out, _, substitute, _ = make_teamwork(Real, COMPLEX, Index, RANK)

    @cuda.jit(launch_bounds=MAX_THREADS)
    def triangular_team(
        t: Pointer,
        reciprocals: Pointer,
        b: Pointer,
        calc_t: Group,
        calc_reciprocals: Group,
        calc_b: Group,
        teams: Group,
        extents: Group,
    ) -> None:
        team = join_team(cuda.shared.array(0, uint8, alignment=16), teams)
        n, count, diagonal = extents.rows, extents.count, extents.diagonal
        copy_in(team, int32(0), t, calc_t)
        copy_in(team, n, b, calc_b)
        cuda.syncthreads()
        if diagonal == MULTIPLIES:
            copy_in(team, int32(0), reciprocals, calc_reciprocals)
            cuda.syncthreads()
        substitute(
            team, team.tile, advance(team.tile, n), extents.pitch, 1, n, count, extents.across_bits, diagonal
        )
        copy_out(team, n, b, calc_b)

    return triangular_team
