"""What follows from the schema of an overload, such as `add_`'s functional form `add`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch

Op: TypeAlias = torch._ops.OpOverload

_FACTORY_KEYWORDS = {"layout", "device", "pin_memory"}


def is_op(value: object) -> bool:
    return isinstance(value, torch._ops.OpOverload)


def has_kernel(name: str, key: str) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(name, key))


def find(name: str) -> Op:
    """Returns the overload of a name such as "aten::add.Tensor"."""
    namespace, _, name = name.partition("::")
    name, _, overload = name.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")


def is_written(argument: torch.Argument) -> bool:
    return argument.alias_info is not None and argument.alias_info.is_write


def is_view(op: Op) -> bool:
    """Whether the result shares the input's memory, even if the schema hides that from autograd."""
    return bool(op.is_view) or op.name().startswith(
        ("aten::_unsafe_view", "aten::unsafe_", "aten::lift")
    )


@functools.cache
def names(op: Op) -> list[str]:
    return [argument.name for argument in op._schema.arguments]


@functools.cache
def written(op: Op) -> list[str]:
    """Returns the names of the arguments that it writes to."""
    return [argument.name for argument in op._schema.arguments if is_written(argument)]


@functools.cache
def outs(op: Op) -> list[str]:
    return [argument.name for argument in op._schema.arguments if argument.is_out]


def bound(op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(names(op), args, strict=False)) | kwargs


def _signature(op: Op) -> list[tuple[str, bool]]:
    """The types of the inputs. An `out` stands in for a factory's keywords and for `dtype`."""
    return [
        (str(argument.type), argument.kwarg_only)
        for argument in op._schema.arguments
        if not argument.is_out
        and not (argument.kwarg_only and argument.name in {*_FACTORY_KEYWORDS, "dtype"})
    ]


@functools.cache
def functional_form(op: Op) -> Op | None:
    """Returns the overload that gives what an in-place or `out=` one writes, if there is one."""
    if written(op) != (outs(op) or names(op)[:1]):
        return None
    name = op._schema.name.partition("::")[2].removesuffix("_")
    for packet in (name, f"{name}_functional"):
        found = getattr(getattr(torch.ops, op.namespace), packet, None)
        for overload in found.overloads() if found is not None else ():
            form = getattr(found, overload)
            if (
                not written(form)
                and len(form._schema.returns) == len(written(op))
                and _signature(form) == _signature(op)
                and torch._C._dispatch_has_kernel(form.name())
            ):
                return form
    return None


def mapped(kind: type, function: Callable[[Any], Any], value: Any) -> Any:
    """Applies a function to the items of a kind, in any nesting of lists, tuples and dicts."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, list):
        return [mapped(kind, function, item) for item in value]
    if isinstance(value, tuple):
        return tuple(mapped(kind, function, item) for item in value)
    if isinstance(value, dict):
        return {key: mapped(kind, function, item) for key, item in value.items()}
    return value


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def with_tensors_for_numbers(op: Op, args: tuple[Any, ...]) -> Callable[..., Any]:
    """Returns what to call for `op` with these arguments.

    For `x + 1`, PyTorch gives our kernel a number where the schema says Tensor. The overload would
    refuse that, so its packet is returned, which picks an overload by the arguments.
    """
    for argument, value in zip(op._schema.arguments, args, strict=False):
        if isinstance(value, (int, float, complex)) and str(argument.type) == "Tensor":
            return op.overloadpacket
    return op


def without_overrides(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Hides a kernel's own calls from the `__torch_function__` of its tensors, as C++ does."""

    @functools.wraps(kernel)
    def run(*args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            return kernel(*args, **kwargs)

    return run
