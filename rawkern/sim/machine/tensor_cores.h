// mma.sync and wgmma. Sums are rounded to nearest in order, where the hardware truncates.
#pragma once
#include "copies.h"
#include "floating.h"

// An operand type: its size, and the value of some bits.
template <class H> struct HalfOperand {
    using Sum = f32;
    static constexpr int BYTES = 2;
    static f32 value(u64 bits) { return H::widen(bits); }
};
struct Tf32Operand {
    using Sum = f32;
    static constexpr int BYTES = 4;
    static f32 value(u64 bits) { return bits &= ~0x1FFF, fetch<f32>(reinterpret_cast<u8*>(&bits)); }
};
template <class Byte> struct ByteOperand {
    using Sum = u32;
    static constexpr int BYTES = 1;
    static s32 value(u64 bits) { return Byte(bits); }
};
struct F64Operand {
    using Sum = f64;
    static constexpr int BYTES = 8;
    static f64 value(u64 bits) { return fetch<f64>(reinterpret_cast<u8*>(&bits)); }
};

// Element (row, k) of a fragment that starts at operand `first`: 8 rows to a register, for `row_groups` of them.
template <class Type> auto fragment_element(Warp& w, const Instruction& i, int first, int row_groups, int row, int k) {
    constexpr int PER_REGISTER = Type::BYTES < 4 ? 4 / Type::BYTES : 1;
    const Thread& t = w.lanes[row % 8 * 4 + k / PER_REGISTER % 4];
    return Type::value(ARG(u64, first + k / (4 * PER_REGISTER) * row_groups + row / 8) >> 8 * Type::BYTES * (k % PER_REGISTER));
}

template <class Type, int M, int K> void mma(Thread& t, const Instruction&) {
    whole_warp(t, COLLECTIVE {
        using Sum = typename Type::Sum;
        constexpr int SUMS = M / 4, PER_WARP = Type::BYTES < 4 ? 128 / Type::BYTES : 32, A_COUNT = M * K / PER_WARP, B_COUNT = 8 * K / PER_WARP;
        Sum a[M][K], b[8][K];
        for (int k = 0; k < K; k++) {
            for (int row = 0; row < M; row++) a[row][k] = fragment_element<Type>(w, i, SUMS, M / 8, row, k);
            for (int column = 0; column < 8; column++) b[column][k] = fragment_element<Type>(w, i, SUMS + A_COUNT, 1, column, k);
        }
        EACH_LANE(t) for (int s = 0; s < SUMS; s++) {
            Sum sum = ARG(Sum, SUMS + A_COUNT + B_COUNT + s);
            const Sum *row = a[t.lane() / 4 + s / 2 * 8], *column = b[t.lane() % 4 * 2 + s % 2];
            for (int k = 0; k < K; k++) sum = Type::BYTES == 1 ? Sum(sum + row[k] * column[k]) : Sum(std::fma(row[k], column[k], sum));
            t.set(i.operands[s], sum);
        }
    });
}

// Rows [first, first + rows) of the matrix in shared memory that a descriptor describes, as values[k * rows + row].
template <class Type> std::vector<f32> described(Thread& t, u64 descriptor, bool transposed, u32 first, u32 rows) {
    const auto field = [&](int position) { return u32(descriptor >> position & 0x3FFF) << 4; };
    const u32 start = field(0) | t.block->rank << RANK_SHIFT, leading = field(16), stride = field(32);
    const u32 swizzle = descriptor >> 62 ? 256 >> (descriptor >> 62) : 0, span = swizzle ? swizzle : 16;
    constexpr u32 K = 32 / Type::BYTES, PER_PIECE = 16 / Type::BYTES;
    std::vector<f32> values(K * rows);
    // Memory runs along k, or along the rows if transposed, in 16-byte pieces.
    for (u32 across = 0; across < (transposed ? K : rows); across++)
        for (u32 along = 0; along < (transposed ? rows : K); along += PER_PIECE) {
            const u32 line = transposed ? across : first + across, byte = (transposed ? first + along : along) * Type::BYTES;
            const bool exchanged = transposed && !swizzle;
            const u32 offset = line / 8 * (exchanged ? leading : stride) + line % 8 * span + byte / span * (exchanged ? stride : leading) + byte % span;
            const u8* piece = shared_bytes(t, swizzled(start + offset, swizzle), 16, 16);
            for (u32 e = 0; e < PER_PIECE; e++) {
                u64 bits = 0;
                memcpy(&bits, piece + e * Type::BYTES, Type::BYTES);
                values[transposed ? across * rows + along + e : (along + e) * rows + across] = Type::value(bits);
            }
        }
    return values;
}

// Until its wait, an accumulator reads as a NaN that names the wgmma, and keeps its value in the register's upper half.
// So a use before the wait shows, while the moves that a compiler puts between two wgmmas do no harm.
constexpr u32 IN_FLIGHT = 0x7FD50000;

// Whether a register waits for one of `count` wgmmas, from number `first` on.
inline bool is_marked(u64 r, u32 first, u32 count) { return u32(r) >> 16 == IN_FLIGHT >> 16 && u16(r - first) < count; }

