"""Ops that make a tensor from a shape or a range."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import tensorplug as tp
from tensorplug import Device, DType, Tensor

from .checks import require
from .dtypes import (
    COMPLEX,
    HALVES,
    INTEGERS,
    NUMERIC,
    REAL_NUMERIC,
    Number,
    Operand,
    cast,
    check_dtype,
    fitted,
    ours,
    result_type,
)
from .table import Function, row, rows

Options = dict[str, Any]


def placed(options: Options, default: DType | None = None, like: Tensor | None = None) -> Options:
    """Turns a factory's keywords into our `dtype` and `device`.

    The caller has replaced PyTorch's device by ours, and sees to layouts and memory formats.
    """
    device = options.get("device")
    if like is not None:
        default = like.dtype
    if not isinstance(device, Device):
        device = None if like is None else like.device
    return {"dtype": ours(options.get("dtype"), default), "device": device}


def zeros_beside(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Returns zeros with the dtype and the device of `x`."""
    return tp.zeros(shape, dtype=x.dtype, device=x.device)


def _filled(size: Sequence[int], value: Operand, where: Options) -> Tensor:
    dtype = where["dtype"]
    # PyTorch lets a single half overflow, as in `where(mask, x, -1e9)`.
    if dtype not in HALVES or type(value) is not float or math.prod(size) != 1:
        value = fitted(value, dtype)
    if type(value) is Tensor:
        return tp.broadcast_to(value.to_device(where["device"]), size)
    if type(value) is complex:
        return tp.broadcast_to(tp.asarray(value, **where), size)
    return tp.full(size, value, **where)


def _wide_float(device: Device | None) -> DType:
    return tp.float64 if tp.float64 in tp.device(device).dtypes else tp.float32


@row("arange.start arange.start_step")
def _arange(start: Number, end: Number, step: Number = 1, **options: Any) -> Tensor:
    where = placed(options, result_type(start, end, step, 0))
    dtype, device = where["dtype"], where["device"]
    if dtype in COMPLEX:
        return NotImplemented
    check_dtype(dtype, REAL_NUMERIC)
    require(step > 0 or step < 0, "step must be nonzero")
    require(math.isfinite(start) and math.isfinite(end), f"unsupported range: {start} -> {end}")
    require(end >= start if step > 0 else end <= start, "the bounds do not fit the step's sign")
    if dtype in INTEGERS and all(n % 1 == 0 for n in (start, end, step)):
        return cast(
            tp.arange(int(start), int(end), int(step), dtype=tp.int64, device=device), dtype
        )
    if dtype in INTEGERS:
        return NotImplemented  # Releases of PyTorch differ.
    return tp.arange(float(start), float(end), float(step), **where)


@row("linspace linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor")
def _linspace(start: Operand, end: Operand, steps: int, **options: Any) -> Tensor:
    require(steps >= 0, "number of steps must be non-negative")
    for bound in (start, end):
        require(type(bound) is not Tensor or bound.ndim == 0, "start and end must be 0-d")
    is_complex = result_type(start, end) in COMPLEX
    where = placed(options, result_type(1j) if is_complex else None)
    dtype, device = where["dtype"], where["device"]
    if steps > 1:
        check_dtype(dtype, COMPLEX if is_complex else NUMERIC)
    wide = _wide_float(device)
    if dtype in INTEGERS and wide is tp.float32:  # Its rounding would change whole numbers.
        on_cpu = options | {"device": tp.device("cpu")}
        return _linspace(start, end, steps, **on_cpu).to_device(device)
    if dtype in COMPLEX:
        wide = tp.complex128 if wide is tp.float64 else tp.complex64
    # The bounds are rounded to the result's dtype first.
    start, end = (
        cast(_filled((), bound, {"dtype": dtype, "device": tp.device(device)}), wide)
        for bound in (start, end)
    )
    if steps <= 1:
        return cast(start[None][:steps], dtype)
    index = tp.arange(steps, device=device)
    step = (end - start) / (steps - 1)
    up, down = start + step * cast(index, wide), end - step * cast(steps - 1 - index, wide)
    return cast(tp.where(index < steps // 2, up, down), dtype)


@row("eye eye.m")
def _eye(n: int, m: int | None = None, **options: Any) -> Tensor:
    return tp.eye(n, m, **placed(options))


def _triangle_indices(
    is_upper: bool, row: int, col: int, offset: int = 0, **options: Any
) -> Tensor:
    require(min(row, col) >= 0, "row and col must not be negative")
    where = placed(options, tp.int64)
    # In each row, `edge` columns come before the upper triangle, or are in the lower one.
    shift = max(-row, min(offset + (not is_upper), col))
    in_lower = sum(min(max(i + shift, 0), col) for i in range(row))
    edge = tp.clip(tp.arange(row, device=where["device"]) + shift, 0, col)
    ends = tp.cumulative_sum(col - edge if is_upper else edge)
    numbers = tp.arange(row * col - in_lower if is_upper else in_lower, device=edge.device)
    lines = tp.searchsorted(ends, numbers, side="right")
    columns = numbers - tp.take(ends - (col if is_upper else edge), lines)
    return cast(tp.stack([lines, columns]), where["dtype"])


def _constant(make: Function, of_size: str, like: str, new: str) -> None:
    row(of_size)(lambda size, **options: make(size, **placed(options)))
    row(like)(lambda x, **options: make(x.shape, **placed(options, like=x)))
    row(new)(lambda x, size, **options: make(size, **placed(options, like=x)))


_constant(tp.empty, "empty.memory_format", "empty_like", "new_empty")
_constant(tp.zeros, "zeros _efficientzerotensor", "zeros_like", "new_zeros")
_constant(tp.ones, "ones", "ones_like", "new_ones")
rows(
    {
        "empty_strided empty_permuted": lambda size, layout_, **options: tp.empty(
            size, **placed(options)
        ),
        "new_empty_strided": lambda x, size, stride, **options: tp.empty(
            size, **placed(options, like=x)
        ),
        "full": lambda size, fill_value, **options: _filled(
            size, fill_value, placed(options, result_type(fill_value))
        ),
        "full_like": lambda x, fill_value, **options: _filled(
            x.shape, fill_value, placed(options, like=x)
        ),
        "new_full": lambda x, size, fill_value, **options: _filled(
            size, fill_value, placed(options, like=x)
        ),
        "scalar_tensor": lambda s, **options: _filled((), s, placed(options)),
        "fill.Scalar fill.Tensor": lambda x, value: _filled(x.shape, value, placed({}, like=x)),
        "tril_indices": partial(_triangle_indices, False),
        "triu_indices": partial(_triangle_indices, True),
        "zero": lambda x: tp.zeros_like(x),
        "arange": lambda end, **options: _arange(0, end, **options),
    }
)
