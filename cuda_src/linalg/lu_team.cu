// For each small matrix of a batch: p @ a = l @ u or, given columns b, the solution of a @ x = b.
//
// Algorithm: Crout's LU factorisation with partial pivoting, then back substitution. b lies to the right of a, so the
// factorisation is its forward substitution too.
//
// A team (see team.cuh) owns a matrix. Its lanes share the rows for a column of l, and the columns for a row of u. Each
// operand is read once and the result written once. `info` gets the number, from 1, of the first pivot that is zero, or
// else 0. Such a matrix has NaN as its solution. With no columns of b, `result` gets l and u, and `pivots` the row that
// each row was swapped with.
//
// Constants: those of team.cuh.
#include "linalg/team.cuh"

using Candidate = Tuple<Real, int32>;  // for the pivot: a magnitude, and where it is

// The larger, and of equal ones the first. NaN is never chosen over a number.
constexpr auto better = [](Candidate a, Candidate b) {
    return b.head > a.head || (b.head == a.head && b.tail.head < a.tail.head) ? b : a;
};

extern "C" __global__ void __launch_bounds__(MAX_THREADS)
lu_team(const Real* a, const Real* b, Real* result, int32* pivots, int32* info, CalcA calc_a, CalcB calc_b,
        CalcResult calc_result, Teams teams, Extents extents) {
    extern __shared__ __align__(16) uint8 memory[];
    __shared__ Candidate slots[WARP];
    const Team team = join_team(memory, teams);
    const int32 m = extents.rows, n = extents.columns, count = extents.count, pitch = extents.pitch, steps = min(m, n);
    Number* const tile = team.tile;
    copy_in(team, 0, a, calc_a);
    if (count) copy_in(team, n, b, calc_b);
    __syncthreads();

    int32 failed = 0;
    for (int32 k = 0; k < steps; k++) {
        // Bring column k up to date, and find its pivot.
        Candidate best = {-1, k};
        for (int32 row = k + team.lane; row < m; row += team.lanes) {
            tile[row * pitch + k] -= dot(tile + row * pitch, tile + k, pitch, k);
            best = better(best, {magnitude(tile[row * pitch + k]), row});
        }
        best = combine_row<1>(better, best, slots, team.lanes);
        sync_team(team);
        const int32 chosen = best.tail.head;
        if (best.head == 0 && !failed) failed = k + 1;
        if (!count && team.is_live && team.lane == 0) pivots[team.matrix * steps + k] = chosen;

        // Swap the rows.
        for (int32 column = team.lane; column < n + count; column += team.lanes) {
            const Number moved = tile[chosen * pitch + column];
            tile[chosen * pitch + column] = tile[k * pitch + column], tile[k * pitch + column] = moved;
        }
        sync_team(team);

        // Finish row k of u and column k of l.
        for (int32 column = k + 1 + team.lane; column < n + count; column += team.lanes)
            tile[k * pitch + column] -= dot(tile + k * pitch, tile + column, pitch, k);
        if (best.head != 0)
            for (int32 row = k + 1 + team.lane; row < m; row += team.lanes)
                tile[row * pitch + k] = divided(tile[row * pitch + k], tile[k * pitch + k]);
        sync_team(team);
    }

    // Substitute from the last row up, and store.
    if (count) {
        Number* const last = tile + (n - 1) * pitch;
        substitute(team, last + n - 1, last + n, -pitch, -1, n, count, extents.across_bits, DIVIDES);
        if (failed) fill_with_nan(team, tile + n, pitch, n, count);
    }
    if (team.is_live && team.lane == 0) info[team.matrix] = failed;
    copy_out(team, count ? n : 0, result, calc_result);
}
