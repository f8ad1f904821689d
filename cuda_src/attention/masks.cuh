// Two faster ways for a warp to apply a mask to its 16 x N logits. See attention/params for the layouts.
//
// A mask with one row for all of a head's queries, as for padding, comes with a Range. Then most tiles never read it.
// Any other mask in aligned rows is staged: a warp copies its part of the next tile while it works on this one.
//
// Constants: those of attention/warpgroup_products.
#pragma once
#include "attention/warpgroup_products.cuh"
#include "lib/cp_async.cuh"

constexpr bool ADDS = !is_same<Mask, boolean>;

// ---- One row ----

// The row hides every key outside [first, stop), and changes no other score in [plain_first, plain_stop).
struct Range { int first, stop, plain_first, plain_stop; };

template <class Steps> DEVICE Range range_of(const int32* ranges, const Steps& steps, int batch, int head) {
    ranges += batch * steps.batch + head * steps.head;
    return {ranges[0], ranges[steps.field], ranges[2 * steps.field], ranges[3 * steps.field]};
}

// A span of columns, without those before `first`.
DEVICE int2 from_key(int2 span, int first) {
    const int start = max(span.x, first);
    return make_int2(start, max(span.x + span.y - start, 0));
}

DEVICE bool is_plain(Range range, int left, int count) {
    return left >= range.plain_first && left + count <= range.plain_stop;
}

// What the row of the mask at `mask_at` adds to a key's logits. Places past the last key repeat it.
DEVICE float addend_of(const AttentionParams& params, int64 mask_at, int key) {
    key = min(key, params.sizes.keys - 1);
    const auto entry = read(params.arrays.mask, mask_at + key * params.masking.mask_key_stride);
    return ADDS ? float(entry) : entry ? 0 : MINUS_INFINITY;
}

// Applies the row to the columns from `left` on. A hidden key's logit becomes -inf even if it was NaN.
template <int N> DEVICE void apply_row(const AttentionParams& params, int64 mask_at, float* logits, int left) {
    const int lane = threadIdx.x % 32;
    float addends[N / 32];
#pragma unroll
    for (int part = 0; part < N / 32; part++) addends[part] = addend_of(params, mask_at, left + 32 * part + lane);
#pragma unroll
    for (int i = 0; i < N / 4; i++) {
        const float addend = __shfl_sync(~0u, addends[i / 8], i / 2 % 4 * 8 + lane % 4 * 2 + i % 2);
#pragma unroll
        for (int h = 0; h < 2; h++) {
            float& logit = logits[i / 2 * 4 + 2 * h + i % 2];
            logit = addend == MINUS_INFINITY ? addend : ADDS ? logit + addend : logit;
        }
    }
}

// Clears the values of the hidden keys in a tile, as 0 * NaN is NaN. A whole warpgroup calls this, and meets at
// `barrier`. Each clears them for itself, so that none waits for another.
template <int N, int COLUMNS>
DEVICE void clear_hidden(const AttentionParams& params, int64 mask_at, uint8* tile, int left, int barrier) {
    const int row = threadIdx.x % WARPGROUP;
    if (row < N && addend_of(params, mask_at, left + row) == MINUS_INFINITY) {
#pragma unroll
        for (int i = 0; i < COLUMNS / 8; i++)
            store(tile, i / 8 * N * SWIZZLE_BYTES + swizzled(row, i % 8), Pack<uint8, 16>{});
    }
    fence_async_proxy();
    sync_at(barrier, WARPGROUP);
}

// ---- Staged ----

// The bytes from row to row of a warp's buffer. The padding spreads eight rows over the banks.
template <int N> constexpr int MASK_PITCH = N * sizeof(Mask) + (sizeof(Mask) < 4 ? 16 : 32);

// Starts to copy the entries from (top, left) on, of the matrix at `origin`. Rows past the last query repeat it.
template <int N> DEVICE void fetch_mask(const AttentionParams& params, int64 origin, uint32 buffer, int top, int left) {
    constexpr int SIZE = sizeof(Mask), CHUNK = 16 / SIZE, LANES = N / CHUNK;
    const int lane = threadIdx.x % 32, column = left + lane % LANES * CHUNK;
    const int bytes = max(min(params.sizes.keys - column, CHUNK), 0) * SIZE;
    const Mask* const source = params.arrays.mask + origin + (bytes ? column : 0);
#pragma unroll
    for (int pass = 0; pass < LANES / 2; pass++) {
        const int row = pass * (32 / LANES) + lane / LANES, query = min(top + row, params.sizes.queries - 1);
        copy_async(buffer + row * MASK_PITCH<N> + lane % LANES * 16, source + query * params.masking.mask_query_stride,
                   bytes);
    }
    copy_commit();
}

// Waits for the entries, and applies them. The buffer is free afterwards.
template <int N> DEVICE void apply_staged(uint8* buffer, float* logits) {
    const int lane = threadIdx.x % 32;
    const Mask* const own = carve<Mask>(buffer, lane / 4 * MASK_PITCH<N>) + lane % 4 * 2;
    copy_wait<0>();
    __syncwarp();
#pragma unroll
    for (int pair = 0; pair < N / 4; pair++) {
        const auto entries = load<2>(own, pair % 2 * 8 * MASK_PITCH<N> / int(sizeof(Mask)) + pair / 2 * 8);
#pragma unroll
        for (int i = 0; i < 2; i++) {
            float& logit = logits[2 * pair + i];
            logit = ADDS ? logit + float(entries[i]) : entries[i] ? logit : MINUS_INFINITY;
        }
    }
    __syncwarp();
}
