"""Reads and writes the elements of PyTorch tensors on "tp".

Each storage is a block (see native/block.h), which holds one dense tensor of ours. A write to all
of a block replaces that tensor, which costs nothing on any device. A write to a part is made in
place. Both hold the block's lock, so threads that write different elements lose none.

On a device without int64, the block of an int64 tensor holds int32 elements, and so half as many
bytes as PyTorch counts. The same goes for the other dtypes of 64 bits.
"""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import torch

import tensorplug as tp
from tensorplug import DType, Tensor
from tensorplug._frontend.narrowing import held_dtypes, stand_ins

from . import _devices, _native, _windows
from ._aten.dtypes import THEIRS, cast, ours
from ._native import Block

Layout = tuple[tuple[int, ...], tuple[int, ...], int]

_making_lock = threading.RLock()


@functools.cache
def _sample(dtype: torch.dtype) -> torch.Tensor:
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        return torch.empty(0, dtype=dtype, device="cpu")


def dense_strides(shape: Sequence[int]) -> list[int]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(shape[axis], 1)
    return strides


def over(
    block: Block, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int]
) -> torch.Tensor:
    return _native.make_tensor(block, _sample(dtype), shape, strides)


def empty(
    shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, index: int
) -> torch.Tensor:
    """Returns a tensor that gets memory when it is first used."""
    device = _devices.at(index)
    # PyTorch reaches a storage's bytes through an empty uint8 tensor.
    if ours(dtype) not in held_dtypes(device) and (dtype is not torch.uint8 or 0 not in shape):
        raise TypeError(f"{device} cannot hold {dtype}")
    block = _native.new_block(index, _windows.span(shape, strides) * dtype.itemsize)
    return over(block, dtype, shape, strides)


