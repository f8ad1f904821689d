"""Joining arrays, against NumPy. Short lists are planned, and long ones go to the kernel as words."""

import numpy as np
import pytest
from support import assert_close, busy, kernels_run, on_the_simulator, poisoned, refused, sample

import rawkern as rk

F32 = rk.float32
COUNTS = pytest.mark.parametrize("count", [3, 9])
WHOLE = np.s_[...]


def check(join, hosts, views=(WHOLE,)):
    """Join views of these arrays, which take turns, and return the kernels' names."""
    views = [views[at % len(views)] for at in range(len(hosts))]
    found, names = kernels_run(join, [rk.asarray(x)[it] for x, it in zip(hosts, views, strict=True)])
    expected = join([x[it] for x, it in zip(hosts, views, strict=True)])
    assert (found.shape, found.dtype, found._spec.contiguous) == (expected.shape, expected.dtype, True)
    assert rk.asnumpy(found).tobytes() == expected.tobytes()
    return names


@pytest.mark.twins(count=250)
@pytest.mark.parametrize("count", [2, 8, 9, 33, 120, 250])
def test_ragged_and_empty_parts_take_a_launch_for_each_tableful(backend, count):
    hosts = [sample((3, (5 * at + 1) % 7, 4), seed=at) for at in range(count)]
    assert check(np.hstack, hosts) == ["join_rows"] * -(-count // 120)


@COUNTS
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", [np.uint8, np.complex128])
def test_stacking(count, axis, dtype):
    hosts = [
        sample((33, 35), np.uint8, at) * dtype(3 if dtype == np.uint8 else 1 + 2j) for at in range(count)
    ]
    assert check(lambda parts: np.stack(parts, axis), hosts) == ["join_rows"]


@COUNTS
@pytest.mark.twins(count=3, axis=1, views=(np.s_[::-1, 1:5], np.s_[:, ::-2], np.s_[:, :4]))
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "views", [(np.s_[::-1, 1:5], np.s_[:, ::-2], np.s_[:, :4]), (np.s_[:, 4:],), (np.s_[:, 1:2],)], ids=str
)
def test_views(backend, count, axis, views):
    check(lambda parts: np.concatenate(parts, axis), [sample((5, 8), seed=at) for at in range(count)], views)


@COUNTS
def test_promotion_scalars_and_nothing(count):
    check(np.concatenate, [sample(4, (np.int8, F32, np.complex64)[at % 3], at) for at in range(count)])
    check(np.stack, [sample((), seed=at) for at in range(count)])
    check(np.vstack, [sample(5, seed=at) for at in range(count)])
    assert not check(np.hstack, [sample((0, at)) for at in range(count)])


def test_a_tableful_of_empty_parts():
    assert check(np.concatenate, [sample(3 * (at > 125), seed=at) for at in range(130)]) == ["join_rows"]


@COUNTS
def test_out_may_convert_and_overlap(count):
    x = rk.arange(2 * count)
    out = poisoned(x.shape, F32)
    parts = rk.split(x, count)[::-1]
    expected = np.concatenate([*map(rk.asnumpy, parts)])
    assert rk.concatenate(parts, out=out) is out and rk.concatenate(parts, out=x) is x
    assert out.tolist() == x.tolist() == expected.tolist()


@COUNTS
@pytest.mark.parametrize(
    ("join", "error", "message"),
    [
        (lambda parts: rk.concatenate([*parts, parts[0][:, 1:]]), ValueError, "must match"),
        (lambda parts: rk.concatenate([*parts, parts[0][:, 0]], 1), ValueError, "must match"),
        (lambda parts: rk.stack([*parts, parts[0][0, 0]], 2), ValueError, "same shape"),
        (lambda parts: rk.stack(parts, dtype=int), TypeError, "float32"),
    ],
)
def test_bad_joins_are_refused(count, join, error, message):
    with refused(error, message):
        join([rk.empty((2, 3), F32)] * count)


def test_a_long_list_in_a_fused_function():
    host = sample((130, 3))
    assert_close(rk.fuse(lambda x: rk.stack(list(x), 1) * 2)(rk.asarray(host)), host.T * 2, ulps=0)


def test_a_long_list_follows_other_streams_and_lives_as_long_as_a_graph():
    with rk.Stream():
        busy()
        parts = [rk.full(2, at) for at in range(9)]
    assert rk.stack(parts)[:, 1].tolist() == [*range(9)]
    out, last = poisoned((9, 2), int), parts[-1]
    graph = rk.capture(lambda: rk.stack(parts, out=out))
    parts.clear()
    with rk.Stream():
        last += 1
    graph()
    assert out[:, 0].tolist() == [*range(8), 9]


@on_the_simulator
def test_a_long_list_stays_on_its_gpu():
    with rk.sim.configure(devices=2):
        parts = [rk.arange(2, device=rk.Device(1))] * 9
        whole = rk.concatenate(parts)
        assert (whole.device, whole.tolist()) == (rk.Device(1), [0, 1] * 9)
        with pytest.raises(ValueError, match="different GPUs"):
            rk.concatenate([*parts, rk.arange(2)])


@pytest.mark.gpu
def test_a_join_past_31_bits(backend):
    parts = [rk.full(2**28, at, rk.uint8) for at in range(9)]
    assert rk.concatenate(parts)[2**28 - 1 :: 2**28].tolist() == [*range(9)]
