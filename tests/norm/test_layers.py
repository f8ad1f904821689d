"""The norms, cross_entropy, logsumexp, dropout and rope, against float64."""

import numpy as np
import pytest
from support import assert_close, kernels_run, posing_as, refused, sample

import rawkern as rk
from rawkern._compare.references import philox
from rawkern._compare.workloads.norm import cross_entropy, layer_norm, rms_norm
from rawkern._core import dtypes

BF16, F16, F32 = rk.bfloat16, rk.float16, rk.float32
sweep = pytest.mark.sweep
SWEPT = [
    pytest.param(dtype, length, marks=sweep) for dtype in dtypes.FLOATS for length in (1, 1001, 8200, 40_000)
]


def wide(*hosts):
    """float64, or more where the input is that already: the reference's own rounding must not count."""
    return [host.astype(np.longdouble if host.dtype == float else float) for host in hosts]


@pytest.mark.parametrize(("dtype", "length"), [(BF16, 768), (F32, 7), (F32, 20_004), *SWEPT])
def test_norms(backend, dtype, length):
    hosts = sample((3, 2, length), dtype), sample(length, dtype, 1), sample(length, F32, 2)
    x, weight, bias = map(rk.asarray, hosts)
    assert_close(rk.nn.layer_norm(x, weight, bias), layer_norm(*wide(*hosts)), dtype=dtype, ulps=4, scale=1)
    assert_close(rk.nn.rms_norm(x, weight), rms_norm(*wide(*hosts[:2])), dtype=dtype, ulps=4)


@pytest.mark.twins
def test_norms_of_views(backend):
    host, weight = sample((40, 6, 5)), sample(81, seed=1)
    x = rk.asarray(host).T[:, ::-1]
    found = rk.nn.layer_norm(x, bias=rk.asarray(weight)[1::2], eps=0.5)
    assert_close(found, layer_norm(host.T[:, ::-1].astype(float), 1, weight[1::2], 0.5), ulps=4, scale=1)


def test_rows_too_long_for_registers_take_two_passes(backend):
    hosts = sample((2, 40_000)) + F32(1000), sample(40_000, seed=1), sample(40_000, seed=2)
    with posing_as(80):
        found, names = kernels_run(rk.nn.layer_norm, *map(rk.asarray, hosts))
        assert_close(rk.nn.rms_norm(*map(rk.asarray, hosts[:2])), rms_norm(*wide(*hosts[:2])), ulps=4)
    assert "norm_row" not in names
    assert_close(found, layer_norm(*wide(*hosts)), ulps=4, scale=1)


@pytest.mark.twins
def test_norms_neither_cancel_nor_overflow(backend):
    found = rk.asnumpy(rk.nn.layer_norm(rk.asarray([40000, 40001, 40002, 40003], F32)))
    np.testing.assert_allclose(found, [-1.34164, -0.44721, 0.44721, 1.34164], atol=1e-5)
    assert_close(rk.nn.rms_norm(rk.full(1024, 10000, F16)), np.ones(1024), ulps=0)


@pytest.mark.twins
@pytest.mark.parametrize(("dtype", "length"), [(BF16, 1001), (F32, 3), (F32, 9000), *SWEPT])
def test_cross_entropy(backend, dtype, length):
    logits, labels = sample((2, 5, length), dtype), np.random.default_rng(0).integers(length, size=(2, 5))
    labels[0, :2] = 0, length - 1
    found = rk.nn.cross_entropy(rk.asarray(logits), rk.asarray(labels))
    assert_close(
        found,
        cross_entropy(*wide(logits), labels),
        dtype=dtypes.compute_dtype(np.dtype(dtype)),
        ulps=4,
        scale=1,
    )


@pytest.mark.twins
def test_cross_entropy_of_views_and_bad_labels(backend):
    logits, labels = sample((9, 6)), np.array([8, -100, 9, -1, 2**40, 0])
    expected = cross_entropy(logits.T.astype(float), labels.clip(0, 8))
    expected[1:5] = 0, np.nan, np.nan, np.nan
    assert_close(rk.nn.cross_entropy(rk.asarray(logits).T, rk.asarray(labels)), expected, ulps=4)
    assert float(rk.nn.cross_entropy(rk.asarray(logits).T, rk.asarray(labels), ignore_index=8)[0]) == 0


@pytest.mark.twins
def test_cross_entropy_among_infinities(backend):
    logits = rk.full((1, 100_000), -np.inf, F32)
    logits[0, 777] = 10
    assert [float(rk.nn.cross_entropy(logits, rk.asarray([label]))) for label in (777, 3)] == [0, np.inf]


