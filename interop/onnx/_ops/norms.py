"""Normalisations. Halves are computed in float32."""

from __future__ import annotations

import math
from typing import Any

import tensorplug as tp
from tensorplug import Tensor
from tensorplug._frontend import norms

from .operands import Ints, Optional, axis_of, cast, plus, widened
from .table import MICROSOFT, OWN, choice, row

_sum_pool = tp.op("nn.sum_pool")


@row("Normalize", domain=OWN)
def _normalize(
    x: Tensor,
    scale: Optional = None,
    bias: Optional = None,
    *,
    axes: Ints,
    epsilon: float,
    centred: bool,
) -> Tensor:
    """A layer norm if `centred`, and otherwise an RMS norm. The parameters broadcast."""
    norm: Any = tp.nn.layer_norm if centred else tp.nn.rms_norm
    axes = sorted({axis_of(axis, x.ndim) for axis in axes})
    parameters = [each for each in (scale, bias) if each is not None]
    fit = all(each.shape == x.shape[-1:] and each.dtype is x.dtype for each in parameters)
    if axes == [x.ndim - 1] and fit and (centred or bias is None):
        return norm(x, *parameters, eps=epsilon)
    last = range(x.ndim - len(axes), x.ndim)
    moved = tp.moveaxis(widened(x), axes, last)
    lines = tp.reshape(moved, (*moved.shape[: last.start], math.prod(moved.shape[last.start :])))
    y = tp.moveaxis(tp.reshape(norm(lines, eps=epsilon), moved.shape), last, axes)
    return cast(
        plus(y if scale is None else y * scale, bias), (x if scale is None else scale).dtype
    )


def _statistics(x: Tensor, axes: Ints, epsilon: float, centred: bool) -> tuple[Tensor, Tensor]:
    """Returns the mean and the inverse standard deviation. A program drops what is unused."""
    x = cast(x, tp.float32)
    mean = tp.mean(x, axis=axes, keepdims=True)
    squares = tp.mean(tp.square(x - mean if centred else x), axis=axes, keepdims=True)
    return mean, 1 / tp.sqrt(squares + epsilon)


def _over_last_axes(centred: bool) -> Any:
    def run(
        x: Tensor,
        scale: Tensor,
        bias: Optional = None,
        *,
        axis: int = -1,
        epsilon: float = 1e-5,
        stash_type: int = 1,
        outputs: int,
    ) -> Any:
        axes = [*range(axis_of(axis, x.ndim), x.ndim)]
        y = _normalize(x, scale, bias, axes=axes, epsilon=epsilon, centred=centred)
        return y if outputs == 1 else (y, *_statistics(x, axes, epsilon, centred)[not centred :])

    return run


row("LayerNormalization")(_over_last_axes(True))
# SimplifiedLayerNormalization is ONNX Runtime's own op, but in the standard domain.
row("RMSNormalization SimplifiedLayerNormalization")(_over_last_axes(False))


@row("SkipLayerNormalization", domain=MICROSOFT)
def _skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Optional = None,
    bias: Optional = None,
    *,
    epsilon: float = 1e-12,
    centred: bool = True,
) -> tuple[Tensor, ...]:
    total = plus(x, bias) + skip
    y = _normalize(total, gamma, beta, axes=[-1], epsilon=epsilon, centred=centred)
    return y, *_statistics(total, [-1], epsilon, centred), total


@row("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def _skip_rms_norm(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Optional = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    return _skip_layer_norm(x, skip, gamma, None, bias, epsilon=epsilon, centred=False)


@row("BatchNormalization")
def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    outputs: int,
) -> tuple[Tensor, ...]:
    # Without `spatial`, each element of a sample has its own statistics, as if it were a channel.
    has_channels = spatial and x.ndim > 1
    wide = widened(x if has_channels else tp.reshape(x, (x.shape[0], scale.size)))
    parameters = (cast(tp.reshape(each, -1), wide.dtype) for each in (scale, bias, mean, variance))
    weight, shift, *moments = parameters
    running = []
    if training_mode or outputs > 1:
        moments = [*norms.channel_moments(wide)]
        pairs = zip((mean, variance), moments, strict=True)
        running = [cast(old * momentum + new * (1 - momentum), old.dtype) for old, new in pairs]
    y = norms.batch_norm(wide, moments[0], 1 / tp.sqrt(moments[1] + epsilon), weight, shift)
    return cast(tp.reshape(y, x.shape), x.dtype), *running


@row("GroupNormalization")
def _group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    if scale.size == num_groups != x.shape[1]:  # Before opset 21, the parameters were per group.
        scale, bias = (tp.repeat(each, x.shape[1] // num_groups) for each in (scale, bias))
    return cast(norms.group_norm(widened(x), num_groups, scale, bias, epsilon), x.dtype)


@row("InstanceNormalization")
def _instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return _group_norm(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


@row("LpNormalization")
def _lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    wide = widened(x)
    total = tp.sum(choice("p", p, {1: tp.abs, 2: tp.square})(wide), axis=axis, keepdims=True)
    norm = total if p == 1 else tp.sqrt(total)
    return cast(tp.where(norm == 0, 0, wide / norm), x.dtype)


@row("LRN")
def _local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = tp.reshape(tp.square(widened(x)), (x.shape[0], 1, x.shape[1], math.prod(x.shape[2:])))
    sums = _sum_pool(squares, (size, 1), stride=1, padding=((size - 1) // 2, size // 2, 0, 0))
    return cast(x / (bias + alpha / size * tp.reshape(sums, x.shape)) ** beta, x.dtype)
