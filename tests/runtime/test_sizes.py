"""A plan that was made for one shape serves the others of its class, exactly as their own plans would."""

import ctypes
import operator
import random
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import A100, H100, assert_close, sample

import rawkern as rk
from rawkern import _dispatch
from rawkern._compare.harness.dry_run import staged
from rawkern._core import sizes, spec

STEPS = {
    **{it.__name__: it for it in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)},
    **{it.__name__: it for it in (operator.lt, operator.le, operator.eq, operator.ne, operator.truediv)},
    **{it.__name__: it for it in (min, max, sizes.least, sizes.most)},
    "abs": lambda a, b: abs(a),
    "neg": lambda a, b: -a,
    "or": lambda a, b: a or b,
    "int": lambda a, b: int(a),
    "set": lambda a, b: len({a, b}),
    "gcd": lambda a, b: sizes.gcd(4, a // 1) if type(sizes.value_of(a)) is int else a,
    "shift": lambda a, b: 1 << a.bit_length() % 8 if type(sizes.value_of(a)) is int else a,
}


def computed(steps, numbers):
    values = [*numbers, 0, 1, 2, -3, 2.5]
    for name, first, second in steps:
        a, b = values[~(first % len(values))], values[second % len(values)]
        if name not in ("floordiv", "mod", "truediv") or b:
            values.append(STEPS[name](a, b))
    return values


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 9), st.integers(0, 20)), max_size=10),
    st.tuples(st.integers(0, 5), st.integers(-4, 4)),
)
def test_a_record_is_right_wherever_its_guards_pass(steps, first):
    record = sizes.Record()
    inputs = [record.define(f"given[{at}]", (), first[at], it) for at, it in enumerate([(0, 99), (-99, 99)])]
    found = computed(steps, inputs)
    returned = ", ".join(sizes.text(sizes.plain(it)) for it in found)
    names = dict(sizes.GLOBALS)
    exec("\n    ".join(["def again(given):", *record.source(found), f"return [{returned}]"]), names)
    assert names["again"](first) == computed(steps, first)
    for other in ((a, b) for a in range(9) for b in range(-6, 7)):
        assert names["again"](other) in (None, computed(steps, other))


def array(rng, *shape, dtype=np.float32):
    """Dense, or else a view with gaps, another order or another alignment."""
    kind = rng.random()
    if kind < 0.6 or not shape:
        return rk.empty(shape, dtype)
    if kind < 0.7:
        return rk.empty(shape[::-1], dtype).T
    start, step = rng.choice([0, 0, 1, 4]), rng.choice([1, 1, 1, 2, -1])
    wider = rk.empty((*shape[:-1], start + abs(step) * shape[-1] + rng.choice([0, 3, 8])), dtype)
    return wider[..., start::][..., ::step][..., : shape[-1]]


def attention(new, n, m, k):
    q, keys, values = (new(2, 2, it + 1, 64, dtype=np.float16) for it in (n, m, m))
    return rk.nn.attention(q, keys, values, causal=True)


