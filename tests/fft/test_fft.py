"""Transforms on their own, against NumPy's in long double."""

import numpy as np
import pytest
from spectra import assert_transforms, error_of, signal, swept, widened
from support import A100, H100, T4, assert_close, kernels_run, make_plan, poisoned, posing_as, refused

import rawkern as rk
from rawkern._api.numpy import chirps
from rawkern._core.dtypes import COMPLEX64, COMPLEX128
from rawkern._core.spec import array_spec
from rawkern._plan.fft.bluestein import padded_length
from rawkern._plan.fft.plan import Transform, plan_fft
from rawkern._plan.fft.tiling import is_smooth, smooth_lengths

sweep = pytest.mark.sweep
SHORT_PRIMES = (53, 59, 61, 67, 71, 73, 79, 83, 89, 97, 127)  # of Bluestein's, where cuFFT is most exact


def assert_each_kind(rows, n, real):
    whole = "c8" if real == "f4" else "c16"
    assert assert_transforms("fft", signal((rows, n), whole)).dtype == whole
    assert assert_transforms("rfft", signal((rows, n), real)).dtype == whole
    assert assert_transforms("irfft", signal((rows, n // 2 + 1), whole), n).dtype == real


@pytest.mark.twins(n=360, real="f8")
@pytest.mark.parametrize(
    ("n", "real"),
    [(1, "f4"), (2, "f8"), (13, "f4"), (360, "f8"), *swept((74, "f4"), (4096, "f4"), (1001, "f8"))],
)
def test_a_length_that_fits_a_block(backend, n, real):
    assert_each_kind(5, n, real)


@sweep
@pytest.mark.parametrize("n", range(1, 301))
def test_every_short_length(n):
    """Each length takes its turn at the two precisions and the two back ends."""
    with rk.options(backend="numba" if n % 5 == 0 else "cuda"):
        assert_each_kind(37, n, "f8" if n % 3 == 0 else "f4")


@pytest.mark.parametrize(
    ("n", "real"),
    [
        (40000, "f4"),
        *swept((2**15, "f8"), (3**10, "f4"), (16384, "f4"), (8192, "f8"), (31 * 29 * 23 * 2, "f4")),
        *swept(*((n, ("f4", "f8")[n // 2 % 2]) for n in (65536, 65537, 65538, 65539, 131070, 131071))),
    ],
)
def test_a_long_length(backend, n, real):
    assert_each_kind(2, n, real)


def test_a_long_prime_takes_three_launches_and_one_scratch_array():
    x = signal(10007)
    assert_transforms("ifft", x)
    assert kernels_run(rk.fft.ifft, rk.asarray(x))[1] == ["fft_stockham"] * 3


@pytest.mark.parametrize("view", ["first axis", "reversed", "misaligned", *swept("gaps", "broadcast")])
def test_any_strides(backend, view):
    views = {
        "first axis": lambda x: x[:24].T,
        "reversed": lambda x: x[::-1, 24:0:-1],
        "gaps": lambda x: x[::3, :48:2],
        "broadcast": lambda x: np.broadcast_to(x[0, :24], (3, 24)),
        "misaligned": lambda x: x[:, 1:25],
    }
    assert_transforms("rfft", signal((30, 50), "f4"), view=views[view])
    assert_transforms("ifft", signal((30, 50)), view=views[view])


@pytest.mark.twins(n=6000)
@pytest.mark.parametrize("n", [6000, *swept(4096, 2**15, 5003)])
def test_a_long_strided_axis(backend, n):
    assert_transforms("fft", signal((n, 3)), axis=0)


@sweep
@pytest.mark.parametrize("n", [20, 37, 6000, 2**15])
@pytest.mark.parametrize("name", ["rfft", "irfft"])
def test_a_real_transform_along_a_middle_axis(backend, name, n):
    assert_transforms(name, signal((2, n, 3), "f8" if name == "rfft" else "c16"), 2 * n, 1)
    assert_transforms(name, signal((2, 2 * n + 1, 3), "f4" if name == "rfft" else "c8"), 2 * n, 1)


@pytest.mark.parametrize(
    ("name", "extent", "n"),
    [
        ("fft", 7, 24),
        ("ifft", 30, 24),
        ("rfft", 10, 24),
        ("ihfft", 7, 24),
        ("irfft", 5, 24),
        ("hfft", 30, 24),
        *swept(
            *(
                (name, extent, n)
                for name in ("fft", "rfft", "irfft")
                for extent, n in ((3, 41), (100, 40000), (99, 20011))
            )
        ),
    ],
)
def test_n_cuts_or_pads(name, extent, n):
    assert_transforms(name, signal((3, extent), "f4" if name in ("rfft", "ihfft") else "c8"), n, norm="ortho")


@pytest.mark.parametrize("norm", ["forward", *swept("backward", "ortho")])
def test_several_axes(norm):
    assert_transforms("rfftn", signal((4, 6, 10), "f4"), (8, 3), (2, 0), norm)
    assert_transforms("irfft2", signal((4, 6, 5)), norm=norm)


@sweep
def test_planes_whose_inner_rows_are_padded():
    host = signal((6, 1026), "f4")
    assert assert_transforms("rfft2", host).strides == (514 * 8, 8)
    found = rk.fuse(lambda x: np.fft.irfft2(np.fft.rfft2(x) * 2))(rk.asarray(host))
    assert error_of(found, 2 * widened(host)) < 5 and found.strides == host.strides


@pytest.mark.parametrize("dtype", ["f2", "i1", *swept(rk.bfloat16, "?", "u8", "i4")])
def test_half_types_give_single_precision_and_integers_double(dtype):
    host = signal((2, 24), dtype)
    found = rk.fft.rfft(rk.asarray(host))
    assert found.dtype == ("c8" if dtype in ("f2", rk.bfloat16) else "c16")
    assert error_of(found, np.fft.rfft(widened(host.astype(float)))) < 2


def test_irfft_ignores_the_imaginary_parts_at_zero_and_nyquist():
    for extent, n in ((181, 360), (38, 74)):
        host = signal((5, extent), "c16" if n == 360 else "c8")
        expected = rk.asnumpy(rk.fft.irfft(rk.asarray(host), n))
        host.imag[:, [0, -1]] = np.nan
        np.testing.assert_array_equal(rk.asnumpy(rk.fft.irfft(rk.asarray(host), n)), expected)


def test_a_nan_stays_in_its_line():
    host = signal((5, 360), "f8")
    host[2, 7] = np.nan
    found = np.isnan(rk.asnumpy(rk.fft.rfft(rk.asarray(host))))
    assert found.all(1).tolist() == found.any(1).tolist() == [False, False, True, False, False]


def test_out_may_be_strided_wider_or_the_input():
    host = signal((5, 13))
    x, expected = rk.asarray(host), np.fft.fft(widened(host))
    for out in (poisoned((5, 13), "c8"), poisoned((13, 5), "c8").T, poisoned((5, 13), "c16"), x):
        assert np.fft.fft(x, out=out) is out
        assert error_of(out.astype("c8"), expected) < 2


def test_empty_arrays():
    assert rk.fft.fft(rk.empty((0, 4))).shape == (0, 4)
    assert rk.fft.irfft(rk.empty((2, 0)), 3).tolist() == [[0.0] * 3] * 2


@pytest.mark.parametrize(
    ("error", "match", "call"),
    [
        (ValueError, r"data points \(0\)", lambda x: rk.fft.fft(x, 0)),
        (ValueError, r"data points \(0\)", lambda x: rk.fft.irfft(x[:, :1])),
        (ValueError, r"data points \(-2\)", lambda x: rk.fft.fft2(x, (-2, 4))),
        (TypeError, "integer", lambda x: rk.fft.fft(x, 4.0)),
        (IndexError, "axis 2", lambda x: rk.fft.fftn(x, axes=(2, 1))),
        (IndexError, "axis -1", lambda x: rk.fft.fft(x[0, 0])),
        (IndexError, "one axis", lambda x: rk.fft.rfftn(x, axes=())),
        (ValueError, "norm must be", lambda x: rk.fft.ifft(x, norm="both")),
        (ValueError, "same length", lambda x: rk.fft.fftn(x, (2,), (0, 1))),
        (TypeError, "real numbers", lambda x: rk.fft.rfft(x.view("c16"))),
        (ValueError, "out has shape", lambda x: rk.fft.rfft2(x, out=x)),
        (TypeError, "cannot cast", lambda x: rk.fft.fft2(x, out=x)),
        (TypeError, "on the device", lambda x: rk.fft.fft(np.ones(4))),
        (ValueError, "integer", lambda x: rk.fft.fftfreq(4.0)),
        (TypeError, "floating", lambda x: rk.fft.rfftfreq(4, dtype=int)),
    ],
)
def test_bad_arguments(error, match, call):
    x = rk.empty((3, 4))
    with refused(error, match):
        call(x)


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies(n):
    assert_close(rk.fft.fftfreq(n, 0.3), np.fft.fftfreq(n, 0.3), dtype=np.float64, ulps=0)
    assert_close(rk.fft.rfftfreq(n, dtype=rk.float32), np.fft.rfftfreq(n), dtype=np.float32)


@pytest.fixture
def tables():
    """The device's cache, emptied."""
    chirps.chirp_for(74, COMPLEX64, 0)
    cached = vars(rk._runtime.devices.get_device(0))["_chirps"]
    cached.clear()
    return cached


def test_a_table_made_inside_a_capture_serves_at_once_and_on_any_stream(tables):
    host = signal((5, 74))
    x, expected = rk.asarray(host), np.fft.fft(widened(host))
    graph = rk.capture(rk.fft.fft, x)
    with rk.Stream():
        found, kernels = kernels_run(rk.fft.fft, x)
    assert kernels == ["fft_stockham"] and error_of(found, expected) < 5
    tables.clear()
    x *= 2
    assert error_of(graph(), 2 * expected) < 5


def test_the_tables_are_bounded(tables, monkeypatch):
    monkeypatch.setattr(chirps, "MAX_BYTES", 2 * chirps.chirp_for(74, COMPLEX64, 0).nbytes)
    for n in (73, 74, 71, 163):
        chirps.chirp_for(n, COMPLEX64, 0)
    assert [key[0] for key in tables] == [74, 71]


@sweep
@pytest.mark.parametrize("n", [*SHORT_PRIMES, 1025])
@pytest.mark.parametrize("dtype", [COMPLEX64, COMPLEX128], ids=str)
def test_a_short_table_is_within_rounding_of_exact(backend, n, dtype):
    """A transform of the chirp would be off by about one epsilon."""
    table = chirps.chirp_for(n, dtype, 0)
    j = np.minimum(np.arange(table.shape[1]), table.shape[1] - np.arange(table.shape[1]))
    chirp = np.exp(4j * np.arctan(np.longdouble(1)) * (j * j % (2 * n)) / n)
    assert error_of(table[0], chirp) < 0.4
    assert error_of(table[1], np.fft.fft(chirp * (j < n), norm="forward")) < 0.65


@sweep
def test_a_transform_compiles_together_with_its_tables(tables, monkeypatch):
    batches, x = [], rk.asarray(signal((3, 151)))
    monkeypatch.setattr(chirps.parallel, "compile_together", lambda own, *_, **__: batches.append(set(own)))
    chirps._compile_with_tables.cache_clear()
    rk._dispatch.clear()
    rk.fft.fft(x)
    assert len(batches[0]) == 3 and batches[0] == set().union(*batches[1:])


@pytest.mark.parametrize("device", [H100, T4, pytest.param(A100, marks=sweep)], ids=lambda it: it.name)
def test_plans_fit_the_card_and_bound_their_scratch(device):
    lengths = [*smooth_lengths(600, 20000)[::23], 2**14, 2**13, 2**26, 31**3, 2053, 8191, 1000003]
    for n, dtype, axis in ((n, it, axis) for n in lengths for it, axis in ((COMPLEX64, 1), (COMPLEX128, 0))):
        padded = 0 if is_smooth(n) else padded_length(n)
        specs = [array_spec((n, 3) if axis == 0 else (3, n), dtype), array_spec((2, padded), dtype)]
        plan = make_plan(
            plan_fft, specs[: 1 + bool(padded)], Transform("c2c", n, axis, False, 1, dtype), device=device
        )
        assert all(it.shared_bytes <= device.shared_bytes and it.threads <= 1024 for it in plan.launches)
        assert sum(it.size for it in plan.arrays[plan.operand_count :]) <= 3 * (n + padded)


@sweep
@pytest.mark.parametrize("n", [4096, 2053, 6000])
def test_the_oldest_card(backend, n):
    with posing_as(75):
        assert_each_kind(2, n, "f8")


@pytest.mark.gpu
@pytest.mark.parametrize("n", [37, *SHORT_PRIMES, 64, 1000, 1009, 4096, 6561, 2**20, 2**24, 1000003])
@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_the_error_is_at_most_twice_cuffts(backend, n, dtype):
    cupy, host = pytest.importorskip("cupy"), signal((max(2**16 // n, 1), n), dtype)
    for name, given in (("fft", host), ("rfft", host.real.copy()))[: 1 if n > 2**22 else 2]:
        x, reference = rk.asarray(given), getattr(np.fft, name)(widened(given))
        theirs = error_of(getattr(cupy.fft, name)(rk.ascupy(x)), reference)
        assert error_of(getattr(rk.fft, name)(x), reference) <= 2 * theirs


@pytest.mark.gpu
@pytest.mark.parametrize(("n", "axis"), [(1024, 1), (1009, 1), (2**16, 1), (256, 0)])
def test_a_batch_past_two_to_the_31(backend, n, axis):
    """The lines repeat a few, in a view that takes no memory."""
    host, repeats = signal((3, n), "f2"), 2**31 // (3 * n) + 2
    x = np.broadcast_to(rk.asarray(host), (repeats, 3, n))
    found = rk.fft.fft(x) if axis else rk.fft.fft(x.transpose(2, 0, 1).copy("C"), axis=0).transpose(1, 2, 0)
    assert found.size > 2**31
    for at in (0, repeats // 2, -1):
        assert error_of(found[at], np.fft.fft(widened(host))) < 5


@sweep
def test_one_class_of_plans_serves_other_batches_and_paddings():
    for rows, extent in ((2, 24), (700, 23), (3, 5), (90, 4), (1, 1), (40, 30)):
        assert_transforms("fft", signal((extent, rows)), 24, 0)
        assert_transforms("rfft", signal((rows, extent), "f4"), 24)


@sweep
def test_a_graph_replays_transforms_of_several_launches(backend):
    def work(x):
        return rk.fft.irfft2(rk.fft.rfft2(x), x.shape), rk.convolve(x[0], x[1, :40], method="fft")

    x = rk.zeros((3, 40000), "f4")
    with rk.Stream():
        graph = rk.capture(work, x)
    for seed in range(2):
        host = signal(x.shape, "f4", seed)
        x[...] = rk.asarray(host)
        same, smoothed = graph()
        assert error_of(same, widened(host)) < 5
        assert error_of(smoothed, np.convolve(widened(host[0]), widened(host[1, :40]))) < 3
