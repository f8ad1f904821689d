"""The gradients of softmax, losses, dropout, rope and attention."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rawkern._api.gradients.cells import make_up_cell
from rawkern._api.gradients.rules import (
    RESULT,
    Step,
    all_operands,
    apply,
    expansion,
    later_operands,
    rule,
    wide,
)
from rawkern._api.nn.layers import logsumexp
from rawkern._api.nn.softmax import softmax
from rawkern._api.numpy.concatenation import concatenate
from rawkern._api.numpy.creation import arange, eye, zeros
from rawkern._api.numpy.rearranging import repeat
from rawkern._api.numpy.views import broadcast_to
from rawkern._core.dtypes import BOOL, FLOAT32, INT64
from rawkern._core.spec import reduced_shape
from rawkern._dispatch import device_of
from rawkern._ops.attention import ATTENTION, ATTENTION_BACKWARD_LAID_OUT
from rawkern._ops.elementwise import DROPOUT, ROPE
from rawkern._ops.norm import CROSS_ENTROPY, CROSS_ENTROPY_GRADIENT, LOGSUMEXP, SOFTMAX
from rawkern._ops.op import Op
from rawkern._plan.attention.rules import OPEN, Settings
from rawkern._plan.norm.softmax import holds_rows

where: Any = np.where
MAX_HEAD_SIZE = 256

# Attention whose log-sum-exp only the backward pass reads.
_FUSED_ATTENTION = Op("attention", ATTENTION.planner)


def _probabilities(x: Any, axes: Any) -> Any:
    """A softmax in the working precision, which fuses with what follows."""
    x = wide(x)
    powers = np.exp(x - x.max(axes, keepdims=True, initial=-math.inf))
    return powers / powers.sum(axes, keepdims=True)


@rule(SOFTMAX, reads=[RESULT])
def _softmax(step: Step, g: Any) -> list[Any]:
    (axis, is_log), y, g = step.settings, wide(step.result), wide(g)
    axes = (axis,) if y.ndim else ()
    return [
        g - np.exp(y) * g.sum(axes, keepdims=True) if is_log else y * (g - (g * y).sum(axes, keepdims=True))
    ]


@rule(LOGSUMEXP, reads=[0])
def _logsumexp(step: Step, g: Any) -> list[Any]:
    x, axes = step.operands[0], step.settings[0]
    return [g.reshape(reduced_shape(x.shape, axes)) * _probabilities(x, axes)]


@rule(CROSS_ENTROPY, reads=[0, 1])
def _cross_entropy(step: Step, g: Any) -> list[Any]:
    (x, labels), (ignored,) = step.operands, step.settings
    if x.size and holds_rows(device_of([x._spec]).info, x.shape[-1], x.dtype):
        return [apply(CROSS_ENTROPY_GRADIENT, (x, labels, g), ignored)[0]]
    return [_composed_cross_entropy(x, labels, g, ignored)[0]]


@expansion(CROSS_ENTROPY_GRADIENT)
def _composed_cross_entropy(x: Any, labels: Any, g: Any, ignored: int) -> tuple[Any, None]:
    """Only the fuser takes the op's second result."""
    labels = labels[..., None]
    slopes = _probabilities(x, -1) - (arange(x.shape[-1]) == labels.astype(INT64))
    is_ignored = labels == ignored
    weights = where(is_ignored | ((labels >= 0) & (labels < x.shape[-1])), g[..., None], math.nan)
    return where(is_ignored, 0, weights * slopes), None


@rule(DROPOUT, reads=later_operands)
def _dropout(step: Step, g: Any) -> list[Any]:
    return [apply(DROPOUT, (g, *step.operands[1:]))]


@rule(ROPE, reads=lambda wanted: range(not any(wanted[1:]), 3))
def _rope(step: Step, g: Any) -> list[Any]:
    (x, cos, sin), (is_interleaved,), half = step.operands, step.settings, g.shape[-1] // 2
    turned_back = apply(ROPE, (g, cos, -sin), is_interleaved)
    if not any(step.wanted[1:]):
        return [turned_back]
    parts = (np.s_[..., ::2], np.s_[..., 1::2]) if is_interleaved else (np.s_[..., :half], np.s_[..., half:])
    x0, x1, g0, g1 = (wide(it[part]) for it in (x, g) for part in parts)
    return [turned_back, g0 * x0 + g1 * x1, g1 * x0 - g0 * x1]