CALLS = {
    "add": lambda new, n, m, k: new(n, m) + new(m),
    "add into": lambda new, n, m, k: rk.add(new(n, m), 2, out=new(n, m)),
    "complex": lambda new, n, m, k: new(n, dtype=complex) * new(n),
    "store": lambda new, n, m, k: new(n, m).__setitem__(..., new(n, m, dtype=np.int8)),
    "zeros": lambda new, n, m, k: rk.zeros((n, m), order="F"),
    "arange": lambda new, n, m, k: rk.arange(n * m),
    "eye": lambda new, n, m, k: rk.eye(n, m),
    "random": lambda new, n, m, k: rk.random.default_rng(0).random((n, m)),
    "sum": lambda new, n, m, k: new(n, m).sum(),
    "sum into": lambda new, n, m, k: new(n, m).sum(0, out=new(m)),
    "var": lambda new, n, m, k: new(n + 1, m + 1).var(1),
    "argmax": lambda new, n, m, k: new(n + 1, m + 1).argmax(0),
    "cumsum": lambda new, n, m, k: new(n, m).cumsum(k % 2),
    "sort": lambda new, n, m, k: rk.argsort(new(n % 5, m * k)),
    "concatenate": lambda new, n, m, k: rk.concatenate([new(n, k), new(m, k)]),
    "stack": lambda new, n, m, k: rk.stack([new(n, m), new(n, m)], k % 3),
    "long join": lambda new, n, m, k: rk.hstack([new(n, m + at) for at in range(9)]),
    "pad": lambda new, n, m, k: rk.pad(new(n + 1, m + 1), k % 9, ("constant", "reflect")[k % 2]),
    "roll": lambda new, n, m, k: rk.roll(new(n, m), k, k % 2),
    "triangle": lambda new, n, m, k: rk.triu(new(n, m), k),
    "take": lambda new, n, m, k: rk.take(new(n + 1, m), new(k, dtype=int), 0, mode="clip"),
    "scatter": lambda new, n, m, k: new(m, n + 1).__setitem__(np.s_[:, new(k, dtype=int)], new(k)),
    "mask": lambda new, n, m, k: new(n, m)[new(n, m, dtype=bool)],
    "dot": lambda new, n, m, k: new(n * m) @ new(n * m),
    "vector product": lambda new, n, m, k: new(n, m, dtype=float) @ new(m, dtype=float),
    "product": lambda new, n, m, k: new(n, k) @ new(k, m),
    "half product": lambda new, n, m, k: new(n, k, dtype=np.float16) @ new(k, m, dtype=np.float16),
    "complex product": lambda new, n, m, k: new(n, k, dtype=complex) @ new(k, m, dtype=complex),
    "symmetric product": lambda new, n, m, k: (x := new(n, k, dtype=float)) @ x.T,
    "int8 product": lambda new, n, m, k: rk.matmul(new(n, k, dtype="i1"), new(k, m, dtype="i1"), dtype="i4"),
    "einsum": lambda new, n, m, k: rk.einsum("ij,j,ij->i", new(n, m), new(m), new(n, m)),
    "softmax": lambda new, n, m, k: rk.nn.softmax(new(n, m), -(k % 2)),
    "norm": lambda new, n, m, k: rk.nn.layer_norm(new(n, m + 1)),
    "conv": lambda new, n, m, k: rk.nn.conv2d(new(1 + k % 3, 8, n % 99 + 3, m % 99 + 3), new(16, 8, 3, 3)),
    "grouped conv": lambda new, n, m, k: rk.nn.conv2d(
        new(1 + k % 3, 16, n % 99 + 3, m % 99 + 3, dtype="f2"), new(16, 4, 3, 3, dtype="f2"), groups=4
    ),
    "attention": attention,
    "masked attention": lambda new, n, m, k: rk.nn.attention(
        *(new(2, it + 1, 2, 64, dtype="f2").swapaxes(1, 2) for it in (n, m, m)),
        mask=new(1 + n * (k % 2), m + 1, dtype=bool),
    ),
}


