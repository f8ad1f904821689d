"""The sweep's calls stay valid, though timing them takes a GPU."""

from unittest import mock

import numpy as np
from support import H100

import rawkern as rk
from bench.everyday import draws
from bench.everyday.calls import CALLS
from rawkern._compare.harness import dry_run


def test_every_call_plans():
    """On a device with no kernels every value reads as 0, which some calls refuse."""
    refused = []
    with dry_run.staged(H100), mock.patch.object(draws, "SIZES", (1e4, 2e4)), np.errstate(all="ignore"):
        for draw in draws.draws(0, len(CALLS)):
            try:
                draws.bind(draw.call.numpy, rk, draw.operands())()
            except ZeroDivisionError:
                refused.append(draw.call.numpy)
    assert refused == ["xp.average(a, axis, b)"]
