"""The last resort for an op: PyTorch's CPU kernel, on copies of the tensors."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import tensorplug as tp
from tensorplug._scopes import timed_fallback

from .. import _devices, _schemas

# These ops update arguments, although their schemas do not say so.
_UNDECLARED_WRITES = dict.fromkeys(
    ["aten::native_batch_norm", "aten::batch_norm_update_stats"], ("running_mean", "running_var")
)


def run_on_cpu(
    op: _schemas.Op, args: tuple[Any, ...], kwargs: dict[str, Any], device: torch.device
) -> Any:
    name, ours = op.name(), _devices.named(device)
    tp.fallback.note(name, ours)
    return timed_fallback(
        name,
        ours,
        lambda: _schemas.tensors_in((args, kwargs)),
        lambda: _run_on_copies(op, args, kwargs, device),
    )


def _run_on_copies(
    op: _schemas.Op, args: tuple[Any, ...], kwargs: dict[str, Any], device: torch.device
) -> Any:
    copies: dict[int, Tensor] = {}
    originals: dict[int, Tensor] = {}
    outs = set(map(id, _schemas.tensors_in([kwargs.get(name) for name in _schemas.outs(op)])))

    def to_cpu(t: Tensor) -> Tensor:
        if t.device.type != _devices.TYPE:
            return t
        if id(t) not in copies:
            # Some of PyTorch's kernels write past the end of an `out` that is not contiguous.
            order = torch.contiguous_format if id(t) in outs else torch.preserve_format
            copies[id(t)] = t.detach().to("cpu", memory_format=order)
            originals[id(copies[id(t)])] = t
        return copies[id(t)]

    def back(t: Tensor) -> Tensor:
        if t.layout is not torch.strided or t.is_quantized or t.is_nested:
            raise NotImplementedError(
                f"{op.name()} gives a sparse, quantized or nested tensor, and tp holds none; "
                "move its arguments to the CPU"
            )
        return originals[id(t)] if id(t) in originals else t.to(device)

    given = _schemas.bound(op, args, kwargs)
    args, kwargs = _schemas.mapped(Tensor, to_cpu, (args, kwargs))
    if kwargs.get("device") is not None:
        kwargs["device"] = torch.device("cpu")
    result = _schemas.with_tensors_for_numbers(op, args)(*args, **kwargs)
    for name in _UNDECLARED_WRITES.get(op.name()) or _schemas.written(op):
        for t in _schemas.tensors_in(given.get(name)):
            if (copy := copies.get(id(t))) is not None:
                (t if t.shape == copy.shape else t.resize_(copy.shape)).copy_(copy)
            else:
                originals[id(t)] = t
    return _schemas.mapped(Tensor, back, result)
