"""Prepares and checks the arguments of the functions that are written in Python."""

from __future__ import annotations

from tensorplug import _core
from tensorplug._conversion import asarray
from tensorplug._core import DType, Tensor
from tensorplug._dtypes import COMPLEX, INEXACT, INTEGRAL
from tensorplug._ops import ops

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from tensorplug._core import Operand

HALVES = frozenset({_core.dtypes["float16"], _core.dtypes["bfloat16"]})
_FLOAT32 = _core.dtypes["float32"]
# A cast out of one of these sets loses a magnitude, a fraction or an imaginary part.
_KINDS_UPWARDS = (INTEGRAL | INEXACT, INEXACT, COMPLEX)


def as_tensors(arrays: Sequence[Operand]) -> list[Tensor]:
    """Converts the arrays that are not tensors, onto the device of the first tensor among them."""
    device = next((x.device for x in arrays if isinstance(x, Tensor)), None)
    return [x if isinstance(x, Tensor) else asarray(x, device=device) for x in arrays]


def is_list(value: object, /) -> bool:
    """Whether `value` holds several numbers: a sequence, or any library's array with an axis."""
    return isinstance(value, (tuple, list, range)) or getattr(value, "ndim", 0) > 0


def widen_half(x: Tensor, /) -> Tensor:
    """Returns `x` in float32 if it is float16 or bfloat16, and otherwise as it is."""
    return ops.astype(x, _FLOAT32) if x.dtype in HALVES else x


def check_kind(caller: str, common: DType, dtype: DType, /) -> None:
    """Refuses a `dtype` for a product that would drop its fraction, or the like."""
    if any(common in kinds and dtype not in kinds for kinds in _KINDS_UPWARDS):
        raise TypeError(f"{caller}: a product of {common} does not fit the kind of {dtype}")


def length_of(x: Tensor, axis: int, /) -> int | Tensor:
    """Returns a dimension, as a tensor if it differs between components."""
    if x.shape[axis] is not None:
        return x.shape[axis]
    return ops.sum(ops.ones_like(ops.arange_like(x, axis)))
