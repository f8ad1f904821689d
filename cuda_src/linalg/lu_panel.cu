// For each panel of a batch, which is up to WIDTH wide and no wider than tall: p @ a = l @ u, in place.
//
// Algorithm: the right-looking LU factorisation with partial pivoting.
//
// A block owns a slab (see slab.cuh), and a thread owns some of its rows. ON_CHIP, it holds up to ROWS of them in
// registers, and shifts them left at each column, so that the loop needs no unrolling. No row moves until it is stored:
// one more column of the slab has the place that the swaps so far would give it. For each column, every warp bids with
// its best row, every block offers the best of those, and all choose the same one.
//
// The panel is read once and written once. It starts at row `first` of a matrix with `steps` pivots, and `pivots` and
// `info` are as in lu_team for that whole matrix.
//
// Constants: WIDTH, ROWS, and those of slab.cuh.
#include "lib/ballot.cuh"
#include "linalg/divisor.cuh"
#include "linalg/slab.cuh"

// A row's bid to be the pivot. Magnitudes are in the order of their bits, in which NaN is the largest. `precedence` is
// the complement of the row's place, so that the first of equal rows wins. All zeros is no bid.
struct alignas(16) Bid { uint32 high, low, precedence, bidder; };
struct Offer { Bid bid; Number entries[WIDTH]; };
constexpr int OFFER_WORDS = sizeof(Offer) / 4;

DEVICE Bid better(Bid a, Bid b) {
    const uint64 left = uint64(a.high) << 32 | a.low, right = uint64(b.high) << 32 | b.low;
    return (left > right) | ((left == right) & (a.precedence > b.precedence)) ? a : b;
}

// That of the warp's best bid.
DEVICE uint32 best_precedence(Bid bid) {
    bool leads = bid.high == largest_in_warp(bid.high);
    if (sizeof(Real) == 8) leads &= bid.low == largest_in_warp(leads ? bid.low : 0);
    return largest_in_warp(leads ? bid.precedence : 0);
}

DEVICE Bid bid_in(const Offer* offers, int32 at) {
    const Bid bid = offers[at].bid;
    return {bid.high, bid.low, bid.precedence, uint32(at)};
}

