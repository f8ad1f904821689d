// Instructions that a warp executes together: shuffles, votes, ldmatrix and stmatrix.
#pragma once
#include "memory.h"

#define EACH_LANE(t) \
    for (u32 left = mask; left; left &= left - 1) \
        if (Thread& t = w.lanes[__builtin_ctz(left)]; true)
#define COLLECTIVE [](Warp& w, [[maybe_unused]] const Instruction& i, [[maybe_unused]] u32 mask)

// Runs the instruction that `lane` waits at, if all its partners have come to it too.
inline void try_collective(Warp& w, u32 lane) {
    const u32 mask = w.lanes[lane].member_mask & ~w.absent;
    const Collective run = w.pending[lane];
    if (mask & ~w.arrived) return;
    EACH_LANE(t) if (w.pending[t.lane()] != run) return;
    w.arrived &= ~mask;
    EACH_LANE(t) t.waiting_for = nullptr;
    run(w, machine.code[w.lanes[lane].pc - 1], mask);
    EACH_LANE(t) if (!t.waiting_for) machine.wake(t);
}

inline void together(Thread& t, u32 mask, Collective run) {
    if (!(mask >> t.lane() & 1)) fault("lane %u is not in its own member mask %#x", t.lane(), mask);
    t.block_on("the rest of its warp");
    t.member_mask = mask, t.warp->arrived |= 1u << t.lane(), t.warp->pending[t.lane()] = run;
    try_collective(*t.warp, t.lane());
}

inline void whole_warp(Thread& t, Collective run) {
    if (t.warp->absent) fault("this instruction needs all 32 lanes of the warp");
    together(t, ~0u, run);
}

// Lanes may meet at different copies of an instruction, so each reads its own.
inline const Instruction& own(Thread& t) { return machine.code[t.pc - 1]; }
inline u32 last_operand(Thread& t, const Instruction& i) { return ARG(u32, i.count - 1); }

enum Shuffle { UP, DOWN, BUTTERFLY, INDEX };

template <Shuffle MODE> void shuffle(Thread& t, const Instruction& i) {
    together(t, last_operand(t, i), [](Warp& w, const Instruction&, u32 mask) {
        u32 offered[32];
        memset(offered, POISON, sizeof offered);
        EACH_LANE(t) offered[t.lane()] = t.get<u32>(own(t).operands[2]);
        EACH_LANE(t) {
            const Instruction& i = own(t);
            const s32 lane = t.lane(), step = ARG(u32, 3) % 32, segment = (ARG(u32, 4) >> 8) % 32;
            const s32 bound = (lane & segment) | (ARG(u32, 4) % 32 & ~segment);
            const s32 source = MODE == UP ? lane - step : MODE == DOWN ? lane + step
                : MODE == BUTTERFLY ? lane ^ step : (lane & segment) | (step & ~segment);
            const bool inside = MODE == UP ? source >= bound : source <= bound;
            RESULT(u32, offered[inside ? source : lane]);
            t.set<u8>(i.operands[1], inside);
        }
    });
}

// Folds operand 1 of every lane into `total`, then gives each lane `outcome`.
#define FOLD(name, T, start, step, outcome) \
    define(name, HANDLER { \
        together(t, last_operand(t, i), COLLECTIVE { \
            T total = start; \
            EACH_LANE(t) { const T value = t.get<T>(own(t).operands[1]); total = step; } \
            EACH_LANE(t) t.set<T>(own(t).operands[0], outcome); \
        }); \
    })
#define VOTE(name, outcome) FOLD(name, u32, 0, total | (value & 1) << t.lane(), outcome)

template <class T> void define_reductions() {
    FOLD("redux.add" + type_name<T>(), T, 0, u32(total) + u32(value), total);
    FOLD("redux.min" + type_name<T>(), T, std::numeric_limits<T>::max(), std::min(total, value), total);
    FOLD("redux.max" + type_name<T>(), T, std::numeric_limits<T>::min(), std::max(total, value), total);
    FOLD("redux.and" + type_name<T>(), T, ~T(0), total & value, total);
    FOLD("redux.or" + type_name<T>(), T, 0, total | value, total);
    FOLD("redux.xor" + type_name<T>(), T, 0, total ^ value, total);
}

template <class T> void match_any(Thread& t, const Instruction& i) {
    together(t, last_operand(t, i), COLLECTIVE {
        u32 peers[32] = {};
        T values[32];
        EACH_LANE(t) values[t.lane()] = t.get<T>(own(t).operands[1]);
        EACH_LANE(t) for (u32 lane = 0; lane < 32; lane++) peers[t.lane()] |= u32(mask >> lane & 1 && values[lane] == values[t.lane()]) << lane;
        EACH_LANE(t) t.set(own(t).operands[0], peers[t.lane()]);
    });
}

// Lane 8m + r gives the address of row r of matrix m; lane l holds elements (l / 4, 2 * (l % 4) + {0, 1}).
template <bool STORES> void move_matrices(Thread& t, const Instruction&) {
    whole_warp(t, COLLECTIVE {
        u8* rows[32];
        for (int lane = 0; lane < 8 * i.list; lane++) rows[lane] = operand_bytes(w.lanes[lane], i, STORES ? 0 : i.list, 16);
        EACH_LANE(t) for (int m = 0; m < i.list; m++) {
            u32 word = 0;
            for (u32 half = 0; half < 2; half++) {
                const u32 row = t.lane() / 4, column = t.lane() % 4 * 2 + half;
                u8* place = i.has(flag::trans) ? rows[8 * m + column] + 2 * row : rows[8 * m + row] + 2 * column;
                if (STORES) put<u16>(place, ARG(u32, 2 + m) >> 16 * half);
                else word |= u32(fetch<u16>(place)) << 16 * half;
            }
            if (!STORES) t.set(i.operands[m], word);
        }
    });
}

inline void define_warp() {
    define("shfl.up.u32", shuffle<UP>), define("shfl.down.u32", shuffle<DOWN>);
    define("shfl.bfly.u32", shuffle<BUTTERFLY>), define("shfl.idx.u32", shuffle<INDEX>);
    VOTE("vote.ballot.u32", total);
    VOTE("vote.any.pred", total != 0);
    VOTE("vote.all.pred", total == mask);
    define_reductions<u32>(), define_reductions<s32>();
    define("match.any.u32", match_any<u32>), define("match.any.u64", match_any<u64>);
    define("bar.warp", HANDLER { together(t, last_operand(t, i), [](Warp&, const Instruction&, u32) {}); });
    define("elect", HANDLER {
        together(t, last_operand(t, i), COLLECTIVE {
            EACH_LANE(t) t.set<u32>(own(t).operands[0], __builtin_ctz(mask)), t.set<u8>(own(t).operands[1], left == mask);
        });
    });
    define("activemask.u32", HANDLER { RESULT(u32, 1u << t.lane()); });  // threads here run one by one
    define("ldmatrix.m8n8.u16", move_matrices<false>), define("stmatrix.m8n8.u16", move_matrices<true>);
}
