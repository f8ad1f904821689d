"""For each small Hermitian matrix of a batch: its eigenvalues from the least up, and any eigenvectors.

Algorithm: Householder reduction to a real tridiagonal matrix, then the implicit QL iteration with Wilkinson's
shift.

A team (see team.py) owns a matrix, and the eigenvectors take its place. Row k keeps reflector k until they
do. After the matrix, the tile has two rows of Numbers and four of Reals. One lane chases the bulge along the
diagonals, and then all apply its rotations to their own rows. Each array moves once. Assumes both triangles,
finite, with a largest entry near 1. If the sweeps run out, the values are NaN.
"""

from typing import NamedTuple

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
    select,
    strided,
    uint8,
)
from rawkern.numba_src.lib.number import arithmetic_of
from rawkern.numba_src.linalg.reflector import make_reflect, make_reflector_for
from rawkern.numba_src.linalg.team import any_beside, make_teamwork, sync_team

SWEEPS_PER_ROW = 30  # two are usual
PATIENCE = 8  # the sweeps after which a coupling is judged against the whole matrix


class Band(NamedTuple):
    """The diagonal, each row's coupling to the next, and the rotations of the last sweep."""

    diagonal: Pointer
    couplings: Pointer
    cosines: Pointer
    sines: Pointer


