"""The ops that read shapes, make tensors of them, or only move elements."""

from __future__ import annotations

import math
from typing import Any

import tensorplug as tp
from tensorplug import Device, DType, Tensor
from tensorplug._core import outside_trace
from tensorplug._frontend.indexing import along

from .operands import INTEGERS, Ints, Optional, axis_of, cast, one
from .table import Kind, choice, row, rows

_concat = tp.op("concat")
_pad = tp.op("pad")


def host_tensor(value: Any, dtype: DType = tp.int64) -> Tensor:
    return tp.asarray(value, dtype=dtype, device="cpu")


row("Shape", kind=Kind.SHAPE)(lambda x, start=0, end=None: host_tensor(x.shape[start:end]))
row("Size", kind=Kind.SHAPE)(lambda x: host_tensor(x.size))
rows(
    {
        "Concat": lambda first, *others, axis: _join([first, *others], axis),
        "Identity": lambda x: x,
        "Transpose": lambda x, perm=None: tp.permute_dims(x, perm or [*range(x.ndim)][::-1]),
    }
)


def _join(parts: list[Tensor], axis: int) -> Tensor:
    # As for ONNX Runtime, the other dimensions of an empty part need not fit.
    full = [part for part in parts if part.size] or parts
    return full[0] if len(full) == 1 else _concat(full, axis=axis)


@row("ConstantOfShape", numbers="shape")
def _constant_of_shape(shape: Ints, *, value: Optional = None, device: Device) -> Tensor:
    if value is None:
        return tp.zeros(shape, dtype=tp.float32, device=device)
    return tp.broadcast_to(tp.reshape(value.to_device(device), ()), shape)


@row("EyeLike")
def _eye_like(x: Tensor, *, dtype: DType | None = None, k: int = 0) -> Tensor:
    height, width = x.shape
    return tp.eye(height, width, k=k, dtype=dtype or x.dtype, device=x.device)


@row("Range", numbers="start limit delta")
def _range(
    start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1, device: Device
) -> Tensor:
    first, end, step = (outside_trace(each.item) for each in (start, limit, delta))
    if not step:
        raise ValueError("delta is 0")
    if start.dtype in INTEGERS:
        return tp.arange(first, end, step, dtype=start.dtype, device=device)
    dtype = tp.float64 if start.dtype is tp.float64 else tp.float32
    count = max(math.ceil((end - first) / step), 0)
    return cast(tp.arange(count, dtype=dtype, device=device) * step + first, start.dtype)


@row("Reshape", numbers="shape")
def _reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    if 0 in shape and not allowzero:
        if 0 in shape[x.ndim :]:
            raise ValueError(f"the shape {shape} copies a dimension that {x.shape} lacks")
        shape = [n or x.shape[axis] for axis, n in enumerate(shape)]
        if -1 in shape and not x.size:  # With no elements, -1 follows from the dimensions but 0.
            given = math.prod(n for n in shape if n > 0)
            shape = [
                math.prod(filter(None, x.shape)) // given * (0 in shape) if n < 0 else n
                for n in shape
            ]
    return tp.reshape(x, shape)


@row("Flatten")
def _flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else axis_of(axis, x.ndim)
    return tp.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@row("Squeeze", numbers="axes")
def _squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    if axes is None or axes == []:
        return tp.reshape(x, [n for n in x.shape if n != 1])
    return tp.squeeze(x, axes)


row("Unsqueeze", numbers="axes")(lambda x, axes: tp.expand_dims(x, axes))


@row("Tile", numbers="repeats")
def _tile(x: Tensor, repeats: Ints) -> Tensor:
    if len(repeats) != x.ndim:
        raise ValueError(f"expected {x.ndim} repeats, but got {len(repeats)}")
    return tp.tile(x, repeats)


@row("Expand", numbers="given")
def _expand(x: Tensor, given: Any) -> Tensor:
    shape = tp.broadcast_shapes(x.shape, tuple(given) if isinstance(given, list) else (given,))
    return x if shape == x.shape else tp.broadcast_to(x, shape)


@row("Slice", numbers="starts ends axes steps")
def _slice_axes(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    key = [slice(None)] * x.ndim
    given = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True)
    for axis, start, end, step in given:
        axis = axis_of(axis, x.ndim)
        # To ONNX Runtime, the greatest integers mean "all the way" in either direction.
        if step < 0 and end in (2**31 - 1, 2**63 - 1):
            end = -x.shape[axis] - 1
        # Going back from before the start, ONNX takes the first element, and Python none.
        key[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(key)]


def cut(x: Tensor, sizes: Ints, axis: int) -> list[Tensor]:
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"cannot split axis {axis} of {x.shape} into the sizes {sizes}")
    parts, start = [], 0
    for size in sizes:
        parts.append(x[along(axis, slice(start, start + size))])
        start += size
    return parts


@row("Split", numbers="split")
def _split(
    x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Tensor, ...]:
    axis = axis_of(axis, x.ndim)
    if not split:
        count, length = num_outputs or outputs, x.shape[axis]
        size = -(-length // count)
        split = [max(min(size, length - i * size), 0) for i in range(count)]
    return tuple(cut(x, split, axis))


@row("Pad", numbers="pads axes")
def _pad_axes(
    x: Tensor, pads: Ints, value: Any = None, axes: Ints | None = None, *, mode: str = "constant"
) -> Tensor:
    axes = range(x.ndim) if axes is None else [axis_of(axis, x.ndim) for axis in axes]
    if len(pads) != 2 * len(axes):
        raise ValueError(f"expected {2 * len(axes)} amounts of padding, but got {len(pads)}")
    low, high = [0] * x.ndim, [0] * x.ndim
    for i, axis in enumerate(axes):
        low[axis], high[axis] = pads[i], pads[i + len(axes)]
    if choice("mode", mode, {"constant": True, "reflect": False, "edge": False, "wrap": False}):
        if isinstance(value, Tensor):
            value = tp.reshape(value, ()) if value.size else None
        return _pad(x, value, low=low, high=high)
    if min(pads, default=0) < 0:
        x = _pad(x, low=[min(n, 0) for n in low], high=[min(n, 0) for n in high])
    return tp.pad(x, [(max(a, 0), max(b, 0)) for a, b in zip(low, high, strict=True)], mode=mode)


@row("Trilu", numbers="k")
def _trilu(x: Tensor, k: Any = None, *, upper: int = 1) -> Tensor:
    return (tp.triu if upper else tp.tril)(x, k=one(k or 0))


@row("DepthToSpace")
def _depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, c, h, w), b = x.shape, blocksize
    modes = {"DCR": ((b, b, -1), (3, 4, 1, 5, 2)), "CRD": ((-1, b, b), (1, 4, 2, 5, 3))}
    depth, order = choice("mode", mode, modes)
    blocks = tp.reshape(x, (n, *(c // b**2 if size < 0 else size for size in depth), h, w))
    return tp.reshape(tp.permute_dims(blocks, (0, *order)), (n, c // b**2, h * b, w * b))


@row("SpaceToDepth")
def _space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (n, c, h, w), b = x.shape, blocksize
    order = choice("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    blocks = tp.reshape(x, (n, c, h // b, b, w // b, b))
    return tp.reshape(tp.permute_dims(blocks, order), (n, c * b * b, h // b, w // b))
