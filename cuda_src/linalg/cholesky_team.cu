// For each small Hermitian matrix of a batch: the lower triangle l with l @ l.conj().T = a.
//
// Algorithm: the left-looking Cholesky factorisation.
//
// A team (see team.cuh) owns a matrix, and its lanes share the rows. a is read once and l written once. Only the
// lower triangle of a counts, and l gets zeros above it. If a leading minor is not positive definite, l is NaN and `info`
// gets its order, or else 0.
//
// Constants: those of team.cuh.
#include "linalg/team.cuh"

extern "C" __global__ void __launch_bounds__(MAX_THREADS)
cholesky_team(const Real* a, Real* l, int32* info, CalcA calc_a, CalcL calc_l, Teams teams, Extents extents) {
    extern __shared__ __align__(16) uint8 memory[];
    const Team team = join_team(memory, teams);
    const int32 n = extents.rows, pitch = extents.pitch;
    Number* const tile = team.tile;
    copy_in(team, 0, a, calc_a);
    __syncthreads();

    int32 failed = 0;
    for (int32 k = 0; k < n; k++) {
        // Bring column k up to date.
        for (int32 row = k + team.lane; row < n; row += team.lanes) {
            Number sum = 0;
            for (int32 i = 0; i < k; i++) sum += tile[row * pitch + i] * conj(tile[k * pitch + i]);
            tile[row * pitch + k] -= sum;
        }
        sync_team(team);

        // Divide it by the pivot's root. The pivot stays as it is until all have read it.
        const Real pivot = real_part(tile[k * pitch + k]), factor = 1 / sqrt(pivot);
        if (!(pivot > 0) && !failed) failed = k + 1;
        for (int32 row = k + 1 + team.lane; row < n; row += team.lanes)
            tile[row * pitch + k] = scaled(tile[row * pitch + k], factor), tile[k * pitch + row] = 0;
        sync_team(team);
        if (team.lane == 0) tile[k * pitch + k] = sqrt(pivot);
    }

    // Store.
    sync_team(team);
    if (failed) fill_with_nan(team, tile, pitch, n, n);
    if (team.is_live && team.lane == 0) info[team.matrix] = failed;
    copy_out(team, 0, l, calc_l);
}
