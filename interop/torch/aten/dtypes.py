"""PyTorch's rules for dtypes, which differ from ours.

An operand's dtype counts by its standing: a tensor with axes, then a 0-d tensor, then a number.
One of lower standing matters only if it is of a higher kind: bool, integer, float, complex.
"""

from __future__ import annotations

import functools
import math
from typing import Any, TypeAlias

import torch

import tensorplug as tp
from tensorplug import DType, Tensor
from tensorplug._frontend.narrowing import stand_ins

from .fusion import LARGE
from .table import Function

Number: TypeAlias = Any
Operand: TypeAlias = Any  # A tensor or a number.

OURS: dict[torch.dtype, DType] = {
    theirs: getattr(tp, name)
    for name, theirs in vars(torch).items()
    if isinstance(theirs, torch.dtype) and isinstance(getattr(tp, name, None), DType)
}
THEIRS = {ours: theirs for theirs, ours in OURS.items()}

HALVES = frozenset({tp.float16, tp.bfloat16})
FLOATS = HALVES | {tp.float32, tp.float64}
COMPLEX = frozenset({tp.complex64, tp.complex128})
INEXACT = FLOATS | COMPLEX
INTEGERS = frozenset(dtype for dtype in THEIRS if tp.isdtype(dtype, "integral"))
EXACT = INTEGERS | {tp.bool}
REAL = EXACT | FLOATS
REAL_NUMERIC = INTEGERS | FLOATS
NUMERIC = INTEGERS | INEXACT
ANY = EXACT | INEXACT

_astype = tp.op("astype")
_RANGES = {dtype: (tp.iinfo(dtype).min, tp.iinfo(dtype).max) for dtype in INTEGERS}
_SHORT_INTEGERS = frozenset(dtype for dtype in INTEGERS if dtype.itemsize < 4)
_GREATEST = {dtype: tp.finfo(dtype).max for dtype in FLOATS}


def ours(dtype: torch.dtype | None, default: DType | None = None) -> DType:
    """Translates a dtype. None stands for `default`, or else for PyTorch's default float."""
    if dtype is None:
        return default or OURS[torch.get_default_dtype()]
    if dtype not in OURS:
        raise TypeError(f"tensorplug has no dtype for {dtype}")
    return OURS[dtype]


