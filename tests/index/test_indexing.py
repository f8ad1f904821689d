"""Gathers, scatters and searches, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, kernels_run, refused, sample

import rawkern as rk
from rawkern._core import dtypes

F32 = rk.float32
HOST = np.arange(120, dtype=F32).reshape(2, 3, 4, 5)
MASK = HOST % 3 == 0
PAIR = np.array([1, -2])
INDICES = [
    np.s_[[1, 0, 1]],
    np.s_[:, PAIR, :, PAIR],
    np.s_[:, PAIR[:, None], PAIR],
    np.s_[0, :, PAIR],
    np.s_[..., None, PAIR, 1],
    np.s_[:, PAIR, ..., PAIR, :],
    np.s_[MASK],
    np.s_[MASK[:, :, 0, 0]],
    np.s_[PAIR, None, 1, 2],
    np.s_[:, 1, PAIR],
    np.s_[::-1, MASK[0, :, :, 0], 1:],
    np.s_[MASK[:, 0, 0, 0], :, np.array(2)],
    np.s_[:, True, 1],
    np.s_[False],
    np.s_[[]],
]


def uploaded(index):
    entries = index if isinstance(index, tuple) else (index,)
    return tuple(rk.asarray(it) if isinstance(it, np.ndarray) else it for it in entries)


def check_index(index, upload):
    x, expected, ours = rk.asarray(HOST), HOST.copy(), uploaded(index) if upload else index
    assert_close(x[ours], HOST[index], dtype=F32, ulps=0)
    x[ours] = -x[ours]
    expected[index] *= -1
    assert_close(x, expected, ulps=0)
    rk.add.at(x, ours, 2)
    np.add.at(expected, index, 2)
    assert_close(x, expected, ulps=0)
    x[ours] = expected[index] = 7
    assert_close(x, expected, ulps=0)


@pytest.mark.parametrize("index", INDICES, ids=range(len(INDICES)))
@pytest.mark.parametrize("upload", [True, pytest.param(False, marks=pytest.mark.sweep)])
def test_indexing_by_arrays(index, upload):
    check_index(index, upload)


ENTRIES = [0, -1, None, ..., np.s_[:], np.s_[::-1], [1, 0], [[0], [-1]], PAIR, True, np.array(1)]


@pytest.mark.sweep
@settings(max_examples=40)
@given(st.lists(st.sampled_from(ENTRIES), max_size=5).map(tuple), st.booleans())
def test_random_indices(index, upload):
    try:
        HOST[index]
    except IndexError:
        with pytest.raises(IndexError):
            rk.asarray(HOST)[index]
    else:
        check_index(index, upload)


@pytest.mark.twins
@pytest.mark.parametrize("mode", ["clip", "wrap"])
def test_modes_keep_any_index_in_bounds(backend, mode):
    host, indices = sample((7, 8)), np.array([-(2**63), -8, -1, 3, 7, 2**63 - 1])
    rows = np.clip(indices, 0, 6) if mode == "clip" else indices % 7
    found, names = kernels_run(rk.take, rk.asarray(host), rk.asarray(indices), 0, mode=mode)
    assert_close(found, host[rows], ulps=0)
    assert names == ["indexed_copy"]


@pytest.mark.parametrize("mode", ["clip", "wrap"])
def test_a_huge_unsigned_index_is_not_negative(mode):
    x, index = rk.arange(10).reshape(2, 5).T, rk.asarray([2**64 - 1], rk.uint64)
    place = 9 if mode == "clip" else (2**64 - 1) % 10
    assert rk.take(x, index, mode=mode).tolist() == [rk.asnumpy(x).flat[place]]
    x.put(index, -1, mode=mode)
    assert rk.asnumpy(x).flat[place] == -1


@pytest.mark.parametrize(
    "action",
    [
        lambda x, bad: x[:, bad],
        lambda x, bad: x.__setitem__((0, bad), 1),
        lambda x, bad: rk.take(x, bad, 1),
        lambda x, bad: rk.take_along_axis(x, bad[None], 1),
        lambda x, bad: rk.put_along_axis(x, bad[None], 1, 1),
        lambda x, bad: rk.put(x[0], bad, 1),
        lambda x, bad: np.add.at(x[0], bad, 1),
    ],
)
@pytest.mark.parametrize("index", [4, -5])
@pytest.mark.parametrize("place", [np.array, rk.asarray])
def test_an_index_out_of_range_changes_nothing(action, index, place):
    x = rk.zeros((3, 4), F32)
    with pytest.raises(IndexError, match=f"index {index} is out of bounds for .*size 4"):
        action(x, place([0, index]))
    assert not rk.asnumpy(x).any()


@pytest.mark.twins
def test_a_gather_checks_as_it_goes_and_a_store_checks_first(backend):
    x, good = rk.arange(6.0), rk.asarray(np.arange(3000) % 12 - 6)
    bad = rk.where(rk.arange(3000) == 2999, 6, good)
    with pytest.raises(IndexError, match="index 6 is out of bounds for axis 0 with size 6"):
        x[bad]
    found, names = kernels_run(x.__getitem__, good)  # which must not see the report of the call before
    assert (found.tolist(), names) == ([*range(6)] * 500, ["indexed_copy"])
    with pytest.raises(IndexError, match="index 6"):
        rk.take(x, bad, out=found[::-1])
    assert found.tolist() == [*range(6)] * 500
    assert kernels_run(x.__setitem__, good[:2], 1.5)[1] == ["indexed_copy"] * 2
    assert kernels_run(rk.add.at, x, good[1:3], 0.25, mode="wrap")[1] == ["indexed_copy"]
    assert kernels_run(x.__setitem__, x > 4, -1)[1] == ["map_strided"]
    assert x.tolist() == [1.5, 1.75, 2.25, 3, 4, -1]


@pytest.mark.parametrize(
    "action",
    [
        lambda x, bad: x[:0, bad],
        lambda x, bad: x[None, bad[:0], bad[:, None]],
        lambda x, bad: x.__setitem__((bad[:0], bad[:, None]), 1),
        lambda x, bad: x[None, 1, bad.astype(rk.uint64)],
    ],
)
def test_an_error_names_the_axis_even_if_nothing_is_selected(action):
    with pytest.raises(IndexError, match="index 4 is out of bounds for axis 1 with size 4"):
        action(rk.zeros((3, 4), F32), rk.asarray([4]))


def test_complex_elements_move_whole():
    host, rows = (sample((5, 3)) + 1j * sample((5, 3), seed=1)).astype(np.complex64), np.array([4, -4])
    x, ours = rk.asarray(host), rk.asarray(rows)
    found, names = kernels_run(x.__getitem__, ours)
    assert (found.tolist(), names) == (host[rows].tolist(), ["indexed_copy"])
    for module, target, index in ((rk, x, ours), (np, host, rows)):
        module.add.at(target, index, target[0].copy())
        target[index - 1, 1] = 2 + 3j
        target[:, index // 2] = target.real[:, :1]
    assert x.tolist() == host.tolist()


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda x: x[[0.5]], IndexError, "integers, not of float64"),
        (lambda x: x[[0, 1], [0, 1, 2]], IndexError, r"shapes \(2,\) \(3,\)"),
        (lambda x: x[np.ones(4, bool)], IndexError, r"mask of shape \(4,\)"),
        (lambda x: x[[0], 0, 0], IndexError, "too many indices"),
        (lambda x: rk.take(x[:0], [0], 0, mode="clip"), IndexError, "size 0"),
        (lambda x: rk.take(x, [0], mode="drop"), ValueError, "not 'drop'"),
        (lambda x: rk.take_along_axis(x, [0], 0), ValueError, "as many dimensions"),
        (lambda x: x.__setitem__([0, 1], x), ValueError, r"\(3, 4\) to shape \(2, 4\)"),
        (lambda x: rk.broadcast_to(x[0], (3, 4)).__setitem__([0], 1), ValueError, "read-only"),
        (lambda x: rk.add.at(x.view(rk.int32), [0], 0.5), TypeError, "float64"),
        (lambda x: rk.searchsorted(x, x), ValueError, r"not of shape \(3, 4\)"),
        (lambda x: rk.bincount(x[0]), TypeError, "not float32"),
    ],
)
def test_bad_calls_are_refused(action, error, message):
    with refused(error, message):
        action(rk.empty((3, 4), F32))


def test_along_an_axis_and_flat():
    host, indices = sample((4, 6)), np.array([[5, 0, -2]])
    x, chosen = rk.asarray(host).T[::-1], rk.asarray(indices.T)
    expected = host.T[::-1].copy()
    assert_close(rk.take_along_axis(x, chosen, 0), np.take_along_axis(expected, indices.T, 0), ulps=0)
    for module, target, index in ((rk, x, chosen), (np, expected, indices.T)):
        module.put_along_axis(target, index, target[1:4].copy(), 0)
        module.put(target, index * 4, [8, 9])
    assert_close(x, expected, ulps=0)


def test_a_scatter_may_read_its_target():
    x = rk.arange(3000)[::-1]
    x[x] = x
    assert_close(x, np.arange(3000))


@pytest.mark.twins
@pytest.mark.parametrize(
    "dtype",
    [
        it if it.name in ("float32", "int8") else pytest.param(it, marks=pytest.mark.sweep)
        for it in dtypes.ALL
    ],
)
def test_add_at_sums_repeated_places(backend, dtype):
    indices, values = np.arange(600) % 7 // 2, sample(600, np.int8).astype(dtype)
    x = rk.ones(5, dtype)
    rk.add.at(x, rk.asarray(indices), rk.asarray(values), mode="clip")
    expected = np.ones(5, float if dtypes.is_float(dtype) else dtype)
    np.add.at(expected, indices, values.astype(expected.dtype))
    assert_close(x, expected, dtype=dtype, ulps=0.5)


def test_an_integer_index_takes_the_mode_and_needs_no_upload():
    x, rows = rk.zeros((3, 2), F32), rk.arange(2)
    rk.capture(lambda: (rk.add.at(x, (rows, 0), 1, mode="clip"), rk.add.at(x, 7, 2, mode="clip")))()
    assert x.tolist() == [[1, 0], [1, 0], [2, 2]]


def test_a_graph_writes_at_a_position_on_the_device():
    cache, step, position = rk.zeros((2, 5, 8), F32), rk.ones((2, 1, 8), F32), rk.zeros((1, 1, 1), rk.int32)

    def write(mode):
        rk.put_along_axis(cache, position, step, 1, mode=mode)
        rk.add(position, 2, out=position)

    with pytest.raises(RuntimeError, match="checking indices"):
        rk.capture(write, "raise")
    graph = rk.capture(write, "clip")
    graph(), graph()
    assert cache[1, :, 3].tolist() == [1, 0, 1, 0, 0]


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_puts_nan_last(side):
    table = F32([-np.inf, -1, -0.0, 0, 2, 2, 2, np.inf, np.nan, np.nan])
    values = np.array([[np.nan, 2, 0], [-np.inf, 2 + 1e-12, np.inf]])
    found = rk.searchsorted(rk.asarray(table[::-1])[::-1], rk.asarray(values).T, side)
    assert_close(found, np.searchsorted(table, values.T, side), dtype=np.int64)


def test_nonzero_and_bincount():
    host = sample((5, 700), np.int8) // 4 + 3
    x = rk.asarray(host)
    for ours, expected in zip(rk.nonzero(x.T), np.nonzero(host.T), strict=True):
        assert_close(ours, expected, dtype=np.int64)
    assert_close(rk.bincount(x[0], minlength=9), np.bincount(host[0], minlength=9), dtype=np.int64)
    assert_close(rk.bincount(x[0], x[1]), np.bincount(host[0], host[1]), dtype=float, ulps=0)
    with pytest.raises(ValueError, match="there is -1"):
        rk.bincount(x[0] - 1)


@pytest.mark.gpu
def test_a_table_past_32_bits(backend):
    x = rk.zeros(2**32 + 8, rk.uint8)
    x[[2**32 + 1, 5]] = [3, 4]
    assert x[rk.asarray([5, -7, 1])].tolist() == [4, 3, 0]