DEVICE const Offer* best_of(const Offer* offers, int32 count) {
    Bid own = bid_in(offers, min(int32(threadIdx.x % WARP), count - 1));
#pragma unroll 1
    for (int32 first = WARP; first < count; first += WARP)
        own = better(own, bid_in(offers, min(first + int32(threadIdx.x % WARP), count - 1)));
    return offers + largest_in_warp(own.precedence == best_precedence(own) ? own.bidder : 0);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
lu_panel(Real* a, Real* spill, int64* posts, Panel panel, int32* pivots, int32* info) {
    extern __shared__ __align__(16) uint8 memory[];
    __shared__ Bid bids[WARPS];
    __shared__ Offer offer;
    const int32 width = panel.width, blocks = gridDim.x, thread = threadIdx.x;
    Offer* const gathered = carve<Offer>(memory, 0);
    const Slab slab = take_slab(carve<Number>(memory, blocks * sizeof(Offer)), a, spill, panel, (width + 1) | 1);
    await_earlier_kernels();
    if (slab.matrix >= panel.batch) return;
    load_slab(slab, panel);

    // Take this thread's rows. Those past the end have the place -1.
    const int32 rows = ON_CHIP ? ROWS : (slab.height - thread + THREADS - 1) / THREADS;
    Number held[ROWS * WIDTH];
    int32 places[ROWS];
    const auto kept_place = [&](int32 row) -> int32& { return *reinterpret_cast<int32*>(row_of(slab, row) + width); };
    const auto place_of = [&](int32 r) -> int32& { return ON_CHIP ? places[r] : kept_place(r * THREADS + thread); };
    const auto rest_of = [&](int32 r, int32 k) { return ON_CHIP ? held + r * WIDTH : row_of(slab, r * THREADS + thread) + k; };
#pragma unroll
    for (int32 r = 0; r < rows; r++) {
        const int32 row = r * THREADS + thread;
        place_of(r) = row < slab.height ? slab.top + row : -1;
#pragma unroll
        for (int j = 0; j < WIDTH * ON_CHIP; j++) held[r * WIDTH + j] = row_of(slab, min(row, slab.height - 1))[min(j, width - 1)];
    }
    __syncthreads();

    // Every branch in this loop would add to the time of a column, so there are few.
    Number* diagonal = slab.home + thread;
    int32 failed = 0, own_pivot = 0;
    for (int32 k = 0; k < width; k++, diagonal += panel.pitch + 1) {
        // Bid with the warp's best row.
        const int32 left = width - k;
        Bid own = {};
#pragma unroll
        for (int32 r = 0; r < rows; r++) {
            const uint64 bits = narrow<Real>(magnitude(rest_of(r, k)[0]));
            const uint32 mask = place_of(r) >= k ? ~0u : 0, high = bits >> 8 * (sizeof(Real) - 4) & 0x7FFFFFFF;
            own = better(own, {high & mask, sizeof(Real) == 8 ? uint32(bits) & mask : 0, ~place_of(r) & mask, uint32(r)});
        }
        if (own.precedence == best_precedence(own) && (own.precedence || thread % WARP == 0)) bids[thread / WARP] = own;
        __syncthreads();

        // Offer the block's. Moving rows through shared memory takes much of the time, so a spent half stays out.
        if (own.precedence == best_precedence(bids[thread % WARPS]) && (own.precedence || thread == 0)) {
            offer.bid = own;
#pragma unroll
            for (int32 r = 0; r < rows; r++)
#pragma unroll
                for (int j = 0; j < WIDTH; j++)
                    if (r == own.bidder && (ON_CHIP ? j < WIDTH / 2 || left > WIDTH / 2 : j < left)) offer.entries[j] = rest_of(r, k)[j];
        }
        __syncthreads();

        // Choose among the blocks. That is row k of u.
        const Offer* best = &offer;
        if (blocks > 1) {
            all_gather(slab, posts, panel.first + k + 1, best, blockIdx.x * OFFER_WORDS, OFFER_WORDS, gathered, blocks * OFFER_WORDS);
            best = best_of(gathered, blocks);
        }
        const int32 chosen = ~best->bid.precedence;
        const Number shared = best->entries[thread % WIDTH];
        Number upper[WIDTH] = {};
#pragma unroll
        for (int j = 0; j < WIDTH / 2; j++) upper[j] = best->entries[j];
        if (left > WIDTH / 2)
#pragma unroll
            for (int j = WIDTH / 2; j < WIDTH; j++) upper[j] = best->entries[j];
        const bool is_zero = magnitude(upper[0]) == 0;
        const Divisor pivot = divisor_of(is_zero ? Number(1) : upper[0]);
        if (is_zero && !failed) failed = panel.first + k + 1;
        if (blockIdx.x == 0 && thread < left) *diagonal = shared;
        if (thread == k) own_pivot = chosen;

        // Swap the places, and eliminate. What a row holds in registers after it was chosen does not matter.
#pragma unroll
        for (int32 r = 0; r < rows; r++) {
            int32& place = place_of(r);
            place = place == chosen ? k : place == k ? chosen : place;
            Number* const rest = rest_of(r, k);
            const Number factor = over(rest[0], pivot);
            if (place > k) row_of(slab, r * THREADS + thread)[k] = factor;
#pragma unroll
            for (int j = 1; j < WIDTH; j++)
                if (ON_CHIP || j < left) rest[j - ON_CHIP] = rest[j] - factor * upper[j];
        }
    }
    if (blockIdx.x == 0 && thread < width) pivots[slab.matrix * panel.steps + panel.first + thread] = panel.first + own_pivot;

    // Store each row of l at its place.
#pragma unroll
    for (int32 r = 0; r < ROWS * ON_CHIP; r++)
        if (places[r] >= 0) kept_place(r * THREADS + thread) = places[r];
    __syncthreads();
    const int32 column = min(thread & ((1 << panel.across_bits) - 1), width), down = THREADS >> panel.across_bits;
    for (int32 first = thread >> panel.across_bits; first < slab.height; first += LOADS * down) {
        Number values[LOADS];
        int32 targets[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            const int32 row = min(first + i * down, slab.height - 1);
            values[i] = row_of(slab, row)[column], targets[i] = kept_place(row);
        }
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            if (column < min(width, targets[i])) slab.home[(targets[i] - slab.top) * panel.pitch + column] = values[i];
    }
    if (blockIdx.x == 0 && thread == 0 && (panel.first == 0 || info[slab.matrix] == 0)) info[slab.matrix] = failed;
}
