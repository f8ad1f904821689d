// Address spaces, with every access checked, and the loads, stores and atomics.
//
// A generic address is a region number and an offset from that region's middle. Each allocation is
// a region, so a stray index cannot land in a neighbour, and a negative one is reported as such.
#pragma once
#include "state.h"

constexpr int REGION_BITS = 36;
constexpr u64 REGION_MIDDLE = u64(1) << (REGION_BITS - 1);
// Allocations are numbered from past the host's address space, so the two never meet.
enum Region : u64 { SHARED = 1, LOCAL, PARAMETERS, FIRST_ALLOCATION = 4096 };
constexpr u64 region_start(u64 region) { return region << REGION_BITS | REGION_MIDDLE; }

// A shared address is a block's rank in its cluster, and then an offset. The first kilobyte is the system's.
constexpr u32 RANK_SHIFT = 24, SHARED_START = 1024;

struct Allocation {
    u8* bytes;
    u64 size;
    u32 device;
};
inline std::vector<Allocation> allocations;

[[noreturn]] inline void bad_access(const char* space, s64 offset, u64 size, u64 limit, u64 align) {
    if (offset % s64(align))
        fault("misaligned access of %lu bytes at offset %ld of %s, which must be a multiple of %lu", size, offset, space, align);
    fault("out-of-bounds access of %lu bytes at offset %ld of %s, which has %lu bytes", size, offset, space, limit);
}

inline u8* within(const char* space, u8* bytes, u64 limit, s64 offset, u64 size, u64 align) {
    if (offset < 0 || offset + size > limit || offset & (align - 1)) bad_access(space, offset, size, limit, align);
    return bytes + offset;
}

inline Block& owner(Thread& t, u32 address) {
    if (address >> RANK_SHIFT == t.block->rank) return *t.block;
    auto& blocks = t.block->cluster->blocks;
    if (address >> RANK_SHIFT >= blocks.size()) bad_access("shared memory", s32(address - SHARED_START), 1, t.block->shared.size(), 1);
    Block& block = blocks[address >> RANK_SHIFT];
    if (!block.live) fault("access to the shared memory of cluster rank %u, which has exited", block.rank);
    return block;
}

inline u8* shared_bytes(Thread& t, u32 address, u64 size, u64 align) {
    auto& shared = owner(t, address).shared;
    return within("shared memory", shared.data(), shared.size(), s64(address % (1 << RANK_SHIFT)) - SHARED_START, size, align);
}

inline u8* global_bytes(u64 address, u64 size, u64 align) {
    const u64 region = address >> REGION_BITS, number = region - FIRST_ALLOCATION;
    if (number >= allocations.size()) fault("out-of-bounds access at %#lx, which is in no allocation", address);
    const s64 offset = address - region_start(region);
    if (!allocations[number].bytes) fault("access at offset %ld of an allocation that was freed", offset);
    if (allocations[number].device != machine.device)
        fault("access from device %u to the memory of device %u", machine.device, allocations[number].device);
    return within("a global allocation", allocations[number].bytes, allocations[number].size, offset, size, align);
}

inline u8* generic_bytes(Thread& t, u64 address, u64 size, u64 align) {
    const u64 region = address >> REGION_BITS;
    const s64 offset = address - region_start(region);
    if (region == SHARED) return shared_bytes(t, address, size, align);
    if (region == LOCAL) return within("local memory", t.local, machine.local_bytes, offset, size, align);
    if (region == PARAMETERS) return within("the parameters", machine.parameters.data(), machine.parameters.size(), offset, size, align);
    return global_bytes(address, size, align);
}

inline u64 address_at(Thread& t, const Instruction& i, int k) { return ARG(u64, k) + ARG(u64, k + 1); }

inline u8* operand_bytes(Thread& t, const Instruction& i, int k, u64 size) {
    const u64 address = address_at(t, i, k);
    return i.has(flag::shared) ? shared_bytes(t, address, size, size) : generic_bytes(t, address, size, size);
}

// A thread that looks for another's store gives up its turn.
inline void poll(Thread& t) { t.running = false, machine.idle += 100; }

template <class T> void put(u8* place, T value) {
    if (memcmp(place, &value, sizeof value)) machine.idle = 0;
    memcpy(place, &value, sizeof value);
}

template <class T> T fetch(const u8* place) {
    T value;
    memcpy(&value, place, sizeof value);
    return value;
}

template <class T> void define_loads() {
    define("ld" + type_name<T>(), HANDLER {
        const u8* place = operand_bytes(t, i, i.list, sizeof(T) * i.list);
        for (int k = 0; k < i.list; k++) t.set(i.operands[k], fetch<T>(place + k * sizeof(T)));
        if (i.has(flag::polls)) poll(t);
    });
    define("st" + type_name<T>(), HANDLER {
        u8* place = operand_bytes(t, i, 0, sizeof(T) * i.list);
        for (int k = 0; k < i.list; k++) put(place + k * sizeof(T), ARG(T, 2 + k));
    });
}

#define ATOMIC(name, update) \
    define("atom." name + type_name<T>(), HANDLER { \
        u8* place = operand_bytes(t, i, 1, sizeof(T)); \
        const T old = fetch<T>(place), value = ARG(T, 3); \
        put<T>(place, update); \
        RESULT(T, old); \
        poll(t); \
    })

// In global memory a sum of float32 flushes subnormals, and in shared memory it keeps them.
template <class T> T atomic_sum(Thread& t, const Instruction& i, T old, T value) {
    if (!std::is_same_v<T, f32> || i.has(flag::shared) || address_at(t, i, 1) >> REGION_BITS == SHARED) return old + value;
    return without_subnormals<T>(without_subnormals(old) + without_subnormals(value));
}

template <class T> void define_atomics() {
    ATOMIC("add", atomic_sum(t, i, old, value));
    ATOMIC("exch", value);
    if constexpr (std::is_integral_v<T>) {
        ATOMIC("min", std::min(old, value));
        ATOMIC("max", std::max(old, value));
        ATOMIC("and", old & value);
        ATOMIC("or", old | value);
        ATOMIC("xor", old ^ value);
        ATOMIC("inc", old >= value ? 0 : old + 1);
        ATOMIC("dec", old == 0 || old > value ? value : old - 1);
        ATOMIC("cas", old == value ? ARG(T, 4) : old);
    }
}

template <class... T> void define_each_load() { (define_loads<T>(), ...); }
template <class... T> void define_each_atomic() { (define_atomics<T>(), ...); }

inline void define_memory() {
    define_each_load<u8, u16, u32, u64, s8, s16, s32, s64, f32, f64>();
    define_each_atomic<u16, u32, u64, s32, s64, f32, f64>();
    // Only shared addresses differ from generic ones, and they are the low half of those.
    define("cvta.u64", HANDLER { RESULT(u64, i.has(flag::shared) ? region_start(SHARED) | ARG(u32, 1) : ARG(u64, 1)); });
    define("cvta.to.u64", HANDLER { RESULT(u64, i.has(flag::shared) ? ARG(u32, 1) : ARG(u64, 1)); });
    const Handler map_address = HANDLER {
        RESULT(u64, (ARG(u64, 1) & ~(u64(0xFF) << RANK_SHIFT)) | ARG(u32, 2) << RANK_SHIFT);
    };
    define("mapa.u32", map_address), define("mapa.u64", map_address);
}
