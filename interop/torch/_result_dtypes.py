"""The dtypes that PyTorch gives an op's results, for a device that lacks those of 64 bits.

There our int32 may be PyTorch's int32 or its int64, and a row cannot tell which. So PyTorch is
asked, on tensors without data, once for each op and combination of dtypes.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses import FakeTensorMode

import tensorplug as tp
from tensorplug._frontend.narrowing import stand_ins

from . import _schemas
from ._aten.dtypes import OURS, THEIRS

# PyTorch 2.11 would answer that their indices and counts have the dtype of their input.
_COUNTING = ("aten::_unique", "aten::_unique2", "aten::unique_consecutive")

_known: dict[tuple[object, ...], list[torch.dtype]] = {}


def _kinds(value: Any) -> Iterator[object]:
    """What PyTorch's choice of a dtype may depend on."""
    if isinstance(value, torch.Tensor):
        yield from (value.dtype, value.ndim == 0)
    elif isinstance(value, (list, tuple)):
        yield from dict.fromkeys(tuple(_kinds(item)) for item in value)
    else:
        yield value if isinstance(value, (bool, torch.dtype)) else type(value)


def dtypes_for(
    op: _schemas.Op, arguments: dict[str, Any], results: list[tp.Tensor], device: tp.Device
) -> list[torch.dtype | None]:
    """Returns PyTorch's dtype for each of a row's results, or None where it is the plain one."""
    narrowed = stand_ins(device)
    given = {t.dtype for t in _schemas.tensors_in(arguments)} | {torch.get_default_dtype()}
    given |= {value for value in arguments.values() if isinstance(value, torch.dtype)}
    # Indices and sums are int64 whatever went in.
    gives_int32 = tp.int64 in narrowed and any(x.dtype is tp.int32 for x in results)
    if not results or not (gives_int32 or any(OURS.get(dtype) in narrowed for dtype in given)):
        return [None] * len(results)
    if op._schema.name in _COUNTING:
        return [arguments["self"].dtype, *[torch.int64] * (len(results) - 1)]
    kinds = [(name, *_kinds(value)) for name, value in arguments.items()]
    key = op, torch.get_default_dtype(), len(results), *kinds
    if key not in _known:
        try:
            _known[key] = _ask(op, arguments)
        except RuntimeError:  # The op has no form that works without data.
            widest = {narrowed[OURS[each]]: each for each in given if OURS.get(each) in narrowed}
            if torch.int32 not in given:
                widest[tp.int32] = torch.int64
            return [widest.get(x.dtype, THEIRS[x.dtype]) for x in results]
    return [*_known[key], *[None] * len(results)][: len(results)]


def _ask(op: _schemas.Op, arguments: dict[str, Any]) -> list[torch.dtype]:
    from torch.fx.experimental.symbolic_shapes import ShapeEnv  # It takes long to import.

    def fake(t: torch.Tensor) -> torch.Tensor:
        return torch.empty(t.shape, dtype=t.dtype, device="cpu")

    mode = FakeTensorMode(allow_fallback_kernels=True, shape_env=ShapeEnv())
    with torch.no_grad(), torch.autocast("cpu", enabled=False), mode:
        fakes = _schemas.mapped(torch.Tensor, fake, arguments)
        fakes |= {name: None for name in ("generator", "device") if name in fakes}
        positional = [each.name for each in op._schema.arguments if not each.kwarg_only]
        args = tuple(fakes.pop(name) for name in positional if name in fakes)
        result = _schemas.with_tensors_for_numbers(op, args)(*args, **fakes)
    return [t.dtype for t in _schemas.tensors_in(result)]


def check_numbers(op: _schemas.Op, arguments: dict[str, Any], device: tp.Device) -> None:
    """Refuses a number beside an int64 tensor that a row would wrap around in int32."""
    if tp.int64 not in stand_ins(device) or torch.Tag.pointwise not in op.tags:
        return
    for value in arguments.values():
        if type(value) is int and not -(2**31) <= value < 2**31:
            dtypes = {t.dtype for t in _schemas.tensors_in(arguments)}
            if torch.int64 in dtypes and not any(dtype.is_floating_point for dtype in dtypes):
                raise OverflowError(
                    f"{op.name()}: {value} does not fit in int32, in which {device} holds int64"
                )
