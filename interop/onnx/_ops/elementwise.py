"""Arithmetic, comparisons, logic and activations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorplug as tp
from tensorplug import Tensor

from .operands import INTEGERS, cast, plus, squeezed, widened
from .table import MICROSOFT, OWN, choice, row, rows

# Each of these is our op of the same name, or of the name after the colon.
_UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsNaN Log Log1p
    Reciprocal Round Sign Sin Sinh Sqrt Tan Tanh BitwiseNot:bitwise_invert Neg:negative
    Not:logical_not Relu:nn.relu Sigmoid:nn.sigmoid"""
_BINARY = """Add Equal Greater Less Sub:subtract Mul:multiply GreaterOrEqual:greater_equal
    LessOrEqual:less_equal And:logical_and Or:logical_or Xor:logical_xor BitwiseAnd:bitwise_and
    BitwiseOr:bitwise_or BitwiseXor:bitwise_xor"""


def _unary(op: Any) -> Callable[..., Tensor]:
    return lambda x: op(x)


def _binary(op: Any) -> Callable[..., Tensor]:
    def run(a: Tensor, b: Tensor) -> Tensor:
        if a.dtype is not b.dtype:  # We would promote them, and ONNX does not.
            raise TypeError(f"its inputs have the dtypes {a.dtype.name} and {b.dtype.name}")
        return op(a, b)

    return run


for _entries, _form in (_UNARY, _unary), (_BINARY, _binary):
    for _entry in _entries.split():
        _theirs, _, _ours = _entry.partition(":")
        row(_theirs)(_form(tp.op(_ours or _theirs.lower())))


def _divide(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype not in INTEGERS:
        return a / b
    # ONNX rounds towards zero, and we round down.
    return a // b + cast((a % b != 0) & ((a < 0) != (b < 0)), a.dtype)


row("Div")(_binary(_divide))


@row("Mod")
def _mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    if not fmod:
        return a % b
    return a - _divide(a, b) * b if a.dtype in INTEGERS else tp.copysign(abs(a) % abs(b), a)


@row("Pow")
def _pow(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype not in INTEGERS:
        return x ** cast(y, x.dtype) if x.dtype.itemsize > 2 else cast(widened(x) ** y, x.dtype)
    if y.dtype not in INTEGERS:
        return cast(x**y, x.dtype)
    # To a negative power, only 1 and -1 do not round to zero.
    power = x ** cast(abs(y), x.dtype)
    return tp.where((y >= 0) | (abs(x) == 1), power, 0)


@row("Clip")
def _clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    if x.dtype not in INTEGERS:  # A bound that is left out is the last finite number.
        greatest = tp.finfo(x.dtype).max
        min, max = -greatest if min is None else min, greatest if max is None else max
    for bound, limit in (min, tp.maximum), (max, tp.minimum):
        if bound is not None:
            x = limit(x, squeezed(bound) if isinstance(bound, Tensor) else bound)
    return x


@row("Shrink")
def _shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    real = x / 1 if x.dtype in INTEGERS else x
    return cast(
        tp.where(real < -lambd, real + bias, tp.where(real > lambd, real - bias, 0)), x.dtype
    )


@row("IsInf")
def _is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    x = widened(x)
    return tp.isinf(x) & tp.where(
        x < 0, bool(detect_negative), tp.full_like(x, detect_positive, dtype=tp.bool)
    )


@row("BitShift")
def _bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    shifts = {"LEFT": tp.bitwise_left_shift, "RIGHT": tp.bitwise_right_shift}
    return choice("direction", direction, shifts)(x, y)


@row("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return tp.nn.gelu(x, choice("approximate", approximate, {"none": False, "tanh": True}))


def _leaky(x: Tensor, slope: Any) -> Tensor:
    return tp.where(x < 0, x * slope, x)


def _elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return tp.where(x < 0, tp.expm1(x) * alpha, x)


def _hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return tp.clip(x * alpha + beta, 0, 1)


def _swish(x: Tensor, alpha: float = 1.0) -> Tensor:
    return tp.nn.silu(x) if alpha == 1 else x * tp.nn.sigmoid(x * alpha)


def _leaky_relu(x: Tensor, alpha: float = 0.01) -> Tensor:
    return _leaky(x, alpha)


def _thresholded_relu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return tp.where(x > alpha, x, 0)


def _softplus(x: Tensor) -> Tensor:
    return tp.maximum(x, 0) + tp.log1p(tp.exp(-abs(x)))


# The activations that recurrent layers name too. Their attributes come in the order alpha, beta.
ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "Elu": _elu,
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": _leaky_relu,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "ThresholdedRelu": _thresholded_relu,
}
rows(ACTIVATIONS)
rows(
    {
        "Celu": lambda x, alpha=1.0: tp.where(x < 0, tp.expm1(x / alpha) * alpha, x),
        "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6),
        "Max": lambda first, *others: functools.reduce(tp.maximum, others, first),
        "Mean": lambda first, *others: sum(others, first) / (1 + len(others)),
        "Min": lambda first, *others: functools.reduce(tp.minimum, others, first),
        "Mish": lambda x: x * tp.tanh(_softplus(x)),
        "PRelu": _leaky,
        "Selu": lambda x, alpha=1.6732631921768188, gamma=1.0507010221481323: (
            _elu(x, alpha) * gamma
        ),
        "Sum": lambda first, *others: sum(others, first),
        "Swish": _swish,
        "Where": lambda condition, x, y: tp.where(condition, x, y),
    }
)


def _recognised(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Makes the row of an op that replaces several nodes.

    Their constants had the rank `rank`, and broadcasting would have given the result at least that.
    """
    return lambda x, rank, **attributes: function(x if x.ndim >= rank else x[None], **attributes)


rows(
    {"Gelu": _recognised(gelu), "Silu": _recognised(_swish), "Square": _recognised(tp.square)}, OWN
)


rows(
    {
        "Gelu BiasGelu": lambda x, bias=None: gelu(plus(x, bias)),
        "FastGelu": lambda x, bias=None: gelu(plus(x, bias), approximate="tanh"),
        "QuickGelu": lambda x, alpha=1.702: _swish(x, alpha),
    },
    MICROSOFT,
)
