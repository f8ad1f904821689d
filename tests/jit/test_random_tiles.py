"""Random tile programs give exactly what NumPy gives, on every kind of card."""

import random

import numpy as np
import pytest
from support import posing_as
from tile_programs import MODEL, SIDE, Pointer, is_pipelined, source

import rawkern as rk
import rawkern.language as rl

LAYERS = 5


def check(seed, folder):
    pick, rng = random.Random(seed).choice, np.random.default_rng(seed)
    dtype = np.dtype(pick([rk.bfloat16, "f2"] + ["f4", "f4", "f8", "i1"] * (not is_pipelined(seed))))
    total = {"float64": rl.float64, "int8": rl.int32}.get(dtype.name, rl.float32)
    arch = 90 if is_pipelined(seed) else pick([90, 90, 90, 80, 75])
    precision = pick(["ieee", "tf32", "tf32", "tf32x3"])
    options = {"num_warps": pick([None, None, 2, 4, 8, 16]), "num_stages": pick([None, None, 1, 2, 3])}
    numbers = SIDE, pick([48, 64, 80]), pick([48, 56, 61])
    path = folder / f"program{seed}.py"
    path.write_text(source(seed))
    code = compile(path.read_text(), str(path), "exec")
    exec(code, model := {"rl": MODEL})
    exec(code, ours := {"rl": rl})

    hosts = [
        *rng.integers(-2, 3, (2, 2 * SIDE, SIDE)).astype(float),
        np.zeros((LAYERS, SIDE, SIDE)),
        np.array([5]),
    ]
    arrays = [rk.asarray(it.astype(kind)) for it, kind in zip(hosts, (dtype, dtype, "f4", "i4"), strict=True)]
    model["kernel"](*map(Pointer, hosts), *numbers, None, None)
    with posing_as(arch), rk.options(precision=precision):
        try:
            rk.jit(ours["kernel"])[1](*arrays, *numbers, dtype, total, **options)
        except rk.TraceError as error:
            if "limit" not in str(error):
                raise
            pytest.skip("its tiles do not fit")
    for found, expected in zip(arrays[1:3], hosts[1:3], strict=True):
        np.testing.assert_array_equal(rk.asnumpy(found).astype(float), expected, f"{dtype} {arch} {options}")


@pytest.mark.twins(seed=5)
@pytest.mark.parametrize(
    "seed", [*range(18), *(pytest.param(it, marks=pytest.mark.sweep) for it in range(18, 72))]
)
def test_a_random_program(backend, seed, tmp_path):
    check(seed, tmp_path)
