"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import tensorplug as tp
from tensorplug import Tensor
from tensorplug._frontend import convolution, indexing, pooling, unfolding
from tensorplug._frontend.convolution import Geometry, spans
from tensorplug._frontend.pooling import Windows

from .operands import Ints, Optional, cast, plus, widened
from .table import MICROSOFT, choice, own, row

# Whether an odd amount of automatic padding has more at the end.
_MORE_AT_END = {"SAME_UPPER": True, "SAME_LOWER": False, "NOTSET": False, "VALID": False}


def _halves(totals: Ints, auto_pad: str) -> list[int]:
    """Splits the padding of each axis, and returns it in ONNX's order."""
    low = [(total + (not _MORE_AT_END[auto_pad])) // 2 for total in totals]
    return low + [total - n for total, n in zip(totals, low, strict=True)]


def windows_of(
    lengths: Ints,
    kernel_shape: Ints,
    strides: Ints | None = None,
    pads: Ints | None = None,
    dilations: Ints | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Windows:
    rank = len(kernel_shape)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    choice("auto_pad", auto_pad := auto_pad or "NOTSET", _MORE_AT_END)
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    if {len(lengths), len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise ValueError(
            f"the window {[*kernel_shape]}, strides {strides}, dilations {dilations} and "
            f"pads {pads} do not all fit the spatial shape {[*lengths]}"
        )
    if auto_pad.startswith("SAME"):
        axes = zip(lengths, strides, spans(kernel_shape, dilations), strict=True)
        pads = _halves(
            [max((n - 1) // step * step + span - n, 0) for n, step, span in axes], auto_pad
        )
    return Windows(kernel_shape, strides, pads[:rank], pads[rank:], dilations, bool(ceil_mode))


@row("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Optional = None,
    *,
    group: int = 1,
    kernel_shape: Ints = (),
    **how: Any,
) -> Tensor:
    at = windows_of(x.shape[2:], w.shape[2:], **how)
    return convolution.conv(x, w, bias, Geometry(at.stride, at.low, at.dilation, group), at.high)


@row("FusedConv", domain=MICROSOFT)
def _fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Optional = None,
    addend: Optional = None,
    *,
    activation: str,
    activation_params: Sequence[float] = (),
    **how: Any,
) -> Tensor:
    names = "Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"
    function = choice("activation", activation, {name: own(name).function for name in names})
    parameters = () if activation == "HardSwish" else activation_params
    return function(plus(conv(x, w, bias, **how), addend), *parameters)


@row("ConvTranspose")
def _conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Optional = None,
    *,
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    auto_pad: str = "NOTSET",
    **how: Any,
) -> Tensor:
    lengths, rank = x.shape[2:], x.ndim - 2
    at = windows_of(lengths, w.shape[2:], auto_pad=auto_pad, **how)
    axes = spans(lengths, at.stride), spans(at.size, at.dilation), output_padding or [0] * rank
    full = [n + span - 1 + more for n, span, more in zip(*axes, strict=True)]
    if output_shape or auto_pad.startswith("SAME"):
        same = [min(n * step, most) for n, step, most in zip(lengths, at.stride, full, strict=True)]
        sizes = output_shape[-rank:] if output_shape else same
        totals = [max(a - b, 0) for a, b in zip(full, sizes, strict=True)]
        low: Ints = _halves(totals, auto_pad or "NOTSET")[:rank]
    else:
        low, sizes = at.low, [n - a - b for n, a, b in zip(full, at.low, at.high, strict=True)]
    return convolution.conv_transpose(
        x, w, bias, Geometry(at.stride, low, at.dilation, group), sizes
    )


@row("MaxPool")
def _max_pool(
    x: Tensor, *, kernel_shape: Ints, storage_order: int = 0, outputs: int, **how: Any
) -> Any:
    lengths = x.shape[2:]
    at = windows_of(lengths, kernel_shape, **how)
    if outputs == 1:
        return pooling.max_pool(x, at)
    places, plane = pooling.argmax_pool(x, at), math.prod(lengths)
    if storage_order:  # The first spatial axis counts fastest.
        by_columns = tp.reshape(tp.arange(plane, device=x.device), lengths[::-1])
        places = tp.take(
            tp.reshape(tp.permute_dims(by_columns, [*range(len(lengths))][::-1]), -1), places
        )
    starts = tp.arange(x.shape[0] * x.shape[1], device=x.device) * plane
    return pooling.max_pool(x, at), places + tp.reshape(starts, (*x.shape[:2], *[1] * len(lengths)))


@row("AveragePool")
def average_pool(
    x: Tensor, *, kernel_shape: Ints, count_include_pad: int = 0, **how: Any
) -> Tensor:
    at = windows_of(x.shape[2:], kernel_shape, **how)
    return cast(pooling.avg_pool(widened(x), at, bool(count_include_pad)), x.dtype)


@row("LpPool")
def _lp_pool(x: Tensor, *, kernel_shape: Ints, p: int = 2, **how: Any) -> Tensor:
    sums = pooling.sum_pool(abs(widened(x)) ** p, windows_of(x.shape[2:], kernel_shape, **how))
    return cast(sums ** (1 / p), x.dtype)


def _spatial(x: Tensor) -> dict[str, Any]:
    return {"axis": [*range(2, x.ndim)], "keepdims": True}


row("GlobalAveragePool")(lambda x: tp.mean(x, **_spatial(x)))
row("GlobalMaxPool")(lambda x: tp.max(x, **_spatial(x)))


@row("GlobalLpPool")
def _global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return cast(tp.sum(abs(widened(x)) ** p, **_spatial(x)) ** (1 / p), x.dtype)


@row("MaxUnpool", numbers="output_shape")
def _max_unpool(
    x: Tensor, places: Tensor, output_shape: Ints | None = None, *, kernel_shape: Ints, **how: Any
) -> Tensor:
    at = windows_of(x.shape[2:], kernel_shape, **how)
    axes = zip(spans(x.shape[2:], at.stride), at.size, at.low, at.high, strict=True)
    shape = output_shape or (*x.shape[:2], *(n + size - 1 - a - b for n, size, a, b in axes))
    zeros = tp.zeros(math.prod(shape), dtype=x.dtype, device=x.device)
    return tp.reshape(indexing.scatter(zeros, places, x, 0), shape)


@row("Col2Im", numbers="image_shape block_shape")
def _col2im(x: Tensor, image_shape: Ints, block_shape: Ints, **how: Any) -> Tensor:
    return unfolding.fold(x, image_shape, windows_of(image_shape, block_shape, **how))
