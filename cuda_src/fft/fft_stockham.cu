// outputs[line, :] = after(DFT(before(inputs[line, :]))), or after(DFT(between(DFT(before(...))))) if TURN is not 0.
//
// Algorithm: Stockham's autosort FFT of mixed radices. Twiddle factors are computed, so there is no table.
//
// A block owns LINES lines of LENGTH complex numbers, which stay in registers and shared memory. Each operand moves
// once. In a pass of radix R, after passes whose radices multiply to SPAN, butterfly j of a line takes elements
// j + r LENGTH / R, twiddles them by its frequency k = j % SPAN, and gives elements (j - k) R + k + r SPAN. The block's
// butterflies are dealt out to its threads along each line or, where ACROSS says so, across the lines, whichever
// makes global accesses coalesce. A pass of radix 1 only moves data. Between passes, each SPAN * R elements are
// padded to GROUPS and each line to PITCHES, against bank conflicts.
//
// A second transform starts at pass TURN, with the radix that the first one ended on, so they meet in registers.
// A line may be one step of a longer transform, whose earlier steps have OUTER frequencies, of which it has one.
// With MIRROR, the last pass gives `after` elements j and LENGTH - j together, which real transforms need.
//
// Every operand is a pair: "v" is two interleaved numbers in one vector, and any other letter a single number. The
// functions take each pair's first number, then each one's second, and then the line's elements. STEPS has each
// operand's step along a line, or -1 if only `steps` knows it. If LOADED is not 0, positions from sizes.loaded on
// are zeros, as are all but the first LOADED elements of a butterfly. STORED and sizes.stored cut the results short.
//
// Constants: before, between, after, Real, Inputs, Outputs, Index, RANK, LENGTH, LINES, THREADS, BLOCKS, RADICES,
// ACROSS, GROUPS, PITCHES, TURN, OUTER, MIRROR, LOADED, STORED, STEPS, BEFORE, BETWEEN, AFTER, STORES.
#include "fft/butterflies.cuh"
#include "lib/offset_calculator.cuh"
#include "lib/operands.cuh"
#include "lib/pdl.cuh"

// The numbers of a list such as "16,16,8".
constexpr int count(const char* list) { return *list ? (*list == ',') + count(list + 1) : 1; }
constexpr int nth(const char* list, int at) {
    while (at > 0) at -= *list++ == ',';
    if (*list == '-') return -1;
    int number = 0;
    while (*list >= '0') number = 10 * number + (*list++ - '0');
    return number;
}

// After the operands, the offset calculator has each line's first position, and its frequency in earlier steps.
constexpr int INPUTS = length<Inputs>, OUTPUTS = length<Outputs>;
constexpr int POSITION = INPUTS + OUTPUTS, FREQUENCY = POSITION + 1, ARRAYS = FREQUENCY + 1;
constexpr int PASSES = count(RADICES);

constexpr int span_before(int pass) {
    return pass == 0 || pass == TURN ? 1 : span_before(pass - 1) * nth(RADICES, pass - 1);
}

struct Place { int line, j; bool exists; };

template <int PASS> struct Pass {
    static constexpr int RADIX = nth(RADICES, PASS), SPAN = span_before(PASS), APART = LENGTH / RADIX;
    static constexpr int GROUP = nth(GROUPS, PASS), PITCH = nth(PITCHES, PASS);
    static constexpr bool IS_MIRROR = MIRROR && PASS == PASSES - 1, IS_ACROSS = nth(ACROSS, PASS);
    static constexpr int PER_LINE = IS_MIRROR ? LENGTH / 2 + 1 : APART;
    static constexpr int PER_THREAD = (LINES * PER_LINE + THREADS - 1) / THREADS;
    static constexpr int HELD = PER_THREAD * (IS_MIRROR ? 2 : RADIX);

    // This thread's butterfly `b`.
    static DEVICE Place place(int b) {
        const uint32 id = b * THREADS + threadIdx.x;
        const bool exists = (b + 1) * THREADS <= LINES * PER_LINE || id < LINES * PER_LINE;
        if (IS_ACROSS) return {int(id % LINES), int(id / LINES), exists};
        return {int(id / PER_LINE), int(id % PER_LINE), exists};
    }

    // The same, or the block's first if there is none. Under a branch, ptxas would wait for each load in turn.
    static DEVICE Place some_place(int b) { return place(b).exists ? place(b) : Place{}; }

    // Where this pass leaves element `at` of a line in shared memory.
    static DEVICE int address(int line, uint32 at) {
        return line * PITCH + at + at / (SPAN * RADIX) * (GROUP - SPAN * RADIX);
    }
};

