// The scheduler, and the functions that Python calls.
//
// Each turn goes to a thread picked at random from all the resident blocks, and lasts until the
// thread blocks or its random share of instructions runs out.
#include <random>

#include "tensor_cores.h"

// These two mirror the structures in _machine.py.
struct Kernel {
    const Instruction* code;
    const u64* constants;  // the first values of each thread's registers, after the special ones
    u32 constant_count, shared_constant_count;  // the latter come first, and are shared addresses
    u32 register_count, local_bytes, cluster_size;
};

struct Launch {
    const u8* parameters;
    u64 parameter_bytes, seed, patience;
    u32 grid[3], block[3], shared_bytes, dynamic_shared_bytes, resident_blocks;
    s32 failed_at;  // the instruction that the message speaks of
    char message[2048];
};

namespace {

std::deque<u64> spare_allocations;

void start_block(const Kernel& kernel, const Launch& launch, Cluster& cluster, u32 rank, u64 number) {
    Block& block = cluster.blocks[rank];
    const u32 size = launch.block[0] * launch.block[1] * launch.block[2], *grid = launch.grid, *shape = launch.block;
    block.cluster = &cluster, block.rank = rank, block.live = size;
    block.threads.resize(size), block.warps.assign((size + 31) / 32, {});
    block.registers.resize(u64(size) * kernel.register_count, ~u64(0));
    block.shared.assign(launch.shared_bytes, POISON), block.local.assign(u64(size) * kernel.local_bytes, POISON);
    for (Barrier& barrier : block.barriers) barrier = {};
    if (size % 32) block.warps.back().absent = ~0u << size % 32;
    for (u32 index = 0; index < size; index++) {
        Thread& t = block.threads[index];
        t.r = &block.registers[u64(index) * kernel.register_count], t.local = block.local.data() + u64(index) * kernel.local_bytes;
        t.pc = t.cluster_phase = t.exited = 0, t.index = index, t.block = &block, t.warp = &block.warps[index / 32];
        if (!t.lane()) t.warp->lanes = &t;
        const u64 x = number % grid[0], members = kernel.cluster_size;
        const u64 specials[special::COUNT] = {
            index % shape[0], index / shape[0] % shape[1], index / shape[0] / shape[1], shape[0], shape[1], shape[2],
            x, number / grid[0] % grid[1], number / grid[0] / grid[1], grid[0], grid[1], grid[2],
            t.lane(), index / 32, (1u << t.lane()) - 1, (2u << t.lane()) - 1, launch.dynamic_shared_bytes,
            rank, members, rank, members, x / members, grid[0] / members,
        };
        memcpy(t.r, specials, sizeof specials);
        memcpy(t.r + special::COUNT, kernel.constants, 8 * kernel.constant_count);
        for (u32 k = 0; k < kernel.shared_constant_count; k++) t.r[special::COUNT + k] += rank << RANK_SHIFT;
        machine.wake(t);
    }
}

void take_turn(Thread& t, u32 share) {
    const Instruction* code = machine.code;
    const u64* r = t.r;
    u32 used = 0;
    for (t.running = true; t.running && used < share; used++) {
        const Instruction& i = code[t.pc++];
        if (u8(r[i.guard]) == i.guard_value) i.run(t, i);
    }
    machine.idle += used;
}

template <class T> T take_any(std::vector<T>& items, std::mt19937_64& random) {
    std::swap(items[random() % items.size()], items.back());
    T taken = std::move(items.back());
    items.pop_back();
    return taken;
}

// Throws, with `current` set to a thread that is stuck.
[[noreturn]] void report_deadlock(std::vector<Cluster>& clusters, Thread*& current) {
    std::map<std::string, u32> causes;
    for (Cluster& cluster : clusters)
        for (Block& block : cluster.blocks)
            for (Thread& t : block.threads)
                if (!t.exited) current = causes.empty() ? &t : current, causes[t.waiting_for ? std::string("wait for ") + t.waiting_for : "spin"]++;
    std::string text;
    for (auto& [cause, count] : causes) text += (text.empty() ? "" : ", ") + std::to_string(count) + " " + cause;
    fault("deadlock: of the resident threads, %s", text.c_str());
}

void run(const Kernel& kernel, const Launch& launch, std::vector<Cluster>& clusters, Thread*& current) {
    std::mt19937_64 random(launch.seed);
    const u64 block_count = u64(launch.grid[0]) * launch.grid[1] * launch.grid[2];
    u64 next_block = 0;
    const auto refill = [&](Cluster& cluster) {
        if (next_block == block_count) return;
        cluster.blocks.resize(kernel.cluster_size);
        for (u32 rank = 0; rank < kernel.cluster_size; rank++) start_block(kernel, launch, cluster, rank, next_block++);
        cluster.live = kernel.cluster_size * cluster.blocks[0].live, cluster.arrived = cluster.phase = 0;
    };
    const auto finish = [&](auto work) { current = work.first, work.second(), machine.idle = 0; };
    for (Cluster& cluster : clusters) refill(cluster);
    while (!machine.runnable.empty() || !machine.in_flight.empty()) {
        if (!machine.in_flight.empty() && (machine.runnable.empty() || machine.idle > 1'000'000)) {
            finish(take_any(machine.in_flight, random));
            continue;
        }
        if (machine.idle > launch.patience) report_deadlock(clusters, current);
        Thread& t = *(current = take_any(machine.runnable, random));
        const size_t before = machine.runnable.size();
        take_turn(t, 1 + random() % 8192);
        // It may have blocked and been woken within its own turn.
        const bool queued = std::find(machine.runnable.begin() + before, machine.runnable.end(), &t) != machine.runnable.end();
        if (!t.waiting_for && !queued) machine.runnable.push_back(&t);
        if (Cluster& cluster = *t.block->cluster; !cluster.live) {
            auto& flying = machine.in_flight;
            const auto own = std::partition(flying.begin(), flying.end(), [&](auto& work) { return work.first->block->cluster != &cluster; });
            if (own != flying.end()) current = own->first, fault("the block exited with a copy into shared memory in flight");
            refill(cluster);
        }
    }
    for (Cluster& cluster : clusters)
        if (cluster.live) report_deadlock(clusters, current);
}

}  // namespace

