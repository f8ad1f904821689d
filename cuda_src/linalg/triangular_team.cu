// For each small lower triangle t of a batch: b = inverse(t) @ b, in place.
//
// Algorithm: forward substitution. An upper triangle comes as a view that is flipped both ways.
//
// A team (see team.cuh) owns a triangle and some columns of b, which it reads once and writes once. Nothing above the
// diagonal counts. `extents.diagonal` says what stands on it: t's own entries, ones, or the inverses of `reciprocals`.
//
// Constants: those of team.cuh.
#include "linalg/team.cuh"

extern "C" __global__ void __launch_bounds__(MAX_THREADS)
triangular_team(const Real* t, const Real* reciprocals, Real* b, CalcT calc_t, CalcReciprocals calc_reciprocals,
                CalcB calc_b, Teams teams, Extents extents) {
    extern __shared__ __align__(16) uint8 memory[];
    const Team team = join_team(memory, teams);
    const int32 n = extents.rows;
    copy_in(team, 0, t, calc_t);
    copy_in(team, n, b, calc_b);
    __syncthreads();
    if (extents.diagonal == MULTIPLIES) {
        copy_in(team, 0, reciprocals, calc_reciprocals);
        __syncthreads();
    }
    substitute(team, team.tile, team.tile + n, extents.pitch, 1, n, extents.count, extents.across_bits, extents.diagonal);
    copy_out(team, n, b, calc_b);
}
