"""Layer, RMS, group and batch norm, and their gradients.

Halves are computed in float32, and may have float32 parameters. As on PyTorch's CPU, the
statistics that a norm returns have the parameters' dtype.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import tensorplug as tp
from tensorplug import DType, Tensor
from tensorplug._frontend import norms
from tensorplug._frontend.indexing import on_axis

from .checks import axis_of, check_shape, require
from .dtypes import FLOATS, HALVES, cast, check_dtype, same_dtype, widened
from .factories import zeros_beside
from .fusion import fused
from .table import row

Optional = Tensor | None
Triple = tuple[Optional, Optional, Optional]


def _parameters_dtype(x: Tensor, shape: Sequence[int], *parameters: Optional) -> DType:
    check_dtype(x.dtype, FLOATS)
    given = [parameter for parameter in parameters if parameter is not None]
    for parameter in given:
        check_shape(parameter, shape, "the norm's parameters")
    if given and x.dtype in HALVES and given[0].dtype is tp.float32:
        same_dtype(*given)
        return tp.float32
    same_dtype(x, *given)
    return x.dtype


def _wide(x: Optional) -> Optional:
    return None if x is None else widened(x)


def _check_normalized(x: Tensor, shape: Sequence[int]) -> int:
    """Returns the first of the axes that are normalized."""
    if not shape or x.shape[-len(shape) :] != tuple(shape):
        raise RuntimeError(f"shape {list(x.shape)} does not end in normalized_shape {list(shape)}")
    return x.ndim - len(shape)


def _merged(x: Optional, axis: int) -> Any:
    """Makes one axis of those from `axis` on. None stays None."""
    if x is None or x.ndim == axis + 1:
        return x
    return tp.reshape(x, (*x.shape[:axis], prod(x.shape[axis:])))


def layer_norm(
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Optional = None,
    bias: Optional = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    first = _check_normalized(x, normalized_shape)
    lines = cast(x, _parameters_dtype(x, normalized_shape, weight, bias))
    if first == x.ndim - 1:
        return cast(tp.nn.layer_norm(lines, weight, bias, eps), x.dtype)
    result = tp.nn.layer_norm(_merged(lines, first), _merged(weight, 0), _merged(bias, 0), eps)
    return cast(tp.reshape(result, x.shape), x.dtype)


@fused
def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    wide = widened(x)
    mean = tp.mean(wide, axis=axes, keepdims=True)
    return mean, tp.mean(tp.square(wide - mean), axis=axes, keepdims=True)


def _statistics(x: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor]:
    """Returns the mean and the inverse standard deviation, with the axes kept."""
    mean, variance = _moments(x, axes)
    return mean if x.size else tp.zeros_like(mean), 1 / tp.sqrt(variance + eps)


@row("native_layer_norm")
def _native_layer_norm(
    x: Tensor, normalized_shape: Sequence[int], weight: Optional, bias: Optional, eps: float
) -> Triple:
    result = layer_norm(x, normalized_shape, weight, bias, eps)
    dtype = next((each.dtype for each in (weight, bias) if each is not None), x.dtype)
    mean, inverse_std = _statistics(x, list(range(-len(normalized_shape), 0)), eps)
    return result, cast(mean, dtype), cast(inverse_std, dtype)


def _through_norm(grad: Tensor, normal: Tensor, scale: Tensor, axes: Sequence[int]) -> Tensor:
    """The gradient of an input that became `normal` over `axes`, with a factor of `scale`."""
    along = tp.mean(grad * normal, axis=axes, keepdims=True)
    return (grad - tp.mean(grad, axis=axes, keepdims=True) - normal * along) * scale


def _parameter_gradients(
    grad: Tensor, normal: Tensor, axes: Sequence[int], dtype: DType, wanted: Sequence[bool]
) -> tuple[Optional, Optional]:
    return (
        cast(tp.sum(grad * normal, axis=axes), dtype) if wanted[1] else None,
        cast(tp.sum(grad, axis=axes), dtype) if wanted[2] else None,
    )


@row("native_layer_norm_backward")
@fused
def _layer_norm_backward(
    grad_out: Tensor,
    x: Tensor,
    normalized_shape: Sequence[int],
    mean: Tensor,
    rstd: Tensor,
    weight: Optional,
    bias: Optional,
    output_mask: Sequence[bool],
) -> Triple:
    first = _check_normalized(x, normalized_shape)
    grad, rstd = widened(grad_out), widened(rstd)
    normal, of_x = (widened(x) - widened(mean)) * rstd, None
    if output_mask[0]:
        scaled = grad if weight is None else grad * widened(weight)
        of_x = cast(_through_norm(scaled, normal, rstd, list(range(first, x.ndim))), x.dtype)
    dtype = next((each.dtype for each in (weight, bias) if each is not None), x.dtype)
    return of_x, *_parameter_gradients(grad, normal, list(range(first)), dtype, output_mask)


def rms_norm(
    x: Tensor, normalized_shape: Sequence[int], weight: Optional = None, eps: float | None = None
) -> Tensor:
    if x.dtype not in FLOATS:
        return NotImplemented
    first = _check_normalized(x, normalized_shape)
    check_shape(weight, normalized_shape, "weight")
    lines = x
    if weight is not None and weight.dtype is not x.dtype:
        lines = cast(x, tp.result_type(x.dtype, weight.dtype, tp.float32))
        weight = cast(weight, lines.dtype)
    result = tp.nn.rms_norm(_merged(lines, first), _merged(weight, 0), _rms_epsilon(x, eps))
    return cast(tp.reshape(result, x.shape), x.dtype)


def _rms_epsilon(x: Tensor, eps: float | None) -> float:
    return tp.finfo(tp.float32 if x.dtype in HALVES else x.dtype).eps if eps is None else eps


@row("_fused_rms_norm")
def _fused_rms_norm(
    x: Tensor, normalized_shape: Sequence[int], weight: Optional, eps: float | None
) -> tuple[Tensor, Tensor]:
    result = rms_norm(x, normalized_shape, weight, eps)
    if result is NotImplemented:
        return NotImplemented
    axes = list(range(-len(normalized_shape), 0))
    squares = tp.mean(tp.square(widened(x)), axis=axes, keepdims=True)
    return result, 1 / tp.sqrt(squares + _rms_epsilon(x, eps))


@row("_fused_rms_norm_backward")
@fused
def _rms_norm_backward(
    grad_out: Tensor,
    x: Tensor,
    normalized_shape: Sequence[int],
    rstd: Tensor,
    weight: Optional,
    output_mask: Sequence[bool],
) -> tuple[Optional, Optional]:
    first = _check_normalized(x, normalized_shape)
    grad, normal = widened(grad_out), widened(x) * rstd
    of_x = of_weight = None
    if output_mask[0]:
        scaled = grad if weight is None else grad * cast(weight, grad.dtype)
        along = tp.mean(scaled * normal, axis=list(range(first, x.ndim)), keepdims=True)
        of_x = cast((scaled - normal * along) * rstd, x.dtype)
    if output_mask[1] and weight is not None:
        of_weight = cast(tp.sum(grad * normal, axis=list(range(first))), weight.dtype)
    return of_x, of_weight


@row("native_group_norm")
def _group_norm(
    x: Tensor, weight: Optional, bias: Optional, N: int, C: int, HxW: int, group: int, eps: float
) -> Triple:
    dtype = _parameters_dtype(x, (C,), weight, bias)
    wide = tp.reshape(widened(x), (N, C, HxW))
    result = tp.reshape(norms.group_norm(wide, group, _wide(weight), _wide(bias), eps), x.shape)
    mean, inverse_std = _statistics(norms.grouped(wide, group), [2], eps)
    return cast(result, x.dtype), cast(mean[..., 0], dtype), cast(inverse_std[..., 0], dtype)


@row("native_group_norm_backward")
@fused
def _group_norm_backward(
    grad_out: Tensor,
    x: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Optional,
    N: int,
    C: int,
    HxW: int,
    group: int,
    output_mask: Sequence[bool],
) -> Triple:
    grad, scale = tp.reshape(widened(grad_out), (N, C, HxW)), widened(rstd)[..., None]
    groups = norms.grouped(tp.reshape(widened(x), grad.shape), group)
    normal, of_x = (groups - widened(mean)[..., None]) * scale, None
    if output_mask[0]:
        scaled = norms.grouped(grad if weight is None else grad * widened(weight)[:, None], group)
        of_x = cast(tp.reshape(_through_norm(scaled, normal, scale, [2]), x.shape), x.dtype)
    normal, dtype = tp.reshape(normal, grad.shape), (mean if weight is None else weight).dtype
    return of_x, *_parameter_gradients(grad, normal, [0, 2], dtype, output_mask)


@fused
def _normalized(x: Tensor, mean: Tensor, scale: Tensor, weight: Optional, bias: Optional) -> Tensor:
    return cast(norms.batch_norm(widened(x), mean, scale, _wide(weight), _wide(bias)), x.dtype)


@row("_native_batch_norm_legit_functional")
def batch_norm(
    x: Tensor,
    weight: Optional,
    bias: Optional,
    running_mean: Optional,
    running_var: Optional,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Optional, ...]:
    """Returns the result, the batch's two statistics, and the two new running ones."""
    require(x.ndim >= 2, "batch norm needs a tensor with at least two dimensions")
    dtype = _parameters_dtype(x, x.shape[1:2], weight, bias, running_mean, running_var)
    require((running_mean is None) == (running_var is None), "give both running statistics or none")
    if training:
        require(x.size, "batch norm needs at least one element to train on")
        mean, variance = norms.channel_moments(widened(x))
        inverse_std = 1 / tp.sqrt(variance + eps)
        saved = cast(mean, dtype), cast(inverse_std, dtype)
        if running_mean is not None and running_var is not None:
            count = x.size // x.shape[1]
            running_mean, running_var = (
                cast(new * momentum + widened(old) * (1 - momentum), dtype)
                for new, old in (
                    (mean, running_mean),
                    (variance * count / (count - 1), running_var),
                )
            )
    else:
        if running_mean is None or running_var is None:
            raise RuntimeError("batch norm needs running statistics in evaluation mode")
        mean, inverse_std = widened(running_mean), 1 / tp.sqrt(widened(running_var) + eps)
        saved = (zeros_beside(running_mean, (0,)),) * 2
    return _normalized(x, mean, inverse_std, weight, bias), *saved, running_mean, running_var


