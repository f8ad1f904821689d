"""Philox 4x32 (Salmon, Moraes, Dror and Shaw, 2011): four random words from a counter and a key."""

from rawkern.numba_src.lib.base import Group, device, ptx, uint32, uint64, unrolled

multiply_wide = ptx("mul.wide.u32 $result, $a, $b;", returns="l", pure=True, a="r", b="r")


@device
def philox(counter_low: int, counter_high: int, key: int, rounds: int) -> Group:
    """Generate four random words.

    Ten rounds are the standard. Seven are the fewest that pass the BigCrush tests.
    """
    a, b = uint32(counter_low), uint32(uint64(counter_low) >> 32)
    c, d = uint32(counter_high), uint32(uint64(counter_high) >> 32)
    key_low, key_high = uint32(key), uint32(uint64(key) >> 32)
    for _ in unrolled(rounds):
        first, second = multiply_wide(a, 0xD2511F53), multiply_wide(c, 0xCD9E8D57)
        a, b = uint32(uint32(second >> 32) ^ b ^ key_low), uint32(second)
        c, d = uint32(uint32(first >> 32) ^ d ^ key_high), uint32(first)
        key_low, key_high = uint32(key_low + 0x9E3779B9), uint32(key_high + 0xBB67AE85)
    return a, b, c, d
