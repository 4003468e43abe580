"""Splits PyTorch's tensors and modules over a sharded device."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeAlias, TypeVar, overload

import torch

import tensorplug as tp

from . import _devices, _storage

Where: TypeAlias = torch.device | tp.Device | str
Axes = Mapping[str, int | None]
Module = TypeVar("Module", bound=torch.nn.Module)


def _opened(where: Where) -> tp.Device:
    is_theirs = isinstance(where, torch.device) or str(where).split(":")[0] == _devices.TYPE
    return _devices.named(str(where)) if is_theirs else tp.device(str(where))


def _is_sharded(t: torch.Tensor) -> bool:
    return t.device.type == _devices.TYPE and _devices.named(t.device).mesh is not None


def _leaves(x: tp.Tensor) -> list[tp.Tensor]:
    try:
        parts = tp.unpack(x)
    except ValueError:  # Its device is not composite.
        return [x]
    return [leaf for part in parts for leaf in _leaves(part)]


def _elements(t: torch.Tensor) -> tp.Tensor:
    if t.device.type == _devices.TYPE:
        return _storage.read(t)
    return _storage.import_cpu(t.detach().cpu())


def _wrapped(x: tp.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return _storage.wrap(x, _devices.index_for(x.device), dtype)


class _Shard(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    @staticmethod
    def forward(
        ctx: Any, t: torch.Tensor, device: tp.Device, axis: int, level: int | None
    ) -> torch.Tensor:
        ctx.source = t.device
        split = tp.shard(_elements(t), device=device, axis=axis, level=level)
        if split.shape != t.shape:
            raise ValueError(f"shard: PyTorch needs whole tensors, so use sharded({device})")
        return _wrapped(split if device.mesh else tp.copy(split), t.dtype)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        return cotangents[0].to(ctx.source), None, None, None


def _axes_by_id(module: torch.nn.Module, axes: Axes) -> dict[int, int]:
    named = [
        *module.named_parameters(remove_duplicate=False),
        *module.named_buffers(remove_duplicate=False),
    ]
    chosen: dict[int, tuple[str, torch.Tensor, int | None]] = {}
    for pattern, axis in axes.items():
        matches = {id(t): (name, t, axis) for name, t in named if fnmatchcase(name, pattern)}
        if not matches:
            raise ValueError(f"shard: no parameter or buffer is named like {pattern!r}")
        chosen |= matches
    for name, t, axis in chosen.values():
        if axis is not None and not -t.ndim <= operator.index(axis) < t.ndim:
            raise IndexError(f"shard: {name}, of shape {list(t.shape)}, has no axis {axis}")
    return {key: axis for key, (_, _, axis) in chosen.items() if axis is not None}


def _split_gradients_of(parameter: torch.Tensor) -> None:
    """Splits each gradient like its parameter, since some optimizers' state starts as its copy."""
    held = weakref.ref(parameter)

    @torch.utils.hooks.unserializable_hook  # type: ignore[misc, untyped-decorator, unused-ignore]
    def like_parameter(gradient: torch.Tensor) -> torch.Tensor:
        like = held()
        if like is None or like.device != gradient.device or not _is_sharded(like):
            return gradient
        return torch.empty_like(like, dtype=gradient.dtype).copy_(gradient)

    parameter.register_hook(like_parameter)  # type: ignore[no-untyped-call, unused-ignore]


def _shard_module(module: Module, device: tp.Device, axes: Axes, level: int | None) -> Module:
    held = [*module.parameters(), *module.buffers()]  # So that no id is used again.
    chosen = _axes_by_id(module, axes)
    chosen |= {id(t.grad): chosen[id(t)] for t in held if id(t) in chosen and t.grad is not None}
    where = _devices.device(device)

    def move(t: torch.Tensor) -> torch.Tensor:
        return _Shard.apply(t, device, chosen[id(t)], level) if id(t) in chosen else t.to(where)

    names = [name for name, p in module.named_parameters() if id(p) in chosen and p.requires_grad]
    module._apply(move)
    for name in names:
        _split_gradients_of(module.get_parameter(name))
    return module


@overload
def shard(
    x: torch.Tensor, /, *, device: Where, axis: int = 0, level: int | None = None
) -> torch.Tensor: ...
@overload
def shard(x: Module, /, *, device: Where, axis: Axes, level: int | None = None) -> Module: ...
def shard(x: Any, /, *, device: Where, axis: Any = 0, level: int | None = None) -> Any:
    """Returns a copy of a tensor on `device`, split along `axis` as by `tensorplug.shard`.

    A module is moved in place, as by its method `to`. `axis` then maps names of its parameters
    and buffers, in which `*` stands for any text, to their axes. A later entry overrides an
    earlier one. Those with None, or with no entry, are replicated.
    """
    if isinstance(x, torch.Tensor):
        return _Shard.apply(x, _opened(device), axis, level)
    if not isinstance(x, torch.nn.Module):
        raise TypeError(f"shard: expected a tensor or a module, got {type(x).__name__}")
    if not isinstance(axis, Mapping):
        raise TypeError("shard: for a module, axis maps names to axes, as {'*.weight': 0}")
    return _shard_module(x, _opened(device), axis, level)


def pack(parts: Sequence[torch.Tensor], /, *, device: Where, axis: int = 0) -> torch.Tensor:
    """Returns the whole tensor whose pieces along `axis` are copies of `parts`.

    There is one part for each component of the mesh that is in this process.
    """
    if not isinstance(parts, (list, tuple)) or not all(map(torch.is_tensor, parts)):
        raise TypeError("pack: expected a list or tuple of tensors")
    if torch.is_grad_enabled() and any(part.requires_grad for part in parts):
        raise RuntimeError("pack: a gradient cannot reach the parts; detach them")
    opened = _opened(device)
    if not opened.mesh:
        raise ValueError(f"pack: {opened} is not a sharded device")
    whole = tp.pack([_elements(part) for part in parts], device=opened, axis=axis)
    return _wrapped(whole, parts[0].dtype)


def unpack(x: torch.Tensor, /) -> list[torch.Tensor]:
    """Returns detached copies of the pieces on the mesh's innermost components in this process."""
    if not isinstance(x, torch.Tensor):
        raise TypeError(f"unpack: expected a tensor, got {type(x).__name__}")
    if not _is_sharded(x):
        raise ValueError("unpack: the tensor is not on a sharded device")
    pieces = [leaf for part in tp.unpack(_storage.read(x)) for leaf in _leaves(part)]
    return [_wrapped(tp.copy(piece), x.dtype) for piece in pieces]