def test_logsumexp(backend):
    host = sample((5, 300)) * F32(100)
    host[1], host[2, 7], host[3, 9] = -np.inf, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        assert_close(rk.nn.logsumexp(rk.asarray(host)), np.logaddexp.reduce(host.astype(float), 1), ulps=2)
    assert_close(
        rk.nn.logsumexp(rk.asarray([[1, 2], [3, 4]]), None, True),
        [[np.log(np.exp([1, 2, 3, 4]).sum())]],
        ulps=2,
    )
    assert rk.nn.logsumexp(rk.empty((2, 0), F32)).tolist() == [-np.inf] * 2


def test_dropout_depends_on_the_position_and_seed_alone(backend):
    host = sample((70, 50))
    kept = philox.words(2**64 - 3, np.arange(host.size), rounds=7)[:, 0].reshape(host.shape) >= 2**30
    assert abs(kept.mean() - 0.75) < 0.03
    for x, seed in ((rk.asarray(host), -3), (rk.asarray(np.asfortranarray(host)), rk.asarray([-3]))):
        assert_close(rk.nn.dropout(x, 0.25, seed=seed), host * kept / 0.75)
    assert_close(rk.nn.dropout(rk.asarray(host), 0, seed=1), host, ulps=0)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rope(backend, interleaved):
    host, angles = sample((2, 9, 3, 16), BF16).swapaxes(1, 2), sample((9, 8), seed=1)
    first, second = (np.s_[..., ::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :8], np.s_[..., 8:])
    x = host.astype(float)
    turned = (x[first] + 1j * x[second]) * (np.cos(angles) + 1j * np.sin(angles))
    x[first], x[second] = turned.real, turned.imag
    device = rk.asarray(host.swapaxes(1, 2)).swapaxes(1, 2)
    found, names = kernels_run(
        rk.nn.rope, device, rk.asarray(np.cos(angles)), rk.asarray(np.sin(angles)), interleaved=interleaved
    )
    assert len(names) == 1
    assert_close(found, x, dtype=BF16, scale=1e-3)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda x: rk.nn.layer_norm(x, x[0, :3]), ValueError, r"weight must have shape \(4,\).*not \(3,\)"),
        (lambda x: rk.nn.rms_norm(x[0, 0]), ValueError, "at least one axis"),
        (lambda x: rk.nn.rms_norm(x.view(rk.int32)), TypeError, "not int32"),
        (lambda x: rk.nn.layer_norm(x, eps=-1), ValueError, "not -1"),
        (lambda x: rk.nn.cross_entropy(x, x[:, 0]), TypeError, "labels integers"),
        (lambda x: rk.nn.cross_entropy(x, x[0].view(rk.int32)), ValueError, r"\(3, 4\).*\(4,\)"),
        (lambda x: rk.nn.logsumexp(x, 2), np.exceptions.AxisError, "axis 2"),
        (lambda x: rk.nn.dropout(x, -0.1, seed=0), ValueError, r"\[0, 1\)"),
        (lambda x: rk.nn.dropout(x, 0.1, seed=None), ValueError, "needs a seed"),
        (lambda x: rk.nn.dropout(x, 0.1, seed=x), ValueError, "one integer"),
        (lambda x: rk.nn.rope(x[:, :3], x, x), ValueError, "must be even"),
        (lambda x: rk.nn.rope(x, x, x), ValueError, r"broadcast to \(3, 2\)"),
    ],
)
def test_bad_calls_are_refused(action, error, message):
    with refused(error, message):
        action(rk.empty((3, 4), F32))


@pytest.mark.parametrize(
    "layer",
    [
        lambda x, y, out: rk.nn.layer_norm(x, y[0], y[1], out=out),
        lambda x, y, out: rk.nn.rms_norm(x, y[0], out=out),
        lambda x, y, out: rk.nn.rope(x, y[:, :4], y[:, 4:], out=out),
        lambda x, y, out: rk.nn.linear(x, y, out=out),
        lambda x, y, out: rk.nn.linear(x, y, y[0], activation="relu", out=out),
    ],
    ids=["layer_norm", "rms_norm", "rope", "linear", "biased linear"],
)
def test_out_may_be_any_array(layer):
    def operands():
        return [rk.asarray(sample((8, 8), seed=seed)) for seed in range(3)]

    expected = layer(*operands()[:2], None).tolist()
    assert len(kernels_run(layer, *operands())[1]) == 1
    for pick in (lambda x, y, z: z, lambda x, y, z: x, lambda x, y, z: y, lambda x, y, z: x.T[::-1]):
        x, y, z = operands()
        out = pick(x, y, z)
        assert layer(x, y, out) is out and out.tolist() == expected
    assert rk.fuse(lambda x, y: layer(x, y, rk.empty_like(x)))(*operands()[:2]).tolist() == expected
    with refused(ValueError, "out has shape"):
        layer(x, y, z[0])
