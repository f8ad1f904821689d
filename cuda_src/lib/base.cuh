// What every kernel uses: types, tuples, loads and stores, and scalar helpers.
// No toolkit header is needed, which keeps a compile to some tens of milliseconds.
#pragma once

#define DEVICE __device__ __forceinline__

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned int;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;
using boolean = bool;

// The half types exist in memory only: in registers they are float32.
struct float16 { uint16 bits; };
struct bfloat16 { uint16 bits; };

struct alignas(64) TensorMap { uint64 opaque[16]; };

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> constexpr bool is_half = is_same<T, float16> || is_same<T, bfloat16>;

template <bool TEST, class A, class B> struct Choose { using type = A; };
template <class A, class B> struct Choose<false, A, B> { using type = B; };
template <bool TEST, class A, class B> using choose = typename Choose<TEST, A, B>::type;

// The type that holds an element in registers, the one in which tensor cores add up its products, and the unsigned
// integer of a given size.
template <class T> using compute_type = choose<is_half<T>, float32, T>;
template <class T> using sum_type = choose<sizeof(T) == 1, uint32, compute_type<T>>;
template <int BYTES>
using Bits = choose<BYTES == 1, uint8, choose<BYTES == 2, uint16, choose<BYTES == 4, uint32, uint64>>>;

// ---- Groups of values ----

template <class T, int N> struct Array {
    T items[N];
    DEVICE T& operator[](int i) { return items[i]; }
    DEVICE const T& operator[](int i) const { return items[i]; }
};

template <class... T> struct Tuple {};
template <class Last> struct Tuple<Last> { Last head; };
template <class First, class... Rest> struct Tuple<First, Rest...> {
    First head;
    Tuple<Rest...> tail;
};

template <int K, class Group> DEVICE auto& get(Group& group) {
    if constexpr (K == 0) return group.head;
    else return get<K - 1>(group.tail);
}

template <int K, class Group> struct Item;
template <class First, class... Rest> struct Item<0, Tuple<First, Rest...>> { using type = First; };
template <int K, class First, class... Rest> struct Item<K, Tuple<First, Rest...>> : Item<K - 1, Tuple<Rest...>> {};
template <int K, class Group> using item_type = typename Item<K, Group>::type;

template <class Group> constexpr int length = 0;
template <class... T> constexpr int length<Tuple<T...>> = sizeof...(T);

template <int K> struct Constant { static constexpr int value = K; };

// Calls body(Constant<0>), ... body(Constant<N - 1>): a loop whose index can be a template argument.
template <int N, int K = 0, class Body> DEVICE void static_for(Body body) {
    if constexpr (K < N) {
        body(Constant<K>{});
        static_for<N, K + 1>(body);
    }
}

// ---- Between an element's bits and its value ----

template <class T> DEVICE compute_type<T> from_bits(uint64 word) {
    if constexpr (is_same<T, float16>) {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(uint16(word)));
        return value;
    }
    else if constexpr (is_same<T, bfloat16>) return __uint_as_float(uint32(word) << 16);
    else if constexpr (is_same<T, float32>) return __uint_as_float(uint32(word));
    else if constexpr (is_same<T, float64>) return __longlong_as_double(word);
    else return T(Bits<sizeof(T)>(word));
}

// Two float32 values rounded into one word: a single instruction from sm_80 on.
template <class T> DEVICE uint32 pack_halves(float low, float high) {
#if __CUDA_ARCH__ >= 800
    uint32 word;
    if constexpr (is_same<T, float16>) asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
    else asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(low), "f"(high));
    return word;
#else
    const auto narrow_on_turing = [](float value) -> uint32 {
        if constexpr (is_same<T, float16>) {
            uint16 half;
            asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
            return half;
        } else {
            const uint32 bits = __float_as_uint(value);
            return value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
        }
    };
    return narrow_on_turing(low) | narrow_on_turing(high) << 16;
#endif
}

template <class T> DEVICE Bits<sizeof(T)> narrow(compute_type<T> value) {
    if constexpr (is_half<T>) return pack_halves<T>(value, 0.0f);
    else if constexpr (is_same<T, float32>) return __float_as_uint(value);
    else if constexpr (is_same<T, float64>) return __double_as_longlong(value);
    else return value;
}

