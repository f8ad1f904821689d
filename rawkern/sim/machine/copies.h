// Asynchronous copies: cp.async, bulk copies and TMA.
//
// A copy into shared memory poisons its target when it starts and fills it as late as the waits
// allow, so reading too early and starting too early both show.
#pragma once
#include "barriers.h"

// The simulator's own encoding, which _device.py writes.
struct TensorMap {
    u64 address, strides[5];
    u32 shape[5], box[5], rank, swizzle, tf32;
    s16 lower[2], upper[2], steps[2];  // of an im2col map, and zeros in any other
};

// Permutes the 16-byte pieces of each row by the row's number.
inline u32 swizzled(u32 address, u32 span) { return span ? address ^ (address >> 7 & (span / 16 - 1)) << 4 : address; }

struct Box {
    TensorMap map;
    s32 corner[5];
    u16 tap[2] = {};  // added to the W and H of each pixel of an im2col load
    // From the operands [map, {coordinates}] at `first`.
    Box(Thread& t, const Instruction& i, int first, bool im2col = false) {
        map = fetch<TensorMap>(generic_bytes(t, address_at(t, i, first), 128, 64));
        if (map.rank != u32(i.list)) fault("%d coordinates for a tensor map of rank %u", i.list, map.rank);
        if (im2col != is_im2col()) fault("the copy and its tensor map disagree about im2col mode");
        for (int axis = 0; axis < i.list; axis++) corner[axis] = ARG(s32, first + 2 + axis);
        for (int axis = 0; axis < 2 && im2col; axis++) {
            tap[axis] = ARG(u16, first + 4 + i.list + axis);
            if (tap[axis] > 255) fault("an im2col offset of %d, which is over 255", tap[axis]);
            if (corner[axis + 1] < map.lower[axis] || corner[axis + 1] >= end(axis)) fault("an im2col load starts outside its corners");
        }
    }
    bool is_im2col() const { return map.steps[0]; }
    s64 end(int axis) const { return s64(map.shape[axis + 1]) + map.upper[axis]; }

    // Moves on from one row of the box to the next.
    void step(s64* position) const {
        for (u32 axis = 1; axis < map.rank; axis++) {
            const bool spatial = is_im2col() && axis < 3;
            position[axis] += spatial ? map.steps[axis - 1] : 1;
            if (is_im2col() ? !spatial || position[axis] < end(axis - 1) : position[axis] < s64(corner[axis]) + map.box[axis]) return;
            position[axis] = spatial ? map.lower[axis - 1] : corner[axis];
        }
    }
};

// Calls visit(shared bytes, global bytes, how many of the 16 are inside the tensor) for each piece of a box.
// Returns the box's size.
template <class Visit> u32 visit_box(Thread& t, const Box& box, u32 shared, Visit visit) {
    const TensorMap& map = box.map;
    const u32 itemsize = map.strides[0], row_bytes = map.box[0] * itemsize;
    u32 rows = 1;
    s64 position[5];
    for (u32 axis = 1; axis < map.rank; axis++) rows *= std::max(map.box[axis], 1u), position[axis] = box.corner[axis];
    shared_bytes(t, shared, rows * row_bytes, 128);
    if (box.corner[0] * itemsize % 16) fault("misaligned TMA box: its first coordinate is %d", box.corner[0]);
    for (u32 row = 0; row < rows; row++, box.step(position)) {
        u64 start = map.address;
        bool inside = true;
        for (u32 axis = 1; axis < map.rank; axis++) {
            const s64 at = position[axis] + (axis < 3 ? box.tap[axis - 1] : 0);
            inside &= at >= 0 && at < map.shape[axis], start += at * map.strides[axis];
        }
        for (u32 byte = 0; byte < row_bytes; byte += 16) {
            const s64 along = s64(box.corner[0]) * itemsize + byte;
            const u32 valid = inside && along >= 0 ? std::clamp<s64>(s64(map.shape[0]) * itemsize - along, 0, 16) : 0;
            u8* piece = shared_bytes(t, swizzled(shared + row * row_bytes + byte, map.swizzle), 16, 16);
            visit(piece, valid ? global_bytes(start + along, valid, 16) : piece, valid);
        }
    }
    return rows * row_bytes;
}

