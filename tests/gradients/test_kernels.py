"""The backward kernels, against float64 NumPy."""

import functools

import backward
import numpy as np
import pytest
from backward import pulled_back
from differences import assert_gradient
from support import assert_close, kernels_run, posing_as, sample

import rawkern as rk
from rawkern import nn
from rawkern._compare.harness import dry_run
from rawkern._compare.references import conv as conv_reference
from rawkern._compare.references.attention import attention
from rawkern._compare.workloads.norm import cross_entropy

BF16, F16, F32, F64 = rk.bfloat16, rk.float16, rk.float32, rk.float64


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


def drawn(dtype, *shapes):
    """Arrays on the device, and the same in float64 on the host. Images have their channels last."""
    hosts = [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    arrays = [
        rk.asarray(it.transpose(0, 2, 3, 1).copy()).transpose(0, 3, 1, 2) if it.ndim == 4 else rk.asarray(it)
        for it in hosts
    ]
    return arrays, [it.astype(float) for it in hosts]


def assert_near(found, reference, dtype, ulps=1):
    """Within a rounding of the largest element and, where that is no coarser, a long sum's error."""
    ulps *= 1 if np.dtype(dtype).itemsize == 2 else 16
    assert_close(found, reference, dtype=dtype, ulps=ulps / 2, scale=np.nanmax(abs(reference)))


@pytest.mark.twins(shape=(3, 9, 1000))
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((3, 9, 1000), BF16),
        ((300, 21), F32),
        ((40, 1026), BF16),  # whose lanes are half full, so that it prefetches
        sweep((70, 768), F16),
        sweep((9, 4096), BF16),
        sweep((5, 16384), BF16),
        sweep((7, 2050), F64),
        sweep((300, 8191), F16),
        sweep((300, 8196), BF16),
        sweep((2, 16392), BF16),
    ],
)
@pytest.mark.parametrize("centred", [True, False])
def test_a_norm_with_a_residual_connection(shape, dtype, centred, backend):
    given, (g, x, w, _) = drawn(dtype, shape, shape, shape[-1:], shape[-1:])

    def layer(x, w, b):
        return x + (nn.layer_norm(x, w, b) if centred else nn.rms_norm(x, w, eps=1e-5))

    with posing_as(90):
        found, kernels = kernels_run(pulled_back, layer, *given)
    by_x, terms = backward.norm(g, x, w, centred=centred)
    sums = (it.reshape(-1, shape[-1]).sum(0) for it in (terms, g * centred))
    for own, reference in zip(found, (by_x + g, *sums), strict=True):
        assert_near(own, reference, dtype, 2)
    assert kernels.count("norm_backward") == (shape[-1] <= 16384)


def test_a_norm_of_a_strided_view_with_wider_parameters():
    (g, x), (host_g, host_x) = drawn(BF16, (5, 24), (24, 10))
    bias = rk.ones(24, F32)
    by_x, by_bias = pulled_back(lambda x, b: nn.layer_norm(x.T[::2], bias=b), g, x, bias)
    assert_near(by_x.T[::2], backward.norm(host_g, host_x.T[::2])[0], BF16)
    assert not by_x.T[1::2].any()
    assert_near(by_bias, host_g.sum(0), F32)


@pytest.mark.parametrize(("shape", "dtype"), [((5, 16, 4, 7), BF16), ((9, 3), F32)])
def test_batch_norm_has_constant_running_moments(shape, dtype):
    (g, x), (host_g, host_x) = drawn(dtype, shape, shape)
    (w, b), (host_w, _) = drawn(F32, shape[1:2], shape[1:2])
    running, axes = [rk.zeros(shape[1], F32) for _ in range(2)], (0, *range(2, len(shape)))
    found = pulled_back(lambda x, w, b: nn.batch_norm(x, *running, w, b, True, 1.0), g, x, w, b)
    by_x, terms = backward.norm(host_g, host_x, host_w.reshape(-1, *[1] * len(shape[2:])), axes)
    references = by_x, terms.sum(axes), host_g.sum(axes), host_x.mean(axes), host_x.var(axes, ddof=1)
    for own, reference in zip((*found, *running), references, strict=True):
        assert_near(own, reference, dtype if own.ndim > 1 else F32)


