"""Activations, softmax, and their gradients."""

from __future__ import annotations

import math

import torch

import tensorplug as tp
from tensorplug import Tensor
from tensorplug._frontend.indexing import along

from .arithmetic import clamp
from .checks import as_vector, axis_of, require
from .dtypes import (
    COMPLEX,
    FLOATS,
    INEXACT,
    INTEGERS,
    REAL_NUMERIC,
    Number,
    cast,
    check_dtype,
    conjugated,
    fitted,
    formula,
    ours,
    widened,
)
from .factories import zeros_beside
from .fusion import fused
from .table import Function, row, rows


@row("relu")
def _relu(x: Tensor) -> Tensor:
    check_dtype(x.dtype, REAL_NUMERIC)
    return tp.nn.relu(x)


@row("sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    if x.dtype in COMPLEX:
        return 1 / (1 + tp.exp(-x))
    return tp.nn.sigmoid(x if x.dtype in FLOATS else cast(x, ours(None)))


@row("silu")
def _silu(x: Tensor) -> Tensor:
    check_dtype(x.dtype, INEXACT)
    return tp.nn.silu(x) if x.dtype in FLOATS else x * sigmoid(x)


def _silu_backward(grad: Tensor, x: Tensor) -> Tensor:
    s = sigmoid(x)
    return grad * conjugated(s * (1 + x * (1 - s)))


def _is_tanh(approximate: str) -> bool:
    require(approximate in ("none", "tanh"), "approximate must be either 'none' or 'tanh'")
    return approximate == "tanh"


@row("gelu")
def _gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    check_dtype(x.dtype, FLOATS)
    return tp.nn.gelu(x, _is_tanh(approximate))


def _gelu_backward(grad: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    square, scale = x * x, math.sqrt(2 / math.pi)
    if not _is_tanh(approximate):
        density = tp.exp(square * -0.5) * (scale / 2)
        return grad * (tp.erf(x * math.sqrt(0.5)) * 0.5 + 0.5 + x * density)
    t = tp.tanh(x * (square * (0.044715 * scale) + scale))
    slope = square * (3 * 0.044715 * scale) + scale
    return grad * 0.5 * (1 + t + x * (1 - t * t) * slope)


def _elu(x: Tensor, alpha: Number = 1, scale: Number = 1, input_scale: Number = 1) -> Tensor:
    return tp.where(x > 0, x * scale, tp.expm1(x * input_scale) * (alpha * scale))


@row("celu")
def _celu(x: Tensor, alpha: Number = 1.0) -> Tensor:
    require(alpha != 0, "alpha cannot be 0 for CELU")
    return formula(_elu)(x, alpha, 1, 1 / alpha)


@row("hardtanh")
def _hardtanh(x: Tensor, min_val: Number = -1, max_val: Number = 1) -> Tensor:
    check_dtype(x.dtype, REAL_NUMERIC)
    if x.dtype in INTEGERS:
        min_val, max_val = int(min_val), int(max_val)
    return clamp(x, min_val, max_val)


@row("threshold")
def _threshold(x: Tensor, threshold: Number, value: Number) -> Tensor:
    check_dtype(x.dtype, REAL_NUMERIC)
    return tp.where(x <= fitted(threshold, x.dtype), fitted(value, x.dtype), x)


def _hardshrink(x: Tensor, lambd: Number = 0.5) -> Tensor:
    check_dtype(x.dtype, FLOATS)
    return tp.where(abs(x) <= lambd, 0, x)


def _softplus(x: Tensor, beta: Number = 1, threshold: Number = 20) -> Tensor:
    scaled = x * beta
    return tp.where(scaled > threshold, x, tp.log1p(tp.exp(scaled)) / beta)


def _hardsigmoid(x: Tensor) -> Tensor:
    return tp.clip(x + 3, 0, 6) / 6


_log_sigmoid = formula(lambda x: tp.minimum(x, 0) - tp.log1p(tp.exp(-abs(x))))


def _glu(x: Tensor, dim: int = -1) -> Tensor:
    axis = axis_of(dim, x.ndim)
    require(x.ndim and x.shape[axis] % 2 == 0, "the dimension to halve must have an even size")
    half = x.shape[axis] // 2
    return x[along(axis, slice(half))] * sigmoid(x[along(axis, slice(half, None))])


def _along_dim(op: Function) -> Function:
    def run(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
        check_dtype(x.dtype, FLOATS)
        x = widened(x) if half_to_float else x
        return op(x, dim) if x.ndim else op(x[None], dim)[0]

    return run


_softmax = row("_softmax")(_along_dim(tp.nn.softmax))
row("_log_softmax")(_along_dim(tp.nn.log_softmax))


@row("_safe_softmax")
def _safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    masked = tp.all(as_vector(x) == -math.inf, axis=dim, keepdims=True)
    result = _softmax(cast(x, ours(dtype, x.dtype)), dim, False)
    return tp.reshape(tp.where(masked, 0, result), x.shape)


def _softmax_gradient(function: Function) -> Function:
    def run(grad: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
        check_dtype(grad.dtype, FLOATS)
        axis = axis_of(dim, grad.ndim) if grad.ndim else None
        result = function(
            widened(grad), widened(output), lambda x: tp.sum(x, axis=axis, keepdims=True)
        )
        return cast(result, ours(input_dtype))

    return fused(run)


rows(
    {
        "_softmax_backward_data": _softmax_gradient(lambda g, y, total: (g - total(g * y)) * y),
        "_log_softmax_backward_data": _softmax_gradient(
            lambda g, y, total: g - tp.exp(y) * total(g)
        ),
        "threshold_backward": lambda grad, x, threshold: tp.where(x <= threshold, 0, grad),
        "hardtanh_backward": lambda grad, x, min_val, max_val: tp.where(
            (x <= min_val) | (x >= max_val), 0, grad
        ),
        "hardshrink_backward softshrink_backward": lambda grad, x, lambd: tp.where(
            abs(x) <= lambd, 0, grad
        ),
        "sigmoid_backward": fused(
            formula(lambda grad, y: grad * conjugated((1 - y) * y), 2, INEXACT)
        ),
        "tanh_backward": fused(formula(lambda grad, y: grad * conjugated(1 - y * y), 2, INEXACT)),
        "silu_backward": fused(formula(_silu_backward, 2, INEXACT)),
        "gelu_backward": fused(formula(_gelu_backward, 2)),
        "log_sigmoid_forward": lambda x: (_log_sigmoid(x), zeros_beside(x, x.shape)),
        "log_sigmoid_backward": formula(lambda grad, x, buffer: grad * sigmoid(-x), 2),
        "glu": formula(_glu),
        "_prelu_kernel": formula(lambda x, weight: tp.where(x > 0, x, x * weight), 2),
        "hardshrink": _hardshrink,
        "elu": formula(_elu),
        "softplus": formula(_softplus),
        "mish": fused(formula(lambda x: x * tp.tanh(_softplus(x)))),
        "hardsigmoid": fused(formula(_hardsigmoid)),
        "hardswish": fused(formula(lambda x: x * _hardsigmoid(x))),
        "leaky_relu": formula(
            lambda x, negative_slope=0.01: tp.where(x > 0, x, x * negative_slope)
        ),
    }
)