#define NAME(name) #name " "

#pragma GCC visibility push(default)
extern "C" {

const char* flag_names() { return FLAGS(NAME); }
const char* special_register_names() { return SPECIAL_REGISTERS(NAME); }

Handler find_handler(const char* name) {
    // A static is set up once, and other threads wait for that.
    [[maybe_unused]] static const bool defined = (define_memory(), define_integer(), define_floating(), define_warp(),
                                                  define_barriers(), define_copies(), define_tensor_cores(), true);
    const auto found = handlers.find(name);
    return found == handlers.end() ? nullptr : found->second;
}

// Returns 0 when out of memory. A number is reused only long after it was freed, so that a stale pointer shows.
u64 allocate(u64 size, u32 device) {
    u8* bytes = static_cast<u8*>(malloc(size + 1));
    if (!bytes) return 0;
    memset(bytes, POISON, size);
    u64 number = allocations.size();
    if (spare_allocations.size() > 1 << 16) number = spare_allocations.front(), spare_allocations.pop_front();
    else allocations.emplace_back();
    allocations[number] = {bytes, size, device};
    return region_start(FIRST_ALLOCATION + number);
}

void release(u64 address) {
    const u64 number = (address >> REGION_BITS) - FIRST_ALLOCATION;
    free(std::exchange(allocations[number].bytes, nullptr));
    spare_allocations.push_back(number);
}

// Null unless all the bytes lie in one live allocation of that device.
u8* host_pointer(u64 address, u64 size, u32 device) {
    machine.device = device;
    try {
        return global_bytes(address, size, 1);
    } catch (const Fault&) {
        return nullptr;
    }
}

bool launch_kernel(const Kernel* kernel, Launch* launch, u32 device) {
    machine = {kernel->code, kernel->register_count, kernel->local_bytes, device, {launch->parameters, launch->parameters + launch->parameter_bytes}};
    std::vector<Cluster> clusters(std::max(launch->resident_blocks / kernel->cluster_size, 1u));
    Thread* t = nullptr;
    try {
        run(*kernel, *launch, clusters, t);
        return true;
    } catch (const Fault& problem) {
        using namespace special;
        const u64* r = t->r;
        snprintf(launch->message, sizeof launch->message, "block (%lu, %lu, %lu), thread (%lu, %lu, %lu): %s",
                 r[ctaid_x], r[ctaid_y], r[ctaid_z], r[tid_x], r[tid_y], r[tid_z], problem.what.c_str());
        launch->failed_at = std::max(t->pc - 1, 0);
        return false;
    }
}

}
#pragma GCC visibility pop
