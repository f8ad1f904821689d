"""Views, indexing, creation and printing."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support import assert_close, refused, sample

import rawkern as rk
from rawkern._core import dtypes

shapes = hnp.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)


def numbered(shape):
    host = np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)
    return host, rk.asarray(host)


@given(shapes, st.data())
def test_basic_indexing_is_numpys(shape, data):
    host, x = numbered(shape)
    for _ in range(2):
        index = data.draw(hnp.basic_indices(host.shape, allow_newaxis=True))
        host, x = np.asarray(host[index]), x[index]
        assert_close(x, host)


@given(shapes, st.data())
def test_reshape_is_a_view_exactly_when_numpys_is(shape, data):
    host, x = numbered(shape)
    order = data.draw(st.permutations(range(len(shape))))
    index = (*(slice(None, None, data.draw(st.sampled_from([1, 1, -1, 2]))) for _ in shape), ...)
    host, x = host.transpose(order)[index], x.transpose(order)[index]
    cut = data.draw(st.integers(0, host.ndim))
    target = (int(np.prod(host.shape[:cut])), 1, *host.shape[cut:])
    try:
        expected = host.reshape(target, copy=False)
    except ValueError:
        with pytest.raises(ValueError, match="without a copy"):
            x.reshape(target, copy=False)
    else:
        assert_close(x.reshape(target, copy=False), expected)


@pytest.mark.parametrize(
    "view",
    [
        lambda xp, x: xp.moveaxis(x, (0, 1), (-1, 0)),
        lambda xp, x: xp.swapaxes(x, 0, -1),
        lambda xp, x: xp.expand_dims(x, (0, -2)),
        lambda xp, x: xp.squeeze(x),
        lambda xp, x: xp.flip(x, (0, 3)),
        lambda xp, x: xp.broadcast_to(x, (2, 2, 5, 3, 4)),
        lambda xp, x: x.mT.T,
        lambda xp, x: x.reshape(-1, 4).view(np.uint8),
        lambda xp, x: x.ravel().view(np.int64),
    ],
)
def test_views_launch_nothing(view):
    host, x = numbered((2, 1, 3, 4))
    with rk.profile() as profile:
        assert_close(view(rk, x), view(np, host))
    assert not profile.launches


def test_reshape_copies_where_it_must(backend):
    host, x = numbered((4, 6))
    assert_close(x.T.reshape(-1), host.T.reshape(-1))


def test_assignment(backend):
    host, x = numbered((4, 6))
    for target, source in ((host, host.copy()), (x, x.copy())):
        target[1] = -7
        target[:, ::2] = source[:, :1]
        target[2, 3] = 2.9
        target[3, :3] = [1, 2, 3]
        target[0] = source[None, 1]
    assert_close(x, host)


def test_a_large_strided_view_comes_to_the_host(backend):
    host, x = numbered((300, 300))
    assert_close(x[:, 7], host[:, 7])


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_round_trips_and_fills(dtype):
    host = sample((3, 4), dtype)
    for layout in (host, host.T, host[::-1, ::2]):
        assert_close(rk.asarray(layout), layout, dtype=dtype, ulps=0)
    assert_close(rk.ones((3, 4), dtype), np.ones((3, 4)), dtype=dtype, ulps=0)
    assert_close(rk.zeros_like(rk.asarray(host)), np.zeros((3, 4)), dtype=dtype, ulps=0)


def test_asarray_follows_numpy():
    assert [rk.asarray(it).dtype for it in (1, 1.5, True, [[1, 2.0]])] == ["i8", "f8", "?", "f8"]
    assert_close(rk.asarray(np.array([1, 256], ">i4")), [1, 256], dtype=np.int32)
    assert_close(rk.from_dlpack(np.arange(3)), [0, 1, 2])
    x = rk.asarray([1.0])
    assert rk.asarray(x) is x and rk.ascontiguousarray(x) is x


@pytest.mark.twins
@pytest.mark.parametrize(
    "make",
    [
        lambda xp: xp.arange(7),
        lambda xp: xp.arange(stop=3),
        lambda xp: xp.eye(N=2, M=3),
        lambda xp: xp.arange(2**60, 2**60 - 9, -2),
        lambda xp: xp.arange(5, 2),
        lambda xp: xp.arange(0.5, 3.1, 0.25),
        lambda xp: xp.linspace(-1, 0.3, 1030),
        lambda xp: xp.linspace(2, 3, 1),
        lambda xp: xp.linspace(-3, 4, 4, endpoint=False, dtype=int),
        lambda xp: xp.eye(40, 50, k=-3),
        lambda xp: xp.full((2, 3), 2.5),
    ],
)
def test_creation(backend, make):
    assert_close(make(rk), make(np), dtype=make(np).dtype, scale=1)


@pytest.mark.parametrize(
    "host",
    [
        np.arange(6).reshape(2, 3),
        np.float32(2.5),
        np.empty((0, 3)),
        pytest.param(
            np.arange(3000.0).reshape(3, 1000)[:, ::-1],
            marks=pytest.mark.skipif(
                np.lib.NumpyVersion(np.__version__) < "2.2.0", reason="it omits the shape"
            ),
        ),
    ],
)
def test_printing_is_numpys(host):
    x = rk.asarray(host)
    assert str(x) == str(np.asarray(host))
    ours, theirs = ("".join(text.lower().split()) for text in (repr(x), repr(np.asarray(host))))
    assert ours == theirs


def test_one_element_converts():
    x = rk.asarray([[2.5]], rk.bfloat16)
    assert (float(x), int(x), bool(x), f"{x:.2f}", repr(x)) == (
        2.5,
        2,
        True,
        "2.50",
        "Array([[2.5]], dtype=bfloat16)",
    )
    assert 2.5 in x and 2 not in x
    assert [10, 20][rk.asarray(1)] == 20
    assert [row.tolist() for row in rk.asarray([[1], [2]])] == [[1], [2]]
    assert copy.deepcopy(rk.asarray([3])).tolist() == [3]


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda x: x[3], IndexError, "index 3 is out of bounds for axis 0 with size 3"),
        (lambda x: x[0, 0, 0], IndexError, "too many indices"),
        (lambda x: x[1.0], IndexError, "not float"),
        (lambda x: x.reshape(5, -1), ValueError, r"\(3, 4\) into shape \(5, -1\)"),
        (lambda x: x.transpose(0, 0), ValueError, "repeated axis"),
        (lambda x: x.swapaxes(0, 2), np.exceptions.AxisError, "axis 2"),
        (lambda x: x.__setitem__(0, x), ValueError, r"\(3, 4\) to shape \(4,\)"),
        (lambda x: x.__setitem__(0, np.ones(4)), TypeError, "rk.asarray"),
        (np.asarray, TypeError, "rk.asnumpy"),
        (bool, ValueError, "ambiguous"),
        (float, TypeError, "one element"),
        (lambda x: x.astype(np.longdouble), TypeError, "float128 is not supported"),
        (lambda x: rk.asarray(["a"]), TypeError, "not supported"),
        (lambda x: rk.zeros((2, -1)), ValueError, "negative"),
        (lambda x: rk.zeros((2**40, 2**40)), ValueError, "too big"),
        (lambda x: rk.full(2, 300, rk.uint8), OverflowError, "300"),
    ],
)
def test_bad_input_is_refused(action, error, message):
    x = rk.empty((3, 4))
    with refused(error, message):
        action(x)