@row("native_batch_norm")
def _native_batch_norm(
    x: Tensor,
    weight: Optional,
    bias: Optional,
    running_mean: Optional,
    running_var: Optional,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Optional, ...]:
    if training and running_mean is not None:
        return NotImplemented  # It writes to them, though its schema does not say so.
    return batch_norm(x, weight, bias, running_mean, running_var, training, momentum, eps)[:3]


@row("_native_batch_norm_legit.no_stats")
def _batch_norm_without_statistics(
    x: Tensor, weight: Optional, bias: Optional, training: bool, momentum: float, eps: float
) -> tuple[Optional, ...]:
    return batch_norm(x, weight, bias, None, None, training, momentum, eps)[:3]


@row("_native_batch_norm_legit_no_training")
def _batch_norm_in_evaluation(
    x: Tensor,
    weight: Optional,
    bias: Optional,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: float,
    eps: float,
) -> tuple[Optional, ...]:
    return batch_norm(x, weight, bias, running_mean, running_var, False, momentum, eps)[:3]


@row("native_batch_norm_backward")
def _batch_norm_backward(
    grad_out: Tensor,
    x: Tensor,
    weight: Optional,
    running_mean: Optional,
    running_var: Optional,
    save_mean: Optional,
    save_invstd: Optional,
    train: bool,
    eps: float,
    output_mask: Sequence[bool],
) -> Triple:
    mean, spread = (save_mean, save_invstd) if train else (running_mean, running_var)
    if mean is None or spread is None:
        raise RuntimeError("the gradient of batch norm needs the statistics that it used")
    inverse_std = widened(spread) if train else 1 / tp.sqrt(widened(spread) + eps)
    return _batch_norm_gradients(grad_out, x, weight, mean, inverse_std, train, output_mask)


