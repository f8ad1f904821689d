// Integer, bit and predicate instructions, moves and branches.
#pragma once
#include "state.h"

template <class T> using Wider = std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>;

#define INTEGER(name, value) \
    define(name + type_name<T>(), HANDLER { \
        [[maybe_unused]] const T a = ARG(T, 1), b = ARG(T, i.count > 2 ? 2 : 1); \
        RESULT(T, value); \
    })

// setp writes p and q. Its optional third operand is folded in by the assembler.
#define COMPARISON(name, test) \
    define("setp." name + type_name<T>(), HANDLER { \
        const T a = flushed(i, ARG(T, 2)), b = flushed(i, ARG(T, 3)); \
        const bool holds = test; \
        t.r[i.operands[0]] = holds, t.r[i.operands[1]] = !holds; \
    })

template <class T> void define_comparisons() {
    COMPARISON("eq", a == b);
    COMPARISON("ne", a < b || a > b);
    COMPARISON("lt", a < b);
    COMPARISON("le", a <= b);
    COMPARISON("gt", a > b);
    COMPARISON("ge", a >= b);
}

template <class T> T saturated(__int128 value) {
    return std::clamp<__int128>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
}

template <class T> T rectified(const Instruction& i, T value) { return i.has(flag::relu) && value < 0 ? 0 : value; }

template <class T> T add_with_carry(Thread& t, const Instruction& i, T a, T b, bool carry) {
    using U = std::make_unsigned_t<T>;
    if (i.has(flag::sat)) return saturated<T>(__int128(a) + b);
    const auto sum = Wider<U>(U(a)) + U(b) + carry;
    if (i.has(flag::cc)) t.carry = sum >> 8 * sizeof(T);
    return sum;
}

template <class T> T subtract_with_borrow(Thread& t, const Instruction& i, T a, T b, bool borrow) {
    using U = std::make_unsigned_t<T>;
    if (i.has(flag::sat)) return saturated<T>(__int128(a) - b);
    if (i.has(flag::cc)) t.carry = U(a) < Wider<U>(U(b)) + borrow;
    return U(a) - U(b) - borrow;
}

template <class T> T extract_field(T a, u32 position, u32 length) {
    static constexpr u32 BITS = 8 * sizeof(T);
    if (length == 0) return 0;
    position = std::min(position, BITS), length = std::min(length, BITS);
    const u32 unused = 128 - length;
    return Wider<T>(Wider<T>(a) >> position << unused) >> unused;
}

template <class T> void define_integers() {
    static constexpr u32 BITS = 8 * sizeof(T);
    INTEGER("add", add_with_carry(t, i, a, b, false));
    INTEGER("addc", add_with_carry(t, i, a, b, t.carry));
    INTEGER("sub", subtract_with_borrow(t, i, a, b, false));
    INTEGER("subc", subtract_with_borrow(t, i, a, b, t.carry));
    INTEGER("mul.lo", u64(a) * u64(b));
    INTEGER("mul.hi", Wider<T>(a) * b >> BITS);
    INTEGER("mad.lo", add_with_carry<T>(t, i, u64(a) * u64(b), ARG(T, 3), false));
    INTEGER("mad.hi", add_with_carry<T>(t, i, Wider<T>(a) * b >> BITS, ARG(T, 3), false));
    INTEGER("madc.lo", add_with_carry<T>(t, i, u64(a) * u64(b), ARG(T, 3), t.carry));
    INTEGER("madc.hi", add_with_carry<T>(t, i, Wider<T>(a) * b >> BITS, ARG(T, 3), t.carry));
    INTEGER("div", b == 0 ? T(-1) : std::is_signed_v<T> && b == T(-1) ? T(0 - u64(a)) : a / b);
    INTEGER("rem", b == 0 ? a : std::is_signed_v<T> && b == T(-1) ? 0 : a % b);
    INTEGER("neg", 0 - u64(a));
    INTEGER("abs", a < 0 ? 0 - u64(a) : a);
    INTEGER("min", rectified(i, std::min(a, b)));
    INTEGER("max", rectified(i, std::max(a, b)));
    INTEGER("and", a & b);
    INTEGER("or", a | b);
    INTEGER("xor", a ^ b);
    INTEGER("not", ~a);
    INTEGER("shl", ARG(u32, 2) < BITS ? u64(a) << ARG(u32, 2) : 0);
    INTEGER("shr", Wider<T>(a) >> std::min(ARG(u32, 2), BITS));
    INTEGER("popc", __builtin_popcountll(a));
    INTEGER("clz", a ? __builtin_clzll(a) - (64 - BITS) : BITS);
    INTEGER("bfind", a == 0 || (a < 0 && a == T(-1)) ? -1 : 63 - __builtin_clzll(a < 0 ? ~a : a));
    INTEGER("bfind.shiftamt", a == 0 || (a < 0 && a == T(-1)) ? -1 : __builtin_clzll(a < 0 ? ~a : a) - (64 - BITS));
    INTEGER("bfe", extract_field(a, ARG(u8, 2), ARG(u8, 3)));
    define("brev" + type_name<T>(), HANDLER {
        u64 reversed = 0;
        for (u32 bit = 0; bit < BITS; bit++) reversed = reversed << 1 | (ARG(u64, 1) >> bit & 1);
        RESULT(T, reversed);
    });
    define("bfi" + type_name<T>(), HANDLER {
        const u32 position = std::min<u32>(ARG(u8, 3), BITS), length = std::min<u32>(ARG(u8, 4), BITS);
        const auto field = ((Wider<u64>(1) << length) - 1) << position;
        RESULT(T, (Wider<u64>(ARG(T, 1)) << position & field) | (ARG(T, 2) & ~field));
    });
    if constexpr (BITS < 64) {
        define("mul.wide" + type_name<T>(), HANDLER { RESULT(u64, u64(ARG(T, 1)) * u64(ARG(T, 2))); });
        define("mad.wide" + type_name<T>(), HANDLER { RESULT(u64, u64(ARG(T, 1)) * u64(ARG(T, 2)) + ARG(u64, 3)); });
    }
    define_comparisons<T>();
    if constexpr (std::is_unsigned_v<T>) {
        COMPARISON("lo", a < b);
        COMPARISON("ls", a <= b);
        COMPARISON("hi", a > b);
        COMPARISON("hs", a >= b);
    }
}