def launches(call, cases, card, backend, exactly):
    """Each case's result, allocations and launches, with every byte of their parameters."""
    kernels, seen = [], []

    def load(launch, backend):
        kernels.append(launch.kernel)
        return len(kernels) - 1, None

    def launch(handle, *arguments):
        params = [[field.nbytes for field in param.fields] for param in kernels[handle].params]
        lengths = [it for each in params for it in (each if backend == "numba" else [sum(each)])]
        pointers = (ctypes.c_void_p * len(lengths)).from_address(arguments[-2])
        seen.append((kernels[handle], arguments[:7], *map(ctypes.string_at, pointers, lengths)))

    with staged(card) as device, rk.options(backend=backend):
        device.load, device.launch_kernel, device.launch_with_pdl = load, launch, launch
        device.encode_tensor_map = lambda layout, address: str(hash((layout, address))).encode()
        for at, case in enumerate(cases):
            rng = random.Random(at)
            symbolic = (lambda record, spec, name: spec) if exactly else spec.symbolic_spec
            if exactly:
                _dispatch.clear()
            with mock.patch.object(_dispatch, "symbolic_spec", symbolic):
                result = call(lambda *shape, rng=rng, **more: array(rng, *shape, **more), *case)
            seen.append(None if result is None else result._spec)
        return seen, [nbytes for _, nbytes in device.allocations]


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    ("card", "backend", "count"),
    [(H100, "cuda", 12), pytest.param(A100, "numba", 100, marks=pytest.mark.sweep)],
    ids=["H100", "A100"],
)
def test_a_class_launches_what_an_exact_plan_would(name, card, backend, count):
    rng, cases = random.Random(name), []
    for _ in range(count // 4):
        base = [rng.choice([0, 1, 5, 64, 200, 1024, 3000]) for _ in range(3)]
        cases += [[it + rng.choice([0, 0, 1, 8, 16]) for it in base] for _ in range(4)]
    assert launches(CALLS[name], cases, card, backend, False) == launches(
        CALLS[name], cases, card, backend, True
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda x, n: x[0, :n] + x[1, :n],
        lambda x, n: x[0, :n].sum(),
        lambda x, n: x[0, :n] @ x[1, :n],
        lambda x, n: x[:n, :n] @ x[0, :n],
        lambda x, n: x.__setitem__((0, slice(n)), x[1, :n]),
        lambda x, n: x[:n, rk.empty(n, int)],
        lambda x, n: x[0, :n].__setitem__(rk.empty(n, int), 1),
        lambda x, n: rk.concatenate([x[0, :n], x[1, :n]]),
        lambda x, n: rk.concatenate([x[0, :n]] * (n // 9)),
        lambda x, n: rk.pad(x[0, :n], (n, 3)),
        lambda x, n: rk.triu(x[:n, :n], n // 2),
        lambda x, n: rk.zeros(n),
        lambda x, n: rk.arange(n),
        lambda x, n: rk.zeros_like(x[0, :n]),
        lambda x, n: rk.linalg.norm(x[0, :n]),
        lambda x, n: rk.nanmean(x[0, :n]),
        lambda x, n: rk.count_nonzero(x[0, :n]),
        lambda x, n: rk.isclose(x[0, :n], 1),
        lambda x, n: rk.trace(x[:n, :n]),
    ],
)
def test_a_new_length_is_seldom_planned(call):
    with staged(H100), mock.patch.object(_dispatch, "bind_class", wraps=_dispatch.bind_class) as bind:
        x = rk.empty((1024, 1024))
        for n in range(200, 1000):
            call(x, n)
    assert 1 <= bind.call_count <= 10


def test_a_triangular_loop(backend):
    matrix, vector = np.tril(sample((24, 24), float)) + 9 * np.eye(24), sample(24, float)
    lower, b, x = rk.asarray(matrix), rk.asarray(vector), rk.zeros(24)
    for i in range(24):
        x[i] = (b[i] - (lower[i, :i] * x[:i]).sum()) / lower[i, i]
    assert_close(x, np.linalg.solve(matrix, vector), ulps=16, scale=1)


def test_a_profile_shows_each_calls_own_grid():
    x = rk.ones(3000, np.float32)
    with rk.profile() as profile:
        for n in (1000, 2000, 3000):
            x[:n] + 1
    assert [launch.grid[0] for launch in profile.launches] == [1, 2, 3]


def test_specs_stay_unique_and_few():
    kept = spec.array_spec((7, 11, 13), np.dtype("i1"))
    for n in range(4 * spec._interned.sweep_at):
        spec.array_spec((n,), kept.dtype)
    assert spec.array_spec((7, 11, 13), kept.dtype) is kept
    assert len(spec._interned) < n / 2
