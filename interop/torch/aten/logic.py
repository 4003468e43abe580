"""Comparisons, logic, bits, assertions, and choosing by a mask."""

from __future__ import annotations

import tensorplug as tp
from tensorplug import Tensor

from .arithmetic import binary, unary
from .checks import require
from .dtypes import EXACT, INTEGERS, REAL, Operand, cast, fitted, promoted
from .table import Function, row, rows

_equal = binary(tp.equal)


def as_mask(mask: Tensor) -> Tensor:
    if mask.dtype is not tp.bool:
        raise RuntimeError(f"expected a mask of dtype bool, but got {mask.dtype}")
    return mask


@row("where.self")
def _where(condition: Tensor, x: Operand, other: Operand) -> Tensor:
    mask = condition != 0 if condition.dtype is tp.uint8 else as_mask(condition)
    return tp.where(mask, *promoted(x, other))


@row("_assert_async _assert_async.msg")
def _assert_true(x: Tensor, assert_msg: str = "expected a nonzero value") -> None:
    require(x.size == 1, "the truth of a tensor with no value or with several is ambiguous")
    # A program drops an op whose result is unused, but never a host call.
    tp.host_call(lambda is_true: require(is_true.item(), assert_msg), x != 0)


def _logical(op: Function) -> Function:
    return lambda x, other: op(cast(x, tp.bool), cast(other, tp.bool))


rows(
    {
        "isnan": unary(tp.isnan),
        "isinf": unary(tp.isinf),
        "isposinf": unary(lambda x: tp.isinf(x) & (x > 0), REAL),
        "isneginf": unary(lambda x: tp.isinf(x) & (x < 0), REAL),
        "masked_fill.Scalar masked_fill.Tensor": lambda x, mask, value: tp.where(
            as_mask(mask), fitted(value, x.dtype), x
        ),
        "eq.Tensor eq.Scalar": _equal,
        "ne.Tensor ne.Scalar": binary(tp.not_equal),
        "lt.Tensor lt.Scalar": binary(tp.less, REAL),
        "le.Tensor le.Scalar": binary(tp.less_equal, REAL),
        "gt.Tensor gt.Scalar": binary(tp.greater, REAL),
        "ge.Tensor ge.Scalar": binary(tp.greater_equal, REAL),
        "equal": lambda x, other: x.shape == other.shape and bool(tp.all(_equal(x, other))),
        "_nested_tensor_from_mask_left_aligned": lambda x, mask: (
            not tp.any(as_mask(mask)[:, 1:] & ~mask[:, :-1])
        ),
        "logical_not": lambda x: tp.logical_not(cast(x, tp.bool)),
        "logical_and": _logical(tp.logical_and),
        "logical_or": _logical(tp.logical_or),
        "logical_xor": _logical(tp.logical_xor),
        "bitwise_not": unary(tp.bitwise_invert, EXACT),
    }
)
for _name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    row(f"{_name}.Tensor {_name}.Scalar {_name}.Scalar_Tensor")(binary(tp.op(_name), EXACT))
for _name, _operator in (
    ("bitwise_left_shift", "__lshift__"),
    ("bitwise_right_shift", "__rshift__"),
):
    _shift = binary(tp.op(_name), INTEGERS)
    row(f"{_name}.Tensor {_name}.Tensor_Scalar {_name}.Scalar_Tensor")(_shift)
    row(f"{_operator}.Tensor {_operator}.Scalar")(_shift)
