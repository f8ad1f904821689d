// Block and cluster barriers, mbarriers, and what a thread's exit does to them.
#pragma once
#include "warp.h"

enum Tally { NONE, COUNT, ALL, ANY };

inline void try_release(Block& block, Barrier& barrier) {
    if (!barrier.arrived || barrier.arrived < (barrier.expected ? barrier.expected : block.live)) return;
    for (Thread* t : barrier.waiting) {
        const u32 tally = t->member_mask, votes = barrier.votes;
        if (tally != NONE) t->set<u32>(own(*t).operands[0], tally == COUNT ? votes : tally == ALL ? votes == barrier.arrived : votes > 0);
        machine.wake(*t);
    }
    barrier.arrived = barrier.votes = 0, barrier.waiting.clear();
}

template <bool WAITS, Tally TALLY> void arrive_at_barrier(Thread& t, const Instruction& i) {
    constexpr int FIRST = TALLY != NONE;
    const u32 number = ARG(u32, FIRST), expected = i.count > 1 + 2 * FIRST ? ARG(u32, FIRST + 1) : 0;
    if (number >= 16 || expected % 32) fault("barrier %u with a count of %u does not exist", number, expected);
    Barrier& barrier = t.block->barriers[number];
    barrier.expected = expected, barrier.arrived++, barrier.votes += FIRST && ARG(u8, i.count - 1);
    if (WAITS) t.block_on("a block barrier"), t.member_mask = TALLY, barrier.waiting.push_back(&t);
    try_release(*t.block, barrier);
}

inline void try_release(Cluster& cluster) {
    if (!cluster.arrived || cluster.arrived < cluster.live) return;
    for (Thread* t : cluster.waiting) machine.wake(*t);
    cluster.arrived = 0, cluster.phase++, cluster.waiting.clear();
}

struct Mbarrier {
    u64 phase : 1, expected : 14, pending : 14;
    s64 bytes : 27;
    u64 mark : 8;
    static constexpr u8 INITIALISED = 0x5A;
};

inline Mbarrier& mbarrier_at(Thread& t, u32 address) {
    auto& barrier = *reinterpret_cast<Mbarrier*>(shared_bytes(t, address, 8, 8));
    if (barrier.mark != Mbarrier::INITIALISED) fault("the mbarrier at offset %u of shared memory is not initialised", address % (1 << RANK_SHIFT) - SHARED_START);
    return barrier;
}

// Returns the phase that was current.
inline u32 update_mbarrier(Thread& t, u32 address, u32 arrivals, s32 bytes) {
    Mbarrier& barrier = mbarrier_at(t, address);
    const u32 phase = barrier.phase;
    if (arrivals > barrier.pending) fault("more arrivals at an mbarrier than it expects");
    barrier.pending -= arrivals, barrier.bytes += bytes, machine.idle = 0;
    if (barrier.pending || barrier.bytes) return phase;
    barrier.phase ^= 1, barrier.pending = barrier.expected;
    auto& waiting = owner(t, address).on_mbarrier;
    for (auto [at, end] = waiting.equal_range(address); at != end; at = waiting.erase(at)) machine.wake(*at->second);
    return phase;
}

inline void exit_thread(Thread& t, const Instruction&) {
    Cluster& cluster = *t.block->cluster;
    for (Groups* groups : {&t.copies, &t.bulk_copies}) groups->commit(), groups->wait(0);
    t.exited = true, t.block_on("nothing"), machine.idle = 0;
    t.warp->absent |= 1u << t.lane(), t.block->live--, cluster.live--;
    cluster.arrived -= t.cluster_phase > cluster.phase;
    for (u32 lane = 0; lane < 32 && t.warp->arrived; lane++)
        if (t.warp->arrived >> lane & 1) try_collective(*t.warp, lane);
    for (Barrier& barrier : t.block->barriers) try_release(*t.block, barrier);
    try_release(cluster);
}

inline void define_barriers() {
    define("exit", exit_thread);
    define("bar", arrive_at_barrier<true, NONE>), define("bar.arrive", arrive_at_barrier<false, NONE>);
    define("bar.red.popc.u32", arrive_at_barrier<true, COUNT>);
    define("bar.red.and.pred", arrive_at_barrier<true, ALL>), define("bar.red.or.pred", arrive_at_barrier<true, ANY>);
    define("bar.cluster.arrive", HANDLER {
        Cluster& cluster = *t.block->cluster;
        if (t.cluster_phase > cluster.phase) fault("a second arrival at the cluster barrier, with no wait between");
        t.cluster_phase++, cluster.arrived++;
        try_release(cluster);
    });
    define("bar.cluster.wait", HANDLER {
        Cluster& cluster = *t.block->cluster;
        if (t.cluster_phase > cluster.phase) t.block_on("the cluster barrier"), cluster.waiting.push_back(&t);
    });

    define("mbarrier.init.u64", HANDLER {
        put(shared_bytes(t, address_at(t, i, 0), 8, 8), Mbarrier{0, ARG(u32, 2), ARG(u32, 2), 0, Mbarrier::INITIALISED});
    });
    define("mbarrier.inval.u64", HANDLER { mbarrier_at(t, address_at(t, i, 0)).mark = 0; });
    define("mbarrier.expect_tx.u64", HANDLER { update_mbarrier(t, address_at(t, i, 0), 0, ARG(u32, 2)); });
    // An arrival ends the thread's turn, so that whoever it lets in can get ahead.
    define("mbarrier.arrive.u64", HANDLER {
        RESULT(u64, update_mbarrier(t, address_at(t, i, 1), i.count > 3 ? ARG(u32, 3) : 1, 0)), t.running = false;
    });
    define("mbarrier.arrive.expect_tx.u64", HANDLER { RESULT(u64, update_mbarrier(t, address_at(t, i, 1), 1, ARG(u32, 3))); });
    // An arrival's token is its phase's parity, so one handler serves both ways to wait.
    const Handler wait = HANDLER {
        const u32 address = address_at(t, i, 1);
        if (mbarrier_at(t, address).phase == ARG(u32, 3) % 2) t.block_on("an mbarrier"), owner(t, address).on_mbarrier.emplace(address, &t);
        RESULT(u8, 1);
    };
    const Handler test = HANDLER { RESULT(u8, mbarrier_at(t, address_at(t, i, 1)).phase != ARG(u32, 3) % 2), poll(t); };
    define("mbarrier.try_wait.parity.u64", wait), define("mbarrier.try_wait.u64", wait);
    define("mbarrier.test_wait.parity.u64", test), define("mbarrier.test_wait.u64", test);
}
