"""Lets safetensors load onto "tp". It knows a fixed list of device types, and refuses others."""

from __future__ import annotations

import importlib.util
from typing import Any

import torch

from . import _devices, _schemas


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


def mend() -> None:
    if importlib.util.find_spec("safetensors") is None:
        return
    try:
        import safetensors.torch
    except ImportError:  # It is then of no use to the program either.
        return
    original = safetensors.safe_open

    def safe_open(filename: Any, framework: str, device: Any = "cpu", **options: Any) -> Any:
        if str(device).partition(":")[0] != _devices.TYPE:
            return original(filename, framework, device, **options)
        return _Moving(original(filename, framework, "cpu", **options), torch.device(device))

    safetensors.safe_open = safetensors.torch.safe_open = safe_open