// The kernel's parameters, and the accesses to global memory.
struct Operands {
    sources_of<Inputs> inputs;
    targets_of<Outputs> outputs;
    Scalars scalars;
    OffsetCalc offset_calc;
    Steps steps;
    Sizes sizes;

    DEVICE Index line_of(Place place) const { return Index(blockIdx.x) * LINES + place.line; }

    // The offsets of element `at` of a line. Lines past the last repeat it.
    DEVICE void find(Place place, int at, Index* offsets) const {
        locate<RANK, ARRAYS>(min(line_of(place), sizes.lines - 1), offset_calc, offsets);
        static_for<FREQUENCY>([&](auto k) {
            constexpr int STEP = nth(STEPS, k.value);
            offsets[k.value] += at * (STEP < 0 ? steps[k.value] : STEP);
        });
    }

    // Loads the inputs that `access` names, and calls `function`. It reads their first elements if not `wanted`.
    template <class Function>
    DEVICE auto call(Function function, const char* access, Index* offsets, bool wanted, Complex z, Complex mirror) const {
        const Index no_steps[INPUTS] = {};
#pragma unroll
        for (int k = 0; k < INPUTS; k++) offsets[k] = wanted ? offsets[k] : 0;
        const auto pairs = load_each<2>(inputs, offsets, no_steps, access);
        const Tuple<Real, Real, Real, Real> own = {z.real, z.imag, mirror.real, mirror.imag};
        return function(concatenate(concatenate(element_each(pairs, 0), element_each(pairs, 1)), own), scalars);
    }
};

// Fills the registers of the first pass of a transform, by `before` or `between`.
template <int PASS> DEVICE void load_lines(const Operands& operands, Complex* v) {
    using P = Pass<PASS>;
    constexpr bool IS_CUT = PASS == 0 && LOADED;
#pragma unroll
    for (int b = 0; b < P::PER_THREAD; b++) {
        const Place place = P::some_place(b);
#pragma unroll
        for (int r = 0; r < P::RADIX; r++) {
            Index offsets[ARRAYS];
            operands.find(place, place.j + r * P::APART, offsets);
            const bool wanted = !IS_CUT || (r < LOADED && offsets[POSITION] < operands.sizes.loaded);
            Complex& z = v[b * P::RADIX + r];
            const auto found = PASS ? operands.call(between, BETWEEN, offsets, wanted, z, z)
                                    : operands.call(before, BEFORE, offsets, wanted, {}, {});
            z = wanted ? Complex{get<0>(found), get<1>(found)} : Complex{};
        }
    }
}

// Applies `after` to the results of the last pass. All of its loads go before the first store.
template <int PASS> DEVICE void store_lines(const Operands& operands, const Complex* v) {
    using P = Pass<PASS>;
    constexpr int KEPT = STORED ? STORED : P::RADIX;
    const Index no_steps[OUTPUTS] = {};
    packs_of<Outputs, 2> results[P::PER_THREAD * KEPT];
#pragma unroll
    for (int storing = 0; storing < 2; storing++) {
#pragma unroll
        for (int b = 0; b < P::PER_THREAD; b++) {
            const Place place = P::some_place(b);
            if (storing && (!place.exists || (LINES > 1 && operands.line_of(place) >= operands.sizes.lines))) continue;
#pragma unroll
            for (int r = 0; r < KEPT; r++) {
                Index offsets[ARRAYS];
                operands.find(place, place.j + r * P::APART, offsets);
                const bool wanted = !STORED || offsets[POSITION] < operands.sizes.stored;
                if (!storing) {
                    const Complex* z = v + (MIRROR ? 2 * b : b * P::RADIX + r);
                    const auto found = operands.call(after, AFTER, offsets, wanted, z[0], z[MIRROR]);
                    values_of<Outputs> pairs[2];
                    static_for<2 * OUTPUTS>([&](auto k) {
                        get<k.value % OUTPUTS>(pairs[k.value / OUTPUTS]) = get<k.value>(found);
                    });
                    results[b * KEPT + r] = pack_each<Outputs, 2>(pairs);
                }
                else if (wanted) store_each(operands.outputs, offsets + INPUTS, no_steps, results[b * KEPT + r], STORES);
            }
        }
    }
}