// Rounds 16 bytes of float32 to the nearest tf32, with ties to even.
inline void round_piece_to_tf32(u8* piece) {
    for (u8* word = piece; word < piece + 16; word += 4) {
        const u32 bits = fetch<u32>(word);
        put<u32>(word, (bits << 1 > 0xFF000000 ? 0x7FFFFFFF : bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFFu);
    }
}

// Calls start(target, mbarrier) once or, for a multicast, for each block in the mask that is the last operand.
template <class Start> void each_receiver(Thread& t, const Instruction& i, int mbarrier_operand, Start start) {
    const u32 target = address_at(t, i, 0), barrier = address_at(t, i, mbarrier_operand), offsets = (1 << RANK_SHIFT) - 1;
    if (!i.has(flag::multicast)) return start(target, barrier);
    for (u32 rank = 0; rank < 16; rank++)
        if (ARG(u16, i.count - 1) >> rank & 1) start((target & offsets) | rank << RANK_SHIFT, (barrier & offsets) | rank << RANK_SHIFT);
}

template <bool FROM_SHARED> void bulk_load(Thread& t, const Instruction& i) {
    const u32 size = ARG(u32, 4);
    const u64 source = FROM_SHARED ? region_start(SHARED) | u32(address_at(t, i, 2)) : address_at(t, i, 2);
    if (size % 16) fault("a bulk copy of %u bytes, which is no multiple of 16", size);
    each_receiver(t, i, 5, [&](u32 target, u32 barrier) {
        memset(shared_bytes(t, target, size, 16), POISON, size);
        machine.in_flight.emplace_back(&t, [=, &t] {
            memcpy(shared_bytes(t, target, size, 16), generic_bytes(t, source, size, 16), size);
            update_mbarrier(t, barrier, 0, -s32(size));
        });
    });
}

template <bool IM2COL> void tensor_load(Thread& t, const Instruction& i) {
    const Box box(t, i, 2, IM2COL);
    each_receiver(t, i, 4 + i.list, [&](u32 target, u32 barrier) {
        mbarrier_at(t, barrier);
        visit_box(t, box, target, [](u8* piece, u8*, u32) { memset(piece, POISON, 16); });
        machine.in_flight.emplace_back(&t, [=, &t] {
            const u32 size = visit_box(t, box, target, [&](u8* piece, u8* source, u32 valid) {
                memset(piece, 0, 16), memcpy(piece, source, valid);
                if (box.map.tf32) round_piece_to_tf32(piece);
            });
            update_mbarrier(t, barrier, 0, -s32(size));
        });
    });
}

template <class T> void store_async(Thread& t, const Instruction& i) {
    const u32 target = address_at(t, i, 0), barrier = address_at(t, i, 2 + i.list), size = sizeof(T) * i.list;
    std::vector<T> values;
    for (int k = 0; k < i.list; k++) values.push_back(ARG(T, 2 + k));
    mbarrier_at(t, barrier), memset(shared_bytes(t, target, size, size), POISON, size);
    machine.in_flight.emplace_back(&t, [=, &t] {
        memcpy(shared_bytes(t, target, size, size), values.data(), size);
        update_mbarrier(t, barrier, 0, -s32(size));
    });
}

inline void define_copies() {
    define("cp.async.shared.global", HANDLER {
        const u32 size = ARG(u32, 4), valid = i.count > 5 ? std::min(ARG(u32, 5), size) : size;
        u8* target = shared_bytes(t, address_at(t, i, 0), size, size);
        const u8* source = valid ? global_bytes(address_at(t, i, 2), valid, size) : target;
        memset(target, POISON, size);
        t.copies.open.push_back([=] { memset(target, 0, size), memcpy(target, source, valid), machine.idle = 0; });
    });
    define("cp.async.commit_group", HANDLER { t.copies.commit(); });
    define("cp.async.wait_group", HANDLER { t.copies.wait(ARG(u32, 0)); });
    define("cp.async.wait_all", HANDLER { t.copies.commit(), t.copies.wait(0); });
    define("cp.async.mbarrier.arrive.noinc.shared.u64", HANDLER {
        t.copies.commit();
        machine.in_flight.emplace_back(&t, [&t, groups = std::exchange(t.copies, {}), barrier = address_at(t, i, 0)]() mutable {
            groups.wait(0), update_mbarrier(t, barrier, 1, 0);
        });
    });

    define("cp.async.bulk.shared.global", bulk_load<false>), define("cp.async.bulk.shared.shared", bulk_load<true>);
    define("cp.async.bulk.global.shared", HANDLER {
        const u32 size = ARG(u32, 4);
        u8 *target = global_bytes(address_at(t, i, 0), size, 16), *source = shared_bytes(t, address_at(t, i, 2), size, 16);
        t.bulk_copies.open.push_back([=] { memcpy(target, source, size); });
    });
    define("cp.async.bulk.tensor.shared.global", tensor_load<false>), define("cp.async.bulk.tensor.shared.global.im2col", tensor_load<true>);
    define("cp.async.bulk.tensor.global.shared", HANDLER {
        t.bulk_copies.open.push_back([&t, box = Box(t, i, 0), source = address_at(t, i, 2 + i.list)] {
            visit_box(t, box, source, [](u8* piece, u8* target, u32 valid) { memcpy(target, piece, valid); });
        });
    });
    define("cp.reduce.async.bulk.global.shared.add.f32", HANDLER {
        const u32 size = ARG(u32, 4);
        u8 *target = global_bytes(address_at(t, i, 0), size, 16), *source = shared_bytes(t, address_at(t, i, 2), size, 16);
        t.bulk_copies.open.push_back([=] {
            for (u32 byte = 0; byte < size; byte += 4) put(target + byte, fetch<f32>(target + byte) + fetch<f32>(source + byte));
        });
    });
    define("cp.async.bulk.commit_group", HANDLER { t.bulk_copies.commit(); });
    define("cp.async.bulk.wait_group", HANDLER {
        t.block_on("its bulk copies");
        machine.in_flight.emplace_back(&t, [&t, pending = ARG(u32, 0)] { t.bulk_copies.wait(pending), machine.wake(t); });
    });
    for (const char* type : {".u32", ".s32", ".f32"}) define(std::string("st.async") + type, store_async<u32>);
    for (const char* type : {".u64", ".s64", ".f64"}) define(std::string("st.async") + type, store_async<u64>);
}
