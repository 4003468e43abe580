"""What the rows of several families do to their operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import tensorplug as tp
from tensorplug import DType, Tensor

Optional: TypeAlias = Tensor | None
Ints: TypeAlias = Sequence[int]

_astype = tp.op("astype")
INTEGERS = frozenset(getattr(tp, f"{u}int{bits}") for u in ("", "u") for bits in (8, 16, 32, 64))


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else _astype(x, dtype)


def widened(x: Tensor) -> Tensor:
    """Returns halves and smaller floats as float32, for work of several steps."""
    is_narrow = x.dtype.itemsize < 4 and x.dtype not in INTEGERS and x.dtype is not tp.bool
    return _astype(x, tp.float32) if is_narrow else x


def plus(x: Tensor, bias: Optional) -> Tensor:
    return x if bias is None else x + bias


def squeezed(x: Tensor) -> Tensor:
    """Returns a tensor of one element with no axes, so that it broadcasts to none."""
    return tp.reshape(x, ()) if x.ndim and x.size == 1 else x


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for a tensor of rank {rank}")
    return axis % rank


def one(value: Any) -> Any:
    """Returns the number of an input that holds one. Exporters give it a rank of 0 or 1."""
    if not isinstance(value, list):
        return value
    if len(value) != 1:
        raise ValueError(f"expected one number, but got {len(value)}")
    return one(value[0])