DEVICE float round_to_bfloat16(float value) { return from_bits<bfloat16>(narrow<bfloat16>(value)); }
DEVICE float round_to_float16(float value) { return from_bits<float16>(narrow<float16>(value)); }
DEVICE float round_to_float16(double value) {
    uint16 half;
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(half) : "d"(value));
    return from_bits<float16>(half);
}

// 1 / (1 + exp(-x)) by the hardware's approximations, which is ample for a half type. The quarters
// keep the reciprocal from flushing a subnormal result.
DEVICE float fast_logistic(float x) {
    float power, reciprocal;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * -1.44269504f - 2));
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(0.25f + power));
    return 0.25f * reciprocal;
}

DEVICE uint64 unsigned_power(uint64 base, uint64 exponent) {
    uint64 power = 1;
    for (; exponent; base *= base, exponent >>= 1)
        if (exponent & 1) power *= base;
    return power;
}

DEVICE uint64 unsigned_gcd(uint64 a, uint64 b) {
    while (b) {
        const uint64 rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

// ---- Loads and stores ----

// WIDTH neighbouring elements, still as the words that memory held. pack[i] widens one.
template <class T, int WIDTH> struct alignas(sizeof(T) * WIDTH < 16 ? sizeof(T) * WIDTH : 16) Pack {
    using Element = T;
    using Word = Bits<sizeof(T) == 8 ? 8 : sizeof(T) * WIDTH < 4 ? sizeof(T) * WIDTH : 4>;
    static constexpr int PER_WORD = sizeof(Word) / sizeof(T), WORDS = WIDTH / PER_WORD;
    Word words[WORDS];

    DEVICE Bits<sizeof(T)> bits_at(int i) const { return words[i / PER_WORD] >> i % PER_WORD * 8 * sizeof(T); }
    DEVICE compute_type<T> operator[](int i) const { return from_bits<T>(bits_at(i)); }

    // Builds a Pack from bits(0), ... bits(WIDTH - 1).
    template <class Source> static DEVICE Pack of_bits(Source bits) {
        Pack pack = {};
#pragma unroll
        for (int i = 0; i < WIDTH; i++) pack.words[i / PER_WORD] |= Word(bits(i)) << i % PER_WORD * 8 * sizeof(T);
        return pack;
    }
};

// The first WIDTH of some registers, rounded to T.
template <class T, int WIDTH, class Value> DEVICE Pack<T, WIDTH> make_pack(const Value* values) {
    if constexpr (is_half<T> && WIDTH > 1) {
        Pack<T, WIDTH> pack;
#pragma unroll
        for (int i = 0; i < WIDTH / 2; i++) pack.words[i] = pack_halves<T>(values[2 * i], values[2 * i + 1]);
        return pack;
    }
    else return Pack<T, WIDTH>::of_bits([&](int i) { return narrow<T>(values[i]); });
}

// Loads or stores WIDTH elements in one access, which must be aligned to its size.
template <int WIDTH, class T, class Offset> DEVICE Pack<T, WIDTH> load(const T* pointer, Offset offset) {
    return *reinterpret_cast<const Pack<T, WIDTH>*>(pointer + offset);
}

template <class T, class Offset, int WIDTH> DEVICE void store(T* pointer, Offset offset, Pack<T, WIDTH> pack) {
    *reinterpret_cast<Pack<T, WIDTH>*>(pointer + offset) = pack;
}

// These load one element and widen it, or round one and store it.
template <class T, class Offset> DEVICE compute_type<T> read(const T* pointer, Offset offset) {
    return load<1>(pointer, offset)[0];
}

template <class T, class Offset> DEVICE void write(T* pointer, Offset offset, compute_type<T> value) {
    store(pointer, offset, make_pack<T, 1>(&value));
}

// A typed pointer into shared memory, and the 32-bit address that PTX's shared-memory instructions take.
template <class T>
DEVICE T* carve(uint8* memory, int byte_offset) { return reinterpret_cast<T*>(memory + byte_offset); }
DEVICE uint32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }
