"""Quantisation, and the ops that dequantise their inputs and quantise their results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorplug as tp
from tensorplug import DType, Tensor
from tensorplug._frontend.indexing import along, on_axis

from . import windows
from .casts import convert
from .elementwise import ACTIVATIONS
from .operands import INTEGERS, Optional, axis_of, cast, squeezed, widened
from .table import MICROSOFT, find, row


def spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Shapes a scale or a zero point to broadcast against `x`."""
    if parameter.size == 1:
        return squeezed(parameter)
    axis = axis_of(axis, x.ndim)
    if not block_size:
        return on_axis(parameter, axis, x.ndim)
    return tp.repeat(parameter, block_size, axis=axis)[along(axis, slice(x.shape[axis]))]


@row("QuantizeLinear")
@row("QuantizeLinear", domain=MICROSOFT)
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Optional = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    saturate: int = 1,
    precision: int = 0,
) -> Tensor:
    dtype = output_dtype or (tp.uint8 if zero is None else zero.dtype)
    y = cast(x, tp.float32) / cast(spread(scale, x, axis, block_size), tp.float32)
    y = tp.round(y) if dtype in INTEGERS else y
    if zero is not None:
        y = y + cast(spread(zero, x, axis, block_size), tp.float32)
    # Our casts to integers saturate.
    return cast(y, dtype) if dtype in INTEGERS else convert(y, to=dtype, saturate=saturate)


@row("DequantizeLinear")
@row("DequantizeLinear", domain=MICROSOFT)
def _dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Optional = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Tensor:
    y = cast(x, tp.float32)
    if zero is not None:
        y = y - cast(spread(zero, x, axis, block_size), tp.float32)
    return cast(y * widened(spread(scale, x, axis, block_size)), output_dtype or scale.dtype)


@row("DynamicQuantizeLinear")
def _dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    some = x if x.size else tp.zeros((), dtype=x.dtype, device=x.device)
    low, high = tp.minimum(tp.min(some), 0), tp.maximum(tp.max(some), 0)
    scale = tp.where(high == low, 1, (high - low) / 255)
    zero = cast(tp.round(-low / scale), tp.uint8)
    return quantize(x, scale, zero), scale, zero


def rounded_to_bytes(x: Tensor) -> Tensor:
    """Returns the floats that dynamic quantisation leaves of `x`."""
    return _dequantize(*_dynamic_quantize(x))


def _between_scales(function: Callable[..., Tensor], count: int) -> Callable[..., Tensor]:
    """Each of the `count` operands comes with its scale and zero point. The result's are last."""

    def run(*inputs: Any, **attributes: Any) -> Tensor:
        operands = [_dequantize(*inputs[3 * i : 3 * i + 3]) for i in range(count)]
        y = function(*operands, **attributes)
        return quantize(y, *inputs[3 * count :], output_dtype=inputs[0].dtype)

    return run


def _global_average(x: Tensor, channels_last: int = 0) -> Tensor:
    first = 1 if channels_last else 2
    return tp.mean(x, axis=[*range(first, first + x.ndim - 2)], keepdims=True)


def _average(x: Tensor, channels_last: int = 0, **how: Any) -> Tensor:
    if not channels_last:
        return windows.average_pool(x, **how)
    return tp.moveaxis(windows.average_pool(tp.moveaxis(x, -1, 1), **how), 1, -1)


def _softmax(x: Tensor, opset: int, axis: int = -1) -> Tensor:
    return find("", "Softmax", opset).function(x, axis)  # type: ignore[union-attr]


@row("QLinearConcat", domain=MICROSOFT)
def _qlinear_concat(scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    parts = [_dequantize(*inputs[i : i + 3]) for i in range(0, len(inputs), 3)]
    return quantize(tp.concat(parts, axis=axis), scale, zero)


_BETWEEN_SCALES: dict[str, tuple[Any, int]] = {
    "Add": (tp.add, 2),
    "AveragePool": (_average, 1),
    "GlobalAveragePool": (_global_average, 1),
    "LeakyRelu": (ACTIVATIONS["LeakyRelu"], 1),
    "Mul": (tp.multiply, 2),
    "Sigmoid": (tp.nn.sigmoid, 1),
    "Softmax": (_softmax, 1),
}
for _name, _entry in _BETWEEN_SCALES.items():
    row(f"QLinear{_name}", domain=MICROSOFT)(_between_scales(*_entry))
