"""Batch and group norm of tensors shaped (batch, channels, ...).

Operands share a dtype. Widen halves first, since these round after each step.
"""

from __future__ import annotations

from math import prod

import tensorplug as tp
from tensorplug import Tensor

from .indexing import on_axis


def other_than_channels(x: Tensor) -> tuple[int, ...]:
    return (0, *range(2, x.ndim))


def channel_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the mean and the biased variance of each channel."""
    axes = other_than_channels(x)
    return tp.mean(x, axis=axes), tp.var(x, axis=axes)


def batch_norm(
    x: Tensor, mean: Tensor, inverse_std: Tensor, weight: Tensor | None, bias: Tensor | None
) -> Tensor:
    """Normalizes each channel by given statistics, as one product and one sum."""
    scale = inverse_std if weight is None else inverse_std * weight
    shift = -(mean * scale) if bias is None else bias - mean * scale
    return x * on_axis(scale, 1, x.ndim) + on_axis(shift, 1, x.ndim)


def grouped(x: Tensor, groups: int) -> Tensor:
    """Returns `x` with the shape (batch, groups, elements of a group)."""
    if x.ndim < 2 or groups <= 0 or x.shape[1] % groups:
        raise ValueError(f"cannot divide the channels of shape {x.shape} into {groups} groups")
    return tp.reshape(x, (x.shape[0], groups, prod(x.shape[1:]) // groups))


def group_norm(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """Normalizes each group of channels of each sample. `weight` and `bias` are per channel."""
    result = tp.reshape(tp.nn.layer_norm(grouped(x, groups), eps=eps), x.shape)
    if weight is not None:
        result = result * on_axis(weight, 1, x.ndim)
    return result if bias is None else result + on_axis(bias, 1, x.ndim)
