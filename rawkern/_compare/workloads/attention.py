"""The attention workloads, most in bfloat16. There are 16,384 tokens of 2,048 features, or 8 longer heads."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import rawkern as rk
from rawkern._compare.harness.workload import (
    SHORT_NAMES,
    Call,
    Trial,
    Workload,
    relative_error,
    tolerance_for,
)
from rawkern._compare.references import attention as reference
from rawkern._core.dtypes import BFLOAT16, FLOAT32, DType
from rawkern._core.spec import Shape

_PEERS = {"cuDNN": "CUDNN_ATTENTION", "FlashAttention-2": "FLASH_ATTENTION"}
_MASKED_PEERS = {"cuDNN": "CUDNN_ATTENTION", "PyTorch": "EFFICIENT_ATTENTION"}  # FlashAttention takes no mask
_FLOAT32_PEERS = {"PyTorch": "EFFICIENT_ATTENTION"}  # the others take only half types
_CHECKED_ROWS = 256


def _peer_calls(
    peers: Mapping[str, Any],
    arrays: Sequence[rk.Array],
    backward: bool,
    names: Mapping[str, str] = _PEERS,
    **keywords: Any,
) -> dict[str, Call]:
    """PyTorch's back ends, each by itself."""
    torch = peers.get("PyTorch")
    if torch is None:
        return {}
    *leaves, dout = (torch.from_dlpack(x) for x in arrays)
    leaves = [leaf.requires_grad_(backward) for leaf in leaves]

    def call(name: str) -> Call:
        def forward() -> Any:
            with torch.nn.attention.sdpa_kernel(getattr(torch.nn.attention.SDPBackend, name)):
                return torch.nn.functional.scaled_dot_product_attention(*leaves, **keywords)

        out = forward()
        return (lambda: torch.autograd.grad(out, leaves, dout, retain_graph=True)) if backward else forward

    return {peer: call(name) for peer, name in names.items()}


def _arrays(queries: Shape, keys: Shape, dtype: DType = BFLOAT16) -> list[rk.Array]:
    generator = rk.random.default_rng(0)
    return [generator.standard_normal(shape, dtype) for shape in (queries, keys, keys, queries)]


def _last_head(x: rk.Array) -> np.ndarray:
    return rk.asnumpy(x[-1, -1]).astype(float)


