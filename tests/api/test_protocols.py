"""NumPy's two protocols and the operators: whose ufunc it is, and whose turn."""

import operator

import numba
import numpy as np
import pytest
from support import refused

import rawkern as rk
import rawkern.language as rl

OPERATORS = (operator.add, operator.pow, operator.matmul, operator.lt, divmod)


class Reflecting:
    def __radd__(self, other):
        return "theirs"

    __rpow__ = __rmatmul__ = __gt__ = __rdivmod__ = __radd__


class Wrapper(Reflecting):
    """It shows device memory, as a wrapper that passes on unknown attributes does."""

    __cuda_array_interface__ = None

    def __array_ufunc__(self, *args, **keywords):
        return "theirs"

    __array_function__ = __array_ufunc__


class HostWrapper(Wrapper, np.ndarray):
    pass


class Unit(Reflecting, float):
    __array_ufunc__ = None


class Urgent(Reflecting, list):
    __array_priority__ = 10


@pytest.mark.parametrize("other", [Wrapper(), HostWrapper(3)], ids=type)
def test_an_unknown_wrapper_gets_its_turn_in_numpys_functions(other):
    def calls(x):
        found = [np.add(x, other), np.gcd(x, other), np.add(x, x, out=other), np.add(x, x, where=other)]
        found += [np.add.reduce(x, out=other), np.concatenate([x, other]), np.kron(x, other)]
        assert found == ["theirs"] * 7
        return x

    calls(rk.empty(0))
    rk.fuse(calls)(rk.empty(0))


@pytest.mark.parametrize("other", [Wrapper(), HostWrapper(3), Unit(2), Urgent()], ids=type)
def test_operators_give_way(other):
    assert [apply(rk.empty(3), other) for apply in OPERATORS] == ["theirs"] * len(OPERATORS)


@pytest.mark.parametrize("apply", [operator.iadd, operator.ipow, operator.imatmul])
def test_a_type_that_refuses_ufuncs_cannot_change_an_array(apply):
    with refused(TypeError, "does not support ufuncs"):
        apply(rk.empty(3), Unit(2))


def test_a_ufunc_is_known_by_identity():
    @numba.vectorize(["f8(f8, f8)"])
    def power(a, b):
        return a - b

    @rk.jit
    def kernel(x):
        rl.store(x, power(rl.load(x), 2.0))

    x, message = rk.empty((2, 2)), "power of another library"
    with refused(TypeError, message):
        power(x, x)
    with refused(rk.TraceError, message):
        rk.fuse(lambda x: power(x, x))(x)
    with refused(rk.TraceError, message):
        rk.nn.linear(x, x, activation=lambda y: power(y, y))
    with refused(rk.TraceError, message):
        kernel[(1,)](x)
