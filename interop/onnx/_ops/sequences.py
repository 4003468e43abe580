"""Sequences, which are lists of tensors, and optionals, which are None when empty."""

from __future__ import annotations

from typing import Any

import tensorplug as tp
from tensorplug import Tensor

from .operands import axis_of, one
from .shapes import cut, host_tensor
from .table import Kind, row, rows

row("SequenceLength", kind=Kind.SHAPE)(lambda items: host_tensor(len(items)))
row("OptionalHasElement", kind=Kind.SHAPE)(lambda x=None: host_tensor(x is not None, tp.bool))
rows(
    {
        "ConcatFromSequence": lambda items, *, axis, new_axis=0: (
            tp.stack if new_axis else tp.concat
        )(items, axis=axis),
        "Optional": lambda x=None, type=None: x,
        "SequenceConstruct": lambda *items: list(items),
        "SequenceEmpty": lambda dtype=None: [],
    }
)


@row("OptionalGetElement")
def _optional_element(x: Any) -> Any:
    if x is None:
        raise ValueError("the optional is empty")
    return x


def _place(position: Any, items: list[Tensor], may_be_end: bool = False) -> int:
    if not -len(items) <= (place := one(position)) < len(items) + may_be_end:
        raise ValueError(f"position {place} is out of range for a sequence of {len(items)}")
    return place + len(items) if place < 0 else place


@row("SequenceAt", numbers="position", kind=Kind.LIST)
def _at(items: list[Tensor], position: Any) -> Tensor:
    return items[_place(position, items)]


@row("SequenceInsert", numbers="position", kind=Kind.LIST)
def _insert(items: list[Tensor], x: Tensor, position: Any = None) -> list[Tensor]:
    place = len(items) if position is None else _place(position, items, may_be_end=True)
    return [*items[:place], x, *items[place:]]


@row("SequenceErase", numbers="position", kind=Kind.LIST)
def _erase(items: list[Tensor], position: Any = None) -> list[Tensor]:
    place = _place(-1 if position is None else position, items)
    return items[:place] + items[place + 1 :]


@row("SplitToSequence", numbers="split")
def _split(x: Tensor, split: Any = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    axis = axis_of(axis, x.ndim)
    if split is None and not keepdims:
        return list(tp.unstack(x, axis=axis))
    if not isinstance(split, list):
        length, size = x.shape[axis], 1 if split is None else split
        split = [min(size, length - start) for start in range(0, length, size)]
    return cut(x, split, axis)
