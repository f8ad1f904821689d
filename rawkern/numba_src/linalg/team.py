"""Teams: each small matrix of a batch lies in shared memory, and is worked on by `lanes` neighbours.

`lanes` is a power of two, from one thread to the whole block. A team of more than a warp has its block to
itself. All of a block's threads move its matrices in and out together, so that neighbours touch neighbouring
addresses. An offset calculator gives each element's place in global and in shared memory, and starts with the
matrix's two axes. A team past the end of the batch works on whatever its tile holds, and stores nothing.
"""

from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Pointer,
    Type,
    advance,
    carve,
    device,
    int32,
    registers,
    reused,
    strided,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP
from rawkern.numba_src.lib.number import Value, arithmetic_of
from rawkern.numba_src.lib.offset_calculator import STRIDES_AT, make_locate

LOADS = 4  # that a thread has in flight
OFFSETS = 2 * LOADS
FEW_LANES = 2
DIVIDES, IS_ONE, MULTIPLIES = range(3)


class Team(NamedTuple):
    tiles: Pointer  # the block's
    tile: Pointer  # the team's own
    first: int  # the block's first matrix
    matrix: int  # the team's
    lane: int
    lanes: int
    held: int
    spacing: int
    is_live: bool


class Teamwork(NamedTuple):
    join_team: Function
    copy_in: Function
    copy_out: Function
    fill_with_nan: Function
    substitute: Function
    dot: Function


@device
def sync_team(team: Team) -> None:
    if team.lanes > WARP:
        cuda.syncthreads()
    else:
        cuda.syncwarp()


@device
def any_beside(team: Team, test: bool) -> bool:
    """sync_team, which also tells whether `test` holds for any thread that takes part in it."""
    if team.lanes > WARP:
        return cuda.syncthreads_or(int32(test)) != 0
    cuda.syncwarp()
    return cuda.any_sync(-1, test)


@reused
def make_teamwork(Real: Type, COMPLEX: bool, Index: Type, RANK: int) -> Teamwork:
    own, locate = arithmetic_of(Real, COMPLEX), make_locate(Index, RANK, 2)
    Number, numbers, divided, not_a_number = own.Number, own.numbers, own.divided, own.not_a_number

    @device
    def join_team(memory: Pointer, teams: Group) -> Team:
        lanes, count = int32(1 << teams.lane_bits), int32(cuda.blockDim.x >> teams.lane_bits)
        own, first = int32(cuda.threadIdx.x >> teams.lane_bits), Index(Index(cuda.blockIdx.x) * count)
        held, spacing = int32(min(count, teams.batch - first)), int32(teams.spacing)
        tiles, lane = carve(memory, 0, Number), int32(cuda.threadIdx.x & (lanes - 1))
        tile = advance(tiles, int32(own * spacing))
        return Team(tiles, tile, first, Index(first + own), lane, lanes, held, spacing, own < held)

    @device
    def copy_in(team: Team, start: int, source: Pointer, calc: Group) -> None:
        """Copies the block's matrices to `start` in their tiles. They can be read after a barrier."""
        size, threads = Index(calc[0] * calc[STRIDES_AT + 2]), Index(cuda.blockDim.x)
        first, stop = Index(team.first * size + cuda.threadIdx.x), Index((team.first + team.held) * size)
        values, offsets = registers(Number, LOADS), registers(Index, OFFSETS)
        while first < stop:
            for i in unrolled(LOADS):
                locate(min(Index(first + i * threads), Index(stop - 1)), calc, advance(offsets, 2 * i))
                values[i] = numbers(source)[offsets[2 * i]]
            for i in unrolled(LOADS):
                if Index(first + i * threads) < stop:
                    team.tiles[int32(start + offsets[2 * i + 1] - team.first * team.spacing)] = values[i]
            first = Index(first + LOADS * threads)

    @device
    def copy_out(team: Team, start: int, target: Pointer, calc: Group) -> None:
        """Waits for the block, and copies its matrices from `start` in their tiles."""
        size, offsets = Index(calc[0] * calc[STRIDES_AT + 2]), registers(Index, 2)
        at, stop = Index(team.first * size + cuda.threadIdx.x), Index((team.first + team.held) * size)
        cuda.syncthreads()
        while at < stop:
            locate(at, calc, offsets)
            numbers(target)[offsets[0]] = team.tiles[int32(start + offsets[1] - team.first * team.spacing)]
            at = Index(at + cuda.blockDim.x)

    @device
    def fill_with_nan(team: Team, matrix: Pointer, pitch: int, rows: int, columns: int) -> None:
        for row in strided(team.lane, rows, team.lanes):
            for column in range(columns):
                matrix[row * pitch + column] = not_a_number()

    @device
    def dot(row: Pointer, column: Pointer, pitch: int, count: int) -> Value:
        total = Number(0)
        for i in strided(0, count, 1):
            total += row[i] * column[int32(i * pitch)]
        return total

    @device
    def finished(value: Value, entry: Value, diagonal: int) -> Value:
        return (
            divided(value, entry)
            if diagonal == DIVIDES
            else value * entry
            if diagonal == MULTIPLIES
            else value
        )

    @device
    def substitute(
        team: Team,
        t: Pointer,
        b: Pointer,
        pitch: int,
        step: int,
        n: int,
        count: int,
        across_bits: int,
        diagonal: int,
    ) -> None:
        """Forward substitution: b = inverse(t) @ b, for a lower triangle t, and b of n x `count`.

        Both step by `pitch` from row to row, and t by `step` along one. With both negative, it is back
        substitution. 2 ** across_bits lanes share the columns. Whoever brings a row up to date last also
        divides it, so that a row takes one barrier. If that leaves FEW_LANES for each column, one does it
        alone, with no barrier and no stores but its results.
        """
        across, down, below = 1 << across_bits, team.lanes >> across_bits, team.lane >> across_bits
        if down <= FEW_LANES:
            for column in strided(team.lane, count, team.lanes):
                for row in strided(0, n, 1):
                    value = b[int32(row * pitch + column)]
                    for i in strided(0, row, 1):
                        value -= t[int32(row * pitch + i * step)] * b[int32(i * pitch + column)]
                    b[int32(row * pitch + column)] = finished(value, t[int32(row * (pitch + step))], diagonal)
            sync_team(team)
            return
        for following in strided(0, n, 1):
            for column in strided(team.lane & (across - 1), count, across):
                if following > 0:
                    known = b[int32((following - 1) * pitch + column)]
                    for row in strided(following + below, n, down):
                        b[int32(row * pitch + column)] -= (
                            t[int32(row * pitch + (following - 1) * step)] * known
                        )
                if below == 0:
                    entry, at = t[int32(following * (pitch + step))], int32(following * pitch + column)
                    b[at] = finished(b[at], entry, diagonal)
            sync_team(team)

    return Teamwork(join_team, copy_in, copy_out, fill_with_nan, substitute, dot)
