"""Where Python's numbers, scalars and names behave otherwise than a kernel's, a fused loop follows Python."""

import contextlib
import math

import numpy as np
import pytest
from fusion.whole_programs import as_numpy_does, assert_same, from_text, on_device

import rawkern as rk

X = np.array([1.0, -2, 3, 0.5, 4, -1])
K = np.array([100000, 2, 300000, 4, 7, 1], np.int32)

# Each is the body of `for i in range(12)`, after `j = i % 6`. It may use x, single (float32) and k (int32).
BODIES = {
    "an array that is run over and rebound": "r = x * 1\nfor v in r: r = r - v * 0.1\nx[:] = r",
    "the same in a branch": "r = x * 1\nfor v in r:\n    if v > 0: r = r - v * 0.1\nx[:] = r",
    "an int or a float": "w = 1 if k[j] > 5 else 0.5\nout[j] = (k[j] + np.int64(2**55)) * w % 8",
    "an int or an int32": "w = 100000 if k[j] > 10 else k[j]\nout[j] = w * w",
    "an extreme of the two": "out[j] = max(k[j], 50000) * 50000",
    "a float or a float32": "out[j] = 1e8 + min(0.1, abs(single[j])) - 1e8",
    "the same, stored": "out[j] = min(0.1, abs(single[j]))",
    "a bool of either kind": "a = x[j] > 0 if j > 2 else True\nout[j] = a + a",
    "a chained comparison": "out[j] = (0 < x[j] < 2) + (0 < x[j] < 4) + 2 * ~(0 < x[j] < 2)",
    "an array with no axes": "a = np.zeros(())\nb = a\na += x[j]\nout[j] = b",
    "a view with no axes": "v = x[j : j + 1].reshape(())\nv *= 2",
    "a negative power": "x[j] *= 2**-i",
    "a large power": "x[j] /= 2 ** (6 * i)",
    "a large shift": "k[j] += (5 >> 7 * i) & 1",
    "a large int": "total = total * 10**6 + int(x[j] > 0)\nx[j] += total % 7",
    "an int that no float holds": "out[j] = i + 2**53 > float(2**53)",
    "a length of one from data": "x[:2] += x[: 1 + k[j] % 2]",
    "an int that is left": "if x[j] > 100: total = total + 0.5\nx[j] += 1",
}


@pytest.mark.parametrize("name", BODIES)
def test_a_loop_means_what_it_does_in_python(name):
    body = BODIES[name].replace("\n", "\n        ")
    head = "def f(x, single, k):\n    out, total = np.zeros(6), 0\n    for i in range(12):\n        j = i % 6"
    as_numpy_does(
        from_text(f"{head}\n        {body}\n    return out, type(total).__name__"), X, X.astype("f4"), K
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_totals_and_extremes_that_start_as_python_numbers_are_rolled(dtype):
    def f(x):
        out, least = np.zeros_like(x), 1000
        for i in range(len(x)):
            total = 0
            for j in range(i):
                if x[j] > 0:
                    total += x[j]
            out[i] = total * 2 + max(0, x[i])
            least = min(least, x[i])
        return out, least

    as_numpy_does(f, x := X.astype(dtype))
    assert all("one kernel" in it for it in rk.fuse(on_device(f)).explain(rk.asarray(x)).loops)


@pytest.mark.parametrize("limit", [-1, 2])
def test_a_while_loop_leaves_the_type_that_python_does(limit):
    def f(x):
        t = 0
        while t < x[0] * limit:
            t += 0.25
            x[1] += 1
        return type(t).__name__, t

    as_numpy_does(f, X)


def test_variables_outlast_a_suppressed_error():
    def f(x):
        total = 0.0
        with contextlib.suppress(IndexError):
            for i in range(10):
                total += x[i]
                x[i] = 0
        return total

    as_numpy_does(f, X)


def test_a_scalar_in_a_container_is_not_changed_in_place():
    def f(x):
        held = (x.sum(), x.max())
        for _ in range(20):
            first = held[0]
            first += 1
            x = np.sort(x) + first
        return x, held

    as_numpy_does(f, X)


def test_a_name_that_keeps_its_array_is_no_copy():
    def f(x):
        y = x
        for _ in range(10):
            y = np.asarray(y)
            total = y.sum()
        y[0] = 9
        return total

    as_numpy_does(f, X)


def test_math_overflows_as_in_python():
    def f(x):
        for i in range(len(x)):
            x[i] = math.exp(x[i] * 1000)

    with pytest.raises(OverflowError):
        rk.fuse(f)(rk.asarray(X))


@pytest.mark.parametrize(("u", "k"), [(X, 10**30), (K.astype(np.uint64), 2**63 + 1)])
def test_a_large_int_beside_a_roll(u, k):
    f = from_text("def f(u, k): return np.roll(u, 1) * k, np.roll(u, 2) > k")
    assert_same(rk.fuse(on_device(f))(rk.asarray(u), k), f(u, k))
