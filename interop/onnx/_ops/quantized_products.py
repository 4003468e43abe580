"""Products and convolutions of quantised tensors. Those of two integers are exact sums."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import Any

import tensorplug as tp
from tensorplug import DType, Tensor
from tensorplug._frontend.convolution import spans

from . import windows
from .operands import Optional, cast, plus, squeezed, widened
from .quantization import quantize, spread
from .table import MICROSOFT, OWN, choice, row

_pad = tp.op("pad")
_wide_matmul = tp.op("wide_matmul")
# Up to so many products of two differences of bytes, a sum is exact in float32.
_EXACT_TERMS = 2**24 // 255**2


@row("Signed", domain=OWN)
def _signed(x: Tensor, zero: Optional) -> tuple[Tensor, Tensor]:
    """Returns bytes as int8, and the int32 zero point with which they mean the same."""
    shift = choice("the dtype", x.dtype, {tp.int8: 0, tp.uint8: -128})
    if zero is None:
        zero = tp.zeros((), dtype=tp.int32, device=x.device)
    zero = cast(squeezed(zero), tp.int32)
    return (tp.bitcast(x ^ 128, tp.int8), zero + shift) if shift else (x, zero)


@row("IntegerWeights", domain=OWN)
def _integer_weights(b: Tensor, zero: Optional) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the weights as int8, their zero point, and each column's sum less its zero points."""
    (b, zero), depth = _signed(b, zero), -min(b.ndim, 2)
    return (
        b,
        zero,
        tp.sum(b, axis=depth, dtype=tp.int32, keepdims=b.ndim > 2) - zero * b.shape[depth],
    )


@row("MatMulPrepared", domain=OWN)
def _matmul_prepared(
    a: Tensor, a_zero: Tensor, b: Tensor, b_zero: Optional, b_sums: Tensor
) -> Tensor:
    """Multiplies the bytes as they are, and then corrects the sums for the zero points."""
    if b.ndim == 1:
        return _matmul_prepared(a, a_zero, b[:, None], b_zero, b_sums)[..., 0]
    if a.ndim == 1:
        return _matmul_prepared(a[None], a_zero, b, b_zero, b_sums)[..., 0, :]
    y = _wide_matmul(a, b) + -(a_zero[:, None] if a_zero.ndim == 1 else a_zero) * b_sums
    return y if b_zero is None else y - tp.sum(a, axis=-1, dtype=tp.int32, keepdims=True) * b_zero


@row("MatMulInteger")
def _matmul_integer(
    a: Tensor, b: Tensor, a_zero: Optional = None, b_zero: Optional = None
) -> Tensor:
    return _matmul_prepared(*_signed(a, a_zero), *_integer_weights(b, b_zero))


def _centred(x: Tensor, zero: Optional, dtype: DType) -> Tensor:
    return cast(x, dtype) if zero is None else cast(x, dtype) - cast(spread(zero, x, 0), dtype)


@row("ConvInteger")
def _conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Optional = None,
    w_zero: Optional = None,
    *,
    group: int = 1,
    kernel_shape: object = None,
    **how: Any,
) -> Tensor:
    depth = math.prod(w.shape[1:])
    if depth <= _EXACT_TERMS:
        operands = _centred(x, x_zero, tp.float32), _centred(w, w_zero, tp.float32)
        return cast(windows.conv(*operands, group=group, **how), tp.int32)
    at = windows.windows_of(x.shape[2:], w.shape[2:], **how)
    counts = at.counts(x.shape[2:])
    padded = _pad(_centred(x, x_zero, tp.int16), low=[0, 0, *at.low], high=[0, 0, *at.high])
    taps = []
    for tap in itertools.product(*map(range, at.size)):
        axes = zip(tap, at.dilation, spans(counts, at.stride), at.stride, strict=True)
        taps.append(padded[(..., *(slice(i * gap, i * gap + n, step) for i, gap, n, step in axes))])
    columns = tp.reshape(tp.stack(taps, axis=2), (x.shape[0], group, depth, math.prod(counts)))
    filters = tp.reshape(_centred(w, w_zero, tp.int16), (group, w.shape[0] // group, depth))
    return tp.reshape(_wide_matmul(filters, columns), (x.shape[0], w.shape[0], *counts))


@row("Rescale", domain=OWN)
def _rescale(sums: Tensor, scale: Tensor, bias: Optional = None, *, channels_first: bool) -> Tensor:
    """Turns integer sums into floats. There is one scale, or one for each channel."""
    axis = 1 if channels_first else -1
    y = cast(sums, tp.float32) * spread(scale, sums, axis)
    return plus(y, spread(bias, y, 1) if channels_first and bias is not None else bias)


@row("QLinearMatMul")
def _qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    by_row = a_scale[:, None] if a_scale.ndim == 1 and a_scale.size > 1 else squeezed(a_scale)
    sums = cast(_matmul_integer(a, b, a_zero, b_zero), tp.float32)
    return quantize(sums * (widened(by_row) * widened(squeezed(b_scale))), scale, zero)


@row("QLinearConv")
def _qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Optional = None,
    **how: Any,
) -> Tensor:
    sums = _conv_integer(x, w, x_zero, w_zero, **how)
    sums = sums if bias is None else sums + spread(bias, sums, 1)
    return quantize(_rescale(sums, x_scale * w_scale, channels_first=True), scale, zero)


@row("QGemm", domain=MICROSOFT)
def _qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Optional = None,
    scale: Optional = None,
    zero: Optional = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    sums = _matmul_integer(a.mT if transA else a, b.mT if transB else b, a_zero, b_zero)
    y = _rescale(plus(sums, c), a_scale * b_scale * alpha, channels_first=False)
    return y if scale is None else quantize(y, scale, zero)


def _unusual_groups(has: list[bool], attributes: Mapping[str, Any]) -> str | None:
    bits = attributes.get("bits", 4)
    return "g_idx" if any(has[4:5]) else None if bits in (4, 8) else f"{bits} bits"


@row("MatMulNBits", domain=MICROSOFT, lacks=_unusual_groups)
def _matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Optional = None,
    groups: None = None,
    bias: Optional = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    blocks = -(-K // block_size)
    scales, middle = tp.reshape(scales, (N, blocks)), 2 ** (bits - 1)
    if zeros is not None:
        zeros = tp.reshape(zeros, (N, -1))
        if bits == 4 and zeros.dtype is tp.uint8:
            zeros = tp.reshape(tp.stack([zeros & 15, zeros >> 4], axis=-1), (N, -1))[:, :blocks]
    offsets = -scales * (middle if zeros is None else cast(zeros, scales.dtype))
    if K % block_size:
        a = _pad(a, low=[0] * a.ndim, high=[0] * (a.ndim - 1) + [-K % block_size])
    return plus(tp.nn.quantized_matmul(a, tp.reshape(b, (N, -1)), scales, offsets, bits=bits), bias)
