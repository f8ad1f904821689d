"""Hopper's products and convolutions copy a residual to shared memory while they multiply."""

import numpy as np
import pytest
from support import assert_close, posing_as, sample

import rawkern as rk
from rawkern._compare.references import conv as conv_reference
from rawkern._plan.conv import wgmma as conv_wgmma
from rawkern._plan.matmul import wgmma

BF16 = rk.bfloat16


def quick(tilings, *chosen):
    return [
        pytest.param(it, marks=[] if at in chosen else [pytest.mark.sweep]) for at, it in enumerate(tilings)
    ]


def check(function, reference, *shapes):
    hosts = [sample(shape, BF16, seed) for seed, shape in enumerate(shapes)]
    with posing_as(90), rk.profile() as profile:
        found = rk.fuse(function)(*map(rk.asarray, hosts))
    assert dict(profile.launches[-1]._launch.kernel.constants)["EARLY"] >= 0
    assert_close(found, reference(*(it.astype(float) for it in hosts)), dtype=BF16, scale=1)


@pytest.mark.twins(tiling=wgmma.TILINGS[1][0])
@pytest.mark.parametrize("tiling", quick([it for it in wgmma.TILINGS[1] if it.accumulators() <= 128], 0, 3))
def test_a_product(tiling, backend, monkeypatch):
    def layer(a, b, bias, residual, gate):
        return (a @ b + bias + residual[:, 1:, 8:]) * gate

    monkeypatch.setitem(wgmma.TILINGS, 1, (tiling,))
    check(layer, layer, (2, 171, 72), (72, 328), (328,), (2, 172, 336), (171, 328))


@pytest.mark.twins(tiling=conv_wgmma.TILINGS[1][1])
@pytest.mark.parametrize("tiling", quick(conv_wgmma.TILINGS[1], 1))
def test_a_convolution(tiling, backend, monkeypatch):
    def using(module):
        def layer(*arrays):
            x, w, residual = (np.transpose(it, (0, 3, 1, 2)) for it in arrays)
            return module.conv2d(x, w, groups=2) + residual

        return layer

    monkeypatch.setitem(conv_wgmma.TILINGS, 1, (tiling,))
    check(using(rk.nn), using(conv_reference), (3, 11, 12, 128), (272, 1, 2, 64), (3, 11, 11, 272))
