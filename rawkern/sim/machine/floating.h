// Floating-point arithmetic and conversions. An approximate instruction gives the rounded exact result.
#pragma once
#include "integer.h"

template <int EXPONENT_BITS> struct Half {
    static constexpr int FRACTION_BITS = 15 - EXPONENT_BITS, BIAS = (1 << (EXPONENT_BITS - 1)) - 1;
    static constexpr u16 INFINITE = ((1 << EXPONENT_BITS) - 1) << FRACTION_BITS;
    static inline const std::string NAME = EXPONENT_BITS == 5 ? ".f16" : ".bf16";
    static inline f32 values[1 << 16];

    static void tabulate() {
        for (u32 bits = 0; bits < 1 << 16; bits++) {
            const int size = bits & 0x7FFF, exponent = std::max(size >> FRACTION_BITS, 1);
            const f32 finite = std::ldexp(f32(size - ((exponent - 1) << FRACTION_BITS)), exponent - BIAS - FRACTION_BITS);
            values[bits] = (bits >> 15 ? -1 : 1) * (size < INFINITE ? finite : size == INFINITE ? INFINITY : NAN);
        }
    }
    static f32 widen(u16 bits) { return values[bits]; }
    static u16 flush(const Instruction& i, u16 bits) { return i.has(flag::ftz) && !(bits & INFINITE) ? bits & 0x8000 : bits; }
    // By the instruction's rounding mode.
    static u16 narrow(const Instruction& i, f64 value) {
        if (std::isnan(value)) return 0x7FFF;
        const bool negative = std::signbit(value), outwards = i.has(negative ? flag::rm : flag::rp);
        const bool inwards = std::isfinite(value) && (i.has(flag::rz) || i.has(negative ? flag::rp : flag::rm));
        const int exponent = std::clamp(std::ilogb(value), 1 - BIAS, BIAS + 1);
        const f64 exact = std::ldexp(std::fabs(value), FRACTION_BITS - exponent);
        const f64 units = inwards ? std::floor(exact) : outwards ? std::ceil(exact) : std::nearbyint(exact);
        return negative << 15 | u16(std::min<f64>(((exponent + BIAS - 1) << FRACTION_BITS) + units, INFINITE - inwards));
    }
};
using Float16 = Half<5>;
using BFloat16 = Half<8>;

template <class T> T finished(const Instruction& i, T value) {
    if (i.has(flag::sat)) return value > 0 ? std::min(value, T(1)) : 0;
    return rectified(i, flushed(i, value));
}

// compute(a, b, c) under the instruction's rounding mode. `volatile` pins it between the two switches.
template <class Result, class T, class Compute> Result rounded(const Instruction& i, Compute compute, T a, T b = 0, T c = 0) {
    const int mode = i.has(flag::rz) ? FE_TOWARDZERO : i.has(flag::rm) ? FE_DOWNWARD : i.has(flag::rp) ? FE_UPWARD : FE_TONEAREST;
    if (mode == FE_TONEAREST) return compute(a, b, c);
    std::fesetround(mode);
    const volatile T first = a, second = b, third = c;
    const volatile Result result = compute(first, second, third);
    std::fesetround(FE_TONEAREST);
    return result;
}

template <class T> T smaller(const Instruction& i, T a, T b) {
    if (std::isnan(a) || std::isnan(b)) return i.has(flag::NaN) ? T(NAN) : std::fmin(a, b);
    return a < b || (a == b && std::signbit(a)) ? a : b;
}

// The operations that every float type has, with their number of operands.
#define FLOAT_OPERATIONS(X) \
    X("add", 2, a + b) X("sub", 2, a - b) X("mul", 2, a * b) X("div", 2, a / b) \
    X("fma", 3, std::fma(a, b, c)) X("mad", 3, std::fma(a, b, c)) \
    X("neg", 1, -a) X("abs", 1, std::fabs(a)) X("copysign", 2, std::copysign(b, a)) \
    X("min", 2, smaller(i, a, b)) X("max", 2, -smaller(i, -a, -b)) \
    X("rcp", 1, 1 / a) X("sqrt", 1, std::sqrt(a)) X("rsqrt", 1, 1 / std::sqrt(f64(a))) \
    X("ex2", 1, std::exp2(a)) X("lg2", 1, std::log2(a)) X("sin", 1, std::sin(a)) X("cos", 1, std::cos(a)) \
    X("tanh", 1, std::tanh(a))

#define FULL_WIDTH(name, arity, value) \
    define(name + type_name<T>(), HANDLER { \
        const auto compute = [&](T a, [[maybe_unused]] T b, [[maybe_unused]] T c) -> T { return value; }; \
        const T a = ARG(T, 1), b = ARG(T, std::min(2, arity)), c = ARG(T, arity); \
        RESULT(T, i.flags ? finished(i, rounded<T>(i, compute, flushed(i, a), flushed(i, b), flushed(i, c))) : compute(a, b, c)); \
    });

