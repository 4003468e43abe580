"""What PyTorch expects of its accelerator: a current device, and pinned memory."""

from __future__ import annotations

import sys
from typing import Any

import torch

from .. import _device_module, _devices
from .._devices import is_ours
from .._eager import autocast
from .replacing import replace

_ACCELERATOR_FUNCTIONS = """
synchronize empty_cache memory_allocated memory_reserved memory_stats max_memory_allocated
max_memory_reserved reset_peak_memory_stats reset_accumulated_memory_stats
"""


def apply() -> None:
    _mend_accelerator()
    _mend_constructors()
    replace(torch, "clear_autocast_cache")(autocast.clear_cache)
    # With our name here, torch.nn's transformers would pick fused kernels and nested tensors.
    torch.utils.backend_registration._privateuse1_backend_name = "privateuseone"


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


def _pin_memory(self: torch.Tensor, device: object = None) -> torch.Tensor:
    if not self.is_cpu:
        raise RuntimeError(f"cannot pin {self.type()!r} only dense CPU tensors can be pinned")
    return self


def _mend_constructors() -> None:
    """`new` and `new_tensor` would put their result on the current device, which is always tp:0."""

    @replace(torch.Tensor, "new_tensor")
    def _(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("device") is None and is_ours(self.device):
            kwargs["device"] = self.device
        return original(self, *args, **kwargs)

    @replace(torch.Tensor, "new")
    def _(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("device") is None and is_ours(self.device):
            if args and torch.is_storage(args[0]):
                return self.new_empty(0).set_(*args)
            if not (args and torch.is_tensor(args[0])):
                kwargs["device"] = self.device
        return original(self, *args, **kwargs)
