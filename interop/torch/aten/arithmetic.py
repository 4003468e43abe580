"""Elementwise arithmetic."""

from __future__ import annotations

import math

import tensorplug as tp
from tensorplug import DType, Tensor

from .checks import require, unless
from .dtypes import (
    ANY,
    COMPLEX,
    EXACT,
    FLOATS,
    HALVES,
    INEXACT,
    INTEGERS,
    NUMERIC,
    REAL,
    REAL_NUMERIC,
    Number,
    Operand,
    as_tensors,
    cast,
    check_dtype,
    conjugated,
    converted,
    factor,
    fitted,
    float_type,
    formula,
    ours,
    promoted,
    result_type,
    same_dtype,
    widened,
)
from .fusion import fused
from .table import Function, row, rows

_complex = tp.op("complex")
_LN2 = math.log(2)


def unary(op: Function, allowed: frozenset[DType] = ANY) -> Function:
    def run(x: Tensor) -> Tensor:
        if x.dtype not in allowed:
            check_dtype(x.dtype, allowed)
        return op(x)

    return run


def float_unary(op: Function) -> Function:
    return lambda x: op(x if x.dtype in INEXACT else cast(x, ours(None)))


def binary(
    op: Function, allowed: frozenset[DType] = ANY, result: Function = result_type
) -> Function:
    """An op of ours that means the same as PyTorch's, once the operands are promoted."""
    floats, long = allowed & FLOATS, tp.int64 if tp.int64 in allowed else None

    def run(x: Operand, other: Operand) -> Operand:
        if type(x) is Tensor:
            dtype, kind = x.dtype, type(other)
            if kind is Tensor:
                if dtype is other.dtype and dtype in allowed:
                    return op(x, other)
            elif (dtype in floats and kind is not complex) or (
                dtype is long and kind is int and other < 2**63
            ):
                return op(x, other)
        dtype = result(x, other)
        check_dtype(dtype, allowed)
        return op(converted(x, dtype), converted(other, dtype))

    return run


def _scaling(op: Function, allowed: frozenset[DType], result: Function) -> Function:
    """As `binary`, but a 0-d second operand is not rounded to the half dtype of the first."""
    general = binary(op, allowed, result)

    def run(x: Operand, other: Operand) -> Operand:
        if type(x) is Tensor is type(other):
            dtype = x.dtype
            if dtype is other.dtype and dtype in allowed:
                return op(x, other)
            if dtype in HALVES and result(x, other) is dtype and other.ndim == 0:
                return cast(op(widened(x), cast(other, tp.float32)), dtype)
        return general(x, other)

    return run


_add = binary(tp.add)
_real_logaddexp = binary(tp.logaddexp, FLOATS)
multiply = _scaling(tp.multiply, ANY, result_type)
_divide = _scaling(tp.divide, INEXACT, float_type)


def _check_alpha(alpha: Number, dtype: DType) -> None:
    if dtype in EXACT and isinstance(alpha, float):
        raise RuntimeError("for integral tensors, alpha must not be a floating point number")
    require(dtype in COMPLEX or not isinstance(alpha, complex), "alpha must not be complex")
    require(dtype is tp.bool or not isinstance(alpha, bool), "a bool alpha needs bool tensors")


def _with_factor(function: Function, count: int, allowed: frozenset[DType]) -> Function:
    """A formula whose last argument is a number that changes from call to call, such as a rate."""
    program = fused(function)
    return formula(lambda *args: program(*args[:-1], factor(args[-1], args[0])), count, allowed)


_add_scaled = _with_factor(lambda x, y, alpha: x + y * alpha, 2, ANY)
_add_product = _with_factor(lambda x, a, b, value: x + a * value * b, 3, NUMERIC)
_add_quotient = _with_factor(lambda x, a, b, value: x + a * value / b, 3, INEXACT)


@row("add.Tensor add.Scalar")
def add(x: Operand, other: Operand, alpha: Number = 1) -> Operand:
    if alpha == 1:
        if type(x) is Tensor is type(other) and x.dtype is other.dtype:
            return x + other
        return _add(x, other)
    if type(alpha) is not float or type(x) is not Tensor or x.dtype not in FLOATS:
        _check_alpha(alpha, result_type(x, other))
    return _add_scaled(x, other, alpha)


@row("sub.Tensor sub.Scalar")
def subtract(x: Operand, other: Operand, alpha: Number = 1) -> Operand:
    for operand in (x, other):
        if type(operand) is bool or (type(operand) is Tensor and operand.dtype is tp.bool):
            raise RuntimeError("subtraction of bool tensors is not supported; use `^` or `~`")
    if alpha != 1:
        return add(x, other, -alpha)
    x, other = promoted(x, other)
    return x - other


def _divisor(y: Tensor) -> Tensor:
    return y if y.dtype in INEXACT else unless(y == 0, y, "ZeroDivisionError")


