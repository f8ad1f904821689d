// Philox 4x32 (Salmon, Moraes, Dror and Shaw, 2011): four random words from a counter and a key.
#pragma once
#include "lib/base.cuh"

using PhiloxWords = Tuple<uint32, uint32, uint32, uint32>;

DEVICE uint64 multiply_wide(uint32 a, uint32 b) {
    uint64 product;
    asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
    return product;
}

// Generates four random words. Ten rounds are the standard. Seven are the fewest that pass the BigCrush tests.
DEVICE PhiloxWords philox(uint64 counter_low, uint64 counter_high, uint64 key, int rounds) {
    uint32 a = counter_low, b = counter_low >> 32, c = counter_high, d = counter_high >> 32;
    uint32 key_low = key, key_high = key >> 32;
#pragma unroll
    for (int round = 0; round < rounds; round++) {
        const uint64 first = multiply_wide(a, 0xD2511F53), second = multiply_wide(c, 0xCD9E8D57);
        a = second >> 32 ^ b ^ key_low, b = second, c = first >> 32 ^ d ^ key_high, d = first;
        key_low += 0x9E3779B9, key_high += 0xBB67AE85;
    }
    return {a, b, c, d};
}
