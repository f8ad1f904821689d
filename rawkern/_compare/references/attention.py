"""Attention and its gradients in NumPy and float64, as a reference."""

import math
from typing import Any

import numpy as np

from rawkern._compare.references import philox


def head(
    q: np.ndarray,
    k: np.ndarray,
    v: np.ndarray,
    dout: np.ndarray | None,
    rows: np.ndarray,
    offset: int,
    matrix: int,
    **given: Any,
) -> tuple[np.ndarray, ...]:
    """out and lse for one head's queries `q`, whose numbers are `rows`; with `dout`, also dq, dk and dv.

    `k` and `v` are the keys in use, and a mask has these rows and columns.
    """
    scale, cap, p = (
        given.get("scale", 1 / math.sqrt(max(q.shape[1], 1))),
        given.get("softcap"),
        given.get("dropout", 0),
    )
    logits = q @ k.T * scale
    slopes = 1 - np.tanh(logits / cap) ** 2 if cap else 1
    logits = cap * np.tanh(logits / cap) if cap else logits
    mask = given.get("mask")
    if mask is not None:
        logits = np.where(mask, logits, -np.inf) if mask.dtype == bool else logits + mask.astype(float)
    ahead = np.arange(len(k)) - (rows[:, None] + offset)
    left, right = (math.inf if side is None else side for side in given.get("window", (None, None)))
    logits[(ahead < -left) | (ahead > (0 if given.get("causal") else right))] = -np.inf

    top = logits.max(1, keepdims=True, initial=np.finfo(float).min)
    weights = np.exp(logits - top)
    total = weights.sum(1, keepdims=True)
    probabilities = weights / np.maximum(total, 1)
    kept = philox.attention_keeps(given["seed"], p, matrix, rows, np.arange(len(k))) / (1 - p) if p else 1
    out = (probabilities * kept) @ v
    lse = np.where(total > 0, top + np.log(np.maximum(total, 1)), -np.inf)[:, 0]
    if dout is None:
        return out, lse
    gradients = probabilities * (dout @ v.T * kept - (dout * out).sum(1, keepdims=True)) * slopes * scale
    return out, lse, gradients @ k, gradients.T @ q, (probabilities * kept).T @ dout


def attention(
    q: np.ndarray, k: np.ndarray, v: np.ndarray, dout: np.ndarray, **given: Any
) -> list[np.ndarray]:
    """out, lse, dq, dk and dv, with `rk.nn.attention`'s keywords as host values."""
    q, k, v, dout = (x.astype(float) for x in (q, k, v, dout))
    (batches, heads, queries), keys = q.shape[:3], k.shape[2]
    out, lse, dq, dk, dv = results = [
        np.zeros(shape) for shape in (dout.shape, q.shape[:3], q.shape, k.shape, v.shape)
    ]
    lengths = np.broadcast_to(np.asarray(given.get("kv_lengths", keys)).clip(0, keys), batches)
    offsets = np.broadcast_to(given.get("query_offset", lengths - queries), batches)
    masks = np.broadcast_to(given.get("mask", True), (batches, heads, queries, keys))
    for b, h in np.ndindex(batches, heads):
        used = np.s_[b, h // (heads // k.shape[1]), : lengths[b]]
        own = given | {"mask": masks[b, h, :, : lengths[b]]}
        found = head(
            q[b, h], k[used], v[used], dout[b, h], np.arange(queries), offsets[b], b * heads + h, **own
        )
        out[b, h], lse[b, h], dq[b, h] = found[:3]
        dk[used] += found[3]
        dv[used] += found[4]
    return results