def _dividing(function: Function) -> Function:
    """Division with an integer quotient. As on PyTorch's CPU, an integer 0 is refused."""

    def run(x: Operand, other: Operand) -> Operand:
        dtype = result_type(x, other)
        check_dtype(dtype, REAL_NUMERIC)
        x, y = as_tensors(dtype, x, other)
        is_known = type(other) is not Tensor and converted(other, dtype) != 0
        return function(x, y if is_known else _divisor(y))

    return run


def _fmod(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype in FLOATS:
        return tp.copysign(abs(x) % abs(y), x)
    rest = x % y
    return tp.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def _floor_quotient(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype not in FLOATS:
        return x // y
    # With an infinity, PyTorch follows Python, and our op the array API standard.
    quotient = tp.where(tp.isinf(y) & (x * y < 0), -1, x // y)
    return tp.where(tp.isinf(x) & (y != 0), math.nan, quotient)


_floor_divide = _dividing(_floor_quotient)
_trunc_divide = _dividing(
    lambda x, y: tp.trunc(x / y) if x.dtype in FLOATS else (x - _fmod(x, y)) // y
)


@row("div.Tensor_mode div.Scalar_mode")
def _divide_rounding(x: Operand, other: Operand, *, rounding_mode: str | None) -> Operand:
    modes = {None: _divide, "floor": _floor_divide, "trunc": _trunc_divide}
    require(rounding_mode in modes, "rounding_mode must be None, 'trunc' or 'floor'")
    return modes[rounding_mode](x, other)


@row("pow.Tensor_Tensor pow.Scalar")
def _power(x: Operand, exponent: Operand) -> Tensor:
    dtype = result_type(x, exponent)
    check_dtype(dtype, NUMERIC)
    x, exponent = as_tensors(dtype, x, exponent)
    if dtype in INEXACT:
        return tp.pow(x, exponent)
    # A negative power of an integer is 0, but for those of 1 and -1.
    negative = exponent < 0
    powers = tp.pow(x, tp.where(negative, exponent & 1, exponent))
    return tp.where(negative & (abs(x) != 1), 0, powers)


_rsqrt = formula(lambda x: 1 / tp.sqrt(x), 1, INEXACT, to_float=True)


@row("rsqrt")
def rsqrt(x: Tensor) -> Tensor:
    return 1 / tp.sqrt(x) if x.dtype is tp.float32 else _rsqrt(x)


_POWERS: dict[float, Function] = {
    1: lambda x: x,
    2: tp.square,
    3: fused(formula(lambda x: x * x * x, 1, INEXACT)),
    0.5: tp.sqrt,
    -0.5: rsqrt,
    -1: tp.reciprocal,
    -2: formula(lambda x: 1 / (x * x), 1, INEXACT),
}


@row("pow.Tensor_Scalar")
def power(x: Tensor, exponent: Number) -> Operand:
    if x.dtype not in FLOATS or type(exponent) is complex:
        x = cast(x, result_type(x, exponent))
    if x.dtype in INEXACT:
        return _POWERS[exponent](x) if exponent in _POWERS else tp.pow(x, exponent)
    require(exponent >= 0, "Integers to negative integer powers are not allowed.")
    if x.dtype is tp.bool:
        return x if exponent else tp.ones_like(x)
    return tp.pow(x, fitted(exponent, x.dtype))


@row("clamp clamp.Tensor")
def clamp(x: Tensor, min: Operand = None, max: Operand = None) -> Tensor:
    if x.dtype in FLOATS and type(min) in (int, float) and type(max) in (int, float) and min <= max:
        return tp.clip(x, fitted(min, x.dtype), fitted(max, x.dtype))
    bounds = [bound for bound in (min, max) if bound is not None]
    require(bounds, "at least one of 'min' or 'max' must not be None")
    dtype = result_type(x, *bounds)
    check_dtype(dtype, REAL)
    x, low, high = cast(x, dtype), _bound(min, dtype, -1), _bound(max, dtype, 1)
    x = x if low is None else tp.maximum(x, low)
    return x if high is None else tp.minimum(x, high)


def _bound(value: Operand, dtype: DType, side: int) -> Operand:
    """Converts a lower (-1) or an upper (1) bound. Gives None for one that cannot bind."""
    if value is None or type(value) is Tensor:
        return value if value is None else cast(value, dtype)
    if dtype in INTEGERS and converted(value, dtype) != value:
        require(value * side > 0, f"the bound {value} is out of range for {dtype}")
        return None
    return fitted(value, dtype)


def _sign(x: Tensor) -> Tensor:
    if x.dtype is tp.bool:
        return x
    return tp.where(abs(x) > 0, tp.sign(x), 0) if x.dtype in FLOATS else tp.sign(x)


def _round_to(x: Tensor, *, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals)
    return tp.round(x * scale) / scale if decimals >= 0 else tp.round(x / scale) * scale


@row("nan_to_num")
def _nan_to_num(
    x: Tensor, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    if x.dtype in COMPLEX:
        return _complex(*(_nan_to_num(f(x), nan, posinf, neginf) for f in (tp.real, tp.imag)))
    if x.dtype not in FLOATS:
        return x
    most = tp.finfo(x.dtype).max
    finite = tp.where(x == math.inf, most if posinf is None else posinf, x)
    finite = tp.where(x == -math.inf, -most if neginf is None else neginf, finite)
    return tp.where(tp.isnan(x), nan or 0.0, finite)


def _interpolate(x: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    # From the nearer end, so that both ends are exact.
    near = abs(weight) < 0.5
    return tp.where(near, weight, weight - 1) * (end - x) + tp.where(near, x, end)


_lerp_by_tensor = formula(_interpolate, 3, INEXACT)
_step_from = _with_factor(lambda x, end, weight: x + (end - x) * weight, 2, INEXACT)


@row("lerp.Scalar lerp.Tensor")
def _lerp(x: Tensor, end: Tensor, weight: Operand) -> Operand:
    same_dtype(x, end, weight if type(weight) is Tensor and weight.ndim else None)
    if type(weight) is Tensor:
        return _lerp_by_tensor(x, end, weight)
    return _step_from(x, end, weight) if abs(weight) < 0.5 else _step_from(end, x, 1 - weight)


@row("complex")
def _from_parts(real: Tensor, imag: Tensor) -> Tensor:
    same_dtype(real, imag)
    check_dtype(real.dtype, FLOATS - HALVES)
    return _complex(real, imag)


@row("polar")
def _polar(abs: Tensor, angle: Tensor) -> Tensor:
    same_dtype(abs, angle)
    check_dtype(abs.dtype, FLOATS)
    return _from_parts(abs * tp.cos(angle), abs * tp.sin(angle))


@row("logaddexp")
def _logaddexp(x: Tensor, other: Tensor) -> Tensor:
    return NotImplemented if result_type(x, other) in COMPLEX else _real_logaddexp(x, other)


@row("angle")
def _angle(x: Tensor) -> Tensor:
    if x.dtype in COMPLEX:
        return tp.atan2(tp.imag(x), tp.real(x))
    x = cast(x, float_type(x))
    return tp.where(tp.isnan(x), x, cast(tp.signbit(x), x.dtype) * math.pi)


def _ignoring_nan(op: Function) -> Function:
    return formula(
        lambda x, y: tp.where(tp.isnan(x), y, tp.where(tp.isnan(y), x, op(x, y))), 2, REAL
    )


_FLOAT_FUNCTIONS = (
    "acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log10 log1p log2 reciprocal sin "
    "sinh sqrt tan tanh"
)
rows({name: float_unary(tp.op(name)) for name in _FLOAT_FUNCTIONS.split()})
rows({name: unary(tp.op(name), REAL_NUMERIC) for name in ("ceil", "floor", "round", "trunc")})
rows(
    {
        "abs": unary(tp.abs, NUMERIC),
        "neg": unary(tp.negative, NUMERIC),
        "sign": unary(_sign, REAL),
        "sgn": _sign,
        "signbit": unary(lambda x: tp.signbit(x) if x.dtype in FLOATS else x < 0, REAL),
        "frac": unary(lambda x: x - tp.trunc(x), FLOATS),
        "round.decimals": formula(_round_to),
        "_conj _conj_physical conj_physical": conjugated,
        "_neg_view": unary(tp.negative),
        "mul.Tensor mul.Scalar": multiply,
        "div.Tensor div.Scalar": _divide,
        "rsub.Tensor rsub.Scalar": lambda x, other, alpha=1: subtract(other, x, alpha),
        "floor_divide floor_divide.Scalar": _floor_divide,
        "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor": _dividing(tp.remainder),
        "fmod.Tensor fmod.Scalar": _dividing(_fmod),
        "addcmul": lambda x, a, b, *, value=1: _add_product(x, a, b, value),
        "addcdiv": lambda x, a, b, *, value=1: _add_quotient(x, a, b, value),
        "maximum": binary(tp.maximum, REAL),
        "minimum": binary(tp.minimum, REAL),
        "fmax": _ignoring_nan(tp.maximum),
        "fmin": _ignoring_nan(tp.minimum),
        "clamp_min clamp_min.Tensor": lambda x, min: clamp(x, min),
        "clamp_max clamp_max.Tensor": lambda x, max: clamp(x, None, max),
        "atan2": binary(tp.atan2, FLOATS, float_type),
        "copysign.Tensor copysign.Scalar": binary(tp.copysign, FLOATS, float_type),
        "exp2": formula(lambda x: tp.pow(2.0, x), 1, INEXACT, to_float=True),
        "logaddexp2": formula(lambda x, y: tp.logaddexp(x * _LN2, y * _LN2) / _LN2, 2),
        "hypot": binary(tp.hypot, FLOATS),
        "nextafter": binary(tp.nextafter, FLOATS),
    }
)
