"""Kernels for the ops that PyTorch would break up, or keep whole, where we want the opposite.

It breaks up most of them, such as `layer_norm`, before a device is asked. When no gradient is
wanted and nothing traces, we send those to the table whole.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from operator import or_
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch.autograd import forward_ad

import tensorplug as tp

from .. import _attention, _native
from .._aten import TABLE, WHOLE
from .._schemas import Op
from . import dispatch

aten = torch.ops.aten
Kernel = Callable[..., Any]

_USUAL_KEYS = "CPU PrivateUse1 AutogradPrivateUse1 ADInplaceOrView BackendSelect"
# Any other key means that something wants to see the parts: a mode, a subclass or a transform.
_UNUSUAL = ~functools.reduce(
    or_, [DispatchKeySet(getattr(DispatchKey, key)).raw_repr() for key in _USUAL_KEYS.split()]
)


def _is_plain(keys: DispatchKeySet, args: tuple[Any, ...]) -> bool:
    if keys.raw_repr() & _UNUSUAL or forward_ad._current_level >= 0:
        return False
    return not (torch.is_grad_enabled() and torch._C._any_requires_grad(*args))


def _whole_if_plain(op: Op, row: Kernel) -> Kernel:
    whole = _native.kernel(row, op.decompose)

    def kernel(keys: DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
        return (whole if _is_plain(keys, args) else op.decompose)(*args, **kwargs)

    return kernel


def _linear(x: tp.Tensor, weight: tp.Tensor, bias: tp.Tensor | None = None) -> Any:
    if not (x.dtype is weight.dtype is tp.float32 and weight.ndim == 2):
        return NotImplemented
    if bias is None:
        return x @ weight.mT
    is_usual = bias.dtype is x.dtype and bias.shape == weight.shape[:1]
    return x @ weight.mT + bias if is_usual else NotImplemented


_whole_rms_norm = _whole_if_plain(aten.rms_norm.default, WHOLE[aten.rms_norm.default])


def _rms_norm(keys: DispatchKeySet, x: Tensor, shape: list[Any], *args: Any) -> Any:
    """Makes the lengths plain integers. PyTorch would take a symbolic one's address for it."""
    return _whole_rms_norm(keys, x, list(map(int, shape)), *args)


_SDPA = aten.scaled_dot_product_attention.default
_attend = _native.kernel(WHOLE[_SDPA], _SDPA.decompose)
_attend_swapped = _native.kernel(
    lambda *args: tp.permute_dims(_attention.ROWS[_attention.FORWARD](*args), (0, 2, 1, 3)),
    lambda *args: dispatch.run(_attention.FORWARD, *args).transpose(1, 2).contiguous(),
)


def _attention_forward(q: Tensor, *others: Any) -> Tensor:
    if not _attention.has_tokens_outermost(q):
        return dispatch.run(_attention.FORWARD, q, *others)
    t = _attend_swapped(q, *others)
    (batch, tokens, heads, width), strides = t.shape, t.stride()
    return torch._C._dynamo.guards._reinterpret_tensor(
        t, (batch, heads, tokens, width), (strides[0], strides[2], strides[1], 1), 0
    )


def _scaled_dot_product_attention(keys: DispatchKeySet, *args: Any, **kwargs: Any) -> Any:
    if _is_plain(keys, args) and not _attention.has_tokens_outermost(args[0]):
        return _attend(*args, **kwargs)
    is_transformed = forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
    result = None if is_transformed else _attention.whole_or_none(*args, **kwargs)
    return _SDPA.decompose(*args, **kwargs) if result is None else result


def _plus(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(
    keys: DispatchKeySet,
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    gates = _plus(from_input, input_bias) + _plus(from_hidden, hidden_bias)
    admit, forget, candidate, emit = gates.chunk(4, 1)
    cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return emit.sigmoid() * cell.tanh(), cell, gates


def _gru_cell(
    keys: DispatchKeySet,
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    new, old = (
        _plus(from_input, input_bias).chunk(3, 1),
        _plus(from_hidden, hidden_bias).chunk(3, 1),
    )
    reset, update = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
    candidate = (new[2] + reset * old[2]).tanh()
    return (hidden - candidate) * update + candidate, update


def _batch_norm() -> Kernel:
    """In training it updates the running statistics, which its functional form returns."""
    otherwise = dispatch.kernel_for(aten.native_batch_norm.default)

    def kernel(*args: Any) -> Any:
        running, training = args[3:5], args[5]
        if not training or running[0] is None or running[1] is None:
            return otherwise(*args)
        *results, mean, variance = aten._native_batch_norm_legit_functional.default(*args)
        running[0].copy_(mean)
        running[1].copy_(variance)
        return tuple(results)

    return kernel


# These take the dispatch keys first, and stand in for autograd's kernels too.
ABOVE_AUTOGRAD: dict[Op, Kernel] = {
    **{op: _whole_if_plain(op, row) for op, row in {aten.linear.default: _linear, **WHOLE}.items()},
    _SDPA: _scaled_dot_product_attention,
    # PyTorch's recurrent layers assume that every device but the CPU has these two.
    aten._thnn_fused_lstm_cell.default: _lstm_cell,
    aten._thnn_fused_gru_cell.default: _gru_cell,
}
ABOVE_AUTOGRAD[aten.rms_norm.default] = _rms_norm

TABLE.update(_attention.ROWS)
BELOW_AUTOGRAD: dict[Op, Kernel] = {
    _attention.FORWARD: _attention_forward,
    _attention.BACKWARD: dispatch.kernel_for(_attention.BACKWARD),
    aten.native_batch_norm.default: _batch_norm(),
    aten._native_batch_norm_legit.default: _batch_norm(),
}