// Takes what the pass before left in shared memory.
template <int PASS> DEVICE void gather(const Complex* shared, Complex* v) {
    using P = Pass<PASS>;
    using Last = Pass<PASS - 1>;
#pragma unroll
    for (int b = 0; b < P::PER_THREAD; b++) {
        const Place place = P::place(b);
        if (!place.exists) continue;
        const Complex* first = shared + Last::address(place.line, place.j);
        if constexpr (P::IS_MIRROR) {
            v[2 * b] = *first;
            v[2 * b + 1] = shared[Last::address(place.line, place.j ? LENGTH - place.j : 0)];
        } else {
#pragma unroll
            for (int r = 0; r < P::RADIX; r++) v[b * P::RADIX + r] = first[Last::address(0, r * P::APART)];
        }
    }
}

template <int PASS> DEVICE void scatter(Complex* shared, const Complex* v) {
    using P = Pass<PASS>;
#pragma unroll
    for (int b = 0; b < P::PER_THREAD; b++) {
        const Place place = P::place(b);
        if (!place.exists) continue;
        const uint32 j = place.j;
        Complex* first = shared + place.line * P::PITCH + j / P::SPAN * P::GROUP + j % P::SPAN;
#pragma unroll
        for (int r = 0; r < P::RADIX; r++) first[r * P::SPAN] = v[b * P::RADIX + r];
    }
}

// Runs the passes from PASS on. `v` has this one's elements.
template <int PASS> DEVICE void run_passes(const Operands& operands, Complex* shared, Complex* v) {
    using P = Pass<PASS>;
    constexpr int EARLIER = TURN && PASS >= TURN ? 1 : OUTER;

    // Twiddle and transform.
#pragma unroll
    for (int b = 0; b < P::PER_THREAD; b++) {
        const Place place = P::place(b);
        if (P::RADIX == 1 || !place.exists) continue;
        if constexpr (P::SPAN > 1 || EARLIER > 1) {
            Index offsets[ARRAYS];
            operands.find(place, 0, offsets);
            const Index frequency = Index(uint32(place.j) % P::SPAN) * EARLIER + (EARLIER > 1 ? offsets[FREQUENCY] : 0);
            twiddle<P::RADIX>(v + b * P::RADIX, Real(frequency) * Real(-2.0 / (1.0 * EARLIER * P::SPAN * P::RADIX)));
        }
        butterfly<P::RADIX>(v + b * P::RADIX);
    }

    // Store, or hand the elements to the next pass.
    if constexpr (PASS == PASSES - 1) store_lines<PASS>(operands, v);
    else if constexpr (PASS + 1 == TURN) {
        load_lines<TURN>(operands, v);
        run_passes<TURN>(operands, shared, v);
    } else {
        // Zeros stand in for butterflies that do not exist. ptxas would keep undefined registers alive from the start.
        Complex next[Pass<PASS + 1>::HELD] = {};
        if (PASS > 0) __syncthreads();
        scatter<PASS>(shared, v);
        __syncthreads();
        gather<PASS + 1>(shared, next);
        run_passes<PASS + 1>(operands, shared, next);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
fft_stockham(sources_of<Inputs> inputs, targets_of<Outputs> outputs, Scalars scalars, OffsetCalc offset_calc,
             Steps steps, Sizes sizes) {
    extern __shared__ __align__(16) uint8 memory[];
    const Operands operands = {inputs, outputs, scalars, offset_calc, steps, sizes};
    __builtin_assume(threadIdx.x < THREADS);
    await_earlier_kernels();
    Complex v[Pass<0>::HELD];
    load_lines<0>(operands, v);
    run_passes<0>(operands, carve<Complex>(memory, 0), v);
}
