"""batch_norm, against float64 NumPy."""

import numpy as np
import pytest
from support import assert_close, refused, sample

import rawkern as rk


def reference(x, mean, variance, weight, bias, training, momentum=0.25, eps=1e-3):
    """The result and the new running statistics."""
    x, running = np.moveaxis(x, 1, -1), (mean, variance)
    if training:
        rows = x.reshape(-1, x.shape[-1])
        running = [
            a + momentum * (b - a) for a, b in zip(running, (rows.mean(0), rows.var(0, ddof=1)), strict=True)
        ]
        mean, variance = rows.mean(0), rows.var(0)
    return np.moveaxis((x - mean) / np.sqrt(variance + eps) * weight + bias, -1, 1), *running


@pytest.mark.parametrize(
    ("shape", "dtype", "training", "fused"),
    [
        ((3, 4, 5, 2), rk.bfloat16, True, False),
        ((3, 4, 5, 2), rk.bfloat16, False, False),
        ((7, 4), rk.float32, True, True),
        pytest.param((1, 4, 9), rk.float64, True, False, marks=pytest.mark.sweep),
    ],
)
def test_results_and_running_statistics(shape, dtype, training, fused):
    wide = np.result_type(dtype, np.float32)
    hosts = [sample(shape, dtype) + dtype(3), *(abs(sample(4, wide, seed)) for seed in range(4))]
    x, *vectors = map(rk.asarray, hosts)
    x = rk.moveaxis(rk.moveaxis(x, 1, -1).copy(), -1, 1)
    y = (rk.fuse(rk.nn.batch_norm) if fused else rk.nn.batch_norm)(x, *vectors, training, 0.25, 1e-3)
    expected = reference(*(it.astype(float) for it in hosts), training)
    assert_close(y, expected[0], dtype=dtype, ulps=1 if dtype == rk.bfloat16 else 8, scale=4)
    assert y.strides[1:] == x.strides[1:]
    for found, wanted in zip(vectors, expected[1:], strict=False):
        assert_close(found, wanted, ulps=4)


def test_training_needs_no_vectors_and_an_empty_batch_changes_nothing():
    x, mean = rk.asarray([[1.0], [5.0]], rk.float32), rk.ones(1, rk.float32)
    assert rk.nn.batch_norm(x, None, None, training=True, eps=0).tolist() == [[-1], [1]]
    assert rk.nn.batch_norm(x[:0], mean, mean.copy(), training=True).shape == (0, 1) and mean.tolist() == [1]


def test_bad_arguments():
    x, vector = rk.empty((2, 3)), rk.empty(3)
    for change, error, match in [
        ({"x": vector}, ValueError, r"\(N, C, ...\)"),
        ({"x": x[:1]}, ValueError, "more than one value"),
        ({"x": rk.empty((2, 3), int)}, TypeError, "real floats"),
        ({"running_var": None}, ValueError, "both"),
        ({"running_mean": None, "running_var": None, "training": False}, ValueError, "both"),
        ({"running_var": [1.0] * 3}, TypeError, "can be changed"),
        ({"running_var": rk.broadcast_to(vector[0], 3)}, ValueError, "read-only"),
        ({"bias": vector[:1]}, ValueError, "3 channels"),
        ({"bias": x}, ValueError, "3 channels"),
        ({"momentum": 2}, ValueError, "momentum"),
        ({"eps": -1}, ValueError, "eps"),
    ]:
        with refused(error, match):
            rk.nn.batch_norm(
                **{"x": x, "running_mean": x[0], "running_var": vector, "training": True} | change
            )
