// The machine's state: instructions, threads, warps, blocks and clusters.
#pragma once
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using s8 = int8_t;
using s16 = int16_t;
using s32 = int32_t;
using s64 = int64_t;
using f32 = float;
using f64 = double;

constexpr u8 POISON = 0xFF;  // NaN in every float type

struct Fault { std::string what; };

template <class... Values> [[noreturn]] void fault(const char* format, Values... values) {
    char text[512];
    snprintf(text, sizeof text, format, values..., 0);
    throw Fault{text};
}

struct Thread;
struct Instruction;
using Handler = void (*)(Thread&, const Instruction&);

// The modifiers that are flags on an instruction, and not part of its handler's name.
#define FLAGS(X) \
    X(rz) X(rm) X(rp) X(rni) X(rzi) X(rmi) X(rpi) X(ftz) X(sat) X(relu) X(NaN) X(trans) X(shared) X(polls) X(cc) X(multicast)
#define SPECIAL_REGISTERS(X) \
    X(tid_x) X(tid_y) X(tid_z) X(ntid_x) X(ntid_y) X(ntid_z) X(ctaid_x) X(ctaid_y) X(ctaid_z) \
    X(nctaid_x) X(nctaid_y) X(nctaid_z) X(laneid) X(warpid) X(lanemask_lt) X(lanemask_le) X(dynamic_smem_size) \
    X(cluster_ctarank) X(cluster_nctarank) X(cluster_ctaid_x) X(cluster_nctaid_x) X(clusterid_x) X(nclusterid_x)

#define ENUMERATOR(name) name,
namespace flag { enum : u32 { FLAGS(ENUMERATOR) }; }
namespace special { enum : u32 { SPECIAL_REGISTERS(ENUMERATOR) COUNT }; }

struct Instruction {
    Handler run;
    const s32* operands;  // register numbers: constants have registers too, and an address is a base and an offset
    s32 count;            // of operands
    s32 list;             // the length of the first list in braces
    s32 guard;
    u32 guard_value;
    u32 flags;
    bool has(u32 name) const { return flags >> name & 1; }
};

template <class T> T without_subnormals(T value) {
    if constexpr (std::is_floating_point_v<T>) return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(T(0), value) : value;
    return value;
}

template <class T> T flushed(const Instruction& i, T value) { return i.has(flag::ftz) ? without_subnormals(value) : value; }

struct Block;
struct Warp;
using Deferred = std::vector<std::function<void()>>;

// Asynchronous work in commit groups, which happens only when a wait demands it.
struct Groups {
    Deferred open;
    std::deque<Deferred> committed;
    void commit() { committed.push_back(std::exchange(open, {})); }
    void wait(size_t pending) {
        for (; committed.size() > pending; committed.pop_front())
            for (auto& finish : committed.front()) finish();
    }
};

struct Thread {
    u64* r;
    s32 pc;
    bool running;                      // cleared to end this turn
    const char* waiting_for;           // null unless it is blocked
    bool exited, carry;
    u32 index, member_mask, cluster_phase;
    Block* block;
    Warp* warp;
    u8* local;
    Groups copies, bulk_copies;

    template <class T> T get(s32 number) const {
        T value;
        memcpy(&value, r + number, sizeof value);
        return value;
    }
    template <class T> void set(s32 number, T value) {
        if constexpr (std::is_integral_v<T>) r[number] = u64(value);
        else {
            u64 bits = 0;
            memcpy(&bits, &value, sizeof value);
            r[number] = bits;
        }
    }
    u32 lane() const { return index % 32; }
    void block_on(const char* what) { waiting_for = what, running = false; }
};

// An instruction that the lanes in `mask` execute together.
using Collective = void (*)(Warp&, const Instruction&, u32 mask);

struct Warp {
    Thread* lanes;
    u32 absent, arrived;  // absent lanes have exited, or never existed
    Collective pending[32];
    Groups multiplies;
    u32 multiply_count;
};

struct Barrier {
    u32 arrived = 0, expected = 0, votes = 0;  // expected is 0 for the whole block
    std::vector<Thread*> waiting;
};

struct Cluster;

struct Block {
    Cluster* cluster;
    u32 rank, live;
    std::vector<Thread> threads;
    std::vector<Warp> warps;
    std::vector<u64> registers;
    std::vector<u8> shared, local;
    Barrier barriers[16];
    std::multimap<u32, Thread*> on_mbarrier;
};

struct Cluster {
    std::vector<Block> blocks;
    u32 live, arrived, phase;
    std::vector<Thread*> waiting;
};

// The launch in progress.
struct Machine {
    const Instruction* code;
    u32 register_count, local_bytes, device;
    std::vector<u8> parameters;
    std::vector<Thread*> runnable;
    // Copies and multiplies in flight. One finishes only when no thread can run.
    std::vector<std::pair<Thread*, std::function<void()>>> in_flight;
    u64 idle;  // instructions since a store changed memory or a thread exited
    void wake(Thread& thread) {
        thread.waiting_for = nullptr;
        runnable.push_back(&thread);
    }
} inline machine;

// Every handler, under the spelling that the assembler asks for.
inline std::map<std::string, Handler> handlers;

inline void define(const std::string& name, Handler handler) { handlers[name] = handler; }

template <class T> std::string type_name() {
    const char* kind = std::is_floating_point_v<T> ? ".f" : std::is_signed_v<T> ? ".s" : ".u";
    return kind + std::to_string(8 * sizeof(T));
}

// In a handler, `t` is the thread and `i` the instruction. Operand 0 is the destination.
#define HANDLER [](Thread& t, [[maybe_unused]] const Instruction& i)
#define ARG(T, k) t.get<T>(i.operands[k])
#define RESULT(T, value) t.set<T>(i.operands[0], value)