template <class Part> void define_packing() {
    define("pack" + type_name<Part>(), HANDLER {
        u64 whole = 0;
        for (int k = i.count - 1; k > 0; k--) whole = whole << 8 * sizeof(Part) | ARG(Part, k);
        RESULT(u64, whole);
    });
    define("unpack" + type_name<Part>(), HANDLER {
        const u64 whole = ARG(u64, i.list);
        for (int k = 0; k < i.list; k++) t.set<Part>(i.operands[k], whole >> 8 * sizeof(Part) * k);
    });
}

// dp4a, and dp2a with the bytes of b from FIRST on.
template <class A, class B, int FIRST> void dot_product(Thread& t, const Instruction& i) {
    u32 sum = ARG(u32, 3);
    for (u32 k = 0; k < 4 / sizeof(A); k++) sum += A(ARG(u32, 1) >> 8 * sizeof(A) * k) * B(ARG(u32, 2) >> 8 * (FIRST + k));
    RESULT(u32, sum);
}

template <class Byte, class Short, class B> void define_dot_products(const std::string& types) {
    define("dp4a" + types, dot_product<Byte, B, 0>);
    define("dp2a.lo" + types, dot_product<Short, B, 0>), define("dp2a.hi" + types, dot_product<Short, B, 2>);
}

inline u64 joined(Thread& t, const Instruction& i) { return u64(ARG(u32, 2)) << 32 | ARG(u32, 1); }

inline void define_integer() {
    define_integers<u16>(), define_integers<u32>(), define_integers<u64>();
    define_integers<s16>(), define_integers<s32>(), define_integers<s64>();
    define_packing<u8>(), define_packing<u16>(), define_packing<u32>();
    define_dot_products<u8, u16, u8>(".u32.u32"), define_dot_products<u8, u16, s8>(".u32.s32");
    define_dot_products<s8, s16, u8>(".s32.u32"), define_dot_products<s8, s16, s8>(".s32.s32");
    // These copy the whole register, so that an accumulator in flight stays marked.
    define("mov", HANDLER { RESULT(u64, ARG(u64, 1)); });
    define("selp", HANDLER { RESULT(u64, ARG(u64, ARG(u8, 3) ? 1 : 2)); });
    define("bra", HANDLER { t.pc = ARG(s32, 0); });
    define("nop", [](Thread&, const Instruction&) {});
    define("trap", [](Thread&, const Instruction&) { fault("the kernel executed a trap"); });
    define("and.pred", HANDLER { RESULT(u8, ARG(u8, 1) & ARG(u8, 2) & 1); });
    define("or.pred", HANDLER { RESULT(u8, (ARG(u8, 1) | ARG(u8, 2)) & 1); });
    define("xor.pred", HANDLER { RESULT(u8, (ARG(u8, 1) ^ ARG(u8, 2)) & 1); });
    define("not.pred", HANDLER { RESULT(u8, ~ARG(u8, 1) & 1); });
    define("mov.pred", HANDLER { RESULT(u8, ARG(u8, 1) & 1); });
    define("shf.l.wrap.u32", HANDLER { RESULT(u32, joined(t, i) << ARG(u32, 3) % 32 >> 32); });
    define("shf.r.wrap.u32", HANDLER { RESULT(u32, joined(t, i) >> ARG(u32, 3) % 32); });
    define("shf.l.clamp.u32", HANDLER { RESULT(u32, joined(t, i) << std::min(ARG(u32, 3), 32u) >> 32); });
    define("shf.r.clamp.u32", HANDLER { RESULT(u32, joined(t, i) >> std::min(ARG(u32, 3), 32u)); });
    define("prmt.u32", HANDLER {
        u32 word = 0;
        for (int k = 0; k < 4; k++) {
            const u32 choice = ARG(u32, 3) >> 4 * k;
            const s8 byte = joined(t, i) >> 8 * (choice & 7);
            word |= u32(u8(choice & 8 ? byte >> 7 : byte)) << 8 * k;
        }
        RESULT(u32, word);
    });
    define("lop3.u32", HANDLER {
        const u32 a = ARG(u32, 1), b = ARG(u32, 2), c = ARG(u32, 3);
        u32 word = 0;
        for (int row = 0; row < 8; row++)
            if (ARG(u32, 4) >> row & 1) word |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
        RESULT(u32, word);
    });
}
