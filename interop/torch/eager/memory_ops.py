"""The ops that are about storages, strides and devices, which the table knows nothing of."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import tensorplug as tp
from tensorplug._frontend.narrowing import held_dtypes, stand_ins

from .. import _devices, _native, _storage
from .._aten.dtypes import cast, fitted, ours
from .._errors import translating
from .._schemas import without_overrides

aten = torch.ops.aten
_CPU_KEY = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)

# By the name of the overload.
KERNELS: dict[str, Callable[..., Any]] = {}


def _on_metadata(op: torch._ops.OpOverload) -> Callable[..., Any]:
    """PyTorch's CPU kernel, for an op that touches no element."""
    return functools.partial(op.redispatch, _CPU_KEY)


_set_storage = _on_metadata(aten.set_.source_Storage_storage_offset)


def _strides(size: Sequence[int], memory_format: torch.memory_format | None) -> Sequence[int]:
    if memory_format in (None, torch.contiguous_format) and all(0 <= n < 2**20 for n in size):
        return _storage.dense_strides(size)
    return torch.empty(size, device="meta", memory_format=memory_format).stride()


@translating
def _new(size: Sequence[int], stride: Sequence[int], options: dict[str, Any]) -> Tensor:
    if options.get("pin_memory"):
        raise RuntimeError("only dense CPU tensors can be pinned")
    dtype = options.get("dtype") or torch.get_default_dtype()
    return _storage.empty(size, stride, dtype, options["device"].index or 0)


def _empty(size: Sequence[int], **options: Any) -> Tensor:
    return _new(size, _strides(size, options.get("memory_format")), options)


def _empty_strided(size: Sequence[int], stride: Sequence[int], **options: Any) -> Tensor:
    if len(size) != len(stride) or min((*size, *stride), default=0) < 0:
        raise RuntimeError(f"no tensor has sizes {size} and strides {stride}")
    return _new(size, stride, options)


_plain_empty_like = _on_metadata(aten.empty_like.default)


def _empty_like(t: Tensor, **options: Any) -> Tensor:
    """On a sharded device the result is split as `t` is, and so is an optimizer's state.

    PyTorch makes `zeros_like` and its kind of this op and a write, which keeps the splits.
    """
    made: Tensor = _plain_empty_like(t, **options)
    if made.device == t.device and _devices.at(t.device.index).mesh and t.numel():
        like = tp.empty_like(_storage.read(t), dtype=ours(made.dtype))
        _storage.write(made, like, is_new=True)
    return made


@translating
def _resize(
    t: Tensor, size: Sequence[int], *, memory_format: torch.memory_format | None = None
) -> Tensor:
    if tuple(size) == t.shape and memory_format is None:
        return t
    strides, storage = _strides(size, memory_format), t.untyped_storage()
    count = t.storage_offset() + math.prod(size)
    if math.prod(size) and count * t.dtype.itemsize > storage.nbytes():
        # The block grows, so that the views of the old storage still share its elements.
        block = _native.block_at(storage.data_ptr())
        _grow(block, count * t.dtype.itemsize)
        storage = _storage.over(block, t.dtype, (count,), (1,)).untyped_storage()
    _set_storage(t, storage, t.storage_offset(), size, strides)
    return t