def wrap(x: Tensor, index: int, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Returns a PyTorch tensor that takes over `x`, which is dense and which nothing else holds.

    It has `dtype` if the dtype of `x` stands in for that.
    """
    if dtype is None or stand_ins(x.device).get(ours(dtype)) is not x.dtype:
        dtype = THEIRS[x.dtype]
    block = _native.new_block(index, x.size * dtype.itemsize)
    block.tensor = x
    return over(block, dtype, x.shape, dense_strides(x.shape))


def separated(x: Tensor, device: tp.Device, others: Iterable[Tensor]) -> Tensor:
    """Returns `x` if it is dense and shares no memory with the `others`, and otherwise a copy."""
    x = x.to_device(device)
    return x if _native.is_separate(x, others) else tp.copy(x)


def locate(t: torch.Tensor) -> tuple[Block, int]:
    """Returns the block of a tensor that is not empty, and its offset there in bytes."""
    address = t.data_ptr()
    block = _native.block_at(address)
    return block, address - block.address


def lock_of(block: Block) -> threading.RLock:
    if block.lock is None:
        with _making_lock:
            block.lock = block.lock or threading.RLock()
    return block.lock


def bitcast(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype is tp.bool:
        x = tp.astype(x, tp.uint8)
    if x.dtype is not (carrier := tp.uint8 if dtype is tp.bool else dtype):
        x = tp.op("bitcast")(tp.reshape(x, -1), carrier)
    return cast(x, dtype)


def elements(block: Block, dtype: DType) -> Tensor:
    """Returns the block's tensor. A block with none yet gets one: of `dtype`, or else of bytes."""
    if isinstance(held := block.tensor, Tensor):
        return held
    with lock_of(block):
        block.tensor = made = _made_of(block, dtype)
    return made


def _made_of(block: Block, dtype: DType) -> Tensor:
    held = block.tensor
    if isinstance(held, Tensor):  # Another thread came first.
        return held
    if isinstance(held, tp.Variable):  # A compiled program updates it in place.
        return held.read()
    if block.nbytes % dtype.itemsize:
        dtype = tp.uint8
    device = _devices.at(block.index)
    if held is None:
        return tp.zeros(block.nbytes // dtype.itemsize, dtype=dtype, device=device)
    return tp.asarray(tp.from_dlpack(held.view(THEIRS[dtype])), device=device, copy=True)


def dtype_of(block: Block, base: Tensor) -> DType:
    """Returns the dtype that the block's tensor has for PyTorch."""
    if base.size * base.dtype.itemsize == block.nbytes:
        return base.dtype
    return next(wide for wide, narrow in stand_ins(base.device).items() if narrow is base.dtype)


def host_bytes(block: Block) -> torch.Tensor:
    """Returns a copy of the block's bytes on PyTorch's CPU."""
    if block.tensor is None:
        return torch.zeros(block.nbytes, dtype=torch.uint8, device="cpu")
    if isinstance(block.tensor, torch.Tensor):
        return block.tensor.clone()
    base = elements(block, tp.uint8)
    wide = tp.astype(base.to_device("cpu"), dtype_of(block, base))
    return torch.from_dlpack(tp.reshape(wide, -1)).view(torch.uint8)


def _only_host_can_view(block: Block, dtype: DType, start: int) -> bool:
    """Whether elements at `start` are bytes that the block's device cannot reinterpret."""
    device = _devices.at(block.index)
    held = held_dtypes(device)
    if dtype not in held:
        return True
    if tp.uint8 in held and not stand_ins(device):
        return False
    needs_bytes = block.nbytes % dtype.itemsize or start % dtype.itemsize
    can_reinterpret = tp.uint8 in held and held[dtype] is dtype
    if not isinstance(block.tensor, (Tensor, tp.Variable)):
        return bool(needs_bytes) and not can_reinterpret
    base = elements(block, dtype)
    is_narrowed = dtype_of(block, base) is not base.dtype
    if base.dtype is held[dtype] and not needs_bytes:
        return is_narrowed == (held[dtype] is dtype)
    return is_narrowed or not can_reinterpret


def _over_bytes(t: torch.Tensor, data: torch.Tensor, start: int) -> Tensor:
    """Returns the elements of `t` from `data`, which is a copy of its block's bytes on the CPU."""
    end = start + _windows.span(t.shape, t.stride()) * t.dtype.itemsize
    part = tp.from_dlpack(data[start:end])
    return _windows.window(bitcast(part, ours(t.dtype)), tuple(t.shape), t.stride(), 0)


def new_storage(nbytes: int, index: int, contents: Any = None) -> torch.UntypedStorage:
    """`contents` is our tensor, or PyTorch's tensor of bytes if their dtype is not known yet."""
    _devices.at(index)
    block = _native.new_block(index, nbytes)
    block.tensor = contents
    return over(block, torch.uint8, (nbytes,), (1,)).untyped_storage()


def _as_bytes(t: torch.Tensor, start: int) -> Layout:
    size = t.dtype.itemsize
    return (*t.shape, size), (*(stride * size for stride in t.stride()), 1), start


def _around(base: Tensor, t: torch.Tensor, start: int) -> tuple[Tensor, int]:
    """Returns a view of the part of `base` that `t` lies in, and the offset of `t` in that."""
    if not _native.is_dense(base):
        return base, start
    size = base.dtype.itemsize
    unit = max(size, t.dtype.itemsize)
    end = start + _windows.span(t.shape, t.stride()) * t.dtype.itemsize
    low, high = start - start % unit, end + -end % unit
    return tp.reshape(base, -1)[low // size : high // size], start - low


def _with_signs(t: torch.Tensor, x: Tensor) -> Tensor:
    """Applies the conjugation or negation that PyTorch keeps as a flag. Each undoes itself."""
    if t.is_conj():
        x = tp.conj(x)
    return -x if t.is_neg() else x


def read(t: torch.Tensor, for_host: bool = False) -> Tensor:
    """Returns the elements of a tensor on "tp", as a view of its block if there is one.

    With `for_host`, the result may be on the CPU instead.
    """
    dtype, shape = ours(t.dtype), tuple(t.shape)
    device = _devices.at(t.device.index)
    if 0 in shape or t._is_zerotensor():
        return tp.zeros(shape, dtype=dtype, device="cpu" if for_host else device)
    block, start = locate(t)
    if for_host and isinstance(block.tensor, torch.Tensor):
        base = tp.from_dlpack(block.tensor)
    elif _only_host_can_view(block, dtype, start):
        x = _with_signs(t, _over_bytes(t, host_bytes(block), start))
        return x if for_host else x.to_device(device)
    else:
        base = elements(block, dtype)
        if base.dtype is stand_ins(device).get(dtype):
            return _with_signs(t, _windows.window(base, shape, t.stride(), start // dtype.itemsize))
    if base.dtype is not dtype:
        base, start = _around(base, t, start)
        base = base.to_device("cpu") if for_host else base
        base = bitcast(
            base, tp.uint8 if base.size * base.dtype.itemsize % dtype.itemsize else dtype
        )
    if base.dtype is dtype and start % dtype.itemsize == 0:
        x = _windows.window(base, shape, t.stride(), start // dtype.itemsize)
    else:
        x = _windows.window(bitcast(base, tp.uint8), *_as_bytes(t, start))
        x = tp.reshape(bitcast(x, dtype), shape)
    return _with_signs(t, x)


def check_writable(t: torch.Tensor) -> None:
    strides = t.stride()
    if (
        0 in strides
        and t.numel()
        and any(n > 1 and not s for n, s in zip(t.shape, strides, strict=True))
    ):
        raise RuntimeError(
            "unsupported operation: more than one element of the written-to tensor refers to a "
            "single memory location. Please clone() the tensor before performing the operation."
        )


def write(t: torch.Tensor, value: Tensor, is_new: bool = False) -> None:
    """Writes `value`, which has the dtype of `t` and is broadcast, over the elements of `t`.

    With `is_new`, nothing else holds the value's memory.
    """
    if 0 in t.shape:
        return
    check_writable(t)
    block, start = locate(t)
    device = _devices.at(block.index)
    with lock_of(block):
        if ours(t.dtype) in held_dtypes(device):
            _write(t, block, start, _with_signs(t, value.to_device(device)), is_new)
        else:
            _write_on_host(t, block, start, _with_signs(t, value))


def _write_on_host(t: torch.Tensor, block: Block, start: int, value: Tensor) -> None:
    data = host_bytes(block)
    value = tp.broadcast_to(tp.astype(value.to_device("cpu"), ours(t.dtype)), tuple(t.shape))
    layout = _as_bytes(t, start)
    _windows.assign(tp.from_dlpack(data), *layout, tp.reshape(bitcast(value, tp.uint8), layout[0]))
    if block.shared:
        base = elements(block, tp.uint8)
        values = bitcast(tp.from_dlpack(data), dtype_of(block, base))
        base[...] = tp.reshape(values, base.shape).to_device(base.device)
    else:
        block.tensor = data


def _write(t: torch.Tensor, block: Block, start: int, value: Tensor, is_new: bool) -> None:
    shape, strides, dtype = tuple(t.shape), t.stride(), ours(t.dtype)
    is_whole = math.prod(shape) * dtype.itemsize == block.nbytes and start == 0
    if is_whole and not block.shared and _windows.is_dense(shape, strides):
        if value.shape != shape:
            value = tp.broadcast_to(value, shape)
        if not t.is_contiguous():
            value = tp.permute_dims(value, _windows.memory_order(strides))
        if value.device.mesh and isinstance(block.tensor, (Tensor, tp.Variable)):
            old = elements(block, dtype)
            if old.dtype is value.dtype:  # An update keeps the splits of what it replaces.
                value, is_new = tp.op("update")(tp.reshape(old, value.shape), value), True
        block.tensor = value if is_new and _native.is_separate(value, ()) else tp.copy(value)
        return
    if _only_host_can_view(block, dtype, start):
        _write_on_host(t, block, start, value)
        return
    base = elements(block, dtype)
    if base.dtype is value.dtype and start % dtype.itemsize == 0 and _native.is_dense(base):
        _windows.assign(base, shape, strides, start // dtype.itemsize, value)
    elif tp.uint8 not in base.device.dtypes:
        _write_on_host(t, block, start, value)
    else:
        base, start = _around(base, t, start)
        changed = tp.copy(bitcast(base, tp.uint8))
        layout = _as_bytes(t, start)
        value = bitcast(tp.broadcast_to(value, shape), tp.uint8)
        _windows.assign(changed, *layout, tp.reshape(value, layout[0]))
        base[...] = tp.reshape(bitcast(changed, base.dtype), base.shape)


def store(t: torch.Tensor, result: Tensor, is_new: bool = False) -> None:
    """Writes the result of an op over its `self` or `out`, after PyTorch's checks."""
    if result.shape != t.shape:
        raise RuntimeError(
            f"output with shape {list(t.shape)} doesn't match the broadcast shape "
            f"{list(result.shape)}"
        )
    if not torch.can_cast(THEIRS[result.dtype], t.dtype):
        raise RuntimeError(
            f"result type {THEIRS[result.dtype]} can't be cast to the desired output type {t.dtype}"
        )
    write(t, cast(result, ours(t.dtype)), is_new)


def import_cpu(t: torch.Tensor) -> Tensor:
    """Returns a tensor on our CPU device that shares the memory of one on PyTorch's."""
    if t._is_zerotensor():
        return tp.zeros(tuple(t.shape), dtype=ours(t.dtype), device="cpu")
    return tp.from_dlpack(t)


def write_cpu(t: torch.Tensor, value: Tensor) -> None:
    """Writes over a tensor on PyTorch's CPU. With a sign as a flag, its import would be a copy."""
    if t.is_conj() or t.is_neg():
        t.detach().copy_(torch.from_dlpack(value.to_device("cpu")))
    else:
        import_cpu(t)[...] = value


def as_tensor(x: Tensor, /) -> torch.Tensor:
    """Returns a PyTorch tensor on the same device that shares the elements of `x`.

    `tensorplug.asarray` goes the other way.
    """
    if not isinstance(x, Tensor):
        raise TypeError(f"as_tensor: expected a tensorplug tensor, got {type(x).__name__}")
    if None in x.shape:
        raise ValueError("as_tensor: the tensor's shape differs between components")
    if x.dtype not in THEIRS:
        raise TypeError(f"as_tensor: PyTorch has no dtype for {x.dtype}")
    t = wrap(x, _devices.index_for(x.device))
    _native.block_at(t.untyped_storage().data_ptr()).shared = True
    return t


def view_of(t: torch.Tensor) -> Tensor | None:
    """As `read` for a tensor that is not empty, but only if a write to the result reaches `t`."""
    block, start = locate(t)
    dtype = ours(t.dtype)
    if _only_host_can_view(block, dtype, start):
        return None
    base = elements(block, dtype)
    layout = tuple(t.shape), t.stride(), start // dtype.itemsize
    if (
        base.dtype is not held_dtypes(base.device)[dtype]
        or t.is_conj()
        or t.is_neg()
        or start % dtype.itemsize
    ):
        return None
    if not _native.is_dense(base):  # It is the user's own view, which a reshape might copy.
        return base if base.shape == t.shape and t.is_contiguous() else None
    return _windows.window(base, *layout) if _windows.is_view(base, *layout) else None


def share(t: torch.Tensor, copy: bool | None) -> Tensor | None:
    """For `tensorplug.asarray`: returns our view of a tensor, or None if it is not on "tp"."""
    if t.device.type != _devices.TYPE:
        return None
    if t.numel() and not copy:
        if (view := view_of(t)) is not None:
            locate(t)[0].shared = True
            return view
        if copy is False:
            raise ValueError("asarray: no view has this tensor's layout, so it needs a copy")
    return tp.copy(read(t))


_native.set_accessors(_windows.window, store)
