"""The streams of `rk.random` and the masks of dropout, in NumPy and float64, as a reference."""

import math
from typing import Any

import numpy as np


def key_of(seed: int) -> int:
    return int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])


def words(key: int, counters: np.ndarray, high: Any = 0, rounds: int = 10) -> np.ndarray:
    """Philox 4x32: a row of four words for each counter, whose upper 64 bits are `high`."""
    mask = 2**32 - 1
    low: np.ndarray = counters.astype(np.uint64)
    a, b, c, d = low & mask, low >> 32, np.zeros_like(low) + (high & mask), np.zeros_like(low) + (high >> 32)
    for step in range(rounds):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        keys = ((key + step * 0x9E3779B9) % 2**32, ((key >> 32) + step * 0xBB67AE85) % 2**32)
        a, b, c, d = (second >> 32) ^ b ^ keys[0], second & mask, (first >> 32) ^ d ^ keys[1], first & mask
    return np.stack([a, b, c, d], axis=1)


def random(draws: np.ndarray) -> np.ndarray:
    """The uniform float32 values that these random words give."""
    return (draws >> 8).ravel() * 2.0**-24


def standard_normal(draws: np.ndarray) -> np.ndarray:
    """The normal float32 values that these random words give."""
    radius = np.sqrt(-2 * np.log((draws[:, ::2].ravel() + 0.5) * 2.0**-32))
    angle = (random(draws[:, 1::2]) - 0.5) * 2 * np.pi
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1).ravel()


def attention_keeps(seed: int, p: float, matrix: int, queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """What attention's dropout keeps in one (batch, head), for each of some queries and keys."""
    query, key = (it.ravel().astype(np.uint64) for it in np.broadcast_arrays(queries[:, None], keys))
    lane = query % 8 * 4 + key % 8 // 2
    draws = words(seed % 2**64, query // 16 + (key // 16 << 32), lane + (matrix << 32), 7)
    bits = draws[np.arange(len(draws)), key // 8 % 2 * 2 + query // 8 % 2] >> key % 2 * 16
    return (bits % 2**16 >= min(round(p * 2**16), 2**16 - 1)).reshape(len(queries), len(keys))


def _uniforms(key: int, counters: np.ndarray, trial: int, blocks: int = 1) -> np.ndarray:
    """A row for each of the uniform values that one trial of `random_sampler` gets."""
    drawn = np.hstack([words(key, counters, 1 + trial * blocks + block) for block in range(blocks)])
    return ((drawn[:, ::2] >> 12 | drawn[:, 1::2] << 20).T + 0.5) * 2.0**-52


def exponential(key: int, counters: np.ndarray, scale: float) -> np.ndarray:
    return -scale * np.log(_uniforms(key, counters, 0)[0])


def gamma(key: int, counters: np.ndarray, shape: float) -> np.ndarray:
    """Marsaglia and Tsang's method, for a shape of 1 or more. Earlier trials overwrite later ones."""
    values, d = np.full(len(counters), np.nan), shape - 1 / 3
    for trial in reversed(range(8)):
        size, turn, u, _ = _uniforms(key, counters, trial, 2)
        z = np.sqrt(-2 * np.log(size)) * np.cos(np.pi * turn)
        v = np.maximum(1 + z / np.sqrt(9 * d), 1e-99) ** 3
        values = np.where(np.log(u) < z * z / 2 + d * (1 - v + np.log(v)), d * v, values)
    return values


def poisson(key: int, counters: np.ndarray, lam: float) -> np.ndarray:
    """By a table of chances: inversion for a mean under 20, and otherwise Stadlober's ratio of uniforms."""
    chances = np.exp([k * math.log(lam) - lam - math.lgamma(k + 1) for k in range(int(2 * lam) + 60)])
    if lam < 20:
        return np.searchsorted(chances.cumsum(), _uniforms(key, counters, 0)[0])
    values, width = np.full(len(counters), -1), np.sqrt(8 / np.e * (lam + 0.5)) + 3 - np.sqrt(12 / np.e)
    for trial in reversed(range(24)):
        u, v = _uniforms(key, counters, trial)
        k = np.floor(lam + 0.5 + width * (v - 0.5) / u).astype(int)
        values = np.where((k >= 0) & (u * u <= chances.take(k, mode="clip") / chances.max()), k, values)
    return values
