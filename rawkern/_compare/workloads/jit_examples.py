"""The block programs that are timed against Triton. `triton_examples` has the same ones."""

from typing import Any

import rawkern as rk
import rawkern.language as rl


@rk.jit
def add(x: Any, y: Any, out: Any, n: Any, BLOCK: rl.constexpr) -> None:
    at = rl.program_id(0) * BLOCK + rl.arange(0, BLOCK)
    inside = at < n
    rl.store(out + at, rl.load(x + at, mask=inside) + rl.load(y + at, mask=inside), mask=inside)


@rk.jit
def softmax(x: Any, out: Any, n: Any, BLOCK: rl.constexpr) -> None:
    first, columns = rl.program_id(0) * n, rl.arange(0, BLOCK)
    row = rl.load(x + first + columns, mask=columns < n, other=-float("inf"))
    powers = rl.exp(row - rl.max(row, axis=0))
    rl.store(out + first + columns, powers / rl.sum(powers, axis=0), mask=columns < n)


@rk.jit
def layer_norm(x: Any, weight: Any, bias: Any, out: Any, n: Any, eps: Any, BLOCK: rl.constexpr) -> None:
    x += rl.program_id(0) * n
    out += rl.program_id(0) * n
    sums = rl.zeros([BLOCK], dtype=rl.float32)
    for start in range(0, n, BLOCK):
        at = start + rl.arange(0, BLOCK)
        sums += rl.load(x + at, mask=at < n, other=0.0).to(rl.float32)
    mean = rl.sum(sums, axis=0) / n
    squares = rl.zeros([BLOCK], dtype=rl.float32)
    for start in range(0, n, BLOCK):
        at = start + rl.arange(0, BLOCK)
        centred = rl.where(at < n, rl.load(x + at, mask=at < n, other=0.0).to(rl.float32) - mean, 0.0)
        squares += centred * centred
    scale = 1 / rl.sqrt(rl.sum(squares, axis=0) / n + eps)
    for start in range(0, n, BLOCK):
        at = start + rl.arange(0, BLOCK)
        normal = (rl.load(x + at, mask=at < n, other=0.0).to(rl.float32) - mean) * scale
        scaled = normal * rl.load(weight + at, mask=at < n) + rl.load(bias + at, mask=at < n)
        rl.store(out + at, scaled, mask=at < n)