@pytest.mark.twins(classes=1001)
@pytest.mark.parametrize(
    ("classes", "dtype"), [(1001, BF16), (5, F64), sweep(50257, BF16), sweep(4096, F32), sweep(300_001, F32)]
)
def test_cross_entropy_with_every_kind_of_label(classes, dtype, backend):
    labels = np.array([0, classes - 1, -100, classes // 2, classes, 1, classes - 2, -1])
    host, g = sample((8, classes), dtype), sample(8, np.result_type(F32, dtype), 1)
    host[2], host[3, :1] = np.nan, -np.inf

    def loss(x):
        losses = nn.cross_entropy(x, rk.asarray(labels))
        return (losses * rk.asarray(g)).sum(), losses

    with posing_as(90):
        (found, losses), kernels = kernels_run(rk.grad(loss, has_aux=True), rk.asarray(host))
    expected = backward.cross_entropy(g, host.astype(float), labels)
    expected_losses = cross_entropy(host.astype(float), labels % classes)
    for it in (expected, expected_losses):
        it[2], it[[4, 7]] = 0, np.nan
    assert_close(found, expected, dtype=dtype, ulps=1 if dtype == BF16 else 32)
    assert_close(losses, expected_losses, ulps=8)
    assert ("cross_entropy_row" in kernels) != ("cross_entropy_gradient" in kernels)


def test_a_loss_that_its_own_weight_depends_on_is_computed_first():
    (x,), (host,), labels = *drawn(F32, (4, 9)), np.arange(4)
    found = rk.grad(lambda x: (nn.cross_entropy(x, rk.arange(4)) ** 2).sum())(x)
    assert_near(found, backward.cross_entropy(2 * cross_entropy(host, labels), host, labels), F32)


def head_loss(x, w, labels):
    return nn.cross_entropy((x @ w.T).reshape(-1, len(w)), labels).sum()


def test_odd_logits_lie_in_padded_rows(backend):
    (x, w), (host_x, host_w), labels = *drawn(BF16, (2, 40, 64), (301, 64)), np.arange(80) * 3
    with posing_as(90):
        (loss, found), kernels = kernels_run(rk.value_and_grad(head_loss, (0, 1)), x, w, rk.asarray(labels))
    logits = (host_x.reshape(80, 64) @ host_w.T).astype(BF16).astype(float)
    slopes = backward.cross_entropy(np.ones(80), logits, labels)
    assert float(loss) == pytest.approx(cross_entropy(logits, labels).sum(), 1e-3)
    assert_near(found[0], (slopes @ host_w).reshape(x.shape), BF16, 2)
    assert_near(found[1], slopes.T @ host_x.reshape(80, 64), BF16, 2)
    assert "pad_rows" not in kernels


def test_logits_that_are_read_later_are_not_overwritten():
    (x, w), (host_x, host_w) = drawn(F32, (8, 4), (16, 4))

    def loss(x):
        logits = x @ w.T
        return nn.cross_entropy(logits, rk.arange(8)).sum(), logits

    assert_near(rk.grad(loss, has_aux=True)(x)[1], host_x @ host_w.T, F32)


@pytest.mark.parametrize("classes", [50257, 50304])
def test_the_gradient_takes_the_logits_memory(classes):
    with dry_run.staged(dry_run.H100) as stage:
        given = rk.empty((4096, 64), BF16), rk.empty((classes, 64), BF16), rk.empty(4096, int)
        rk.value_and_grad(head_loss, (0, 1))(*given)
    assert sum(nbytes for _, nbytes in stage.allocations) < 1.1 * 4096 * classes * 2


@pytest.mark.twins(images=(2, 72, 9, 7))
@pytest.mark.parametrize(
    ("images", "filters", "settings"),
    [
        ((2, 72, 9, 7), (136, 72, 3, 3), {"padding": 1}),
        ((2, 72, 9, 7), (64, 72, 3, 3), {"padding": 1, "stride": 2}),
        ((3, 3, 20, 21), (24, 3, 7, 7), {"padding": 3, "stride": 2}),
        sweep((5, 64, 14, 14), (128, 64, 1, 1), {"stride": 2}),
        sweep((9, 64, 12, 12), (64, 64, 3, 3), {"padding": 1}),
        sweep((2, 19, 11, 9), (21, 19, 2, 4), {"padding": (4, 1), "dilation": (3, 2), "stride": (1, 3)}),
        sweep((2, 40, 11, 9), (200, 40, 5, 1), {"padding": (0, 2)}),
        sweep((4, 256, 7, 7), (256, 256, 3, 3), {"padding": 1}),
    ],
)
@pytest.mark.parametrize("order", ["K", sweep("C")])
def test_convolution_on_tensor_cores(images, filters, settings, order, backend):
    shape = conv_reference.conv2d(np.zeros(images), np.zeros(filters), **settings).shape
    given, (g, x, w) = drawn(BF16 if order == "K" else F16, shape, images, filters)
    with posing_as(90, 12):
        convolve = functools.partial(nn.conv2d, **settings)
        (by_x, by_w), kernels = kernels_run(pulled_back, convolve, *(it.copy(order) for it in given))
    assert_near(by_x, backward.images(g, x, w, **settings), given[0].dtype)
    assert_near(by_w, backward.filters(g, x, filters[2:], **settings), given[0].dtype)
    assert "conv_weights_wgmma" in kernels


@pytest.mark.twins(groups=1)
@pytest.mark.parametrize(("groups", "taps"), [(1, 3), sweep(1, 1), sweep(2, 3), sweep(16, 3), sweep(64, 3)])
@pytest.mark.parametrize("arch", [90, sweep(80), sweep(75)])
def test_each_phase_does_its_part_of_an_epilogue(groups, taps, arch, backend):
    given, (g, w, x) = drawn(BF16, (2, 64, 6, 5), (64, 64 // groups, taps, taps), (2, 64, 11, 9))

    @rk.fuse
    def both(g, w, x):
        y = nn.conv_transpose2d(g, w, stride=2, padding=taps // 2, groups=groups)
        return y, y + x

    with posing_as(arch):
        found = both(*given)
    expected = backward.images(g, x, w, 2, taps // 2, groups=groups)
    assert_near(found[0], expected, BF16)
    assert_near(found[1], expected + x, BF16, 2)


@pytest.mark.twins(size=3)
@pytest.mark.parametrize(
    ("shape", "dtype", "size", "stride", "padding"),
    [
        ((2, 16, 9, 8), BF16, 3, 2, 1),
        sweep((2, 3, 11, 13), F32, (2, 5), (3, 1), (1, 2)),
        sweep((1, 2, 19, 18), F64, 17, 2, 0),
    ],
)
@pytest.mark.parametrize("order", ["K", sweep("C")])
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pools_of_images_with_ties(shape, dtype, size, stride, padding, order, kind, backend):
    pool = functools.partial(getattr(nn, f"{kind}_pool2d"), size=size, stride=stride, padding=padding)
    (g, x), (host_g, host_x) = drawn(dtype, pool(rk.empty(shape, dtype)).shape, shape)
    x[:, :, :3, :3] = host_x[:, :, :3, :3] = -np.inf
    (found,) = pulled_back(lambda it: pool(nn.relu(it)), g, x.copy(order))
    reference = getattr(backward, f"{kind}_pool")
    assert_near(found, reference(host_g, np.maximum(host_x, 0), size, stride, padding) * (host_x > 0), dtype)
    y, pull_back = rk.vjp(pool, x.copy(order))
    assert_near(pull_back(g)[0], reference(host_g, host_x, size, stride, padding), dtype)
    rk.testing.assert_array_equal(y.astype(F64), pool(x).astype(F64))


def test_a_nan_wins_its_windows():
    x = rk.asarray([1, np.nan, 3, 2]).reshape(1, 1, 1, 4)
    y, pull_back = rk.vjp(lambda it: nn.max_pool2d(it, (1, 2), stride=1), x)
    np.testing.assert_array_equal(rk.asnumpy(y).ravel(), [np.nan, np.nan, 3])
    assert pull_back(rk.ones_like(y))[0].ravel().tolist() == [0, 2, 1, 0]


@pytest.mark.parametrize("dtype", [BF16, F32])
def test_attention_stores_into_the_gradient_of_a_joint_projection(dtype, backend):
    (g, qkv), (host_g, host) = drawn(dtype, (2, 70, 128), (2, 70, 256))

    def heads(x):
        return np.split(x.reshape(2, 70, -1, 64).swapaxes(1, 2), [2, 3], 1)

    def attend(x):
        return nn.attention(*heads(x), causal=True).swapaxes(1, 2).reshape(g.shape)

    with posing_as(90):
        (found,), kernels = kernels_run(pulled_back, attend, g, qkv)
    parts = attention(*heads(host), heads(host_g)[0], causal=True)[2:]
    assert_near(found, np.concatenate(parts, 1).swapaxes(1, 2).reshape(qkv.shape), dtype, 4)
    assert dtype == F32 or kernels[-3] == "attention_backward_wgmma"  # and then only dq is rounded into place


def test_parts_that_overlap_or_leave_a_gap_are_added():
    x = sample((1, 1, 6, 4), float)
    assert_gradient(lambda x: nn.attention(x[:, :, :2], x[:, :, 1:3], x[:, :, 4:]), x)
    assert_gradient(lambda x: nn.attention(x[:, :, 1::-1], x[:, :, 2:4], x[:, :, 4:]) * x.sum(), x)


@pytest.mark.sweep
def test_a_gradient_of_the_filters_gradient():
    given, _ = drawn(BF16, (2, 16, 5, 5), (2, 24, 5, 5), (16, 24, 3, 3))

    def size(g, x, w):
        return (rk.vjp(lambda w: nn.conv2d(x, w, padding=1), w)[1](g)[0].astype(F64) ** 2).sum()

    with posing_as(90):
        found, wide = (rk.grad(size, (0, 1))(*(it.astype(dtype) for it in given)) for dtype in (BF16, F64))
    for own, reference in zip(found, wide, strict=True):
        assert_near(own, rk.asnumpy(reference), BF16, 2)
