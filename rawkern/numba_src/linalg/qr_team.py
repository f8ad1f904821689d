"""For each small matrix of a batch: a = q @ r, with the first `q_columns` of q and the first `r_rows` of r.

Algorithm: Householder QR. Each column is first scaled by a power of two, so that no square overflows.

A team (see team.py) owns a matrix, and a lane owns whole columns, so nothing is summed across lanes. In the
tile, q lies to the right of a, and two more rows hold each column's scale and tau. Each array moves once.
With `positive`, q has the signs that would make the diagonal of r positive.
"""

from numba import cuda
from numba.cuda import libdevice

from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    float32,
    int32,
    select,
    strided,
    uint8,
)
from rawkern.numba_src.lib.number import arithmetic_of
from rawkern.numba_src.linalg.reflector import make_reflect, make_reflector_for
from rawkern.numba_src.linalg.team import make_teamwork, sync_team


def build(*, Real: Type, COMPLEX: bool, Index: Type, RANK: int, MAX_THREADS: int) -> Kernel:
    own, reflector_for = arithmetic_of(Real, COMPLEX), make_reflector_for(Real, COMPLEX)
    Number, TINY, scaled, squared, ratio = own.Number, own.TINY, own.scaled, own.squared, own.ratio
    reflect = make_reflect(Real, COMPLEX)
    join_team, copy_in, copy_out, *_ = make_teamwork(Real, COMPLEX, Index, RANK)
    ldexp, ilogb = (
        (libdevice.ldexpf, libdevice.ilogbf) if Real == float32 else (libdevice.ldexp, libdevice.ilogb)
    )

    @cuda.jit(launch_bounds=MAX_THREADS)
    def qr_team(
        a: Pointer,
        q: Pointer,
        r: Pointer,
        calc_a: Group,
        calc_q: Group,
        calc_r: Group,
        teams: Group,
        extents: Group,
    ) -> None:
        team = join_team(cuda.shared.array(0, uint8, alignment=16), teams)
        m, n, pitch, tile = extents.rows, extents.columns, extents.pitch, team.tile
        steps, scales, taus = (
            min(m, n),
            advance(tile, int32(m * pitch)),
            advance(tile, int32((m + 1) * pitch)),
        )
        copy_in(team, int32(0), a, calc_a)
        cuda.syncthreads()

        # Scale the columns.
        for column in strided(team.lane, n, team.lanes):
            largest = Real(TINY)
            for at in strided(column, m * pitch, pitch):
                largest = max(largest, max(abs(tile[at].real), abs(tile[at].imag)))
            power = ldexp(Real(1), ilogb(largest))
            scales[column], factor = Number(power), ratio(Real(1), power)
            for at in strided(column, m * pitch, pitch):
                tile[at] = scaled(tile[at], factor)
        sync_team(team)

        # Reduce. Every lane makes reflector k for itself, and applies it to its own later columns.
        for k in strided(0, steps, 1):
            corner, rest = advance(tile, int32(k * (pitch + 1))), Real(0)
            for at in strided(pitch, (m - k) * pitch, pitch):
                rest += squared(corner[at])
            beta, tau, scale = reflector_for(corner[0], rest)
            for column in strided(1 + team.lane, n - k, team.lanes):
                reflect(advance(corner, column), pitch, corner, pitch, m - k, tau.conjugate(), scale)
            sync_team(team)
            for at in strided(team.lane * pitch, (m - k) * pitch, team.lanes * pitch):
                corner[at] = corner[at] * scale if at else beta
            if team.lane == 0:
                taus[k] = tau
        sync_team(team)

        # Form q. A column of the identity is changed only by the reflectors up to its own.
        for column in strided(team.lane, extents.q_columns, team.lanes):
            flips = extents.positive != 0 and column < steps and tile[column * (pitch + 1)].real < Real(0)
            x, last = advance(tile, int32(n + column)), int32(min(column, steps - 1))
            for row in strided(0, m, 1):
                x[int32(row * pitch)] = select(row != column, Number(0), select(flips, Number(-1), Number(1)))
            for later in strided(0, last + 1, 1):
                k = int32(last - later)
                corner = advance(tile, int32(k * (pitch + 1)))
                reflect(advance(x, int32(k * pitch)), pitch, corner, pitch, m - k, taus[k], Number(1))
        sync_team(team)

        # Finish r, and store.
        for column in strided(team.lane, n, team.lanes):
            for row in strided(0, extents.r_rows, 1):
                at = int32(row * pitch + column)
                tile[at] = Number(0) if row > column else scaled(tile[at], scales[column].real)
        copy_out(team, n, q, calc_q)
        copy_out(team, int32(0), r, calc_r)

    return qr_team
