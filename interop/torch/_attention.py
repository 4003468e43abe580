"""Attention as one op with a gradient, which PyTorch would otherwise break up on "tp".

Unlike PyTorch's fused forms it saves no log-sums, since our backward op needs none.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import _schemas, _storage
from ._aten import attention as rows

_library = torch.library.Library("tensorplug", "DEF")
_library.define(
    "attention(Tensor q, Tensor k, Tensor v, Tensor? mask, bool causal, float? scale) -> Tensor"
)
_library.define(
    "attention_backward(Tensor grad, Tensor q, Tensor k, Tensor v, Tensor? mask, bool causal, "
    "float? scale) -> (Tensor, Tensor, Tensor)"
)
FORWARD = torch.ops.tensorplug.attention.default
BACKWARD = torch.ops.tensorplug.attention_backward.default

ROWS: dict[_schemas.Op, Callable[..., Any]] = {
    FORWARD: lambda q, k, v, mask, causal, scale: rows.attention(
        q, k, v, mask, 0.0, causal, scale=scale, enable_gqa=True
    ),
    BACKWARD: rows.attention_backward,
}


def whole_or_none(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """Takes the arguments of `scaled_dot_product_attention`. Gives None unless our op fits them."""
    if dropout_p or not query.is_floating_point():
        return None
    tensors = query, key, value
    if any(t.is_nested or t.dtype is not query.dtype or t.ndim != query.ndim for t in tensors):
        return None
    if query.ndim < 3 or query.shape[:-3] != key.shape[:-3] or key.shape[:-1] != value.shape[:-1]:
        return None
    if query.shape[-3] != key.shape[-3] and not enable_gqa:
        return None
    if attn_mask is not None and (attn_mask.requires_grad or is_causal):
        return None
    return FORWARD(query, key, value, attn_mask, is_causal, scale)


def result_like(q: Tensor, v: Tensor) -> Tensor:
    """PyTorch's fused forms lay the result out as the query, and programs `view` it so."""
    if has_tokens_outermost(q):
        return q.new_empty(q.shape[0], q.shape[2], q.shape[1], v.shape[3]).transpose(1, 2)
    return q.new_empty(*q.shape[:-1], v.shape[-1])


def has_tokens_outermost(q: Tensor) -> bool:
    return q.ndim == 4 and q.shape[1] > 1 and q.shape[2] > 1 and q.stride(1) < q.stride(2)


def _results_like(op: _schemas.Op, *args: Any) -> Any:
    if op is FORWARD:
        return result_like(args[0], args[2])
    return tuple(t.new_empty(t.shape) for t in args[1:4])


def _on_cpu(op: _schemas.Op, *args: Any) -> Any:
    """The kernel for PyTorch's CPU, which a compiled graph needs if it has to run op by op."""
    results = _results_like(op, *args)
    values = ROWS[op](*_schemas.mapped(Tensor, _storage.import_cpu, args))
    for t, x in zip(*((results, values) if op is BACKWARD else ([results], [values])), strict=True):
        _storage.import_cpu(t)[...] = x
    return results


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.options = inputs[4:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if not torch.is_grad_enabled():
        return *BACKWARD(grad, *ctx.saved_tensors, *ctx.options), None, None, None
    # The gradient is to be differentiated, so it comes from the parts.
    (*inputs, mask), (causal, scale) = ctx.saved_tensors, ctx.options
    inputs = [t.view_as(t) if t.requires_grad else t.detach().requires_grad_() for t in inputs]
    result = torch.ops.aten.scaled_dot_product_attention.default.decompose(
        *inputs, mask, 0.0, causal, scale=scale, enable_gqa=True
    )
    return *torch.autograd.grad(result, inputs, grad, create_graph=True), None, None, None


for _op in ROWS:
    torch.library.register_fake(_op, lambda *args, op=_op: _results_like(op, *args), lib=_library)
    _library.impl(_op, lambda *args, op=_op: _on_cpu(op, *args), "CPU")
torch.library.register_autograd(FORWARD, _backward, setup_context=_save, lib=_library)
