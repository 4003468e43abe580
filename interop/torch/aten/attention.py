"""Scaled dot product attention and its gradient."""

from __future__ import annotations

import math
from typing import Any

import tensorplug as tp
from tensorplug import Tensor

from .checks import require
from .dtypes import FLOATS, cast, check_dtype, same_dtype, widened
from .table import row

_logsumexp = tp.op("logsumexp")
_attention_backward = tp.op("nn.attention_backward")
_grouped_attention = tp.op("nn.grouped_attention")
_QUERIES_AT_ONCE = 256


def _options(
    query: Tensor, mask: Tensor | None, causal: bool, scale: float | None
) -> dict[str, Any]:
    """Translates to the keywords of our ops. A mask of floats is our bias."""
    options: dict[str, Any] = {
        "scale": 1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale,
        "causal": "first" if causal else None,
    }
    if mask is not None:
        allowed = mask.dtype in (tp.bool, tp.float32, query.dtype)
        require(allowed, "attn_mask must be bool, float32 or of the query's dtype")
        options["mask" if mask.dtype is tp.bool else "bias"] = mask
    return options


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if dropout_p or query.dtype not in FLOATS or min(query.ndim, key.ndim, value.ndim) < 2:
        return NotImplemented
    if query.shape[:-2] != key.shape[:-2] or key.shape[:-2] != value.shape[:-2]:
        is_grouped = enable_gqa and query.ndim == key.ndim and query.shape[:-3] == key.shape[:-3]
        if not is_grouped or key.shape[:-2] != value.shape[:-2]:
            return NotImplemented  # PyTorch broadcasts them.
    same_dtype(query, key, value)
    options = _options(query, attn_mask, is_causal, scale)
    return cast(_grouped_attention(query, key, value, **options), query.dtype)


def attention_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    is_causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    """Returns the gradients of the query, key and value of a call that `attention` took."""
    operands = [x if x.ndim > 2 else x[None] for x in (query, key, value, grad)]
    options = _options(query, attn_mask, is_causal, scale)
    gradients = _attention_backward(*operands, **options)
    return tuple(cast(x if query.ndim > 2 else x[0], query.dtype) for x in gradients)


def _log_sums(query: Tensor, key: Tensor, options: dict[str, Any]) -> Tensor:
    """The logarithm of each softmax's denominator. A program that ignores them drops this."""
    keys = tp.repeat(widened(key), query.shape[1] // key.shape[1], axis=1)
    count, width = query.shape[2], key.shape[2]
    bias = options.get("bias")
    bias = None if bias is None else tp.broadcast_to(bias, (*query.shape[:3], width))
    blocks = []
    # By blocks of queries, since a forward pass that keeps them for its gradient does compute them.
    for start in range(0, count or 1, _QUERIES_AT_ONCE):
        block = slice(start, start + _QUERIES_AT_ONCE)
        scores = widened(query[:, :, block]) @ keys.mT * options["scale"]
        if bias is not None:
            scores = scores + widened(bias[:, :, block])
        if options["causal"]:
            every = tp.ones(scores.shape[-2:], dtype=tp.bool, device=scores.device)
            scores = tp.where(tp.tril(every, k=start), scores, -math.inf)
        blocks.append(_logsumexp(scores, axis=-1))
    sums = tp.concat(blocks, axis=-1)
    return tp.where(sums == -math.inf, 0, sums)


@row("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    check_dtype(query.dtype, FLOATS)
    require(query.ndim == key.ndim == value.ndim == 4, "expected tensors with four dimensions")
    require(attn_mask is None or attn_mask.dtype in FLOATS, "attn_mask must hold floats")
    result = attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=True
    )
    if result is NotImplemented:
        return NotImplemented
    return result, _log_sums(query, key, _options(query, attn_mask, is_causal, scale))


@row("_scaled_dot_product_flash_attention_for_cpu_backward")
def _flash_attention_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    return attention_backward(grad, query, key, value, attn_mask, is_causal, scale)
