"""Conversions between dtypes."""

from __future__ import annotations

import tensorplug as tp
from tensorplug import DType, Tensor

from .operands import INTEGERS, cast, widened
from .table import choice, row

_GREATEST = {
    tp.float8_e4m3fn: 448,
    tp.float8_e4m3fnuz: 240,
    tp.float8_e5m2: 57344,
    tp.float8_e5m2fnuz: 57344,
}


@row("Cast")
def convert(x: Tensor, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    if x.dtype is to:
        return x
    if to is tp.float8_e8m0fnu:
        return _power_of_two(cast(x, tp.float32), saturate, round_mode)
    if to in _GREATEST and saturate:
        x = tp.clip(
            cast(x, tp.float64 if x.dtype is tp.float64 else tp.float32),
            -_GREATEST[to],
            _GREATEST[to],
        )
    elif to in INTEGERS and to.itemsize < 4 and x.dtype not in INTEGERS:
        x = cast(widened(x), tp.int32)  # So that it wraps around as in ONNX Runtime.
    return cast(x, to)


def _power_of_two(x: Tensor, saturate: int, round_mode: str) -> Tensor:
    """Returns `x` as float8_e8m0fnu, which is the exponent of a float32."""
    carry = choice("round_mode", round_mode, {"up": (1 << 23) - 1, "nearest": 1 << 22, "down": 0})
    exponent = (tp.bitcast(abs(x), tp.uint32) + carry) >> 23
    exponent = tp.where(tp.isnan(x), 255, tp.minimum(exponent, 254 if saturate else 255))
    return tp.bitcast(cast(exponent, tp.uint8), tp.float8_e8m0fnu)


@row("CastLike")
def _convert_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return convert(x, to=like.dtype, saturate=saturate, round_mode=round_mode)


@row("BitCast")
def _bit_cast(x: Tensor, *, to: DType) -> Tensor:
    if to.itemsize != x.dtype.itemsize:
        raise ValueError(f"{x.dtype.name} and {to.name} differ in size")
    bits = cast(x, tp.uint8) if x.dtype is tp.bool else x
    return cast(tp.bitcast(bits, tp.uint8 if to is tp.bool else to), to)
