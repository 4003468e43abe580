"""Gives each of our devices an index of PyTorch's device type "tp"."""

from __future__ import annotations

import threading

import torch

import tensorplug as tp

TYPE = "tp"
_MAX_DEVICES = 127  # PyTorch keeps an index in a signed byte.

_known: list[tp.Device] = []  # By index. The first is the default device, once it is open.
_lock = threading.Lock()


def index_for(spec: tp.Device | str | None) -> int:
    default, opened = tp.device(), tp.device(spec)
    with _lock:
        for each in (default, opened):
            if each not in _known:
                if len(_known) == _MAX_DEVICES:
                    raise RuntimeError(f"PyTorch can number only {_MAX_DEVICES} devices")
                _known.append(each)
        return _known.index(opened)


def device(spec: tp.Device | str | None = None, /) -> torch.device:
    """Returns the torch.device for a spec such as "cpu" or "acme:1", or for the default device."""
    return torch.device(TYPE, index_for(spec))


def count() -> int:
    return len(_known) or 1


def at(index: int | None) -> tp.Device:
    if not _known:
        index_for(None)
    if not 0 <= (index or 0) < len(_known):
        raise RuntimeError(
            f"there is no device tp:{index}; tensorplug.torch.device(spec) gives a spec its index"
        )
    return _known[index or 0]


def named(where: torch.device | str | int | None) -> tp.Device:
    """Returns our device for what PyTorch's functions take as one."""
    if where is None or isinstance(where, int):
        return at(where)
    parsed = torch.device(where)
    if parsed.type != TYPE:
        raise ValueError(f"expected a tp device, got {where}")
    return at(parsed.index)


def is_ours(where: object) -> bool:
    """Whether what PyTorch's functions take as a device is one of type "tp"."""
    if isinstance(where, int):  # An index alone means the accelerator.
        return True
    return isinstance(where, (str, torch.device)) and torch.device(where).type == TYPE
