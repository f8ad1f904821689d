"""Random programs with views, stores, waits and checkpoints, against NumPy's float64 differences."""

import random

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies
from support import sample

import rawkern as rk

# Each name in braces becomes one of the variables, which all have four elements in a square.
STATEMENTS = """
    {new} = {a} * {b}; {new} = np.sin({a}) + s; {new} = {a} @ {b} / 2; {new} = np.zeros_like({a})
    {new} = {a}; {new} = {a}.T; {new} = {a}[::-1]; {new} = {a}.copy(); {new} = np.tanh({a}).T
    {new} = np.tile({a}, 2)[:, 1:3]; {new} = np.concatenate([{a}, {b}])[::-2]; {new} = np.cumsum({a}, 0)
    {new} = {a}.copy().reshape(4)[::-1].reshape(2, 2); {new} = {a}[at]; {new} = ({a} * 1j + {b}).imag
    {new} = {a} * np.broadcast_to({b}[0], (2, 2)); {new} = {a} * {b}.diagonal(); {new} = {a} * {b}[0, 1]
    {a} += {b}; {a} *= {b}; {a}[0] = {b}[:, 1]; {a}[:, 0] *= {b}[1]; {a}[...] = {b}; {a}[1, 1] = s
    {a}[...] = np.cos({b}); {a}[...] = 0.5; {a}[0, 1] += {b}.sum(); np.multiply({a}, {b}, out={c})
    np.sin({a}, out={b}, where=mask); {a}[mask] = {b}[mask] * s; {a}[at] = {b}; {a}[mask] = 0.25
    np.add.at({a}, at * 0, {b} * s); {a}.flat[1:3] = {b}[0] * 1; np.fill_diagonal({a}, {b}[0] * 1)
    np.matmul({a}, {b}, out={c}); bool({a}.sum() > 0); bool({a}.sum() > 0); outside[0] = 0.75
    {new} = {a} * outside; outside *= 0.5; outside[1] = {a}[0]; {new} = {a} * outside[0]
"""
NAMES = "x, y, u, v"


def block(rng, length, depth=0):
    """Lines of Python, in which some runs of statements are functions for a transform."""
    statements = [it.strip() for line in STATEMENTS.strip().splitlines() for it in line.split(";")]
    for _ in range(length):
        if depth < 2 and rng.random() < 0.15:
            yield f"def part({NAMES}, outside):"
            yield from (f"    {it}" for it in block(rng, rng.randint(1, 4), depth + 1))
            yield f"    return {NAMES}"
            yield f"{NAMES} = checkpoint(part)({NAMES}, outside)"
        else:
            names = {it: rng.choice(NAMES.split(", ")) for it in ("new", "a", "b", "c")}
            yield rng.choice(statements).format(**names)


def source_of(seed):
    lines = ["u, v = x * y, np.ones_like(x)", *block(random.Random(seed), 7)]
    lines.append("return (np.sin(x + 2 * y) * u + v * v.T[::-1] + outside * x).sum()")
    return "\n    ".join(["def loss(x, y, s, outside):", *lines])


def compiled(source, put, checkpoint):
    names = {
        "np": np,
        "checkpoint": checkpoint,
        "at": put([1, 0]),
        "mask": put([[True, False], [True, True]]),
    }
    exec(source, names)
    return names["loss"]


def check_program(seed, order):
    source = source_of(seed)
    plain, loss = compiled(source, np.array, lambda it: it), compiled(source, rk.asarray, rk.checkpoint)
    gradient = rk.value_and_grad(loss, (0, 1, 2))

    def slope(x, y, s, outside):
        value, found = gradient(x, y, s, outside)
        return sum((g * rk.asarray(d)).sum() for g, d in zip(found, directions, strict=True)), value

    directions = sample((2, 2), float, 7), sample((2, 2), float, 8), 0.7
    for call in range(2):  # the second may reuse a trace
        x, y, outside = (0.6 * sample((2, 2), float, 3 * call + at) for at in range(3))
        hosts = x, np.asfortranarray(y), 0.3 + call

        def moved(by, hosts=hosts, outside=outside):
            given = [(it + by * d) for it, d in zip(hosts, directions, strict=True)]
            return plain(*given, outside.copy())

        given = rk.asarray(x), rk.asarray(y.T.copy()).T, hosts[2], rk.asarray(outside)
        if order == 1:
            found, value = slope(*given)
            expected, tolerance = (moved(1e-6) - moved(-1e-6)) / 2e-6, 1e-6
        else:
            each, value = rk.grad(slope, (0, 1, 2), has_aux=True)(*given)
            found = sum((g * rk.asarray(d)).sum() for g, d in zip(each, directions, strict=True))
            expected, tolerance = (moved(1e-4) - 2 * moved(0) + moved(-1e-4)) / 1e-8, 1e-3
        np.testing.assert_allclose(float(value), moved(0), 1e-9, 1e-9, err_msg=source)
        np.testing.assert_allclose(float(found), expected, tolerance, tolerance, err_msg=source)


@pytest.mark.sweep
@hypothesis.settings(max_examples=12)
@hypothesis.given(strategies.integers(0, 2**32), strategies.sampled_from([1, 2]))
def test_a_random_program_has_its_gradient(seed, order):
    check_program(seed, order)
