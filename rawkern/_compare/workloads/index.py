"""The workloads that move, select and count elements."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import rawkern as rk
from rawkern._compare.harness.workload import Trial, Workload, array_workload, relative_error
from rawkern._core.dtypes import FLOAT32


def _gather(small: bool, peers: Mapping[str, Any]) -> Trial:
    """Random rows of a table as large as the result. The indices are not checked, as the peers' are not."""
    generator, count = rk.random.default_rng(0), 40 if small else 2**28 // 768
    table, rows = generator.standard_normal((count, 768), FLOAT32), generator.integers(0, count, count)

    def run() -> rk.Array:
        return rk.take(table, rows, 0, mode="wrap")

    def error() -> float:
        checked = np.s_[:: -1 if small else -4099]
        expected = [rk.asnumpy(table[row]) for row in rows[checked].tolist()]
        return relative_error(rk.asnumpy(run()[checked]), np.array(expected, float))

    calls = {
        name: functools.partial(operator.getitem, *map(peers[name].from_dlpack, (table, rows)))
        for name in ("CuPy", "PyTorch")
        if name in peers
    }
    return Trial(run, error, calls, 2 * table.nbytes + rows.nbytes)


def beside_peers(
    function: Callable[..., Any],
    draw: Callable[[rk.random.Generator, bool], Sequence[rk.Array]],
    moved: Callable[..., int] | None = None,
    libraries: Sequence[str] = ("CuPy", "PyTorch"),
) -> Callable[[bool, Mapping[str, Any]], Trial]:
    """Prepare `function(xp, *arrays)`, which the `libraries` spell alike, on `draw(generator, small)`.

    `moved(result, *arrays)` gives the bytes that it must move, by default all of those arrays'.
    """

    def prepare(small: bool, peers: Mapping[str, Any]) -> Trial:
        arrays = draw(rk.random.default_rng(0), small)
        run = functools.partial(function, rk, *arrays)

        def error() -> float:
            return relative_error(rk.asnumpy(run()), function(np, *map(rk.asnumpy, arrays)))

        calls = {
            name: functools.partial(function, peers[name], *map(peers[name].from_dlpack, arrays))
            for name in libraries
            if name in peers
        }
        every = (run(), *arrays)
        return Trial(run, error, calls, moved(*every) if moved else sum(x.nbytes for x in every))

    return prepare


def _bincount(bins: int, weighted: bool) -> Workload:
    def draw(generator: rk.random.Generator, small: bool) -> list[rk.Array]:
        count = 3000 if small else 2**25
        x = generator.integers(0, bins, count)
        return [x, generator.random(count)] if weighted else [x]

    prepare = beside_peers(lambda xp, *arrays: xp.bincount(*arrays), draw)
    return Workload(f"bincount-{bins}" + "-weighted-f64" * weighted, prepare, 1e-12)


def _masked(generator: rk.random.Generator, small: bool) -> list[rk.Array]:
    """Values, and a mask that selects a random half of them."""
    x = generator.standard_normal(3000 if small else 2**26, FLOAT32)
    return [x, x > 0]


def _small_parts(generator: rk.random.Generator, small: bool) -> list[rk.Array]:
    return [generator.standard_normal(1000, FLOAT32) for _ in range(12 if small else 500)]


def _matrix(generator: rk.random.Generator, small: bool) -> list[rk.Array]:
    return [generator.standard_normal((40, 40) if small else (8192, 8192), FLOAT32)]


def _pairs(generator: rk.random.Generator, small: bool) -> list[rk.Array]:
    """A matrix, and the rows and columns of random elements."""
    (x,) = _matrix(generator, small)
    return [x, *(generator.integers(0, len(x), x.size // 4) for _ in range(2))]


def workloads() -> Iterator[Workload]:
    yield Workload("gather-768", _gather, 0)
    pairs = beside_peers(lambda xp, x, i, j: x[i, j], _pairs, lambda y, x, i, j: 2 * (y.nbytes + i.nbytes))
    yield Workload("gather-pairs", pairs, 0)
    yield array_workload(
        "concatenate",
        FLOAT32,
        [(16384, 12288), (16384, 4096)],
        [(9, 96), (9, 32)],
        lambda *parts: rk.concatenate(parts, 1),
        lambda *parts: np.concatenate(parts, 1),
        dict.fromkeys(("CuPy", "PyTorch"), lambda xp, *parts: xp.concatenate(parts, 1)),
        slices=(0, 0, 0),
    )
    yield Workload("concatenate-500", beside_peers(lambda xp, *parts: xp.concatenate(parts), _small_parts), 0)
    yield Workload("roll-columns", beside_peers(lambda xp, x: xp.roll(x, 7, 1), _matrix), 0)
    yield Workload("triu", beside_peers(lambda xp, x: xp.triu(x), _matrix), 0)
    yield from (_bincount(16, False), _bincount(16, True), _bincount(4096, False))
    yield Workload("mask-select", beside_peers(lambda xp, x, mask: x[mask], _masked), 0)
    yield Workload(
        "mask-nonzero", beside_peers(lambda xp, mask: xp.where(mask)[0], lambda *how: _masked(*how)[1:]), 0
    )