def _grow(block: _native.Block, nbytes: int) -> None:
    if nbytes <= block.nbytes:
        return
    if block.shared:
        raise RuntimeError("cannot resize a storage that a tensorplug tensor shares")
    if nbytes >> 40:
        raise MemoryError("a storage on tp must be under 1 TiB")
    with _storage.lock_of(block):
        device = _devices.at(block.index)
        if block.tensor is not None and (stand_ins(device) or tp.uint8 not in device.dtypes):
            padding = torch.zeros(nbytes - block.nbytes, dtype=torch.uint8, device="cpu")
            block.tensor = torch.cat([_storage.host_bytes(block), padding])
        elif block.tensor is not None:
            old = _storage.elements(block, tp.uint8)
            if nbytes % old.dtype.itemsize:
                old = _storage.bitcast(old, tp.uint8)
            grown = tp.zeros(nbytes // old.dtype.itemsize, dtype=old.dtype, device=old.device)
            grown[: old.size] = tp.reshape(old, -1)
            block.tensor = grown
        block.nbytes = nbytes


def _set_empty(t: Tensor) -> Tensor:
    storage = _storage.empty((0,), (1,), t.dtype, t.device.index).untyped_storage()
    _set_storage(t, storage, 0, (0,), (1,))
    return t


@translating
def _copy(dst: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    if not isinstance(src, Tensor):
        return _fill(dst, src)
    if src.shape != dst.shape:
        src = src.expand(dst.shape) if src.ndim else src
    if dst.device.type != _devices.TYPE:
        return _copy_out(dst, src)
    # A storage is copied as uint8, which the device may lack.
    device = _devices.named(dst.device)
    if ours(dst.dtype) not in held_dtypes(device):
        _storage.write(dst, _storage.import_cpu(src.to("cpu", dst.dtype)))
        return dst
    if src.device == dst.device:
        source = _storage.read(src)
        value = cast(source, ours(dst.dtype))
        _storage.write(dst, value, is_new=value is not source)
        return dst
    # PyTorch converts, since one of the devices may lack one of the dtypes.
    if src.device.type == _devices.TYPE and src.dtype is dst.dtype:
        value = _storage.read(src)
    else:
        value = _storage.import_cpu(src.to("cpu", dst.dtype))
    _storage.write(dst, tp.asarray(value, device=device, copy=True), True)
    return dst


def _copy_out(dst: Tensor, src: Tensor) -> Tensor:
    is_plain = dst.is_cpu and dst.dtype is src.dtype and not (dst.is_conj() or dst.is_neg())
    if not is_plain:
        return dst.copy_(_copy_out(torch.empty(src.shape, dtype=src.dtype, device="cpu"), src))
    _storage.check_writable(dst)
    if dst.numel():
        tp.from_dlpack(dst)[...] = _storage.read(src, for_host=True).to_device("cpu")
    return dst


@without_overrides
def _to_copy(t: Tensor, *, non_blocking: bool = False, **options: Any) -> Tensor:
    """Without `non_blocking`, PyTorch does not ask for pinned memory, which we lack."""
    options.pop("pin_memory", None)
    if options.pop("layout", None) not in (None, torch.strided):
        raise RuntimeError("to(options) doesn't support converting to a different layout")
    copy = torch.empty_like(t, **options)
    return copy if copy.is_meta or not copy.numel() else _copy(copy, t)


def _cast_on_device(x: tp.Tensor, *, dtype: torch.dtype | None = None, **options: Any) -> tp.Tensor:
    device = options.get("device")
    stays = device is None or (
        device.type == _devices.TYPE and _devices.at(device.index) is x.device
    )
    if not stays or options.get("memory_format") not in (None, torch.preserve_format):
        return NotImplemented
    return cast(x, ours(dtype, x.dtype))


def _clone(t: Tensor, *, memory_format: torch.memory_format | None = None) -> Tensor:
    return _copy(torch.empty_like(t, memory_format=memory_format), t)


_clone_contiguous = _native.kernel(lambda x, memory_format: x, _clone)
_clone_in_order = _native.elementwise_kernel(lambda x: x, _clone)


def _clone_quickly(t: Tensor, *, memory_format: torch.memory_format | None = None) -> Any:
    if not t.is_neg():
        if memory_format is torch.contiguous_format:
            return _clone_contiguous(t, memory_format=memory_format)
        if memory_format is None or memory_format is torch.preserve_format:
            return _clone_in_order(t)
    return _clone(t, memory_format=memory_format)


@translating
def _fill(t: Tensor, value: Any) -> Tensor:
    if 0 in t.stride():  # Unlike other writes, this one may reach an element twice.
        shape = [n if stride else min(n, 1) for n, stride in zip(t.shape, t.stride(), strict=True)]
        target = t.as_strided(shape, t.stride())
    else:
        target = t
    if isinstance(value, Tensor):
        if value.ndim:
            raise RuntimeError(
                f"fill_ only supports 0-dimension value tensor but got tensor with {value.ndim} "
                "dimensions."
            )
        _copy(target, value)
        return t
    dtype, device = ours(t.dtype), _devices.at(t.device.index)
    value = fitted(value, dtype)
    if isinstance(value, complex) or not t.is_contiguous():
        filled = tp.asarray(value, dtype=dtype, device=device)
    else:
        filled = tp.full(tuple(t.shape), value, dtype=dtype, device=device)
    _storage.write(target, filled, is_new=True)
    return t


def _item(t: Tensor) -> Any:
    if not t.numel():
        raise RuntimeError("a Tensor with 0 elements cannot be converted to Scalar")
    x = _storage.read(t)
    return (x if x.size == 1 else x[(0,) * x.ndim]).item()


def _view(op: torch._ops.OpOverload) -> Callable[..., Any]:
    return _native.view_kernel(torch._C._dynamo.guards._reinterpret_tensor, _on_metadata(op))


KERNELS |= {
    "empty.memory_format": _empty,
    "empty_strided": _empty_strided,
    "empty_like": _empty_like,
    "resize_": _resize,
    "set_": _set_empty,
    "copy_": _copy,
    "_copy_from": lambda src, dst, non_blocking=False: _copy(dst, src),
    "_copy_from_and_resize": lambda src, dst: _copy(_resize(dst, src.shape), src),
    "_to_copy": _native.elementwise_kernel(_cast_on_device, _to_copy),
    "clone": _clone_quickly,
    "fill_.Scalar": _fill,
    "fill_.Tensor": _fill,
    "zero_": lambda t: _fill(t, 0),
    "_local_scalar_dense": _item,
    "record_stream": lambda t, stream: None,
    "as_strided": _view(aten.as_strided.default),
    "view": _view(aten.view.default),
    "_reshape_alias": _view(aten._reshape_alias.default),
    "unfold": _on_metadata(aten.unfold.default),
    "view_as_real": _on_metadata(aten.view_as_real.default),
    "view_as_complex": _on_metadata(aten.view_as_complex.default),
    "is_set_to": _on_metadata(aten.is_set_to.default),
    "set_.source_Storage": _on_metadata(aten.set_.source_Storage),
    "set_.source_Storage_storage_offset": _set_storage,
    "set_.source_Tensor": _on_metadata(aten.set_.source_Tensor),
}