def _square(
    size: int, length: int, causal: bool, backward: bool, dropout: float = 0.0, dtype: DType = BFLOAT16
) -> Workload:
    names = _PEERS if dtype == BFLOAT16 else _FLOAT32_PEERS

    def prepare(small: bool, peers: Mapping[str, Any]) -> Trial:
        shape = (
            (1, 2, 200, size)
            if small
            else (2**14 // length, 2048 // size, length, size)
            if length <= 2**14
            else (1, 8, length, size)
        )
        q, k, v, dout = arrays = _arrays(shape, shape, dtype)
        keywords: dict[str, Any] = {"causal": causal, "dropout": dropout, "seed": 1}
        out, lse = rk.nn.attention(q, k, v, return_lse=True, **keywords)

        def run(gradient: rk.Array = dout) -> Any:
            if backward:
                return rk.nn.attention_backward(gradient, q, k, v, out, lse, **keywords)
            return rk.nn.attention(q, k, v, **keywords)

        calls = _peer_calls(peers, arrays, backward, names, is_causal=causal, dropout_p=dropout)

        def error(forward: Call = run) -> float:
            """The error on spaced queries of the last head. The others get a dout of 0."""
            step = shape[2] // _CHECKED_ROWS | 1
            rows, gradient = np.arange(shape[2])[::-step], rk.zeros_like(dout)
            gradient[:, :, ::-step] = dout[:, :, ::-step]
            wide = _last_head(q)[rows], _last_head(k), _last_head(v), _last_head(dout)[rows]
            expected = reference.head(*wide, rows, 0, shape[0] * shape[1] - 1, **keywords)
            first, *others = map(_last_head, run(gradient) if backward else [rk.asarray(forward())])
            wanted = expected[2:] if backward else expected[:1]
            return float(np.max(list(map(relative_error, [first[rows], *others], wanted))))

        flops = (10 if backward else 4) * q.size * shape[2] // (1 + causal)
        errors = {
            name: functools.partial(error, call)
            for name, call in calls.items()
            if not backward and not dropout
        }
        return Trial(run, error, calls, (8 if backward else 4) * q.nbytes, flops, errors)

    words = [
        "attention",
        "backward" if backward else "dropout" if dropout else "forward",
        str(size),
        f"{length // 1024}k",
    ]
    words += ["causal"] * causal + [SHORT_NAMES[dtype]] * (dtype != BFLOAT16)
    return Workload("-".join(words), prepare, tolerance_for(dtype), next(iter(names)))


def _masked(size: int, biased: bool) -> Workload:
    """With a bias for each head and score, or with a half to all of each batch entry's keys in use."""

    def prepare(small: bool, peers: Mapping[str, Any]) -> Trial:
        batch, heads, length, _ = shape = (2, 2, 200, size) if small else (8, 2048 // size, 2048, size)
        q, k, v, dout = arrays = _arrays(shape, shape)
        if biased:
            mask = rk.random.default_rng(1).standard_normal((1, heads, length, length), BFLOAT16)
        else:
            mask = rk.arange(length) < rk.linspace(length, length / 2, batch).reshape(batch, 1, 1, 1)

        def run() -> rk.Array:
            return rk.nn.attention(q, k, v, mask=mask)

        def error() -> float:
            *last, of_last = (rk.asnumpy(x[-1:, -1:]) for x in (q, k, v, dout, mask))
            return relative_error(rk.asnumpy(run()[-1:, -1:]), reference.attention(*last, mask=of_last)[0])

        theirs = peers["PyTorch"].from_dlpack(mask) if "PyTorch" in peers else None
        calls = _peer_calls(peers, arrays, False, _MASKED_PEERS, attn_mask=theirs)
        return Trial(run, error, calls, 4 * q.nbytes + mask.nbytes, 4 * q.size * length)

    return Workload(
        f"attention-{'bias' if biased else 'padding'}-{size}-2k", prepare, tolerance_for(BFLOAT16), "cuDNN"
    )


def _decode(small: bool, peers: Mapping[str, Any]) -> Trial:
    batch, heads, keys = (1, 2, 600) if small else (16, 8, 8192)
    q, k, v, _ = arrays = _arrays((batch, 4 * heads, 1, 128), (batch, heads, keys, 128))
    lengths = rk.full(batch, keys, rk.int32)

    def run() -> rk.Array:
        return rk.nn.attention(q, k, v, kv_lengths=lengths)

    def error() -> float:
        expected = reference.attention(*(rk.asnumpy(x[-1:]) for x in arrays))[0]
        return relative_error(rk.asnumpy(run()[-1:]), expected)

    calls = _peer_calls(peers, arrays, False, enable_gqa=True)
    return Trial(run, error, calls, 2 * (q.nbytes + k.nbytes), 4 * q.size * keys)


def workloads() -> Iterator[Workload]:
    for backward, size, length, causal in itertools.product(
        (False, True), (64, 128), (1024, 4096, 16384), (False, True)
    ):
        yield _square(size, length, causal, backward)
    for backward, causal in itertools.product((False, True), repeat=2):
        yield _square(256, 4096, causal, backward)
    for backward, size in itertools.product((False, True), (64, 128)):
        yield _square(size, 1024, False, backward, dtype=FLOAT32)
    for size in (64, 128):
        yield _square(size, 8192, True, False, dropout=0.1)
    yield from itertools.starmap(_masked, itertools.product((64, 128), (False, True)))
    yield _square(128, 2**17, True, False)
    yield Workload("attention-decode", _decode, tolerance_for(BFLOAT16))
