"""How an op runs on "tp". The first of these routes that has it is taken:

1. its row in the table, or for an in-place or `out=` overload, that of its functional form;
2. PyTorch's decomposition into other ops;
3. PyTorch's CPU kernel, which is a fallback.

native/kernel.cc takes the first route by itself in the usual case, and comes here for the rest.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

import tensorplug as tp
from tensorplug._frontend.narrowing import stand_ins

from .. import _devices, _native, _result_dtypes, _schemas, _storage
from .._aten import TABLE, seeds
from .._errors import translated
from .._schemas import Op, mapped
from .fallback import run_on_cpu

Args = tuple[Any, ...]
Keywords = dict[str, Any]


class _Decomposing(threading.local):
    """The ops that the thread is decomposing. Some decompositions end in their own op."""

    def __init__(self) -> None:
        self.ops: set[Op] = set()


_decomposing = _Decomposing()


def kernel_for(op: Op) -> Callable[..., Any]:
    general = functools.partial(run, op)
    # Only `run` knows of generators and devices.
    if {"generator", "device"} & set(_schemas.names(op)) or _schemas.outs(op):
        return general
    if op in TABLE:
        # `equal` has the tag too, but gives no tensor and does not broadcast.
        is_elementwise = torch.Tag.pointwise in op.tags and op is not torch.ops.aten.equal.default
        return (_native.elementwise_kernel if is_elementwise else _native.kernel)(
            TABLE[op], general
        )
    form = _schemas.functional_form(op)
    if form in TABLE and isinstance(op._schema.arguments[0].type, torch.TensorType):
        return _native.in_place_kernel(TABLE[form], general)
    return general


@_schemas.without_overrides
def run(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    device = device_of(op, args, kwargs)
    result = NotImplemented
    if not _schemas.written(op):
        result = _compute(op, args, kwargs, device)
    elif (form := _schemas.functional_form(op)) is not None:
        result = _compute_and_write(op, form, args, kwargs, device)
    if result is NotImplemented and _schemas.written(op) and not _schemas.outs(op):
        result = _decompose(op, args, kwargs)
    return fall_back(op, *args, **kwargs) if result is NotImplemented else result


@_schemas.without_overrides
def fall_back(op: Op, /, *args: Any, **kwargs: Any) -> Any:
    if "generator" in _schemas.names(op)[len(args) :] and kwargs.get("generator") is None:
        kwargs["generator"] = seeds.generator
    return run_on_cpu(op, args, kwargs, device_of(op, args, kwargs))


def device_of(op: Op, args: Args, kwargs: Keywords) -> torch.device:
    """As on a GPU, a tensor on the CPU may take part only if it is 0-d or indexes another."""
    found, stranger = None, None
    for name, value in _schemas.bound(op, args, kwargs).items():
        for t in _schemas.tensors_in(value):
            device = t.device
            if device.type == _devices.TYPE and found in (None, device):
                found = device
            elif not (t.is_cpu and name not in _schemas.written(op) and _may_be_on_cpu(t, name)):
                stranger = device
    if found is not None and stranger is not None:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{found} and {stranger}! (in {op.name()})"
        )
    return found or torch.device(_devices.TYPE, kwargs["device"].index or 0)


def _may_be_on_cpu(t: Tensor, name: str) -> bool:
    return t.ndim == 0 or name in ("indices", "input_lengths", "target_lengths", "batch_sizes")


def _compute(op: Op, args: Args, kwargs: Keywords, device: torch.device) -> Any:
    """Runs a functional op without a fallback, or returns NotImplemented."""
    if op in TABLE and (result := _from_table(op, args, kwargs, device)) is not NotImplemented:
        return result
    return _decompose(op, args, kwargs)


def _from_table(op: Op, args: Args, kwargs: Keywords, device: torch.device) -> Any:
    home = _devices.at(device.index)
    seen: list[tp.Tensor] = []

    def read(t: Tensor) -> tp.Tensor:
        x = _storage.import_cpu(t) if t.is_cpu else _storage.read(t)
        seen.append(x.to_device(home) if x.ndim else x)
        return seen[-1]

    def wrap(x: tp.Tensor) -> Tensor:
        seen.append(_storage.separated(x, home, seen))
        return _storage.wrap(seen[-1], device.index, next(dtypes, None))

    arguments = _schemas.bound(op, args, kwargs)
    generator = arguments.get("generator")
    dtypes: Iterator[torch.dtype | None] = iter(())
    try:
        if narrows := stand_ins(home):
            _result_dtypes.check_numbers(op, arguments, home)
        operands, options = mapped(Tensor, read, (args, kwargs))
        if "device" in _schemas.names(op):
            options["device"] = home
        with seeds.seeds_from(lambda: seeds.draw(generator)) if generator else nullcontext():
            result = TABLE[op](*operands, **options)
        if narrows:
            results: list[tp.Tensor] = []
            mapped(tp.Tensor, results.append, result)
            dtypes = iter(_result_dtypes.dtypes_for(op, arguments, results, home))
        return mapped(tp.Tensor, wrap, result)
    except (IndexError, MemoryError, tp.linalg.LinAlgError) as error:
        raise translated(error) from None
    except ValueError as error:
        _check_on_meta(op, args, kwargs)
        raise translated(error) from None
    except TypeError:
        # The device lacks a dtype that the row computes in, or we lack one of PyTorch's.
        return NotImplemented


def _check_on_meta(op: Op, args: Args, kwargs: Keywords) -> None:
    """Raises PyTorch's own error for arguments whose shapes are wrong."""
    args, kwargs = mapped(Tensor, lambda t: torch.empty_like(t, device="meta"), (args, kwargs))
    if "device" in kwargs:
        kwargs["device"] = torch.device("meta")
    try:
        _schemas.with_tensors_for_numbers(op, args)(*args, **kwargs)
    except NotImplementedError:
        return
    except (RuntimeError, IndexError, ValueError) as error:
        raise error from None


