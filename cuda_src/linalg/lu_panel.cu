// For each panel of a batch, which is up to WIDTH wide and no wider than tall: p @ a = l @ u, in place.
//
// Algorithm: the right-looking LU factorisation with partial pivoting.
//
// A block owns a slab (see slab.cuh), and a thread owns some of its rows. ON_CHIP, it holds up to ROWS of them in
// registers, and shifts them left at each column, so that the loop needs no unrolling. No row moves until it is stored:
// one more column of the slab has the place that the swaps so far would give it. For each column, every warp offers its
// best row, every block passes on the best of those, and all choose the same one.
//
// The panel is read once and written once. It starts at row `first` of a matrix with `steps` pivots, and `pivots` and
// `info` are as in lu_team for that whole matrix.
//
// Constants: WIDTH, ROWS, and those of slab.cuh.
#include "lib/ballot.cuh"
#include "linalg/slab.cuh"

constexpr int GROUP = 8;  // the columns between two checks for the panel's end
constexpr int32 NOWHERE = 0x7FFFFFFF;

// A row's bid to be the pivot. Magnitudes are in the order of their bits, in which NaN is the largest.
struct Bid { int64 bits; int32 place, bidder; };
struct alignas(16) Offer { Bid bid; Number entries[WIDTH]; };
constexpr int OFFER_WORDS = sizeof(Offer) / 4;

DEVICE bool beats(Bid a, Bid b) { return a.bits > b.bits || (a.bits == b.bits && a.place < b.place); }

// The warp's largest magnitude, and of equal ones the first place.
DEVICE Bid best_in_warp(Bid bid) {
    uint64 bits = largest_in_warp(bid.bits >> 8 * (sizeof(Real) - 4));
    if (sizeof(Real) == 8) bits = bits << 32 | largest_in_warp(bid.bits >> 32 == bits ? bid.bits : 0);
    const int32 place = ~largest_in_warp(bid.bits == bits ? ~bid.place : 0);
    return {int64(bits), place, bid.bidder};
}

DEVICE const Offer* best_of(const Offer* offers, int32 count) {
    Bid own = {0, NOWHERE, 0};
#pragma unroll 1
    for (int32 at = threadIdx.x % WARP; at < count; at += WARP) {
        const Bid bid = {offers[at].bid.bits, offers[at].bid.place, at};
        if (beats(bid, own)) own = bid;
    }
    return offers + largest_in_warp(own.place == best_in_warp(own).place ? own.bidder : 0);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
lu_panel(Real* a, Real* spill, int64* posts, Panel panel, int32* pivots, int32* info) {
    extern __shared__ __align__(16) uint8 memory[];
    __shared__ Offer offers[2][WARPS];
    const int32 width = panel.width, blocks = gridDim.x, thread = threadIdx.x;
    Offer* const gathered = carve<Offer>(memory, 0);
    const Slab slab = take_slab(carve<Number>(memory, blocks * sizeof(Offer)), a, spill, panel, (width + 1) | 1);
    await_earlier_kernels();
    if (slab.matrix >= panel.batch) return;
    load_slab(slab, panel);

    // Take this thread's rows.
    const int32 rows = ON_CHIP ? ROWS : (slab.height + THREADS - 1) / THREADS;
    Number held[ROWS * WIDTH];
    const auto place_of = [&](int32 row) -> int32& { return *reinterpret_cast<int32*>(row_of(slab, row) + width); };
    const auto rest_of = [&](int32 r, int32 k) { return ON_CHIP ? held + r * WIDTH : row_of(slab, r * THREADS + thread) + k; };
#pragma unroll
    for (int32 r = 0; r < rows; r++) {
        const int32 row = r * THREADS + thread;
        if (row < slab.height) place_of(row) = slab.top + row;
#pragma unroll
        for (int j = 0; j < WIDTH * ON_CHIP; j++) held[r * WIDTH + j] = row < slab.height && j < width ? row_of(slab, row)[j] : Number(0);
    }

    int32 failed = 0;
    for (int32 k = 0; k < width; k++) {
        // Offer the warp's best row.
        const int32 left = width - k;
        Bid own = {0, NOWHERE, -1};
#pragma unroll
        for (int32 r = 0; r < rows; r++) {
            const int32 row = r * THREADS + thread, place = row < slab.height ? place_of(row) : -1;
            if (place < k) continue;
            const Bid bid = {int64(narrow<Real>(magnitude(rest_of(r, k)[0])) << 1 >> 1), place, r};
            if (beats(bid, own)) own = bid;
        }
        Offer* const offer = &offers[k & 1][thread / WARP];
        if (own.place == best_in_warp(own).place) {
            if (own.bidder >= 0 || thread % WARP == 0) offer->bid = own;
#pragma unroll
            for (int32 r = 0; r < rows; r++)
#pragma unroll
                for (int j = 0; j < WIDTH; j++) {
                    if (r != own.bidder || (j >= left && (j % GROUP == 0 || !ON_CHIP))) break;
                    offer->entries[j] = rest_of(r, k)[j];
                }
        }
        __syncthreads();

        // Choose among the warps, and then among the blocks. That is row k of u.
        const Offer* best = best_of(offers[k & 1], WARPS);
        if (blocks > 1) {
            all_gather(slab, posts, panel.first + k + 1, best, blockIdx.x * OFFER_WORDS, OFFER_WORDS, gathered, blocks * OFFER_WORDS);
            best = best_of(gathered, blocks);
        }
        const int32 chosen = best->bid.place;
        Number upper[WIDTH];
#pragma unroll
        for (int j = 0; j < WIDTH; j++) upper[j] = best->entries[j];
        const Real size = magnitude(upper[0]);
        if (size == 0 && !failed) failed = panel.first + k + 1;
        if (blockIdx.x == 0 && thread < left) slab.home[k * panel.pitch + k + thread] = best->entries[thread];
        if (blockIdx.x == 0 && thread == 0) pivots[slab.matrix * panel.steps + panel.first + k] = panel.first + chosen;

        // Swap the places, and eliminate. A product with the reciprocal, corrected once, is as good as a quotient.
        const bool is_safe = size > TINY && size < 1 / TINY;
        const Number reciprocal = divided(Number(1), upper[0]);
#pragma unroll
        for (int32 r = 0; r < rows; r++) {
            const int32 row = r * THREADS + thread, place = row < slab.height ? place_of(row) : -1;
            if (place == chosen || place == k) place_of(row) = chosen + k - place;
            if (place < k || place == chosen) continue;
            Number* const rest = rest_of(r, k);
            Number factor = rest[0] * reciprocal;
            factor += (rest[0] - factor * upper[0]) * reciprocal;
            if (!is_safe) factor = size == 0 ? Number(0) : divided(rest[0], upper[0]);
            row_of(slab, row)[k] = factor;
#pragma unroll
            for (int j = 1; j < WIDTH; j++) {
                if (j >= left && (j % GROUP == 0 || !ON_CHIP)) break;
                rest[j - ON_CHIP] = rest[j] - factor * upper[j];
            }
        }
    }

    // Store each row of l at its place.
    __syncthreads();
    const int32 column = thread & ((1 << panel.across_bits) - 1);
#pragma unroll 4
    for (int32 row = thread >> panel.across_bits; row < slab.height; row += THREADS >> panel.across_bits)
        if (column < min(width, place_of(row))) slab.home[(place_of(row) - slab.top) * panel.pitch + column] = row_of(slab, row)[column];
    if (blockIdx.x == 0 && thread == 0 && (panel.first == 0 || info[slab.matrix] == 0)) info[slab.matrix] = failed;
}
