"""The programs of `jit_examples`, in Triton. Import this only where Triton is installed."""

# Triton reads a parameter's annotation as its type.
# mypy: allow-untyped-defs
import triton
import triton.language as tl


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    tl.store(out + at, tl.load(x + at, mask=inside) + tl.load(y + at, mask=inside), mask=inside)


@triton.jit
def softmax(x, out, n, BLOCK: tl.constexpr):
    first, columns = tl.program_id(0) * n, tl.arange(0, BLOCK)
    row = tl.load(x + first + columns, mask=columns < n, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + first + columns, powers / tl.sum(powers, axis=0), mask=columns < n)


@triton.jit
def layer_norm(x, weight, bias, out, n, eps, BLOCK: tl.constexpr):
    x += tl.program_id(0) * n
    out += tl.program_id(0) * n
    sums = tl.zeros([BLOCK], dtype=tl.float32)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        sums += tl.load(x + at, mask=at < n, other=0.0).to(tl.float32)
    mean = tl.sum(sums, axis=0) / n
    squares = tl.zeros([BLOCK], dtype=tl.float32)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        centred = tl.where(at < n, tl.load(x + at, mask=at < n, other=0.0).to(tl.float32) - mean, 0.0)
        squares += centred * centred
    scale = 1 / tl.sqrt(tl.sum(squares, axis=0) / n + eps)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        normal = (tl.load(x + at, mask=at < n, other=0.0).to(tl.float32) - mean) * scale
        scaled = normal * tl.load(weight + at, mask=at < n) + tl.load(bias + at, mask=at < n)
        tl.store(out + at, scaled, mask=at < n)


@triton.jit
def matmul_relu(a, b, out, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    # Programs go down bands of eight tiles, so that those which run together share operands in L2.
    band, place = tl.program_id(0) // (8 * tl.cdiv(n, BN)), tl.program_id(0) % (8 * tl.cdiv(n, BN))
    height = min(tl.cdiv(m, BM) - 8 * band, 8)
    top, left = (8 * band + place % height) * BM, place // height * BN
    a = tl.make_tensor_descriptor(a, [m, k], [k, 1], [BM, BK])
    b = tl.make_tensor_descriptor(b, [k, n], [n, 1], [BK, BN])
    acc = tl.zeros((BM, BN), tl.float32)
    for at in range(0, k, BK):
        acc = tl.dot(a.load([top, at]), b.load([at, left]), acc)
    out = tl.make_tensor_descriptor(out, [m, n], [n, 1], [BM, BN])
    out.store([top, left], tl.maximum(acc, 0.0).to(out.dtype))


@triton.jit
def causal_attention(q, k, v, out, n, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    top = (tl.num_programs(0) - 1 - tl.program_id(0)) * BM  # the longest rows start first
    head = tl.program_id(1) * n * D
    queries = tl.make_tensor_descriptor(q + head, [n, D], [D, 1], [BM, D]).load([top, 0])
    keys = tl.make_tensor_descriptor(k + head, [n, D], [D, 1], [BN, D])
    values = tl.make_tensor_descriptor(v + head, [n, D], [D, 1], [BN, D])
    rows, scale = top + tl.arange(0, BM), scale * 1.44269504  # for powers of 2
    peak, total = tl.full([BM], -float("inf"), tl.float32), tl.zeros([BM], tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for start in range(0, top + BM, BN):
        scores = tl.dot(queries, keys.load([start, 0]).T)
        if start + BN > top:  # on the diagonal
            scores = tl.where(start + tl.arange(0, BN) <= rows[:, None], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights = tl.exp2(scores * scale - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        peak, total = new_peak, total * decay + tl.sum(weights, 1)
        acc = tl.dot(weights.to(queries.dtype), values.load([start, 0]), acc * decay[:, None])
    out = tl.make_tensor_descriptor(out + head, [n, D], [D, 1], [BM, D])
    out.store([top, 0], (acc * (1 / total)[:, None]).to(out.dtype))
