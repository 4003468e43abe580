"""What PyTorch's tracing has recorded about a node of a graph: its layouts, devices and source."""

from __future__ import annotations

import math
import operator
import os
import re

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tensorplug._frames import line_of

from .. import _devices, _schemas, _windows
from .._aten.dtypes import THEIRS

aten = torch.ops.aten


def values_of(node: fx.Node) -> list[torch.Tensor]:
    """Returns the fake tensors that stood for the node's results while PyTorch traced."""
    return list(_schemas.tensors_in(node.meta.get("val")))


def order_of(t: torch.Tensor) -> list[int] | None:
    """Returns a fake tensor's axes in the order of memory, or None if that is their own order."""
    shape, strides = ([_hint(n) for n in each] for each in (t.shape, t.stride()))
    moving = [axis for axis in _windows.memory_order(strides) if shape[axis] != 1 and strides[axis]]
    if moving == sorted(moving):
        return None
    places = iter(moving)
    return [next(places) if axis in moving else axis for axis in range(t.ndim)]


def order_at(node: fx.Node) -> list[int] | None:
    value = node.meta.get("val")
    return order_of(value) if isinstance(value, torch.Tensor) else None


def _hint(n: int | torch.SymInt) -> int:
    """The value of a size in the traced call. `int` would make PyTorch specialise on it."""
    hint = n if isinstance(n, int) else n.node.hint
    return 2 if hint is None else int(hint)


def unfit(t: torch.Tensor) -> str | None:
    """Describes the tensor if no program can hold it, and otherwise gives None."""
    if t.device.type not in ("cpu", _devices.TYPE):
        return f"a tensor on {t.device.type}"
    if t.layout is not torch.strided or t.dtype not in THEIRS.values():
        return f"a tensor of {t.dtype} and {t.layout}"
    return None


def is_view(node: fx.Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    op = node.target
    return _schemas.is_op(op) and _schemas.is_view(op) and "_copy" not in op.name()


def base_of(node: fx.Node) -> fx.Node:
    return base_of(node.args[0]) if is_view(node) else node


def is_whole_storage(node: fx.Node) -> bool:
    """Whether the node's tensor covers its whole storage, for all the shapes that the graph takes.

    If the tensor is a view of an input, each call must still check that input's storage.
    """
    t, base = node.meta["val"], base_of(node).meta["val"]
    shape, strides = ([_hint(n) for n in each] for each in (t.shape, t.stride()))
    nbytes = math.prod(shape) * t.dtype.itemsize
    return (
        _windows.is_dense(shape, strides)
        and nbytes == _hint(t.untyped_storage().nbytes())
        and statically_known_true(
            t.numel() * t.dtype.itemsize == base.numel() * base.dtype.itemsize
        )
    )


def is_random(node: fx.Node) -> bool:
    return _schemas.is_op(node.target) and torch.Tag.nondeterministic_seeded in node.target.tags


def reads_values(node: fx.Node) -> bool:
    """Whether its result is a number that a tensor holds, or has a shape that depends on one."""
    return bool(node.meta.get("unbacked_bindings")) or node.target in (
        aten._local_scalar_dense.default,
        aten.equal.default,
    )


def can_change(node: fx.Node) -> bool:
    """Whether an input is a number, or a tensor with a dimension that is not fixed."""
    value = node.meta.get("val")
    if not isinstance(value, torch.Tensor):
        return True
    return not all(isinstance(n, int) for n in value.shape)


def dtype_of(node: fx.Node) -> torch.dtype | None:
    values = values_of(node)
    return values[0].dtype if values else None


def index_of(node: fx.Node) -> int | None:
    """Returns the index of the node's device, or None for the CPU."""
    values = values_of(node)
    return None if not values or values[0].device.type == "cpu" else values[0].device.index


def source_line(node: fx.Node) -> str | None:
    """Returns the user's line that made the node. For a backward node, that of its forward node."""
    lines = re.findall(r'^ *File "(.*)", line (\d+)', node.stack_trace or "", re.MULTILINE)
    folder = os.path.dirname(torch.__file__) + os.sep
    return next((line_of(*line) for line in lines[::-1] if not line[0].startswith(folder)), None)