def build(*, Real: Type, COMPLEX: bool, Index: Type, RANK: int, MAX_THREADS: int) -> Kernel:
    own, teamwork = arithmetic_of(Real, COMPLEX), make_teamwork(Real, COMPLEX, Index, RANK)
    Number, EPSILON, TINY, numbers, scaled, squared, *_ = own
    ratio, root, inverse_root, not_a_number = own.ratio, own.root, own.inverse_root, own.not_a_number
    join_team, copy_in, dot = teamwork.join_team, teamwork.copy_in, teamwork.dot
    reflector_for, reflect = make_reflector_for(Real, COMPLEX), make_reflect(Real, COMPLEX)

    @device
    def chase(band: Band, top: int, bottom: int) -> int:
        """One QL sweep over the rows from `top` to `bottom`. Returns the first row that it rotated."""
        d, e, one, two = band.diagonal, band.couplings, Real(1), Real(2)
        slope = ratio(d[top + 1] - d[top], two * e[top])
        spread = abs(slope) + (root(slope * slope + one) if abs(slope) < Real(1 / EPSILON) else abs(slope))
        lower, sine, cosine, moved, row = d[bottom], one, one, Real(0), bottom
        lead = lower - d[top] + ratio(e[top], select(slope < Real(0), -spread, spread))
        while row > top:
            upper, bulge, kept = d[row - 1], sine * e[row - 1], cosine * e[row - 1]
            square = bulge * bulge + lead * lead
            if square < Real(TINY):  # the matrix has split here
                lead = Real(0)
                break
            scale = inverse_root(square)
            sine, cosine = bulge * scale, lead * scale
            band.sines[row], band.cosines[row], e[row] = sine, cosine, square * scale
            turn = (upper - (lower - moved)) * sine + two * cosine * kept
            d[row] = lower - moved + sine * turn
            moved, lead, lower, row = sine * turn, cosine * turn - kept, upper, int32(row - 1)
        d[row], e[row], e[bottom] = lower - moved, lead, Real(0)
        return row

    @cuda.jit(launch_bounds=MAX_THREADS)
    def eigh_team(
        a: Pointer, values: Pointer, v: Pointer, calc_a: Group, teams: Group, extents: Group
    ) -> None:
        team = join_team(cuda.shared.array(0, uint8, alignment=16), teams)
        n, pitch, tile, v_rows = (
            extents.rows,
            extents.pitch,
            team.tile,
            select(extents.vectors, extents.rows, 0),
        )
        taus, products = advance(tile, int32(n * pitch)), advance(tile, int32(n * pitch + n))
        reals, last_row = carve(advance(products, n), 0, Real), int32(n - 1)
        band = Band(reals, advance(reals, n), advance(reals, 2 * n), advance(reals, 3 * n))
        span = carve(products, 0, int32)  # the first and the last row of a sweep
        copy_in(team, int32(0), a, calc_a)
        cuda.syncthreads()

        # Reduce. Every lane makes reflector k for itself, which subtracts outer(y, conj(w)) +
        # outer(w, conj(y)).
        for k in strided(0, last_row, 1):
            y, rest, head = advance(tile, int32(k * pitch)), Real(0), int32(k + 1)
            for row in strided(k + 2, n, 1):
                rest += squared(tile[int32(row * pitch + k)])
            beta, tau, scale = reflector_for(y[int32(pitch + k)], rest)
            for row in strided(head + team.lane, n, team.lanes):
                y[row] = select(row > head, tile[int32(row * pitch + k)] * scale, Number(1))
            if team.lane == 0:
                taus[k], band.diagonal[k], band.couplings[k] = tau, y[k].real, beta.real
            sync_team(team)
            for row in strided(head + team.lane, n, team.lanes):
                products[row] = tau * dot(
                    advance(tile, int32(row * pitch + head)), advance(y, head), int32(1), int32(n - head)
                )
            sync_team(team)
            form = Number(0)
            for row in strided(head, n, 1):
                form += products[row].conjugate() * y[row]
            shift = (tau * form).real  # w = products - shift * y / 2
            for row in strided(head + team.lane, n, team.lanes):
                x, own_y, own_w = (
                    advance(tile, int32(row * pitch)),
                    y[row],
                    products[row] - scaled(y[row], shift),
                )
                for column in strided(head, n, 1):
                    x[column] -= own_y * products[column].conjugate() + own_w * y[column].conjugate()
            sync_team(team)
        if team.lane == 0:
            band.diagonal[last_row] = tile[int32(last_row * (pitch + 1))].real

        # Multiply the reflectors together, from the last. A lane owns whole columns.
        for done in strided(0, v_rows, 1):
            sync_team(team)
            k, rows = int32(last_row - done), int32(done + 1)
            corner = advance(tile, int32(k * (pitch + 1)))
            for column in strided(team.lane, rows, team.lanes):
                for row in strided(0, select(column, 1, rows), 1):
                    corner[int32(row * pitch + column)] = select(row == column, Number(1), Number(0))
                if k > 0:
                    reflect(
                        advance(corner, column),
                        pitch,
                        advance(corner, -pitch),
                        int32(1),
                        rows,
                        taus[k - 1],
                        Number(1),
                    )

        # Sweep until every team that shares this one's barrier is done. `top` counts the eigenvalues found.
        top, stalls = select(team.is_live, int32(0), last_row), int32(0)
        for _ in strided(0, SWEEPS_PER_ROW * n, 1):
            if not any_beside(team, team.lane == 0 and top < last_row):
                break
            if team.lane == 0:
                bottom = top
                while bottom < last_row:
                    beside = abs(band.diagonal[bottom]) + abs(band.diagonal[bottom + 1])
                    beside += select(stalls < PATIENCE, Real(EPSILON), Real(1))
                    if abs(band.couplings[bottom]) > Real(EPSILON / 2) * beside:
                        bottom = int32(bottom + 1)
                    elif bottom > top:
                        break
                    else:
                        top, bottom, stalls = int32(bottom + 1), int32(bottom + 1), int32(0)
                span[0], span[1], stalls = (
                    chase(band, top, bottom) if top < bottom else bottom,
                    bottom,
                    int32(stalls + 1),
                )
            sync_team(team)
            first, last = span[0], span[1]
            for row in strided(team.lane, v_rows, team.lanes):
                x = advance(tile, int32(row * pitch))
                carried = x[last]
                for turned in strided(0, last - first, 1):
                    column = int32(last - turned)
                    cosine, sine, following = band.cosines[column], band.sines[column], x[column - 1]
                    x[column] = scaled(following, sine) + scaled(carried, cosine)
                    carried = scaled(following, cosine) - scaled(carried, sine)
                x[first] = carried
        sync_team(team)
        if team.lane == 0:
            span[0] = top
        sync_team(team)
        if not team.is_live:
            return

        # Store each column at its rank, which is the count of those that go before it.
        for column in strided(team.lane, n, team.lanes):
            value, rank = band.diagonal[column], int32(0)
            for other in strided(0, n, 1):
                theirs = band.diagonal[other]
                rank = int32(rank + ((theirs < value) | ((theirs == value) & (other < column))))
            values[team.matrix * n + rank] = not_a_number().real if span[0] < last_row else value
            for row in strided(0, v_rows, 1):
                numbers(v)[(team.matrix * n + row) * n + rank] = tile[int32(row * pitch + column)]

    return eigh_team
