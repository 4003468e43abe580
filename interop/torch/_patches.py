"""Mends what PyTorch assumes of a device and does not let Python provide.

That is an allocator, pinned memory, generators, and a guard that knows of several devices. Each
replacement leaves the other device types as they were.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

import tensorplug as tp

from . import _device_module, _devices, _libraries, _native, _schemas, _storage


def apply() -> None:
    _mend_storages()
    _mend_accelerator()
    _mend_compile()
    _libraries.mend()
    # By this name, torch.nn's transformers would pick fused kernels and nested tensors.
    torch.utils.backend_registration._privateuse1_backend_name = "privateuseone"
    torch.autograd.Variable._execution_engine = _Engine()
    torch.Generator = Generator
    torch.Tensor.__tensorplug__ = _storage.share


def _is_ours(device: object) -> bool:
    if isinstance(device, int):  # An index alone means the accelerator.
        return True
    return isinstance(device, (str, torch.device)) and torch.device(device).type == _devices.TYPE


def _replace(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Decorates the replacement of a function, which gets the original first."""

    def install(replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def function(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, *args, **kwargs)

        setattr(owner, name, staticmethod(function) if name == "__new__" else function)

    return install


def _mend_storages() -> None:
    """Without these, PyTorch would call a null allocator or read an address that is not mapped."""
    storage_type = torch.UntypedStorage

    @_replace(storage_type, "__new__")
    def _(original: Any, cls: type, *args: Any, **kwargs: Any) -> Any:
        if not _is_ours(kwargs.get("device")):
            return original(cls, *args, **kwargs)
        device = kwargs.pop("device")
        if len(args) == 1 and isinstance(args[0], int) and not kwargs:
            if args[0] < 0:
                raise ValueError(f"a storage cannot have {args[0]} bytes")
            return _storage.new_storage(args[0], torch.device(device).index or 0)
        return original(cls, *args, **kwargs).to(device=torch.device(device))

    @_replace(storage_type, "new")
    def _(original: Any, self: Any) -> Any:
        return storage_type(0, device=self.device) if _is_ours(self.device) else original(self)

    @_replace(storage_type, "_byteswap")
    def _(original: Any, self: Any, *args: Any) -> None:
        if not _is_ours(self.device):
            original(self, *args)
            return
        copy = self.cpu()
        original(copy, *args)
        self.copy_(copy)

    @_replace(storage_type, "to")
    def _(original: Any, self: Any, *, device: Any, non_blocking: bool = False) -> Any:
        device = torch.device(device)
        if _is_ours(device) and self.device != torch.device(device.type, device.index or 0):
            on_host = torch.empty(self.nbytes(), dtype=torch.uint8, device="cpu")
            on_host.untyped_storage().copy_(self)
            return _storage.new_storage(self.nbytes(), device.index or 0, on_host)
        if _is_ours(self.device):
            return self if _is_ours(device) else original(self, device=device)
        return original(self, device=device, non_blocking=non_blocking)

    # A copy through bytes would need the device to reinterpret them, twice.
    @_replace(storage_type, "clone")
    def _(original: Any, self: Any) -> Any:
        if _is_ours(self.device):
            block = _native.block_at(self.data_ptr())
            if block.nbytes == self.nbytes() and block.tensor is not None:
                contents = block.tensor
                if not isinstance(contents, torch.Tensor):  # Bytes on the host never change.
                    contents = tp.copy(_storage.elements(block, tp.uint8))
                return _storage.new_storage(block.nbytes, block.index, contents)
        return original(self)


def _mend_accelerator() -> None:
    """`torch.accelerator` now means "tp", and would ask C++ hooks that we cannot give."""
    for name in ("synchronize", "empty_cache", "memory_allocated", "memory_reserved"):
        setattr(torch.accelerator, name, getattr(_device_module, name))
    torch.accelerator.get_memory_info = _device_module.mem_get_info
    # Our devices copy from any memory, so pinning is only a hint.
    torch.Tensor.pin_memory = _pin_memory


def _mend_compile() -> None:
    """Inductor, the default backend, has no code for "tp"."""

    @_replace(torch._TorchCompileInductorWrapper, "__call__")
    def _(original: Any, self: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        values = [node.meta.get("example_value") for node in module.graph.nodes]
        if not any(_is_ours(t.device) for t in _schemas.tensors_in(values)):
            return original(self, module, *args, **kwargs)
        from ._backend import backend

        return backend(module, *args)


def _pin_memory(self: torch.Tensor, device: object = None) -> torch.Tensor:
    if not self.is_cpu:
        raise RuntimeError(f"cannot pin {self.type()!r} only dense CPU tensors can be pinned")
    return self


class _Engine(torch._C._ImperativeEngine):  # type: ignore[misc]
    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        _native.take_exception()  # Any that an earlier failure left.
        # The engine would have a thread for tp:0 alone. On this one, `tp.fallback` holds too.
        with torch.autograd.set_multithreading_enabled(False):
            try:
                return super().run_backward(*args, **kwargs)
            except BaseException:
                cause = _native.take_exception()
                if cause is None:
                    raise
        raise cause


class _AnyGenerator(type(torch._C.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        if cls is Generator:
            return isinstance(instance, torch._C.Generator)
        return bool(super().__instancecheck__(instance))


class Generator(torch._C.Generator, metaclass=_AnyGenerator):  # type: ignore[misc]
    """One for "tp" is a CPU generator, from which each random op draws its seed."""

    def __new__(cls, device: Any = "cpu") -> Any:
        if not _is_ours(device):
            return torch._C.Generator.__new__(
                torch._C.Generator if cls is Generator else cls, device
            )
        self = super().__new__(cls, "cpu")
        self._device = torch.device(device)
        return self

    @property
    def device(self) -> torch.device:
        return vars(self).get("_device") or super().device

    def __reduce__(self) -> Any:
        return type(self), (self.device,), super().__reduce__()[2]