def _decompose(op: Op, args: Args, kwargs: Keywords) -> Any:
    function = decomposition_table.get(op)
    if function is None and _schemas.has_kernel(op.name(), "CompositeImplicitAutograd"):
        function = op.decompose
    if function is None or op in _decomposing.ops:
        return NotImplemented
    _decomposing.ops.add(op)
    try:
        result = function(*args, **kwargs)
    finally:
        _decomposing.ops.remove(op)
    if _schemas.written(op):
        return result
    # A decomposition may return an input or a view, where the op promises memory of its own.
    storages = {t.untyped_storage()._cdata for t in _schemas.tensors_in((args, kwargs))}

    def separate(t: Tensor) -> Tensor:
        if t.untyped_storage()._cdata in storages or 0 in t.stride():
            t = t.clone()
        storages.add(t.untyped_storage()._cdata)
        return t

    return mapped(Tensor, separate, result)


def _compute_and_write(op: Op, form: Op, args: Args, kwargs: Keywords, device: torch.device) -> Any:
    outs = _schemas.outs(op)
    targets = [kwargs[name] for name in outs] or [args[0]]
    if not all(isinstance(target, Tensor) for target in targets):
        return NotImplemented
    options = {name: value for name, value in kwargs.items() if name not in outs}
    if outs and "device" in _schemas.names(form):
        options["device"] = device
    # A norm's `dtype` is what it casts its input to, which may be complex where the result is real.
    takes_dtype = "dtype" in _schemas.names(form)[len(args) :] and "norm." not in op.name()
    if outs and takes_dtype and options.get("dtype") is None:
        options["dtype"] = targets[0].dtype
    results = _compute(form, args, options, device)
    if results is NotImplemented:
        return NotImplemented
    for target, result in zip(targets, results if len(targets) > 1 else [results], strict=True):
        if outs and target.shape != result.shape:
            target.resize_(result.shape)
        _storage.store(target, _storage.read(result), is_new=True)
    return targets[0] if len(targets) == 1 else tuple(targets)
