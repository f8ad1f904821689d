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


@rk.jit
def matmul_relu(
    a: Any, b: Any, out: Any, m: Any, n: Any, k: Any, BM: rl.constexpr, BN: rl.constexpr, BK: rl.constexpr
) -> None:
    # Programs go down bands of eight tiles, so that those which run together share operands in L2.
    band, place = divmod(rl.program_id(0), 8 * rl.cdiv(n, BN))
    height = min(rl.cdiv(m, BM) - 8 * band, 8)
    top, left = (8 * band + place % height) * BM, place // height * BN
    a = rl.make_tensor_descriptor(a, [m, k], [k, 1], [BM, BK])
    b = rl.make_tensor_descriptor(b, [k, n], [n, 1], [BK, BN])
    acc = rl.zeros((BM, BN), rl.float32)
    for at in range(0, k, BK):
        acc = rl.dot(a.load([top, at]), b.load([at, left]), acc)
    out = rl.make_tensor_descriptor(out, [m, n], [n, 1], [BM, BN])
    out.store([top, left], rl.maximum(acc, 0.0))


@rk.jit
def causal_attention(
    q: Any, k: Any, v: Any, out: Any, n: Any, scale: Any, D: rl.constexpr, BM: rl.constexpr, BN: rl.constexpr
) -> None:
    top = (rl.num_programs(0) - 1 - rl.program_id(0)) * BM  # the longest rows start first
    head = rl.program_id(1) * n * D
    queries = rl.make_tensor_descriptor(q + head, [n, D], [D, 1], [BM, D]).load([top, 0])
    keys = rl.make_tensor_descriptor(k + head, [n, D], [D, 1], [BN, D])
    values = rl.make_tensor_descriptor(v + head, [n, D], [D, 1], [BN, D])
    rows, scale = top + rl.arange(0, BM), scale * 1.44269504  # for powers of 2
    peak, total = rl.full([BM], -float("inf"), rl.float32), rl.zeros([BM], rl.float32)
    acc = rl.zeros((BM, D), rl.float32)
    for start in range(0, top + BM, BN):
        scores = rl.dot(queries, keys.load([start, 0]).T)
        if start + BN > top:  # on the diagonal
            scores = rl.where(start + rl.arange(0, BN) <= rows[:, None], scores, -float("inf"))
        new_peak = rl.maximum(peak, rl.max(scores, 1) * scale)
        weights = rl.exp2(scores * scale - new_peak[:, None])
        decay = rl.exp2(peak - new_peak)
        peak, total = new_peak, total * decay + rl.sum(weights, 1)
        acc = rl.dot(weights.to(queries.dtype), values.load([start, 0]), acc * decay[:, None])
    out = rl.make_tensor_descriptor(out + head, [n, D], [D, 1], [BM, D])
    out.store([top, 0], acc * (1 / total)[:, None])
