"""Transposed convolution and the gradients of a convolution, each as one `nn.conv`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import tensorplug as tp
from tensorplug import Tensor

_conv = tp.op("nn.conv")


class Geometry(NamedTuple):
    """How a window moves. Each list has an entry for each spatial axis."""

    stride: Sequence[int]
    low: Sequence[int]  # The padding before the first element.
    dilation: Sequence[int]
    groups: int = 1


def interleaved(low: Sequence[int], high: Sequence[int]) -> list[int]:
    """Returns padding in the order of our ops."""
    return [amount for pair in zip(low, high, strict=True) for amount in pair]


def spans(window: Sequence[int], dilation: Sequence[int]) -> list[int]:
    """Returns how many elements a dilated window reaches over."""
    return [(size - 1) * gap + 1 for size, gap in zip(window, dilation, strict=True)]


def conv(
    x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, high: Sequence[int]
) -> Tensor:
    stride, low, dilation, groups = geometry
    padding = interleaved(low, high)
    return _conv(x, weight, bias, stride=stride, padding=padding, dilation=dilation, groups=groups)


def _swap_within_groups(x: Tensor, groups: int, grouped_axis: int) -> Tensor:
    """Swaps the first two axes, of which one is divided into groups and the other shared by them.

    The groups stay on `grouped_axis`, so (groups * a, b, ...) becomes (groups * b, a, ...).
    """
    first, second, *rest = x.shape
    if groups == 1:
        return tp.moveaxis(x, 0, 1)
    if x.shape[grouped_axis] % groups:
        raise ValueError(f"cannot divide axis {grouped_axis} of {x.shape} into {groups} groups")
    if grouped_axis == 0:
        parts = tp.reshape(x, (groups, first // groups, second, *rest))
        return tp.reshape(tp.moveaxis(parts, 1, 2), (groups * second, first // groups, *rest))
    parts = tp.reshape(x, (first, groups, second // groups, *rest))
    swapped = tp.moveaxis(parts, (0, 2), (2, 0))
    return tp.reshape(swapped, (second // groups, groups * first, *rest))


def conv_transpose(
    x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, sizes: Sequence[int]
) -> Tensor:
    """The transpose of a convolution whose input has the spatial `sizes`: its input's gradient.

    `weight` is that convolution's, so its shape is (channels of x, out / groups, *window).
    """
    stride, padding, dilation, groups = geometry
    reach = spans(weight.shape[2:], dilation)
    low = [span - 1 - amount for span, amount in zip(reach, padding, strict=True)]
    dilated = zip(sizes, padding, spans(x.shape[2:], stride), strict=True)
    high = [size + amount - length for size, amount, length in dilated]
    flipped = tp.flip(_swap_within_groups(weight, groups, 0), axis=list(range(2, weight.ndim)))
    return _conv(
        x,
        flipped,
        bias,
        padding=interleaved(low, high),
        dilation=dilation,
        groups=groups,
        input_dilation=stride,
    )


def weight_gradient(x: Tensor, grad: Tensor, geometry: Geometry, window: Sequence[int]) -> Tensor:
    """The gradient of the weight of a convolution of `x`, whose result has the gradient `grad`."""
    stride, low, dilation, groups = geometry
    lengths = zip(spans(grad.shape[2:], stride), spans(window, dilation), strict=True)
    read = [moved + span - 1 for moved, span in lengths]
    high = [n - size - amount for n, size, amount in zip(read, x.shape[2:], low, strict=True)]
    by_batch = Geometry(dilation, low, stride, groups)
    result = conv(_swap_within_groups(x, groups, 1), tp.moveaxis(grad, 0, 1), None, by_batch, high)
    return tp.moveaxis(result, 0, 1)
