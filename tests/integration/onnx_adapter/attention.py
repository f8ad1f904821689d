"""Attention and RotaryEmbedding."""

import math

import rawkern as rk


def _split_heads(x, heads):
    """As (batch, heads, sequence, size)."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def _joined_like(given, x):
    return x if given.ndim == 4 else x.swapaxes(1, 2).reshape(*given.shape[:2], -1)


def attention(
    query,
    key,
    value,
    mask=None,
    past_key=None,
    past_value=None,
    lengths=None,
    *,
    is_causal=0,
    q_num_heads=None,
    kv_num_heads=None,
    scale=None,
    softcap=0.0,
    left_window_size=-1,
    right_window_size=-1,
    qk_matmul_output_mode=0,
    softmax_precision=None,  # rawkern's is never below float32
):
    q = _split_heads(query, q_num_heads)
    k, v = (_split_heads(it, kv_num_heads) for it in (key, value))
    offset = 0 if lengths is None else None
    if past_key is not None:
        k, v, offset = rk.concatenate([past_key, k], 2), rk.concatenate([past_value, v], 2), past_key.shape[2]
    if mask is not None:
        widths = [(0, 0)] * (mask.ndim - 1) + [(0, k.shape[2] - mask.shape[-1])]
        mask = rk.pad(mask, widths, constant_values=False if mask.dtype == rk.bool else -math.inf)
    window = tuple(None if it < 0 else it for it in (left_window_size, right_window_size))
    rules = {"mask": mask, "causal": bool(is_causal), "query_offset": offset, "window": window}
    rules |= {"kv_lengths": lengths, "scale": scale, "softcap": softcap or None}
    yield _joined_like(query, rk.nn.attention(q, k, v, **rules))
    yield from (k, v)

    # The kernel keeps no scores. It gives its probabilities for the identity as the values.
    identity = rk.broadcast_to(rk.eye(k.shape[2], dtype=q.dtype), (*k.shape[:3], k.shape[2]))
    if qk_matmul_output_mode >= 2:
        probabilities = rk.nn.attention(q, k, identity, **rules)
    if qk_matmul_output_mode == 3:
        yield probabilities
        return
    scores = q @ rk.repeat(k, q.shape[1] // k.shape[1], 1).mT * (scale or q.shape[3] ** -0.5)
    scores = softcap * rk.tanh(scores / softcap) if softcap and qk_matmul_output_mode else scores
    if qk_matmul_output_mode == 2:
        scores = scores if mask is None or mask.dtype == rk.bool else scores + mask
        scores = rk.where(probabilities > 0, scores, -math.inf)
    yield scores


def rotary_embedding(x, cos, sin, positions=None, *, interleaved=0, num_heads=None, rotary_embedding_dim=0):
    heads = _split_heads(x, num_heads)
    size = rotary_embedding_dim or heads.shape[3]
    cos, sin = ((it if positions is None else it[positions])[:, None] for it in (cos, sin))
    turned = rk.nn.rope(heads[..., :size], cos, sin, interleaved=bool(interleaved))
    return _joined_like(x, rk.concatenate([turned, heads[..., size:]], -1))


OPERATORS = {"Attention": attention, "RotaryEmbedding": rotary_embedding}
