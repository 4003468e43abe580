"""Attention, as ONNX's op and as exporters spell it out, and rotary embeddings."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tensorplug as tp
from tensorplug import Tensor

from .operands import Optional, cast, plus, widened
from .table import OWN, row

_pad = tp.op("pad")


@row("Attend", domain=OWN)
def _attend(
    q: Tensor,
    transposed_k: Tensor,
    v: Tensor,
    bias: Optional,
    hidden: Optional,
    *,
    scale: float,
    fill: float,
    softmax: Callable[..., Tensor],
    axis: int,
    drops_nans: bool,
) -> Tensor:
    """Attention that an exporter wrote as several nodes. The last three lines are those nodes."""
    if q.ndim == transposed_k.ndim == v.ndim >= 2 and axis in (-1, q.ndim - 1):
        k = transposed_k.mT
        shape = (*q.shape[:-1], k.shape[-2])
        masks = [each.shape for each in (bias, hidden) if each is not None]
        if (
            q.shape[:-2] == k.shape[:-2] == v.shape[:-2]
            and tp.broadcast_shapes(shape, *masks) == shape
            and v.size
        ):
            if hidden is None:
                return tp.nn.attention(q, k, v, scale=scale, bias=bias)
            y = tp.nn.attention(q, k, v, ~hidden, scale)
            if fill == -math.inf:
                return y
            # A query from which all keys are hidden gives them equal weights.
            sees_none = tp.all(hidden, axis=-1, keepdims=True) if hidden.ndim else hidden
            return tp.where(sees_none, tp.mean(v, axis=-2, keepdims=True), y)
    scores = plus((q * scale) @ transposed_k, bias)
    weights = softmax(scores if hidden is None else tp.where(hidden, fill, scores), axis)
    return (tp.where(tp.isnan(weights), 0, weights) if drops_nans else weights) @ v


def _by_heads(x: Tensor, heads: int | None) -> Tensor:
    """(batch, tokens, heads * width) becomes (batch, heads, tokens, width)."""
    if x.ndim == 4:
        return x
    if not heads:
        raise ValueError("inputs of rank 3 need their numbers of heads")
    return tp.moveaxis(tp.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def _by_tokens(x: Tensor) -> Tensor:
    batch, heads, tokens, width = x.shape
    return tp.reshape(tp.moveaxis(x, 1, 2), (batch, tokens, heads * width))


@row("Attention")
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Optional = None,
    past_key: Optional = None,
    past_value: Optional = None,
    key_counts: Optional = None,
    *,
    is_causal: int = 0,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    outputs: int,
) -> tuple[Optional, ...]:
    q = _by_heads(query, q_num_heads)
    k, v = _by_heads(key, kv_num_heads), _by_heads(value, kv_num_heads)
    offset: Any = 0  # The place of the first query among the keys.
    if past_key is not None and past_value is not None:
        offset = past_key.shape[2]
        k, v = tp.concat([past_key, k], axis=2), tp.concat([past_value, v], axis=2)
    queries, keys = q.shape[2], k.shape[2]
    scale = 1 / math.sqrt(q.shape[3]) if scale is None else scale

    conditions, bias = [], None
    if mask is not None:
        if (missing := keys - mask.shape[-1]) > 0:
            fill = None if mask.dtype is tp.bool else -math.inf
            mask = _pad(mask, fill, low=[0] * mask.ndim, high=[0] * (mask.ndim - 1) + [missing])
        if mask.dtype is tp.bool:
            conditions.append(mask)
        else:
            bias = cast(mask, q.dtype)
    places = tp.arange(keys, device=q.device)
    causal: Any = False
    if key_counts is not None:
        conditions.append(places < key_counts[:, None, None, None])
        offset = key_counts[:, None, None, None] - queries
    elif is_causal and not softcap and outputs < 4:
        causal = True if offset == 0 else "last" if offset + queries == keys else False
    ahead = places - (tp.arange(queries, device=q.device)[:, None] + offset)
    if (is_causal and not causal) or right_window_size >= 0:
        conditions.append(ahead <= (0 if is_causal else right_window_size))
    if left_window_size >= 0:
        conditions.append(ahead >= -left_window_size)
    allowed = None
    for condition in conditions:
        allowed = condition if allowed is None else allowed & condition

    stage = None
    if softcap or outputs == 4:
        stages = _stages(q, k, allowed, bias, scale, softcap)
        stage = cast(stages[qk_matmul_output_mode], q.dtype)
        y = cast(stages[-1] @ tp.repeat(v, q.shape[1] // v.shape[1], axis=1), q.dtype)
    else:
        y = cast(tp.nn.attention(q, k, v, allowed, scale, causal, bias=bias), q.dtype)
    return _by_tokens(y) if query.ndim == 3 else y, k, v, stage


def _stages(
    q: Tensor, k: Tensor, allowed: Optional, bias: Optional, scale: float, softcap: float
) -> list[Tensor]:
    """Returns the scores, then those capped, then those masked, and the weights."""
    scores = widened(q) @ tp.repeat(widened(k), q.shape[1] // k.shape[1], axis=1).mT * scale
    capped = tp.tanh(scores / softcap) * softcap if softcap > 0 else scores
    masked = plus(capped if allowed is None else tp.where(allowed, capped, -math.inf), bias)
    is_empty = tp.all(masked == -math.inf, axis=-1, keepdims=True)
    return [scores, capped, masked, tp.where(is_empty, 0, tp.nn.softmax(masked))]


@row("RotaryEmbedding")
def _rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Optional = None,
    *,
    interleaved: int = 0,
    num_heads: int | None = None,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = _by_heads(x, num_heads)
    width = rotary_embedding_dim or heads.shape[3]
    if positions is not None:
        cos, sin = tp.take(cos, positions, axis=0), tp.take(sin, positions, axis=0)
    cos, sin = cos[:, None], sin[:, None]
    if interleaved:
        a, b = heads[..., :width:2], heads[..., 1:width:2]
    else:
        a, b = heads[..., : width // 2], heads[..., width // 2 : width]
    pairs = tp.stack([cos * a - sin * b, sin * a + cos * b], axis=-1 if interleaved else -2)
    y = tp.reshape(pairs, (*heads.shape[:3], width))
    if width < heads.shape[3]:
        y = tp.concat([y, heads[..., width:]], axis=-1)
    return _by_tokens(y) if x.ndim == 3 else y