@expansion(ATTENTION)
def _attention(q: Any, k: Any, v: Any, *rest: Any) -> Any:
    """The backward kernels know only the gradient of the output, and give none for a mask.

    They also take each probability from the log-sum-exp, which a row of -1e9 leaves too few digits. So with a
    mask of floats, or where the caller has the log-sum-exp, the scores are an array.
    """
    *extras, seed, settings, returns_lse, order = rest
    given = dict(zip(settings.arrays, extras, strict=True))
    fused = apply(_FUSED_ATTENTION, (q, k, v, *extras, seed), settings, True, order)  # which checks the call
    if not returns_lse and ("mask" not in given or given["mask"].dtype == BOOL):
        return fused[0]
    scores, v = _scores(q, k, v, given, settings)
    is_seen = (scores != -math.inf).any(-1, keepdims=True)
    scores = where(is_seen, scores, 0)
    weights = where(is_seen, softmax(scores), 0)
    if settings.dropout:
        weights = where(_kept(scores, given, seed, settings), weights / (1 - settings.dropout), 0)
    out = (weights @ v).astype(fused[0].dtype)
    return (out, where(is_seen[..., 0], logsumexp(scores), -math.inf)) if returns_lse else out


def _scores(q: Any, k: Any, v: Any, given: dict[str, Any], settings: Settings) -> tuple[Any, Any]:
    """The scores, with -inf where a key is hidden, and the values for each head."""
    (heads, queries, size), keys, mask = q.shape[1:], arange(k.shape[2]), given.get("mask")
    lengths = (
        given["kv_lengths"].astype(INT64).clip(0, len(keys)).reshape(-1, 1, 1, 1)
        if "kv_lengths" in given
        else len(keys)
    )
    offset = (
        given["query_offset"].astype(INT64).clip(-(2**31), 2**31).reshape(-1, 1, 1, 1)
        if "query_offset" in given
        else settings.query_offset
    )
    ahead = keys - arange(queries)[:, None] - (lengths - queries if offset is None else offset)
    is_visible = (keys < lengths) & (ahead >= -settings.left) & (ahead <= settings.right)
    if mask is not None:
        is_visible = is_visible & (mask if mask.dtype == BOOL else mask != -math.inf)
    is_used = is_visible.any(-2)[..., None]  # a key that no query sees may hold anything
    k, v = (where(is_used, repeat(wide(it), heads // it.shape[1], 1), 0) for it in (k, v))
    scores = wide(q) @ k.mT * (1 / math.sqrt(max(size, 1)) if settings.scale is None else settings.scale)
    scores = settings.softcap * np.tanh(scores / settings.softcap) if settings.softcap else scores
    scores = scores if mask is None or mask.dtype == BOOL else scores + mask.astype(scores.dtype)
    return where(is_visible, scores, -math.inf), v


def _kept(scores: Any, given: dict[str, Any], seed: Any, settings: Settings) -> Any:
    """Which probabilities the kernel's dropout keeps. Equal scores and the identity as values show that."""
    (*batch, queries, keys), seeds = scores.shape, [given["seed"]] if "seed" in given else []
    plain = Settings(("seed",) * len(seeds), OPEN, OPEN, None, None, None, settings.dropout)
    q, k = (zeros((*batch, it, 1), FLOAT32) for it in (queries, keys))
    columns = (eye(keys, min(MAX_HEAD_SIZE, keys - at), -at, FLOAT32) for at in range(0, keys, MAX_HEAD_SIZE))
    parts = (
        apply(ATTENTION, (q, k, broadcast_to(it, (*batch, *it.shape)), *seeds, seed), plain, False, None)
        for it in columns
    )
    return concatenate(list(parts), -1) > 0


@rule(_FUSED_ATTENTION, reads=lambda wanted: [RESULT, *all_operands(wanted)])
def _fused_attention(step: Step, gs: Sequence[Any]) -> Sequence[Any]:
    """Where q, k and v are the parts of one array, the kernels store the parts of its gradient."""
    (q, k, v, *rest), places = step.operands, step.sources[:3]
    operands = (gs[0], q, k, v, *step.result, *rest)
    if not make_up_cell(places):
        return apply(ATTENTION_BACKWARD_LAID_OUT, operands, None, step.settings[0])
    cell, parts = places[0].cell, tuple((it.offset, it.spec.strides) for it in places)
    cell.add(apply(ATTENTION_BACKWARD_LAID_OUT, operands, (cell.spec, parts), step.settings[0]))
    return []
