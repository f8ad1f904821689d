// Working on every operand of an elementwise function at once, whatever their number and types.
//
// An access string has a letter for each operand, which says how its WIDTH elements lie:
// "v" as one aligned vector, "g" steps[k] apart, "b" all at one address, "i" nowhere, as each
// element's value is its own offset. "-" skips the operand.
#pragma once
#include "lib/base.cuh"

template <class Elements> struct Each;
template <class... T> struct Each<Tuple<T...>> {
    using Sources = Tuple<const T*...>;
    using Targets = Tuple<T*...>;
    using Maps = Tuple<choose<true, TensorMap, T>...>;
    using Values = Tuple<compute_type<T>...>;
    template <int WIDTH> using Packs = Tuple<Pack<T, WIDTH>...>;
};

// For a Tuple of element types: a pointer, a tensor map, a value or a Pack for each.
template <class Elements> using sources_of = typename Each<Elements>::Sources;
template <class Elements> using targets_of = typename Each<Elements>::Targets;
template <class Elements> using maps_of = typename Each<Elements>::Maps;
template <class Elements> using values_of = typename Each<Elements>::Values;
template <class Elements, int WIDTH> using packs_of = typename Each<Elements>::template Packs<WIDTH>;

template <class... T, class... U> DEVICE Tuple<T..., U...> concatenate(Tuple<T...> first, Tuple<U...> second) {
    Tuple<T..., U...> both;
    static_for<sizeof...(T)>([&](auto k) { get<k.value>(both) = get<k.value>(first); });
    static_for<sizeof...(U)>([&](auto k) { get<sizeof...(T) + k.value>(both) = get<k.value>(second); });
    return both;
}

// An operand's step, as a constant where its letter implies one.
template <class Index> DEVICE Index step_of(char access, Index step) {
    return access == 'v' ? 1 : access == 'g' || access == 'i' ? step : 0;
}

template <int WIDTH, class T, class Index>
DEVICE Pack<T, WIDTH> load_operand(const T* pointer, Index offset, Index step, char access) {
    if (access == 'v') return load<WIDTH>(pointer, offset);
    return Pack<T, WIDTH>::of_bits([&](int i) -> Bits<sizeof(T)> {
        if (access == 'i') return int64(offset + i * step);
        return access == '-' ? 0 : load<1>(pointer, access == 'g' ? offset + i * step : offset).words[0];
    });
}

template <int WIDTH, class... T, class Index>
DEVICE auto load_each(Tuple<T*...> pointers, const Index* offsets, const Index* steps, const char* access) {
    Tuple<decltype(load<WIDTH>((T*)nullptr, 0))...> packs;
    static_for<sizeof...(T)>([&](auto at) {
        constexpr int k = at.value;
        get<k>(packs) = load_operand<WIDTH>(get<k>(pointers), offsets[k], steps[k], access[k]);
    });
    return packs;
}

template <class T, class Index, int WIDTH>
DEVICE void store_operand(const T* pointer, Index offset, Index step, Pack<T, WIDTH> pack, char access) {
    if (access == 'v') store(const_cast<T*>(pointer), offset, pack);
    if (access != 'g') return;
#pragma unroll
    for (int i = 0; i < WIDTH; i++) store(const_cast<T*>(pointer), offset + i * step, Pack<T, 1>{pack.bits_at(i)});
}

template <class Pointers, class Index, class Packs>
DEVICE void store_each(Pointers pointers, const Index* offsets, const Index* steps, Packs packs, const char* access) {
    static_for<length<Pointers>>([&](auto at) {
        constexpr int k = at.value;
        store_operand(get<k>(pointers), offsets[k], steps[k], get<k>(packs), access[k]);
    });
}

// Stores each Pack as one vector, at the same offset from its own pointer.
template <class Pointers, class Offset, class Packs>
DEVICE void store_all(Pointers pointers, Offset offset, Packs packs) {
    static_for<length<Pointers>>([&](auto k) { store(get<k.value>(pointers), offset, get<k.value>(packs)); });
}

// Each pointer, `offset` elements further on.
template <class Pointers, class Offset> DEVICE Pointers advance_each(Pointers pointers, Offset offset) {
    static_for<length<Pointers>>([&](auto k) { get<k.value>(pointers) += offset; });
    return pointers;
}

// pack[i] of each Pack.
template <class... P> DEVICE auto element_each(const Tuple<P...>& packs, int i) {
    values_of<Tuple<typename P::Element...>> values;
    static_for<sizeof...(P)>([&](auto k) { get<k.value>(values) = get<k.value>(packs)[i]; });
    return values;
}

// `packs`, with each one that `access` skips taken from `others`.
template <class Packs> DEVICE Packs either_each(Packs packs, Packs others, const char* access) {
    static_for<length<Packs>>([&](auto k) {
        if (access[k.value] == '-') get<k.value>(packs) = get<k.value>(others);
    });
    return packs;
}

// `pointers`, with each one that `access` does not skip replaced by `count` elements of `memory`.
template <class Pointers> DEVICE Pointers stage_each(Pointers pointers, uint8* memory, int count, const char* access) {
    static_for<length<Pointers>>([&](auto k) {
        auto& pointer = get<k.value>(pointers);
        if (access[k.value] == '-') return;
        pointer = reinterpret_cast<decltype(+pointer)>(memory);
        memory += count * sizeof(*pointer);
    });
    return pointers;
}

// WIDTH tuples of results, rounded into a Pack for each output.
template <class Outputs, int WIDTH> DEVICE packs_of<Outputs, WIDTH> pack_each(const values_of<Outputs>* results) {
    packs_of<Outputs, WIDTH> packed;
    static_for<length<Outputs>>([&](auto k) {
        using T = item_type<k.value, Outputs>;
        compute_type<T> column[WIDTH];
#pragma unroll
        for (int i = 0; i < WIDTH; i++) column[i] = get<k.value>(results[i]);
        get<k.value>(packed) = make_pack<T, WIDTH>(column);
    });
    return packed;
}

// Applies `function` to WIDTH elements, and returns a Pack of results for each output.
template <class Outputs, int WIDTH, class Function, class Packs, class Scalars>
DEVICE packs_of<Outputs, WIDTH> apply(Function function, const Packs& packs, const Scalars& scalars) {
    values_of<Outputs> results[WIDTH];
#pragma unroll
    for (int i = 0; i < WIDTH; i++) results[i] = function(element_each(packs, i), scalars);
    return pack_each<Outputs, WIDTH>(results);
}
