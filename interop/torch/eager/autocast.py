"""What `torch.autocast("tp")` casts. The choices are those that PyTorch documents for GPUs."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .. import _devices, _schemas
from .._schemas import Op

KEY = "AutocastPrivateUse1"
_KEYS = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, KEY))

_IN_HALF = """
addbmm addmm addmv addr baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d
conv_transpose2d.input conv_transpose3d.input convolution einsum gru_cell linalg_multi_dot
linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell
scaled_dot_product_attention
"""
_IN_FLOAT32 = """
acos asin binary_cross_entropy binary_cross_entropy_with_logits cdist cosh cosine_embedding_loss
cosine_similarity dist erfinv exp expm1 group_norm hinge_embedding_loss huber_loss kl_div l1_loss
layer_norm log log10 log1p log2 logsumexp margin_ranking_loss mse_loss multi_margin_loss
multilabel_margin_loss native_layer_norm nll_loss nll_loss2d pdist poisson_nll_loss pow.Scalar
pow.Tensor_Scalar pow.Tensor_Tensor reciprocal renorm rms_norm rsqrt sinh smooth_l1_loss
soft_margin_loss softplus tan triplet_margin_loss
"""
_IN_FLOAT32_UNLESS_TOLD = """
cumprod cumsum linalg_matrix_norm linalg_vector_norm log_softmax.int prod prod.dim_int softmax.int
sum sum.dim_IntList
"""
_IN_WIDEST = """
addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot
"""

Choice = Callable[[Op, tuple[Any, ...], dict[str, Any]], torch.dtype | None]


def _is_eligible(t: Tensor) -> bool:
    return t.device.type == _devices.TYPE and t.is_floating_point() and t.dtype != torch.float64


def _widest(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.dtype | None:
    dtypes = [t.dtype for t in _schemas.tensors_in(args) if _is_eligible(t)]
    return functools.reduce(torch.promote_types, dtypes) if dtypes else None


_CHOICES: dict[str, Choice] = {
    _IN_HALF: lambda *call: torch.get_autocast_dtype(_devices.TYPE),
    _IN_FLOAT32: lambda *call: torch.float32,
    _IN_FLOAT32_UNLESS_TOLD: lambda *call: (
        None if _schemas.bound(*call).get("dtype") else torch.float32
    ),
    _IN_WIDEST: _widest,
}


class _Cache(threading.local):
    """The casts of weights, by their ids, until the thread's outermost `autocast` ends."""

    def __init__(self) -> None:
        self.casts: dict[int, tuple[Tensor, object, Tensor]] = {}


_cache = _Cache()


def clear_cache(clear_pytorchs: Callable[[], None]) -> None:
    _cache.casts.clear()
    clear_pytorchs()


def _is_weight(t: Tensor) -> bool:
    is_real = type(t) in (Tensor, torch.nn.Parameter) and torch._C._has_storage(t)
    return is_real and t.requires_grad and t.is_leaf and not (t._is_view() or t.is_inference())


def _cast(t: Tensor, dtype: torch.dtype) -> Tensor:
    if t.dtype is dtype or not _is_eligible(t):
        return t
    if not (t.dtype is torch.float32 and torch.is_autocast_cache_enabled() and _is_weight(t)):
        return t.to(dtype)
    state = dtype, t._version, torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    known = _cache.casts.get(id(t))
    if known is None or known[1] != state:
        known = _cache.casts[id(t)] = t, state, t.to(dtype)
    return known[2]


def _run(op: Op, choose: Choice, /, *args: Any, **kwargs: Any) -> Any:
    with torch._C._ExcludeDispatchKeyGuard(_KEYS):
        if (dtype := choose(op, args, kwargs)) is not None:
            args = _schemas.mapped(Tensor, lambda t: _cast(t, dtype), args)
        return op(*args, **kwargs)


def kernels() -> Iterator[tuple[Op, Callable[..., Any]]]:
    for names, choose in _CHOICES.items():
        for name in names.split():
            op = _schemas.find(f"aten::{name}")
            yield op, functools.partial(_run, op, choose)