@fused
def _batch_norm_gradients(
    grad_out: Tensor,
    x: Tensor,
    weight: Optional,
    mean: Tensor,
    inverse_std: Tensor,
    train: bool,
    output_mask: Sequence[bool],
) -> Triple:
    grad, axes = widened(grad_out), norms.other_than_channels(x)

    def per_channel(vector: Tensor) -> Tensor:
        return on_axis(vector, 1, x.ndim)

    centred = widened(x) - per_channel(widened(mean))
    of_weight, of_bias = tp.sum(grad * centred, axis=axes) * inverse_std, tp.sum(grad, axis=axes)
    of_x = None
    if output_mask[0]:
        if train:
            count = prod(x.shape[axis] for axis in axes)
            slope = per_channel(of_weight * inverse_std / count)
            grad = grad - per_channel(of_bias / count) - centred * slope
        scale = inverse_std if weight is None else inverse_std * widened(weight)
        of_x = cast(grad * per_channel(scale), x.dtype)
    dtype = (mean if weight is None else weight).dtype
    return (
        of_x,
        cast(of_weight, dtype) if output_mask[1] else None,
        cast(of_bias, dtype) if output_mask[2] else None,
    )


@row("_weight_norm_interface_backward")
def _weight_norm_backward(
    grad: Tensor, v: Tensor, g: Tensor, lengths: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    """The weight is `v * g / lengths`, where `lengths` has the norms of the slices along `dim`."""
    axis = axis_of(dim, v.ndim)
    gain, length = (on_axis(widened(x), axis, v.ndim) for x in (g, lengths))
    unit, grad = widened(v) / length, widened(grad)
    along = tp.sum(grad * unit, axis=[i for i in range(v.ndim) if i != axis], keepdims=True)
    for_v = (grad - unit * along) * (gain / length)
    return cast(for_v, v.dtype), cast(tp.reshape(along, g.shape), g.dtype)
