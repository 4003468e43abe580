"""Mends what PyTorch assumes of a device and does not let Python provide.

That is an allocator, pinned memory, generators, and a guard that knows of several devices. Each
replacement leaves the other device types as they were.
"""

from __future__ import annotations

import re
import sys
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

import tensorplug as tp

from . import (
    _autocast,
    _device_module,
    _devices,
    _libraries,
    _native,
    _resizing,
    _schemas,
    _storage,
)
from ._libraries import replace


def apply() -> None:
    _mend_storages()
    _mend_constructors()
    _mend_processes()
    _mend_accelerator()
    _mend_compile()
    _libraries.mend({"torch._dynamo.variables.builder": _mend_dynamo})
    replace(torch, "clear_autocast_cache")(_autocast.clear_cache)
    # By this name, torch.nn's transformers would pick fused kernels and nested tensors.
    torch.utils.backend_registration._privateuse1_backend_name = "privateuseone"
    torch.autograd.Variable._execution_engine = _Engine()
    torch.Generator = Generator
    torch.Tensor.__tensorplug__ = _storage.share


def _is_ours(device: object) -> bool:
    if isinstance(device, int):  # An index alone means the accelerator.
        return True
    return isinstance(device, (str, torch.device)) and torch.device(device).type == _devices.TYPE


def _mend_storages() -> None:
    """Without these, PyTorch would call a null allocator or read an address that is not mapped."""
    storage_type = torch.UntypedStorage

    @replace(storage_type, "__new__")
    def _(original: Any, cls: type, *args: Any, **kwargs: Any) -> Any:
        if not _is_ours(kwargs.get("device")):
            return original(cls, *args, **kwargs)
        device = kwargs.pop("device")
        if len(args) == 1 and isinstance(args[0], int) and not kwargs:
            if args[0] < 0:
                raise ValueError(f"a storage cannot have {args[0]} bytes")
            return _storage.new_storage(args[0], torch.device(device).index or 0)
        return original(cls, *args, **kwargs).to(device=torch.device(device))

    @replace(storage_type, "new")
    def _(original: Any, self: Any) -> Any:
        return storage_type(0, device=self.device) if _is_ours(self.device) else original(self)

    @replace(storage_type, "_byteswap")
    def _(original: Any, self: Any, *args: Any) -> None:
        if not _is_ours(self.device):
            original(self, *args)
            return
        copy = self.cpu()
        original(copy, *args)
        self.copy_(copy)

    @replace(storage_type, "to")
    def _(original: Any, self: Any, *, device: Any, non_blocking: bool = False) -> Any:
        device = torch.device(device)
        if _is_ours(device) and self.device != torch.device(device.type, device.index or 0):
            on_host = torch.empty(self.nbytes(), dtype=torch.uint8, device="cpu")
            on_host.untyped_storage().copy_(self)
            return _storage.new_storage(self.nbytes(), device.index or 0, on_host)
        if _is_ours(self.device):
            return self if _is_ours(device) else original(self, device=device)
        return original(self, device=device, non_blocking=non_blocking)

    @replace(storage_type, "resize_")
    def _(original: Any, self: Any, size: int) -> Any:
        if not _is_ours(self.device):
            return original(self, size)
        if not _resizing.CAN_SWAP:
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
        if _is_ours(self.device):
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


def _mend_constructors() -> None:
    """These would give a tensor on the current device, which is always tp:0."""

    @replace(torch.Tensor, "new_tensor")
    def _(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("device") is None and _is_ours(self.device):
            kwargs["device"] = self.device
        return original(self, *args, **kwargs)

    @replace(torch.Tensor, "new")
    def _(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("device") is None and _is_ours(self.device):
            if args and torch.is_storage(args[0]):
                return self.new_empty(0).set_(*args)
            if not (args and torch.is_tensor(args[0])):
                kwargs["device"] = self.device
        return original(self, *args, **kwargs)


def _mend_processes() -> None:
    """Processes cannot share a device's memory, so a queue carries a copy."""

    def reduce(storage: Any) -> Any:
        if not _is_ours(storage.device):
            return torch.multiprocessing.reductions.reduce_storage(storage)
        return _received, (storage.cpu(), str(_devices.named(storage.device)))

    ForkingPickler.register(torch.UntypedStorage, reduce)

    @replace(torch.UntypedStorage, "share_memory_")
    def _(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_ours(self.device):
            raise RuntimeError("processes cannot share memory on tp; share a tensor on the CPU")
        return original(self, *args, **kwargs)


def _received(storage: Any, spec: str) -> Any:
    return storage.to(device=_devices.device(spec))


_ACCELERATOR_FUNCTIONS = """
synchronize empty_cache memory_allocated memory_reserved memory_stats max_memory_allocated
max_memory_reserved reset_peak_memory_stats reset_accumulated_memory_stats
"""


def _mend_accelerator() -> None:
    """`torch.accelerator` now means "tp", and would ask C++ hooks that we cannot give."""
    for module in (torch.accelerator, torch.accelerator.memory):
        for name in vars(module).keys() & _ACCELERATOR_FUNCTIONS.split():
            setattr(module, name, getattr(_device_module, name))
        module.get_memory_info = _device_module.mem_get_info
    for name in ("_accelerator_setDeviceIndex", "_accelerator_exchangeDevice"):

        @replace(torch._C, name)
        def _(original: Any, index: int) -> Any:
            _device_module.set_device(max(index, 0))
            return original(index)

    # Our devices copy from any memory, so pinning is only a hint.
    torch.Tensor.pin_memory = _pin_memory

    @replace(torch.autograd.graph.save_on_cpu, "__init__")
    def _(original: Any, self: Any, pin_memory: bool = False, device_type: str = "cuda") -> None:
        original(self, pin_memory and device_type != _devices.TYPE, device_type)

    # DataParallel would scatter to "tp" with CUDA's code. With no device, it calls its module.
    @replace(sys.modules["torch.nn.parallel.data_parallel"], "_get_available_device_type")
    def _(original: Any) -> Any:
        return None if (kind := original()) == _devices.TYPE else kind


def _mend_dynamo(builder: Any) -> None:
    """Dynamo leaves a call with a generator out of its graph, but only for PyTorch's own type."""

    @replace(builder.VariableBuilder, "_wrap")
    def _(original: Any, self: Any, value: Any) -> Any:
        return self.wrap_user_defined(value) if type(value) is Generator else original(self, value)


def _mend_compile() -> None:
    """Inductor, the default backend, has no code for "tp"."""

    @replace(torch._TorchCompileInductorWrapper, "__call__")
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


_ONE_ACCELERATOR = (
    "PyTorch cannot differentiate tensors on its own GPU devices once tensorplug.torch is "
    "imported, since it has one accelerator in a process; move them to "
    'tensorplug.torch.device("cuda"), or train them in another process'
)


class _Engine(torch._C._ImperativeEngine):  # type: ignore[misc]
    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        _native.take_exception()  # Any that an earlier failure left.
        # The engine would have a thread for tp:0 alone. On this one, `tp.fallback` holds too.
        with torch.autograd.set_multithreading_enabled(False):
            try:
                return super().run_backward(*args, **kwargs)
            except BaseException as error:
                cause = _native.take_exception()
                # PyTorch's assertion that a GPU's tensors have the accelerator's streams.
                if cause is None and re.search(r"_stream\b.* INTERNAL ASSERT FAILED", str(error)):
                    cause = RuntimeError(_ONE_ACCELERATOR)
                if cause is None:
                    raise
        try:
            raise cause
        finally:
            del cause  # Its traceback has this frame, and the cycle would keep the graph.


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
