"""Searches of sorted lines, and of sets."""

from __future__ import annotations

import tensorplug as tp
from tensorplug import Tensor

from .checks import check_shape, require, unless
from .dtypes import REAL_NUMERIC, Operand, as_tensors, cast, check_dtype, is_int64, result_type
from .table import row


def bisect(lines: Tensor, values: Tensor, right: bool) -> Tensor:
    """A binary search of each line for its own values."""
    length = lines.shape[-1]
    found = tp.zeros_like(values, dtype=tp.int64)
    for power in reversed(range(length.bit_length())):
        further = tp.minimum(found + 2**power, length)
        probe = tp.take_along_axis(lines, further - 1, axis=-1)
        found = tp.where(probe > values if right else probe >= values, found, further)
    return found


@row("searchsorted.Tensor searchsorted.Scalar")
def _searchsorted(
    sorted_sequence: Tensor,
    x: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    require(side in (None, "left", "right"), "side can only be 'left' or 'right'")
    require(not (right and side == "left"), "side and right can't be set to opposites")
    require(sorted_sequence.ndim, "the boundaries must have at least one dimension")
    right, dtype = right or side == "right", result_type(sorted_sequence, x)
    check_dtype(dtype, REAL_NUMERIC)
    lines, values = as_tensors(dtype, sorted_sequence, x)
    values = values.to_device(lines.device)
    if sorter is not None:
        check_shape(sorter, lines.shape, "sorter")
        require(is_int64(sorter), "sorter must have dtype int64")
        sorter = unless((sorter < 0) | (sorter >= lines.shape[-1]), sorter, "sorter out of range")
        lines = tp.take_along_axis(lines, sorter, axis=-1)
    if lines.ndim == 1:
        found = tp.searchsorted(lines, values, side="right" if right else "left")
    else:
        require(lines.shape[:-1] == values.shape[:-1], "the leading dimensions must match")
        found = bisect(lines, values, right)
    return cast(found, tp.int32 if out_int32 else tp.int64)


@row("bucketize.Tensor bucketize.Scalar")
def _bucketize(
    x: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    require(boundaries.ndim == 1, "the boundaries must be a vector")
    return _searchsorted(boundaries, x, out_int32=out_int32, right=right)


@row("isin.Tensor_Tensor isin.Tensor_Scalar isin.Scalar_Tensor")
def _isin(
    elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    dtype = result_type(elements, test_elements)
    check_dtype(dtype, REAL_NUMERIC)
    elements, test_elements = as_tensors(dtype, elements, test_elements)
    if test_elements.size == 1:  # As in `generate`, which looks for its last token at each step.
        return (tp.not_equal if invert else tp.equal)(elements, tp.reshape(test_elements, ()))
    return tp.isin(elements, test_elements, invert=invert)
