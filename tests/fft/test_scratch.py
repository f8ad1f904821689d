"""Scratch is at most the size of the result, or of Bluestein's padded lines, for real transforms too."""

import gc
import itertools

import numpy as np
import pytest
from spectra import assert_transforms, error_of, signal, swept, widened
from support import H100, T4, make_plan, poisoned

import rawkern as rk
from rawkern._core.dtypes import COMPLEX64, COMPLEX128, part_of
from rawkern._core.spec import array_spec
from rawkern._plan.fft import tiling
from rawkern._plan.fft.bluestein import padded_length
from rawkern._plan.fft.plan import Transform, plan_fft
from rawkern._runtime.devices import get_device
from rawkern.sim import _device as simulator

sweep = pytest.mark.sweep
LENGTHS = (4725, 3**10, 31**3, 3**15, 7**12, 40000, 2**24, 8191, 1000003, 2 * 10007)


@pytest.mark.parametrize("kind", ["c2c", "r2c", "c2r"])
@pytest.mark.parametrize(
    ("device", "dtype", "lengths"),
    [
        pytest.param(H100, COMPLEX64, LENGTHS, id="H100"),
        pytest.param(
            T4, COMPLEX128, (*LENGTHS, *tiling.smooth_lengths(1, 10**6)[::17]), id="T4", marks=sweep
        ),
    ],
)
def test_the_plans_keep_to_the_bound(kind, device, dtype, lengths):
    """Each layout is a batch and an axis, and the input is whole, to be cut, or padded from either parity."""
    layouts = [((), 0, 0), ((3,), 1, -1), ((2,), 0, -2), ((2, 3), 1, 5)]
    for n, (batch, axis, surplus) in itertools.product(lengths, layouts):
        transform = Transform(kind, n, axis, kind == "c2r", 1, dtype)
        shape = (*batch[:axis], max(transform.taken + surplus, 1), *batch[axis:])
        padded = 0 if tiling.is_smooth(n) else padded_length(n)
        specs = [
            array_spec(shape, part_of(dtype) if kind == "r2c" else dtype),
            array_spec((2, padded), dtype),
        ]
        plan = make_plan(plan_fft, specs[: 1 + bool(padded)], transform, device=device)
        result, *scratch = (it.size * it.dtype.itemsize for it in plan.arrays[plan.operand_count :])
        assert sum(scratch) <= (np.prod(batch) * padded * dtype.itemsize or result), (transform, shape)


@pytest.fixture
def small_blocks(monkeypatch):
    """A block holds 512 bytes, so 105 takes three steps in single precision, which compile quickly."""

    def forget():
        tiling.steps_for.cache_clear()
        tiling.tiling_for.cache_clear()
        rk._dispatch.clear()

    monkeypatch.setattr(tiling, "MAX_BLOCK_BYTES", 512)
    forget()
    yield
    forget()


@pytest.mark.twins(name="rfft", extent=105)
@pytest.mark.parametrize(
    ("name", "extent", "n"),
    [
        ("rfft", 105, 105),
        ("irfft", 53, 105),
        ("ihfft", 31, 120),
        *swept(("hfft", 31, 120), ("rfft", 400, 315), ("rfft", 1, 315), ("irfft", 1, 315), ("rfft", 77, 360)),
    ],
)
def test_real_lines_that_cannot_be_halved(backend, small_blocks, name, extent, n):
    assert_transforms(name, signal((2, extent), "f4" if name in ("rfft", "ihfft") else "c8"), n, epsilons=3)


@sweep
@pytest.mark.parametrize(
    ("shape", "axis", "real"),
    [((2, 3**9), 1, "f4"), ((5625, 3), 0, "f8"), ((2, 4725, 3), 1, "f4"), ((31 * 29 * 23,), 0, "f8")],
)
def test_long_odd_lengths(backend, shape, axis, real):
    half = assert_transforms("rfft", signal(shape, real), axis=axis, epsilons=3)
    assert not half.take(0, axis).imag.any()
    assert_transforms("hfft", rk.asnumpy(half), shape[axis], axis, epsilons=3)


def test_a_nan_stays_in_its_long_line(small_blocks):
    host = signal((2, 105), "f4")
    host[1, 0] = np.nan
    assert np.isnan(rk.asnumpy(rk.fft.rfft(rk.asarray(host)))).any(1).tolist() == [False, True]


@sweep
@pytest.mark.parametrize("n", [105, 120])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: abs(np.fft.rfft(x * 2)) ** 2,
        lambda x, n: np.fft.irfft(np.fft.rfft(x) * 2j, n) + x,
        lambda x, n: (lambda z: (abs(z), z * 2))(np.fft.fft(x)),
        lambda x, n: (lambda y: (y + 1, y * 2))(np.fft.irfft(x, n)),
        lambda x, n: np.fft.irfft2(x * 1j, (2, n)),
    ],
)
def test_fused_results_hold_what_they_can(small_blocks, function, n):
    host = signal((2, n), "f4")
    found, expected = rk.fuse(lambda x: function(x, n))(rk.asarray(host)), function(widened(host), n)
    assert max(map(error_of, rk.tree.leaves(found), rk.tree.leaves(expected))) < 4


@pytest.mark.parametrize(
    ("name", "shape", "s"),
    [
        ("irfftn", (2, 53), (2, 105)),
        *swept(
            ("irfftn", (3, 2, 60), (3, 2, 120)),
            ("irfftn", (9, 1), (4, 105)),
            ("irfftn", (2, 200), (3, 105)),
            ("irfftn", (3, 4, 61), (3, 4, 120)),
            ("rfftn", (3, 4, 105), (3, 4, 105)),
            ("rfftn", (75, 31), (75, 120)),
            ("fftn", (9, 2, 75), (2, 5, 75)),
        ),
    ],
)
def test_several_axes_need_room_for_two_spectra(small_blocks, monkeypatch, name, shape, s):
    host, axes = signal(shape, "f4" if name == "rfftn" else "c8"), tuple(range(len(s)))
    x, expected = rk.asarray(host), getattr(np.fft, name)(widened(host), s, axes, "ortho")
    spectrum = 8 * np.prod(s[:-1]) * (s[-1] if name == "fftn" else s[-1] // 2 + 1)
    gc.collect()
    rk.synchronize()
    with monkeypatch.context() as patch:  # the simulator has no more memory than that
        patch.setattr(simulator, "MEMORY_BYTES", get_device().memory_in_use() + 2 * spectrum)
        found = getattr(rk.fft, name)(x, s, axes, "ortho")
    assert error_of(found, expected) < 3
    np.testing.assert_array_equal(rk.asnumpy(x), host)


@sweep
def test_an_unfolded_result_goes_to_any_out(small_blocks):
    host = signal((2, 53))
    x, expected = rk.asarray(host), np.fft.irfft2(widened(host), (2, 105))
    own = x.view("f4")[:, :105]
    for out in (poisoned((2, 105), "f4"), poisoned((105, 2), "f4").T, poisoned((2, 105), "f8"), own):
        assert rk.fft.irfft2(x, (2, 105), out=out) is out
        assert error_of(out.astype("f4"), expected) < 3
    assert rk.fft.irfft2(rk.empty((0, 2, 53), "c8"), (2, 105)).shape == (0, 2, 105)
