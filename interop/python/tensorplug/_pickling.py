"""Tensors are copied and pickled by value, and stay on their device."""

from collections.abc import Callable
from typing import Any

from tensorplug import _core
from tensorplug._core import Device, Tensor


def copy(x: Tensor, _memo: object = None, /) -> Tensor:
    """Tensor.__copy__ and Tensor.__deepcopy__."""
    return _core.transfer(x, x.device, True)


def reduce(x: Tensor, /) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
    """Tensor.__reduce__. Pickles name the two functions below, which must therefore stay."""
    if not _core.is_replicated(x):
        return from_parts, (_core.unpack(x), x.device)
    return from_bytes, (_core.to_bytes(x), x.dtype.name, x.shape, x.device)


def from_bytes(data: bytes, dtype: str, shape: tuple[int, ...], device: Device) -> Tensor:
    return _core.from_bytes(data, _core.dtypes[dtype], shape, device)


def from_parts(parts: list[Tensor], device: Device) -> Tensor:
    return _core.pack(parts, device)