inline u32 unfinished(const Warp& w) {
    u32 count = w.multiplies.open.size();
    for (const Deferred& group : w.multiplies.committed) count += group.size();
    return count;
}

inline void land(Warp& w, u32 first, u32 count) {
    for (u32 lane = 0; lane < 32; lane++)
        for (u64 *r = w.lanes[lane].r, *end = r + machine.register_count; r < end; r++)
            if (is_marked(*r, first, count)) *r >>= 32;
}

// Operands: the accumulators, A (a descriptor or four registers), B, scale-d, any signs of A and B, and any transposes.
// One instruction's sum of 8-bit products is exact in f32.
template <class Type, bool A_IN_REGISTERS> void wgmma(Thread& t, const Instruction&) {
    whole_warp(t, COLLECTIVE {
        constexpr int K = 32 / Type::BYTES;
        Thread& t = w.lanes[0];
        const int n = 2 * i.list, at_b = i.list + (A_IN_REGISTERS ? 4 : 1);
        const bool flips_a = Type::BYTES == 2 && !A_IN_REGISTERS && ARG(u32, i.count - 2), flips_b = Type::BYTES == 2 && ARG(u32, i.count - 1);
        const auto read = [=, &t, a = ARG(u64, i.list), b = ARG(u64, at_b)] {
            std::vector<f32> values = described<Type>(t, b, flips_b, 0, n);
            if (A_IN_REGISTERS) return values;
            const std::vector<f32> more = described<Type>(t, a, flips_a, t.index % 128 / 2, 16);
            return values.insert(values.end(), more.begin(), more.end()), values;
        };
        const std::vector<f32> values = read();
        const f32 sign = Type::BYTES == 1 ? 1 : ARG(s32, at_b + 2) * ARG(s32, at_b + 3);
        const u32 running = unfinished(w), oldest = w.multiply_count - running, mark = IN_FLIGHT | u16(w.multiply_count++);
        for (int row = 0; row < 16; row++) {
            f32 products[256] = {};
            for (int k = 0; k < K; k++) {
                const f32 a = sign * (A_IN_REGISTERS ? fragment_element<Type>(w, i, i.list, 2, row, k) : values[K * n + 16 * k + row]);
                for (int column = 0; column < n; column++) products[column] += a * values[k * n + column];
            }
            for (int column = 0; column < n; column++) {
                Thread& t = w.lanes[row % 8 * 4 + column / 2 % 4];
                const s32 number = i.operands[column / 8 * 4 + row / 8 * 2 + column % 2];
                if (is_marked(t.r[number], oldest, running)) t.r[number] >>= 32;
                using Sum = typename Type::Sum;
                const Sum added = Type::BYTES == 1 ? Sum(s32(products[column])) : Sum(products[column]);
                t.set<Sum>(number, ARG(u8, at_b + 1) ? t.get<Sum>(number) + added : added);
                t.r[number] = t.r[number] << 32 | mark;
            }
        }
        w.multiplies.open.push_back([=] {
            if (memcmp(read().data(), values.data(), 4 * values.size())) fault("shared memory changed while a wgmma was reading it");
        });
    });
}

inline void wait_for_wgmma(Thread& t, const Instruction&) {
    whole_warp(t, COLLECTIVE {
        EACH_LANE(t) t.waiting_for = "its wgmma";
        machine.in_flight.emplace_back(w.lanes, [&w, mask, pending = w.lanes[0].get<u32>(i.operands[0])] {
            const u32 before = unfinished(w);
            w.multiplies.wait(pending);
            land(w, w.multiply_count - before, before - unfinished(w));
            EACH_LANE(t) machine.wake(t);
        });
    });
}

template <class Type> void define_products(const std::string& name) {
    const std::string sum = Type::BYTES == 1 ? ".s32" : ".f32", types = sum + name + name;
    constexpr int K = 32 / Type::BYTES;
    define("mma.m16n8k" + std::to_string(K) + ".row.col" + types + sum, mma<Type, 16, K>);
    define("mma.m16n8k" + std::to_string(K / 2) + ".row.col" + types + sum, mma<Type, 16, K / 2>);
    define("wgmma.descriptor" + types, wgmma<Type, false>), define("wgmma.registers" + types, wgmma<Type, true>);
}

inline void define_tensor_cores() {
    define_products<HalfOperand<Float16>>(".f16"), define_products<HalfOperand<BFloat16>>(".bf16"), define_products<Tf32Operand>(".tf32");
    define_products<ByteOperand<s8>>(".s8"), define_products<ByteOperand<u8>>(".u8");
    const std::string doubles = ".row.col.f64.f64.f64.f64";
    define("mma.m8n8k4" + doubles, mma<F64Operand, 8, 4>), define("mma.m16n8k4" + doubles, mma<F64Operand, 16, 4>);
    define("mma.m16n8k8" + doubles, mma<F64Operand, 16, 8>), define("mma.m16n8k16" + doubles, mma<F64Operand, 16, 16>);
    define("wgmma.commit_group", HANDLER { whole_warp(t, COLLECTIVE { w.multiplies.commit(); }); });
    define("wgmma.wait_group", wait_for_wgmma);
}