template <class T> void define_floats() {
    FLOAT_OPERATIONS(FULL_WIDTH)
    define_comparisons<T>();
    COMPARISON("equ", !(a < b || a > b));
    COMPARISON("neu", a != b);
    COMPARISON("ltu", !(a >= b));
    COMPARISON("leu", !(a > b));
    COMPARISON("gtu", !(a <= b));
    COMPARISON("geu", !(a < b));
    COMPARISON("num", !std::isunordered(a, b));
    COMPARISON("nan", std::isunordered(a, b));
    define("testp.finite" + type_name<T>(), HANDLER { RESULT(u8, std::isfinite(ARG(T, 1))); });
    define("testp.infinite" + type_name<T>(), HANDLER { RESULT(u8, std::isinf(ARG(T, 1))); });
    define("testp.notanumber" + type_name<T>(), HANDLER { RESULT(u8, std::isnan(ARG(T, 1))); });
}

// One handler serves a half and a pair of them, as the upper half of a 16-bit register is never read.
#define HALF_WIDTH(name, arity, value) \
    for (const char* pair : {"", "x2"}) \
        define(name + H::NAME + pair, HANDLER { \
            u32 word = 0; \
            for (int shift : {0, 16}) { \
                const auto half = [&](int k) { return H::widen(H::flush(i, ARG(u32, k) >> shift)); }; \
                [[maybe_unused]] const f64 a = half(1), b = half(std::min(2, arity)), c = half(arity); \
                word |= u32(H::flush(i, H::narrow(i, finished<f64>(i, value)))) << shift; \
            } \
            RESULT(u32, word); \
        });

template <class H> void define_halves() {
    H::tabulate();
    FLOAT_OPERATIONS(HALF_WIDTH)
    define("cvt.f32" + H::NAME, HANDLER { RESULT(f32, finished(i, H::widen(ARG(u16, 1)))); });
    define("cvt.f64" + H::NAME, HANDLER { RESULT(f64, finished(i, H::widen(ARG(u16, 1)))); });
    define("cvt" + H::NAME + ".f32", HANDLER { RESULT(u16, H::narrow(i, finished(i, ARG(f32, 1)))); });
    define("cvt" + H::NAME + ".f64", HANDLER { RESULT(u16, H::narrow(i, finished(i, ARG(f64, 1)))); });
    define("cvt" + H::NAME + "x2.f32", HANDLER {
        RESULT(u32, u32(H::narrow(i, finished(i, ARG(f32, 1)))) << 16 | H::narrow(i, finished(i, ARG(f32, 2))));
    });
}

template <class T> T to_whole(const Instruction& i, T value) {
    if (i.has(flag::rni)) return std::nearbyint(value);
    return i.has(flag::rzi) ? std::trunc(value) : i.has(flag::rmi) ? std::floor(value) : i.has(flag::rpi) ? std::ceil(value) : value;
}

template <class To, class From> To convert(const Instruction& i, From value) {
    using Limits = std::numeric_limits<To>;
    if constexpr (std::is_floating_point_v<From>) value = to_whole(i, flushed(i, value));
    if constexpr (std::is_floating_point_v<To>) return finished(i, rounded<To>(i, [](From a, From, From) { return To(a); }, value));
    else if constexpr (std::is_floating_point_v<From>) {
        if (std::isnan(value)) return sizeof(To) == 8 || sizeof(From) == 8 ? To(u64(1) << (8 * sizeof(To) - 1)) : 0;
        return value <= From(Limits::min()) ? Limits::min() : value >= From(Limits::max()) ? Limits::max() : To(value);
    }
    else return i.has(flag::sat) ? saturated<To>(value) : To(value);
}

template <class To, class From> void converting(Thread& t, const Instruction& i) { RESULT(To, convert<To>(i, ARG(From, 1))); }

template <class... T> struct Conversions {
    template <class To> static void define_to() { (define("cvt" + type_name<To>() + type_name<T>(), converting<To, T>), ...); }
    static void define_all() { (define_to<T>(), ...); }
};

inline void define_floating() {
    define_floats<f32>(), define_floats<f64>();
    define_halves<Float16>(), define_halves<BFloat16>();
    Conversions<u8, u16, u32, u64, s8, s16, s32, s64, f32, f64>::define_all();
    define("cvt.rna.tf32.f32", HANDLER { RESULT(u32, std::isfinite(ARG(f32, 1)) ? (ARG(u32, 1) + 0x1000) & ~0x1FFF : ARG(u32, 1)); });
    define("cvt.tf32.f32", HANDLER {
        const u32 bits = i.has(flag::relu) && ARG(f32, 1) < 0 ? 0 : ARG(u32, 1);
        RESULT(u32, std::isnan(ARG(f32, 1)) ? 0x7FFFE000 : (bits + (i.has(flag::rz) ? 0 : 0xFFF + (bits >> 13 & 1))) & ~0x1FFF);
    });
}
