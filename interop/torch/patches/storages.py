"""Storages on "tp", which PyTorch would allocate, read or share by their addresses."""

from __future__ import annotations

from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

import tensorplug as tp

from .. import _devices, _native, _storage
from .._compile import resizing
from .._devices import is_ours
from .replacing import replace


def apply() -> None:
    _mend_storages()
    _mend_processes()


def _mend_storages() -> None:
    """Without these, PyTorch would call a null allocator or read an address that is not mapped."""
    storage_type = torch.UntypedStorage

    @replace(storage_type, "__new__")
    def _(original: Any, cls: type, *args: Any, **kwargs: Any) -> Any:
        if not is_ours(kwargs.get("device")):
            return original(cls, *args, **kwargs)
        device = kwargs.pop("device")
        if len(args) == 1 and isinstance(args[0], int) and not kwargs:
            if args[0] < 0:
                raise ValueError(f"a storage cannot have {args[0]} bytes")
            return _storage.new_storage(args[0], torch.device(device).index or 0)
        return original(cls, *args, **kwargs).to(device=torch.device(device))

    @replace(storage_type, "new")
    def _(original: Any, self: Any) -> Any:
        return storage_type(0, device=self.device) if is_ours(self.device) else original(self)

    @replace(storage_type, "_byteswap")
    def _(original: Any, self: Any, *args: Any) -> None:
        if not is_ours(self.device):
            original(self, *args)
            return
        copy = self.cpu()
        original(copy, *args)
        self.copy_(copy)

    @replace(storage_type, "to")
    def _(original: Any, self: Any, *, device: Any, non_blocking: bool = False) -> Any:
        device = torch.device(device)
        if is_ours(device) and self.device != torch.device(device.type, device.index or 0):
            on_host = torch.empty(self.nbytes(), dtype=torch.uint8, device="cpu")
            on_host.untyped_storage().copy_(self)
            return _storage.new_storage(self.nbytes(), device.index or 0, on_host)
        if is_ours(self.device):
            return self if is_ours(device) else original(self, device=device)
        return original(self, device=device, non_blocking=non_blocking)

    @replace(storage_type, "resize_")
    def _(original: Any, self: Any, size: int) -> Any:
        if not is_ours(self.device):
            return original(self, size)
        if not resizing.CAN_SWAP:
            raise NotImplementedError(f"PyTorch {torch.__version__} cannot resize a storage on tp")
        if _native.block_at(self.data_ptr()).shared:
            raise RuntimeError("cannot resize a storage that a tensorplug tensor shares")
        resized = storage_type(size, device=self.device)
        if kept := min(size, self.nbytes()):
            _start_of(resized, kept).copy_(_start_of(self, kept))
        # It swaps only with a storage of the same size or of none.
        self._swap_data_ptr_(self.new())
        self._swap_data_ptr_(resized)
        return self

    # A copy through bytes would need the device to reinterpret them, twice.
    @replace(storage_type, "clone")
    def _(original: Any, self: Any) -> Any:
        if is_ours(self.device):
            block = _native.block_at(self.data_ptr())
            if block.nbytes == self.nbytes() and block.tensor is not None:
                contents = block.tensor
                if not isinstance(contents, torch.Tensor):  # Bytes on the host never change.
                    contents = tp.copy(_storage.elements(block, tp.uint8))
                return _storage.new_storage(block.nbytes, block.index, contents)
        return original(self)


def _start_of(storage: Any, nbytes: int) -> torch.Tensor:
    t = torch.empty(0, dtype=torch.uint8, device=storage.device)
    return t.set_(storage, 0, (nbytes,), (1,))


def _mend_processes() -> None:
    """Processes cannot share a device's memory, so a queue carries a copy."""

    def reduce(storage: Any) -> Any:
        if not is_ours(storage.device):
            return torch.multiprocessing.reductions.reduce_storage(storage)
        return _received, (storage.cpu(), str(_devices.named(storage.device)))

    ForkingPickler.register(torch.UntypedStorage, reduce)

    @replace(torch.UntypedStorage, "share_memory_")
    def _(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_ours(self.device):
            raise RuntimeError("processes cannot share memory on tp; share a tensor on the CPU")
        return original(self, *args, **kwargs)


def _received(storage: Any, spec: str) -> Any:
    return storage.to(device=_devices.device(spec))