def cast(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype is dtype:
        return x
    if x.dtype in COMPLEX and dtype not in COMPLEX:
        x = x != 0 if dtype is tp.bool else tp.real(x)
    if dtype in _SHORT_INTEGERS and x.dtype in FLOATS:
        x = _astype(x, tp.int64)  # PyTorch's cast wraps around, and a direct one would saturate.
    return _astype(x, dtype)


def is_int64(x: Tensor) -> bool:
    """Whether it is int64, or may stand in for that on its device."""
    return x.dtype is stand_ins(x.device).get(tp.int64, tp.int64)


def widened(x: Tensor) -> Tensor:
    """Returns `x` in the dtype that PyTorch computes in, which is float32 for halves."""
    return _astype(x, tp.float32) if x.dtype in HALVES else x


def conjugated(x: Tensor) -> Tensor:
    return tp.conj(x) if x.dtype in COMPLEX else x


def check_dtype(dtype: DType, allowed: frozenset[DType]) -> None:
    if dtype not in allowed:
        raise NotImplementedError(f"this op is not defined for {THEIRS[dtype]}")


def same_dtype(first: Tensor, *others: Tensor | None) -> None:
    for other in others:
        if other is not None and other.dtype is not first.dtype:
            raise RuntimeError(
                "expected tensors of the same dtype, "
                f"but got {THEIRS[first.dtype]} and {THEIRS[other.dtype]}"
            )


def _combine(higher: torch.dtype | None, lower: torch.dtype | None) -> torch.dtype | None:
    if higher is None or lower is None:
        return higher or lower
    if lower.is_complex and not higher.is_complex:
        return higher.to_complex() if higher.is_floating_point else lower
    if higher.is_complex or higher.is_floating_point:
        return higher
    return lower if higher is torch.bool or lower.is_floating_point else higher


@functools.cache
def _result_type(kinds: tuple[Any, ...], default: torch.dtype) -> DType:
    of_number = {bool: torch.bool, int: torch.int64, float: default}
    by_standing: list[torch.dtype | None] = [None, None, None]
    for kind in kinds:
        if isinstance(kind, tuple):
            standing, dtype = kind[0], THEIRS[kind[1]]
        else:
            standing, dtype = 2, of_number.get(kind, torch.promote_types(default, torch.complex64))
        by_standing[standing] = torch.promote_types(by_standing[standing] or dtype, dtype)
    return ours(_combine(by_standing[0], _combine(by_standing[1], by_standing[2])))


def result_type(*operands: Operand) -> DType:
    kinds: list[Any] = [(x.ndim == 0, x.dtype) if type(x) is Tensor else type(x) for x in operands]
    return _result_type(tuple(kinds), torch.get_default_dtype())


def float_type(*operands: Operand) -> DType:
    """As `result_type`, for an op that turns integers into floats."""
    dtype = result_type(*operands)
    return dtype if dtype in INEXACT else ours(None)


def converted(x: Operand, dtype: DType) -> Operand:
    """Converts an operand to a dtype that it promotes to. An integer wraps around."""
    if type(x) is Tensor:
        return x if x.dtype is dtype else _astype(x, dtype)
    if dtype in _RANGES:
        low, high = _RANGES[dtype]
        return (x - low) % (high - low + 1) + low
    return x


def promoted(x: Operand, y: Operand) -> tuple[Operand, Operand]:
    if type(x) is Tensor is type(y) and x.dtype is y.dtype:
        return x, y
    dtype = result_type(x, y)
    return converted(x, dtype), converted(y, dtype)


def as_tensors(dtype: DType, *operands: Operand) -> list[Tensor]:
    """Converts operands to `dtype`, and numbers to 0-d tensors, which may be on the CPU."""
    return [
        cast(x, dtype)
        if type(x) is Tensor
        else tp.asarray(converted(x, dtype), dtype=dtype, device="cpu")
        for x in operands
    ]


def fitted(value: Operand, dtype: DType) -> Operand:
    """Converts a value that is to fill a tensor. A number must be within the dtype's range."""
    if type(value) is float and abs(value) <= _GREATEST.get(dtype, -1):
        return value
    if type(value) is Tensor:
        if value.ndim:
            raise RuntimeError(f"expected a 0-d value, but got shape {value.shape}")
        if value.dtype in COMPLEX and dtype in NUMERIC - COMPLEX:
            raise RuntimeError(f"a complex value cannot be converted to {THEIRS[dtype]}")
        return cast(value, dtype)
    if dtype is tp.bool:
        return bool(value)
    if dtype in COMPLEX:
        return complex(value)
    real = value.real
    if dtype in _RANGES:
        low, high = _RANGES[dtype]
        # A negative integer wraps around in an unsigned dtype.
        fits = (-high if low == 0 and isinstance(real, int) else low) <= real <= high
    else:
        fits = abs(real) <= _GREATEST.get(dtype, math.inf) or not math.isfinite(real)
    if value.imag or not fits:
        raise RuntimeError(f"value {value} cannot be converted to {THEIRS[dtype]} without overflow")
    return converted(int(real), dtype) if dtype in _RANGES else float(real)


def factor(value: Number, like: Tensor) -> Operand:
    """Converts a number that `like` is to be multiplied by, in a function that may be fused."""
    value = fitted(value, like.dtype)
    return value if like.size < LARGE else tp.asarray(value, dtype=like.dtype, device="cpu")


def formula(
    function: Function, count: int = 1, allowed: frozenset[DType] = FLOATS, to_float: bool = False
) -> Function:
    """Makes a row of a function of several ops, whose first `count` arguments are operands.

    The function gets them as tensors of the promoted dtype, but halves as float32, so that the
    result is rounded once. With `to_float`, integers become the default float.
    """

    direct = (allowed & INEXACT) - HALVES

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Tensor:
        dtypes = {x.dtype if type(x) is Tensor else None for x in args[:count]}
        if len(dtypes) == 1 and dtypes <= direct:
            return function(*args, **kwargs)
        dtype = (float_type if to_float else result_type)(*args[:count])
        check_dtype(dtype, allowed)
        operands = as_tensors(tp.float32 if dtype in HALVES else dtype, *args[:count])
        return cast(function(*operands, *args[count:], **kwargs), dtype)

    return run
