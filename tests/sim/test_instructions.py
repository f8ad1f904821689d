"""An instruction's modifiers do on the simulator what they do on a GPU, or raise. A GPU runs these too."""

import numpy as np
import pytest
from support import on_the_simulator

import rawkern as rk
import rawkern.language as rl

TINY, MOST = 1e-40, 2**31 - 1  # a subnormal float32, and the largest int32


def applied(statement, values, dtype):
    """Run a statement of CUDA C on each `x` of some values, and return what it leaves there."""
    source = f"""
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>
    __global__ void apply({"float" if dtype == "f4" else "int"}* all) {{
        auto& x = all[threadIdx.x];
        {statement};
    }}"""
    x = rk.asarray(values, dtype)
    rk.kernel(source, "apply")[1, len(values)](x)
    return rk.asnumpy(x)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("rn", [1, -1, 1 + 2**-10, np.inf, -np.inf, 0, np.inf]),
        ("rz", [1, -1, 1, 65504, -65504, 0, np.inf]),
        ("rd", [1, -1 - 2**-10, 1, 65504, -np.inf, 0, np.inf]),
        ("ru", [1 + 2**-10, -1, 1 + 2**-10, np.inf, -65504, 2**-24, np.inf]),
    ],
)
def test_a_half_is_rounded_as_asked(mode, expected):
    values = [1.0001, -1.0001, 1.0009, 1e6, -1e6, 1e-9, np.inf]
    assert applied(f"x = __half2float(__float2half_{mode}(x))", values, "f4").tolist() == expected


@pytest.mark.parametrize(
    ("statement", "dtype", "values", "expected"),
    [
        ('asm("add.sat.s32 %0, %0, 2;" : "+r"(x))', "i4", [-5, MOST - 1], [-3, MOST]),
        ('asm("sub.sat.s32 %0, %0, 2;" : "+r"(x))', "i4", [5, -MOST], [3, -MOST - 1]),
        ("x = __vimin_s32_relu(x, 7)", "i4", [-5, 3, 9], [0, 3, 7]),
        ('asm("bfind.shiftamt.s32 %0, %0;" : "+r"(x))', "i4", [1, -2, -1], [31, 31, -1]),
        (
            'asm("{.reg .pred p; setp.gt.ftz.f32 p, %0, 0.0; selp.f32 %0, 1.0, 0.0, p;}" : "+f"(x))',
            "f4",
            [TINY, 1e-30],
            [0, 1],
        ),
        ("atomicAdd(&x, x)", "f4", [TINY, 1], [0, 2]),
        ("__shared__ float s; s = 0; atomicAdd(&s, x); x = s", "f4", [TINY], [TINY]),
    ],
)
def test_an_instruction_saturates_or_flushes(statement, dtype, values, expected):
    np.testing.assert_array_equal(applied(statement, values, dtype), np.array(expected, dtype))


@on_the_simulator
@pytest.mark.parametrize(
    ("attribute", "body", "match"),
    [
        ("", "atomicAdd((float2*)x, make_float2(1, 2));", "lacks the instruction .*v2"),
        ("__cluster_dims__(1, 2, 1)", "", "lacks clusters"),
    ],
)
def test_what_the_simulator_would_run_wrongly_is_refused(attribute, body, match):
    kernel = rk.kernel(f"__global__ void {attribute} f(float* x) {{ {body} }}", "f")
    with rk.sim.configure(arch=90), pytest.raises(rk.sim.SimulationError, match=match):
        kernel[(1, 2), 1](rk.zeros(2, rk.float32))


def test_an_accumulator_may_look_like_the_mark_of_a_running_wgmma():
    @rk.jit
    def add_products(out):
        pointers = out + rl.arange(0, 64)[:, None] * 32 + rl.arange(0, 32)
        ones = rl.full((64, 32), 1, rl.int8)
        rl.store(pointers, rl.dot(ones, rl.full((32, 32), 1, rl.int8), rl.load(pointers)))

    before = np.arange(64 * 32, dtype="i4") + 0x7FD50100
    add_products[1](out := rk.asarray(before), num_warps=4)
    np.testing.assert_array_equal(rk.asnumpy(out), before + 32)
