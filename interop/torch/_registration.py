"""Registers the device type with PyTorch, and a kernel for each op."""

from __future__ import annotations

import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import Any

from . import _requirements

# isort: split
import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from . import _device_module, _devices, _native, _schemas, _storage
from ._aten import TABLE
from ._eager import autocast, composites, dispatch, indexed_writes, memory_ops, training
from ._patches import accelerator, autograd, compiler, generators, libraries, storages
from ._schemas import has_kernel

_KEY = "PrivateUse1"
_GUARDS = "_ZN3c104impl26device_guard_impl_registryE"  # An array, by device type.
# PyTorch offers these for any device, but their code reads the tensors' addresses.
_READ_HOST_MEMORY = (
    "_grid_sampler_2d_cpu_fallback",
    "_reshape_from_tensor",
    "_saturate_weight_to_fp16",
    "choose_qparams_optimized",
    "fbgemm_",
    "range.out_",
)

# A registration lasts as long as its library.
_aten = torch.library.Library("aten", "IMPL")
_ours = torch.library.Library("tensorplug", "IMPL")
_all_namespaces = torch.library.Library("_", "IMPL")


def register() -> None:
    taken = torch._C._get_privateuse1_backend_name()
    if taken == _devices.TYPE:
        raise ImportError("tensorplug.torch can be loaded only once in a process; restart Python")
    if taken != "privateuseone":
        raise ImportError(
            f"PyTorch has room for one outside device type in a process, and {taken!r} has taken "
            "it; leave out the package that registers that one"
        )
    _setup_privateuseone_for_python_backend(_devices.TYPE, backend_module=_device_module)
    _keep_guard_out_of_python()
    for name, kernel in _kernels().items():
        _aten.impl(name, kernel, _KEY)
    _all_namespaces.fallback(dispatch.run, _KEY)
    for op, kernel in composites.BELOW_AUTOGRAD.items():
        (_aten if op.namespace == "aten" else _ours).impl(op, kernel, _KEY)
    for op, kernel in composites.ABOVE_AUTOGRAD.items():
        for key in (_KEY, "AutogradPrivateUse1"):
            _aten.impl(op, kernel, key, with_keyset=True)
    _all_namespaces.fallback(torch.library.fallthrough_kernel, autocast.KEY)
    for op, kernel in autocast.kernels():
        _aten.impl(op, kernel, autocast.KEY)
    # PyTorch resolves a pending conjugation or negation by a copy. In a copy, that would never end.
    for key in ("Conjugate", "Negative"):
        _aten.impl("_copy_from", torch.library.fallthrough_kernel, key)
    for key in (_KEY, "AutogradPrivateUse1"):
        _aten.impl("_has_compatible_shallow_copy_type", _can_take_data, key)
    for patches in (storages, accelerator, autograd, generators, compiler, libraries):
        patches.apply()
    torch.Tensor.__tensorplug__ = _storage.share


def _keep_guard_out_of_python() -> None:
    """native/guard.cc says why."""
    device_type = int(torch._C._autograd.DeviceType.PrivateUse1)
    guards = (ctypes.c_size_t * (device_type + 1)).in_dll(ctypes.CDLL(torch._C.__file__), _GUARDS)
    if not _native.fix_guard_answers(guards[device_type], device_type):
        raise _requirements.lacking("the device guard of earlier releases")


def _can_take_data(t: torch.Tensor, other: torch.Tensor) -> bool:
    """Lets `Module.to` move a parameter in place, which keeps shared weights shared."""
    return all(
        x.device.type in ("cpu", "cuda", _devices.TYPE)
        and x.layout is torch.strided
        and not (x.is_quantized or x.is_nested)
        and not torch._C._dispatch_keys(x).has(torch._C.DispatchKey.Python)
        for x in (t, other)
    ) or torch._C._dispatch_keys(t) == torch._C._dispatch_keys(other)


def _kernels() -> dict[str, Callable[..., Any]]:
    """Returns a kernel for each op, but those that PyTorch makes of other ops on any device."""
    own = memory_ops.KERNELS | indexed_writes.KERNELS | training.KERNELS
    kernels = {
        name: _schemas.without_overrides(kernel) if inspect.isfunction(kernel) else kernel
        for name, kernel in own.items()
    }
    stems = {op._schema.name for op in TABLE}
    taken = {op.name() for op in (*composites.ABOVE_AUTOGRAD, *composites.BELOW_AUTOGRAD)}
    for full_name in torch._C._dispatch_get_all_op_names():
        namespace, _, name = full_name.partition("::")
        if namespace != "aten" or name in kernels or full_name in taken:
            continue
        if name.startswith(_READ_HOST_MEMORY):
            kernels[name] = functools.partial(_run_by_name, dispatch.fall_back, full_name)
            continue
        # A kernel would hide the parts from autograd, which has no formula for the whole.
        if has_kernel(full_name, "CompositeImplicitAutograd") and not has_kernel(
            full_name, "Autograd"
        ):
            continue
        is_native = has_kernel(full_name, "CPU")
        if full_name.partition(".")[0].removesuffix("_") in stems:
            op = _schemas.find(full_name)
            if is_native or _takes_its_row(op):
                kernels[name] = dispatch.kernel_for(op)
        elif is_native:
            kernels[name] = functools.partial(_run_by_name, dispatch.run, full_name)
    return kernels


def _takes_its_row(op: _schemas.Op) -> bool:
    """Whether the table should replace what PyTorch would make of other ops.

    Only PyTorch knows the strides of views, and of the results of `zeros_like` and its kind.
    """
    names = _schemas.names(op)
    if _schemas.is_view(op) or torch.Tag.inplace_view in op.tags or "memory_format" in names:
        return False
    if "device" in names and any(str(each.type) == "Tensor" for each in op._schema.arguments):
        return False
    if op._schema.name in ("aten::empty_permuted", "aten::copy", "aten::resize"):
        return False
    return op in TABLE or _schemas.functional_form(op) in TABLE


def _run_by_name(run: Callable[..., Any], name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Looks the overload up at its first call, since finding them all would slow the import."""
    return run(_find(name), *args, **kwargs)


_find = functools.cache(_schemas.find)
