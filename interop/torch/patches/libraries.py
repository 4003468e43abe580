"""Tells other libraries of "tp", where they have a fixed list of device types or of classes.

Each is mended when the program imports it.
"""

from __future__ import annotations

import sys
from typing import Any

import torch

from .. import _devices, _schemas
from .replacing import when_imported


class _Moving:
    """An open file, or a slice of one of its tensors, that reads to the CPU and then copies."""

    def __init__(self, source: Any, device: torch.device) -> None:
        self._source, self._device = source, device

    def _moved(self, value: Any) -> Any:
        return _schemas.mapped(torch.Tensor, lambda t: t.to(self._device), value)

    def __enter__(self) -> _Moving:
        self._source.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self._source.__exit__(*exception)

    def __getattr__(self, name: str) -> Any:
        method = getattr(self._source, name)
        return lambda *args, **kwargs: self._moved(method(*args, **kwargs))

    def __getitem__(self, key: Any) -> Any:
        return self._moved(self._source[key])

    def get_slice(self, name: str) -> _Moving:
        return _Moving(self._source.get_slice(name), self._device)


def _mend_safetensors(module: Any) -> None:
    original: Any = getattr(module, "safe_open", None)

    def safe_open(filename: Any, framework: str, device: Any = "cpu", **options: Any) -> Any:
        if str(device).partition(":")[0] != _devices.TYPE:
            return original(filename, framework, device, **options)
        return _Moving(original(filename, framework, "cpu", **options), torch.device(device))

    module.safe_open = safe_open
    if "safetensors.torch" in sys.modules:
        vars(sys.modules["safetensors.torch"])["safe_open"] = safe_open


def _mend_kernels(module: Any) -> None:
    """A model's `train` asks the package `kernels` about its device, which would refuse "tp"."""
    names = getattr(getattr(module, "kernelize", None), "__globals__", {})
    if check := names.get("_validate_device_type"):
        names["_validate_device_type"] = lambda kind: kind == _devices.TYPE or check(kind)


def _mend_training_arguments(module: Any) -> None:
    """accelerate takes PyTorch's accelerator, and `Trainer` needs its arguments to agree."""
    original = module.TrainingArguments.device.fget

    def device(self: Any) -> Any:
        own = original(self)
        chosen = getattr(self.distributed_state, "device", own)
        return torch.device(chosen.type, chosen.index or 0) if chosen.type == _devices.TYPE else own

    module.TrainingArguments.device = property(device, doc=original.__doc__)


def apply() -> None:
    when_imported("kernels", _mend_kernels)
    when_imported("safetensors", _mend_safetensors)
    when_imported("transformers.training_args", _mend_training_arguments)
