"""rk.random, against Philox on the host."""

import numpy as np
import pytest
from support import assert_close, posing_as, refused

import rawkern as rk
from rawkern._compare.references import philox


def draws(seed, count, first=0):
    return philox.words(philox.key_of(seed), np.arange(first, first + count))


def test_the_reference_gives_philoxs_published_answers():
    assert philox.words(0, np.zeros(1)).tolist() == [[0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]]
    ones = 2**64 - 1
    assert philox.words(ones, np.array([ones]), ones).tolist() == [
        [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]
    ]


@pytest.mark.twins
def test_a_seed_keeps_its_stream(backend):
    """These numbers are a promise: see the docs."""
    assert philox.key_of(0) == 15793235383387715774
    generator = rk.random.default_rng(0)
    words = draws(0, 4).astype(object)
    pairs = (words[:, ::2] + (words[:, 1::2] << 32)).ravel()
    assert generator.integers(-5, 1000, 3).tolist() == [-5 + (pair * 1005 >> 64) for pair in pairs[:3]]
    assert generator.random(2).tolist() == [(pair >> 11) / 2**53 for pair in pairs[4:6]]
    count = 3 * 2**62 + 12345
    assert generator.integers(count, dtype=rk.uint64).item() == (pairs[6] + (pairs[7] << 64)) * count >> 128


@pytest.mark.parametrize("count", [0, 1, 1023, 1025, 2**17 + 3])
def test_the_stream_is_the_same_at_any_launch_shape(backend, count):
    with posing_as(80, sm_count=1):
        generator = rk.random.default_rng(7)
        first, second = generator.random(count, rk.float32), generator.random(4, rk.float32)
    used = rk.cdiv(count, 4)
    assert_close(first, philox.random(draws(7, used))[:count], ulps=0)
    assert_close(second, philox.random(draws(7, 1, used)), ulps=0)


@pytest.mark.twins
def test_normal_values_are_box_and_mullers(backend):
    found = rk.random.default_rng(3).normal(2, 0.5, (50, 80), rk.float32)
    assert_close(found, 2 + 0.5 * philox.standard_normal(draws(3, 1000)).reshape(50, 80), ulps=32, scale=4)


@pytest.mark.parametrize("dtype", [rk.bfloat16, rk.float64])
def test_distributions_have_their_moments_and_bounds(backend, dtype):
    generator = rk.random.default_rng(1)
    normal = rk.asnumpy(generator.standard_normal(40_000, dtype)).astype(float)
    assert np.allclose([normal.mean(), normal.var(), (normal**4).mean() / 3], [0, 1, 1], atol=0.05)
    uniform = rk.asnumpy(generator.uniform(2, 3, 40_000, dtype)).astype(float)
    assert uniform.min() >= 2 and uniform.max() < 3 and abs(uniform.mean() - 2.5) < 0.01


def test_integers_reach_both_ends(backend):
    generator = rk.random.default_rng(2)
    assert set(generator.integers(-128, 127, 5000, rk.int8, endpoint=True).tolist()) == set(range(-128, 128))
    assert set(generator.integers(2, size=99, dtype=bool).tolist()) == {False, True}


def test_parameters_may_be_arrays(backend):
    found = rk.random.default_rng(0).normal(rk.asarray([[0.0], [100.0]]), 0.0, (2, 3))
    assert found.tolist() == [[0] * 3, [100] * 3]


@pytest.mark.gpu
def test_no_uniform_is_one(backend):
    assert float(rk.random.default_rng(0).random(2**28, rk.float32).max()) == 1 - 2**-24


def test_bad_parameters_are_refused():
    generator = rk.random.default_rng(0)
    with refused(ValueError, "non-negative"):
        rk.random.default_rng(-1)
    with refused(TypeError, "floating-point dtype, not int32"):
        generator.random(3, rk.int32)
    with refused(ValueError, "0 to 300"):
        generator.integers(300, dtype=rk.uint8)
    with refused(ValueError, "5 to 5"):
        generator.integers(5, 5)
    with refused(ValueError, "negative"):
        generator.normal(scale=-1)
    with refused(ValueError, "low <= high"):
        generator.uniform(0, np.inf)
