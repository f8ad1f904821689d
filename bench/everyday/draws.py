"""Drawing a call's dtype, sizes and layouts, and making its operands."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import rawkern as rk
from bench.everyday.calls import CALLS, Call

SIZES = (1e4, 3e7)  # of an operand, in elements
EDGES = (20, 3000)  # of a matrix product
SKINNY = (2, 40)
LAYOUTS = ("dense",) * 5 + ("transposed", "sliced", "stepped")


@dataclass(frozen=True)
class Draw:
    call: Call
    dtype: str
    layout: str
    seed: int

    def operands(self) -> dict[str, Any]:
        """What the call's expression names, but for `xp`."""
        maker, names = Operands(self), compile(self.call.numpy, "<call>", "eval").co_names
        return {name: getattr(maker, name) for name in names if name in (*vars(maker), *vars(Operands))}

    def describe(self, operands: dict[str, Any]) -> str:
        sizes = (f"{name}={'×'.join(map(str, getattr(it, 'shape', [it])))}" for name, it in operands.items())
        return f"{self.call.numpy}  [{self.dtype}, {self.layout}, {', '.join(sizes)}]"


def draws(seed: int, count: int) -> Iterator[Draw]:
    """Every call comes once before any comes again."""
    chance, calls = random.Random(seed), list[Call]()
    for _ in range(count):
        calls = calls or chance.sample(CALLS, len(CALLS))
        call = calls.pop()
        yield Draw(call, chance.choice(call.dtypes), chance.choice(LAYOUTS), chance.getrandbits(32))


def bind(expression: str, xp: Any, operands: dict[str, Any]) -> Callable[[], Any]:
    """A function that evaluates one of the table's expressions."""
    return eval(f"lambda: {expression}", {"xp": xp, **operands})


class Operands:
    """The arrays and numbers that a call can name. Sizes are log-uniform, so most are odd and middling."""

    def __init__(self, draw: Draw) -> None:
        self._draw, self._chance = draw, random.Random(draw.seed)
        self._generator = rk.random.default_rng(draw.seed)
        size, chance = self._between(*SIZES), self._chance
        short = self._between(*SKINNY) if chance.random() < 0.4 else self._between(size**0.35, size**0.5)
        self.m, self.n = chance.sample([short, size // short], 2)
        self.axis, self.axis3 = chance.randrange(2), chance.randrange(3)
        first, second = (self._between(2, size ** (1 / 3) * 2) for _ in range(2))
        self._cube = chance.sample([first, second, size // (first * second) + 1], 3)
        self._product = [self._between(*EDGES) for _ in range(3)]
        self._batched = [self._between(2, 100) for _ in range(3)]
        self._batch = size // max(self._batched) ** 2 + 2
        self._bins, self._density = self._between(2, 1e5), chance.choice([0.01, 0.5, 0.9])

    def _between(self, low: float, high: float) -> int:
        return round(math.exp(self._chance.uniform(math.log(low), math.log(high))))

    def _values(self, *shape: int) -> rk.Array:
        """Positive numbers near 1, or small integers, in the draw's layout."""
        dtype, layout = self._draw.dtype, self._draw.layout
        held = {
            "transposed": shape[::-1],
            "sliced": tuple(it + 2 for it in shape),
            "stepped": (*shape[:-1], 2 * shape[-1]),
        }.get(layout, shape)
        if "int" in dtype:
            x = self._generator.integers(1, 60, held).astype(dtype)
        else:
            x = self._generator.uniform(0.9, 1.1, held).astype(dtype)
        views = {"sliced": (slice(1, -1),) * len(shape), "stepped": (..., slice(None, None, 2))}
        return x.T if layout == "transposed" else x[views.get(layout, ...)]

    a = b = property(lambda self: self._values(self.m, self.n))
    x = y = property(lambda self: self._values(self.m * self.n))
    t = property(lambda self: self._values(*self._cube))
    row = property(lambda self: self._values(self.n))
    column = property(lambda self: self._values(self.m, 1))
    left = property(lambda self: self._values(*self._product[:2]))
    right = property(lambda self: self._values(*self._product[1:]))
    lefts = property(lambda self: self._values(self._batch, *self._batched[:2]))
    rights = property(lambda self: self._values(self._batch, *self._batched[1:]))
    edges = property(lambda self: rk.sort(self._values(self._bins)))
    mask = property(lambda self: self._generator.random((self.m, self.n)) < self._density)
    labels = property(lambda self: self._generator.integers(0, self._bins, self.m * self.n))
    picks = property(lambda self: self._generator.integers(0, self.m * self.n, self.m * self.n // 2))
    rows = property(lambda self: self._generator.integers(0, self.m, self.m))
    columns = property(lambda self: self._generator.integers(0, self.n, self.n))
