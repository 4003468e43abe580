"""Convolutions and their gradients, and the unfolding of images into windows."""

from __future__ import annotations

from collections.abc import Sequence

import tensorplug as tp
from tensorplug import Tensor
from tensorplug._frontend.convolution import Geometry, conv, conv_transpose, spans, weight_gradient
from tensorplug._frontend.norms import other_than_channels
from tensorplug._frontend.pooling import Windows
from tensorplug._frontend.unfolding import fold, unfold

from .checks import each_axis, require
from .dtypes import COMPLEX, FLOATS, INEXACT, cast, check_dtype, same_dtype, widened
from .table import row

Ints = Sequence[int]


def _geometry(rank: int, stride: Ints, padding: Ints, dilation: Ints, groups: int = 1) -> Geometry:
    stride, dilation = each_axis(stride, rank, "stride"), each_axis(dilation, rank, "dilation")
    padding = each_axis(padding, rank, "padding")
    require(min(*stride, *dilation, groups) > 0, "stride, dilation and groups must be positive")
    require(min(padding) >= 0, "negative padding is not supported")
    return Geometry(stride, padding, dilation, groups)


def _check_fits(lengths: Ints, window: Ints, geometry: Geometry) -> None:
    axes = zip(lengths, geometry.low, spans(window, geometry.dilation), strict=True)
    if min(window) < 1 or any(length + 2 * low < span for length, low, span in axes):
        raise RuntimeError(f"a kernel of size {window} does not fit the padded input {lengths}")


@row("convolution convolution_overrideable")
def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Tensor:
    same_dtype(x, weight, bias)
    if x.dtype not in FLOATS:
        return NotImplemented
    if x.ndim != weight.ndim or x.ndim < 3:
        raise RuntimeError(f"an input of shape {x.shape} does not fit a weight of {weight.shape}")
    geometry = _geometry(x.ndim - 2, stride, padding, dilation, groups)
    channels = weight.shape[0] if transposed else weight.shape[1] * groups
    if x.shape[1] != channels:
        raise RuntimeError(
            f"a weight of shape {weight.shape} needs an input with {channels} channels on axis 1, "
            f"but the input has the shape {x.shape}"
        )
    if not transposed:
        _check_fits(x.shape[2:], weight.shape[2:], geometry)
        return conv(x, weight, bias, geometry, geometry.low)
    extra = each_axis(output_padding, x.ndim - 2, "output_padding")
    for amount, step, gap in zip(extra, geometry.stride, geometry.dilation, strict=True):
        require(0 <= amount < max(step, gap), "output padding must be below stride or dilation")
    moved, reach = spans(x.shape[2:], geometry.stride), spans(weight.shape[2:], geometry.dilation)
    axes = zip(moved, reach, geometry.low, extra, strict=True)
    sizes = [length + span - 1 - 2 * low + amount for length, span, low, amount in axes]
    require(min(sizes) > 0, f"the output size {sizes} is too small")
    return conv_transpose(x, weight, bias, geometry, sizes)


@row("convolution_backward_overrideable")
def _gradients(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    output_mask: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    if x.dtype in COMPLEX:
        return NotImplemented
    geometry = _geometry(x.ndim - 2, stride, padding, dilation, groups)
    of_x = of_weight = None
    if grad.size == 0 or x.size == 0:
        of_x, of_weight = tp.zeros_like(x), tp.zeros_like(weight)
    else:
        if output_mask[0] and transposed:
            of_x = conv(grad, weight, None, geometry, geometry.low)
            of_x = of_x[tuple(map(slice, x.shape))]  # Output padding may have made room for more.
        elif output_mask[0]:
            of_x = conv_transpose(grad, weight, None, geometry, x.shape[2:])
        if output_mask[1]:
            pair = (grad, x) if transposed else (x, grad)
            of_weight = weight_gradient(*pair, geometry, weight.shape[2:])
    of_bias = tp.sum(grad, axis=other_than_channels(grad)) if output_mask[2] else None
    return of_x if output_mask[0] else None, of_weight if output_mask[1] else None, of_bias


@row("convolution_backward")
def _convolution_backward(
    grad: Tensor, x: Tensor, weight: Tensor, bias_sizes: Ints | None, *others: object
) -> tuple[Tensor | None, ...]:
    return _gradients(grad, x, weight, *others)  # type: ignore[arg-type]


def _image_windows(
    lengths: Ints, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Windows:
    size = each_axis(kernel_size, 2, "kernel_size")
    geometry = _geometry(2, stride, padding, dilation)
    _check_fits(lengths, size, geometry)
    return Windows(size, geometry.stride, geometry.low, geometry.low, geometry.dilation)


@row("im2col")
def _im2col(x: Tensor, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Tensor:
    check_dtype(x.dtype, INEXACT | {tp.bool})
    require(x.ndim in (3, 4) and 0 not in x.shape[-3:], "expected an image or a batch of them")
    return unfold(x, _image_windows(x.shape[-2:], kernel_size, dilation, padding, stride))


@row("col2im")
def _col2im(
    x: Tensor, output_size: Ints, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Tensor:
    check_dtype(x.dtype, INEXACT | {tp.bool})
    require(x.ndim in (2, 3) and 0 not in x.shape[-2:], "expected a matrix or a batch of them")
    lengths = each_axis(output_size, 2, "output_size")
    windows = _image_windows(lengths, kernel_size, dilation, padding, stride)
    return cast(fold(widened(x), lengths, windows), x.dtype)
